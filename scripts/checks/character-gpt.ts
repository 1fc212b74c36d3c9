import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { Gpt } from "../../engine/bench/gpt.ts";
import * as torch from "../../engine/index.ts";
import { runCommand, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/character-gpt.ts TINY_SHAKESPEARE [--device D] [--compile] [--autocast] [--seed N]

Trains a small character GPT for 300 steps. Fails unless the validation loss is at most 2.35 (PyTorch reaches 2.30).
--autocast trains in float16, with a GradScaler.`;

const [BLOCK, BATCH, STEPS, MOST_LOSS] = [64, 16, 300, 2.35];

type Model = (tokens: torch.Tensor, targets: torch.Tensor) => torch.Tensor;

/** The loss on the windows of `ids` that begin at `starts`. */
function lossAt(model: Model, ids: Int32Array, starts: readonly number[]): torch.Tensor {
  const windows = (shift: number): torch.Tensor =>
    torch.tensor(
      starts.map((start) => [...ids.subarray(start + shift, start + shift + BLOCK)]),
      { dtype: torch.int64 },
    );
  return model(windows(0), windows(1));
}

/** Over the whole text, cut into consecutive windows. */
async function validate(model: Model, ids: Int32Array): Promise<number> {
  const starts = Array.from({ length: Math.floor((ids.length - 1) / BLOCK) }, (_, i) => i * BLOCK);
  let total = 0;
  for (let i = 0; i < starts.length; i += 128) {
    const some = starts.slice(i, i + 128);
    total += some.length * Number(await torch.no_grad(() => lossAt(model, ids, some)).item());
  }
  return total / starts.length;
}

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...DEVICE_OPTIONS,
      compile: { type: "boolean" },
      autocast: { type: "boolean", default: false },
      verbose: { type: "boolean" },
      seed: { type: "string", default: "0" },
    },
  });
  if (positionals.length !== 1) throw new UsageError("Name the text to train on.");
  const text = readFileSync(positionals[0]);
  const characters = [...new Set(text)].sort((a, b) => a - b);
  const ids = Int32Array.from(text, (byte) => characters.indexOf(byte));
  const split = Math.floor(0.9 * ids.length);

  await openDevice(deviceChoice(values));
  torch.manual_seed(wholeNumber("--seed", values.seed));
  const module = new Gpt({
    layers: 2,
    heads: 4,
    width: 64,
    block: BLOCK,
    vocabulary: characters.length,
    bias: true,
    tied: false,
    gelu: "none",
  });
  const forward = values.compile ? torch.compile(module) : module;
  const model: Model = (tokens, targets) =>
    torch.autocast({ dtype: torch.float16, enabled: values.autocast }, () => forward(tokens, targets));
  const scaler = new torch.amp.GradScaler({ enabled: values.autocast });
  const optimizer = new torch.optim.AdamW(module.parameters(), { lr: 3e-3 });
  const start = performance.now();
  for (let step = 1; step <= STEPS; step++) {
    const starts = (await torch.randint(0, split - BLOCK, [BATCH]).tolist()) as number[];
    const loss = lossAt(model, ids, starts);
    optimizer.zero_grad();
    scaler.scale(loss).backward();
    scaler.step(optimizer);
    scaler.update();
    if (step % 100 === 0) console.log(`step ${step}: loss ${Number(await loss.item()).toFixed(3)}`);
  }
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  const loss = await validate(model, ids.subarray(split));
  const peak = Math.round(torch.stats(torch.get_default_device()).peak_bytes_allocated / 2 ** 20);
  console.log(
    `${values.device}, ${values.compile ? "compiled" : "eager"}${values.autocast ? ", float16" : ""}: validation loss ${loss.toFixed(3)} after ${seconds} s, at most ${peak} MiB`,
  );
  return loss <= MOST_LOSS ? 0 : 1;
});
