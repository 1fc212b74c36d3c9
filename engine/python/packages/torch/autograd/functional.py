"""Derivatives of a function at given inputs, by repeated backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._modes import enable_grad
from .._tensor import Tensor
from ..generated.functions import ones_like, stack, zeros_like
from . import grad
from .function import as_tuple

Function = Callable[..., Any]


def _tracked(inputs: Any, create_graph: bool) -> tuple[Tensor, ...]:
    return tuple(
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in as_tuple(inputs)
    )


def _pull(outputs: Sequence[Tensor], inputs: Sequence[Tensor], grads: Sequence[Any], create_graph: bool) -> Any:
    pairs = [(y, g) for y, g in zip(outputs, grads, strict=True) if y.requires_grad]
    if not pairs:
        return tuple(map(zeros_like, inputs))
    roots, seeds = zip(*pairs, strict=True)
    return grad(roots, inputs, seeds, True, create_graph, materialize_grads=True)


def _shaped(values: Sequence[Any], like: Any, create_graph: bool = True) -> Any:
    found = tuple(values if create_graph else (each.detach() for each in values))
    return found if isinstance(like, tuple) else found[0]


@enable_grad()
def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and `v` times the Jacobian."""
    xs = _tracked(inputs, create_graph)
    output = func(*xs)
    found = _pull(as_tuple(output), xs, as_tuple(v), create_graph)
    return _shaped(as_tuple(output), output, create_graph), _shaped(found, inputs, create_graph)


@enable_grad()
def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and the Jacobian times `v`."""
    xs = _tracked(inputs, create_graph)
    output = func(*xs)
    seeds = [zeros_like(y).requires_grad_() for y in as_tuple(output)]
    directions = tuple(map(ones_like, xs)) if v is None else as_tuple(v)
    found = _pull(_pull(as_tuple(output), xs, seeds, True), seeds, directions, create_graph)
    return _shaped(as_tuple(output), output, create_graph), _shaped(found, output, create_graph)


@enable_grad()
def jacobian(func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, **options: Any) -> Any:
    xs = _tracked(inputs, create_graph)
    output = func(*xs)

    def blocks(y: Tensor) -> Any:
        rows = [_pull([element], xs, [None], create_graph) for element in y.reshape(-1)]
        columns = zip(zip(*rows, strict=True), xs, strict=True)
        return _shaped([stack(column).reshape(y.shape + x.shape) for column, x in columns], inputs, create_graph)

    return _shaped([blocks(y) for y in as_tuple(output)], output)


def _gradient_of(func: Function, inputs: Any) -> Function:
    return lambda *xs: _shaped(_pull([func(*xs)], xs, [None], True), inputs)


def hessian(func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, **options: Any) -> Any:
    return jacobian(_gradient_of(func, inputs), inputs, create_graph)


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and `v` times the Hessian."""
    value = func(*as_tuple(inputs))
    return value if create_graph else value.detach(), vjp(_gradient_of(func, inputs), inputs, v, create_graph)[1]


hvp = vhp
