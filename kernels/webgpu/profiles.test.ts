import { translate } from "naga-wasm";
import { describe, expect, it } from "vitest";
import type { GpuCapabilities, GpuFamily } from "../../engine/backend/runtime/webgpu/shader.ts";
import { type KernelCase, attentionCase, catalogue, compareWithReference, productCase } from "../testing/index.ts";
import { recipeOf } from "./index.ts";
import { matrixTileBytes } from "./matmul/matrix-tiles.ts";
import { PROFILES } from "./profiles.ts";
import { matrixUnitOf } from "./subgroup-matrix.ts";
import { openBackend, retuned } from "./testing/backend.ts";
import { matrixTileCases, registerTileCases } from "./testing/tile-cases.ts";

const backend = await openBackend();
const apple = await openBackend({ profile: "apple" });
const APPLE: GpuCapabilities = { ...apple.runtime.capabilities, subgroupSizes: [32, 32], matrixShape: undefined };
const DEFAULT_LIMITS = { ...APPLE, maxStorageBuffers: 8, maxWorkgroupBytes: 16384, maxThreads: 256 };

const LARGE = [
  productCase(4096, 4096, 4096, { layout: "nt" }),
  productCase(384, 384, 4096, { layout: "tn" }),
  productCase(4, 3000, 768),
  ...[64, 256].flatMap((width) =>
    [false, true].map((backward) =>
      attentionCase({ shape: [4, 12, 2048, 2048, width], bias: "float", dropout: 0.1 }, backward),
    ),
  ),
];

const shadersOf = ({ kernel, sizes }: KernelCase, capabilities: GpuCapabilities) =>
  recipeOf(kernel, sizes, capabilities).dispatches.map(({ shader }) => shader);

function workgroupBytesOf(code: string) {
  const arrays = [...code.matchAll(/var<workgroup> \w+: array<(\w+), (\d+)>/g)];
  return arrays.reduce((bytes, [, type, count]) => bytes + (type.startsWith("vec4") ? 16 : 4) * Number(count), 0);
}

it("forces Apple's limits on any adapter", () => {
  expect(apple.runtime.capabilities).toMatchObject({ family: "apple", maxWorkgroupBytes: 32768 });
  expect(apple.runtime.capabilities.maxStorageBuffers).toBeLessThanOrEqual(10);
});

it.each(Object.keys(PROFILES) as GpuFamily[])("keeps the profile %s within the default limits", (family) => {
  for (const shader of LARGE.flatMap((testCase) => shadersOf(testCase, { ...DEFAULT_LIMITS, family }))) {
    expect(shader.bindings.length).toBeLessThanOrEqual(8);
    expect(workgroupBytesOf(shader.code)).toBeLessThanOrEqual(16384);
    expect(Number(/@workgroup_size\((\d+)/.exec(shader.code)?.[1])).toBeLessThanOrEqual(256);
  }
});

describe("on an H100", () => {
  const matrixShape = { rows: 16, columns: 16, depth: 16 };
  const H100: GpuCapabilities = { ...APPLE, family: "nvidia", maxWorkgroupBytes: 49152, matrixShape };
  const labelsOf = (testCase) => shadersOf(testCase, H100).map(({ label }) => label);

  it.each(PROFILES.nvidia.matrixMatmul)("as many workgroups fit in a unit as the table says, for $tile", (rated) => {
    const form = { left: { direction: "depth" }, right: { direction: "depth" } } as const;
    expect(rated.resident * matrixTileBytes(form, rated.tile, matrixUnitOf(H100))).toBeLessThanOrEqual(48 * 1024);
  });

  // Each expected tile was the fastest, or within 2% of it, when the table's tiles were timed there.
  it.each([
    [[4096, 1152, 384], "nt", "float32", "matmul 128×64"],
    [[4096, 4096, 4096], "nn", "float32", "matmul 128×128"],
    [[4095, 4097, 4093], "nn", "float32", "matmul 128×128"],
    [[4096, 1536, 384], "nt", "float16", "matmul 128×64 on subgroup matrices"],
  ] as const)("%j %s in %s takes one dispatch of %s", ([m, n, k], layout, dtype, label) => {
    expect(labelsOf(productCase(m, n, k, { layout, dtype }))).toEqual([label]);
  });

  it.each([
    ["a float16 product", productCase(4096, 1536, 384, { layout: "nt", dtype: "float16" }), true],
    ["attention's joined backward pass", attentionCase({ shape: [2, 4, 128, 128, 64] }, true), true],
    ["a float32 product", productCase(4096, 1536, 384, { layout: "nt" }), false],
  ])("whether %s has the chain of calls that the driver builds quickly", (_, testCase, expected) => {
    const chain = ["build_quickly();", "nested_2();", "nested_3();", "nested_4();"];
    expect(shadersOf(testCase, H100).some(({ code }) => chain.every((call) => code.includes(call)))).toBe(expected);
  });

  it("a product of few rows takes small tiles", () => {
    expect(labelsOf(productCase(197, 768, 3072, { layout: "nt", dtype: "float16" }))[0]).toMatch(/^matmul 64×/);
  });
});

describe("every tile, on ragged sizes", () => {
  const { capabilities, info } = backend.runtime;
  const cases = [...registerTileCases(1, info.software), ...(matrixUnitOf(capabilities) ? matrixTileCases(1) : [])];
  it.each(cases)("$name", ({ tuning, testCase }) => compareWithReference(retuned(backend, tuning), testCase));

  it("unrolled", () => {
    const [{ tile }] = PROFILES.software.matmul;
    const tuning = { matmul: [{ tile: { ...tile, depth: 8, rolled: false }, rate: 1, resident: 1 }] };
    return compareWithReference(retuned(backend, tuning), productCase(37, 44, 28, { layout: "nt" }));
  });
});

it("has valid shaders for subgroup matrices", async () => {
  // Dawn's null adapter has every feature. It checks shaders, and runs nothing.
  const { runtime } = await openBackend({ dawnFlags: ["backend=null", "enable-dawn-features=allow_unsafe_apis"] });
  const matrixShape = { rows: 16, columns: 16, depth: 16 };
  const capabilities: GpuCapabilities = { ...APPLE, maxWorkgroupBytes: 49152, matrixShape };
  for (const { tuning, testCase } of matrixTileCases(1)) {
    const { dispatches } = recipeOf(testCase.kernel, testCase.sizes, capabilities, { ...PROFILES.nvidia, ...tuning });
    expect(dispatches.some(({ shader }) => shader.code.includes("subgroupMatrixMultiplyAccumulate"))).toBe(true);
    for (const { shader } of dispatches) {
      const { messages } = await runtime.device.createShaderModule({ code: shader.code }).getCompilationInfo();
      expect(messages.filter(({ type }) => type === "error").map(({ message }) => message)).toEqual([]);
    }
  }
});

it("gives Apple's profile only shaders that naga validates and translates to Metal", () => {
  const cases = [...LARGE, ...catalogue().filter(({ cpuOnly }, i) => !cpuOnly && i % 4 === 0)];
  const sources = new Set(cases.flatMap((testCase) => shadersOf(testCase, APPLE)).map(({ code }) => code));
  expect(sources.size).toBeGreaterThan(50);
  for (const code of sources) {
    // naga has subgroups built in, and does not know the directive.
    const source = code.replace("enable subgroups;", "");
    expect(translate({ from: "wgsl", source, to: "msl", options: { langVersion: [3, 0] } })).toContain("kernel void");
  }
});
