"""A tensor's storage, as far as pickling needs one."""

from __future__ import annotations

import io
from typing import Any

from . import _sharing
from ._link import request
from ._tensor import Tensor


class TypedStorage:
    """All elements of a storage, in one row."""

    def __init__(self, row: Tensor) -> None:
        self.row = row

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


def _load_from_bytes(b: bytes) -> Any:
    from .serialization import load

    return load(io.BytesIO(b))
