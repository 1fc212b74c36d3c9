"""Moves elements between Python and the engine."""

from __future__ import annotations

import math
import struct
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._link import next_handle, post, request, wrap
from ._types import TensorType, bfloat16, bool_, dtype, float16, iinfo

if TYPE_CHECKING:
    from ._tensor import Tensor

# A smaller upload of a shape that has been seen is not waited for.
_QUEUED_BYTES = 1 << 16
_dense: dict[tuple[Any, ...], TensorType] = {}


def upload(data: bytes | memoryview | array[Any], shape: Sequence[int], kind: dtype, place: str) -> Tensor:
    """A tensor of elements in their stored form, on one of the engine's devices."""
    key = (kind, place, *shape)
    known = _dense.get(key)
    if known is not None:
        tensor = wrap(next_handle(), known)
        post("uploadAs", tensor._handle, data, shape, kind, place)
        return tensor
    if not kind._code:
        raise RuntimeError(f"Brazier has no tensors of {kind}")
    tensor = request("upload", data, shape, kind, place)
    if math.prod(shape) * kind.itemsize <= _QUEUED_BYTES and len(_dense) < 10_000:
        _dense[key] = tensor._type
    return tensor


def _to_half(value: float) -> bytes:
    return struct.pack("e", math.copysign(math.inf, value) if abs(value) >= 65520 else value)


def pack(values: Sequence[Any], kind: dtype) -> bytes | array[Any]:
    """Numbers in the dtype's stored form."""
    if kind.is_complex:
        return array(kind._code, [part for value in values for part in (value.real, value.imag)])
    if kind is bool_:
        return bytes(map(bool, values))
    if kind is float16:
        return b"".join(map(_to_half, values))
    if kind is bfloat16:
        words = array("I", array("f", values).tobytes())
        rounded = ((word + 0x7FFF + (word >> 16 & 1)) >> 16 & 0xFFFF for word in words)
        return array("H", (0x7FC0 if math.isnan(value) else word for value, word in zip(values, rounded, strict=True)))
    if not kind._code:
        raise RuntimeError(f"Brazier has no tensors of {kind}")
    try:
        return array(kind._code, values)
    except (TypeError, OverflowError):
        if kind.is_floating_point:
            raise
    limits = iinfo(kind)
    if not all(limits.min <= value <= limits.max for value in values):
        raise RuntimeError(f"value cannot be converted to type {kind._name} without overflow")
    return array(kind._code, map(int, values))


def unpack(data: memoryview, kind: dtype) -> list[Any]:
    if not data:
        return []
    if kind is float16:
        return list(struct.unpack(f"{len(data) // 2}e", data))
    if kind is bfloat16:
        return array("f", array("I", (word << 16 for word in data.cast("H"))).tobytes()).tolist()
    code: Any = kind._code
    values: list[Any] = data.cast(code).tolist()
    return list(map(complex, values[::2], values[1::2])) if kind.is_complex else values


def nest(values: list[Any], shape: Sequence[int]) -> Any:
    """Row-major values as lists in lists."""
    if not shape:
        return values[0]
    for dim in range(len(shape) - 1, 0, -1):
        size = shape[dim]
        values = [values[row * size : (row + 1) * size] for row in range(math.prod(shape[:dim]))]
    return values
