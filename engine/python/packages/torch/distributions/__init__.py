"""Probability distributions."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from typing import Any

from .._absent import absent
from .._tensor import Tensor
from ._continuous import Beta, Dirichlet, Exponential, Gamma, Laplace, LogNormal, MultivariateNormal, Normal, Uniform
from ._discrete import Bernoulli, Categorical, Multinomial, OneHotCategorical, Poisson
from .distribution import Distribution, Shape, broadcast_all
from .transforms import (
    AffineTransform,
    ExpTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
    TransformedDistribution,
)

__all__ = [
    "AffineTransform",
    "ExpTransform",
    "SigmoidTransform",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Gamma",
    "Independent",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Poisson",
    "Uniform",
    "broadcast_all",
    "kl_divergence",
    "register_kl",
]
__getattr__ = absent(__name__)


class Independent(Distribution):
    """Takes the last dimensions of a batch for one event."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: Any = None
    ) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        shape, cut = base_distribution._extended_shape(), len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        super().__init__(shape[:cut], shape[cut:])

    def _summed(self, values: Tensor) -> Tensor:
        return values.flatten(-self.reinterpreted_batch_ndims).sum(-1) if self.reinterpreted_batch_ndims else values

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance


class MixtureSameFamily(Distribution):
    """The last dimension of the components' batch is chosen from."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: Any = None
    ) -> None:
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        super().__init__(component_distribution.batch_shape[:-1], component_distribution.event_shape)
        self._axis = -1 - len(self.event_shape)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)[(..., *[None] * -self._axis)]
        return self.component_distribution.sample(sample_shape).take_along_dim(chosen, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

    @property
    def mean(self) -> Tensor:
        weights = self.mixture_distribution.probs[(..., *[None] * len(self.event_shape))]
        return (weights * self.component_distribution.mean).sum(self._axis)


def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale) ** 2
    return (ratio + q._standard(p.loc) ** 2 - 1 - ratio.log()) / 2


def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return (p.probs * (p.logits - q.logits)).where(q.probs != 0, math.inf).where(p.probs != 0, 0).sum(-1)


def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_beta() - p._log_beta() + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)


def _multivariate(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread, distance = (q._whitened(x).square().sum((-2, -1)) for x in (p.scale_tril, (p.loc - q.loc).unsqueeze(-1)))
    return q._log_volume() - p._log_volume() + (spread + distance - p.event_shape[0]) / 2


def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("the two distributions have events of different ranks")
    return p._summed(kl_divergence(p.base_dist, q.base_dist))


_DIVERGENCES: dict[tuple[type, type], Callable[[Any, Any], Any]] = {
    (Normal, Normal): _normal,
    (LogNormal, LogNormal): _normal,
    (Categorical, Categorical): _categorical,
    (Bernoulli, Bernoulli): lambda p, q: -p.entropy() - q.log_prob(p.probs),
    (Exponential, Exponential): lambda p, q: q.rate / p.rate - (q.rate / p.rate).log() - 1,
    (Dirichlet, Dirichlet): _dirichlet,
    (Beta, Beta): lambda p, q: _dirichlet(p._dirichlet, q._dirichlet),
    (MultivariateNormal, MultivariateNormal): _multivariate,
    (Independent, Independent): _independent,
}


def register_kl(type_p: type, type_q: type) -> Callable[[Any], Any]:
    return lambda function: _DIVERGENCES.update({(type_p, type_q): function}) or function


def kl_divergence(p: Distribution, q: Distribution) -> Any:
    pairs = ((first, second) for first in type(p).__mro__ for second in type(q).__mro__)
    found = next(filter(None, map(_DIVERGENCES.get, pairs)), None)
    if found is None or isinstance(p, Multinomial):
        raise NotImplementedError(f"Brazier has no KL(p || q) for {type(p).__name__} and {type(q).__name__}")
    return found(p, q)


# PyTorch has a module for each, such as `torch.distributions.multivariate_normal`.
for _name in (*(each for each in __all__ if each[0].isupper() and each != "Distribution"), "Kl", "Utils"):
    _module = re.sub(r"(?<=.)([A-Z])", r"_\1", _name).lower()
    globals()[_module] = sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]
