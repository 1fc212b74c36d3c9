/** Triangles and diagonals of matrices. */
import { isFloat, mathType, defaultFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range, wrapDim } from "../core/layout.ts";
import { checkShapeLimits } from "../core/limits.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { full, iota, pad, sizeValue, type Value, where, window } from "./prims/index.ts";
import { checkSizes } from "./creation.ts";
import { mutate } from "./context.ts";
import { defineOp } from "./define.ts";
import { stack } from "./joins.ts";
import * as p from "./parameters.ts";
import { flat, truePositions, unravel } from "./positions.ts";
import { view } from "./views.ts";

/** For each element of a matrix, which diagonal it lies on: 0 is the main one, and those above it are positive. */
export const diagonalNumbers = (rows: Size, columns: Size): Value => iota(columns).sub(iota(rows).unsqueeze(1));

export function checkMatrices(x: Value): void {
  check(x.ndim >= 2, () => `expected at least 2 dimensions, but got shape ${S.show(x.sizes)}`);
}

export function triangle(x: Value, side: "upper" | "lower", diagonal: Size = 0): Value {
  const numbers = diagonalNumbers(x.sizes[x.ndim - 2], x.sizes[x.ndim - 1]);
  return where(numbers[side === "upper" ? "ge" : "le"](sizeValue(diagonal, "int32")), x, 0);
}

function lowerCount(rows: number, columns: number, offset: number): number {
  let count = 0;
  for (let row = 0; row < rows; row++) count += Math.min(Math.max(row + offset + 1, 0), columns);
  return count;
}

for (const [name, side] of [
  ["tril", "lower"],
  ["triu", "upper"],
] as const) {
  defineOp({
    name,
    doc: `Keeps the ${side} triangle of each matrix, and zeroes the rest.`,
    params: { input: p.tensor, diagonal: p.withDefault(p.size, 0) },
    inplace: true,
    decompose: ({ input, diagonal }) => {
      checkMatrices(input);
      return triangle(input, side, diagonal);
    },
  });

  defineOp({
    name: `${name}_indices`,
    doc: `The rows and the columns of the ${side} triangle's elements, as a [2, N] tensor.`,
    params: { row: p.int, col: p.int, offset: p.withDefault(p.int, 0), ...p.factory },
    decompose: ({ row, col, offset, dtype }) => {
      const sizes = checkSizes([row, col]);
      checkShapeLimits([row, Math.max(col, 1)]);
      const count = side === "lower" ? lowerCount(row, col, offset) : lowerCount(col, row, -offset);
      const inside = diagonalNumbers(row, col)[side === "upper" ? "ge" : "le"](offset);
      return stack(unravel(truePositions(inside, count), sizes), 0).to(dtype ?? "int64");
    },
  });
}

defineOp({
  name: "fill_diagonal_",
  doc: "Fills the elements whose indices are all equal. With `wrap`, a tall matrix's diagonal starts over below its end.",
  params: { input: p.tensor, fill_value: p.scalar, wrap: p.flag(false) },
  only: "method",
  decompose: ({ input, fill_value, wrap }) => {
    checkMatrices(input);
    const { sizes, ndim } = input;
    check(ndim === 2 || sizes.every((size) => S.equal(size, sizes[0])), "all dimensions must be of equal length");
    const [rows, ...others] = sizes.map((size, axis) =>
      iota(size).reshape(range(ndim).map((at) => (at === axis ? size : 1))),
    );
    const row = wrap ? rows.rem(sizeValue(S.add(sizes[1], 1), rows.dtype)) : rows;
    const isOnDiagonal = others.map((index) => index.eq(row)).reduce((a, b) => a.and(b));
    return mutate(input, where(isOnDiagonal, fill_value.to(input.dtype), input));
  },
});

function distinctDims(dim1: number, dim2: number, rank: number): [number, number] {
  const [first, second] = [wrapDim(dim1, rank), wrapDim(dim2, rank)];
  check(first !== second, () => `dim1 and dim2 must differ, but got ${dim1} and ${dim2}`);
  return [first, second];
}

/** A view, with the diagonal as its last dimension. */
export function diagonalOf(x: Value, offset = 0, dim1 = -2, dim2 = -1): Value {
  const [first, second] = distinctDims(dim1, dim2, x.ndim);
  const [top, left] = [Math.max(-offset, 0), Math.max(offset, 0)];
  const length = S.max(S.min(S.sub(x.sizes[first], top), S.sub(x.sizes[second], left)), 0);
  const others = range(x.ndim).filter((axis) => axis !== first && axis !== second);
  const sizes = [...others.map((axis) => x.sizes[axis]), length];
  if (S.equal(length, 0)) return x.slice(first, 0, 0).reshape(sizes);
  return window(x, {
    sizes,
    starts: x.sizes.map((_, axis) => (axis === first ? top : axis === second ? left : 0)),
    steps: x.sizes.map((_, axis) => [...others.map((other) => Number(other === axis)), others.includes(axis) ? 0 : 1]),
  });
}

/** `base`, with the last dimension of `x` along one diagonal of its last two. */
function withDiagonal(base: Value, x: Value, offset: number): Value {
  const [rows, columns] = base.sizes.slice(-2);
  const left = S.min(Math.max(offset, 0), columns);
  const spread = pad(x, x.ndim - 1, left, S.sub(S.sub(columns, left), x.sizes[x.ndim - 1]));
  return where(diagonalNumbers(rows, columns).eq(offset), spread.unsqueeze(-2), base);
}

/** Moves the last two dimensions to `first` and `second`. */
function placeMatrixDims(x: Value, first: number, second: number): Value {
  let next = 0;
  return x.permute(range(x.ndim).map((axis) => (axis === first ? x.ndim - 2 : axis === second ? x.ndim - 1 : next++)));
}

export function embedDiagonal(x: Value, offset = 0): Value {
  const side = S.add(x.sizes[x.ndim - 1], Math.abs(offset));
  return withDiagonal(full([side, side], 0, x.dtype), x, offset);
}

const offset = p.withDefault(p.int, 0);
const leadingDims = { offset, dim1: p.withDefault(p.int, 0), dim2: p.withDefault(p.int, 1) };
const lastDims = { offset, dim1: p.withDefault(p.int, -2), dim2: p.withDefault(p.int, -1) };
const diagonal = { doc: "A view of one diagonal, which becomes the last dimension.", ...view };

defineOp({
  name: "diagonal",
  ...diagonal,
  params: { input: p.tensor, ...leadingDims },
  decompose: ({ input, offset, dim1, dim2 }) => diagonalOf(input, offset, dim1, dim2),
});

defineOp({
  name: "linalg.diagonal",
  ...diagonal,
  params: { A: p.tensor, ...lastDims },
  decompose: ({ A, offset, dim1, dim2 }) => diagonalOf(A, offset, dim1, dim2),
});

defineOp({
  name: "diag_embed",
  doc: "Makes matrices whose diagonals hold the last dimension.",
  params: { input: p.tensor, ...lastDims },
  decompose: ({ input, offset, dim1, dim2 }) => {
    const dims = distinctDims(dim1, dim2, input.ndim + 1);
    return placeMatrixDims(embedDiagonal(input, offset), ...dims);
  },
});

defineOp({
  name: "diag",
  doc: "Makes a diagonal matrix of a vector, or copies the diagonal of a matrix.",
  params: { input: p.tensor, diagonal: offset },
  decompose: ({ input, diagonal }) => {
    check(input.ndim === 1 || input.ndim === 2, () => `expected a vector or a matrix, not ${S.show(input.sizes)}`);
    return input.ndim === 1 ? embedDiagonal(input, diagonal) : diagonalOf(input, diagonal);
  },
});

defineOp({
  name: "diagflat",
  doc: "Makes a diagonal matrix of all the elements.",
  params: { input: p.tensor, offset },
  decompose: ({ input, offset }) => embedDiagonal(flat(input), offset),
});

defineOp({
  name: "diagonal_scatter",
  doc: "A copy with `src` in the place of one diagonal.",
  params: { input: p.tensor, src: p.tensor, ...leadingDims },
  decompose: ({ input, src, offset, dim1, dim2 }) => {
    const { sizes } = diagonalOf(input, offset, dim1, dim2);
    check(S.allEqual(src.sizes, sizes), () => `src has shape ${S.show(src.sizes)}, the diagonal ${S.show(sizes)}`);
    const dims = distinctDims(dim1, dim2, input.ndim);
    const moved = input.permute([...range(input.ndim).filter((axis) => !dims.includes(axis)), ...dims]);
    return placeMatrixDims(withDiagonal(moved, src.to(input.dtype), offset), ...dims);
  },
});

defineOp({
  name: "trace",
  doc: "The sum of a matrix's diagonal.",
  params: { input: p.tensor },
  autocast: { cpu: "float32" },
  decompose: ({ input }) => {
    check(input.ndim === 2, () => `expected a matrix, but got shape ${S.show(input.sizes)}`);
    const dtype = isFloat(input.dtype) ? input.dtype : "int64";
    return diagonalOf(input).to(mathType(dtype)).sum().to(dtype);
  },
});

defineOp({
  name: "eye",
  doc: "Makes a matrix with ones on the diagonal and zeros elsewhere.",
  params: { n: p.size, m: p.optional(p.size), ...p.factory },
  decompose: ({ n, m, dtype }) => {
    const [rows, columns] = checkSizes([n, m ?? n]);
    return diagonalNumbers(rows, columns)
      .eq(0)
      .to(dtype ?? defaultFloat());
  },
});
