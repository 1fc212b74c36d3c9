import { setFlagsFromString } from "node:v8";
import { expect, it } from "vitest";
import { attentionCases, compareWithReference, int8Cases, matmulCases, scalarCases } from "../testing/index.ts";
import { createWasmBackend } from "./index.ts";

// Browsers have relaxed SIMD on, and Node 20 only behind this flag.
if (process.versions.node.startsWith("20.")) setFlagsFromString("--experimental-wasm-relaxed-simd");
// Node 20's baseline compiler gets the dot product of bytes wrong, and the probe would then turn it off.
setFlagsFromString("--no-liftoff");
const backend = createWasmBackend();

it("finds fused multiply-add", () => expect(backend.runtime.info.description).toContain("FMA"));

it.each([...scalarCases(), ...matmulCases(), ...attentionCases().slice(6, 10)])("with FMA, $name", (testCase) =>
  compareWithReference(backend, testCase),
);

it.each(int8Cases())("with the dot product of bytes, $name", async (testCase) => {
  const code = backend.prepare(testCase.kernel, testCase.sizes).listings().at(-1)?.text;
  expect(code?.includes("relaxed_dot")).toBe(testCase.name.includes("masked"));
  await compareWithReference(backend, testCase);
});

it.each(["quads", "pairs"])("multiplies bytes in %s, whichever this processor prefers", (byteDot) => {
  const other = createWasmBackend();
  Object.assign(other.runtime.features, { byteDot });
  return compareWithReference(other, int8Cases()[0]);
});
