import type { DType } from "../../engine/core/dtype.ts";
import type { Ref } from "../../engine/ir/loop.ts";
import { integers, type KernelCase, loopCase, type LoopBuilder } from "./builder.ts";

export interface ProductOptions {
  readonly batch?: number;
  /** Whether the left and the right operand are stored transposed. */
  readonly layout?: "nn" | "nt" | "tn" | "tt";
  readonly dtype?: DType;
  /** The right operand is int8, and is widened as it is read. */
  readonly quantized?: boolean;
  readonly offset?: number;
  /** The right operand has no batch axis. */
  readonly shared?: boolean;
  readonly slots?: boolean;
  readonly epilogue?: keyof typeof EPILOGUES;
}

/** `axes` are those of the result: the batch, if any, then the row and the column. */
const EPILOGUES = {
  plain: (loop, product, axes, dtype) => loop.output(dtype, product, loop.over(...axes)),
  transposed: (loop, product, axes, dtype) => loop.output(dtype, product, loop.over(...axes.toReversed())),
  "bias and activation": (loop, product, axes, dtype) => {
    const x = loop.binary("add", product, loop.input(dtype, loop.over(axes[axes.length - 1])));
    loop.output(dtype, x, loop.over(...axes));
    loop.output(dtype, loop.binary("mul", x, loop.unary("tanh", x)), loop.over(...axes));
  },
  accumulating: (loop, product, axes, dtype) => {
    const buffer = loop.kernel.buffer(
      dtype,
      "readwrite",
      axes.reduce((count, axis) => count * loop.shape[axis], 1),
    );
    const scaled = loop.binary("mul", product, loop.input(dtype, loop.over(axes[axes.length - 2])));
    loop.store(buffer, loop.binary("add", loop.load(buffer, loop.over(...axes)), scaled), loop.over(...axes));
  },
} satisfies Record<string, (loop: LoopBuilder, product: Ref, axes: number[], dtype: DType) => void>;

export const toleranceFor = (depth: number): number => 1e-5 * Math.sqrt(depth) + 1e-5;

export function productCase(m: number, n: number, k: number, options: ProductOptions = {}): KernelCase {
  const { batch, layout = "nn", dtype = "float32", offset = 0, quantized, shared, slots, epilogue = "plain" } = options;
  const outer = batch ? [0] : [];
  const [row, column, depth] = [0, 1, 2].map((axis) => axis + outer.length);
  const write = (loop: LoopBuilder): void => {
    const left = layout[0] === "n" ? [row, depth] : [depth, row];
    const right = layout[1] === "n" ? [depth, column] : [column, depth];
    const x = loop.input(dtype, loop.over(...outer, ...left), { offset });
    const stored = loop.input(quantized ? "int8" : dtype, loop.over(...(shared ? [] : outer), ...right), { offset });
    const y = quantized ? loop.cast("f32", stored) : stored;
    EPILOGUES[epilogue](loop, loop.dot(x, y), [...outer, row, column], dtype);
  };
  const traits = [layout, dtype, quantized && "by int8", epilogue, shared && "shared", offset && `offset ${offset}`]
    .filter(Boolean)
    .join(", ");
  const domain = { parallel: batch ? [batch] : [], row: [m], column: [n], reduce: [k] };
  return loopCase(`matmul ${batch ? `${batch} of ` : ""}${m}x${n}x${k}, ${traits}`, domain, write, {
    slots,
    atol: toleranceFor(k),
  });
}

/** A 3 x 3 convolution as an implicit product, with the pixels as its rows or as its columns. */
function convolutionCase(
  channels: number,
  filters: number,
  side: number,
  stride: number,
  pixelsAreRows: boolean,
): KernelCase {
  const out = Math.floor((side - 1) / stride) + 1;
  const [pixels, window] = [
    [2, out, out],
    [channels, 3, 3],
  ];
  const domain = pixelsAreRows
    ? { row: pixels, column: [filters], reduce: window }
    : { row: [filters], column: pixels, reduce: window };
  const [image, y, x, filter] = pixelsAreRows ? [0, 1, 2, 3] : [1, 2, 3, 0];
  const write = (loop: LoopBuilder): void => {
    const strides = (given: Record<number, number>): number[] => loop.shape.map((_, axis) => given[axis] ?? 0);
    const inside = (axis: number, tap: number): Ref =>
      loop.within(loop.index(strides({ [axis]: stride, [tap]: 1 }), { offset: -1 }), side);
    const mask = loop.binary("and", inside(y, 5), inside(x, 6));
    const steps = strides({
      [image]: channels * side * side,
      [y]: stride * side,
      [x]: stride,
      4: side * side,
      5: side,
      6: 1,
    });
    const pixel = loop.load(loop.kernel.buffer("float32", "read", 2 * channels * side * side), steps, {
      offset: -side - 1,
      mask,
    });
    const weight = loop.input("float32", loop.over(filter, 4, 5, 6));
    const product = pixelsAreRows ? loop.dot(pixel, weight) : loop.dot(weight, pixel);
    const biased = loop.binary("add", product, loop.input("float32", loop.over(filter)));
    loop.output("float32", loop.binaryWith("max", biased, 0), loop.over(image, filter, y, x));
  };
  const name = `convolution ${channels} to ${filters} on ${side}x${side}, stride ${stride}, pixels as ${pixelsAreRows ? "rows" : "columns"}`;
  return loopCase(name, domain, write, { slots: stride === 2, atol: toleranceFor(channels * 9) });
}

