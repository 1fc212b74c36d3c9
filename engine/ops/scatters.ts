/** Writing at positions that a tensor holds. */
import { type DType, isFloat, rangeOf } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { wrapDim } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import type { Combiner } from "../ir/loop.ts";
import {
  type Addressing,
  along,
  full,
  fullLike,
  scatter,
  selecting,
  updateSlice,
  type Value,
  where,
  wordType,
} from "./prims/index.ts";
import { floorDivide, scaled, trueDivide, unitScalar } from "./arithmetic.ts";
import { defineOp } from "./define.ts";
import { checkIndexFits, checkIndexList } from "./gathers.ts";
import * as p from "./parameters.ts";
import { atLeast1d, flat, trailing, wrapIndex } from "./positions.ts";
import { existingDim, resolveSlice } from "./views.ts";

const COMBINERS = { sum: "sum", mean: "sum", prod: "prod", amax: "max", amin: "min" } as const;
export type Reduction = keyof typeof COMBINERS;

export function identityOf(combiner: Combiner, dtype: DType): number {
  if (combiner === "sum" || combiner === "prod") return combiner === "sum" ? 0 : 1;
  return (isFloat(dtype) ? [-Infinity, Infinity] : rangeOf(dtype))[combiner === "max" ? 0 : 1];
}

/** How many updates reach each element of `base`, in a shape that broadcasts to it. */
function countUpdates(base: Value, addressing: Addressing, updates: Value): Value {
  // Along an axis that no index varies with, every position gets the same count.
  const isUniform = (axis: number): boolean =>
    addressing.every((entry, dim) =>
      typeof entry === "number"
        ? entry !== axis || base.sizes[dim] === updates.sizes[axis]
        : (entry.sizes[axis - updates.ndim + entry.ndim] ?? 1) === 1,
    ) && addressing.includes(axis);
  const sizes = addressing.map((entry, dim) => (typeof entry === "number" && isUniform(entry) ? 1 : base.sizes[dim]));
  const marks = updates.sizes.map((size, axis) => (isUniform(axis) ? 1 : size));
  return scatter(full(sizes, 0, "int32"), addressing, full(marks, 1, "int32"), "sum");
}

/** Without `includeSelf`, an element that gets updates forgets its old value. */
export function scatterReduce(
  base: Value,
  addressing: Addressing,
  updates: Value,
  reduction: Reduction,
  includeSelf: boolean,
): Value {
  const combiner = COMBINERS[reduction];
  if (updates.isEmpty || (includeSelf && reduction !== "mean")) return scatter(base, addressing, updates, combiner);
  const count = countUpdates(base, addressing, updates);
  const start = includeSelf ? base : where(count.gt(0), fullLike(base, identityOf(combiner, base.dtype)), base);
  if (reduction !== "mean") return scatter(start, addressing, updates, combiner);
  check(base.dtype !== "bool", "the mean is not defined for bool tensors");
  const total = scatter(start.to(wordType(base.dtype)), addressing, updates, combiner);
  const divisor = (includeSelf ? count.add(1) : count.maximum(1)).to(total.dtype);
  return (isFloat(base.dtype) ? trueDivide : floorDivide)({ input: total, other: divisor }).to(base.dtype);
}

export function checkSameType(input: Value, source: Value, name: string): void {
  check(
    input.dtype === source.dtype,
    () => `input and ${name} must have one dtype, but are ${input.dtype} and ${source.dtype}`,
  );
}

type Write = (base: Value, addressing: Addressing, updates: Value) => Value;

/** Undoes an `expand` that the graph can see, so that what does not vary is counted once. */
const unexpanded = (index: Value): Value => (index.node.op === "expand" ? index.node.inputs[0] : index);

function writeAlong(input: Value, dim: number, index: Value, src: Value, write: Write): Value {
  const axis = wrapDim(dim, input.ndim);
  if (!src.weak) checkSameType(input, src, "src");
  const [base, at] = [input, index].map(atLeast1d);
  let updates = src.weak ? src.to(input.dtype).expand(at.sizes) : atLeast1d(src);
  if (index.isEmpty) return scatter(input, [], flat(updates).slice(0, 0, 0));
  checkIndexFits(at, base, "input", axis);
  checkIndexFits(at, updates, "src");
  at.sizes.forEach((size, each) => (updates = updates.slice(each, 0, size)));
  return write(base, along(at, axis).with(axis, unexpanded(at)), updates).reshape(input.sizes);
}

const target = { input: p.tensor, dim: p.int, index: p.index };
const writes = { inplace: true, keepsOrder: true } as const;

const scatterOp = { name: "scatter", doc: "Writes each value at the position along `dim` that `index` gives." };
const legacyReduce = p.optional(p.choice("add", "multiply"));
const legacyWrite =
  (reduce: "add" | "multiply" | null): Write =>
  (...args) =>
    scatter(...args, reduce === null ? undefined : reduce === "add" ? "sum" : "prod");

defineOp({
  ...scatterOp,
  ...writes,
  params: { ...target, src: p.tensor, reduce: legacyReduce },
  decompose: ({ input, dim, index, src, reduce }) => writeAlong(input, dim, index, src, legacyWrite(reduce)),
});

defineOp({
  ...scatterOp,
  ...writes,
  params: { ...target, value: p.scalar, reduce: legacyReduce },
  decompose: ({ input, dim, index, value, reduce }) => writeAlong(input, dim, index, value, legacyWrite(reduce)),
});

defineOp({
  name: "scatter_add",
  doc: "Adds each element of `src` at the position along `dim` that `index` gives.",
  params: { ...target, src: p.tensor },
  ...writes,
  autocast: "widest",
  decompose: ({ input, dim, index, src }) => writeAlong(input, dim, index, src, legacyWrite("add")),
});

