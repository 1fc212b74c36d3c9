import { setFlagsFromString } from "node:v8";
import { expect, it } from "vitest";
import { attentionCases, compareWithReference, matmulCases, scalarCases } from "../testing/index.ts";
import { createWasmBackend } from "./index.ts";

// Browsers have relaxed SIMD on, and Node 20 only behind this flag.
if (process.versions.node.startsWith("20.")) setFlagsFromString("--experimental-wasm-relaxed-simd");
const backend = createWasmBackend();

it("finds fused multiply-add", () => expect(backend.runtime.info.description).toContain("FMA"));

it.each([...scalarCases(), ...matmulCases(), ...attentionCases().slice(6, 10)])("with FMA, $name", (testCase) =>
  compareWithReference(backend, testCase),
);
