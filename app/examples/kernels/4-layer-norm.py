# Kernels 4: layer norm
#
# A kernel for each direction, joined to autograd by a Function of your
# own.
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from brazier import playground as play
from torch import Tensor

torch.set_default_device(play.current_device())


@triton.jit
def forward_kernel(
    x: tl.tensor, y: tl.tensor, scales: tl.tensor, n: int, BLOCK: tl.constexpr
) -> None:
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    at, inside = row * n + columns, columns < n
    given = tl.load(x + at, inside, 0.0)
    centred = tl.where(inside, given - tl.sum(given) / n, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    tl.store(y + at, centred * scale, inside)
    # One number a row saves the backward pass two sums.
    tl.store(scales + row, scale)


@triton.jit
def backward_kernel(
    dy: tl.tensor,
    y: tl.tensor,
    scales: tl.tensor,
    dx: tl.tensor,
    n: int,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    at, inside = row * n + columns, columns < n
    grad, normed = tl.load(dy + at, inside, 0.0), tl.load(y + at, inside, 0.0)
    # What would only move the row's mean or its spread is taken out.
    rest = grad - (tl.sum(grad) + normed * tl.sum(grad * normed)) / n
    tl.store(dx + at, rest * tl.load(scales + row), inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        rows, n = x.shape
        y, scales = x.new_empty(rows, n), x.new_empty(rows)
        block = triton.next_power_of_2(n)
        forward_kernel[(rows,)](x.contiguous(), y, scales, n, BLOCK=block)
        ctx.save_for_backward(y, scales)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        y, scales = ctx.saved_tensors
        (rows, n), dx = y.shape, torch.empty_like(y)
        block = triton.next_power_of_2(n)
        backward_kernel[(rows,)](dy.contiguous(), y, scales, dx, n, BLOCK=block)
        return dx


def gradient(norm: Any) -> Any:
    def run(x: Tensor, dy: Tensor) -> Tensor:
        x = x.detach().requires_grad_()
        return torch.autograd.grad(norm(x), x, dy)[0]

    return run


rows = play.by_size(tiny=4, small=256, large=4096)
play.benchmark(
    "Layer norm, forward and backward",
    {
        "built in": gradient(lambda x: F.layer_norm(x, x.shape[1:])),
        "ours": gradient(LayerNorm.apply),
    },
    size_label="columns",
    sizes=play.by_size(tiny=[10], small=[100, 1000], large=[250, 1000, 4000]),
    inputs=lambda n: [torch.randn(rows, n), torch.randn(rows, n)],
)
