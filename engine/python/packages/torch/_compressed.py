"""The sparse layouts CSC, BSR and BSC. Such a matrix is one of COO, which remembers the parts that it was made of."""

from __future__ import annotations

from functools import partial
from typing import Any

from . import _types
from ._from_data import as_tensor
from ._functions import arange
from ._tensor import Tensor
from ._types import int64, sparse_bsc, sparse_bsr, sparse_csc
from .generated import functions as ops
from .sparse import SparseTensor, _check_positions, check_sparse_tensor_invariants, sparse_coo_tensor

_NAMES = {True: ("crow_indices", "col_indices"), False: ("ccol_indices", "row_indices")}


def _part(name: str) -> Any:
    def read(self: CompressedTensor) -> Tensor:
        names = self._position_names()
        if name not in names:
            raise RuntimeError(f"a tensor of {self.layout} has {' and '.join(names)}, and no {name}")
        return self._own_positions[names.index(name)]

    return read


class CompressedTensor(SparseTensor):
    __module__ = "torch.sparse"
    _layout: _types.layout
    _own_positions: tuple[Tensor, Tensor]
    _own_values: Tensor
    _coo: Any

    crow_indices, col_indices = _part("crow_indices"), _part("col_indices")
    ccol_indices, row_indices = _part("ccol_indices"), _part("row_indices")
    indices = _indices = _part("indices")
    coalesce, is_coalesced = _part("coalesce"), _part("is_coalesced")

    @property
    def layout(self) -> _types.layout:
        return self._layout

    def values(self) -> Tensor:
        return self._own_values

    def _nnz(self) -> int:
        return len(self._own_values)

    def to_sparse_coo(self) -> Any:
        return self._coo.coalesce()

    to_sparse = to_sparse_coo

    def to_sparse_csr(self) -> Any:
        return self.to_sparse_coo().to_sparse_csr()

    def _position_names(self) -> tuple[str, ...]:
        return _NAMES[self._layout is sparse_bsr]

    def _parts(self) -> tuple[Any, tuple[Any, ...]]:
        return partial(compressed_tensor, self._layout), self._own_positions

    def _positions(self) -> Tensor:
        if self._layout is not sparse_csc:
            raise NotImplementedError(f"this takes no tensor of {self._layout}: use to_sparse_csr()")
        return self._coo._indices()

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        raise NotImplementedError(f"make a tensor of {self._layout} from values that require grad")

    def t(self) -> Any:
        if self._layout is sparse_csc:
            from .sparse import sparse_csr_tensor

            return sparse_csr_tensor(*self._own_positions, self._own_values, self.shape[::-1])
        other = sparse_bsr if self._layout is sparse_bsc else sparse_bsc
        return compressed_tensor(other, *self._own_positions, self._own_values.mT, self.shape[::-1])


def compressed_tensor(
    layout: _types.layout,
    compressed: Any,
    plain: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    **options: Any,
) -> Any:
    elements = as_tensor(values, dtype, device)
    elements = elements.detach().requires_grad_() if requires_grad else elements
    starts, inner = (as_tensor(each, int64, elements.device) for each in (compressed, plain))
    blocks = elements[..., None, None] if layout is sparse_csc else elements
    if blocks.ndim != 3 or starts.ndim != 1:
        raise RuntimeError(f"a tensor of {layout} is one matrix in Brazier, with no batch or dense dimensions")
    _, height, width = blocks.shape
    order = 1 if layout is sparse_bsr else -1
    if size is None:
        rows, columns = (len(starts) - 1, int(inner.max()) + 1 if len(inner) else 0)[::order]
        size = (rows * height, columns * width)
    counts = _block_counts(size, height, width)[::order]
    if len(starts) != counts[0] + 1 or len(inner) != len(blocks):
        raise RuntimeError(f"the indices and the values of a tensor of {layout} do not fit the size {tuple(size)}")
    if check_sparse_tensor_invariants.is_enabled() if check_invariants is None else check_invariants:
        _check_positions([starts, inner], counts)

    counted = partial(arange, device=elements.device)
    outer = ops.searchsorted(starts, counted(len(inner)), right=True) - 1
    down, across = (each[:, None, None] for each in (outer, inner)[::order])
    places = ops.broadcast_tensors(down * height + counted(height)[:, None], across * width + counted(width))
    made, coo = (sparse_coo_tensor(ops.stack(places).flatten(1), blocks.flatten(), size) for _ in range(2))
    made._layout, made._own_positions, made._own_values, made._coo = layout, (starts, inner), elements, coo
    return made._become(CompressedTensor)


def _block_counts(size: Any, height: int, width: int) -> tuple[int, int]:
    if len(size) != 2 or size[0] % height or size[1] % width:
        raise RuntimeError(f"the size {tuple(size)} is no matrix of whole blocks of {(height, width)}")
    return size[0] // height, size[1] // width


def convert(tensor: Any, layout: _types.layout, blocksize: Any = None) -> Any:
    coo = tensor.to_sparse().coalesce()
    if blocksize is None and layout is not sparse_csc:
        raise RuntimeError(f"{layout} needs a blocksize")
    height, width = (blocksize,) * 2 if isinstance(blocksize, int) else blocksize or (1, 1)
    order = 1 if layout is sparse_bsr else -1
    lines, length = _block_counts(coo.shape, height, width)[::order]
    rows, columns = coo.indices()
    outer, inner = (rows // height, columns // width)[::order]
    keys, blocks = (outer * length + inner).unique(return_inverse=True)
    values = coo.values().new_zeros(len(keys), height, width)
    values = values.index_put((blocks, rows % height, columns % width), coo.values())
    starts = ops.searchsorted(keys, arange(lines + 1, device=keys.device) * length)
    return compressed_tensor(
        layout, starts, keys % length, values.flatten() if layout is sparse_csc else values, coo.shape
    )


sparse_csc_tensor = partial(compressed_tensor, sparse_csc)
sparse_bsr_tensor = partial(compressed_tensor, sparse_bsr)
sparse_bsc_tensor = partial(compressed_tensor, sparse_bsc)
