/** Norms of matrices. */
import { check } from "../../core/errors.ts";
import { range, wrapDims } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { type Value, where } from "../prims/index.ts";
import { defineOp } from "../define.ts";
import { checkMatrices } from "../diagonals.ts";
import { vectorNorm } from "../distances.ts";
import * as p from "../parameters.ts";
import { invert, singularity } from "./elimination.ts";
import { checkSquare, matrixDims, numerical } from "./matrices.ts";
import { nuclearNorm, singularValues, spectralNorm } from "./singular-values.ts";

type Order = number | "fro" | "nuc";
const order = p.literal<Order>('number | "fro" | "nuc"');

const smallestSingularValue = (a: Value): Value =>
  singularValues(a)
    .amin([a.ndim - 2], true)
    .unsqueeze(-1);

/** Over the last two dimensions, which are kept. */
export function normOfMatrices(a: Value, ord: Order): Value {
  const [rowDim, columnDim] = matrixDims(a);
  if (ord === "fro") return vectorNorm(a, 2, [rowDim, columnDim], true);
  if (ord === "nuc") return nuclearNorm(a);
  check(
    typeof ord === "number" && [1, 2, Infinity].includes(Math.abs(ord)),
    () => `a matrix norm's order must be "fro", "nuc", ±1, ±2 or ±Infinity, but is ${String(ord)}`,
  );
  if (Math.abs(ord) === 2) return ord > 0 ? spectralNorm(a) : smallestSingularValue(a);
  const [summed, compared] = Math.abs(ord) === 1 ? [rowDim, columnDim] : [columnDim, rowDim];
  const sums = a.abs().sum([summed], true);
  if (ord > 0 && S.equal(a.sizes[compared], 0)) return sums.sum([compared], true);
  return sums[ord > 0 ? "amax" : "amin"]([compared], true);
}

function matrixNorm(x: Value, ord: Order, dim: readonly number[], keepdim: boolean): Value {
  checkMatrices(x);
  check(dim.length === 2, () => `a matrix norm needs 2 dimensions, but got ${S.show(dim)}`);
  const dims = wrapDims(dim, x.ndim);
  const norms = normOfMatrices(x.permute([...range(x.ndim).filter((axis) => !dims.includes(axis)), ...dims]), ord);
  return norms.reshape(x.sizes.flatMap((size, axis) => (!dims.includes(axis) ? [size] : keepdim ? [1] : [])));
}

const closing = { keepdim: p.flag(false), dtype: p.optional(p.dtype) };

defineOp({
  name: "linalg.matrix_norm",
  doc: "The norm of order `ord` of each matrix.",
  params: { A: p.tensor, ord: p.withDefault(order, "fro"), dim: p.withDefault(p.ints, [-2, -1]), ...closing },
  ...numerical,
  autocast: { gpu: "float32" },
  decompose: ({ A, ord, dim, keepdim }) => matrixNorm(A, ord, dim, keepdim),
});

defineOp({
  name: "linalg.norm",
  doc: "A vector norm over one dimension, or a matrix norm over two.",
  params: { A: p.tensor, ord: p.optional(order), dim: p.optional(p.ints), ...closing },
  ...numerical,
  autocast: { gpu: "float32" },
  decompose: ({ A, ord, dim, keepdim }) => {
    const dims = dim ? wrapDims(dim, A.ndim) : range(A.ndim);
    check(
      (ord === null && !dim) || dims.length === 1 || dims.length === 2,
      () => `needs 1 or 2 dimensions to reduce, but got ${dims.length} of shape ${S.show(A.sizes)}`,
    );
    if (ord === null) return vectorNorm(A, 2, dims, keepdim);
    return typeof ord === "number" && dims.length === 1
      ? vectorNorm(A, ord, dims, keepdim)
      : matrixNorm(A, ord, dims, keepdim);
  },
});

defineOp({
  name: "norm",
  doc: "The sum of the singular values.",
  params: { input: p.tensor, p: p.choice("nuc"), dim: p.optional(p.ints), ...closing },
  ...numerical,
  autocast: { gpu: "float32" },
  decompose: ({ input, dim, keepdim }) => matrixNorm(input, "nuc", dim ?? range(input.ndim), keepdim),
});

defineOp({
  name: "linalg.cond",
  doc: "The condition number of each matrix in the norm of order `p`.",
  params: { A: p.tensor, p: p.withDefault(order, 2) },
  ...numerical,
  decompose: ({ A, p: ord }) => {
    checkMatrices(A);
    const dims = matrixDims(A);
    if (A.isEmpty) return A.sum(dims);
    if (ord === 2 || ord === -2) {
      const values = singularValues(A);
      const [largest, smallest] = [values.amax([dims[0]]), values.amin([dims[0]])];
      return ord === 2 ? largest.div(smallest) : smallest.div(largest);
    }
    checkSquare(A);
    const product = normOfMatrices(A, ord).mul(normOfMatrices(invert(A), ord));
    return where(singularity(A).eq(0), product.squeeze(dims), Infinity);
  },
});
