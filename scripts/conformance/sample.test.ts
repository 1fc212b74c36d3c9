import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { useDevice } from "../support/use-device.ts";
import { findSuites } from "./discover.ts";
import { isSurprise, knownIds, parseKnownFailures } from "./known-failures.ts";
import { readWritable } from "./operator-file.ts";
import { replaySuites } from "./replay.ts";
import { explain } from "./report.ts";

const SAMPLE = "scripts/conformance/fixtures";
const listed = parseKnownFailures(readFileSync("scripts/conformance/known-failures.txt", "utf8"));

async function surprises(suites, device, compile) {
  await useDevice({ device });
  const known = knownIds(listed, device, compile);
  const outcomes = await replaySuites(suites, { compile, writable: readWritable() });
  expect(outcomes.length).toBeGreaterThan(100);
  return outcomes.filter((outcome) => isSurprise(outcome, known)).map((outcome) => explain(outcome));
}

const firstCases = (suites) => suites.map(({ name, load }) => ({ name, load: async () => (await load()).slice(0, 1) }));

test("the sample of tiers 1 and 2 passes on the CPU", { timeout: 300_000 }, async () => {
  expect(await surprises(findSuites(SAMPLE), "cpu", false)).toEqual([]);
});

// Recorded by scripts/record/complex_ops.py.
test("OpInfo's samples pass in complex64", { timeout: 300_000 }, async () => {
  expect(await surprises(findSuites(`${SAMPLE}-complex`), "cpu", false)).toEqual([]);
});

test("a case of each file passes compiled", { timeout: 300_000 }, async () => {
  expect(await surprises(firstCases(findSuites(SAMPLE)), "cpu", true)).toEqual([]);
});

test("a case of each tier 1 file passes on WebGPU", { timeout: 300_000 }, async () => {
  expect(await surprises(firstCases(findSuites(SAMPLE, { tier: 1 })), "webgpu", false)).toEqual([]);
});

test("every known failure has a cause", () => {
  expect(listed.filter(({ cause }) => cause === "")).toEqual([]);
});
