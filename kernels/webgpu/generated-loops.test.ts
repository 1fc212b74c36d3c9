import { translate } from "naga-wasm";
import { describe, expect, it } from "vitest";
import "../../engine/ir/triton-printer.ts";
import { traced } from "../../engine/backend/codegen/split-reduction.ts";
import { unrollWindow } from "../../engine/backend/codegen/unroll-window.ts";
import { type KernelOfKind, resolveExtent } from "../../engine/ir/kernel.ts";
import type { Extent } from "../../engine/ir/loop.ts";
import type { Backend } from "../../engine/backend/runtime/backend.ts";
import type { GpuCapabilities } from "../../engine/backend/runtime/webgpu/shader.ts";
import {
  KernelBuilder,
  type KernelCase,
  type LoopBuilder,
  blockCases,
  canRun,
  compareWithReference,
  extremeCases,
  loopCase,
} from "../testing/index.ts";
import {
  pointwiseCases,
  randomBlockCase,
  randomCases,
  reductionCases,
  scalarCases,
  uniform,
} from "../testing/index.ts";
import { recipeOf } from "./index.ts";
import { openBackend } from "./testing/backend.ts";

const device = await openBackend({ limits: "default" });
const { runtime } = device;

function tunedAs(changes: Partial<GpuCapabilities>) {
  const capabilities = { ...runtime.capabilities, ...changes };
  const recipe = ({ kernel, sizes }: Pick<KernelCase, "kernel" | "sizes">) => recipeOf(kernel, sizes, capabilities);
  const backend: Backend = { runtime, prepare: (kernel, sizes) => runtime.createLaunch(recipe({ kernel, sizes })) };
  return { ...backend, recipe };
}

const hardware = tunedAs({ family: "nvidia" });
const wide = tunedAs({ family: "nvidia", subgroupSizes: [32, 32] });
const named = (cases: KernelCase[], pattern: RegExp) => cases.filter(({ name }) => pattern.test(name));

async function agree(backend: Backend, cases: KernelCase[]) {
  const runnable = cases.filter((each) => canRun(backend, each));
  expect(runnable.length).toBeGreaterThan(0);
  for (const each of runnable) await compareWithReference(backend, each);
}

function softmax(loop: LoopBuilder) {
  const x = loop.input("float32");
  const exponential = loop.unary("exp", loop.binary("sub", x, loop.reduce("max", x)));
  loop.output("float32", loop.binary("div", exponential, loop.reduce("sum", exponential)));
}

const softmaxCase = (rows: number, length: number, slots = false) =>
  loopCase("softmax", { parallel: [rows], reduce: [length] }, softmax, { slots, atol: 1e-10 });

const columnSum = (rows: number, columns: number) =>
  loopCase("column sums", { parallel: [columns], reduce: [rows] }, (loop) =>
    loop.output("float32", loop.reduce("sum", loop.input("float32", loop.over(1, 0), { fill: uniform(0, 1) })), [1, 0]),
  );

describe("agreement with the interpreter", () => {
  it("holds for scalar operations", () => agree(device, scalarCases()));
  it("holds for pointwise kernels and bundles", () => agree(device, named(pointwiseCases(), /^(?!.*(8x16|33x67))/)));
  it("holds for reductions", () => agree(device, named(reductionCases(), /^(?!.*(64x8|9x64|3x1025))/)));
  it("holds for the extremes of negated integers", () => agree(device, named(extremeCases(), /x, f\(x\)|rows of 8/)));
  it("holds for random kernels", () =>
    agree(
      device,
      (["pointwise", "reduction", "bundle"] as const).flatMap((kind) => randomCases(4, kind)),
    ));
  it("holds for the kernel language", () => agree(device, [...blockCases(), ...[133, 149].map(randomBlockCase)]));

  it("holds with the blocks that real GPUs get", () =>
    agree(hardware, [
      ...named(pointwiseCases(), /transposes (36x68|33x67)|bundle of 300/),
      ...named(reductionCases(), /layerNorm 4x768|softmax 7x101|normalizeInPlace 2x9000|columns 64x300|long sum/),
      ...named(blockCases(), /product.*16,16,8,[03]|online/),
    ]));

  it("holds without subgroups", () =>
    agree(tunedAs({ family: "nvidia", subgroupSizes: undefined }), [softmaxCase(2, 4096), columnSum(1000, 24)]));

  it("holds where the grid is folded", () =>
    agree(tunedAs({ maxWorkgroupsPerAxis: 37 }), [...named(pointwiseCases(), /add \[70001\]/), softmaxCase(41, 300)]));
});

