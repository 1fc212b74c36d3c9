import { parseArgs } from "node:util";
import * as torch from "../../engine/index.ts";
import { areTied } from "../../engine/protocol/index.ts";
import { startProfile, stopProfile } from "../../engine/torch/api/inspect.ts";
import { captureShader, raceShader } from "../../engine/worker/race.ts";
import { offerSoftwareAdapter } from "../support/chromium.ts";
import { runCommand, saveBundle } from "../support/cli.ts";

const USAGE = `Usage: npm run check:instruments -- [--bundle DIR]

For a real GPU. Races unchanged kernels, which must be within the noise in 19 of 20 tries, and profiles them, which must
give the race's time within 15%.`;

const TRIES = 4;
const SUBJECTS: Record<string, () => () => torch.Tensor> = {
  "GELU of 2^22":
    (x = torch.randn([2 ** 22])) =>
    () =>
      torch.nn.functional.gelu(x),
  "softmax of 4096 × 1024":
    (x = torch.randn([4096, 1024])) =>
    () =>
      x.softmax(1),
  "layer norm of 8192 × 768":
    (x = torch.randn([8192, 768])) =>
    () =>
      torch.nn.functional.layer_norm(x, [768]),
  "product of 512³":
    (x = torch.randn([512, 512])) =>
    () =>
      x.matmul(x.t()),
  "product of 1024³":
    (x = torch.randn([1024, 1024])) =>
    () =>
      x.matmul(x.t()),
};

async function profiledTime(call: () => torch.Tensor): Promise<number> {
  const count = 20;
  torch.scope(call);
  await torch.synchronize();
  startProfile();
  for (let turn = 0; turn < count; turn++) torch.scope(() => void call());
  return (await stopProfile()).timings.reduce((sum, { duration }) => sum + duration, 0) / count;
}

await runCommand(USAGE, async () => {
  const { values } = parseArgs({ options: { bundle: { type: "string" } } });
  if (values.bundle) return (saveBundle(values.bundle, "instruments.mjs"), 0);
  await offerSoftwareAdapter();
  await torch.init();
  torch.set_default_device("webgpu");
  let [races, ties, strays] = [0, 0, 0];
  for (const [name, prepare] of Object.entries(SUBJECTS)) {
    const call = prepare();
    // A new compiled function makes new launches, which a race needs in order to see them.
    const execute = async (): Promise<void> => void torch.compile(() => call())();
    const { recipe } = await captureShader(() => true, execute);
    const original = recipe.dispatches[0].shader.code;
    const times: number[] = [];
    for (let turn = 0; turn < TRIES; turn++, races++) {
      const result = await raceShader({ name, original, edited: `${original}\n// ${turn}` }, "webgpu", execute);
      if (result.outcome !== "timed" || !result.agreement.agrees) throw new Error(`${name}: ${JSON.stringify(result)}`);
      ties += Number(areTied(result.original, result.edited));
      times.push(result.original.median);
    }
    const [raced, profiled] = [Math.min(...times), await profiledTime(torch.compile(() => call()))];
    strays += Number(Math.abs(profiled / raced - 1) > 0.15);
    console.log(`${name}: ${(1000 * raced).toFixed(1)} µs in a race, ${(1000 * profiled).toFixed(1)} in a profile`);
  }
  console.log(`${ties} of ${races} races were within the noise; ${strays} profiles were off by more than 15%`);
  return ties >= 0.95 * races && strays === 0 ? 0 : 1;
});
