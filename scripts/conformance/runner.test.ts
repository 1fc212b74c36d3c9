import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, expect, test } from "vitest";
import { useDevice } from "../support/use-device.ts";
import { findSuites } from "./discover.ts";
import { isSurprise, knownIds, parseKnownFailures } from "./known-failures.ts";
import { replaySuites } from "./replay.ts";
import { reportTotals } from "./report.ts";

const folder = mkdtempSync(join(tmpdir(), "conformance-"));
afterAll(() => rmSync(folder, { recursive: true }));

const floats = (values, more) => ({
  tensor: "float32",
  shape: [values.length],
  data: Buffer.from(Float32Array.from(values).buffer).toString("base64"),
  ...more,
});

const right = {
  call: "function",
  args: [floats([1, 2], { requires_grad: true }), floats([3, Infinity])],
  kwargs: { alpha: 2 },
  out: floats([7, Infinity]),
  rtol: 1e-3,
  atol: 0,
  cotangents: [floats([1, 0.5])],
  grads: [floats([1, 0.5]), null],
};
const clash = { ...right, args: [floats([1, 2]), floats([1, 2, 3])], error: "RuntimeError" };

beforeAll(async () => {
  const write = (op, cases) => {
    const file = { op, cases: Object.entries(cases).map(([id, recorded]) => ({ id, ...recorded })) };
    writeFileSync(join(folder, `${op}.json.gz`), gzipSync(JSON.stringify(file)));
  };
  write("add", {
    right,
    clash,
    value: { ...right, out: floats([7.1, Infinity]) },
    infinity: { ...right, out: floats([7, -Infinity]) },
    shape: { ...right, out: floats([7, Infinity], { shape: [1, 2] }) },
    gradient: { ...right, grads: [floats([1, 1]), null] },
    accepted: { ...right, error: "RuntimeError" },
  });
  write("absent", { missing: clash });
  writeFileSync(join(folder, "INDEX.tsv"), "op\ttier\tcases\nabsent\t2\t1\nadd\t1\t7\n");
  await useDevice({ device: "cpu" });
});

test.each([false, true])("each kind of wrong answer fails (compile: %s)", async (compile) => {
  const outcomes = await replaySuites(findSuites(folder), { compile });
  expect(Object.fromEntries(outcomes.map(({ id, failure }) => [id, failure?.message]))).toEqual({
    right: undefined,
    clash: undefined,
    value: expect.stringContaining("[0] is 7, not 7.09"),
    infinity: expect.stringContaining("is Infinity, not -Infinity"),
    shape: "out is float32[2], not float32[1, 2]",
    gradient: expect.stringContaining("grads[0]"),
    accepted: expect.stringContaining("was accepted"),
    missing: "torch.absent is missing",
  });
  expect(reportTotals(outcomes, new Set(), compile).at(-1)).toBe("2 passed, 6 failed");
});

test("tiers, patterns and shards select files", () => {
  const names = (selection) => findSuites(folder, selection).map(({ name }) => name);
  expect(names({ tier: 1 })).toEqual(["add"]);
  expect(names({ only: /^ab/ })).toEqual(["absent"]);
  expect([1, 2].map((index) => names({ shard: [index, 2] }))).toEqual([["absent"], ["add"]]);
  expect(() => names({ only: /nothing/ })).toThrow("No operator file");
});

test("a known failure applies under its conditions, and must fail", () => {
  const entries = parseKnownFailures("# note\na/1 always\nb/1 [webgpu compiled] a cause\r\n");
  expect([...knownIds(entries, "cpu", true)]).toEqual(["a/1"]);
  const known = knownIds(entries, "mps", true);
  expect([...known]).toEqual(["a/1", "b/1"]);
  expect(isSurprise({ id: "a/1" }, known)).toBe(true);
  expect(isSurprise({ id: "a/1", failure: new Error() }, known)).toBe(false);
});