describe("sliding windows", () => {
  /** A weighted sum over each padded 3 x 3 window, less the window's maximum. */
  function windowCase(planes: number, side: number, step: number, slots: boolean) {
    const width = side * step;
    const write = (loop: LoopBuilder) => {
      const [y, x] = [
        [0, step, 0, 1, 0],
        [0, 0, step, 0, 1],
      ].map((strides) => loop.within(loop.index(strides, { offset: -1 }), width));
      const image = loop.kernel.buffer("float32", "read", planes * width ** 2);
      const strides = [width ** 2, step * width, step, width, 1];
      const pixel = loop.load(image, strides, { offset: -width - 1, mask: loop.binary("and", y, x) });
      const sum = loop.reduce("sum", loop.binary("mul", pixel, loop.input("float32", loop.over(0, 3, 4))));
      loop.output("float32", loop.binary("sub", sum, loop.reduce("max", pixel)), loop.over(0, 1, 2));
    };
    return loopCase("window", { parallel: [planes, side, side], reduce: [3, 3] }, write, { slots });
  }

  it("are unrolled on real GPUs", () => {
    const large = windowCase(4, 64, 1, true);
    expect(hardware.recipe(large).dispatches[0].shader.code).not.toContain("for (");
    return agree(hardware, [large]);
  });

  it.each([
    [1, 7, true, 9 * 3],
    [2, 2, false, 5 * 3],
  ])("share loads at a step of %d among %d rows", (step, rows, slots, pixels) => {
    const prepare: Backend["prepare"] = (kernel, given) => {
      const sizes = [...given];
      const extents = {
        resolve: (extent: Extent) => resolveExtent(extent, sizes),
        derive: (value: number) => ({ slot: sizes.push(value) - 1 }),
      };
      const { loop } = unrollWindow(traced((kernel as KernelOfKind<"reduction">).loop), 1, rows, extents);
      expect(loop.body.filter(({ op }) => op === "load")).toHaveLength(pixels + 9);
      return device.prepare({ ...kernel, kind: "pointwise", loop }, sizes);
    };
    return agree({ runtime, prepare }, [windowCase(2, 14, step, slots)]);
  });
});

describe("guarded functions", () => {
  const sweep = (low: number, high: number) => (i: number) => (i % 2 ? -1 : 1) * low * (high / low) ** (i / 2048);
  const tight = { rtol: 2e-6, atol: 1e-37 };

  it.each([
    ["sin", 1e-3, 3e38],
    ["cos", 1e-3, 3e38],
    ["log", 1e-37, 3e38],
    ["log1p", 1e-30, 1e30],
    ["tanh", 1e-10, 1e3],
    ["erf", 1e-10, 1e3],
    ["expm1", 1e-20, 4],
  ] as const)("keep %s relatively accurate from %d to %d", (fn, low, high) => {
    const write = (loop: LoopBuilder) =>
      loop.output("float32", loop.unary(fn, loop.input("float32", [1], { fill: sweep(low, high) })));
    return agree(device, [loopCase(fn, { parallel: [2048] }, write, tight)]);
  });

  it.each([
    ["rem", sweep(1e-3, 1e38), uniform(-50, 50), { rtol: 0, atol: 0 }],
    ["pow", uniform(0, 300), uniform(-15, 15), { rtol: 5e-6, atol: 1e-37 }],
    ["pow", uniform(-3, 3), (i: number) => (i % 121) - 60, { rtol: 5e-6, atol: 1e-37 }],
    ["atan2", sweep(1e-8, 1e8), uniform(-50, 50), tight],
  ] as const)("keep %s accurate", (fn, left, right, tolerance) => {
    const write = (loop: LoopBuilder) => {
      const [x, y] = [left, right].map((fill) => loop.input("float32", [1], { fill }));
      loop.output("float32", loop.binary(fn, x, y));
    };
    return agree(device, [loopCase(fn, { parallel: [2047] }, write, tolerance)]);
  });
});

