from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from .._calls import operator
from .._formulas import trace
from .._tensor import Tensor
from ..generated.functions import cat, stack
from ..utils._pytree import tree_flatten, tree_unflatten

_scan = operator("_associative_scan")


def _by_doubling(combine: Callable[..., list[Tensor]], leaves: list[Tensor], dim: int, reverse: bool) -> list[Tensor]:
    """For what a kernel cannot hold. Each round doubles how far back every slice has been combined."""
    totals, length = [leaf.flip(dim) if reverse else leaf for leaf in leaves], leaves[0].size(dim)
    for reach in (2**level for level in range(max(length - 1, 0).bit_length())):
        combined = combine(*(total.narrow(dim, start, length - reach) for start in (0, reach) for total in totals))
        totals = [cat([total.narrow(dim, 0, reach), rest], dim) for total, rest in zip(totals, combined, strict=True)]
    return [total.flip(dim) if reverse else total for total in totals]


def associative_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """Combines each slice along `dim` with all before it. "pointwise" makes one kernel, and "generic" takes any function."""
    leaves, spec = tree_flatten(xs)
    if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise ValueError("xs must be a tensor, or a nest of tensors")
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(f'combine_mode must be "pointwise" or "generic", not {combine_mode!r}')

    def combine(*both: Tensor) -> list[Tensor]:
        halves = (tree_unflatten(list(half), spec) for half in (both[: len(leaves)], both[len(leaves) :]))
        results = tree_flatten(combine_fn(*halves))[0]
        if len(results) != len(leaves):
            raise RuntimeError("combine_fn must return as many tensors as xs has")
        return results

    if combine_mode == "pointwise" and any(leaf.is_complex() for leaf in leaves):
        return tree_unflatten(_by_doubling(combine, leaves, dim, reverse), spec)
    if combine_mode == "pointwise":
        formula = trace("combine_fn", combine, [leaf.dtype for leaf in leaves] * 2, leaves[0].device)
        return tree_unflatten(list(_scan(leaves, dim, reverse, *formula)), spec)
    order = slice(None, None, -1 if reverse else 1)
    slices = map(list, zip(*(leaf.unbind(dim)[order] for leaf in leaves), strict=True))
    totals = list(accumulate(slices, lambda total, own: combine(*total, *own)))[order]
    return tree_unflatten([stack(column, dim) for column in zip(*totals, strict=True)], spec)
