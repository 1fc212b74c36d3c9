from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._tensor import Tensor
from ._composite import Independent
from ._engine import function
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


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    pairs = ((first, second) for first in type(p).__mro__ for second in type(q).__mro__)
    return next((_rules[pair] for pair in pairs if pair in _rules), function("kl_divergence"))(p, q)
