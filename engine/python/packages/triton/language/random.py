"""Counter-based random numbers: Philox4x32, by Salmon and others. A seed and an offset give the numbers that Triton gives."""

from __future__ import annotations

import math
from typing import Any

from ._types import float32, int32, uint32, uint64
from ._values import cast, static, tensor, to_tensor
from .math import cos, log, maximum, sin, sqrt, umulhi, where

ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
# The largest float32 whose product with 2^31 - 1 is below 1.
_UNIT = 4.6566127342e-10


def _words(x: Any) -> tuple[tensor, tensor]:
    """The low and the high 32 bits."""
    return cast(x, uint32), cast(cast(x, uint64) >> 32, uint32)


def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = ROUNDS) -> tuple[Any, ...]:
    if to_tensor(c0).dtype.primitive_bitwidth != 32:
        raise TypeError("Brazier's tl.philox takes counters of 32 bits")
    keys = list(_words(to_tensor(seed)))
    a, b, c, d = (cast(word, uint32) for word in (c0, c1, c2, c3))
    for _ in range(static(n_rounds)):
        first, second = _MULTIPLIERS
        a, b, c, d = umulhi(c, second) ^ b ^ keys[0], c * second, umulhi(a, first) ^ d ^ keys[1], a * first
        keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return a, b, c, d


def randint4x(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> tuple[Any, ...]:
    counter = to_tensor(offset)
    low, high = _words(counter) if counter.dtype.primitive_bitwidth > 32 else (cast(counter, uint32), 0)
    return philox(seed, low, high, 0, 0, n_rounds)


def randint(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> Any:
    return randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x: tensor) -> Any:
    signed = cast(x, int32)
    return cast(where(signed < 0, ~signed, signed), float32) * _UNIT


def rand4x(seed: Any, offsets: Any, n_rounds: int = ROUNDS) -> tuple[Any, ...]:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


def rand(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> Any:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


def pair_uniform_to_normal(u1: tensor, u2: tensor) -> tuple[Any, Any]:
    radius, angle = sqrt(log(maximum(u1, 1e-7)) * -2.0), u2 * math.tau
    return radius * cos(angle), radius * sin(angle)


def randn4x(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> tuple[Any, ...]:
    uniforms = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(*uniforms[:2]), *pair_uniform_to_normal(*uniforms[2:])


def randn(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> Any:
    return randn4x(seed, offset, n_rounds)[0]
