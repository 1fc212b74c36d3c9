"""Distributions of other distributions. What training needs is in Python, since the parts may be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._modes import no_grad
from .._tensor import Tensor
from ._engine import Bound
from .distribution import BuiltIn, Distribution, Shape
from .transforms import ComposeTransform, Transform, widened
from .utils import _sum_rightmost


def _join(self: BuiltIn, shape: Shape, rank: int, *args: Any) -> None:
    """The event is the last `rank` of the sizes. If all parts are the engine's, so are the members that Python lacks."""
    Distribution.__init__(self, shape[: len(shape) - rank], shape[len(shape) - rank :])
    if all("_path" in vars(each) for each in args if isinstance(each, Bound)):
        self._path = (self._kind, list(args))


class Independent(BuiltIn):
    """Takes the last dimensions of a batch for one event."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: Any = None
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if count > len(base.batch_shape):
            raise ValueError(
                f"reinterpreted_batch_ndims is {count}, but the batch has {len(base.batch_shape)} dimensions"
            )
        self.base_dist, self.reinterpreted_batch_ndims, self.has_rsample = base, count, base.has_rsample
        _join(self, base._extended_shape(), count + len(base.event_shape), base, count)

    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)
    support = property(lambda self: widened(self.base_dist.support, len(self.event_shape)))

    def expand(self, batch_shape: Shape) -> Independent:
        count = self.reinterpreted_batch_ndims
        return Independent(self.base_dist.expand((*batch_shape, *self.event_shape[:count])), count)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(BuiltIn):
    def __init__(
        self, base_distribution: Distribution, transforms: Transform | Sequence[Transform], validate_args: Any = None
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        whole, base = ComposeTransform(self.transforms), base_distribution
        given, (needed, made) = base._extended_shape(), whole._ranks
        if len(given) < needed:
            raise ValueError(f"the base distribution needs a shape of {needed} dimensions, but has {given}")
        shape = whole.forward_shape(given)
        wanted = whole.inverse_shape(shape)
        if tuple(wanted) != tuple(given):
            base = base.expand(wanted[: len(wanted) - len(base.event_shape)])
        if needed > len(base.event_shape):
            base = Independent(base, needed - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        self._validate_args = Distribution._validate_args if validate_args is None else validate_args
        _join(self, shape, len(base.event_shape) + made - needed, base, whole, self._validate_args)

    @property
    def support(self) -> Any:
        return (
            widened(self.transforms[-1].codomain, len(self.event_shape)) if self.transforms else self.base_dist.support
        )

    def expand(self, batch_shape: Shape) -> TransformedDistribution:
        shape = ComposeTransform(self.transforms).inverse_shape((*batch_shape, *self.event_shape))
        base = self.base_dist.expand(shape[: len(shape) - len(self.base_dist.event_shape)])
        return TransformedDistribution(base, self.transforms, self._validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        rank, total = len(self.event_shape), value.new_zeros(())
        for transform in reversed(self.transforms):
            before, own = transform.inv(value), transform.domain.event_dim
            rank += own - transform.codomain.event_dim
            total = total - _sum_rightmost(transform.log_abs_det_jacobian(before, value), rank - own)
            value = before
        return total + _sum_rightmost(self.base_dist.log_prob(value), rank - len(self.base_dist.event_shape))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class MixtureSameFamily(BuiltIn):
    """The last dimension of the components' batch is chosen from."""

    def __init__(
        self, mixture_distribution: Any, component_distribution: Distribution, validate_args: Any = None
    ) -> None:
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        *batch, count = component_distribution.batch_shape
        if mixture_distribution.logits.size(-1) != count:
            raise ValueError(f"there are {count} components, and {mixture_distribution.logits.size(-1)} weights")
        event = component_distribution.event_shape
        self._axis = -1 - len(event)
        _join(self, (*batch, *event), len(event), mixture_distribution, component_distribution)

    def expand(self, batch_shape: Shape) -> MixtureSameFamily:
        components = self.component_distribution.expand((*batch_shape, self.component_distribution.batch_shape[-1]))
        return MixtureSameFamily(self.mixture_distribution.expand(batch_shape), components)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)[(..., *[None] * -self._axis)]
        return self.component_distribution.sample(sample_shape).take_along_dim(chosen, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)
