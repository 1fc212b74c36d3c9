# Kernels 5: flash attention
#
# Causal attention that never stores its scores: each program keeps a
# running softmax while it walks along the keys.
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from brazier import playground as play
from torch import Tensor

torch.set_default_device(play.current_device())
heads, width, block = play.by_size(
    tiny=(1, 16, 16), small=(4, 32, 32), large=(12, 64, 32)
)


@triton.jit
def flash_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: int,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # Each program takes BLOCK queries of one head.
    rows = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    head = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + head + rows * WIDTH, rows < length, 0.0)

    highest = tl.full((BLOCK,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, WIDTH), tl.float32)
    # The keys after its last query are never read.
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        places = start + tl.arange(0, BLOCK)
        at, inside = head + places[:, None] * WIDTH, places[:, None] < length
        keys = tl.load(k + at, inside, 0.0)
        scores = tl.dot(queries, tl.trans(keys)) * WIDTH**-0.5
        scores = tl.where(places[None, :] <= rows, scores, -float("inf"))
        # A higher score shrinks all that has been summed so far.
        higher = tl.maximum(highest, tl.max(scores, 1))
        shrink = tl.exp(highest - higher)
        weights = tl.exp(scores - higher[:, None])
        total = total * shrink + tl.sum(weights, 1)
        values = tl.load(v + at, inside, 0.0)
        mixed = tl.dot(weights, values, mixed * shrink[:, None])
        highest = higher
    tl.store(out + head + rows * WIDTH, mixed / total[:, None], rows < length)


def flash(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out, length = torch.empty_like(q), q.size(2)
    grid = (triton.cdiv(length, block), heads)
    flash_kernel[grid](q, k, v, out, length, WIDTH=width, BLOCK=block)
    return out


def built_in(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


play.benchmark(
    "Causal attention",
    {"built in": built_in, "ours": flash},
    size_label="length",
    sizes=play.by_size(tiny=[20], small=[128, 256], large=[512, 1024, 2048]),
    inputs=lambda n: [torch.randn(1, heads, n, width) for _ in "qkv"],
)
