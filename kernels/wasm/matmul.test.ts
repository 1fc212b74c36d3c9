import { describe, expect, it } from "vitest";
import { WasmRuntime } from "../../engine/backend/runtime/wasm/runtime.ts";
import { compareWithReference, int8Cases, type KernelCase, productCase, runCase } from "../testing/index.ts";
import { WasmBackend } from "./backend.ts";
import { filterGradientCase, quantizedCase, windowCase } from "./testing/cases.ts";

const runtime = new WasmRuntime();
const backend = new WasmBackend(runtime);
runtime.setThreads(2);

const PLANS: Record<string, KernelCase[]> = {
  matmul: [
    productCase(270, 9, 30, { layout: "tn" }),
    productCase(7, 541, 11, { layout: "nt", slots: true, epilogue: "accumulating" }),
    productCase(13, 10, 803, { layout: "nt", slots: true }),
    productCase(14, 141, 139, { dtype: "float64", layout: "nt" }),
    quantizedCase(14, 19, 1101, [true, true]),
    quantizedCase(17, 24, 40, [true, false], "int8"),
    quantizedCase(9, 13, 541, [false, false]),
    ...int8Cases(),
    windowCase({ shape: [1, 33, 5, 5, 7] }),
    windowCase({ shape: [2, 5, 6, 6, 9], quantized: "uint8", slots: true }),
    filterGradientCase(11, true),
    filterGradientCase(3, true),
    filterGradientCase(12, false),
  ],
  "vector times matrix": [
    productCase(1, 1100, 35, { slots: true, epilogue: "bias and activation" }),
    productCase(2, 67, 40, { batch: 2, dtype: "float16" }),
    productCase(130, 1, 33, { layout: "tn", dtype: "float64" }),
    quantizedCase(1, 70, 37, [true, false]),
  ],
  "Winograd filters": [
    windowCase({ shape: [1, 16, 16, 8, 16] }),
    windowCase({ shape: [2, 17, 18, 5, 13], slots: true }),
    windowCase({ shape: [1, 16, 16, 15, 5], padding: 0, groups: 2, flipped: true }),
    windowCase({ shape: [1, 16, 137, 15, 5], padding: 2, flipped: true, slots: true }),
    windowCase({ shape: [1, 17, 16, 9, 12], quantized: "uint8" }),
    windowCase({ shape: [1, 17, 16, 9, 13], quantized: "int8", padding: 0, slots: true }),
    windowCase({ shape: [1, 16, 16, 8, 16], quantized: "int8", padding: 0, flipped: true }),
  ],
};

for (const [title, cases] of Object.entries(PLANS)) {
  describe(title, () => {
    for (const testCase of cases) {
      it(testCase.name, async () => {
        expect(backend.prepare(testCase.kernel, testCase.sizes).listings()[0].title).toBe(title);
        await compareWithReference(backend, testCase);
      });
    }
  });
}

describe("packed weights", () => {
  const cases = [productCase(5, 300, 300, { layout: "nt" }), windowCase({ shape: [1, 16, 16, 8, 16] })];
  it.each(cases)("are kept until the weights change, in $name", async (testCase) => {
    const { kernel, sizes } = testCase;
    const data = testCase.data();
    const negated = data.with(
      1,
      (data[1] as Float32Array).map((x) => -x),
    );
    const [plain, flipped] = [await runCase(backend, testCase, data), await runCase(backend, testCase, negated)];
    const buffers = data.map((array) => runtime.allocate(array.length, "float32"));
    buffers.forEach((buffer, i) => runtime.upload(buffer, "float32", data[i]));
    const launch = backend.prepare(kernel, sizes);
    const settlesAt = (expected) => {
      for (let run = 0; run < 6; run++) {
        launch.run(buffers, [], 0);
        expect(runtime.downloadNow(buffers.at(-1)!, "float32", 0, expected.at(-1).length)).toEqual(expected.at(-1));
      }
      expect(runtime.packed.bytes).toBeGreaterThan(0);
    };

    settlesAt(plain);
    runtime.upload(buffers[1], "float32", negated[1]);
    settlesAt(flipped);
    const index = { offset: 0, strides: [1] };
    const body = [
      { op: "load", type: "f32", buffer: 0, index },
      { op: "unary", type: "f32", fn: "neg", x: 0 },
      { op: "store", buffer: 0, index, x: 1 },
    ] as const;
    const loop = { axes: [{ extent: data[1].length, role: "parallel" }], body } as const;
    backend
      .prepare({ kind: "pointwise", loop, buffers: [{ dtype: "float32", access: "readwrite" }], scalars: [] }, [])
      .run([buffers[1]], [], 0);
    settlesAt(plain);
    for (const buffer of buffers) runtime.release(buffer);
    expect(runtime.packed.bytes).toBe(0);
  });
});
