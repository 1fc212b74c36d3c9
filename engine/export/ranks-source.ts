/** The Python by which ranks that each have a part of the batch compute what one process would. */
export const RANKS_SOURCE = `"""Lets ranks that each have a part of the batch compute the loss of all of it.

Every rank ends with the same loss. Each exchange here sums its gradient over the ranks, and DDP
and FSDP then average the parameters' gradients, which gives just those of one process.
In one process, these functions change nothing.
"""

import math
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

# The groups that cut the batch, outermost first. train.py fills it.
GROUPS: list[dist.ProcessGroup] = []


def count() -> int:
    return math.prod(group.size() for group in GROUPS)


def index() -> int:
    position = 0
    for group in GROUPS:
        position = position * group.size() + group.rank()
    return position


def whole_size(own_size: int) -> int:
    return own_size * count()


def plain(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x


def own(x: Tensor, dim: int = 0) -> Tensor:
    """This rank's part of what every rank has."""
    if count() == 1:
        return x
    if x.shape[dim] % count():
        raise ValueError(f"a batch of {x.shape[dim]} does not divide evenly among {count()} ranks")
    return plain(x).chunk(count(), dim)[index()]


class Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        result = x.clone(memory_format=torch.contiguous_format)
        for group in GROUPS:
            dist.all_reduce(result, group=group)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return Total.apply(plain(grad))


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int) -> Tensor:
        ctx.dim = dim
        for group in reversed(GROUPS):
            parts = [x.new_empty(x.shape) for _ in range(group.size())]
            dist.all_gather(parts, x.contiguous(), group=group)
            x = torch.cat(parts, dim)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return own(total(grad), ctx.dim), None


def total(x: Tensor) -> Tensor:
    """The sum of the ranks' tensors."""
    return x if count() == 1 else Total.apply(plain(x))


def mean(x: Tensor) -> Tensor:
    return x if count() == 1 else total(x / count())


def gather(x: Tensor, dim: int = 0) -> Tensor:
    """All ranks' parts, for an operator that mixes the examples."""
    return x if count() == 1 else Gather.apply(plain(x), dim)


def mean_over_labels(
    loss: Callable[..., Tensor],
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    **options: float,
) -> Tensor:
    """The ranks may have unequal numbers of labels that count."""
    given = partial(loss, scores, target, weight, ignore_index=ignore_index, **options)
    if count() == 1 or target.is_floating_point():
        return mean(given(reduction=reduction))
    counted = target != ignore_index
    weights = counted if weight is None else weight[target * counted] * counted
    return total(given(reduction="sum")) / total(weights.sum())


cross_entropy = partial(mean_over_labels, F.cross_entropy)
nll_loss = partial(mean_over_labels, F.nll_loss)


def batch_norm(layer: nn.BatchNorm1d, x: Tensor) -> Tensor:
    """nn.SyncBatchNorm, which PyTorch has only for GPUs."""
    if count() == 1 or not (layer.training or layer.running_mean is None):
        return type(layer).forward(layer, x)
    dims = [0, *range(2, x.ndim)]
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    center = mean(wide.mean(dims, keepdim=True))
    variance = mean((wide - center).square().mean(dims, keepdim=True))
    if layer.running_mean is not None:
        layer.num_batches_tracked += 1
        share = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
        size = whole_size(x.numel() // x.shape[1])
        for running, now in (
            (layer.running_mean, center),
            (layer.running_var, variance * size / (size - 1)),
        ):
            running.lerp_(now.detach().flatten().to(running.dtype), share)
    result = (wide - center) * (variance + layer.eps).rsqrt()
    if layer.weight is not None:
        result = result * layer.weight.view_as(center)
    if layer.bias is not None:
        result = result + layer.bias.view_as(center)
    return result.to(x.dtype)


def share_statistics(model: nn.Module, skip: Container[str] = ()) -> None:
    """Makes each batch norm take its statistics from the whole batch."""
    for name, layer in model.named_modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) and name not in skip:
            layer.forward = partial(batch_norm, layer)
`;
