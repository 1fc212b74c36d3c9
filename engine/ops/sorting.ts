/** Sorting, and the statistics that follow from order. */
import { isFloat, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { wrapDim } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { argsort, constant, requiring, positions, scan, sizeValue, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import { gatherAlong } from "./gathers.ts";
import * as p from "./parameters.ts";
import { atLeast1d, flat } from "./positions.ts";
import { positionOf, shareWithNan } from "./reductions.ts";

const lastDim = p.withDefault(p.int, -1);
const returns = ["values", "indices"];
const sortParams = { input: p.tensor, dim: lastDim, descending: p.flag(false), stable: p.flag(false) };

export const sorted = (x: Value, dim: number): Value => gatherAlong(x, dim, argsort(x, dim));

defineOp({
  name: "sort",
  doc: "Sorts along `dim`, always stably, with NaN as the largest value.",
  params: sortParams,
  returns,
  decompose: ({ input, dim, descending }) => {
    const axis = wrapDim(dim, input.ndim);
    const order = argsort(input, axis, descending);
    return [gatherAlong(input, axis, order), order];
  },
});

defineOp({
  name: "argsort",
  doc: "The positions that sort along `dim`.",
  params: sortParams,
  decompose: ({ input, dim, descending }) => argsort(input, wrapDim(dim, input.ndim), descending),
});

defineOp({
  name: "msort",
  doc: "Sorts along the first dimension.",
  params: { input: p.tensor },
  decompose: ({ input }) => sorted(input, 0),
});

defineOp({
  name: "topk",
  doc: "The `k` largest or smallest values along `dim`, in order, and their positions.",
  params: { input: p.tensor, k: p.size, dim: lastDim, largest: p.flag(true), sorted: p.flag(true) },
  returns,
  decompose: ({ input, k, dim, largest }) => {
    const [axis, x] = [wrapDim(dim, input.ndim), atLeast1d(input)];
    check(
      S.atMost(0, k) && S.atMost(k, x.sizes[axis]),
      () => `k = ${S.hint(k)} is out of range for dimension ${axis} of shape ${S.show(input.sizes)}`,
    );
    // One winner needs no sort.
    const isMaximum = k === 1 && largest && x.dtype !== "bool";
    let order = isMaximum ? positionOf(x, x.amax([axis], true), axis) : argsort(x, axis, largest).slice(axis, 0, k);
    if (input.ndim === 0) order = constant(0, "int64");
    return [gatherAlong(input, axis, order), order];
  },
});

/** The element, and its position, that has the rank which `rankOf` picks in each row along `dim`. */
function ranked(input: Value, dim: number, keepdim: boolean, rankOf: (x: Value, axis: number) => Value): Value[] {
  const [axis, x] = [wrapDim(dim, input.ndim), atLeast1d(input)];
  check(!S.equal(x.sizes[axis], 0), () => `cannot reduce dimension ${axis}, which has size 0`);
  const position = gatherAlong(argsort(x, axis), axis, rankOf(x, axis).expand(x.sizes.with(axis, 1)));
  const results = [gatherAlong(x, axis, position), position];
  return keepdim && input.ndim > 0 ? results : results.map((result) => result.squeeze([axis]));
}

const reduceLast = { dim: lastDim, keepdim: p.flag(false) };

defineOp({
  name: "kthvalue",
  doc: "The `k`th smallest value along `dim`, counting from 1, and its position.",
  params: { input: p.tensor, k: p.size, ...reduceLast },
  returns,
  decompose: ({ input, k, dim, keepdim }) =>
    ranked(input, dim, keepdim, (x, axis) => {
      check(
        S.less(0, k) && S.atMost(k, x.sizes[axis]),
        () => `k = ${S.hint(k)} is out of range for dimension ${axis} of shape ${S.show(input.sizes)}`,
      );
      return sizeValue(S.sub(k, 1), "int32");
    }),
});

defineOp({
  name: "mode",
  doc: "The most frequent value along `dim`, the smallest if several are, and its last position.",
  params: { input: p.tensor, ...reduceLast },
  returns,
  decompose: ({ input, dim, keepdim }) =>
    ranked(input, dim, keepdim, (x, axis) => {
      const values = sorted(x.detach(), axis);
      const here = positions(x.sizes, axis).expand(x.sizes);
      const previous = gatherAlong(values, axis, here.sub(1).maximum(0));
      const runLength = here.sub(scan(where(values.ne(previous), here, 0), axis, "max"));
      return positionOf(runLength, runLength.amax([axis], true), axis);
    }),
});

const countNumbers = (x: Value, axis: number): Value => x.eq(x).to("int32").sum([axis], true);

for (const [name, doc] of [
  ["median", "The lower median, along `dim` with its position, or of all elements."],
  ["nanmedian", "Like `median`, but leaves out NaN."],
] as const) {
  const middle = (x: Value, axis: number): Value => {
    const length = sizeValue(x.sizes[axis], "int32");
    if (!isFloat(x.dtype)) return length.sub(1).div(2);
    // NaNs sort last, so the first of them has the rank `count`.
    const count = countNumbers(x, axis);
    return name === "median" ? where(count.lt(length), count, length.sub(1).div(2)) : count.sub(1).div(2);
  };
  defineOp({
    name,
    doc,
    params: { input: p.tensor },
    decompose: ({ input }) => {
      if (input.isEmpty) return input.sum().add(constant(NaN, input.dtype));
      const [value] = ranked(flat(input).detach(), 0, false, middle);
      return isFloat(input.dtype) ? shareWithNan([input, value]) : value;
    },
  });
  defineOp({
    name,
    doc,
    params: { input: p.tensor, dim: p.int, keepdim: p.flag(false) },
    returns,
    decompose: ({ input, dim, keepdim }) => ranked(input, dim, keepdim, middle),
  });
}

const interpolations = p.choice("linear", "lower", "higher", "midpoint", "nearest");
type Interpolation = NonNullable<(typeof interpolations)["received"]>;

/** `rows` is sorted along its last dimension, and `ranks` may have fractions. */
function valuesAtRanks(rows: Value, ranks: Value, interpolation: Interpolation): Value {
  const at = (rank: Value): Value => gatherAlong(rows, rows.ndim - 1, rank.to("int32"));
  if (interpolation === "lower") return at(ranks);
  if (interpolation === "higher") return at(ranks.ceil());
  if (interpolation === "nearest") return at(ranks.round());
  const [below, above] = [at(ranks), at(ranks.ceil())];
  const weight = interpolation === "midpoint" ? constant(0.5, rows.dtype) : ranks.sub(ranks.floor());
  const gap = above.sub(below);
  return where(weight.lt(0.5), below.add(gap.mul(weight)), above.sub(gap.mul(weight.rsub(1))));
}

for (const [name, doc] of [
  ["quantile", "The `q`th quantiles along `dim`, or of all elements."],
  ["nanquantile", "Like `quantile`, but leaves out NaN."],
] as const) {
  const decompose = (input: Value, q: Value, dim: number | null, keepdim: boolean, how: Interpolation): Value => {
    check(isFloat(input.dtype), () => `expected a floating point tensor, but got ${input.dtype}`);
    check(!input.isEmpty, "the tensor has no elements");
    check(q.ndim <= 1, () => `q must be a number or a vector, but has shape ${S.show(q.sizes)}`);
    const axis = dim === null ? null : wrapDim(dim, input.ndim);
    const x = (axis === null ? flat(input) : atLeast1d(input).movedim(axis, -1)).to(mathType(input.dtype));
    const [last, top] = [x.ndim - 1, sizeValue(S.sub(x.sizes[x.ndim - 1], 1), x.dtype)];
    const highest = countNumbers(x, last).sub(1).to(x.dtype);
    const fractions = flat(q.to(x.dtype));
    const ranks =
      name === "quantile" ? where(highest.lt(top), top, fractions.mul(top)) : fractions.mul(highest.maximum(0));
    const checked = requiring(ranks, fractions.ge(0).and(fractions.le(1)), "fraction");
    const result = valuesAtRanks(sorted(x, last), checked, how).movedim(-1, 0);
    const kept = input.sizes.flatMap((size, each) => (axis !== null && each !== axis ? [size] : keepdim ? [1] : []));
    return result.reshape([...q.sizes, ...kept]).to(input.dtype);
  };
  const rest = {
    dim: p.optional(p.int),
    keepdim: p.flag(false),
    interpolation: p.withDefault(interpolations, "linear"),
  };
  defineOp({
    name,
    doc,
    params: { input: p.tensor, q: p.tensor, ...rest },
    decompose: ({ input, q, dim, keepdim, interpolation }) => decompose(input, q, dim, keepdim, interpolation),
  });
  defineOp({
    name,
    doc,
    params: { input: p.tensor, q: p.float, ...rest },
    decompose: ({ input, q, dim, keepdim, interpolation }) => {
      check(q >= 0 && q <= 1, () => `q must lie in [0, 1], but is ${q}`);
      return decompose(input, constant(q, mathType(input.dtype)), dim, keepdim, interpolation);
    },
  });
}
