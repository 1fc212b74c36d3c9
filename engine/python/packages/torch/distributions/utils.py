from __future__ import annotations

from functools import cached_property
from typing import Any

from .._from_data import tensor
from .._tensor import Tensor
from .._types import defaults
from ..generated.functions import broadcast_tensors
from ._engine import function

lazy_property = cached_property
clamp_probs = function("utils", "clamp_probs")


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return function("utils", "logits_to_probs")(logits, is_binary)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    return function("utils", "probs_to_logits")(probs, is_binary)


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    like = next((each for each in values if isinstance(each, Tensor)), None)
    dtype, device = (defaults.dtype, None) if like is None else (like.dtype, like.device)
    return tuple(broadcast_tensors([x if isinstance(x, Tensor) else tensor(x, dtype, device) for x in values]))


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.flatten(-dim).sum(-1) if dim else value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return tensor(0, dtype, device).new_empty(shape).normal_()
