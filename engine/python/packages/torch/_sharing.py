"""Tensors that share their elements with NumPy's arrays.

The engine's memory is not Python's, so each side has a copy. Before a call reads such a tensor, what has changed in the
array goes to the engine; after a call has written it, the elements come back.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ._elements import upload
from ._link import Tagged, TensorBase, change_mode, request, state
from ._types import DTYPES, bfloat16, dtype

if TYPE_CHECKING:
    from ._tensor import Tensor

# These look at no element.
_VIEWS = frozenset("select slice narrow unsqueeze squeeze view permute transpose t expand detach unbind split".split())
# Of a larger array, only the part that a tensor covers is compared.
_WHOLE_BYTES = 1 << 16
_WIDENED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


class Share:
    """What a tensor and its views have in common."""

    __slots__ = ("__weakref__", "is_grad", "mirrors")

    def __init__(self, is_grad: bool = False) -> None:
        self.mirrors: tuple[Mirror, ...] = ()
        self.is_grad = is_grad


_mirrored: WeakSet[Share] = WeakSet()
_mirrored_grads: WeakSet[Share] = WeakSet()


def share_with(view: TensorBase, source: TensorBase) -> None:
    if source._share is None:
        source._share = Share()
    view._share = source._share


class Mirror:
    """A part of an array's memory that stands for a part of a storage."""

    def __init__(self, tensor: Tensor, start: int, owner: Any, first_byte: int, count: int) -> None:
        self.row: Tensor = request("rowOf", tensor, start, count)
        self.start, self.count, self.size = start, count, self._element_bytes(owner)
        # The array or the buffer that owns the memory. No view of an array is kept, so its count of references tells
        # who else has one.
        self.owner = owner
        self.first_byte = first_byte
        self.seen = bytearray(self.memory())
        self._follow(tensor)

    def _element_bytes(self, owner: Any) -> int:
        return self.row.dtype.itemsize

    def _upload(self, data: memoryview) -> Tensor:
        return upload(data, [len(data) // self.size], self.row.dtype, "cpu")

    def _download(self, row: Tensor) -> memoryview:
        return request("read", row, "an array shares its elements")

    def _follow(self, tensor: Tensor) -> None:
        self.version = self._version_now()
        share = tensor._share = tensor._share or Share()
        share.mirrors += (self,)
        _mirrored.add(share)
        if share.is_grad:
            _mirrored_grads.add(share)
        if not state.mode.settings.shares:
            change_mode(shares=True)

    def _version_now(self) -> int:
        return int(request("storageOf", self.row)[2])

    def memory(self) -> memoryview:
        whole: memoryview = self.owner if isinstance(self.owner, memoryview) else self.owner.ravel("K").view("u1").data
        return whole[self.first_byte : self.first_byte + self.count * self.size]

    def is_unused(self) -> bool:
        return getattr(self.owner, "base", self) is None and sys.getrefcount(self.owner) <= 2

    def covered_by(self, tensor: TensorBase | None) -> tuple[int, int]:
        if tensor is None or self.count * self.size <= _WHOLE_BYTES:
            return 0, self.count
        first = request("offsetOf", tensor) - self.start
        return min(max(first, 0), self.count), max(min(first + tensor._type.span, self.count), 0)

    def push(self, first: int, end: int) -> None:
        part = slice(first * self.size, end * self.size)
        now = self.memory()[part]
        if first >= end or self.seen.startswith(now, part.start):
            return
        self.seen[part] = now
        values = self._upload(now)
        request("call", "copy_", Tagged([[request("rowOf", self.row, self.start + first, end - first), values]]), None)
        self.version = self._version_now()

    def pull(self, first: int, end: int) -> None:
        if first < end:
            part = slice(first * self.size, end * self.size)
            row = request("rowOf", self.row, self.start + first, end - first)
            self.seen[part] = self.memory()[part] = self._download(row)


class WideningMirror(Mirror):
    """For an array of unsigned integers, which the tensor holds in a wider dtype."""

    def __init__(self, tensor: Tensor, unsigned: Any, *memory: Any) -> None:
        self.unsigned = unsigned
        super().__init__(tensor, 0, *memory)

    def _element_bytes(self, owner: Any) -> int:
        return self.unsigned.itemsize

    def _upload(self, data: memoryview) -> Tensor:
        return copy_array(sys.modules["numpy"].frombuffer(data, self.unsigned))

    def _download(self, row: Tensor) -> memoryview:
        return _read_array(row).astype(self.unsigned).view("u1").data


class _CopyGuard(Mirror):
    """What `view(dtype)` gives is a copy, which must not be used once its source has changed."""

    def __init__(self, copy: Tensor, source: Tensor) -> None:
        self.row, self.owner = source, None
        self.start = self.count = self.size = 0
        self._follow(copy)
        self._copied = self.version

    def push(self, first: int, end: int) -> None:
        if self._version_now() != self._copied:
            raise RuntimeError("view(dtype) gave a copy, and its source has been written since: take the view again")


def guard_copy(copy: Tensor, source: Tensor) -> None:
    is_alias = copy is source or (copy._share is not None and copy._share is source._share)
    if not (is_alias or state.mode.settings.transforms or state.mode.settings.traces):
        _CopyGuard(copy, source)


Watched = list[tuple[Mirror, int, int]]


def _push(share: Share, tensor: TensorBase | None) -> Watched:
    watched: Watched = []
    for mirror in share.mirrors:
        if mirror.is_unused():
            mirror.push(0, mirror.count)
        else:
            watched.append((mirror, *mirror.covered_by(tensor)))
            mirror.push(*watched[-1][1:])
    share.mirrors = tuple(mirror for mirror, _, _ in watched)
    if not watched:
        _mirrored.discard(share)
    return watched


def before_use(tensors: Iterable[TensorBase]) -> Watched:
    """Brings the engine up to date with the arrays. Gives what `after_call` takes."""
    if not _mirrored:
        if state.mode.settings.shares:
            change_mode(shares=False)
        return []
    return [
        each for tensor in tensors if tensor._share and tensor._share.mirrors for each in _push(tensor._share, tensor)
    ]


def before_call(path: str, tensors: list[TensorBase]) -> Watched:
    return [] if path.lstrip(".") in _VIEWS else before_use(tensors)


def before_backward() -> Watched:
    return [each for share in list(_mirrored_grads) for each in _push(share, None)]


def after_call(watched: Watched) -> None:
    versions = {mirror: mirror._version_now() for mirror, _, _ in watched}
    for mirror, first, end in watched:
        if versions[mirror] != mirror.version:
            mirror.pull(first, end)
    for mirror, version in versions.items():
        mirror.version = version


def dtype_of(array: Any) -> dtype:
    kind = DTYPES.get(_WIDENED.get(array.dtype.name, array.dtype.name))
    if kind is None or not kind._code:
        raise TypeError(f"can't convert np.ndarray of type numpy.{array.dtype.name}: a tensor holds numbers or bools")
    if not array.dtype.isnative:
        raise ValueError("given numpy array has byte order different from the native byte order")
    return kind


def copy_array(array: Any) -> Tensor:
    import numpy

    array = numpy.asarray(array)
    kind = dtype_of(array)
    if array.dtype.name == "uint64" and array.max(initial=0) >= 2**63:
        raise TypeError("can't convert np.ndarray of type numpy.uint64 with a value that int64 cannot hold")
    return upload(numpy.ascontiguousarray(array, kind._name).reshape(-1).view("u1").data, array.shape, kind, "cpu")


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor that shares the array's elements: a write to either shows in both."""
    import numpy

    if not isinstance(ndarray, numpy.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    kind = dtype_of(ndarray)
    if kind.is_complex:
        from .generated.functions import view_as_complex

        return view_as_complex(from_numpy(ndarray[..., None].view(kind.to_real()._name)))
    if any(step < 0 and size > 1 for step, size in zip(ndarray.strides, ndarray.shape, strict=True)):
        raise ValueError("At least one stride in the given numpy array is negative: make a copy with array.copy().")
    owner = ndarray
    while isinstance(owner.base, numpy.ndarray):
        owner = owner.base
    size = ndarray.itemsize
    is_regular = all(step % size == 0 for step in ndarray.strides) and not owner.dtype.hasobject
    if not (
        ndarray.size and ndarray.flags.writeable and is_regular and numpy.may_share_memory(owner.ravel("K"), owner)
    ):
        return copy_array(ndarray)
    first_byte = ndarray.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    strides = [abs(step) // size for step in ndarray.strides]
    count = 1 + sum((length - 1) * step for length, step in zip(ndarray.shape, strides, strict=True))
    if ndarray.flags.c_contiguous:
        tensor = copy_array(ndarray)
    else:
        memory = owner.ravel("K").view("u1")[first_byte : first_byte + count * size]
        tensor = request("withLayout", copy_array(memory.view(ndarray.dtype)), ndarray.shape, strides, 0)
    if ndarray.dtype.name in _WIDENED:
        WideningMirror(tensor, ndarray.dtype, owner, first_byte, count)
    else:
        Mirror(tensor, 0, owner, first_byte, count)
    return tensor


def _read_array(tensor: Tensor) -> Any:
    import numpy

    return numpy.frombuffer(request("read", tensor, "numpy() reads values"), tensor.dtype._name).copy()


def to_numpy(tensor: Tensor) -> Any:
    """An array that shares the elements of a tensor on the CPU."""
    import numpy

    if tensor.dtype is bfloat16:
        raise TypeError("Got unsupported ScalarType BFloat16")
    kind, size = tensor._type, tensor.dtype.itemsize
    # A complex tensor, or a transform's, has no storage to share.
    if kind.numel == 0 or kind.dtype.is_complex or state.mode.settings.transforms:
        return _read_array(tensor).reshape(kind.shape)
    before_use([tensor])
    first = request("offsetOf", tensor)
    mirrors = tensor._share.mirrors if tensor._share else ()
    mirror = next(
        (m for m in mirrors if type(m) is Mirror and m.start <= first and first + kind.span <= m.start + m.count), None
    )
    if mirror is None:
        # A second part stands for all of the storage, so that the rows of a tensor do not get one each.
        start, count = (0, request("storageOf", tensor)[1]) if mirrors else (first, kind.span)
        mirror = Mirror(tensor, start, _read_array(request("rowOf", tensor, start, count)), 0, count)
    offset = (first - mirror.start) * size
    return numpy.ndarray(
        kind.shape, tensor.dtype._name, mirror.memory(), offset, [step * size for step in kind.strides]
    )