describe("the generated code", () => {
  it("keeps the accesses of a bundle's later loops as vectors", () => {
    const builder = new KernelBuilder();
    for (const rows of [3, 5]) {
      const loop = builder.loop({ parallel: [rows, 64] });
      loop.output("float16", loop.input("float32"), [128, 1]);
    }
    const { kernel, sizes } = builder.finish("two pieces");
    expect(recipeOf(kernel, sizes, runtime.capabilities).dispatches[0].shader.code).not.toContain("atomic");
  });

  const wgslOf = (each: KernelCase) => wide.recipe(each).dispatches.map(({ shader }) => shader.code);

  it("reads a row once, in vectors, when it fits in registers", () => {
    const [code, ...others] = wgslOf(softmaxCase(16384, 4096));
    expect(others).toEqual([]);
    expect(code).toContain("in0: array<vec4f>");
    expect(code.match(/in0\[/g)).toHaveLength(4096 / 4 / 256);
    expect(code).not.toContain("for (");
  });

  it("needs no workgroup memory where a subgroup holds a row", () => {
    expect(wgslOf(softmaxCase(4096, 384))[0]).not.toContain("workgroupBarrier");
  });

  it("splits few long rows over many workgroups", () => {
    expect(wide.recipe(columnSum(4096, 384)).dispatches).toHaveLength(2);
    expect(wide.recipe(softmaxCase(1, 10_000_000)).dispatches.map(({ workgroups }) => workgroups[0] > 200)).toEqual([
      true,
      false,
      true,
      false,
      true,
    ]);
  });

  it("is shared by sizes of one class", () => {
    const shaders = Array.from(
      { length: 255 },
      (_, i) => wide.recipe(softmaxCase(1000, i + 2, true)).dispatches[0].shader,
    );
    expect(new Set(shaders).size).toBe(6);
  });

  it("has only the functions that it calls", () => {
    const [add] = named(pointwiseCases(), /^add \[1024\]$/);
    expect(wgslOf(add)[0].match(/^fn \w+/gm)).toEqual(["fn main"]);
  });

  it("names the instruction behind each line, in every listing", () => {
    const each = softmaxCase(8, 64);
    const exp = "loop" in each.kernel ? each.kernel.loop.body.findIndex((i) => "fn" in i && i.fn === "exp") : -1;
    const lines = wide
      .recipe(each)
      .listings()
      .map(({ language, text, lineInstructions }) => {
        expect(lineInstructions).toHaveLength(text.split("\n").length);
        return [language, text.split("\n")[lineInstructions.indexOf(exp)]];
      });
    expect(lines).toEqual([
      ["block", expect.stringContaining("tl.exp(")],
      ["triton", expect.stringContaining("tl.exp(")],
      ["wgsl", expect.stringContaining("exponential_x4(")],
    ]);
  });
});

it("writes WGSL that Firefox's compiler takes", () => {
  const { recipe } = tunedAs({ family: "generic", subgroupSizes: undefined });
  const cases = [...scalarCases(), ...pointwiseCases(), ...reductionCases(), ...blockCases()];
  for (const each of cases.filter((one, i) => i % 3 === 0 && canRun(device, one))) {
    for (const { shader } of recipe(each).dispatches) {
      expect.soft(() => translate({ from: "wgsl", to: "wgsl", source: shader.code }), each.name).not.toThrow();
    }
  }
});
