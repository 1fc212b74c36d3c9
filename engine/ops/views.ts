import { check } from "../core/errors.ts";
import { range, wrapDim, wrapDims } from "../core/layout.ts";
import { checkPieces } from "../core/limits.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import type { Value } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

export const view = { aliasing: "view" } as const;
export const viewOrCopy = { aliasing: "viewOrCopy" } as const;

/** Fills in the one size that may be -1. */
export function inferSizes(sizes: readonly Size[], count: Size): readonly Size[] {
  const unknown = sizes.indexOf(-1);
  const known = sizes.filter((_, axis) => axis !== unknown);
  const invalid = (): string => `shape ${S.show(sizes)} is invalid for ${S.hint(count)} elements`;
  check(!known.includes(-1), () => `only one size can be inferred, but got ${S.show(sizes)}`);
  check(
    known.every((size) => S.atMost(0, size)),
    invalid,
  );
  if (unknown < 0) return sizes;
  check(!S.equal(S.product(known), 0), () => `${invalid()}: the size to infer could be anything`);
  check(S.hint(count) % S.hint(S.product(known)) === 0, invalid);
  return sizes.with(unknown, S.floorDiv(count, S.product(known)));
}

const reshaped = (input: Value, sizes: readonly Size[]): Value => input.reshape(inferSizes(sizes, input.numel));

defineOp({
  name: "view",
  doc: "The same elements under another shape, sharing storage.",
  params: { input: p.tensor, size: p.sizes },
  only: "method",
  ...view,
  decompose: ({ input, size }) => reshaped(input, size),
});

defineOp({
  name: "reshape",
  doc: "The same elements under another shape: a view where the strides allow, else a copy.",
  params: { input: p.tensor, shape: p.sizes },
  ...viewOrCopy,
  decompose: ({ input, shape }) => reshaped(input, shape),
});

defineOp({
  name: "flatten",
  doc: "Merges a run of dimensions into one.",
  params: { input: p.tensor, start_dim: p.withDefault(p.int, 0), end_dim: p.withDefault(p.int, -1) },
  ...viewOrCopy,
  decompose: ({ input, start_dim, end_dim }) => {
    const [start, last] = [wrapDim(start_dim, input.ndim), wrapDim(end_dim, input.ndim)];
    check(start <= last, "start_dim cannot come after end_dim");
    return input.reshape(input.sizes.toSpliced(start, last - start + 1, S.product(input.sizes.slice(start, last + 1))));
  },
});

defineOp({
  name: "unflatten",
  doc: "Splits one dimension into several.",
  params: { input: p.tensor, dim: p.int, sizes: p.sizes },
  ...view,
  decompose: ({ input, dim, sizes }) => {
    check(input.ndim > 0 && sizes.length > 0, "needs a tensor with dimensions and at least one size");
    const axis = wrapDim(dim, input.ndim);
    const parts = inferSizes(sizes, input.sizes[axis]);
    check(
      S.equal(S.product(parts), input.sizes[axis]),
      () => `sizes ${S.show(sizes)} do not multiply to dimension ${axis} of shape ${S.show(input.sizes)}`,
    );
    return input.reshape(input.sizes.toSpliced(axis, 1, ...parts));
  },
});

defineOp({
  name: "permute",
  doc: "Reorders the dimensions.",
  params: { input: p.tensor, dims: p.ints },
  ...view,
  decompose: ({ input, dims }) => {
    check(dims.length === input.ndim, () => `got ${dims.length} dimensions for shape ${S.show(input.sizes)}`);
    return input.permute(wrapDims(dims, input.ndim));
  },
});

defineOp({
  name: "transpose",
  aliases: ["swapdims"],
  doc: "Swaps two dimensions.",
  params: { input: p.tensor, dim0: p.int, dim1: p.int },
  ...view,
  decompose: ({ input, dim0, dim1 }) => input.transpose(dim0, dim1),
});

defineOp({
  name: "t",
  doc: "Transposes a matrix.",
  params: { input: p.tensor },
  ...view,
  decompose: ({ input }) => {
    check(input.ndim <= 2, () => `expected at most 2 dimensions, but got shape ${S.show(input.sizes)}`);
    return input.transpose(0, -1);
  },
});

defineOp({
  name: "squeeze",
  doc: "Drops dimensions of size 1: all of them, or those among `dim`.",
  params: { input: p.tensor, dim: p.optional(p.ints) },
  ...view,
  decompose: ({ input, dim }) => {
    const dims = dim ? wrapDims(dim, input.ndim) : range(input.ndim);
    return input.squeeze(dims.filter((axis) => axis < input.ndim && S.equal(input.sizes[axis], 1)));
  },
});

defineOp({
  name: "unsqueeze",
  doc: "Inserts a dimension of size 1.",
  params: { input: p.tensor, dim: p.int },
  ...view,
  decompose: ({ input, dim }) => input.unsqueeze(dim),
});

export const expand = defineOp({
  name: "expand",
  doc: "Repeats dimensions of size 1 without copying; -1 keeps a size.",
  params: { input: p.tensor, size: p.sizes },
  only: "method",
  ...view,
  decompose: ({ input, size }) => {
    const extra = size.length - input.ndim;
    const sizes = size.map((wanted, axis) => (wanted === -1 && axis >= extra ? input.sizes[axis - extra] : wanted));
    check(
      extra >= 0 && sizes.every((wanted) => S.atMost(0, wanted)),
      () => `a tensor of shape ${S.show(input.sizes)} cannot be expanded to ${S.show(size)}`,
    );
    return input.expand(sizes);
  },
});

