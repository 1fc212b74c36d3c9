import { readFileSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { gunzipSync } from "node:zlib";
import type { DeviceName } from "../../engine/core/settings.ts";
import * as torch from "../../engine/index.ts";
import { compareConvolutions } from "../../engine/torch/compile/testing/convolutions.ts";
import { fuzz } from "../../engine/torch/compile/testing/fuzz.ts";
import { generateProgram } from "../../engine/torch/compile/testing/generator.ts";
import {
  findDifference,
  type Outcome,
  type RandomProgram,
  runProgram,
} from "../../engine/torch/compile/testing/programs.ts";
import { compareStep, STEP_KINDS, type StepKind } from "../../engine/torch/compile/testing/steps.ts";
import { compareTraining } from "../../engine/torch/compile/testing/training.ts";
import { runCommand, wholeNumber } from "../support/cli.ts";
import { openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/fuzz.ts [OPTION...]

Compares random programs, compiled, with the reference interpreter.

  --from SEED, --count N  which programs: 200 from seed 0, by default
  --devices LIST          cpu,webgpu by default. Each must be there
  --write FILE            only save the programs, for scripts/record/programs.py
  --against FILE          compare eager and compiled results with what that recorded
  --steps                 compare compiled steps that write, differentiate and update with eager ones
  --training              compare training loops, compiled, with eager ones
  --convolutions          compare convolutional networks on the GPU with the CPU`;

interface Recorded {
  readonly program: RandomProgram;
  readonly results: Outcome[][];
}

const counts = { passed: 0, failed: 0, skipped: 0 };

function report(faults: readonly string[]): void {
  if (faults.length === 0) counts.passed++;
  else if (counts.failed++ < 8) console.log(`${faults[0]}\n`);
}

async function checkSeed(compare: (seed: number) => Promise<string | undefined>, seed: number): Promise<void> {
  const fault = await compare(seed).catch((error: Error) => `seed ${seed}: ${error.stack}`);
  report(fault ? [fault] : []);
}

async function checkStep(seed: number): Promise<void> {
  for (const kind of Object.keys(STEP_KINDS) as StepKind[]) {
    const verdict = await compareStep(seed, kind);
    if (verdict === "skipped" || verdict === "refused") counts.skipped++;
    else report(verdict === "same" ? [] : [`${torch.get_default_device()}, ${kind}, seed ${seed}: ${verdict}`]);
  }
}

async function checkRecorded({ program, results }: Recorded, devices: readonly DeviceName[]): Promise<void> {
  const faults: string[] = [];
  for (const device of devices) {
    torch.set_default_device(device);
    for (const [mode, compile] of [["eager"], ["compiled", {}]] as const) {
      const difference = await runProgram(program, compile).then(
        (actual) => findDifference(program, actual, results),
        String,
      );
      if (difference) faults.push(`${device}, ${mode}: ${difference}\n${JSON.stringify(program)}`);
    }
  }
  report(faults);
}

await runCommand(USAGE, async () => {
  const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
  const kinds = { write: text, against: text, steps: flag, training: flag, convolutions: flag };
  const { values } = parseArgs({ options: { from: text, count: text, devices: text, ...kinds } });
  const from = wholeNumber("--from", values.from ?? "0");
  const seeds = Array.from({ length: wholeNumber("--count", values.count ?? "200", 1) }, (_, index) => from + index);
  if (values.write) {
    const programs: RandomProgram[] = [];
    for (const seed of seeds) programs.push(await generateProgram(seed));
    writeFileSync(values.write, JSON.stringify(programs));
    return 0;
  }

  const devices = (values.devices ?? "cpu,webgpu").split(",") as DeviceName[];
  for (const device of devices) await openDevice({ device });
  torch.set_default_device("cpu");
  // A run that is cut short still says how far it came.
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
  process.once("exit", () =>
    console.log(`${counts.passed} passed, ${counts.failed} failed, ${counts.skipped} skipped`),
  );

  if (values.against) {
    const recorded: Recorded[] = JSON.parse(gunzipSync(readFileSync(values.against)).toString());
    for (const entry of recorded) await checkRecorded(entry, devices);
  } else if (values.steps || values.training) {
    for (const device of devices) {
      torch.set_default_device(device);
      for (const seed of seeds) await (values.steps ? checkStep(seed) : checkSeed(compareTraining, seed));
    }
  } else if (values.convolutions) for (const seed of seeds) await checkSeed(compareConvolutions, seed);
  else for (const seed of seeds) report(await fuzz(seed, devices));
  return counts.failed > 0 ? 1 : 0;
});
