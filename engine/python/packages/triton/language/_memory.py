"""Loads, stores and atomics, through pointers, block pointers and tensor descriptors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..compiler.trace import Ref, emit
from ._shapes import places, sizes_of, unpadded
from ._types import block_type, dtype, int1, pointer_type
from ._values import Aggregate, Pointer, broadcast_shapes, broadcast_to, cast, select, tensor, to_tensor


def _access(name: str, pointer: Any, mask: Any, *values: Any) -> tuple[Ref, list[Ref], dict[str, Ref], tuple[int, ...]]:
    """The engine's pointers, values and options, and the shape of the whole access."""
    if not isinstance(pointer, Pointer):
        raise TypeError(f"tl.{name} takes a pointer first, but got {pointer!r}")
    given = [cast(value, pointer.dtype.element_ty) for value in values]
    shape = broadcast_shapes(pointer.shape, *(to_tensor(each).shape for each in (*given, 0 if mask is None else mask)))
    if (
        name != "load"
        and math.prod(shape) != pointer.numel
        and any(math.prod(each.shape) > pointer.numel for each in given)
    ):
        raise ValueError(
            f"tl.{name} got values of the shape {list(shape)} for pointers of the shape {list(pointer.shape)}"
        )
    enabled = unpadded(shape, None if mask is None else cast(mask, int1))
    options = {} if enabled is None else {"mask": enabled.ref}
    return (
        emit(".add", pointer.ref, broadcast_to(pointer.offsets, shape).ref),
        [each.ref for each in given],
        options,
        shape,
    )


class _Window(Aggregate):
    """A block of a strided tensor. `strides` count elements."""

    def __init__(self, base: Pointer, shape: Sequence[Any], strides: Sequence[Any], block_shape: Any) -> None:
        self.block_shape = sizes_of([block_shape])
        if not isinstance(base, Pointer) or not len(shape) == len(strides) == len(self.block_shape):
            raise ValueError("expected a pointer, and then a shape, strides and a block shape of one length")
        self.base, self.shape, self.strides = base, tuple(shape), tuple(strides)
        self.fixed = (type(self), self.block_shape)

    def _locate(self, offsets: Sequence[Any], checked: Sequence[int]) -> tuple[Any, Any]:
        if len(offsets) != len(self.shape):
            raise ValueError(f"expected {len(self.shape)} offsets, but got {len(offsets)}")
        pointers, mask = self.base, None
        for axis, offset in enumerate(offsets):
            at = places(self.block_shape, axis) + offset
            pointers = pointers + at * self.strides[axis]
            if axis in checked:
                inside = (at >= 0) & (at < self.shape[axis])
                mask = inside if mask is None else mask & inside
        return pointers, mask


def _padding(option: str, mask: Any) -> float | None:
    return math.nan if option == "nan" and mask is not None else None


class _BlockPointer(_Window):
    def __init__(self, base: Pointer, shape: Any, strides: Any, offsets: Any, block_shape: Any) -> None:
        super().__init__(base, shape, strides, block_shape)
        self.offsets = tuple(offsets)
        self.dtype = self.type = pointer_type(base.dtype.element_ty)

    def parts(self) -> list[Any]:
        return [self.base, self.shape, self.strides, self.offsets]

    def with_parts(self, parts: list[Any]) -> _BlockPointer:
        base, shape, strides, offsets = parts
        return _BlockPointer(base, shape, strides, offsets, self.block_shape)

    def advance(self, offsets: Sequence[Any]) -> _BlockPointer:
        moved = [
            old if isinstance(step, int) and step == 0 else old + step
            for old, step in zip(self.offsets, offsets, strict=True)
        ]
        return self.with_parts([self.base, self.shape, self.strides, moved])


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, (tuple, list)) else (values,)


def make_block_ptr(
    base: Pointer, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any = None
) -> _BlockPointer:
    return _BlockPointer(base, _listed(shape), _listed(strides), _listed(offsets), _listed(block_shape))


def advance(base: _BlockPointer, offsets: Any) -> _BlockPointer:
    return base.advance(_listed(offsets))


def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    if isinstance(pointer, _BlockPointer):
        pointer, mask = pointer._locate(pointer.offsets, _listed(boundary_check))
        other = _padding(padding_option, mask)
    pointers, _, options, shape = _access("load", pointer, mask)
    loaded = tensor(emit("load", pointers, options), pointer.dtype.element_ty, shape)
    # Where the mask is false, the engine gives 0.
    is_zero = isinstance(other, (int, float)) and other == 0
    return loaded if mask is None or other is None or is_zero else select(mask, loaded, cast(other, loaded.dtype))


def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    if isinstance(pointer, _BlockPointer):
        pointer, mask = pointer._locate(pointer.offsets, _listed(boundary_check))
    pointers, values, options, _ = _access("store", pointer, mask, value)
    emit("store", pointers, *values, options)


def _update(name: str, pointer: Any, mask: Any, *given: Any) -> tensor:
    pointers, values, options, shape = _access(name, pointer, mask, *given)
    return tensor(emit(name, pointers, *values, options), pointer.dtype.element_ty, shape)


def _atomic(name: str) -> Callable[..., tensor]:
    return lambda pointer, val, mask=None, sem=None, scope=None: _update(f"atomic_{name}", pointer, mask, val)


atomic_add, atomic_max, atomic_min, atomic_and, atomic_or, atomic_xor, atomic_xchg = map(
    _atomic, ("add", "max", "min", "and", "or", "xor", "xchg")
)


def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: str | None = None, scope: str | None = None) -> tensor:
    return _update("atomic_cas", pointer, None, cmp, val)


class tensor_descriptor(_Window):
    def __init__(self, base: Pointer, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero") -> None:
        super().__init__(base, shape, strides, block_shape)
        self.padding = padding_option
        self.dtype: dtype = base.dtype.element_ty
        self.block_type = block_type(self.dtype, self.block_shape)

    def parts(self) -> list[Any]:
        return [self.base, self.shape, self.strides]

    def with_parts(self, parts: list[Any]) -> tensor_descriptor:
        base, shape, strides = parts
        return tensor_descriptor(base, shape, strides, self.block_shape, self.padding)

    def _at(self, offsets: Sequence[Any]) -> tuple[Any, Any]:
        return self._locate(offsets, range(len(self.shape)))

    def load(self, offsets: Sequence[Any]) -> tensor:
        pointers, mask = self._at(offsets)
        return load(pointers, mask, _padding(self.padding, mask))

    def store(self, offsets: Sequence[Any], value: Any) -> None:
        pointers, mask = self._at(offsets)
        store(pointers, value, mask)

    def __getattr__(self, name: str) -> Callable[[Sequence[Any], Any], tensor]:
        if not name.startswith("atomic_"):
            raise AttributeError(f"a tensor descriptor has no {name} in Brazier")
        return lambda offsets, value: _update(name, *self._at(offsets), value)


make_tensor_descriptor = tensor_descriptor
load_tensor_descriptor = tensor_descriptor.load
store_tensor_descriptor = tensor_descriptor.store
