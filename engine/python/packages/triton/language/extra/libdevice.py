"""The commoner functions of CUDA's libdevice."""

from __future__ import annotations

import math
from typing import Any

from ...compiler.trace import emit
from .._types import int1, int32, int64
from .._values import binary, cast, is_nan, tensor
from ..math import _floating, _of_floats, _unary, where
from ..math import abs as abs
from ..math import ceil as ceil
from ..math import cos as cos
from ..math import div_rn as div_rn
from ..math import erf as erf
from ..math import exp as exp
from ..math import exp2 as exp2
from ..math import floor as floor
from ..math import fma as fma
from ..math import log as log
from ..math import log2 as log2
from ..math import rsqrt as rsqrt
from ..math import sin as sin
from ..math import sqrt as sqrt

tanh, expm1, log1p, trunc, rint = map(_unary, ("tanh", "expm1", "log1p", "trunc", "round"))
nearbyint, sqrt_rn = rint, sqrt
fast_expf, fast_logf, fast_log2f, fast_sinf, fast_cosf, fast_tanhf, fast_dividef = (
    exp,
    log,
    log2,
    sin,
    cos,
    tanh,
    div_rn,
)


def pow(x: Any, y: Any) -> tensor:
    return _of_floats(".pow", x, y)


def atan2(y: Any, x: Any) -> tensor:
    return _of_floats("atan2", y, x)


def fmod(x: Any, y: Any) -> tensor:
    return binary("rem", _floating(x), y)


def signbit(x: Any) -> tensor:
    block = _floating(x)
    return cast(tensor(emit("signbit", block.ref), int1, block.shape), int32)


def copysign(x: Any, y: Any) -> tensor:
    return where(signbit(y), -abs(x), abs(x))


def isnan(x: Any) -> tensor:
    return is_nan(x)


def isinf(x: Any) -> tensor:
    return binary("eq", abs(x), math.inf)


def isfinited(x: Any) -> tensor:
    return binary("lt", abs(x), math.inf)


finitef, fast_powf = isfinited, pow


def round(x: Any) -> tensor:
    """Ties go away from zero."""
    return where(abs(x - trunc(x)) == 0.5, x + copysign(0.5, x), rint(x))


def llrint(x: Any) -> tensor:
    return cast(rint(x), int64)


def tan(x: Any) -> tensor:
    return binary("truediv", sin(x), cos(x))


def atan(x: Any) -> tensor:
    return atan2(x, 1.0)


def asin(x: Any) -> tensor:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Any) -> tensor:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def sinh(x: Any) -> tensor:
    return binary("mul", expm1(x) - expm1(-x), 0.5)


def cosh(x: Any) -> tensor:
    return binary("mul", exp(x) + exp(-x), 0.5)


def atanh(x: Any) -> tensor:
    return binary("mul", log1p(x) - log1p(-x), 0.5)


def log10(x: Any) -> tensor:
    return binary("mul", log(x), 1 / math.log(10))


def exp10(x: Any) -> tensor:
    return pow(10.0, x)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Brazier's libdevice has no {name}")
