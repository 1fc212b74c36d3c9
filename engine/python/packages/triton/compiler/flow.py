"""Branches and loops on values that only the device knows. What they change is carried in variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..language._types import dtype, int1, int32, promote
from ..language._values import Aggregate, broadcast_shapes, broadcast_to, cast, constant, select, tensor, to_tensor
from .trace import Ref, Steps, current, emit, recording_into

Names = dict[str, Any]


class Unavailable:
    """Stands for a name that has no one value here. Reading it is an error."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Kind(NamedTuple):
    type: dtype
    shape: tuple[int, ...]


class Mismatch(Exception):
    pass


def _is_leaf(value: Any) -> bool:
    return isinstance(value, (int, float)) or (isinstance(value, tensor) and not isinstance(value, Aggregate))


def _parts(value: Any) -> list[Any] | None:
    return value.parts() if isinstance(value, Aggregate) else list(value) if isinstance(value, (tuple, list)) else None


def _leaves(value: Any) -> list[Any]:
    return [value] if _is_leaf(value) else [leaf for part in _parts(value) or () for leaf in _leaves(part)]


def _rebuilt(value: Any, leaves: Iterator[Any]) -> Any:
    if _is_leaf(value):
        return next(leaves)
    parts = [_rebuilt(part, leaves) for part in _parts(value) or ()]
    if isinstance(value, Aggregate):
        return value.with_parts(parts)
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))(parts)
    return value


def _pairs(a: Any, b: Any) -> list[tuple[Any, Any]]:
    """The leaves of two values that differ in nothing else."""
    if _is_leaf(a) and _is_leaf(b):
        return [(a, b)]
    own, other = _parts(a), _parts(b)
    if own is None or other is None:
        if a is b or (own is other and type(a) is type(b) and a == b):
            return []
    elif len(own) == len(other) and getattr(a, "fixed", None) == getattr(b, "fixed", None):
        return [pair for x, y in zip(own, other, strict=True) for pair in _pairs(x, y)]
    raise Mismatch


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (not isinstance(a, tensor) and type(a) is type(b) and a == b)


def _common(*values: Any) -> Kind:
    with recording_into([]):
        tensors = [to_tensor(value) for value in values]
    first, second = (value.dtype for value in tensors)
    try:
        shape = broadcast_shapes(*(value.shape for value in tensors))
    except ValueError:
        raise Mismatch from None
    return Kind(promote(first, second), shape)


def _fitted(value: Any, kind: Kind) -> tensor:
    return broadcast_to(cast(value, kind.type), kind.shape)


def _read(variable: Ref, kind: Kind) -> tensor:
    return tensor(emit(".get", variable), kind.type, kind.shape)


def branch(condition: tensor, sides: list[Callable[[], Names]], must_merge: Callable[[Any], bool]) -> Names | None:
    """Runs both sides, and gives each name's value after them. None, with nothing recorded, if one that must merge cannot."""
    trace = current()
    place = trace.place
    if condition.shape and not trace.is_elementwise:
        raise ValueError(f"a condition must be a scalar, but has the shape {list(condition.shape)}: use tl.where")
    bodies: list[Steps] = [[], []]
    ends = []
    for side, body in zip(sides, bodies, strict=True):
        with recording_into(body):
            ends.append(side())
    trace.place = place

    merged: Names = {}
    differing: dict[str, list[tuple[Any, Any, Kind | None]]] = {}
    for name in ends[0] | ends[1]:
        a, b = (end.get(name, Unavailable("only one branch of an `if` assigns it")) for end in ends)
        try:
            differing[name] = [(x, y, None if _is_same(x, y) else _common(x, y)) for x, y in _pairs(a, b)]
        except Mismatch:
            if must_merge(a) and must_merge(b):
                return None
            known = [value for value in (a, b) if isinstance(value, Unavailable)]
            merged[name] = known[0] if known else Unavailable("the branches of an `if` give it different types")

    test = cast(condition, int1)
    found: dict[str, list[Any]] = {}
    if trace.is_elementwise:
        trace.steps += bodies[0] + bodies[1]
        for name, leaves in differing.items():
            found[name] = [select(test, x, y) if kind else x for x, y, kind in leaves]
    else:
        variables = {
            name: [kind and emit("variable", _fitted(constant(0, kind.type), kind).ref) for _, _, kind in leaves]
            for name, leaves in differing.items()
        }
        for number, body in enumerate(bodies):
            emit(*(("else",) if number else ("if", test.ref)))
            trace.steps += body
            for name, leaves in differing.items():
                for variable, (*values, kind) in zip(variables[name], leaves, strict=True):
                    if kind:
                        emit(".set", variable, _fitted(values[number], kind).ref)
        emit("end")
        for name, leaves in differing.items():
            pairs = zip(variables[name], leaves, strict=True)
            found[name] = [_read(variable, kind) if variable and kind else x for variable, (x, _, kind) in pairs]
    return merged | {name: _rebuilt(ends[0][name], iter(leaves)) for name, leaves in found.items()}


def _with_variables(names: Names, carried: dict[tuple[str, int], Kind], variables: dict[tuple[str, int], Ref]) -> Names:
    now = dict(names)
    for name in dict.fromkeys(name for name, _ in carried):
        keys = [((name, at), leaf) for at, leaf in enumerate(_leaves(names[name]))]
        now[name] = _rebuilt(
            names[name], (_read(variables[key], carried[key]) if key in carried else leaf for key, leaf in keys)
        )
    return now


def loop(before: Names, bounds: list[tensor], body: Callable[[Names, tensor], Names]) -> Names:
    """Traces the body again until it is known what it changes, and to which types. Gives the names after the loop."""
    trace = current()
    place = trace.place
    names = dict(before)
    carried: dict[tuple[str, int], Kind] = {}
    while True:
        with recording_into([]) as steps:
            variables = {
                (name, at): emit("variable", _fitted(_leaves(names[name])[at], kind).ref)
                for (name, at), kind in carried.items()
            }
            counter = tensor(emit("for", *(bound.ref for bound in bounds)), int32, ())
            start = _with_variables(names, carried, variables)
            end = body(dict(start), counter)
            trace.place = place
            settled = (dict(carried), dict(names))
            for name, value in start.items():
                try:
                    for at, (old, new) in enumerate([] if isinstance(value, Unavailable) else _pairs(value, end[name])):
                        if not _is_same(old, new):
                            carried[name, at] = _common(old, new)
                except Mismatch:
                    names[name] = Unavailable("a loop changes its type, or the tensor that it points into")
                    carried = {key: kind for key, kind in carried.items() if key[0] != name}
            if carried != settled[0] or any(names[name] is not value for name, value in settled[1].items()):
                continue
            values = {key: _fitted(_leaves(end[key[0]])[key[1]], kind) for key, kind in carried.items()}
            for key, value in values.items():
                emit(".set", variables[key], value.ref)
            emit("end")
        trace.steps += steps
        local = {name: Unavailable("it is assigned only inside a loop") for name in end}
        return local | _with_variables(names, carried, variables)
