"""Batches of tensors whose sizes differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _types
from .._absent import absent
from .._from_data import as_tensor
from .._tensor import Tensor
from ._tensor import NestedTensor

__getattr__ = absent(__name__)


def as_nested_tensor(ts: Tensor | Sequence[Tensor], dtype: Any = None, device: Any = None, layout: Any = None) -> Any:
    """Keeps the tensors' history."""
    parts = list(ts)
    if not parts or not all(isinstance(each, Tensor) and each.ndim == parts[0].ndim for each in parts):
        raise RuntimeError("a nested tensor is made of one or more tensors with the same number of dimensions")
    first = parts[0]
    parts = [each.to(device or first.device, dtype or first.dtype) for each in parts]
    return NestedTensor.of(parts, layout or _types.strided)


def nested_tensor(
    tensor_list: Sequence[Any],
    *,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Any:
    """A leaf, of copies."""
    made = as_nested_tensor([as_tensor(each, dtype).detach() for each in tensor_list], dtype, device, layout)
    return made.requires_grad_() if requires_grad else made


def to_padded_tensor(input: Any, padding: float, output_size: Sequence[int] | None = None) -> Tensor:
    return input.to_padded_tensor(padding, output_size)


def nested_tensor_from_jagged(
    values: Tensor,
    offsets: Tensor | None = None,
    lengths: Tensor | None = None,
    jagged_dim: int | None = None,
    min_seqlen: int | None = None,
    max_seqlen: int | None = None,
) -> Any:
    """Cuts `values` at `offsets`, or into `lengths`. With both, each part starts at its offset and has its length."""
    if offsets is None and lengths is None:
        raise RuntimeError("nested_tensor_from_jagged takes offsets, lengths or both")
    dim = (jagged_dim or 1) - 1
    sizes = (offsets.diff() if lengths is None and offsets is not None else as_tensor(lengths)).tolist()
    if offsets is not None and (lengths is not None or sum(sizes) != values.size(dim)):
        parts = [values.narrow(dim, start, size) for start, size in zip(offsets.tolist(), sizes, strict=False)]
        return NestedTensor.of(parts, _types.jagged, dim)
    if sum(sizes) != values.size(dim):
        raise RuntimeError(f"the lengths add up to {sum(sizes)}, but there are {values.size(dim)} values")
    return NestedTensor(values, [(*values.shape[:dim], size, *values.shape[dim + 1 :]) for size in sizes], dim)


def narrow(tensor: Tensor, dim: int, start: int | Tensor, length: int | Tensor, layout: Any = _types.strided) -> Any:
    """In the jagged layout, each row has a start and a length of its own."""
    if layout is not _types.jagged:
        if isinstance(start, Tensor) or isinstance(length, Tensor):
            raise RuntimeError("start and length must be integers for the strided layout")
        return as_nested_tensor(tensor.narrow(dim, start, length))
    if dim != 1:
        raise RuntimeError("the jagged layout can be narrowed only along dimension 1")
    starts, lengths = (as_tensor(each).expand(len(tensor)).tolist() for each in (start, length))
    return NestedTensor.of(
        [row.narrow(0, *span) for row, *span in zip(tensor, starts, lengths, strict=True)], layout, 0
    )


def masked_select(tensor: Tensor, mask: Tensor) -> Any:
    """A jagged tensor of what the mask keeps of each row."""
    lengths = mask.expand(tensor.shape).sum(-1).flatten()
    return nested_tensor_from_jagged(tensor.masked_select(mask), lengths=lengths)
