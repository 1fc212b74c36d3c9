import { expect, it } from "vitest";
import { buildCatalog } from "../analysis/catalog.ts";
import { findingsOf, partsOf } from "./findings.ts";

const sites = [
  { file: "", line: 0 },
  { file: "main.ts", line: 7 },
];
const step = (busy, waited) => ({
  catalog: buildCatalog([], sites),
  profile: { label: "", method: "", timings: [{ kernel: 1, start: 0, duration: 9 }] },
  steps: 1,
  stalls: [{ kind: "read", site: 1, count: 1, milliseconds: waited }],
  notices: [],
  milliseconds: 16,
  busy,
});

it("accounts for all of a step, and gives a read only the time in which both sides wait", () => {
  expect(partsOf(step(10, 4))).toEqual([
    { name: "host", milliseconds: 2 },
    { name: "idle device", milliseconds: 4 },
    { name: "other kernels", milliseconds: 9 },
    { name: "between kernels", milliseconds: 1 },
  ]);
  expect(findingsOf(step(10, 4))).toMatchObject([{ kind: "read", site: { line: 7 }, milliseconds: 4 }]);
  expect(findingsOf(step(13, 12))).toMatchObject([{ kind: "read", milliseconds: 3 }]);
});

it("does not blame a read during which the device stays at work", () => {
  expect(findingsOf(step(16, 12))).toEqual([]);
});

it.each([
  ["a GPU", 7],
  ["the CPU", undefined],
])("fits a profile of %s from a busier moment into the step", (_device, busy) => {
  expect(partsOf({ ...step(busy, 0), milliseconds: 6 })).toEqual([{ name: "other kernels", milliseconds: 6 }]);
});

it("finds a read by the device's own busy time, where the kernels timed alone would fill the step", () => {
  const evidence = { ...step(2.9, 7), milliseconds: 8 };
  expect(partsOf(evidence)).toEqual([
    { name: "idle device", milliseconds: 5 },
    { name: "other kernels", milliseconds: 3 },
  ]);
  expect(findingsOf(evidence)).toMatchObject([{ kind: "read", milliseconds: 5 }]);
});

it("keeps kernels that are too short for the GPU's clock", () => {
  expect(partsOf({ ...step(0, 0), steps: 100 })).toContainEqual({ name: "other kernels", milliseconds: 0.09 });
});
