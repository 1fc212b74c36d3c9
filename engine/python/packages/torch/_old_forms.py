"""Calls in forms that PyTorch still takes from older code, as the forms of today."""

from __future__ import annotations

from string import ascii_letters
from typing import Any

from ._link import TensorBase

Call = tuple[tuple[Any, ...], dict[str, Any]]

# For each operator, its numbers once stood among its tensors like this.
_INTERLEAVED = {
    **dict.fromkeys(("add", "sub"), ("* alpha *",)),
    **dict.fromkeys(("addcmul", "addcdiv"), ("* value * *",)),
    **dict.fromkeys(
        ("addmm", "addmv", "addr", "addbmm", "baddbmm"),
        ("* beta alpha * *", "beta * alpha * *", "* beta * *", "beta * * *"),
    ),
}


def _letters(axes: list[Any]) -> str:
    return "".join("..." if axis is ... else ascii_letters.swapcase()[axis] for axis in axes)


def _with_equation(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    terms = [",".join(map(_letters, args[1::2])), *([_letters(args[-1])] if len(args) % 2 else [])]
    return "->".join(terms), *args[: len(args) // 2 * 2 : 2]


def modern_form(path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """None if the call is in no older form."""
    if path == "einsum" and len(args) > 1 and isinstance(args[0], TensorBase):
        return _with_equation(args), kwargs
    are_tensors = [isinstance(arg, TensorBase) for arg in args]
    for form in map(str.split, _INTERLEAVED.get(path.strip("._"), ())):
        if are_tensors == [name == "*" for name in form]:
            numbers = {name: arg for name, arg in zip(form, args, strict=True) if name != "*"}
            return tuple(arg for arg in args if isinstance(arg, TensorBase)), kwargs | numbers
    return None
