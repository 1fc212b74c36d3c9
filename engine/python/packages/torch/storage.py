"""The elements behind a tensor, as numbers of its dtype or as bytes."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from . import _sharing, _types
from ._convert import LEGACY_NAMES
from ._elements import upload
from ._from_data import tensor as tensor_of
from ._link import request
from ._tensor import Tensor
from ._types import DTYPES, uint8
from .generated.functions import zeros

_QUANTIZED = {
    "QInt8": (_types.qint8, _types.int8),
    "QInt32": (_types.qint32, _types.int32),
    "QUInt8": (_types.quint8, uint8),
    "QUInt4x2": (_types.quint4x2, uint8),
    "QUInt2x4": (_types.quint2x4, uint8),
}


class _Storage:
    dtype: _types.dtype
    # Any tensor over it.
    _source: Tensor

    def _make(self, given: Any, device: Any) -> None:
        stored = dict(_QUANTIZED.values()).get(self.dtype, self.dtype)
        is_size = isinstance(given, int)
        self._source = zeros(given, dtype=stored, device=device) if is_size else tensor_of(list(given), stored, device)

    @classmethod
    def of(cls, tensor: Tensor, dtype: _types.dtype | None = None) -> Self:
        made = object.__new__(cls)
        made._source, made.dtype = tensor, uint8 if cls is UntypedStorage else dtype or tensor.dtype
        return made

    @cached_property
    def row(self) -> Tensor:
        """All its elements, in the dtype of its tensors."""
        row: Tensor = request("rowOf", self._source, 0, request("storageOf", self._source)[1])
        _sharing.share_with(row, self._source)
        return row

    def _elements(self) -> Tensor:
        """The row, or a copy of its bytes."""
        if isinstance(self, TypedStorage) or self.row.dtype is uint8:
            return self.row
        return upload(self.row._read("a storage was read"), [self.nbytes()], uint8, self.row._type.place)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            raise RuntimeError("Brazier cannot share a part of a storage: slice the tensor")
        return self._elements()[index].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        elements = self._elements()
        elements[index] = value
        if elements is not self.row:
            data = elements._read("a storage was written")
            self.row.copy_(upload(data, self.row.shape, self.row.dtype, self.row._type.place))

    def fill_(self, value: Any) -> Self:
        self[:] = value
        return self

    def copy_(self, source: _Storage, non_blocking: bool = False) -> Self:
        if len(source) != len(self):
            raise RuntimeError(f"size does not match: a storage of {len(self)} cannot take {len(source)} elements")
        return self.fill_(source._elements().to(self.device))

    def to(self, *, device: Any, non_blocking: bool = False) -> Self:
        moved = self.row.to(device)
        return self if moved is self.row else self.of(moved, self.dtype)

    def cpu(self) -> Self:
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Self:
        return self.to(device="cuda" if device is None else device)

    def clone(self) -> Self:
        return self.of(self.row.clone(), self.dtype)

    def untyped(self) -> UntypedStorage:
        return UntypedStorage.of(self._source)

    def tolist(self) -> list[Any]:
        return list(self._elements().tolist())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    @property
    def device(self) -> _types.device:
        return self._source.device

    @property
    def is_cuda(self) -> bool:
        return self._source.is_cuda

    def data_ptr(self) -> int:
        """No address, but equal exactly where two storages are one."""
        return int(request("storageOf", self._source)[0] + 1) << 36

    def element_size(self) -> int:
        return self.dtype.itemsize

    def nbytes(self) -> int:
        return int(request("storageOf", self._source)[1] * self._source.itemsize)

    def __len__(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    size = __len__

    def __repr__(self) -> str:
        kind = f"dtype={self.dtype}, " if isinstance(self, TypedStorage) else ""
        title = f"[torch.storage.{type(self).__name__}({kind}device={self.device}) of size {len(self)}]"
        return "".join(f" {each}\n" for each in self) + title

    def __reduce__(self) -> tuple[Any, ...]:
        from .serialization import save

        file = io.BytesIO()
        save(self, file)
        return _load_from_bytes, (file.getvalue(),)


class UntypedStorage(_Storage):
    def __init__(self, given: Any = 0, /, *, device: Any = None) -> None:
        self.dtype = uint8
        self._make(given, device)


class TypedStorage(_Storage):
    def __init__(self, given: Any = 0, /, *, dtype: _types.dtype | None = None, device: Any = None) -> None:
        self.dtype = dtype or _types.defaults.dtype
        self._make(given, device)

    @cached_property
    def wide(self) -> dict[str, TypedStorage]:
        """What `widened` gave, which the tensors of a file share as they shared this."""
        return {}

    def widened(self, unsigned: str) -> TypedStorage:
        """Its bytes as uint16, uint32 or uint64, in the signed dtype that holds those."""
        bits = int(unsigned.removeprefix("uint"))
        signed = self.row.view(DTYPES[unsigned[1:]])
        if bits < 64:
            return TypedStorage.of(signed.to(DTYPES[f"int{2 * bits}"]) & (2**bits - 1))
        if (signed < 0).any():
            raise RuntimeError("the file has a tensor of uint64 with a value that int64 cannot hold")
        return TypedStorage.of(signed.clone())


class _LegacyStorage(type):
    """The class of `torch.FloatStorage` and its kin, by which files name a storage's dtype too."""

    dtype: _types.dtype

    def __call__(cls, given: Any = 0, /) -> TypedStorage:
        return TypedStorage(given, dtype=cls.dtype, device="cpu")

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, TypedStorage) and instance.dtype is cls.dtype and not instance.is_cuda


_NAMES = LEGACY_NAMES | {kind: name for name, (kind, _) in _QUANTIZED.items()}
STORAGE_TYPES = {
    f"{name}Storage": _LegacyStorage(f"{name}Storage", (), {"dtype": kind, "__module__": "torch"})
    for kind, name in _NAMES.items()
}
Storage = STORAGE_TYPES["FloatStorage"]


def type_of(dtype: _types.dtype) -> type:
    return STORAGE_TYPES[f"{_NAMES[dtype]}Storage"]


def tensor_over(storage: _Storage, dtype: _types.dtype, offset: int, size: Any, stride: Any) -> Tensor:
    if storage.row.dtype is not dtype:
        raise RuntimeError(f"a storage has one dtype in Brazier: this has {storage.row.dtype}, and the tensor {dtype}")
    row = storage.row[offset:]
    return row if size is None else storage.row.as_strided(size, stride or zeros(size, device="meta").stride(), offset)


def _load_from_bytes(b: bytes) -> Any:
    from .serialization import load

    return load(io.BytesIO(b))
