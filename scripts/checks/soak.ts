import { parseArgs } from "node:util";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import * as torch from "../../engine/index.ts";
import { runCommand, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/soak.ts [--device D] [--steps N]

Trains for 10,000 steps in each mode, with no memory annotations and a changing batch size and learning rate. Fails if
the second half needs more device memory, more JavaScript heap or more kernels than the first.`;

const MIB = 2 ** 20;
const { nn } = torch;

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc") as () => void;

async function soak(mode: "eager" | "compiled", steps: number): Promise<boolean> {
  const model = new nn.Sequential(new nn.Linear(32, 128), new nn.GELU(), new nn.Dropout(0.1), new nn.Linear(128, 32));
  const optimizer = new torch.optim.AdamW(model.parameters());
  const scheduler = new torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps + 1);
  const train = (x: torch.Tensor): torch.Tensor => {
    const loss = nn.functional.mse_loss(model(x), x.sin());
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    scheduler.step();
    return loss;
  };
  const step = mode === "compiled" ? torch.compile(train) : train;
  const half = async (): Promise<{ peak: number; heap: number; kernels: number }> => {
    torch.reset_peak_memory_stats();
    for (let count = 0; count < steps / 2; count++) await step(torch.randn(32 + 4 * (count % 8), 32)).item();
    for (let turn = 0; turn < 3; turn++) await new Promise((resolve) => setTimeout(resolve, 20)).then(collect);
    const { peak_bytes_allocated, kernels_built } = torch.stats();
    return { peak: peak_bytes_allocated / MIB, heap: process.memoryUsage().heapUsed / MIB, kernels: kernels_built };
  };
  const [first, second] = [await half(), await half()];
  const change = (key: keyof typeof first): string => `${first[key].toFixed(0)} then ${second[key].toFixed(0)}`;
  console.log(`${mode}: at most ${change("peak")} MiB, heap ${change("heap")} MiB, ${change("kernels")} kernels`);
  // When the collector runs is not ours to choose, so the peaks differ by some tens of MiB.
  return second.peak < first.peak + 48 && second.heap < first.heap + 4 && second.kernels === first.kernels;
}

await runCommand(USAGE, async () => {
  const { values } = parseArgs({ options: { ...DEVICE_OPTIONS, steps: { type: "string", default: "10000" } } });
  await openDevice(deviceChoice(values));
  const steps = wholeNumber("--steps", values.steps);
  return [await soak("eager", steps), await soak("compiled", steps)].every(Boolean) ? 0 : 1;
});