defineOp({
  name: "scatter_reduce",
  doc: "Reduces the elements of `src` into the positions along `dim` that `index` gives.",
  params: {
    ...target,
    src: p.tensor,
    reduce: p.choice("sum", "prod", "mean", "amax", "amin", "max", "min"),
    include_self: p.flag(true),
  },
  ...writes,
  decompose: ({ input, dim, index, src, reduce, include_self }) => {
    const reduction = reduce === "max" ? "amax" : reduce === "min" ? "amin" : reduce;
    return writeAlong(input, dim, index, src, (...args) => scatterReduce(...args, reduction, include_self));
  },
});

function writeSlices(input: Value, dim: number, index: Value, source: Value, write: Write): Value {
  checkIndexList(index);
  checkSameType(input, source, "source");
  const [axis, base] = [wrapDim(dim, input.ndim), atLeast1d(input)];
  const sizes = base.sizes.with(axis, index.numel);
  check(
    S.allEqual(atLeast1d(source).sizes, sizes),
    () => `source must have shape ${S.show(sizes)} to fit input and index, but has ${S.show(source.sizes)}`,
  );
  return write(base, selecting(index, axis, base.ndim), atLeast1d(source)).reshape(input.sizes);
}

defineOp({
  name: "index_add",
  doc: "Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists.",
  params: { ...target, source: p.tensor, alpha: unitScalar },
  ...writes,
  decompose: ({ input, dim, index, source, alpha }) =>
    writeSlices(input, dim, index, source, (base, addressing, updates) =>
      scatter(base, addressing, scaled(updates, alpha.to(input.dtype)), "sum"),
    ),
});

defineOp({
  name: "index_copy",
  doc: "Writes the slices of `source` over the slices along `dim` that `index` lists.",
  params: { ...target, source: p.tensor },
  ...writes,
  decompose: ({ input, dim, index, source }) => writeSlices(input, dim, index, source, scatter),
});

defineOp({
  name: "index_reduce",
  doc: "Reduces the slices of `source` into the slices along `dim` that `index` lists.",
  params: { ...target, source: p.tensor, reduce: p.choice("prod", "mean", "amax", "amin"), include_self: p.flag(true) },
  ...writes,
  decompose: ({ input, dim, index, source, reduce, include_self }) =>
    writeSlices(input, dim, index, source, (...args) => scatterReduce(...args, reduce, include_self)),
});

defineOp({
  name: "index_fill",
  doc: "Fills the slices along `dim` that `index` lists.",
  params: { ...target, value: p.operand },
  ...writes,
  decompose: ({ input, dim, index, value }) => {
    checkIndexList(index);
    check(value.ndim === 0, () => `value must be a number or a 0-dim tensor, but has shape ${S.show(value.sizes)}`);
    const [axis, base] = [wrapDim(dim, input.ndim), atLeast1d(input)];
    const at = wrapIndex(flat(index), base.sizes[axis]);
    // Through a mask, a slice that is listed twice counts once in the gradient of `value`.
    const listed = scatter(full([base.sizes[axis]], 0, "int32"), [at], full(at.sizes, 1, "int32"));
    return where(trailing(listed, base.ndim - axis - 1), value.to(input.dtype), base).reshape(input.sizes);
  },
});

defineOp({
  name: "put",
  doc: "Writes or adds elements at their row-major positions.",
  params: { input: p.tensor, index: p.index, source: p.tensor, accumulate: p.flag(false) },
  ...writes,
  decompose: ({ input, index, source, accumulate }) => {
    checkSameType(input, source, "source");
    check(
      S.equal(index.numel, source.numel),
      () => `index ${S.show(index.sizes)} and source ${S.show(source.sizes)} must have as many elements`,
    );
    const at = wrapIndex(flat(index), input.numel);
    return scatter(flat(input), [at], flat(source), accumulate ? "sum" : undefined).reshape(input.sizes);
  },
});

function checkPart(src: Value, sizes: readonly Size[]): void {
  check(S.allEqual(src.sizes, sizes), () => `src must have shape ${S.show(sizes)}, but has ${S.show(src.sizes)}`);
}

defineOp({
  name: "slice_scatter",
  doc: "A copy with `src` in the place of `start:end:step` along `dim`.",
  params: {
    input: p.tensor,
    src: p.tensor,
    dim: p.withDefault(p.int, 0),
    start: p.optional(p.size),
    end: p.optional(p.size),
    step: p.withDefault(p.int, 1),
  },
  decompose: ({ input, src, dim, start, end, step }) => {
    const axis = existingDim(input, dim);
    const [first, length] = resolveSlice(input.sizes[axis], start, end, step);
    checkPart(src, input.sizes.with(axis, length));
    return updateSlice(input, src.to(input.dtype), axis, first, step);
  },
});

defineOp({
  name: "select_scatter",
  doc: "A copy with `src` in the place of one position along `dim`.",
  params: { input: p.tensor, src: p.tensor, dim: p.int, index: p.size },
  decompose: ({ input, src, dim, index }) => {
    const axis = existingDim(input, dim);
    const position = S.less(index, 0) ? S.add(index, input.sizes[axis]) : index;
    check(
      S.atMost(0, position) && S.less(position, input.sizes[axis]),
      () => `index ${S.hint(index)} is out of range for dimension ${axis} of shape ${S.show(input.sizes)}`,
    );
    checkPart(src, input.sizes.toSpliced(axis, 1));
    return updateSlice(input, src.to(input.dtype).unsqueeze(axis), axis, position);
  },
});
