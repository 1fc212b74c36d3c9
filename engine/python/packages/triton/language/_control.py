"""Loops, checks and hints."""

from __future__ import annotations

import builtins
from typing import Any

from ..compiler.trace import current, emit
from ._types import dtype, int1, int32, int64, promote
from ._values import Pointer, binary, cast, static, tensor, to_tensor


class range:
    """A loop of the kernel. The options are hints for NVIDIA's pipelines."""

    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **named_hints: Any) -> None:
        self.given = (*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step)

    @property
    def bounds(self) -> list[tensor]:
        return [to_tensor(bound) for bound in self.given]

    @property
    def dtype(self) -> dtype:
        start, end, step = (bound.dtype for bound in self.bounds)
        return promote(promote(start, end), promote(step, int32))

    def __iter__(self) -> Any:
        return iter(builtins.range(*map(static, self.given)))


def static_range(arg1: Any, arg2: Any = None, step: Any = None) -> list[int]:
    """A loop that is unrolled."""
    return list(range(arg1, arg2, step))


def cdiv(x: Any, div: Any) -> Any:
    return (x + (div - 1)) // div


def add(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return binary("add", x, y)


def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return binary("sub", x, y)


def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return binary("mul", x, y)


def static_assert(cond: Any, msg: str = "") -> None:
    if not static(cond):
        raise AssertionError(f"a static assertion failed{msg and ': '}{msg}")


def static_print(*values: Any, **options: Any) -> None:
    print(*values, **options)


def device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    """A kernel that prints gets a checked run."""
    current().prints = True
    blocks = [arg.offsets if isinstance(arg, Pointer) else to_tensor(arg) for arg in args]
    # The engine's integers are signed.
    shown = [cast(block, int64) if block.dtype.name == "uint32" else block for block in blocks]
    emit("print", list(prefix), *(block.ref for block in shown))


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    holds = cast(cond, int1) if mask is None else cast(cond, int1) | ~cast(mask, int1)
    emit("assert", list(msg), holds.ref)


def multiple_of(input: Any, values: Any) -> Any:
    return input


max_contiguous = max_constancy = multiple_of


def assume(cond: Any) -> None:
    """A hint."""


def debug_barrier() -> None:
    """A program's accesses keep their order here without one."""
