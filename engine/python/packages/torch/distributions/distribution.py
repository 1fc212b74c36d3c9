"""What all distributions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from .._from_data import tensor
from .._link import state
from .._modes import no_grad
from .._tensor import Tensor
from .._types import Size, defaults
from ..generated.functions import broadcast_tensors

Shape = Sequence[int]
Constraint = tuple[str, Callable[[Tensor], Tensor]]

REAL: Constraint = ("Real()", lambda x: ~x.isnan())
POSITIVE: Constraint = ("GreaterThan(lower_bound=0.0)", lambda x: x > 0)
NONNEGATIVE: Constraint = ("GreaterThanEq(lower_bound=0.0)", lambda x: x >= 0)
FRACTION: Constraint = ("Interval(lower_bound=0.0, upper_bound=1.0)", lambda x: (x >= 0) & (x <= 1))


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    like = next((each for each in values if isinstance(each, Tensor)), None)
    dtype, device = (defaults.dtype, None) if like is None else (like.dtype, like.device)
    return tuple(broadcast_tensors([x if isinstance(x, Tensor) else tensor(x, dtype, device) for x in values]))


class Distribution:
    has_rsample = False
    _validate_args = True
    # The names of the tensors that define it, each with what it must satisfy.
    _parameters: dict[str, Constraint] = {}  # noqa: RUF012

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        # A check is a read, which would break a graph.
        can_read = not (state.is_capturing or state.mode.settings.transforms)
        if can_read and (self._validate_args if validate_args is None else validate_args):
            for name, (words, holds) in self._parameters.items():
                if name in self.__dict__ and not holds(value := self.__dict__[name]).all():
                    raise ValueError(
                        f"Expected parameter {name} of distribution {type(self).__name__} to satisfy the constraint "
                        f"{words}, but found invalid values:\n{value}"
                    )

    def _define(self, validate_args: bool | None, **given: Any) -> None:
        """For a distribution of numbers, whose parameters are broadcast to its batch."""
        values = broadcast_all(*given.values())
        self.__dict__.update(zip(given, values, strict=True))
        Distribution.__init__(self, values[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def expand(self, batch_shape: Shape) -> Self:
        def expanded(value: Any) -> Any:
            if not isinstance(value, (Tensor, Distribution)):
                return value
            own = value.shape if isinstance(value, Tensor) else value.batch_shape
            return value.expand((*batch_shape, *own[len(self.batch_shape) :]))

        made = object.__new__(type(self))
        made.__dict__.update(
            {name: expanded(value) for name, value in self.__dict__.items()}, batch_shape=Size(batch_shape)
        )
        return made

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample that has a gradient with respect to the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample in Brazier")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def __repr__(self) -> str:
        given = ((name, self.__dict__[name]) for name in self._parameters if name in self.__dict__)
        return f"{type(self).__name__}({', '.join(f'{name}: {x if x.numel() == 1 else x.shape}' for name, x in given)})"
