"""Sparse tensors, of which the engine has the COO and CSR layouts. They take products with dense ones."""

from __future__ import annotations

from contextlib import ContextDecorator
from itertools import pairwise
from typing import Any

from . import _types
from ._absent import absent
from ._convert import parse_to
from ._from_data import as_tensor
from ._functions import arange
from ._link import no_torch_function, request
from ._sharing import before_use
from ._tensor import Tensor
from .generated import functions as ops
from .generated import linalg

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

    def _position_names(self) -> tuple[str, ...]:
        return ("indices",) if self.is_sparse else ("crow_indices", "col_indices")

    def _take_over(self, other: SparseTensor) -> Any:
        if not self.is_sparse or self.requires_grad:
            raise RuntimeError("only a tensor of sparse_coo that does not require grad can be resized")
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__
        return self

    def sparse_resize_and_clear_(self, size: Any, sparse_dim: int, dense_dim: int) -> Any:
        if len(size) != sparse_dim + dense_dim:
            raise RuntimeError(f"{sparse_dim} sparse and {dense_dim} dense dimensions do not make {len(size)}")
        values = self.values().new_zeros(0, *size[sparse_dim:])
        return self._take_over(sparse_coo_tensor(values.new_zeros(sparse_dim, 0), values, size))

    def sparse_resize_(self, size: Any, sparse_dim: int, dense_dim: int) -> Any:
        if self._nnz() == 0:
            return self.sparse_resize_and_clear_(size, sparse_dim, dense_dim)
        is_alike = (sparse_dim, dense_dim, len(size)) == (self.sparse_dim(), self.dense_dim(), self.ndim)
        if not is_alike or any(new < old for new, old in zip(size, self.shape, strict=True)):
            raise RuntimeError("a sparse tensor that has entries can only grow, in the dimensions that it has")
        values = self.values().clone().resize_(self._nnz(), *size[sparse_dim:])
        return self._take_over(sparse_coo_tensor(self.indices(), values, size))

    def _positions(self) -> Tensor:
        """A row for each sparse dimension, also in the CSR layout."""
        return self.indices() if self.is_sparse else self.to_sparse_coo().indices()

    def _with_values(self, values: Tensor) -> Any:
        make, positions = self._parts()
        return make(*positions, values, self.shape)

    def smm(self, mat: Tensor) -> Any:
        return smm(self, mat)

    def sspaddmm(self, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
        return sspaddmm(self, mat1, mat2, beta=beta, alpha=alpha)

    def to(self, *args: Any, device: Any = None, dtype: Any = None, **options: Any) -> Any:
        place, kind, _ = parse_to(args, device, dtype)
        values = self.values().to(device=place, dtype=kind)
        if (values.device, values.dtype) == (self.device, self.dtype):
            return self
        return self._with_values(values)

    def float(self, memory_format: Any = None) -> Any:
        return self.to(_types.float32)

    def double(self, memory_format: Any = None) -> Any:
        return self.to(_types.float64)

    def __reduce_ex__(self, protocol: Any) -> Any:
        from ._utils import _rebuild_sparse_tensor

        return _rebuild_sparse_tensor, (self.layout, (*self._parts()[1], self.values().detach(), self.shape))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._with_values(self.values().detach().clone())

    def __repr__(self) -> str:
        names = self._position_names()
        parts = [f"{name}={getattr(self, name)()}" for name in (*names, "values")]
        return f"tensor({', '.join(parts)}, size={tuple(self.shape)}, nnz={self._nnz()}, layout={self.layout})"


class check_sparse_tensor_invariants(ContextDecorator):
    """While it is on, making a sparse tensor reads its positions, and refuses any that are not valid."""

    _is_on = False

    def __init__(self, enable: bool = True) -> None:
        self.state = enable
        self._before: list[bool] = []

    @staticmethod
    def is_enabled() -> bool:
        return check_sparse_tensor_invariants._is_on

    @staticmethod
    def enable() -> None:
        check_sparse_tensor_invariants._is_on = True

    @staticmethod
    def disable() -> None:
        check_sparse_tensor_invariants._is_on = False

    def __enter__(self) -> None:
        self._before.append(self.is_enabled())
        check_sparse_tensor_invariants._is_on = self.state

    def __exit__(self, *_: object) -> None:
        check_sparse_tensor_invariants._is_on = self._before.pop()


def _check_positions(indices: list[Tensor], size: Any) -> None:
    *compressed, positions = (each.tolist() for each in indices)
    for line, extent in [(positions, size[1])] if compressed else zip(positions, size, strict=False):
        if not all(0 <= position < extent for position in line):
            raise RuntimeError(f"a sparse tensor's index is out of range for a dimension of size {extent}")
    for starts in compressed:
        if starts != sorted(starts) or (starts[0], starts[-1]) != (0, len(positions)):
            raise RuntimeError("crow_indices must rise from 0 to the number of entries")
        if any(left >= right for start, end in pairwise(starts) for left, right in pairwise(positions[start:end])):
            raise RuntimeError("the col_indices of each row must be sorted and distinct")


def _make(
    name: str,
    positions: list[Any],
    values: Any,
    size: Any,
    dtype: Any,
    device: Any,
    requires_grad: bool,
    checks: bool | None,
) -> Any:
    elements = as_tensor(values, dtype, device)
    elements = elements.detach().requires_grad_() if requires_grad else elements
    indices = [as_tensor(each, _types.int64, elements.device) for each in positions]
    if size is None:
        extents = (
            (indices[0].amax(1) + 1).tolist() if len(indices) == 1 else [len(indices[0]) - 1, int(indices[1].max()) + 1]
        )
        size = [*extents, *elements.shape[1:]]
    if check_sparse_tensor_invariants.is_enabled() if checks is None else checks:
        _check_positions(indices, size)
    return _call(name, *indices, elements, list(size))


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    **options: Any,
) -> Any:
    """From a [sparse dimensions, entries] matrix of positions, and a value for each entry."""
    return _make("sparse_coo_tensor", [indices], values, size, dtype, device, requires_grad, check_invariants)


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    **options: Any,
) -> Any:
    """A matrix whose row `r` has the entries from `crow_indices[r]` up to `crow_indices[r + 1]`."""
    return _make(
        "sparse_csr_tensor", [crow_indices, col_indices], values, size, dtype, device, requires_grad, check_invariants
    )


