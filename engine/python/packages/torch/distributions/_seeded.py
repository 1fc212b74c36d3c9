"""The distributions that draw in Python, so that a seed gives PyTorch's samples on the CPU."""

from __future__ import annotations

import math

from .._functions import bernoulli, multinomial
from .._tensor import Tensor
from .._types import finfo
from ..nn.functional import one_hot
from .distribution import BuiltIn, Shape


class Normal(BuiltIn):
    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        loc = self.loc
        return loc + loc.new_empty(self._extended_shape(sample_shape)).normal_() * self.scale


class LogNormal(BuiltIn):
    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return Normal(self.loc, self.scale, False).rsample(sample_shape).exp()


class Laplace(BuiltIn):
    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        loc = self.loc
        drawn = loc.new_empty(self._extended_shape(sample_shape)).uniform_(finfo(loc.dtype).eps - 1, 1)
        return loc - self.scale * drawn.sign() * (-drawn.abs()).log1p()


class Uniform(BuiltIn):
    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self.low.new_empty(self._extended_shape(sample_shape)).uniform_())


class Exponential(BuiltIn):
    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        rate = self.rate
        return rate.new_empty(self._extended_shape(sample_shape)).exponential_() / rate


class MultivariateNormal(BuiltIn):
    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        loc = self.loc
        noise = loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return loc + (self.scale_tril @ noise.unsqueeze(-1)).squeeze(-1)


class Bernoulli(BuiltIn):
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))


def _choices(probs: Tensor, sample_shape: Shape) -> Tensor:
    drawn = multinomial(probs.reshape(-1, probs.size(-1)), math.prod(sample_shape), True)
    return drawn.t().reshape((*sample_shape, *probs.shape[:-1]))


def _one_hot(probs: Tensor, sample_shape: Shape) -> Tensor:
    return one_hot(_choices(probs, sample_shape), probs.size(-1)).to(probs)


class Categorical(BuiltIn):
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return _choices(self.probs, sample_shape)


class OneHotCategorical(BuiltIn):
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return _one_hot(self.probs, sample_shape)


class Multinomial(BuiltIn):
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return _one_hot(self.probs, (self.total_count, *sample_shape)).sum(0)
