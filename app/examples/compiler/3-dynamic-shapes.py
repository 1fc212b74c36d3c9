# Dynamic shapes
#
# One graph for many sizes: how a size becomes a symbol, and the guards
# under which the graph is reused.
#
# After the run, pick each function in the Graph panel. Symbols show in
# the shapes as s0, s1, and the guards stand below the graph.
import torch
from brazier import playground as play
from torch import Tensor

torch.set_default_device(play.current_device())


def pool(x: Tensor) -> Tensor:
    """Pools pairs of positions, so the length has to be even."""
    return x.view(-1, 2, 8).softmax(1).amax(1)


# The first graph has constant sizes, and the second makes a symbol of
# what changed.
@torch.compile
def automatic(x: Tensor) -> Tensor:
    return pool(x)


# This one starts with symbols.
@torch.compile(dynamic=True)
def dynamic(x: Tensor) -> Tensor:
    return pool(x)


# And this one builds a graph for each size.
@torch.compile(dynamic=False)
def fixed(x: Tensor) -> Tensor:
    return pool(x)


for length in 4, 6, 10, 12:
    x = torch.randn(length, 8)
    automatic(x)
    dynamic(x)
    fixed(x)

# If you know which size will vary, say so before the first call.
marked = torch.randn(4, 8)
torch._dynamo.mark_dynamic(marked, 0)
print(torch.compile(pool)(marked).shape)
