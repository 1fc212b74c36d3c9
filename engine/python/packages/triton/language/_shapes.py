"""Making blocks, and moving their elements."""

from __future__ import annotations

import math
import warnings
from typing import Any

from ..compiler.trace import current, emit
from . import _values
from ._types import dtype, int32
from ._values import Shape, broadcast_shapes, cast, common_type, padded, select, static, tensor, to_tensor


def sizes_of(given: Any) -> Shape:
    """From one list, or from the sizes themselves."""
    sizes = given[0] if len(given) == 1 and isinstance(given[0], (tuple, list)) else given
    return tuple(int(static(size)) for size in sizes)


def axis_of(x: tensor, axis: Any, extra: int = 0) -> int:
    rank, at = len(x.shape) + extra, int(static(axis))
    if not -rank <= at < rank:
        raise ValueError(f"a block of the shape {list(x.shape)} has no axis {at}")
    return at % rank


def _checked(shape: Shape) -> Shape:
    if min(shape, default=1) < 1:
        raise ValueError(f"a block cannot have the shape {list(shape)}")
    if list(shape) != padded(shape):
        message = f"Triton's own compiler needs sizes that are powers of two, and would refuse {list(shape)}"
        warnings.warn_explicit(message, UserWarning, *current().place)
    return shape


def whole(x: Any) -> tensor:
    """For an operation that would mix the padding of a block with its elements."""
    block = to_tensor(x)
    if list(block.shape) != padded(block.shape):
        raise ValueError(f"this needs sizes that are powers of two, but the shape is {list(block.shape)}")
    return block


def places(shape: Shape, axis: int) -> tensor:
    """The positions along an axis, in a block that has size 1 along the others."""
    line = tensor(emit("arange", 0, padded(shape)[axis]), int32, (shape[axis],))
    return line[tuple(slice(None) if other == axis else None for other in range(len(shape)))]


def unpadded(shape: Shape, mask: Any = None) -> Any:
    """`mask`, and false in a block's padding."""
    for axis, size in enumerate(shape):
        if size != padded(shape)[axis]:
            mask = places(shape, axis) < size if mask is None else (places(shape, axis) < size) & mask
    return mask


def filled(x: tensor, value: float) -> tensor:
    """With `value` in its padding."""
    mask = unpadded(x.shape)
    return x if mask is None else select(mask, x, value)


def program_id(axis: int) -> tensor:
    return tensor(emit("program_id", static(axis)), int32, ())


def num_programs(axis: int) -> tensor:
    return tensor(emit("num_programs", static(axis)), int32, ())


def arange(start: int, end: int) -> tensor:
    return places(_checked(sizes_of([static(end) - static(start)])), 0) + static(start)


def full(shape: Any, value: Any, dtype: dtype) -> tensor:
    return _values.broadcast_to(cast(value, dtype), _checked(sizes_of([shape])))


def zeros(shape: Any, dtype: dtype) -> tensor:
    return full(shape, 0, dtype)


def zeros_like(input: tensor) -> tensor:
    return _values.broadcast_to(cast(0, input.dtype), input.shape)


def broadcast_to(input: Any, *shape: Any) -> tensor:
    return _values.broadcast_to(input, sizes_of(shape))


def broadcast(input: Any, other: Any) -> tuple[tensor, tensor]:
    shape = broadcast_shapes(to_tensor(input).shape, to_tensor(other).shape)
    return _values.broadcast_to(input, shape), _values.broadcast_to(other, shape)


def expand_dims(input: Any, axis: Any) -> tensor:
    x, given = to_tensor(input), sizes_of([axis])
    axes = [axis_of(x, each, len(given)) for each in given]
    return x[tuple(None if at in axes else slice(None) for at in range(len(x.shape) + len(axes)))]


def unsqueeze(x: tensor, dim: int) -> tensor:
    return expand_dims(x, dim)


def reshape(input: Any, *shape: Any, can_reorder: bool = False) -> tensor:
    x, sizes = to_tensor(input), sizes_of(shape)
    if [size for size in sizes if size != 1] != [size for size in x.shape if size != 1]:
        whole(x)
    if math.prod(sizes) != x.numel:
        raise ValueError(f"reshape cannot turn {list(x.shape)} into {list(sizes)}")
    return x.moved("reshape", sizes, padded(sizes))


def view(input: tensor, *shape: Any) -> tensor:
    return reshape(input, *shape)


def ravel(x: tensor, can_reorder: bool = False) -> tensor:
    return reshape(x, x.numel)


def item(input: tensor) -> tensor:
    return reshape(input, ())


def squeeze(x: tensor, dim: int) -> tensor:
    at = axis_of(x, dim)
    return reshape(x, x.shape[:at] + x.shape[at + 1 :])


def permute(input: tensor, *dims: Any) -> tensor:
    order = [axis_of(input, dim) for dim in sizes_of(dims)]
    return input.moved("permute", [input.shape[dim] for dim in order], order)


def trans(input: tensor, *dims: Any) -> tensor:
    return permute(input, *(dims or (*range(len(input.shape) - 2), -1, -2)))


def flip(x: tensor, dim: int | None = None) -> tensor:
    return whole(x).moved("flip", x.shape, axis_of(x, -1 if dim is None else dim))


def _alike(a: Any, b: Any) -> tuple[tensor, tensor]:
    type_ = common_type(a, b)
    return broadcast(cast(a, type_), cast(b, type_))


def join(a: Any, b: Any) -> tensor:
    x, y = _alike(a, b)
    return x.moved("join", (*x.shape, 2), y.ref)


def split(a: tensor) -> tuple[tensor, tensor]:
    both = emit("split", a.ref)
    first, second = (tensor(emit("part", both, at), a.dtype, a.shape[:-1]) for at in (0, 1))
    return first, second


def interleave(a: Any, b: Any) -> tensor:
    joined = join(a, b)
    return reshape(joined, *joined.shape[:-2], math.prod(joined.shape[-2:]))


def cat(input: tensor, other: tensor, can_reorder: bool = False, dim: int = 0) -> tensor:
    x, y = _alike(whole(input), other)
    at = axis_of(x, dim)
    return x.moved("cat", [size * (1 + (axis == at)) for axis, size in enumerate(x.shape)], y.ref, at)


def gather(src: tensor, index: tensor, axis: int) -> tensor:
    return src.moved("gather", index.shape, cast(index, int32).ref, axis_of(src, axis))


def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[tensor, tensor]:
    """Renumbers a grid so that each group of `size_g` rows is walked column by column."""
    position, per_group = to_tensor(i) * size_j + j, size_g * size_j
    first = position // per_group * size_g
    rows = _values.binary("minimum", size_i - first, size_g)
    return first + position % per_group % rows, position % per_group // rows
