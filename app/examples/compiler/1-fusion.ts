// What fusion buys
//
// A norm and an activation written as ten small operators. Eager mode
// goes to memory for each; torch.compile makes them one kernel.
//
// After the run, click a line of block() and open the Compare panel.
// On WebGPU, open the kernel's WGSL and choose Edit and race.
import * as torch from "brazier";
import * as play from "brazier/playground";

const width = play.bySize({ tiny: 32, small: 512, large: 1024 });

function block(x: torch.Tensor, gain: torch.Tensor): torch.Tensor {
  const power = x.square().mean(-1, { keepdim: true });
  const normed = x.mul(power.add(1e-6).rsqrt()).mul(gain);
  const gated = normed.mul(normed.mul(1.702).sigmoid());
  return x.add(gated);
}

// Each variant's output is checked against the first's, then timed.
// Share puts the results in the link, for others to run beside yours.
await play.benchmark("RMS norm and gate", {
  sizeLabel: "rows",
  sizes: play.bySize({
    tiny: [4, 8],
    small: [16, 128, 1024, 4096],
    large: [64, 512, 4096, 16384],
  }),
  inputs: (rows) => [torch.randn([rows, width]), torch.rand([width])],
  variants: {
    eager: block,
    // The rows become a symbol when they first change, so this
    // compiles twice however many sizes there are.
    compiled: torch.compile(block),
    "reduce-overhead": torch.compile(block, { mode: "reduce-overhead" }),
  },
});
