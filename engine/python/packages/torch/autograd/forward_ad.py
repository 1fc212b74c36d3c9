"""Dual tensors, which carry a tangent through the operators of a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from .._tensor import Tensor
from ..func import _transform

_open: list[tuple[_transform.Level, ExitStack]] = []


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def enter_dual_level() -> int:
    if _open:
        raise RuntimeError("Nested forward mode AD is not supported: nest torch.func.jvp")
    stack = ExitStack()
    _open.append((stack.enter_context(_transform.level("dual_level", "forward")), stack))
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    if not _open:
        raise RuntimeError("Trying to exit a forward AD level, but none was entered")
    _open.pop()[1].close()


@contextmanager
def dual_level() -> Iterator[int]:
    level = enter_dual_level()
    try:
        yield level
    finally:
        exit_dual_level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    if not _open:
        raise RuntimeError("Trying to create a dual Tensor for forward AD but no level exists: enter dual_level first")
    if not (tensor.is_floating_point() and tangent.is_floating_point()):
        raise ValueError(f"Expected primal and tangent to be floating point, got {tensor.dtype} and {tangent.dtype}")
    if tensor.shape != tangent.shape:
        raise RuntimeError(f"the tangent has the shape {list(tangent.shape)}, and the primal {list(tensor.shape)}")
    return _open[0][0].wrap([tensor], [tangent.to(tensor.dtype)])[0]


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    if not _open:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(*(_open[0][0].take(part, [tensor])[0] for part in ("unwrap", "tangentOf")))
