/** Joining tensors, and cutting them apart. */
import { promoteTypes } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range, wrapDim } from "../core/layout.ts";
import { checkPieces } from "../core/limits.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { cat, pad, type Value } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { atLeast1d, flat } from "./positions.ts";
import { existingDim, resolveSlice, splitInto, view } from "./views.ts";

function promoteAll(tensors: readonly Value[]): Value[] {
  check(tensors.length > 0, "expected at least one tensor");
  const dtype = tensors.map((x) => x.dtype).reduce(promoteTypes);
  return tensors.map((x) => x.to(dtype));
}

export function concatenate(tensors: readonly Value[], dim: number): Value {
  const all = promoteAll(tensors);
  all.forEach((x, position) => check(x.ndim > 0, `tensor ${position} has no dimensions: use stack`));
  // PyTorch lets a tensor of shape [0] stand for nothing, whatever the shape of the others.
  const isNothing = (x: Value): boolean => x.ndim === 1 && x.isEmpty;
  const first = all.find((x) => !isNothing(x));
  if (!first) return cat(all, 0);
  const axis = wrapDim(dim, first.ndim);
  const parts = all.map((x) => (isNothing(x) ? x.reshape(first.sizes.with(axis, 0)) : x));
  parts.forEach((x, position) =>
    check(
      x.ndim === first.ndim && S.allEqual(x.sizes.with(axis, 0), first.sizes.with(axis, 0)),
      () =>
        `sizes must match except in dimension ${axis}, but tensor ${position} has shape ${S.show(x.sizes)} ` +
        `beside ${S.show(first.sizes)}`,
    ),
  );
  return cat(parts, axis);
}

export function stack(tensors: readonly Value[], dim: number): Value {
  const parts = promoteAll(tensors);
  parts.forEach((x, position) =>
    check(
      S.allEqual(x.sizes, parts[0].sizes),
      () => `tensor ${position} has shape ${S.show(x.sizes)}, but tensor 0 has ${S.show(parts[0].sizes)}`,
    ),
  );
  const axis = wrapDim(dim, parts[0].ndim + 1);
  return cat(
    parts.map((x) => x.unsqueeze(axis)),
    axis,
  );
}

const firstDim = p.withDefault(p.int, 0);

defineOp({
  name: "cat",
  aliases: ["concat", "concatenate"],
  doc: "Joins tensors along a dimension that they have.",
  params: { tensors: p.tensors, dim: firstDim },
  decompose: ({ tensors, dim }) => concatenate(tensors, dim),
});

defineOp({
  name: "stack",
  doc: "Joins tensors of one shape along a new dimension.",
  params: { tensors: p.tensors, dim: firstDim },
  decompose: ({ tensors, dim }) => stack(tensors, dim),
});

const atLeast2d = (x: Value): Value => (x.ndim < 2 ? x.reshape([1, x.numel]) : x);
const atLeast3d = (x: Value): Value => (x.ndim < 3 ? atLeast2d(x).unsqueeze(2) : x);

[atLeast1d, atLeast2d, atLeast3d].forEach((widen, position) => {
  const rank = position + 1;
  const shared = {
    name: `atleast_${rank}d`,
    doc: `Adds dimensions of size 1 until the rank is at least ${rank}.`,
    only: "function",
    ...view,
  } as const;
  defineOp({ ...shared, params: { input: p.tensor }, decompose: ({ input }) => widen(input) });
  defineOp({
    ...shared,
    params: { tensors: p.tensors },
    returns: "Tensor[]",
    decompose: ({ tensors }) => tensors.map(widen),
  });
});

defineOp({
  name: "hstack",
  doc: "Joins tensors side by side: along dimension 1, or 0 for vectors.",
  params: { tensors: p.tensors },
  decompose: ({ tensors }) => concatenate(tensors.map(atLeast1d), tensors[0]?.ndim > 1 ? 1 : 0),
});

defineOp({
  name: "vstack",
  aliases: ["row_stack"],
  doc: "Joins tensors along dimension 0, with vectors as rows.",
  params: { tensors: p.tensors },
  decompose: ({ tensors }) => concatenate(tensors.map(atLeast2d), 0),
});

defineOp({
  name: "dstack",
  doc: "Joins tensors along dimension 2.",
  params: { tensors: p.tensors },
  decompose: ({ tensors }) => concatenate(tensors.map(atLeast3d), 2),
});

