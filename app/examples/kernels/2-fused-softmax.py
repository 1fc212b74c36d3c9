# Kernels 2: fused softmax
#
# Triton's own language, unchanged. One kernel that keeps each row on the
# chip races a softmax of five operators. Click a line to see its WGSL.
import torch
import triton
import triton.language as tl
from brazier import playground as play
from torch import Tensor

torch.set_default_device(play.current_device())


@triton.jit
def softmax_kernel(x: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    # Each program takes one row.
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, mask=columns < n, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), mask=columns < n)


def fused(x: Tensor) -> Tensor:
    rows, n = x.shape
    out = torch.empty_like(x)
    softmax_kernel[(rows,)](x, out, n, BLOCK=triton.next_power_of_2(n))
    return out


def naive(x: Tensor) -> Tensor:
    weights = (x - x.amax(1, keepdim=True)).exp()
    return weights / weights.sum(1, keepdim=True)


rows = play.by_size(tiny=4, small=256, large=4096)
play.benchmark(
    "Softmax",
    {"five operators": naive, "Triton": fused},
    size_label="columns",
    sizes=play.by_size(tiny=[10], small=[100, 1000], large=[250, 1000, 4000]),
    inputs=lambda n: [torch.randn(rows, n)],
)