def sparse_compressed_tensor(*args: Any, layout: _types.layout, **options: Any) -> Any:
    from ._compressed import compressed_tensor

    if layout is _types.sparse_csr:
        return sparse_csr_tensor(*args, **options)
    if layout not in (_types.sparse_csc, _types.sparse_bsr, _types.sparse_bsc):
        raise RuntimeError(f"{layout} is no compressed layout")
    return compressed_tensor(layout, *args, **options)


FloatTensor = sparse_coo_tensor


def mm(mat1: Tensor, mat2: Tensor, reduce: str = "sum") -> Any:
    return _call("mm", mat1, mat2, reduce) if isinstance(mat1, SparseTensor) else mat1.mm(mat2)


spmm = mm


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    return mat * beta + mm(mat1, mat2) * alpha


def hspmm(mat1: Any, mat2: Tensor) -> Any:
    """The product, with a dense row for each row of `mat1` that has entries."""
    rows, product = mat1.coalesce().indices()[0].unique(), mm(mat1, mat2)
    return sparse_coo_tensor(rows[None], product[rows], product.shape).coalesce()


def smm(input: Any, mat: Tensor) -> Any:
    return mm(input, mat).to_sparse()


def sspaddmm(input: Any, mat1: Any, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    return addmm(input.to_dense(), mat1, mat2, beta=beta, alpha=alpha).to_sparse()


def sampled_addmm(input: Any, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    """`beta · input + alpha · mat1 @ mat2`, only where `input` has entries."""
    rows, columns = input._positions()
    return input._with_values(input.values() * beta + (mat1[rows] * mat2.t()[columns]).sum(1) * alpha)


def sum(input: Any, dim: Any = None, dtype: Any = None) -> Any:
    """It is dense once no sparse dimension is left."""
    input = input.coalesce()
    values, count = input.values().to(dtype=dtype), input.sparse_dim()
    if dim is None:
        return values.sum()
    dims = {each % input.ndim for each in ([dim] if isinstance(dim, int) else dim)}
    if dense := [each - count + 1 for each in dims if each >= count]:
        values = values.sum(dense)
    if not (kept := [each for each in range(count) if each not in dims]):
        return values.sum(0)
    shape = [size for each, size in enumerate(input.shape) if each not in dims]
    return sparse_coo_tensor(input.indices()[kept], values, shape).coalesce()


def log_softmax(input: Any, dim: int, *, dtype: Any = None) -> Any:
    """A position with no entry counts as minus infinity."""
    input = input.coalesce()
    values, count, dim = input.values().to(dtype=dtype), input.sparse_dim(), dim % input.ndim
    if dim >= count:
        return input._with_values(values.log_softmax(dim - count + 1)).coalesce()
    lines = values.new_zeros(len(values), dtype=_types.int64)
    for each, positions in enumerate(input.indices()):
        lines = lines if each == dim else lines * input.size(each) + positions
    lines, empty = lines.unique(return_inverse=True)[1], values.new_zeros(values.shape)
    shifted = values - empty.index_reduce(0, lines, values.detach(), "amax", include_self=False)[lines]
    return input._with_values(shifted - empty.index_add(0, lines, shifted.exp())[lines].log()).coalesce()


def softmax(input: Any, dim: int, *, dtype: Any = None) -> Any:
    logs = log_softmax(input, dim, dtype=dtype)
    return logs._with_values(logs.values().exp()).coalesce()


def spdiags(diagonals: Tensor, offsets: Tensor, shape: Any, layout: _types.layout | None = None) -> Any:
    """Column `j` of each row of `diagonals` goes to column `j` of the matrix, on the diagonal of its offset."""
    diagonals, offsets = ops.atleast_2d(diagonals)[:, : shape[1]], offsets.reshape(-1, 1)
    if not len(diagonals) == len(offsets) == len(offsets.unique()):
        raise RuntimeError("spdiags takes one offset for each diagonal, and no offset twice")
    columns = arange(diagonals.size(1), device=diagonals.device).expand_as(diagonals)
    rows = columns - offsets
    inside = (rows >= 0) & (rows < shape[0])
    made = sparse_coo_tensor(ops.stack([rows[inside], columns[inside]]), diagonals[inside], shape)
    return made.to_sparse_csr() if layout is _types.sparse_csr else made


def spsolve(input: Any, other: Tensor, *, left: bool = True) -> Tensor:
    """It solves the dense matrix."""
    return linalg.solve(input.to_dense() if left else input.to_dense().t(), other)


def as_sparse_gradcheck(gradcheck: Any) -> Any:
    """Lets `gradcheck` take sparse tensors. Without `masked`, their missing entries count as zeros that can move."""

    def check(func: Any, inputs: Any, *, masked: bool = False, **options: Any) -> Any:
        given = list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]
        patterns = {
            place: each if masked else _with_all_entries(each)
            for place, each in enumerate(given)
            if isinstance(each, SparseTensor) and each.requires_grad
        }

        def on_values(*args: Any) -> tuple[Any, ...]:
            found = func(*(patterns[at]._with_values(arg) if at in patterns else arg for at, arg in enumerate(args)))
            results = found if isinstance(found, (list, tuple)) else [found]
            return tuple(each.to_dense() if isinstance(each, Tensor) else each for each in results)

        for place, pattern in patterns.items():
            given[place] = pattern.values().detach().clone().requires_grad_()
        return gradcheck(on_values, tuple(given), **options)

    return check


def _with_all_entries(matrix: Any) -> Any:
    dense = matrix.to_dense().detach()
    if matrix.is_sparse:
        count = matrix.sparse_dim()
        places = dense.new_ones(dense.shape[:count]).nonzero().t()
        return sparse_coo_tensor(places, dense.flatten(0, count - 1), dense.shape)
    full = sparse_coo_tensor(ops.ones_like(dense).nonzero().t(), dense.flatten(), dense.shape)
    blocks = matrix.values().shape[1:]
    return getattr(full, f"to_{matrix.layout._name}")(*[blocks] * bool(blocks))
