"""Transforms of functions, and modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._absent import absent
from .._tensor import Tensor
from ..generated.functions import stack
from ..nn.modules.module import Module
from ._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from ._transform import debug_unwrap
from ._vmap import vmap

__all__ = [
    "debug_unwrap",
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "stack_module_state",
    "vjp",
    "vmap",
]
__getattr__ = absent(__name__)


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls the module with these tensors in the places of its own."""
    dicts = [parameter_and_buffer_dicts] if isinstance(parameter_and_buffer_dicts, dict) else parameter_and_buffer_dicts
    given = {name: value for each in dicts for name, value in each.items()}
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        by_tensor = {id(own[name]): value for name, value in given.items() if name in own}
        given = {name: by_tensor[id(each)] for name, each in own.items() if id(each) in by_tensor} | given
    if strict and given.keys() != own.keys():
        raise RuntimeError(f"Missing or unexpected key(s): {sorted(given.keys() ^ own.keys())}")
    swapped = []
    try:
        for path, value in given.items():
            parent, _, name = path.rpartition(".")
            owner = module.get_submodule(parent)
            table = next((each for each in (owner._parameters, owner._buffers) if name in each), owner.__dict__)
            swapped.append((table, name, name in table, table.get(name)))
            table[name] = value
        return module(*(args if isinstance(args, tuple) else (args,)), **kwargs or {})
    finally:
        for table, name, existed, old in reversed(swapped):
            table[name] = old
            if not existed:
                del table[name]


def functionalize(func: Any, *, remove: str = "mutations") -> Any:
    """The function itself, which gives the same results. A compiled graph has its writes taken out anyway."""
    return func


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of models of one class, each stacked along a new first dimension."""

    def stacked(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        return {
            name: stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
            for name, first in states[0].items()
        }

    return stacked([dict(m.named_parameters()) for m in models]), stacked([dict(m.named_buffers()) for m in models])


def replace_all_batch_norm_modules_(root: Any) -> Any:
    """Makes every batch norm use the statistics of its batch alone, so that a transform can take it."""
    for module in root.modules():
        if "BatchNorm" in type(module).__name__ and module.track_running_stats:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
