/**
 * Usage: fuzz.ts [--from SEED] [--count N] [--devices cpu,webgpu] [--write FILE | --against FILE | --training | --convolutions]
 * Compares random programs, compiled, with the reference interpreter. `--write` saves programs for
 * scripts/record/programs.py, and `--against` compares eager and compiled results with what that recorded.
 * `--training` compares random training loops, compiled, with eager ones, and `--convolutions` random networks on the
 * GPU with the CPU.
 */
import { readFileSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { gunzipSync } from "node:zlib";
import { compareConvolutions } from "../../engine/torch/compile/testing/convolutions.ts";
import { fuzz } from "../../engine/torch/compile/testing/fuzz.ts";
import { generateProgram } from "../../engine/torch/compile/testing/generator.ts";
import {
  findDifference,
  type Outcome,
  type RandomProgram,
  runProgram,
} from "../../engine/torch/compile/testing/programs.ts";
import { compareTraining } from "../../engine/torch/compile/testing/training.ts";
import * as torch from "../../engine/index.ts";
import "../../engine/backend/runtime/webgpu/testing/software-adapter.ts";

const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
const { values: options } = parseArgs({
  options: { from: text, count: text, devices: text, write: text, against: text, training: flag, convolutions: flag },
});
const seeds = Array.from({ length: Number(options.count ?? 200) }, (_, index) => Number(options.from ?? 0) + index);
const devices =
  options.devices === "cpu"
    ? (["cpu"] as const)
    : (await torch.init()).filter((name) => (options.devices ?? "cpu,webgpu").includes(name));
let [passed, failed] = [0, 0];

// A run that is cut short still says how far it came.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
if (!options.write) process.once("exit", () => console.log(`${passed} passed, ${failed} failed`));

function report(faults: readonly string[]): void {
  if (faults.length === 0) passed++;
  else if (failed++ < 8) console.log(`${faults[0]}\n`);
}

if (options.write) {
  const programs: RandomProgram[] = [];
  for (const seed of seeds) programs.push(await generateProgram(seed));
  writeFileSync(options.write, JSON.stringify(programs));
} else if (options.against) {
  const recorded: { program: RandomProgram; results: Outcome[][] }[] = JSON.parse(
    gunzipSync(readFileSync(options.against)).toString(),
  );
  for (const { program, results } of recorded) {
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
} else if (options.training) {
  for (const device of devices) {
    torch.set_default_device(device);
    for (const seed of seeds)
      report([(await compareTraining(seed).catch((error) => `seed ${seed}: ${error.stack}`)) ?? []].flat());
  }
} else if (options.convolutions) {
  for (const seed of seeds)
    report([(await compareConvolutions(seed).catch((error) => `seed ${seed}: ${error.stack}`)) ?? []].flat());
} else for (const seed of seeds) report(await fuzz(seed, devices));

process.exitCode = failed > 0 ? 1 : 0;
