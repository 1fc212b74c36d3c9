"""Weight norm and spectral norm, as parametrizations."""

from __future__ import annotations

from typing import Any

from ..._absent import absent
from ..._modes import no_grad
from ..._tensor import Tensor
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
