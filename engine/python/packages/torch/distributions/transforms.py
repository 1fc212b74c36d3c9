"""Invertible functions. Those that hold others are in Python, since the others may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from functools import reduce
from typing import Any, Self

from .._tensor import Tensor
from .._types import Size
from . import constraints
from ._engine import Bound, classes, follow, member, method
from .utils import _sum_rightmost


class Transform(Bound):
    """A subclass defines `domain`, `codomain`, `_call`, `_inverse` and `log_abs_det_jacobian`."""

    bijective = False
    domain: Any
    codomain: Any
    _cache_size = 0
    _cached: tuple[Tensor | None, Tensor | None] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError("cache_size must be 0 or 1")
        # A subclass may also be a Module.
        super().__init__()
        self._cache_size = cache_size

    def _through(self, side: int, value: Tensor) -> Any:
        if self._cached[side] is value:
            return self._cached[1 - side]
        result = self._inverse(value) if side else self._call(value)
        if self._cache_size:
            self._cached = (result, value) if side else (value, result)
        return result

    def __call__(self, x: Tensor) -> Tensor:
        return self._through(0, x)

    def __getattr__(self, name: str) -> Any:
        later = getattr(super(Bound, self), "__getattr__", None)
        return later(name) if later else super().__getattr__(name)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def inv(self) -> Transform:
        return _Inverse(self)

    @property
    def event_dim(self) -> int:
        return self.domain.event_dim

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape

    def with_cache(self, cache_size: int = 1) -> Self:
        made = copy(self)
        made._cache_size = cache_size
        return made

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, original: Transform) -> None:
        self._inv, self.bijective = original, original.bijective
        self.domain, self.codomain = original.codomain, original.domain
        if "_path" in vars(original):
            self._path = (*original._path, "inv")

    inv = property(lambda self: self._inv)
    sign = property(lambda self: self._inv.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._through(1, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.forward_shape(shape)


def _growth(transform: Transform) -> int:
    return transform.codomain.event_dim - transform.domain.event_dim


def widened(constraint: Any, event_dim: int) -> Any:
    missing = event_dim - constraint.event_dim
    return constraints.independent(constraint, missing) if missing > 0 else constraint


class ComposeTransform(Transform):
    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = list(parts)
        self.bijective = all(part.bijective for part in parts)
        rank = reduce(lambda needed, part: max(needed - _growth(part), part.domain.event_dim), reversed(parts), 0)
        self._ranks = rank, rank + sum(map(_growth, parts))
        if all("_path" in vars(part) for part in parts):
            self._path = ("ComposeTransform", [self.parts])

    domain = property(lambda self: widened(self.parts[0].domain if self.parts else constraints.real, self._ranks[0]))
    codomain = property(
        lambda self: widened(self.parts[-1].codomain if self.parts else constraints.real, self._ranks[1])
    )
    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    def _call(self, x: Tensor) -> Tensor:
        return reduce(lambda value, part: part(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return reduce(lambda value, part: part.inv(value), reversed(self.parts), y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        rank, terms = self._ranks[0], []
        for left, part in zip(range(len(self.parts), 0, -1), self.parts, strict=True):
            output = y if left == 1 else part(x)
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, output), rank - part.domain.event_dim))
            rank, x = rank + _growth(part), output
        return reduce(Tensor.add, terms) if terms else x.new_zeros(x.shape)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return reduce(lambda sizes, part: part.forward_shape(sizes), self.parts, shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return reduce(lambda sizes, part: part.inverse_shape(sizes), reversed(self.parts), shape)


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Takes more of the last dimensions for the event, so that the Jacobian is summed over them."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self._ranks = self._ranks[0] + reinterpreted_batch_ndims, self._ranks[1] + reinterpreted_batch_ndims
        if "_path" in vars(self):
            self._path = ("IndependentTransform", [base_transform, reinterpreted_batch_ndims])


class _BuiltIn(Transform):
    _kind: str
    _names: list[str]
    domain, codomain, sign = member("domain"), member("codomain"), member("sign")
    _call, _inverse, log_abs_det_jacobian = method("_call"), method("_inverse"), method("log_abs_det_jacobian")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip([*self._names, "cache_size"], args, strict=False)) | kwargs
        super().__init__(given.pop("cache_size", 0))
        if unknown := given.keys() - set(self._names):
            raise TypeError(f"{self._kind} has no parameter {min(unknown)}")
        ordered = [given.get(name, 0 if name.endswith("dim") else None) for name in self._names]
        vars(self).update(vars(follow((self._kind, ordered))))

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size(self._ask("forward_shape", [shape]))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return Size(self._ask("inverse_shape", [shape]))


classes["Transform"] = _BuiltIn
_PARAMETERS = {
    **dict.fromkeys(
        "Abs CorrCholesky Exp LowerCholesky PositiveDefinite Sigmoid Softmax Softplus StickBreaking Tanh".split(), ""
    ),
    "Affine": "loc scale event_dim",
    "Cat": "tseq dim lengths",
    "CumulativeDistribution": "distribution",
    "Power": "exponent",
    "Reshape": "in_shape out_shape",
    "Stack": "tseq dim",
}
for _name, _names in _PARAMETERS.items():
    _kind = f"{_name}Transform"
    globals()[_kind] = type(_kind, (_BuiltIn,), {"_kind": _kind, "_names": _names.split()})

__all__ = [name for name in list(globals()) if name.endswith(("Transform", "_transform"))]
