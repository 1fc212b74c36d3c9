/** NumPy's advanced indexing: lists of index tensors and masks, with null for a dimension that is left whole. */
import { isInteger } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { broadcastSizes, range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { type Addressing, requiring, gather, iota, pad, scatter, sizeValue, type Value, where } from "./prims/index.ts";
import { mutate } from "./context.ts";
import { defineOp } from "./define.ts";
import { stack } from "./joins.ts";
import * as p from "./parameters.ts";
import { countTrue, trailing, truePositions, unravel, wrapIndex } from "./positions.ts";
import { checkSameType } from "./scatters.ts";

type Indices = readonly (Value | null)[];

const isMask = (index: Value | null): index is Value & { dtype: "bool" | "uint8" } =>
  index?.dtype === "bool" || index?.dtype === "uint8";

/** One entry for each dimension of `x`. `resolve` gives the row-major positions that a mask selects. */
function perDimension(x: Value, indices: Indices, resolve: (mask: Value, number: number) => Value): Indices {
  const count = indices.reduce((total, index) => total + (isMask(index) ? index.ndim : 1), 0);
  check(count <= x.ndim, () => `too many indices (${count}) for a tensor of shape ${S.show(x.sizes)}`);
  const entries: (Value | null)[] = [];
  let masks = 0;
  for (const index of indices) {
    const dim = entries.length;
    if (isMask(index)) {
      check(
        index.ndim > 0 && S.allEqual(index.sizes, x.sizes.slice(dim, dim + index.ndim)),
        () => `a mask of shape ${S.show(index.sizes)} does not fit shape ${S.show(x.sizes)} at dimension ${dim}`,
      );
      entries.push(...unravel(resolve(index, masks++), index.sizes));
    } else entries.push(index && integerIndex(index, x.sizes[dim]));
  }
  return x.sizes.map((_, dim) => entries[dim] ?? null);
}

function integerIndex(index: Value, size: Size): Value {
  check(
    isInteger(index.dtype),
    () => `indices must be integers or masks, not ${index.dtype}: make them with { dtype: torch.int64 }`,
  );
  return wrapIndex(index, size);
}

interface Selection {
  readonly addressing: Addressing;
  readonly sizes: readonly Size[];
  /** How many dimensions of the selection follow those of the indices. */
  readonly after: number;
}

/**
 * The indices' broadcast shape takes their place if they are adjacent, and otherwise comes first. With
 * `scalarsSelect`, a 0-dim index drops its dimension beforehand, as an integer in brackets does.
 */
function select(x: Value, entries: Indices, scalarsSelect: boolean): Selection {
  const block = broadcastSizes([], ...entries.flatMap((entry) => (entry ? [entry.sizes] : [])));
  const placed = entries.filter((entry) => !(scalarsSelect && entry?.ndim === 0));
  const [first, last] = [placed.findIndex(Boolean), placed.findLastIndex(Boolean)];
  const before = first >= 0 && placed.slice(first, last).every(Boolean) ? first : 0;
  const whole = range(x.ndim).filter((dim) => !entries[dim]);
  const after = whole.length - before;
  const axisOf = (position: number): number => (position < before ? position : position + block.length);
  return {
    addressing: entries.map((entry, dim) => (entry ? trailing(entry, after) : axisOf(whole.indexOf(dim)))),
    sizes: whole.map((dim) => x.sizes[dim]).toSpliced(before, 0, ...block),
    after,
  };
}

defineOp({
  name: "index",
  doc: "Reads through index tensors and masks.",
  params: { input: p.tensor, indices: p.indices },
  only: "internal",
  measure: ({ input, indices }) => {
    const masks = indices.filter(isMask);
    if (masks.length === 0) return null;
    selectOne(input, indices, true);
    return stack(masks.map(countTrue), 0);
  },
  decompose: ({ input, indices }, counts) => {
    const entries = perDimension(input, indices, (mask, number) => truePositions(mask, counts[number]));
    const { addressing, sizes } = select(input, entries, true);
    return gather(input, addressing, sizes);
  },
});

/** The selection if each mask had one true element. It checks all that needs no read. */
function selectOne(x: Value, indices: Indices, scalarsSelect: boolean): Selection {
  const entries = perDimension(x, indices, () => iota(1));
  return select(x, entries, scalarsSelect);
}

function fitValues(values: Value, sizes: readonly Size[]): Value {
  const fits = values.sizes.every((size, axis) => {
    const wanted = sizes[axis - values.ndim + sizes.length];
    return wanted !== undefined && (size === wanted || S.equal(size, 1) || S.equal(size, wanted));
  });
  check(fits, () => `values of shape ${S.show(values.sizes)} do not fit a selection of shape ${S.show(sizes)}`);
  return values.expand(sizes);
}

/** Writing through masks never reads them on the host: their length follows from the other shapes, or is left open. */
function indexPut(x: Value, indices: Indices, values: Value, accumulate: boolean, scalarsSelect: boolean): Value {
  const write = (base: Value, entries: Indices): Value => {
    const { addressing, sizes } = select(base, entries, scalarsSelect);
    return scatter(base, addressing, fitValues(values, sizes), accumulate ? "sum" : undefined);
  };
  const writeAt = (resolve: (mask: Value) => Value): Value => write(x, perDimension(x, indices, resolve));
  const masks = indices.filter(isMask);
  if (masks.length === 0) return writeAt(() => iota(0));

  const { sizes, after } = selectOne(x, indices, scalarsSelect);
  const [indexLength, valueLength] = [sizes.at(-after - 1) ?? 1, values.sizes.at(-after - 1) ?? 1];
  const length = S.equal(indexLength, 1) ? valueLength : indexLength;
  const isAlone = masks.length === 1 && S.equal(indexLength, 1);
  if (!S.equal(length, 1))
    return writeAt((mask) => positionsOfLength(mask, sizeValue(length, "int32"), length, isAlone));

  const start = indices.indexOf(masks[0]);
  if (indices.filter(Boolean).length === 1) {
    const spread = fitValues(values, sizes);
    const written = spread.reshape(spread.sizes.toSpliced(start, 1, ...masks[0].sizes.map(() => 1)));
    return where(trailing(masks[0], after), accumulate ? x.add(written) : written, x);
  }

  // There is room for every element of a mask, and what is not selected lands in a spare slice.
  const capacity = masks.map((mask) => mask.numel).reduce(S.max);
  const counts = masks.map(countTrue);
  const count = counts.reduce((a, b) => where(a.eq(1), b, a));
  const entries = perDimension(x, indices, (mask) => positionsOfLength(mask, count, capacity, false));
  const spare = sizeValue(x.sizes[start], "int32");
  const redirected = entries.with(start, where(iota(capacity).lt(count), entries[start] ?? spare, spare));
  return write(pad(x, start, 0, 1), redirected).slice(start, 0, x.sizes[start]);
}

/** The positions that a mask selects. It must select `count`, or else one if it is broadcast against other indices. */
function positionsOfLength(mask: Value, count: Value, capacity: Size, exact: boolean): Value {
  const [found, own] = [truePositions(mask, capacity), countTrue(mask)];
  if (exact || found.isEmpty) return requiring(found, own.eq(count), "maskLength", own);
  const isSingle = own.eq(1);
  return requiring(where(isSingle, found.slice(0, 0, 1), found), isSingle.or(own.eq(count)), "maskLength", own);
}

defineOp({
  name: "index_put",
  doc: "Writes or adds `values` at the positions that index tensors and masks select.",
  params: { input: p.tensor, indices: p.indices, values: p.tensor, accumulate: p.flag(false) },
  inplace: true,
  keepsOrder: true,
  autocast: "widest",
  decompose: ({ input, indices, values, accumulate }) => {
    checkSameType(input, values, "values");
    return indexPut(input, indices, values, accumulate, false);
  },
});

/** An assignment, unlike `copy_` and `index_put`, takes a value that has further leading axes of size 1. */
function withoutLeadingOnes(values: Value, rank: number): Value {
  const extra = range(Math.max(values.ndim - rank, 0));
  return extra.every((axis) => S.equal(values.sizes[axis], 1)) ? values.squeeze(extra) : values;
}

defineOp({
  name: "index_assign_",
  doc: "Assigns through index tensors and masks.",
  params: { input: p.tensor, indices: p.indices, values: p.operand },
  only: "internal",
  decompose: ({ input, indices, values }) => {
    if (values.ndim > 0) checkSameType(input, values, "the assigned value");
    const rank = selectOne(input, indices, true).sizes.length;
    return mutate(input, indexPut(input, indices, withoutLeadingOnes(values, rank).to(input.dtype), false, true));
  },
});
