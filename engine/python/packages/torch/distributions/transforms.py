"""Invertible functions of each element, and the distribution of their results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._absent import absent
from .._from_data import as_tensor
from .._modes import no_grad
from .._tensor import Tensor
from ..generated.functional import softplus
from .distribution import Distribution, Shape

__getattr__ = absent(__name__)


class Transform:
    """Subclass it, and define `_call`, `_inverse` and `log_abs_det_jacobian`."""

    event_dim = _cache_size = 0
    # With a cache, the last argument and its result, which need not be inverted.
    _last: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        self._cache_size = cache_size

    def __call__(self, x: Tensor) -> Tensor:
        y = self._call(x)
        if self._cache_size:
            self._last = (x, y)
        return y

    def inv(self, y: Tensor) -> Tensor:
        return self._last[0] if y is self._last[1] else self._inverse(y)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError


class AffineTransform(Transform):
    def __init__(self, loc: Any, scale: Any, *, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return as_tensor(self.scale, x.dtype, x.device).abs().log().expand(y.shape)


class ExpTransform(Transform):
    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    def _call(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(-x) - softplus(x)


class TanhTransform(Transform):
    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - softplus(-2 * x))


class TransformedDistribution(Distribution):
    def __init__(
        self, base_distribution: Distribution, transforms: Transform | Sequence[Transform], validate_args: Any = None
    ) -> None:
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        super().__init__(base_distribution.batch_shape, base_distribution.event_shape)

    def _mapped(self, drawn: Tensor) -> Tensor:
        for transform in self.transforms:
            drawn = transform(drawn)
        return drawn

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self._mapped(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._mapped(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        total: Any = 0
        for transform in reversed(self.transforms):
            result, value = value, transform.inv(value)
            change = transform.log_abs_det_jacobian(value, result)
            extra = len(self.event_shape) - transform.event_dim
            total = total - (change.flatten(-extra).sum(-1) if extra else change)
        return total + self.base_dist.log_prob(value)
