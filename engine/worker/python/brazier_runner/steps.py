"""Tells the worker's watcher of the script's outermost module calls and backward passes, for "Speed it up"."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, _link
from torch.compiler import OptimizedModule
from torch.utils._pytree import tree_leaves

from . import adapters


class _State:
    is_inside = False
    wants_calls = True


def _tell(event: str, *args: Any) -> str:
    """Gives what the watcher wants next. It ends the script where that has seen enough."""
    wish = str(_link.request("helper", "watch", [event, *args], False))
    if wish == "end":
        raise SystemExit(0)
    return wish


def _watch_calls(kind: Any) -> None:
    call: Callable[..., Any] = kind.__call__
    sizes: dict[int, int] = {}

    def watched(module: Any, *args: Any, **kwargs: Any) -> Any:
        if _State.is_inside or not _State.wants_calls:
            return call(module, *args, **kwargs)
        if id(module) not in sizes:
            sizes[id(module)] = sum(parameter.numel() for parameter in module.parameters())
        name = type(module._orig_mod if isinstance(module, OptimizedModule) else module).__name__
        while True:
            _tell("beginCall", name, sizes[id(module)], torch.is_grad_enabled())
            _State.is_inside = True
            try:
                result = call(module, *args, **kwargs)
            finally:
                _State.is_inside = False
            if _tell("endCall", [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]) != "again":
                return result
            del result

    kind.__call__ = watched


def _watch_backward(is_timed: bool) -> None:
    autograd: Any = torch.autograd
    scaler: Any = torch.amp.GradScaler
    backward, scale = autograd.backward, scaler.scale

    def scale_loss(self: Any, outputs: Any) -> Any:
        scaled = scale(self, outputs)
        if isinstance(scaled, Tensor) and scaled is not outputs:
            scaled.__dict__["_unscaled"] = outputs
        return scaled

    def watched(tensors: Any, *args: Any, **kwargs: Any) -> None:
        backward(tensors, *args, **kwargs)
        root = tensors if isinstance(tensors, Tensor) else tensors[0]
        # From here on a training step is known by this call alone, and costs no more than it would unwatched.
        _State.wants_calls = not is_timed
        _tell("backward", root.__dict__.get("_unscaled", root))

    autograd.backward, scaler.scale = watched, scale_loss


def install(times_training: bool) -> None:
    torch.manual_seed(0)
    random.seed(0)
    adapters.on_import("numpy.random", lambda module: module.seed(0))
    _watch_calls(torch.nn.Module)
    _watch_calls(OptimizedModule)
    _watch_backward(times_training)
