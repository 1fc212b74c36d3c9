// A frozen ResNet block
//
// For inference, jit.freeze folds each batch norm into its convolution,
// and fuses the bias, the residual and the ReLU into the same kernel.
//
// After the run, the Profile panel has each variant's kernels.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as play from "brazier/playground";

torch.manual_seed(0);
const { channels, side, batch } = play.bySize({
  tiny: { channels: 4, side: 6, batch: 1 },
  small: { channels: 64, side: 56, batch: 1 },
  large: { channels: 64, side: 56, batch: 8 },
});

class Bottleneck extends nn.Module {
  conv1 = new nn.Conv2d(4 * channels, channels, 1, { bias: false });
  bn1 = new nn.BatchNorm2d(channels);
  conv2 = new nn.Conv2d(channels, channels, 3, { padding: 1, bias: false });
  bn2 = new nn.BatchNorm2d(channels);
  conv3 = new nn.Conv2d(channels, 4 * channels, 1, { bias: false });
  bn3 = new nn.BatchNorm2d(4 * channels);

  forward(x: Tensor): Tensor {
    let y = this.bn1(this.conv1(x)).relu();
    y = this.bn2(this.conv2(y)).relu();
    return this.bn3(this.conv3(y)).add(x).relu();
  }
}

const block = new Bottleneck().requires_grad_(false);
const x = torch.randn([batch, 4 * channels, side, side]);
// One batch in training mode gives the norms statistics to fold.
block(x);
block.eval();

const traced = torch.jit.trace(block, x);
const frozen = torch.jit.freeze(traced);
// Weights in bfloat16 take half the memory. Sums are still float32.
const fast = torch.jit.freeze(traced, { fast_math: true });

function describe(name: string, run: (x: Tensor) => Tensor): void {
  const before = torch.stats().dispatches;
  run(x);
  console.log(`${name}: ${torch.stats().dispatches - before} launches`);
}

const calls = ({ graph }: typeof traced): string =>
  graph.nodes
    .flatMap((node) => (node.op === "call_function" ? node.target : []))
    .map((target) => target.replace("nn.functional.", ""))
    .join(" ");
console.log(`Before: ${calls(traced)}`);
console.log(`After: ${calls(frozen)}`);

await play.benchmark("Bottleneck block", {
  inputs: () => [x],
  variants: { eager: block, frozen, "frozen, fast math": fast },
  tolerance: 0.01,
});
describe("eager", block);
describe("frozen", frozen);
