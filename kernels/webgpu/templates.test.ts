import { describe, expect, it } from "vitest";
import { attentionCase, attentionCases, compareWithReference, matmulCases, productCase } from "../testing/index.ts";
import { int8Cases, type KernelCase, randomCases, scanCase, sortCases, spmmCases, uniform } from "../testing/index.ts";
import { bundleCase, joinedProductCases } from "../testing/index.ts";
import { recipeOf } from "./index.ts";
import { MatmulTuner } from "./matmul/tune.ts";
import { PROFILES } from "./profiles.ts";
import { openBackend, retuned } from "./testing/backend.ts";

const backend = await openBackend({ limits: "default" });
const { capabilities } = backend.runtime;
const named = (cases: KernelCase[], pattern: RegExp) => cases.filter(({ name }) => pattern.test(name));
const labelsOf = ({ kernel, sizes }: KernelCase, family = capabilities.family) =>
  recipeOf(kernel, sizes, { ...capabilities, family }).dispatches.map(({ shader }) => shader.label);

// A software adapter takes long to build each shader, so these are the cases that differ most.
describe.each([
  [
    "matmul",
    named(matmulCases(), /64x64x32, tt|x3000|1x100|200 of|19x35.* bias|24, nn, (float16|int32)|2, pixels as c|^a /),
  ],
  ["joined products", joinedProductCases()],
  ["random matmul", randomCases(4, "matmul")],
  ["spmm", spmmCases().filter(({ cpuOnly }) => !cpuOnly)],
  ["attention", named(attentionCases(), /64,64,16|^attention shape.*(1,300|bias:bool|bfloat16)/)],
  ["sort", named(sortCases(), /^asc.*float32 \[(40, 5|2, 5003|2, 29|6, 37)|^desc.*(int32 \[2, 11|float32 \[2, 29)/)],
  [
    "scan",
    [
      scanCase("float32", "sum", [1, 300_001, 1]),
      scanCase("float32", "sum", [4, 119, 5], [2, 0, 1]),
      scanCase("int64", "prod", [2, 20, 2]),
      scanCase("float32", "max", [3, 5, 1], undefined, [1, -Infinity, 3, Infinity, 2, 0, NaN]),
    ],
  ],
])("%s within the default limits", (_, cases) => {
  it.each(cases)("$name", (testCase) => compareWithReference(backend, testCase));
});

it("decodes with a mask that hides a row, and with dropout", async () => {
  for (const keys of [40, 150]) {
    const options = { shape: [1, 2, 3, keys, 6], valueWidth: 7, bias: "bool", dropout: 0.3, slots: true } as const;
    await compareWithReference(backend, attentionCase(options, false));
  }
});

it.each([false, true])("handles every option of attention at once, with backward %s", (backward) => {
  const options = { keyHeads: 1, valueWidth: 36, bias: "float", causal: true, dropout: 0.25, slots: true } as const;
  return compareWithReference(backend, attentionCase({ shape: [2, 2, 19, 21, 70], ...options }, backward));
});

it("splits a long depth among workgroups", async () => {
  const eager = retuned(backend, { units: 64, dispatchCost: 0 });
  await compareWithReference(eager, productCase(20, 27, 700, { epilogue: "accumulating", batch: 2, slots: true }));
  await compareWithReference(eager, productCase(2, 9, 20_001, { layout: "nt" }));
});

it("folds a grid that is too long for one axis", async () => {
  const { runtime } = backend;
  const narrow = { ...capabilities, maxWorkgroupsPerAxis: 4 };
  const prepare: typeof backend.prepare = (kernel, sizes) => runtime.createLaunch(recipeOf(kernel, sizes, narrow));
  await compareWithReference({ runtime, prepare }, productCase(17, 12, 20, { batch: 11, slots: true }));
  await compareWithReference({ runtime, prepare }, scanCase("float32", "sum", [11, 301, 1], undefined, uniform(0, 1)));
});

it("builds nothing new for other sizes of the same class", async () => {
  await compareWithReference(backend, productCase(35, 41, 23, { slots: true }));
  const built = backend.runtime.stats.kernels_built;
  await compareWithReference(backend, productCase(39, 73, 45, { slots: true }));
  expect(backend.runtime.stats.kernels_built).toBe(built);
});

it("chooses a method by the shape", () => {
  expect(labelsOf(productCase(384, 384, 4096, { layout: "tn" }), "nvidia")).toContain("matmul: sum of splits");
  expect(labelsOf(productCase(1, 2304, 768), "nvidia")).toEqual(["thin matmul"]);
  expect(labelsOf(attentionCase({ shape: [1, 12, 1, 200, 64] }, false), "nvidia")).toEqual([
    "attention for few queries",
  ]);
});

it("keeps the shaders of a GPT's backward pass short, since a driver's time goes by their length", () => {
  const gradients = [1536, 1536, 384, 1152].map((rows) => ({ rows, columns: 384, layout: "tn" as const }));
  const large = { ...capabilities, family: "nvidia" as const, maxStorageBuffers: 16, maxWorkgroupBytes: 49152 };
  const attention = attentionCase({ shape: [16, 6, 256, 256, 64], causal: true }, true);
  for (const { kernel, sizes } of [bundleCase(gradients, 4096, "float32"), attention])
    for (const { shader } of recipeOf(kernel, sizes, large).dispatches) expect(shader.code.length).toBeLessThan(50_000);
});

it("gives the same product after autotuning", async () => {
  const { runtime } = backend;
  const [{ tile }] = PROFILES.software.matmul;
  const matmul = [tile, { ...tile, rows: 16 }].map((each) => ({ tile: each, resident: 1, rate: 1 }));
  const testCase = productCase(60, 52, 44);
  if (testCase.kernel.kind !== "matmul") throw new Error("not a product");
  const tuner = new MatmulTuner(runtime, { ...PROFILES.software, matmul, dispatchCost: 1000 });
  const launch = tuner.prepare(testCase.kernel, testCase.sizes);
  const { dispatches, bytes_allocated } = runtime.stats;
  await launch.tune?.();
  expect(runtime.stats.dispatches).toBeGreaterThan(dispatches);
  expect(runtime.stats.bytes_allocated).toBe(bytes_allocated);
  await compareWithReference({ runtime, prepare: () => launch }, testCase);
});

it.each(int8Cases())("multiplies packed bytes in $name", async (testCase) => {
  const { kernel, sizes } = testCase;
  const codeFor = (packedDot?: boolean) =>
    recipeOf(kernel, sizes, { ...capabilities, packedDot }).dispatches[0].shader.code;
  expect(codeFor(capabilities.packedDot)).toContain("dot4I8Packed");
  expect(codeFor(false)).not.toContain("4I8");
  await compareWithReference(retuned(backend, { units: 64, dispatchCost: 0 }), testCase);
});

it("multiplies bytes where WGSL has no packed dot product", async () => {
  const { runtime } = backend;
  const older = { ...capabilities, packedDot: false };
  const prepare: typeof backend.prepare = (kernel, sizes) => runtime.createLaunch(recipeOf(kernel, sizes, older));
  await compareWithReference({ runtime, prepare }, int8Cases()[0]);
});
