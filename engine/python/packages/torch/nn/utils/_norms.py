"""Weights that are computed from others before each call."""

from __future__ import annotations

from typing import Any

from ..._modes import no_grad
from ..._tensor import Tensor
from .. import functional as F
from ..parameter import Parameter


def norm_except(weight: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return weight.norm()
    others = [axis for axis in range(weight.ndim) if axis != dim % weight.ndim]
    return weight.norm(2, others, True) if others else weight.abs()


def usual_dim(module: Any, dim: int | None) -> int:
    return int(getattr(module, "transposed", False)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).flatten(1) if weight.ndim > 1 else weight.unsqueeze(1)


def start_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    return [F.normalize(matrix.new_empty(size).normal_(0, 1), dim=0, eps=eps) for size in matrix.shape]


class _Recomputed:
    """A hook that sets the weight."""

    def __init__(self, name: str, dim: Any, *suffixes: str) -> None:
        self.name, self.dim, self.suffixes = name, dim, suffixes

    def parts(self, module: Any) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def compute(self, module: Any, iterates: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.compute(module, module.training))

    @classmethod
    def remove(cls, module: Any, name: str) -> Any:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = Parameter(hook.compute(module, False))
                for suffix in hook.suffixes:
                    delattr(module, name + suffix)
                setattr(module, name, weight)
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{cls.__name__} of '{name}' not found in {module}")


class WeightNorm(_Recomputed):
    def compute(self, module: Any, iterates: bool) -> Tensor:
        length, direction = self.parts(module)
        return direction * (length / norm_except(direction, self.dim))


class SpectralNorm(_Recomputed):
    iterations: int
    eps: float

    def compute(self, module: Any, iterates: bool) -> Tensor:
        weight, u, v = self.parts(module)
        matrix = as_matrix(weight, self.dim)
        with no_grad():
            for _ in range(self.iterations if iterates else 0):
                v.copy_(F.normalize(matrix.t().mv(u), dim=0, eps=self.eps))
                u.copy_(F.normalize(matrix.mv(v), dim=0, eps=self.eps))
        # Copies, since the next call overwrites them before this one's backward pass.
        return weight / u.clone().dot(matrix.mv(v.clone()))


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """Splits a weight into a length, `weight_g`, and a direction, `weight_v`."""
    weight = module._parameters.pop(name)
    hook = WeightNorm(name, None if dim == -1 else dim, "_g", "_v")
    module.register_parameter(f"{name}_g", Parameter(norm_except(weight.detach(), hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, None)
    module.register_forward_pre_hook(hook)
    return module


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divides a weight by an estimate of its largest singular value."""
    weight = module._parameters.pop(name)
    hook = SpectralNorm(name, usual_dim(module, dim), "_orig", "_u", "_v")
    hook.iterations, hook.eps = n_power_iterations, eps
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.data)
    for suffix, vector in zip(("_u", "_v"), start_vectors(as_matrix(weight.data, hook.dim), eps), strict=True):
        module.register_buffer(name + suffix, vector)
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Any, name: str = "weight") -> Any:
    return WeightNorm.remove(module, name)


def remove_spectral_norm(module: Any, name: str = "weight") -> Any:
    return SpectralNorm.remove(module, name)
