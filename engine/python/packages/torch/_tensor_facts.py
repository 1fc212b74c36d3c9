"""What Python knows of a tensor without asking the engine."""

from __future__ import annotations

from typing import Any

from . import _types
from ._link import TensorBase
from ._types import CPU, GPU, Size


def _wrap_dim(dim: int, ndim: int) -> int:
    if not -ndim <= dim < ndim:
        expected = f"(expected to be in range of [{-ndim}, {ndim - 1}], but got {dim})"
        raise IndexError(f"Dimension out of range {expected}" if ndim else "Dimension specified but tensor has none")
    return dim


class TensorFacts(TensorBase):
    is_nested = is_mps = is_xpu = is_quantized = is_mkldnn = False

    @property
    def layout(self) -> _types.layout:
        return _types.strided

    @property
    def is_sparse(self) -> bool:
        return self.layout is _types.sparse_coo

    @property
    def is_sparse_csr(self) -> bool:
        return self.layout is _types.sparse_csr

    @property
    def shape(self) -> Size:
        return self._type.shape

    @property
    def dtype(self) -> _types.dtype:
        return self._type.dtype

    @property
    def device(self) -> _types.device:
        return self._type.device

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def is_cuda(self) -> bool:
        return self._type.device is GPU

    @property
    def is_cpu(self) -> bool:
        return self._type.device is CPU

    @property
    def is_meta(self) -> bool:
        return self._type.device is _types.META

    @property
    def itemsize(self) -> int:
        return self._type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._type.numel * self.itemsize

    def size(self, dim: int | None = None) -> Any:
        shape = self._type.shape
        return shape if dim is None else tuple.__getitem__(shape, _wrap_dim(dim, len(shape)))

    def stride(self, dim: int | None = None) -> Any:
        return self._type.strides if dim is None else self._type.strides[_wrap_dim(dim, self.ndim)]

    def dim(self) -> int:
        return len(self._type.shape)

    def numel(self) -> int:
        return self._type.numel

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        return self.itemsize

    def get_device(self) -> int:
        return 0 if self.is_cuda else -1

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def is_conj(self) -> bool:
        """Never: `conj` computes its result at once."""
        return False

    def is_signed(self) -> bool:
        return self.dtype.is_signed

    def is_same_size(self, other: TensorFacts) -> bool:
        return self.shape == other.shape

    def is_contiguous(self, memory_format: _types.memory_format = _types.contiguous_format) -> bool:
        ndim = self.ndim
        if memory_format in (_types.channels_last, _types.channels_last_3d):
            wanted = 4 if memory_format is _types.channels_last else 5
            return ndim == wanted and self._type.is_dense_in([1, *range(ndim - 1, 1, -1), 0])
        return self._type.is_dense_in(range(ndim - 1, -1, -1))

    def __len__(self) -> int:
        if not self._type.shape:
            raise TypeError("len() of a 0-d tensor")
        return tuple.__getitem__(self._type.shape, 0)
