# Graph breaks and recompiles
#
# What makes torch.compile split a graph or build a new one. Each
# reason appears on the line that caused it.
import torch
from brazier import playground as play

torch.set_default_device(play.current_device())


# A condition needs all the work before it, so the graph ends there and
# a second one starts. The Graph panel lists both.
@torch.compile
def clip_by_norm(x: torch.Tensor) -> torch.Tensor:
    norm = x.square().sum().sqrt()
    if norm > 1:
        return x / norm
    return x


# The same result with no read: one graph, and the device never waits.
@torch.compile(fullgraph=True)
def clip_on_device(x: torch.Tensor) -> torch.Tensor:
    norm = x.square().sum().sqrt()
    return x / norm.clamp(min=1)


print(clip_by_norm(torch.tensor([3.0, 4.0])))
print(clip_on_device(torch.tensor([3.0, 4.0])))

# A size is a constant until it changes. Then it becomes a symbol, and
# the new graph serves the sizes that follow.
for length in 3, 5, 7:
    clip_on_device(torch.randn(length))
