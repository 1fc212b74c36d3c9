"""A tensor's storage, as far as pickling needs one."""

from __future__ import annotations

import io
from typing import Any

from . import _convert, _sharing
from ._link import request
from ._tensor import Tensor
from ._types import DTYPES


class TypedStorage:
    """All elements of a storage, in one row."""

    def __init__(self, row: Tensor) -> None:
        self.row = row
        # What `widened` gave, which the tensors of a file share as they shared this.
        self.wide: dict[str, TypedStorage] = {}

    def widened(self, unsigned: str) -> TypedStorage:
        """Its bytes as uint16, uint32 or uint64, in the signed dtype that holds those."""
        bits = int(unsigned.removeprefix("uint"))
        signed = self.row.view(DTYPES[unsigned[1:]])
        if bits < 64:
            return TypedStorage(signed.to(DTYPES[f"int{2 * bits}"]) & (2**bits - 1))
        if (signed < 0).any():
            raise RuntimeError("the file has a tensor of uint64 with a value that int64 cannot hold")
        return TypedStorage(signed.clone())

    @classmethod
    def of(cls, tensor: Tensor) -> TypedStorage:
        row: Tensor = request("rowOf", tensor, 0, request("storageOf", tensor)[1])
        _sharing.share_with(row, tensor)
        return cls(row)

    def __reduce__(self) -> tuple[Any, ...]:
        from .serialization import save

        file = io.BytesIO()
        save(self, file)
        return _load_from_bytes, (file.getvalue(),)


Storage, UntypedStorage = TypedStorage, _convert.Storage


def _load_from_bytes(b: bytes) -> Any:
    from .serialization import load

    return load(io.BytesIO(b))
