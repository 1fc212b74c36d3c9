/** Products that only a GPU is given: several in one kernel, and those with sums over an operand or over their results. */
import type { DType } from "../../engine/core/dtype.ts";
import { type KernelCase, KernelBuilder } from "./builder.ts";
import { type ProductOptions, toleranceFor } from "./matmul-cases.ts";

export interface Member extends Pick<ProductOptions, "batch" | "layout"> {
  readonly rows: number;
  readonly columns: number;
  /** The operand that is also added up, into a tensor that holds an earlier total. */
  readonly total?: "left" | "right";
}

export function bundleCase(members: readonly Member[], depth: number, dtype: DType, slots = false): KernelCase {
  const kernel = new KernelBuilder({ slots });
  for (const { batch, rows, columns, layout = "nn", total } of members) {
    const outer = batch ? [0] : [];
    const [row, column, k] = [0, 1, 2].map((axis) => axis + outer.length);
    const loop = kernel.loop({ parallel: batch ? [batch] : [], row: [rows], column: [columns], reduce: [depth] });
    const x = loop.input(dtype, loop.over(...outer, ...(layout[0] === "n" ? [row, k] : [k, row])));
    const y = loop.input(dtype, loop.over(...outer, ...(layout[1] === "n" ? [k, column] : [column, k])));
    if (total) {
      const strides = loop.over(...outer, total === "left" ? row : column);
      const buffer = kernel.buffer("float32", "readwrite", (batch ?? 1) * (total === "left" ? rows : columns));
      const sum = loop.reduce("sum", total === "left" ? x : y);
      loop.store(buffer, loop.binary("add", sum, loop.load(buffer, strides)), strides);
    }
    loop.output(dtype, loop.dot(x, y), loop.over(...outer, row, column));
  }
  const names = members.map((member) => Object.values(member).join(" ")).join("; ");
  return kernel.finish(`products of depth ${depth}, ${dtype}: ${names}`, { atol: toleranceFor(depth) });
}

/** A product with the mean and the variance of each row or column. The mean is far from zero, where sums of squares cancel. */
export function momentsCase(
  [batch, rows, columns, depth]: readonly number[],
  side: "row" | "column",
  dtype: DType,
  slots = false,
): KernelCase {
  const kernel = new KernelBuilder({ slots });
  const loop = kernel.loop({ parallel: [batch], row: [rows], column: [columns], reduce: [depth] });
  const product = loop.dot(loop.input(dtype, loop.over(0, 1, 3)), loop.input(dtype, loop.over(0, 2, 3)));
  loop.output(dtype, product, loop.over(0, 1, 2));
  const [channel, count] = side === "row" ? [loop.over(0, 1), columns] : [loop.over(0, 2), rows];
  const shifted = loop.binaryWith("add", product, 2000);
  for (const order of [1, 2])
    loop.output("float32", loop.binaryWith("div", loop.moment(order, shifted, channel), count), channel);
  const name = `moments of each ${side} of ${batch} products of ${rows}x${columns}x${depth}, ${dtype}`;
  return kernel.finish(name, { atol: toleranceFor(depth), rtol: 1e-4 });
}

/** A layer norm of one vector, or with no `centred` an RMS norm, in front of each of several matrices. */
function normCase(
  depth: number,
  widths: readonly number[],
  layout: "n" | "t",
  dtype: DType,
  centred: boolean,
  gated = false,
): KernelCase {
  const kernel = new KernelBuilder();
  const vector = kernel.buffer(dtype, "read", depth);
  for (const columns of widths) {
    const loop = kernel.loop({ column: [columns], reduce: [depth] });
    const meanOf = (x: number): number => loop.binaryWith("div", loop.reduce("sum", x), depth);
    const given = loop.load(vector, loop.over(1));
    const x = centred ? loop.binary("sub", given, meanOf(given)) : given;
    const scale = loop.unary("rsqrt", loop.binaryWith("add", meanOf(loop.binary("mul", x, x)), 1e-5));
    const normal = loop.binary("mul", loop.binary("mul", x, scale), loop.input(dtype, loop.over(1)));
    const product = (): number =>
      loop.dot(normal, loop.input(dtype, layout === "n" ? loop.over(1, 0) : loop.over(0, 1)));
    loop.output(dtype, gated ? loop.binary("sub", loop.unary("tanh", product()), product()) : product(), loop.over(0));
  }
  const name = `${centred ? "layer" : "RMS"} norm of ${depth} into ${widths.join(" and ")} columns, ${layout}, ${dtype}${gated ? ", twins" : ""}`;
  return kernel.finish(name, { atol: toleranceFor(depth) });
}

export const joinedProductCases = (): KernelCase[] => [
  bundleCase(
    [
      { rows: 37, columns: 70, layout: "nt" },
      { rows: 37, columns: 18, layout: "nt" },
    ],
    45,
    "float32",
  ),
  bundleCase([{ rows: 40, columns: 72, layout: "tn", total: "left" }], 52, "float16", true),
  bundleCase([{ batch: 2, rows: 70, columns: 19, layout: "nt", total: "right" }], 21, "float32"),
  bundleCase(
    [
      { rows: 17, columns: 20, layout: "tn", total: "left" },
      { rows: 16, columns: 33, total: "right" },
    ],
    1100,
    "float32",
  ),
  // More buffers than a shader can bind.
  bundleCase(
    [17, 18, 19, 20].map((rows) => ({ rows, columns: 16, total: "left" as const })),
    8,
    "float32",
  ),
  bundleCase(
    [
      { rows: 1, columns: 90, layout: "nt" },
      { rows: 1, columns: 30 },
      { rows: 24, columns: 24 },
    ],
    64,
    "float32",
  ),
  momentsCase([2, 37, 70, 9], "row", "float32"),
  momentsCase([1, 600, 20, 8], "column", "float16", true),
  momentsCase([1, 17, 18, 1100], "column", "float32"),
  momentsCase([1, 19, 30, 1100], "row", "float32", true),
  normCase(1100, [40], "t", "float32", false),
  normCase(72, [48, 9, 9], "t", "float16", false),
  normCase(20, [7], "t", "float32", true),
  normCase(300, [132], "n", "float32", true),
  normCase(136, [1030], "t", "float16", false, true),
  normCase(36, [19], "n", "float32", true, true),
];
