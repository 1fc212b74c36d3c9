"""The base class of distributions, and that of the engine's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._modes import no_grad
from .._tensor import Tensor
from .._types import Size
from ._engine import Bound, arguments, classes, follow, function, member, method

Shape = Sequence[int]


def _lacking(self: Any, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


# Their parameters are computed from their arguments, so a later write to those does not show, as it does in the others.
_COMPUTE_AT_ONCE = frozenset(
    """Beta Categorical Chi2 ExpRelaxedCategorical Multinomial OneHotCategorical OneHotCategoricalStraightThrough
    RelaxedOneHotCategorical""".split()
)
# Parameters that stand for each other, of which a constructor takes one.
_EITHER = (("logits", "probs"), ("scale_tril", "covariance_matrix", "precision_matrix"))


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


class Distribution(Bound):
    has_rsample = False
    has_enumerate_support = False
    _validate_args = True
    arg_constraints: Any = property(_lacking)
    support: Any = property(_lacking)
    mean: Any = property(_lacking)
    mode: Any = property(_lacking)
    variance: Any = property(_lacking)
    expand = rsample = log_prob = cdf = icdf = entropy = enumerate_support = _lacking

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        vars(self).update(batch_shape=batch_shape, event_shape=event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @property
    def batch_shape(self) -> Size:
        return Size(vars(self)["batch_shape"])

    @property
    def event_shape(self) -> Size:
        return Size(vars(self)["event_shape"])

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        function("Distribution", "set_default_validate_args")(value)
        Distribution._validate_args = value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _validate_sample(self, value: Tensor) -> None:
        if not self.support.check(value).all():
            raise ValueError(f"{type(self).__name__}: the value must satisfy the constraint {self.support}")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()


class ExponentialFamily(Distribution):
    """A name for subclasses to use. It adds nothing here."""


class BuiltIn(Distribution):
    """A direct subclass stands for the engine's class of its name."""

    _kind: str
    arg_constraints, support = member("arg_constraints"), member("support")
    mean, mode, variance = member("mean"), member("mode"), member("variance")
    expand, log_prob, cdf, icdf = method("expand"), method("log_prob"), method("cdf"), method("icdf")
    entropy, enumerate_support = method("entropy"), method("enumerate_support")

    def __init_subclass__(cls) -> None:
        if BuiltIn in cls.__bases__:
            cls._kind = cls.__name__
            classes[cls.__name__] = cls

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._build(*args, **kwargs)

    def _build(self, *args: Any, **kwargs: Any) -> None:
        if self._kind in _COMPUTE_AT_ONCE:
            args = tuple(map(_copied, args))
            kwargs = {name: _copied(each) for name, each in kwargs.items()}
        vars(self).update(vars(follow((self._kind, arguments(args, kwargs)))))

    def __setattr__(self, name: str, value: Any) -> None:
        """A new parameter makes the engine's distribution anew."""
        names = list(self._ask("arg_constraints")) if "_path" in vars(self) and not name.startswith("_") else []
        if name not in names or not isinstance(value, (Tensor, int, float)):
            super().__setattr__(name, value)
            return
        kept = [each for each in (*names, "total_count", "temperature", "dim") if hasattr(self, each)]
        for group in _EITHER:
            chosen = name if name in group else group[0]
            kept = [each for each in kept if each == chosen or each not in group]
        self._build(**{each: getattr(self, each) for each in kept} | {name: value}, validate_args=False)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._ask("rsample", [sample_shape])

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return super().sample(sample_shape) if self.has_rsample else self._ask("sample", [sample_shape])

    def __repr__(self) -> str:
        given = ((name, getattr(self, name)) for name in self.arg_constraints)
        return f"{type(self).__name__}({', '.join(f'{name}: {x if x.numel() == 1 else x.shape}' for name, x in given)})"
