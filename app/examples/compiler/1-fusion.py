# What fusion buys
#
# A norm and an activation written as ten small operators. Eager mode
# goes to memory for each; torch.compile makes them one kernel.
#
# After the run, click a line of block() and open the Compare panel.
# On WebGPU, open the kernel's WGSL and choose Edit and race.
import torch
from brazier import playground as play

torch.set_default_device(play.current_device())
width = play.by_size(tiny=32, small=512, large=1024)


def block(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    power = x.square().mean(-1, keepdim=True)
    normed = x * (power + 1e-6).rsqrt() * gain
    gated = normed * (1.702 * normed).sigmoid()
    return x + gated


# Each variant's output is checked against the first's, then timed.
# Share puts the results in the link, for others to run beside yours.
play.benchmark(
    "RMS norm and gate",
    {
        "eager": block,
        # The rows become a symbol when they first change, so this
        # compiles twice however many sizes there are.
        "compiled": torch.compile(block),
        "reduce-overhead": torch.compile(block, mode="reduce-overhead"),
    },
    size_label="rows",
    sizes=play.by_size(
        tiny=[4, 8],
        small=[16, 128, 1024, 4096],
        large=[64, 512, 4096, 16384],
    ),
    inputs=lambda rows: [torch.randn(rows, width), torch.rand(width)],
)
