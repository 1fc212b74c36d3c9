"""Weight norm and spectral norm, as parametrizations."""

from __future__ import annotations

from typing import Any

from ... import linalg
from ..._absent import absent
from ..._functions import eye, randn
from ..._modes import no_grad
from ..._tensor import Tensor
from ...generated.functions import cat, geqrf
from .. import functional as F
from ..modules import Module
from ._norms import as_matrix, norm_except, start_vectors, usual_dim
from .parametrize import register_parametrization

__getattr__ = absent(__name__)


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = None if dim == -1 else dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / norm_except(direction, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except(weight, self.dim), weight


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, iterations: int, eps: float, dim: int) -> None:
        super().__init__()
        self.n_power_iterations, self.eps, self.dim = iterations, eps, dim
        matrix = as_matrix(weight.detach(), dim)
        for name, vector in zip(("_u", "_v"), start_vectors(matrix, eps), strict=True):
            self.register_buffer(name, vector)
        # PyTorch makes fifteen, and then calls the parametrization once to check it.
        self._iterate(matrix, 15 + iterations)

    @no_grad()
    def _iterate(self, matrix: Tensor, count: int) -> None:
        for _ in range(count):
            self._u.copy_(F.normalize(matrix.mv(self._v), dim=0, eps=self.eps))
            self._v.copy_(F.normalize(matrix.t().mv(self._u), dim=0, eps=self.eps))

    def forward(self, weight: Tensor) -> Any:
        matrix = as_matrix(weight, self.dim)
        self._iterate(matrix, self.n_power_iterations * self.training)
        return weight / self._u.clone().dot(matrix.mv(self._v.clone()))


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    return register_parametrization(module, name, _WeightNorm(dim))


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    norm = _SpectralNorm(getattr(module, name), n_power_iterations, eps, usual_dim(module, dim))
    return register_parametrization(module, name, norm)


def _orthonormal(tall: Tensor) -> Tensor:
    reflectors, scales = geqrf(tall)
    return linalg.householder_product(reflectors, scales) * reflectors.diagonal(0, -2, -1).sign().unsqueeze(-2)


class _Orthogonal(Module):
    def __init__(self, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.orthogonal_map, self.use_trivialization = orthogonal_map, use_trivialization
        self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        is_wide = x.size(-2) < x.size(-1)
        tall = x.mT if is_wide else x
        rows, columns = tall.shape[-2:]
        if self.orthogonal_map == "householder":
            reflectors = tall.tril(-1)
            q = linalg.householder_product(reflectors, 2 / (1 + reflectors.square().sum(-2)))
            # The diagonal holds the columns' signs.
            q = q * tall.diagonal(0, -2, -1).int().unsqueeze(-2)
        else:
            lower, one = F.pad(tall.tril(), (0, rows - columns)), eye(rows, dtype=x.dtype, device=x.device)
            skew = lower - lower.mT
            q = linalg.solve(one - skew / 2, one + skew / 2) if self.orthogonal_map == "cayley" else skew.matrix_exp()
            q = q[..., :columns]
        q = q if self.base is None else self.base @ q
        return q.mT if is_wide else q

    @no_grad()
    def right_inverse(self, q: Tensor) -> Tensor:
        is_wide = q.size(-2) < q.size(-1)
        tall = q.mT if is_wide else q
        rows, columns = tall.shape[-2:]
        if self.use_trivialization:
            rest = randn(*tall.shape[:-1], rows - columns, dtype=q.dtype, device=q.device)
            self.base = _orthonormal(cat([tall, rest], -1))
            return -eye(*q.shape[-2:], dtype=q.dtype, device=q.device).expand(q.shape)
        if self.orthogonal_map != "householder":
            return q
        reflectors, scales = geqrf(tall)
        reflectors.diagonal(0, -2, -1).sign_().mul_(1 - 2 * (scales == 0))
        return reflectors.mT if is_wide else reflectors


def orthogonal(
    module: Module, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Any:
    """Keeps a matrix's rows or columns, whichever are fewer, orthonormal."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or weight.ndim < 2:
        raise ValueError(f"the module has no matrix named '{name}'")
    chosen = orthogonal_map or ("matrix_exp" if weight.size(-2) == weight.size(-1) else "householder")
    if chosen not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(f'orthogonal_map must be "matrix_exp", "cayley" or "householder", not {chosen!r}')
    return register_parametrization(module, name, _Orthogonal(chosen, use_trivialization), unsafe=True)
