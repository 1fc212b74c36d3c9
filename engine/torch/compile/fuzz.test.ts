import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { expect, it } from "vitest";
import * as torch from "../../index.ts";
import { DEVICES } from "../../testing/index.ts";
import { fuzz } from "./testing/fuzz.ts";
import { findDifference, runProgram } from "./testing/programs.ts";
import { compareStep } from "./testing/steps.ts";

it("compiles random programs to what the interpreter gives", async () => {
  for (let seed = 0; seed < 60; seed++) expect(await fuzz(seed, seed < 10 ? DEVICES : ["cpu"])).toEqual([]);
});

it("gives eager mode's results for random training steps, or a documented refusal", async () => {
  const verdicts = [];
  for (const seed of [...Array(40).keys(), 165, 229, 1000295, 1004274, 1018834, 1100372, 1101673, 1102382])
    verdicts.push(await compareStep(seed));
  for (let seed = 0; seed < 100; seed++) verdicts.push(await compareStep(seed, "views"));
  expect(verdicts.filter((verdict) => !["same", "skipped", "refused"].includes(verdict))).toEqual([]);
  expect(verdicts.filter((verdict) => verdict === "same").length).toBeGreaterThan(110);
});

// Recorded by scripts/record/programs.py.
it.each(DEVICES)(
  "gives PyTorch's results on %s for random programs with views, writes, halves and wide integers",
  async (device) => {
    const recorded = JSON.parse(gunzipSync(readFileSync(new URL("fixtures/programs.json.gz", import.meta.url))));
    expect(recorded.length).toBeGreaterThan(100);
    // A software adapter builds shaders slowly.
    for (const { program, results } of device === "cpu" ? recorded : recorded.slice(0, 20)) {
      for (const options of [undefined, {}]) {
        const actual = await torch.device(device, () => runProgram(program, options));
        expect(findDifference(program, actual, results), `seed ${program.seed}`).toBeUndefined();
      }
    }
  },
);
