# Kernels 3: matrix multiplication
#
# Tile a matrix product with tl.dot, fuse an activation into it, and
# let the autotuner pick the tile for your device.
import torch
import triton
import triton.language as tl
from brazier import playground as play
from torch import Tensor

torch.set_default_device(play.current_device())

# Large tiles reuse more, but need more registers and fill fewer cores.
tiles = play.by_size(
    tiny=[(16, 16, 1)],
    small=[(32, 32, 2), (64, 32, 8)],
    large=[(32, 32, 2), (64, 16, 4), (128, 16, 8)],
)
configs = [
    triton.Config({"SIDE": side, "DEPTH": depth}, num_warps=warps)
    for side, depth, warps in tiles
]


@triton.autotune(configs, key=["M", "N", "K"])
@triton.jit
def matmul_kernel(
    a: tl.tensor,  # [M, K]
    b: tl.tensor,  # [K, N]
    c: tl.tensor,  # [M, N]
    M: int,
    N: int,
    K: int,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    # Each program owns one tile of c. A column of row numbers and a row
    # of column numbers broadcast to a tile of offsets.
    m = (tl.program_id(1) * SIDE + tl.arange(0, SIDE))[:, None]
    n = (tl.program_id(0) * SIDE + tl.arange(0, SIDE))[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        across, down = k[None, :], k[:, None]
        # Masked elements load as 0, which adds nothing to the product.
        left = tl.load(a + m * K + across, (m < M) & (across < K), 0.0)
        right = tl.load(b + down * N + n, (down < K) & (n < N), 0.0)
        # Each element that was loaded is used SIDE times here.
        total = tl.dot(left, right, total)
    # The tile is still in registers, so an activation is nearly free.
    tl.store(c + m * N + n, tl.maximum(total, 0.0), (m < M) & (n < N))


def matmul_relu(a: Tensor, b: Tensor) -> Tensor:
    (M, K), N = a.shape, b.size(1)
    c = a.new_empty(M, N)

    def grid(chosen: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(N, chosen["SIDE"]), triton.cdiv(M, chosen["SIDE"])

    matmul_kernel[grid](a, b, c, M, N, K)
    return c


play.benchmark(
    "A product and a ReLU",
    {"built in": lambda a, b: (a @ b).relu(), "ours": matmul_relu},
    size_label="side",
    sizes=play.by_size(tiny=[20], small=[128, 256], large=[512, 1024, 2048]),
    inputs=lambda n: [torch.randn(n, n), torch.randn(n, n)],
)
print("The autotuner chose", matmul_kernel.best_config)