/** Wraps a dimension of a tensor that must have one. */
export function existingDim(input: Value, dim: number): number {
  check(input.ndim > 0, "cannot be applied to a 0-dim tensor");
  return wrapDim(dim, input.ndim);
}

const fromEnd = (position: Size, length: Size): Size => (S.less(position, 0) ? S.add(position, length) : position);

defineOp({
  name: "select",
  doc: "Takes one position along a dimension, and drops that dimension.",
  params: { input: p.tensor, dim: p.int, index: p.size },
  ...view,
  decompose: ({ input, dim, index }) => {
    const axis = existingDim(input, dim);
    const position = fromEnd(index, input.sizes[axis]);
    check(
      S.atMost(0, position) && S.less(position, input.sizes[axis]),
      () => `index ${S.hint(index)} is out of range for dimension ${axis} of shape ${S.show(input.sizes)}`,
    );
    return input.select(axis, position);
  },
});

defineOp({
  name: "narrow",
  doc: "Takes `length` positions along a dimension, from `start` on.",
  params: { input: p.tensor, dim: p.int, start: p.size, length: p.size },
  ...view,
  decompose: ({ input, dim, start, length }) => {
    const axis = existingDim(input, dim);
    const first = fromEnd(start, input.sizes[axis]);
    check(
      S.atMost(0, first) && S.atMost(0, length) && S.atMost(S.add(first, length), input.sizes[axis]),
      () =>
        `start ${S.hint(start)} and length ${S.hint(length)} do not fit dimension ${axis} of ${S.show(input.sizes)}`,
    );
    return input.slice(axis, first, length);
  },
});

/** The start and the length of Python's `start:end:step` over `size` elements. */
export function resolveSlice(size: Size, start: Size | null, end: Size | null, step: number): [Size, Size] {
  check(step > 0, () => `a slice's step must be positive, but is ${step}: use flip to reverse`);
  const clamp = (position: Size): Size => S.min(S.max(fromEnd(position, size), 0), size);
  const first = clamp(start ?? 0);
  return [first, S.ceilDiv(S.max(S.sub(clamp(end ?? size), first), 0), step)];
}

defineOp({
  name: "slice",
  doc: "Takes `start:end:step` along a dimension.",
  params: {
    input: p.tensor,
    dim: p.int,
    start: p.optional(p.size),
    end: p.optional(p.size),
    step: p.withDefault(p.int, 1),
  },
  only: "method",
  ...view,
  decompose: ({ input, dim, start, end, step }) => {
    const axis = existingDim(input, dim);
    return input.slice(axis, ...resolveSlice(input.sizes[axis], start, end, step), step);
  },
});

export function splitInto(input: Value, axis: number, lengths: readonly Size[]): Value[] {
  check(
    lengths.every((length) => S.atMost(0, length)) && S.equal(S.total(lengths), input.sizes[axis]),
    () => `sizes ${S.show(lengths)} do not add up to dimension ${axis} of shape ${S.show(input.sizes)}`,
  );
  let end: Size = 0;
  return lengths.map((length) => input.slice(axis, S.sub((end = S.add(end, length)), length), length));
}

function splitEvery(input: Value, axis: number, length: Size): Value[] {
  const size = input.sizes[axis];
  if (S.equal(size, 0) && S.atMost(0, length)) return [input];
  check(S.less(0, length), () => `the size of a piece must be positive, but is ${S.hint(length)}`);
  const whole = new Array<Size>(checkPieces(S.concrete(S.ceilDiv(size, length))) - 1).fill(length);
  return splitInto(input, axis, [...whole, S.sub(size, S.total(whole))]);
}

const pieces = { ...view, returns: "Tensor[]" } as const;
const firstDim = p.withDefault(p.int, 0);
const split = { name: "split", doc: "Cuts into pieces of one size, or of the listed sizes.", ...pieces };

defineOp({
  ...split,
  params: { tensor: p.tensor, split_size: p.size, dim: firstDim },
  decompose: ({ tensor, split_size, dim }) => splitEvery(tensor, existingDim(tensor, dim), split_size),
});

defineOp({
  ...split,
  aliases: ["split_with_sizes"],
  params: { tensor: p.tensor, split_sizes: p.sizes, dim: firstDim },
  decompose: ({ tensor, split_sizes, dim }) => splitInto(tensor, existingDim(tensor, dim), split_sizes),
});

defineOp({
  name: "chunk",
  doc: "Cuts into at most `chunks` pieces of equal size, but for the last.",
  params: { input: p.tensor, chunks: p.int, dim: firstDim },
  ...pieces,
  decompose: ({ input, chunks, dim }) => {
    check(chunks > 0, () => `chunks must be positive, but is ${chunks}`);
    const axis = existingDim(input, dim);
    if (S.equal(input.sizes[axis], 0)) return range(checkPieces(chunks)).map(() => input);
    return splitEvery(input, axis, S.ceilDiv(input.sizes[axis], chunks));
  },
});

defineOp({
  name: "unbind",
  doc: "Gives every position along a dimension as a tensor of its own.",
  params: { input: p.tensor, dim: firstDim },
  ...pieces,
  decompose: ({ input, dim }) => {
    const axis = existingDim(input, dim);
    return range(checkPieces(input.size(axis))).map((position) => input.select(axis, position));
  },
});
