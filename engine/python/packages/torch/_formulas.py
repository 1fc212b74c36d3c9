"""Traces a function of single elements, for a kernel to hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import _sharing
from ._link import change_mode, request, state
from ._tensor import Tensor
from ._types import device, dtype


class Formula(NamedTuple):
    number: int
    tensors: list[Tensor]
    numbers: list[Any]


def trace(name: str, function: Callable[..., Sequence[Any]], dtypes: Sequence[dtype], place: device) -> Formula:
    outer = change_mode(grad=False, autocast=(), traces=True)
    known, state.known_sites = state.known_sites, None
    try:
        remote, args = request("beginFormula", name, dtypes, place)
        try:
            results = function(*args)
        except BaseException:
            request("endFormula", remote, None)
            raise
        formula = Formula(*request("endFormula", remote, results))
    finally:
        state.known_sites = known
        change_mode(grad=outer.grad, autocast=outer.autocast, traces=outer.traces)
    _sharing.before_use(formula.tensors)
    return formula
