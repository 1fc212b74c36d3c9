import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as torch from "../../engine/index.ts";
import { GCN } from "../../engine/models/graph-networks.ts";
import { runCommand, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/cora.ts CORA.safetensors [--device D] [--compile] [--seeds N]

Trains a two-layer GCN for 200 steps from each seed. Fails unless the mean test accuracy is at least 80% (PyTorch reaches 81.2%).`;

const [STEPS, LEAST_ACCURACY] = [200, 0.8];

type Cora = Record<
  "edge_index" | "x_indices" | "x_values" | "x_shape" | "y" | "train_mask" | "test_mask",
  torch.Tensor
>;

async function accuracyFrom(seed: number, data: Cora, x: torch.Tensor, compile: boolean): Promise<number> {
  torch.manual_seed(seed);
  const module = new GCN(x.size(1), 16, 2, { out_channels: 7, dropout: 0.5 });
  const labels = data.y.masked_fill(data.train_mask.logical_not(), -100);
  const lossOf = (): torch.Tensor => torch.nn.functional.cross_entropy(module(x, data.edge_index), labels);
  const step = compile ? torch.compile(lossOf) : lossOf;
  const optimizer = new torch.optim.Adam(module.parameters(), { lr: 0.01, weight_decay: 5e-4 });
  for (let count = 0; count < STEPS; count++) {
    torch.scope(() => {
      optimizer.zero_grad();
      step().backward();
      optimizer.step();
    });
  }
  module.eval();
  const isRight = torch.no_grad(() => module(x, data.edge_index).argmax(1).eq(data.y));
  return (await isRight.masked_select(data.test_mask)).float().mean().item();
}

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...DEVICE_OPTIONS,
      compile: { type: "boolean", default: false },
      seeds: { type: "string", default: "5" },
    },
  });
  if (positionals.length !== 1) throw new UsageError("Name the file that holds Cora.");
  const seeds = wholeNumber("--seeds", values.seeds, 1);
  await openDevice(deviceChoice(values));
  const data = torch.load(readFileSync(positionals[0]), { map_location: torch.get_default_device() }) as Cora;
  const words = torch
    .sparse_coo_tensor(data.x_indices, data.x_values, await data.x_shape.tolist<number[]>())
    .to_dense();
  const x = words.div(words.sum(1, true).clamp_min(1));

  let mean = 0;
  for (let seed = 0; seed < seeds; seed++) {
    const start = performance.now();
    const accuracy = await accuracyFrom(seed, data, x, values.compile);
    console.log(
      `seed ${seed}: ${(100 * accuracy).toFixed(1)}% after ${((performance.now() - start) / 1000).toFixed(1)} s`,
    );
    mean += accuracy / seeds;
  }
  console.log(
    `${values.device}, ${values.compile ? "compiled" : "eager"}: mean test accuracy ${(100 * mean).toFixed(1)}%`,
  );
  return mean >= LEAST_ACCURACY ? 0 : 1;
});