defineOp({
  name: "column_stack",
  doc: "Joins tensors along dimension 1, with vectors as columns.",
  params: { tensors: p.tensors },
  decompose: ({ tensors }) =>
    concatenate(
      tensors.map((x) => (x.ndim < 2 ? x.reshape([x.numel, 1]) : x)),
      1,
    ),
});

defineOp({
  name: "block_diag",
  doc: "Lays matrices along the diagonal of a matrix of zeros.",
  params: { tensors: p.tensors },
  decompose: ({ tensors }) => {
    const blocks = promoteAll(tensors).map(atLeast2d);
    blocks.forEach((x, position) =>
      check(x.ndim === 2, () => `tensor ${position} has more than 2 dimensions: ${S.show(x.sizes)}`),
    );
    const widths = blocks.map((x) => x.sizes[1]);
    return cat(
      blocks.map((x, i) => pad(x, 1, S.total(widths.slice(0, i)), S.total(widths.slice(i + 1)))),
      0,
    );
  },
});

function splitEvenly(input: Value, dim: number, sections: number): Value[] {
  const axis = existingDim(input, dim);
  check(sections > 0, () => `the number of sections must be positive, but is ${sections}`);
  const [least, longer] = [S.floorDiv(input.sizes[axis], sections), S.concrete(S.mod(input.sizes[axis], sections))];
  const lengths = range(checkPieces(sections)).map((section) => S.add(least, section < longer ? 1 : 0));
  return splitInto(input, axis, lengths);
}

function splitAt(input: Value, dim: number, cuts: readonly Size[]): Value[] {
  const axis = existingDim(input, dim);
  return [0, ...cuts].map((start, i) =>
    input.slice(axis, ...resolveSlice(input.sizes[axis], start, cuts[i] ?? null, 1)),
  );
}

const pieces = { ...view, returns: "Tensor[]" } as const;
const tensorSplit = {
  name: "tensor_split",
  doc: "Cuts into a number of nearly equal pieces, or at the listed positions.",
  ...pieces,
};

defineOp({
  ...tensorSplit,
  params: { input: p.tensor, sections: p.int, dim: firstDim },
  decompose: ({ input, sections, dim }) => splitEvenly(input, dim, sections),
});

defineOp({
  ...tensorSplit,
  params: { input: p.tensor, indices: p.sizes, dim: firstDim },
  decompose: ({ input, indices, dim }) => splitAt(input, dim, indices),
});

defineOp({
  ...tensorSplit,
  params: { input: p.tensor, tensor_indices_or_sections: { ...p.index, movable: true }, dim: firstDim },
  measure: ({ tensor_indices_or_sections: cuts }) => {
    check(cuts.ndim <= 1, () => `the positions must have at most one dimension, but have shape ${S.show(cuts.sizes)}`);
    return flat(cuts);
  },
  decompose: ({ input, tensor_indices_or_sections: cuts, dim }, measured) =>
    cuts.ndim === 0 ? splitEvenly(input, dim, measured[0]) : splitAt(input, dim, measured),
});

for (const [name, dim, leastRank] of [
  ["vsplit", 0, 2],
  ["hsplit", 1, 1],
  ["dsplit", 2, 3],
] as const) {
  const axisOf = (input: Value): number => {
    check(input.ndim >= leastRank, () => `needs rank ${leastRank} or more, but got shape ${S.show(input.sizes)}`);
    return Math.min(dim, input.ndim - 1);
  };
  const shared = { name, doc: `Cuts dimension ${dim} into equal pieces, or at the listed positions.`, ...pieces };
  defineOp({
    ...shared,
    params: { input: p.tensor, sections: p.int },
    decompose: ({ input, sections }) => {
      const axis = axisOf(input);
      check(
        sections > 0 && S.equal(S.mod(input.sizes[axis], sections), 0),
        () => `dimension ${axis} of shape ${S.show(input.sizes)} does not divide into ${sections} sections`,
      );
      return splitEvenly(input, axis, sections);
    },
  });
  defineOp({
    ...shared,
    params: { input: p.tensor, indices: p.sizes },
    decompose: ({ input, indices }) => splitAt(input, axisOf(input), indices),
  });
}
