"""Reductions, scans, sorts and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..compiler.trace import current, emit
from . import _types as types
from ._shapes import axis_of, broadcast_to, expand_dims, filled, gather, places, ravel, reshape, squeeze, whole
from ._types import dtype, float32, int32
from ._values import binary, cast, constant, is_nan, narrowed, select, static, tensor, to_tensor


def _widened(x: tensor) -> tensor:
    is_narrow = x.dtype.primitive_bitwidth < 32
    return cast(x, float32 if x.dtype.is_floating() else int32) if is_narrow else x


def _signed(x: tensor) -> tensor:
    """Turns unsigned integers into signed ones of the same order, which the engine can compare."""
    if x.dtype not in (types.uint32, types.uint64):
        return x
    signed = types.get_int_dtype(x.dtype.int_bitwidth, True)
    return binary("xor", cast(x, signed), constant(signed.get_int_min_value(), signed))


def _restored(x: tensor, original: dtype) -> tensor:
    return (
        x if x.dtype == original else cast(binary("xor", x, constant(x.dtype.get_int_min_value(), x.dtype)), original)
    )


def _in_order(bits: tensor) -> tensor:
    """Turns the bits of floats into integers of the same order, and back."""
    kind = bits.dtype
    signs = binary("shr", bits, constant(kind.int_bitwidth - 1, kind))
    return binary("xor", bits, binary("and", signs, constant(kind.get_int_max_value(), kind)))


def _reduced(name: str, x: tensor, axis: Any, keep_dims: bool, result: dtype | None = None) -> tensor:
    at = None if axis is None else axis_of(x, axis)
    shape = [
        1 if at in (None, each) else size for each, size in enumerate(x.shape) if keep_dims or at not in (None, each)
    ]
    return narrowed(emit(name, x.ref, at, {"keep_dims": bool(keep_dims)}), result or x.dtype, tuple(shape))


def _summed_as(x: tensor, dtype: dtype | None) -> tensor:
    if dtype is None and x.dtype.is_int() and x.dtype.int_bitwidth < 32:
        dtype = int32 if x.dtype.is_int_signed() else types.uint32
    return cast(x, dtype or x.dtype)


def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtype | None = None) -> tensor:
    return _reduced("sum", filled(_summed_as(to_tensor(input), dtype), 0), axis, keep_dims)


def _extreme(name: str) -> tuple[Callable[..., Any], Callable[..., tensor]]:
    def prepared(x: tensor) -> tensor:
        own = _signed(_widened(x))
        limits = (
            (-math.inf, math.inf)
            if own.dtype.is_floating()
            else (own.dtype.get_int_min_value(), own.dtype.get_int_max_value())
        )
        worst = limits[name == "min"]
        return filled(select(is_nan(own), worst, own) if own.dtype.is_floating() else own, worst)

    def position(input: tensor, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
        if axis is None:
            flat = position(ravel(input), 0)
            return reshape(flat, [1] * len(input.shape)) if keep_dims else flat
        return _reduced(f"arg{name}", prepared(input), axis, keep_dims, int32)

    def value(
        input: Any,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> Any:
        x = to_tensor(input)
        wide = _widened(x)
        if wide.dtype.is_floating():
            # NaN loses to every number, and is left if there is none: the worst integer stands for a NaN.
            bits = types.get_int_dtype(wide.dtype.primitive_bitwidth, True)
            worst = bits.get_int_max_value() if name == "min" else bits.get_int_min_value()
            keys = select(is_nan(wide), constant(worst, bits), _in_order(cast(wide, bits, bitcast=True)))
            best = cast(_in_order(_reduced(name, filled(keys, worst), axis, keep_dims)), wide.dtype, bitcast=True)
        else:
            best = _restored(_reduced(name, prepared(x), axis, keep_dims), wide.dtype)
        return (cast(best, x.dtype), position(x, axis, keep_dims=keep_dims)) if return_indices else best

    return value, position


max, argmax = _extreme("max")
min, argmin = _extreme("min")


def softmax(x: tensor, dim: int | None = None, keep_dims: bool | None = None, ieee_rounding: bool = False) -> tensor:
    weights = (x - max(x, dim or 0, keep_dims=True)).exp()
    return weights / sum(weights, dim or 0, keep_dims=True)


def _combined(combine_fn: Callable[..., Any], earlier: list[tensor], later: list[tensor]) -> list[tensor]:
    trace = current()
    outer, trace.is_elementwise = trace.is_elementwise, True
    results = combine_fn(*earlier, *later)
    trace.is_elementwise = outer
    pairs = zip(results if isinstance(results, tuple) else (results,), later, strict=True)
    return [broadcast_to(cast(result, like.dtype), like.shape) for result, like in pairs]


def _blocks(input: Any) -> list[tensor]:
    return [whole(x) for x in (input if isinstance(input, (tuple, list)) else (input,))]


def _like(input: Any, blocks: list[tensor]) -> Any:
    return tuple(blocks) if isinstance(input, (tuple, list)) else blocks[0]


def reduce(input: Any, axis: int | None, combine_fn: Callable[..., Any], keep_dims: bool = False) -> Any:
    blocks = _blocks(input)
    rank = len(blocks[0].shape)
    if axis is None:
        blocks = [ravel(x) for x in blocks]
    at = axis_of(blocks[0], axis or 0)
    while (size := blocks[0].shape[at] // 2) >= 1:
        shape = (*blocks[0].shape[:at], size, *blocks[0].shape[at + 1 :])
        even, odd = (
            [gather(x, broadcast_to(places(shape, at) * 2 + first, shape), at) for x in blocks] for first in (0, 1)
        )
        blocks = _combined(combine_fn, even, odd)
    if keep_dims:
        return _like(input, blocks if axis is not None else [reshape(x, [1] * rank) for x in blocks])
    return _like(input, [squeeze(x, at) for x in blocks])


def associative_scan(input: Any, axis: int, combine_fn: Callable[..., Any], reverse: bool = False) -> Any:
    blocks = _blocks(input)
    shape, at = blocks[0].shape, axis_of(blocks[0], axis)
    for level in range(shape[at].bit_length() - 1):
        partner = places(shape, at) + (2**level if reverse else -(2**level))
        combined = _combined(combine_fn, [gather(x, broadcast_to(partner, shape), at) for x in blocks], blocks)
        blocks = [
            select((partner >= 0) & (partner < shape[at]), new, old) for new, old in zip(combined, blocks, strict=True)
        ]
    return _like(input, blocks)


def xor_sum(input: tensor, axis: int | None = None, keep_dims: bool = False) -> Any:
    return reduce(input, axis, lambda a, b: a ^ b, keep_dims)


def reduce_or(input: tensor, axis: int | None, keep_dims: bool = False) -> Any:
    return reduce(input, axis, lambda a, b: a | b, keep_dims)


def _running(name: str, identity: int) -> Callable[..., tensor]:
    def scan(input: tensor, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> tensor:
        x = filled(_summed_as(input, float32 if dtype is None and input.dtype == types.bfloat16 else dtype), identity)
        return narrowed(emit(name, x.ref, axis_of(x, axis), {"reverse": bool(reverse)}), x.dtype, x.shape)

    return scan


cumsum, cumprod = _running("cumsum", 0), _running("cumprod", 1)


def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    ordered = _signed(whole(x)).moved(
        "sort", x.shape, axis_of(x, -1 if dim is None else dim), {"descending": bool(descending)}
    )
    return _restored(ordered, x.dtype)


bitonic_merge = sort


def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    at = axis_of(x, -1 if dim is None else dim)
    shape = (*x.shape[:at], static(k), *x.shape[at + 1 :])
    return gather(sort(x, at, descending), broadcast_to(places(shape, at), shape), at)


def histogram(input: tensor, num_bins: int, mask: Any = None) -> tensor:
    hits = expand_dims(places((static(num_bins),), 0), 1) == input
    return cast(sum(hits if mask is None else hits & mask, 1), int32)


def dot(
    input: tensor,
    other: tensor,
    acc: tensor | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtype | None = None,
) -> tensor:
    """Products are exact in float32, whatever the options allow."""
    if input.dtype != other.dtype:
        raise TypeError(f"both operands of tl.dot must have one dtype, but have {input.dtype} and {other.dtype}")
    if len(input.shape) < 2 or len(other.shape) < 2 or input.shape[-1] != other.shape[-2]:
        raise ValueError(
            f"tl.dot takes the shapes [M, K] and [K, N], but got {list(input.shape)} and {list(other.shape)}"
        )
    shape, wide = (*input.shape[:-1], other.shape[-1]), _widened(input).dtype
    # Sums of this many products of bytes are whole numbers that float32 holds.
    is_exact = input.dtype.primitive_bitwidth == 8 and input.shape[-1] <= 256
    x, y = (cast(filled(each, 0), float32 if is_exact else wide) for each in (input, other))
    if is_exact:
        product = cast(tensor(emit("dot", x.ref, y.ref), float32, shape), int32)
        return product if acc is None else binary("add", product, acc)
    product = tensor(emit("dot", x.ref, y.ref, *([] if acc is None else [cast(acc, wide).ref])), wide, shape)
    is_half = wide == float32 and types.float16 in (out_dtype, acc is not None and acc.dtype)
    return cast(product, types.float16) if is_half else product
