"""Distributions of choices and counts."""

# ruff: noqa: RUF012
from __future__ import annotations

import math
from functools import cached_property
from typing import Any

from .._functions import bernoulli, multinomial, poisson
from .._tensor import Tensor
from .._types import finfo
from ..generated import functional as F
from ..generated.functions import xlogy
from .distribution import FRACTION, NONNEGATIVE, REAL, Distribution, Shape, broadcast_all


def _clamped(probs: Tensor) -> Tensor:
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def _the_one(probs: Any, logits: Any) -> dict[str, Any]:
    if (probs is None) == (logits is None):
        raise ValueError("Either `probs` or `logits` must be specified, but not both.")
    return {"logits": logits} if probs is None else {"probs": probs}


class Bernoulli(Distribution):
    _parameters = {"probs": FRACTION, "logits": REAL}

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._define(validate_args, **_the_one(probs, logits))

    @cached_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @cached_property
    def logits(self) -> Tensor:
        return _clamped(self.probs).logit()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, target = broadcast_all(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, target, reduction="none")

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)


class Categorical(Distribution):
    _parameters = {"probs": ("Simplex()", FRACTION[1]), "logits": REAL}

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        ((name, given),) = _the_one(probs, logits).items()
        if given.ndim < 1:
            raise ValueError(f"`{name}` parameter must be at least one-dimensional.")
        self.__dict__[name] = given / given.sum(-1, True) if name == "probs" else given - given.logsumexp(-1, True)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], (), validate_args)

    @cached_property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @cached_property
    def logits(self) -> Tensor:
        return _clamped(self.probs).log()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        rows = self.probs.reshape(-1, self._num_events)
        return multinomial(rows, math.prod(sample_shape), True).t().reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        places, logits = broadcast_all(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, places[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.logits.clamp_min(finfo(self.logits.dtype).min) * self.probs).sum(-1)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)


class OneHotCategorical(Categorical):
    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(probs, logits, validate_args)
        self.event_shape = self.probs.shape[-1:]

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return F.one_hot(super().sample(sample_shape), self._num_events).to(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value.argmax(-1))

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return F.one_hot(super().mode, self._num_events).to(self.probs)


class Multinomial(OneHotCategorical):
    def __init__(
        self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.total_count = total_count

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return super().sample((self.total_count, *sample_shape)).sum(0)

    def log_prob(self, value: Tensor) -> Tensor:
        powers = (self.logits * value).where(value != 0, 0).sum(-1)
        return (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1) + powers

    entropy = Distribution.entropy

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count


class Poisson(Distribution):
    _parameters = {"rate": NONNEGATIVE}
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._define(validate_args, rate=rate)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return xlogy(value, self.rate) - self.rate - (value + 1).lgamma()

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean
