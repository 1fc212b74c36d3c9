import type { DType } from "../../engine/core/dtype.ts";
import { type Fill, integers, type KernelCase, loopCase, type LoopBuilder, uniform } from "./builder.ts";

function softmax(loop: LoopBuilder, dtype: DType, strides: number[], fill: Fill = uniform(-8, 8)): void {
  const x = loop.input(dtype, strides, { fill });
  const exponential = loop.unary("exp", loop.binary("sub", x, loop.reduce("max", x)));
  loop.output(dtype, loop.binary("div", exponential, loop.reduce("sum", exponential)), strides);
}

function layerNorm(loop: LoopBuilder): void {
  const x = loop.input("float32", undefined, { fill: uniform(3, 7) });
  const mean = loop.binaryWith("div", loop.reduce("sum", x), loop.shape[1]);
  const centred = loop.binary("sub", x, mean);
  const variance = loop.binaryWith("div", loop.reduce("sum", loop.binary("mul", centred, centred)), loop.shape[1]);
  const scale = loop.unary("rsqrt", loop.binary("add", variance, loop.scalar("f32", 1e-5)));
  const weighted = loop.binary("mul", loop.binary("mul", centred, scale), loop.input("float32", [0, 1]));
  loop.output("float32", loop.binary("add", weighted, loop.input("float32", [0, 1])));
  for (const statistic of [mean, scale]) loop.output("float32", statistic, [1, 0]);
}

function crossEntropy(loop: LoopBuilder): void {
  const [rows, classes] = loop.shape;
  const logits = loop.kernel.buffer("float32", "read", rows * classes);
  const x = loop.load(logits);
  const top = loop.reduce("max", x);
  const total = loop.unary("log", loop.reduce("sum", loop.unary("exp", loop.binary("sub", x, top))));
  const dynamic = loop.bound(loop.input("int64", [1, 0], { fill: integers(0, classes - 1) }), classes);
  const picked = loop.load(logits, [classes, 0], { dynamic });
  loop.output("float32", loop.binary("sub", loop.binary("add", top, total), picked), [1, 0]);
}

function argmax(loop: LoopBuilder): void {
  const x = loop.input("float32", undefined, { fill: integers(-40, 40) });
  const isTop = loop.binary("eq", x, loop.reduce("max", x));
  const first = loop.reduce("min", loop.select(isTop, loop.index([0, 1]), loop.constant("i32", 2 ** 31 - 1)));
  loop.output("int64", loop.cast("i64", first), [1, 0]);
}

function normalizeInPlace(loop: LoopBuilder): void {
  const buffer = loop.kernel.buffer("float32", "readwrite", loop.shape[0] * loop.shape[1], uniform(0.5, 2));
  const x = loop.load(buffer);
  loop.store(buffer, loop.binary("div", x, loop.reduce("sum", x)));
}

function combinerCases(dtype: DType, rows: number, length: number, columnMajor: boolean): KernelCase {
  const write = (loop: LoopBuilder): void => {
    const strides = columnMajor ? loop.over(1, 0) : loop.over(0, 1);
    const x = loop.input(dtype, strides);
    for (const combiner of ["sum", "min", "max"] as const) loop.output(dtype, loop.reduce(combiner, x), [1, 0]);
    const factor = loop.input(dtype, strides, {
      fill: (_, random) => (random.chance(4 / length) ? 2 : random.pick([1, -1])),
    });
    loop.output(dtype, loop.reduce("prod", factor), [1, 0]);
  };
  const name = `every combiner on ${dtype} ${columnMajor ? "columns" : "rows"} ${rows}x${length}`;
  return loopCase(name, { parallel: [rows], reduce: [length] }, write, { atol: 1e-5 * Math.sqrt(length), slots: true });
}

