"""Sparse tensors, in the COO and CSR layouts. They take products with dense ones."""

from __future__ import annotations

from typing import Any

from . import _types
from ._absent import absent
from ._convert import parse_to
from ._from_data import as_tensor
from ._link import no_torch_function, request
from ._sharing import before_use
from ._tensor import Tensor

__getattr__ = absent(__name__)


def _call(name: str, *args: Any) -> Any:
    """One of the engine's functions, or with a leading dot a member of the first argument."""
    before_use(arg for arg in args if isinstance(arg, Tensor))
    found = request("sparse", name, args)
    return found._become(SparseTensor) if isinstance(found, Tensor) and found._type.is_composite else found


def _method(name: str) -> Any:
    return lambda *args: _call(f".{name}", *args)


class SparseTensor(Tensor):
    __module__ = "torch.sparse"
    __torch_function__: Any = no_torch_function

    values = _values = _method("values")
    indices = _indices = _method("indices")
    crow_indices, col_indices, _nnz = _method("crow_indices"), _method("col_indices"), _method("_nnz")
    coalesce, is_coalesced, to_dense = _method("coalesce"), _method("is_coalesced"), _method("to_dense")
    sparse_dim, dense_dim, t = _method("sparse_dim"), _method("dense_dim"), _method("t")
    to_sparse = to_sparse_coo = _method("to_sparse_coo")
    to_sparse_csr = _method("to_sparse_csr")

    @property
    def layout(self) -> _types.layout:
        return _types.sparse_coo if _call(".is_sparse", self) else _types.sparse_csr

    @property
    def requires_grad(self) -> bool:
        return bool(self.values().requires_grad)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def _parts(self) -> tuple[Any, tuple[Any, ...]]:
        """The function that makes it, and the positions that it takes."""
        if self.is_sparse:
            return sparse_coo_tensor, (self.indices(),)
        return sparse_csr_tensor, (self.crow_indices(), self.col_indices())

    def to(self, *args: Any, device: Any = None, dtype: Any = None, **options: Any) -> Any:
        place, kind, _ = parse_to(args, device, dtype)
        values = self.values().to(device=place, dtype=kind)
        if (values.device, values.dtype) == (self.device, self.dtype):
            return self
        make, positions = self._parts()
        return make(*positions, values, self.shape)

    def __reduce_ex__(self, protocol: Any) -> Any:
        from ._utils import _rebuild_sparse_tensor

        return _rebuild_sparse_tensor, (self.layout, (*self._parts()[1], self.values().detach(), self.shape))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        make, positions = self._parts()
        return make(*positions, self.values().detach().clone(), self.shape)

    def __repr__(self) -> str:
        names = ("indices",) if self.is_sparse else ("crow_indices", "col_indices")
        parts = [f"{name}={getattr(self, name)()}" for name in (*names, "values")]
        return f"tensor({', '.join(parts)}, size={tuple(self.shape)}, nnz={self._nnz()}, layout={self.layout})"


def _make(name: str, positions: list[Any], values: Any, size: Any, dtype: Any, device: Any, requires_grad: bool) -> Any:
    elements = as_tensor(values, dtype, device)
    elements = elements.detach().requires_grad_() if requires_grad else elements
    indices = [as_tensor(each, _types.int64, elements.device) for each in positions]
    if size is None:
        extents = (
            (indices[0].amax(1) + 1).tolist() if len(indices) == 1 else [len(indices[0]) - 1, int(indices[1].max()) + 1]
        )
        size = [*extents, *elements.shape[1:]]
    return _call(name, *indices, elements, list(size))


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    **options: Any,
) -> Any:
    """From a [sparse dimensions, entries] matrix of positions, and a value for each entry."""
    return _make("sparse_coo_tensor", [indices], values, size, dtype, device, requires_grad)


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    **options: Any,
) -> Any:
    """A matrix whose row `r` has the entries from `crow_indices[r]` up to `crow_indices[r + 1]`."""
    return _make("sparse_csr_tensor", [crow_indices, col_indices], values, size, dtype, device, requires_grad)


FloatTensor = sparse_coo_tensor


def mm(mat1: Tensor, mat2: Tensor, reduce: str = "sum") -> Any:
    return _call("mm", mat1, mat2, reduce) if isinstance(mat1, SparseTensor) else mat1.mm(mat2)


spmm = mm


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    return mat * beta + mm(mat1, mat2) * alpha
