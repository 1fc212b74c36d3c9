"""`triton.language`. Each function records steps of the kernel that is being traced."""

# ruff: noqa: F401
import sys
from typing import Any

from . import extra, math, random
from ._control import add, assume, cdiv, debug_barrier, device_assert, device_print, max_constancy, max_contiguous, mul, multiple_of, range, static_assert, static_print, static_range, sub
from ._memory import advance, atomic_add, atomic_and, atomic_cas, atomic_max, atomic_min, atomic_or, atomic_xchg, atomic_xor, load, load_tensor_descriptor, make_block_ptr, make_tensor_descriptor, store, store_tensor_descriptor, tensor_descriptor
from ._reductions import argmax, argmin, associative_scan, bitonic_merge, cumprod, cumsum, dot, histogram, max, min, reduce, reduce_or, softmax, sort, sum, topk, xor_sum
from ._shapes import arange, broadcast, broadcast_to, cat, expand_dims, flip, full, gather, interleave, item, join, num_programs, permute, program_id, ravel, reshape, split, squeeze, swizzle2d, trans, unsqueeze, view, zeros, zeros_like
from ._types import PropagateNan, bfloat16, block_type, const, constexpr, dtype, float8e4b8, float8e4b15, float8e4nv, float8e5, float8e5b16, float16, float32, float64, get_int_dtype, int1, int8, int16, int32, int64, pointer_type, uint8, uint16, uint32, uint64
from ._values import cast, tensor, to_tensor
from .math import abs, ceil, clamp, cos, div_rn, erf, exp, exp2, fdiv, floor, fma, log, log2, maximum, minimum, rsqrt, sigmoid, sin, sqrt, sqrt_rn, umulhi, where
from .random import pair_uniform_to_normal, philox, rand, rand4x, randint, randint4x, randn, randn4x, uint_to_uniform_float

TRITON_MAX_TENSOR_NUMEL = 2**16

core = standard = sys.modules[f"{__name__}.core"] = sys.modules[f"{__name__}.standard"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Brazier's triton.language has no {name}")