export function reductionCases(): KernelCase[] {
  const shapes = [
    [1, 1],
    [5, 3],
    [64, 8],
    [9, 64],
    [7, 101],
    [4, 768],
    [3, 1025],
    [2, 9000],
  ];
  const programs = { layerNorm, crossEntropy, argmax, normalizeInPlace };
  return [
    ...shapes.flatMap(([rows, length], i) => {
      const [domain, size] = [{ parallel: [rows], reduce: [length] }, `${rows}x${length}`];
      return [
        loopCase(`softmax ${size}`, domain, (loop) => softmax(loop, "float32", loop.over(0, 1)), {
          slots: i % 2 === 0,
        }),
        ...Object.entries(programs).map(([name, write]) =>
          loopCase(`${name} ${size}`, domain, write, { slots: i % 2 === 1, atol: 3e-5 }),
        ),
        combinerCases("float32", rows, length, false),
      ];
    }),
    ...[
      [4, 5],
      [64, 300],
      [37, 1030],
      [3, 20_000],
    ].map(([rows, length]) => combinerCases("float32", rows, length, true)),
    ...(["int32", "int64", "float64", "float16", "bfloat16", "int16"] as const).flatMap((dtype) =>
      [false, true].map((columnMajor) => combinerCases(dtype, 12, 133, columnMajor)),
    ),
    loopCase("softmax of columns", { parallel: [20], reduce: [33] }, (loop) =>
      softmax(loop, "float32", loop.over(1, 0)),
    ),
    loopCase("softmax of float16", { parallel: [6], reduce: [51] }, (loop) =>
      softmax(loop, "float16", loop.over(0, 1)),
    ),
    loopCase("softmax with hidden entries", { parallel: [3], reduce: [4] }, (loop) =>
      softmax(loop, "float32", [4, 1], [1, -Infinity, 900, 899, ...Array<number>(4).fill(-Infinity), NaN, 1, 2, 3]),
    ),
    loopCase("NaN and infinities through combiners", { parallel: [4], reduce: [70] }, (loop) => {
      const planted: Record<number, number> = { 0: NaN, 139: NaN, 150: Infinity };
      const x = loop.input("float32", undefined, { fill: (i) => planted[i] ?? (i >= 210 ? -Infinity : (i % 7) - 9) });
      for (const combiner of ["sum", "min", "max"] as const) loop.output("float32", loop.reduce(combiner, x), [1, 0]);
    }),
    // One running total would be off by a part in a thousand.
    loopCase(
      "a long sum",
      { reduce: [400_003] },
      (loop) => loop.output("float32", loop.reduce("sum", loop.input("float32", [1], { fill: [0.1] })), [0]),
      { slots: true },
    ),
    loopCase("a long reduction of two sweeps", { reduce: [66_000] }, (loop) => softmax(loop, "float32", [1]), {
      atol: 1e-10,
    }),
    loopCase("batch statistics", { parallel: [6], reduce: [5, 28] }, (loop) => {
      const x = loop.input("float32", loop.over(1, 0, 2));
      const centred = loop.binary("sub", x, loop.binaryWith("div", loop.reduce("sum", x), 140));
      loop.output("float32", centred, loop.over(1, 0, 2));
      loop.output("float32", loop.reduce("sum", loop.binary("mul", centred, centred)), loop.over(0));
    }),
    loopCase(
      "a sum over the middle axis",
      { parallel: [3, 24], reduce: [17] },
      (loop) => loop.output("float32", loop.reduce("sum", loop.input("float32", loop.over(0, 2, 1))), loop.over(0, 1)),
      { atol: 1e-5 },
    ),
    loopCase("a sum of a value that does not vary", { parallel: [5], reduce: [19] }, (loop) =>
      loop.output("float32", loop.reduce("sum", loop.input("float32", [1, 0])), [1, 0]),
    ),
    loopCase("any, with a store before the sweep ends", { parallel: [11], reduce: [6] }, (loop) => {
      const positive = loop.binaryWith("lt", loop.input("float32"), -1.5);
      loop.output("bool", positive);
      loop.output("bool", loop.cast("bool", loop.reduce("max", loop.cast("i32", positive))), [1, 0]);
    }),
    loopCase("padded max pooling", { parallel: [2, 5, 5], reduce: [3, 3] }, (loop) => {
      const [y, x] = [
        [0, 2, 0, 1, 0],
        [0, 0, 2, 0, 1],
      ].map((strides) => loop.within(loop.index(strides, { offset: -1 }), 9));
      const mask = loop.binary("and", y, x);
      const pixel = loop.load(loop.kernel.buffer("float32", "read", 162), [81, 18, 2, 9, 1], { offset: -10, mask });
      loop.output(
        "float32",
        loop.reduce("max", loop.select(mask, pixel, loop.constant("f32", -Infinity))),
        loop.over(0, 1, 2),
      );
    }),
  ];
}
