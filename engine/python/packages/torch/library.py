"""Operators of your own. `compile` records the calls that one makes, so it needs no fake implementation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from ._absent import absent
from ._link import state
from ._modes import no_grad
from ._tensor import Tensor
from .autograd.function import Function
from .utils._pytree import tree_leaves

__getattr__ = absent(__name__)

Kernel = Callable[..., Any]
Devices = str | Iterable[str] | None

_defined: dict[str, CustomOpDef] = {}


class CustomOpDef:
    def __init__(self, name: str, fn: Kernel, tags: Sequence[Any] = ()) -> None:
        if len(name.split("::")) != 2:
            raise ValueError(f'an operator\'s name has the form "namespace::name", but got {name!r}')
        functools.update_wrapper(self, fn)
        self._name, self._signature, self.tags = name, inspect.signature(fn), list(tags)
        self._kernels: dict[str | None, Kernel] = {}
        self._backward: Kernel = self._no_backward
        self._setup: Kernel | None = None
        self.default = _defined[name] = self

    def register_kernel(self, device_types: Devices, fn: Kernel | None = None, /) -> Any:
        """The implementation for these devices, or with None for all others."""
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        kinds = [device_types] if device_types is None or isinstance(device_types, str) else device_types
        self._kernels.update(dict.fromkeys(kinds, fn))
        return fn

    def register_fake(self, fn: Kernel, /) -> Kernel:
        """The implementation for the meta device."""
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
        self._backward, self._setup = backward, setup_context

    def _no_backward(self, *_: Any) -> None:
        raise RuntimeError(f"Trying to backward through {self._name}, but no autograd formula was registered")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        tensors = [leaf for leaf in tree_leaves((bound.args, bound.kwargs)) if isinstance(leaf, Tensor)]
        device = tensors[0].device.type if tensors else "cpu"
        kernel = self._kernels.get(device) or self._kernels.get(None)
        if kernel is None:
            raise NotImplementedError(f"{self._name} has no implementation for the device {device}")
        if not (state.mode.settings.grad and any(each.requires_grad for each in tensors)):
            with no_grad():
                return kernel(*bound.args, **bound.kwargs)
        if any(each.requires_grad and all(each is not arg for arg in bound.args) for each in tensors):
            raise NotImplementedError(f"{self._name}: only a positional argument that is a tensor can require grad")
        return self._function_for(kernel, bound.kwargs).apply(*bound.args)

    def _function_for(self, kernel: Kernel, named: dict[str, Any]) -> type[Function]:
        setup = self._setup

        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            if setup:
                setup(ctx=ctx, inputs=inputs, output=output, **({"keyword_only_inputs": named} if named else {}))

        methods = {"forward": lambda *args: kernel(*args, **named), "setup_context": setup_context}
        members = {name: staticmethod(each) for name, each in (methods | {"backward": self._backward}).items()}
        return type(self._name.replace("::", "_"), (Function,), members)


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: Devices = None,
    schema: str | None = None,
    tags: Sequence[Any] | None = None,
) -> Any:
    """Makes a function an operator, whose inside autograd does not follow."""

    def define(function: Kernel) -> CustomOpDef:
        made = CustomOpDef(name, function, tags or ())
        made.register_kernel(device_types, function)
        return made

    return define if fn is None else define(fn)


triton_op = custom_op


def wrap_triton(triton_kernel: Any, /) -> Any:
    """The kernel itself: `compile` records every launch."""
    return triton_kernel


def _find(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, str) and op not in _defined:
        raise RuntimeError(f"the operator {op} does not exist: define it with torch.library.custom_op")
    return _defined[op] if isinstance(op, str) else op


def register_kernel(op: str | CustomOpDef, device_types: Devices, func: Kernel | None = None, /) -> Any:
    return _find(op).register_kernel(device_types, func)


def register_fake(op: str | CustomOpDef, func: Kernel | None = None, /) -> Any:
    return register_kernel(op, "meta", func)


def register_autograd(op: str | CustomOpDef, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
    _find(op).register_autograd(backward, setup_context=setup_context)


class _Operators:
    """`torch.ops`: those that were defined here, by namespace."""

    def __getattr__(self, namespace: str) -> SimpleNamespace:
        own = {name.split("::")[1]: op for name, op in _defined.items() if name.startswith(f"{namespace}::")}
        if not own:
            raise AttributeError(f"Brazier does not have torch.ops.{namespace}")
        return SimpleNamespace(**own)


ops = _Operators()
