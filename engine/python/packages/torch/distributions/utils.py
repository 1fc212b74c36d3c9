from __future__ import annotations

from functools import cached_property
from typing import Any

from .._from_data import tensor
from .._tensor import Tensor
from .._types import defaults
from ..generated.functions import broadcast_tensors, tril_indices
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


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    return mat[(..., *tril_indices(mat.size(-1), mat.size(-1), diag, device=mat.device))]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Fills a lower triangle row by row, up to the diagonal `diag`."""
    count = vec.size(-1)
    sizes = (
        side
        for side in range(count - min(diag, 0) + 1)
        if count == sum(max(min(row + diag + 1, side), 0) for row in range(side))
    )
    if (side := next(sizes, None)) is None:
        raise ValueError(f"The size of last dimension is {count}, which no lower triangle up to diagonal {diag} has")
    made = vec.new_zeros(*vec.shape[:-1], side, side)
    made[(..., *tril_indices(side, side, diag, device=vec.device))] = vec
    return made


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.flatten(-dim).sum(-1) if dim else value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return tensor(0, dtype, device).new_empty(shape).normal_()