export function matmulCases(): KernelCase[] {
  const tolerance = { atol: toleranceFor(64) };
  return [
    ...(["nn", "nt", "tn", "tt"] as const).flatMap((layout) => [
      productCase(64, 64, 32, { layout }),
      productCase(33, 67, 19, { layout, slots: true }),
    ]),
    ...[
      [1, 1, 1],
      [2, 3, 4],
      [1, 96, 130],
      [70, 1, 64],
      [1, 1, 3000],
      [40, 24, 1],
      [4, 8, 2050],
      [132, 136, 20],
      [129, 131, 9],
    ].map(([m, n, k], i) => productCase(m, n, k, { slots: i % 2 === 0 })),
    productCase(1, 100, 256, { layout: "nt", epilogue: "bias and activation", slots: true }),
    productCase(16, 20, 24, { offset: 1, slots: true }),
    productCase(17, 12, 20, { batch: 3, slots: true }),
    productCase(16, 32, 8, { batch: 5, shared: true, layout: "nt" }),
    productCase(3, 3, 3, { batch: 200 }),
    ...(["transposed", "bias and activation", "accumulating"] as const).flatMap((epilogue) => [
      productCase(32, 48, 16, { epilogue, layout: "nt" }),
      productCase(19, 35, 21, { epilogue, batch: 2, slots: true }),
    ]),
    ...(["float16", "bfloat16", "float64", "int32", "int64"] as const).map((dtype) =>
      productCase(18, 21, 24, { dtype }),
    ),
    ...[true, false].flatMap((rows) => [convolutionCase(4, 16, 8, 1, rows), convolutionCase(3, 5, 11, 2, rows)]),
    loopCase(
      "a product with no row axis",
      { column: [37], reduce: [50] },
      (loop) => loop.output("float32", loop.dot(loop.input("float32", [0, 1]), loop.input("float32")), [1, 0]),
      tolerance,
    ),
    loopCase(
      "a product with no column axis",
      { row: [37], reduce: [52] },
      (loop) => loop.output("float32", loop.dot(loop.input("float32"), loop.input("float32", [0, 1])), [1, 0]),
      tolerance,
    ),
    loopCase(
      "a product with two batch axes",
      { parallel: [2, 3], row: [9], column: [12], reduce: [8] },
      (loop) => {
        const [x, y] = [loop.over(0, 2, 1, 4), loop.over(0, 3, 1, 4)].map((strides) => loop.input("float32", strides));
        loop.output("float32", loop.dot(x, y), loop.over(0, 1, 2, 3));
      },
      tolerance,
    ),
    // Both loaders give something other than 0 for a zero, which a padded tile must not count.
    loopCase(
      "a product with computing loaders",
      { row: [21], column: [18], reduce: [13] },
      (loop) => {
        const row = loop.bound(loop.input("int64", loop.over(0), { fill: integers(0, 6) }), 7);
        const x = loop.load(loop.kernel.buffer("float32", "read", 7 * 13), [0, 0, 1], {
          dynamic: loop.binaryWith("mul", row, 13),
        });
        const y = loop.binaryWith("add", loop.cast("f32", loop.input("int8", loop.over(1, 2))), 0.5);
        loop.output("float32", loop.dot(loop.unary("cos", x), y), loop.over(0, 1));
      },
      tolerance,
    ),
    loopCase(
      "a product of halves and bytes",
      { row: [150], column: [140], reduce: [72] },
      (loop) => {
        const y = loop.cast("f32", loop.input("int8", loop.over(1, 2), { fill: integers(-128, 127) }));
        loop.output("float32", loop.dot(loop.input("float16", loop.over(0, 2)), y), loop.over(0, 1));
      },
      { atol: 128 * toleranceFor(72) },
    ),
    loopCase(
      "a product with infinities beside a ragged edge",
      { row: [5], column: [7], reduce: [3] },
      (loop) => {
        const x = loop.input("float32", loop.over(0, 2), { fill: (i) => (i === 3 ? Infinity : i === 9 ? NaN : i + 1) });
        loop.output("float32", loop.dot(x, loop.input("float32", loop.over(2, 1))), loop.over(0, 1));
      },
      tolerance,
    ),
  ];
}
