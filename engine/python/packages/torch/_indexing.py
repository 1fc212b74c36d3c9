"""Brackets. Integers, slices and new axes make a view, and tensors and lists then index that view."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from operator import index as to_int
from sys import _getframe
from typing import TYPE_CHECKING, Any

from ._calls import operator
from ._from_data import tensor
from ._link import (
    SLICE,
    TensorBase,
    flush,
    next_handle,
    plain_number,
    queue,
    site_of,
    state,
    tensor_classes,
    wrap,
)
from ._sharing import share_with
from ._types import TensorType, bool_, int64, tensor_type, uint8
from .overrides import handle_torch_function, has_torch_function

if TYPE_CHECKING:
    from ._tensor import Tensor

_select, _slice, _unsqueeze = operator(".select"), operator(".slice"), operator(".unsqueeze")
_read, _assign = operator("index"), operator("index_assign_")


def _is_mask(index: Tensor) -> bool:
    return index.dtype is bool_ or index.dtype is uint8


def _is_several(index: Any) -> bool:
    """As in NumPy of old, a short list with a slice, a list or the like in it stands for a tuple."""
    return (
        type(index) is list
        and len(index) < 32
        and any(entry is None or entry is ... or isinstance(entry, (slice, list, tuple, TensorBase)) for entry in index)
        and not all(isinstance(entry, TensorBase) and not entry._type.shape for entry in index)
    )


def _parse(index: Any) -> Any:
    """An int, a bool, a slice, None, the ellipsis or a tensor."""
    if index is None or index is ... or type(index) in (int, bool, slice):
        return index
    if isinstance(index, state.tensor_class):
        kind = index._type
        if kind.dtype.is_floating_point:
            raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
        # A single position gives a view, as an int does, unless reading it would break a graph.
        is_position = not kind.shape and kind.dtype is not bool_ and kind.dtype is not uint8
        can_read = not (state.is_capturing or state.mode.settings.transforms or state.mode.settings.traces)
        return to_int(index) if is_position and can_read else index
    index = plain_number(index)
    if isinstance(index, int):
        return index
    if (isinstance(index, Sequence) and not isinstance(index, str)) or hasattr(index, "__array__"):
        made = tensor(index, device="cpu")
        return made if _is_mask(made) else made.to(int64)
    if hasattr(index, "__index__"):
        return to_int(index)
    raise IndexError(
        "only integers, slices (`:`), ellipsis (`...`), None and long or byte Variables are valid indices "
        f"(got {type(index).__name__})"
    )


def _reach(entry: Any) -> int:
    """How many dimensions of the indexed tensor an entry uses up."""
    if isinstance(entry, state.tensor_class):
        return len(entry._type.shape) if _is_mask(entry) else 1
    return 0 if entry is None or entry is ... or type(entry) is bool else 1


@lru_cache(4096)
def _type_of_part(whole: TensorType, dim: int, count: int, step: int) -> TensorType:
    sizes, strides = list(whole.shape), list(whole.strides)
    sizes[dim : dim + 1], strides[dim : dim + 1] = ([], []) if count < 0 else ([count], [strides[dim] * step])
    return tensor_type(whole.dtype._name, whole.place, sizes, strides, False)


def _part(source: Tensor, dim: int, start: int, count: int = -1, step: int = 1) -> Any:
    """A range of a dimension, or without a count one position. It needs no template, since positions seldom repeat."""
    if state.mode.settings.transforms or source._type.is_composite or count == 0:
        return _select(source, dim, start) if count < 0 else _slice(source, dim, start, start + count * step, step)
    view = wrap(next_handle(), _type_of_part(source._type, dim, count, step))
    share_with(view, source)
    queue.extend((SLICE, site_of(_getframe(2)), view._handle, source._handle, dim, start, count, step))
    if len(queue) > state.batch:
        flush()
    return view


def _sliced(source: Tensor, dim: int, part: slice) -> Any:
    if part.start is None and part.stop is None and part.step is None:
        return source
    chosen = range(source._type.shape[dim])[part]
    if chosen.step < 0:
        raise ValueError("step must be greater than zero")
    return _part(source, dim, chosen.start, len(chosen), chosen.step)


def _apply(source: Tensor, given: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view, and the tensors that index it, with None for a dimension that is left whole."""
    entries = [_parse(index) for index in (given if isinstance(given, tuple) or _is_several(given) else (given,))]
    ndim = source.ndim
    used = sum(map(_reach, entries))
    if used > ndim:
        if ndim == 0 and type(entries[0]) is int:
            raise IndexError("invalid index of a 0-dim tensor. Use `tensor.item()` to convert it to a number")
        raise IndexError(f"too many indices for tensor of dimension {ndim}")
    view, dim, covered = source, 0, 0
    indices: list[Tensor | None] = []
    for place, entry in enumerate(entries):
        if type(entry) is int:
            size = view._type.shape[dim]
            if not -size <= entry < size:
                shown = sum(map(_reach, entries[:place])) + (ndim - used) * any(e is ... for e in entries[:place])
                raise IndexError(f"index {entry} is out of bounds for dimension {shown} with size {size}")
            view = _part(view, dim, entry % size)
        elif type(entry) is slice:
            view = _sliced(view, dim, entry)
            dim += 1
        elif entry is ...:
            dim += 0 if any(earlier is ... for earlier in entries[:place]) else ndim - used
        elif entry is None:
            view = _unsqueeze(view, dim)
            dim += 1
        else:
            if _reach(entry) == 0:
                # A single bool is a new axis, which is then indexed.
                view = _unsqueeze(view, dim)
                entry = tensor([0] * entry, dtype=int64, device="cpu") if type(entry) is bool else entry.unsqueeze(0)
            elif _is_mask(entry) and entry.shape != view.shape[dim : dim + entry.ndim]:
                raise IndexError(
                    f"The shape of the mask {list(entry.shape)} does not match the shape of the indexed tensor "
                    f"{list(view.shape)} at index {dim}"
                )
            indices += [*[None] * (dim - covered), entry]
            covered = dim = dim + _reach(entry)
    return view, indices


def get_item(source: Tensor, given: Any) -> Any:
    if type(source) not in tensor_classes and has_torch_function((source,)):
        return handle_torch_function(get_item, (source, given), source, given)
    sizes = source._type.shape
    if sizes and type(given) is int and 0 <= given < next(iter(sizes)):
        return _part(source, 0, given)
    view, indices = _apply(source, given)
    result: Tensor = _read(view, indices) if indices else source.expand(source.shape) if view is source else view
    return result


def set_item(target: Tensor, given: Any, value: Any) -> Any:
    if type(target) not in tensor_classes and has_torch_function((target,)):
        return handle_torch_function(set_item, (target, given, value), target, given, value)
    value = plain_number(value)
    if not isinstance(value, (TensorBase, int, float, complex)):
        raise TypeError(f"can't assign a {type(value).__name__} to a {target.type()}")
    view, indices = _apply(target, given)
    if isinstance(value, complex):
        value = target.new_tensor(value)
    if isinstance(value, TensorBase):
        source: Any = value
        while source.ndim > view.ndim and source.shape[0] == 1 and not indices:
            source = source.squeeze(0)
        value = source if source.device is target.device or not indices else source.to(target.device)
    if indices:
        _assign(view, indices, value)
    else:
        view.copy_(value)
    return None


get_item.__name__, set_item.__name__ = "__getitem__", "__setitem__"
