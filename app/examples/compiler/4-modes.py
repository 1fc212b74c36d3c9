# Compile modes
#
# The same two layers under each mode of torch.compile, with what each
# costs to compile and what it gives back.
import torch
from brazier import playground as play
from torch import nn

torch.set_default_device(play.current_device())
width = play.by_size(tiny=16, small=256, large=1024)
model = nn.Sequential(
    nn.Linear(width, 4 * width),
    nn.GELU(),
    nn.Linear(4 * width, width),
).requires_grad_(False)

play.benchmark(
    "Two layers",
    {
        "eager": model,
        "default": torch.compile(model),
        # It keeps a graph's temporaries from call to call.
        "reduce-overhead": torch.compile(model, mode="reduce-overhead"),
        # It also times candidate tiles for each matrix product on the
        # GPU, in the background. A second run starts with the winners.
        "max-autotune": torch.compile(model, mode="max-autotune"),
    },
    inputs=lambda _: [torch.randn(width, width)],
)
