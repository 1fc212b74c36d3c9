"""Elementwise functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..compiler.trace import emit
from . import _types as types
from ._values import binary, broadcast_shapes, cast, common_type, is_nan, narrowed, select, tensor, to_tensor


def _floating(x: Any) -> tensor:
    block = to_tensor(x)
    return block if block.dtype.is_floating() else cast(block, types.float32)


def _unary(name: str) -> Callable[[Any], tensor]:
    def apply(x: Any) -> tensor:
        block = _floating(x)
        return narrowed(emit(name, block.ref), block.dtype, block.shape)

    return apply


def _of_floats(name: str, a: Any, b: Any) -> tensor:
    type_ = types.promote(common_type(a, b), types.float32)
    x, y = cast(a, type_), cast(b, type_)
    return tensor(emit(name, x.ref, y.ref), type_, broadcast_shapes(x.shape, y.shape))


exp, exp2, log, log2, cos, sin, sqrt, rsqrt, erf, floor, ceil, sigmoid = map(
    _unary, ("exp", "exp2", "log", "log2", "cos", "sin", "sqrt", "rsqrt", "erf", "floor", "ceil", "sigmoid")
)
sqrt_rn = sqrt


def abs(x: Any) -> tensor:
    block = to_tensor(x)
    return block if block.dtype.is_int_unsigned() else narrowed(emit("abs", block.ref), block.dtype, block.shape)


def fdiv(x: Any, y: Any, ieee_rounding: bool = False) -> tensor:
    return binary("truediv", x, y)


div_rn = fdiv


def fma(x: Any, y: Any, z: Any) -> tensor:
    return binary("add", binary("mul", x, y), z)


def umulhi(x: Any, y: Any) -> tensor:
    """The high half of the unsigned product, from the products of the operands' halves."""
    type_ = common_type(x, y)
    half = type_.int_bitwidth // 2
    a, b = (cast(cast(each, type_), types.get_int_dtype(2 * half, False)) for each in (x, y))
    low = 2**half - 1
    middle = (a >> half) * (b & low) + ((a & low) * (b & low) >> half)
    other = (a & low) * (b >> half) + (middle & low)
    return cast((a >> half) * (b >> half) + (middle >> half) + (other >> half), type_)


def _extreme(name: str) -> Callable[..., tensor]:
    """Unlike the engine's, it passes over a NaN unless told otherwise."""

    def apply(x: Any, y: Any, propagate_nan: types.PropagateNan = types.PropagateNan.NONE) -> tensor:
        result = binary(name, x, y)
        for own, other in ((x, y), (y, x)) if propagate_nan is types.PropagateNan.NONE else ():
            if isinstance(own, tensor) and own.dtype.is_floating():
                result = select(is_nan(own), cast(other, result.dtype), result)
        return result

    return apply


minimum, maximum = _extreme("minimum"), _extreme("maximum")


def clamp(x: Any, min: Any, max: Any, propagate_nan: types.PropagateNan = types.PropagateNan.NONE) -> tensor:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def where(condition: Any, x: Any, y: Any) -> tensor:
    return select(condition, x, y)
