import createWabt from "wabt";
import { describe, expect, it } from "vitest";
import { DTYPES } from "../../engine/core/dtype.ts";
import { WasmRuntime } from "../../engine/backend/runtime/wasm/runtime.ts";
import {
  attentionCase,
  catalogue,
  compareWithReference,
  int64Cases,
  loopCase,
  productCase,
  randomCases,
  runCase,
} from "../testing/index.ts";
import { WasmBackend } from "./backend.ts";
import { createWasmBackend } from "./index.ts";

const backend = createWasmBackend();

const softmaxCase = (rows: number, length: number, slots = false) =>
  loopCase(
    "softmax",
    { parallel: [rows], reduce: [length] },
    (loop) => {
      const x = loop.input("float32");
      const weight = loop.unary("exp", loop.binary("sub", x, loop.reduce("max", x)));
      loop.output("float32", loop.binary("div", weight, loop.reduce("sum", weight)));
    },
    { slots },
  );

const transposeCase = loopCase("a wide transpose", { parallel: [2, 70, 83] }, (loop) =>
  loop.output("float32", loop.binary("add", loop.input("float32", loop.over(0, 2, 1)), loop.input("float32"))),
);

const phasesCase = loopCase("short last axes", { parallel: [70, 2, 3], reduce: [11] }, (loop) => {
  const x = loop.unary("tanh", loop.input("float32", loop.over(1, 2, 3, 0)));
  loop.output("float32", loop.reduce("sum", x), loop.over(0, 1, 2));
});

const everyOtherCases = DTYPES.map((dtype) =>
  loopCase(`every other ${dtype}`, { parallel: [23] }, (loop) =>
    loop.output(dtype, loop.input(dtype, [2], { offset: 1 })),
  ),
);

describe("the CPU back end agrees with the reference", () => {
  for (const testCase of [...catalogue(), transposeCase, phasesCase, ...everyOtherCases, ...randomCases(200)]) {
    it(testCase.name, () => compareWithReference(backend, testCase));
  }

  it("above 2 GiB, where addresses are negative as int32", async () => {
    const high = new WasmBackend(new WasmRuntime());
    high.runtime.allocate(2 ** 31 - 2 ** 16 - 4096, "uint8");
    for (const testCase of catalogue().filter((_, i) => i % 9 === 0)) await compareWithReference(high, testCase);
  });
});

it("builds nothing for new sizes of the same class", async () => {
  await runCase(backend, softmaxCase(3, 40, true));
  const built = backend.runtime.stats.kernels_built;
  for (const length of [41, 64, 99]) await compareWithReference(backend, softmaxCase(5, length, true));
  expect(backend.runtime.stats.kernels_built).toBe(built);
});

describe("listings", () => {
  const isText = ({ language }: { language: string }) => language === "wat";

  it("show one exp for a softmax, on the lines of its instruction", () => {
    const { kernel, sizes } = softmaxCase(4, 4);
    const [{ text, lineInstructions }] = backend.prepare(kernel, sizes).listings().filter(isText);
    const lines = text.split("\n");
    expect(lineInstructions).toHaveLength(lines.length);
    const exp = kernel.loop.body.findIndex((instruction) => instruction.fn === "exp");
    expect(lineInstructions.filter((_, line) => lines[line].includes("f32x4.pmin"))).toEqual([exp]);
  });

  it("are text that an assembler turns into working modules", async () => {
    const wabt = await createWabt();
    const runtime = new WasmRuntime();
    const assembled = new WasmBackend(runtime);
    const load = runtime.load.bind(runtime);
    const attention = attentionCase({ shape: [1, 1, 9, 9, 4], dropout: 0.5, dtype: "float16" }, false);
    for (const testCase of [attention, productCase(9, 9, 9), ...randomCases(12, "reduction")]) {
      // A library is loaded before the module that imports it.
      const listings = backend.prepare(testCase.kernel, testCase.sizes).listings().filter(isText);
      runtime.load = (_, library) => {
        const module = wabt.parseWat("kernel.wat", listings.pop()!.text, { threads: true, relaxed_simd: true });
        return load(new Uint8Array(module.toBinary({}).buffer), library);
      };
      await compareWithReference(assembled, testCase);
      expect(listings).toEqual([]);
    }
  });
});

it.each(int64Cases())("agrees with the interpreter on $name", (testCase) => compareWithReference(backend, testCase));
