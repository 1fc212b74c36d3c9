from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._tensor import Tensor
from ._composite import Independent, TransformedDistribution
from ._engine import Bound, function
from .distribution import Distribution
from .utils import _sum_rightmost

_rules: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Any], Any]:
    return lambda rule: _rules.update({(type_p, type_q): rule}) or rule


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("the two distributions have events of different ranks")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if not _are_same(p.transforms, q.transforms) or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: the transforms differ")
    return kl_divergence(p.base_dist, q.base_dist)


def _are_same(a: Any, b: Any) -> bool:
    """The engine's transforms are the same if they were made alike."""
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(map(_are_same, a, b))
    if all(isinstance(each, Bound) and "_path" in vars(each) for each in (a, b)):
        return _are_same(a._path, b._path)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a is b or (type(a) is type(b) and a.shape == b.shape and a.equal(b))
    return bool(a == b)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    pairs = ((first, second) for first in type(p).__mro__ for second in type(q).__mro__)
    return next((_rules[pair] for pair in pairs if pair in _rules), function("kl_divergence"))(p, q)
