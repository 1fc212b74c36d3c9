# Kernels 1: vector add
#
# Write your first GPU kernel in Triton, check it, and race it against
# torch.add.
#
# Open the Kernels panel to see the WGSL or WebAssembly that it became.
import torch
import triton
import triton.language as tl
from brazier import playground as play
from torch import Tensor

torch.set_default_device(play.current_device())


# A kernel is launched as a grid of programs. Each program works on
# whole blocks; the compiler deals their elements out to threads.
@triton.jit
def add_kernel(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr
) -> None:
    # Program 0 takes the first BLOCK elements, program 1 the next...
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # ...and the last one may hang over the end.
    mask = offsets < n
    total = tl.load(x + offsets, mask) + tl.load(y + offsets, mask)
    tl.store(out + offsets, total, mask)


def add(x: Tensor, y: Tensor) -> Tensor:
    out, n = torch.empty_like(x), x.numel()
    add_kernel[(triton.cdiv(n, 1024),)](x, y, out, n, BLOCK=1024)
    return out


x, y = torch.randn(9843), torch.randn(9843)
assert torch.equal(add(x, y), x + y)
print("The kernel agrees with torch.add.")

# Both move 12 bytes for each element, so memory sets the pace.
play.benchmark(
    "Vector add",
    {"torch.add": torch.add, "ours": add},
    size_label="elements",
    sizes=play.by_size(
        tiny=[2**12], small=[2**16, 2**18, 2**20], large=[2**18, 2**21, 2**24]
    ),
    inputs=lambda n: [torch.randn(n), torch.randn(n)],
)
