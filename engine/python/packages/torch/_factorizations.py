"""Factorizations that few programs use. LAPACK's come from NumPy and SciPy, so they read their input."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from . import _types
from ._calls import _named_tuple
from ._from_data import tensor
from ._functions import eye, randn
from ._link import LinAlgError, state
from ._tensor import Tensor
from .autograd.function import Function
from .generated import linalg
from .generated.functions import view_as_complex, view_as_real


class _Change(Function):
    """Zeros with the input's gradient. What is linear in them has the right first derivative, and no second."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.new_zeros(x.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        if state.mode.settings.grad:
            raise RuntimeError("linalg.eig has no second derivative in Brazier")
        return grad


def _square(name: str, A: Tensor) -> Any:
    """As an array of NumPy's."""
    if A.ndim < 2 or A.size(-1) != A.size(-2):
        raise RuntimeError(f"linalg.{name}: A must be batches of square matrices, but has the shape {list(A.shape)}")
    if A.dtype.to_real() not in (_types.float32, _types.float64):
        raise RuntimeError(f"linalg.{name}: A must have float32, float64 or a complex dtype, but has {A.dtype}")
    return A.detach().to("cpu", copy=True).numpy()


def eig(A: Tensor) -> Any:
    """The eigenvalues, and eigenvectors of length 1 as columns. Both are complex."""
    array, kind = _square("eig", A), A.dtype.to_complex()
    if not A.isfinite().all():
        raise RuntimeError("torch.linalg.eig: input tensor should not contain infs or NaNs.")
    values, vectors = (tensor(each, kind, A.device) for each in import_module("numpy.linalg").eig(array))
    if state.mode.settings.grad and A.requires_grad:
        change = view_as_complex(_Change.apply(view_as_real(A.to(kind))))
        seen = linalg.solve(vectors, change @ vectors)
        gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
        turn = vectors @ (seen / gaps.masked_fill(gaps == 0, 1)).masked_fill(gaps == 0, 0)
        values = values + seen.diagonal(0, -2, -1)
        vectors = vectors + turn - vectors * (vectors.conj() * turn).real.sum(-2, keepdim=True)
    return _named_tuple("linalg_eig", ("eigenvalues", "eigenvectors"))(values, vectors)


def eigvals(A: Tensor) -> Tensor:
    return eig(A)[0]


def ldl_factor_ex(A: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    """Bunch and Kaufman's factors of a symmetric matrix, for `ldl_solve`."""
    array, lapack = _square("ldl_factor", A), import_module("scipy.linalg.lapack")
    factor = lapack.get_lapack_funcs("hetrf" if hermitian and A.is_complex() else "sytrf", (array,))
    found = [factor(matrix, lower=1) for matrix in array.reshape(-1, *A.shape[-2:])]
    factors, pivots, info = ([each[part] for each in found] for part in range(3))
    if check_errors and any(info):
        raise LinAlgError(f"linalg.ldl_factor: the matrix is singular at its pivot {max(info)}")
    return _named_tuple("linalg_ldl_factor_ex", ("LD", "pivots", "info"))(
        A.new_tensor([each.tolist() for each in factors]).view(A.shape).tril(),
        A.new_tensor([each.tolist() for each in pivots], _types.int32).view(A.shape[:-1]),
        A.new_tensor(info, _types.int32).view(A.shape[:-2]),
    )


def ldl_factor(A: Tensor, *, hermitian: bool = False) -> Any:
    factors, pivots, _ = ldl_factor_ex(A, hermitian=hermitian, check_errors=True)
    return _named_tuple("linalg_ldl_factor", ("LD", "pivots"))(factors, pivots)


def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> tuple[Tensor, ...]:
    """`U`, `S` and `V` of `A - M` in a random subspace of `q` dimensions, which `niter` power iterations turn its way."""
    matrix = A.to_dense() if M is None else A.to_dense() - M
    is_wide = matrix.size(-2) < matrix.size(-1)
    tall = matrix.mH if is_wide else matrix
    basis = linalg.qr(tall @ randn(tall.size(-1), 6 if q is None else q, dtype=A.dtype, device=A.device))[0]
    for _ in range(2 if niter is None else niter):
        basis = linalg.qr(tall @ linalg.qr(tall.mH @ basis)[0])[0]
    u, s, vh = linalg.svd(basis.mH @ tall, False)
    return (vh.mH, s, basis @ u) if is_wide else (basis @ u, s, vh.mH)


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, ...]:
    most = min(A.shape[-2:])
    if q is not None and not 0 <= q <= most:
        raise ValueError(f"q(={q}) must be non-negative integer and not greater than min(m, n)={most}")
    if niter < 0:
        raise ValueError(f"niter(={niter}) must be non-negative integer")
    mean = A.to_dense().mean(-2, keepdim=True) if center else None
    return svd_lowrank(A, min(6, most) if q is None else q, niter, mean)


def lobpcg(
    A: Tensor, k: int | None = None, B: Tensor | None = None, X: Any = None, *, largest: bool | None = None, **rest: Any
) -> tuple[Tensor, Tensor]:
    """`k` extreme solutions of `A · v = λ · B · v`. They are found directly, so the options of the iteration do nothing."""
    count = k or (1 if X is None else X.size(-1))
    if B is None:
        values, vectors = linalg.eigh(A.to_dense())
    else:
        identity = eye(B.size(-1), dtype=B.dtype, device=B.device)
        whiten = linalg.solve_triangular(linalg.cholesky(B.to_dense()), identity, upper=False)
        values, vectors = linalg.eigh(whiten @ A.to_dense() @ whiten.mT)
        vectors = whiten.mT @ vectors
    if largest is not False:
        values, vectors = values.flip(-1), vectors.flip(-1)
    return values[..., :count], vectors[..., :count]
