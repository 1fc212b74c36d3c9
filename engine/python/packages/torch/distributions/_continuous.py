"""Distributions of real numbers and vectors."""

# ruff: noqa: RUF012
from __future__ import annotations

import math
from typing import Any

from .._calls import operator
from .._functions import eye
from .._tensor import Tensor
from .._types import finfo
from ..generated import linalg
from ..generated.functions import stack, xlogy
from .distribution import NONNEGATIVE, POSITIVE, REAL, Distribution, Shape, broadcast_all

_LOG_ROOT_TAU = math.log(math.tau) / 2
_standard_gamma = operator("_standard_gamma")


class _LocationScale(Distribution):
    has_rsample = True
    _parameters = {"loc": REAL, "scale": POSITIVE}
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._define(validate_args, loc=loc, scale=scale)

    def _noise(self, empty: Tensor) -> Tensor:
        raise NotImplementedError

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self._noise(self.loc.new_empty(self._extended_shape(sample_shape))) * self.scale

    def _standard(self, value: Tensor) -> Tensor:
        return (value - self.loc) / self.scale

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean


class Normal(_LocationScale):
    def _noise(self, empty: Tensor) -> Tensor:
        return empty.normal_()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standard(value) ** 2 / -2 - self.scale.log() - _LOG_ROOT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        return (1 + (self._standard(value) / math.sqrt(2)).erf()) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_ROOT_TAU)

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    @property
    def stddev(self) -> Tensor:
        return self.scale


class LogNormal(_LocationScale):
    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return Normal(self.loc, self.scale, False).rsample(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        return Normal(self.loc, self.scale, False).log_prob(value.log()) - value.log()

    def entropy(self) -> Tensor:
        return Normal(self.loc, self.scale, False).entropy() + self.loc

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale**2 / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale**2).exp()

    @property
    def variance(self) -> Tensor:
        return (self.scale**2).expm1() * self.mean**2


class Laplace(_LocationScale):
    def _noise(self, empty: Tensor) -> Tensor:
        drawn = empty.uniform_(finfo(empty.dtype).eps - 1, 1)
        return -drawn.sign() * (-drawn.abs()).log1p()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2


class Uniform(Distribution):
    has_rsample = True
    _parameters = {"low": REAL, "high": REAL}
    low: Tensor
    high: Tensor

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._define(validate_args, low=low, high=high)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self.low.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return ((self.low <= value) & (value < self.high)).to(self.low).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12


class Exponential(Distribution):
    has_rsample = True
    _parameters = {"rate": POSITIVE}
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._define(validate_args, rate=rate)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * value

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate**-2


class Gamma(Distribution):
    has_rsample = True
    _parameters = {"concentration": POSITIVE, "rate": POSITIVE}
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._define(validate_args, concentration=concentration, rate=rate)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        drawn: Tensor = _standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return drawn.clamp_min(finfo(drawn.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        shape = self.concentration
        return xlogy(shape, self.rate) + xlogy(shape - 1, value) - self.rate * value - shape.lgamma()

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate


class Dirichlet(Distribution):
    has_rsample = True
    _parameters = {"concentration": NONNEGATIVE}

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        drawn = Gamma(self.concentration, 1, False).rsample(sample_shape)
        return drawn / drawn.sum(-1, True)

    def _log_beta(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return xlogy(self.concentration - 1, value).sum(-1) - self._log_beta()

    def entropy(self) -> Tensor:
        return self._log_beta() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)


class Beta(Distribution):
    has_rsample = True

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: bool | None = None) -> None:
        self.concentration1, self.concentration0 = both = broadcast_all(concentration1, concentration0)
        self._dirichlet = Dirichlet(stack(both, -1), validate_args)
        super().__init__(both[0].shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]


class MultivariateNormal(Distribution):
    has_rsample = True
    _parameters = {"loc": REAL}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if sum(each is not None for each in (covariance_matrix, precision_matrix, scale_tril)) != 1:
            raise ValueError("Exactly one of covariance_matrix or precision_matrix or scale_tril may be specified.")
        if scale_tril is None:
            scale_tril = linalg.cholesky(
                linalg.inv(precision_matrix) if covariance_matrix is None else covariance_matrix
            )
        column, self.scale_tril = broadcast_all(loc.unsqueeze(-1), scale_tril)
        self.loc = column[..., 0]
        super().__init__(self.loc.shape[:-1], loc.shape[-1:], validate_args)

    @property
    def covariance_matrix(self) -> Tensor:
        return self.scale_tril @ self.scale_tril.mT

    def _whitened(self, columns: Tensor) -> Tensor:
        identity = eye(self.event_shape[0], dtype=self.loc.dtype, device=self.loc.device)
        return linalg.solve_triangular(self.scale_tril, identity, upper=False) @ columns

    def _log_volume(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (self.scale_tril @ noise.unsqueeze(-1)).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._whitened((value - self.loc).unsqueeze(-1)).square().sum((-2, -1))
        return -distance / 2 - self._log_volume() - self.event_shape[0] * _LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return self._log_volume() + self.event_shape[0] * (0.5 + _LOG_ROOT_TAU)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)
