"""The layers as functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._absent import absent
from .._functions import draws_on_host
from .._rare import functions as _rare
from .._tensor import Tensor
from ..generated import functional as _ops
from ..generated.functional import *
from ..generated.functions import cat as _cat
from ..generated.functions import stack as _stack
from ..overrides import (  # noqa: F401
    handle_torch_function,
    has_torch_function,
    has_torch_function_unary,
    has_torch_function_variadic,
)
from ._fractional import fractional_max_pool as _fractional

__getattr__ = absent(__name__)


def _with_usual_dim(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
        return function(input, int(input.ndim not in (0, 1, 3)) if dim is None else dim, dtype=dtype)

    call.__name__ = call.__qualname__ = function.__name__
    return call


softmax = _with_usual_dim(_ops.softmax)
softmin = _with_usual_dim(_ops.softmin)
log_softmax = _with_usual_dim(_ops.log_softmax)
conv_tbc, native_channel_shuffle = _rare["conv_tbc"], _rare["native_channel_shuffle"]
fractional_max_pool2d, fractional_max_pool2d_with_indices = _fractional(2, False), _fractional(2, True)
fractional_max_pool3d, fractional_max_pool3d_with_indices = _fractional(3, False), _fractional(3, True)


def _with_indices(pool: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, output_size, return_indices=False: pool(input, output_size, return_indices=True)


adaptive_max_pool1d_with_indices = _with_indices(_ops.adaptive_max_pool1d)
adaptive_max_pool2d_with_indices = _with_indices(_ops.adaptive_max_pool2d)
adaptive_max_pool3d_with_indices = _with_indices(_ops.adaptive_max_pool3d)


def gumbel_softmax(  # type: ignore[no-redef]
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable sample of categories. With `hard` it is one-hot, and keeps the soft sample's gradient."""
    if not draws_on_host(logits):
        return _ops.gumbel_softmax(logits, tau, hard, eps, dim)
    soft = ((logits - logits.new_empty(logits.shape).exponential_().log()) / tau).softmax(dim)
    return (
        soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, True), 1.0) - soft.detach() + soft if hard else soft
    )


def grouped_mm(
    mat_a: Tensor, mat_b: Tensor, *, offs: Tensor | None = None, bias: None = None, out_dtype: Any = None
) -> Tensor:
    """A product for each group. An operand of two dimensions is cut into its groups at `offs`, which is read."""
    if bias is not None or (offs is None) != (mat_a.ndim == mat_b.ndim == 3):
        raise RuntimeError("grouped_mm takes no bias, and offs exactly if an operand has two dimensions")
    if offs is None:
        return (mat_a @ mat_b).to(dtype=out_dtype)
    # Each has a last part that lies beyond the groups.
    ends = offs.tolist()
    if mat_a.ndim == mat_b.ndim:
        pairs = zip(mat_a.tensor_split(ends, 1)[:-1], mat_b.tensor_split(ends)[:-1], strict=True)
        return _stack([a @ b for a, b in pairs]).to(dtype=out_dtype)
    if mat_a.ndim == 3:
        return grouped_mm(mat_b.mT, mat_a.mT, offs=offs, out_dtype=out_dtype).mT
    *groups, rest = mat_a.tensor_split(ends)
    products = [a @ b for a, b in zip(groups, mat_b, strict=True)]
    return _cat([*products, rest.new_zeros(len(rest), mat_b.size(2))]).to(dtype=out_dtype)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """The triplet loss, with a distance of the caller's own."""
    distance = distance_function or _ops.pairwise_distance
    far = distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    losses = (distance(anchor, positive) - far + margin).clamp_min(0)
    return {"none": lambda: losses, "mean": losses.mean, "sum": losses.sum}[reduction]()
