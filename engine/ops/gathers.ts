/** Reading at positions that a tensor holds. */
import { check } from "../core/errors.ts";
import { broadcastSizes, wrapDim } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { along, gather, selecting, type Value } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { atLeast1d, flat, wrapIndex } from "./positions.ts";

/** The rule of `gather` and `scatter`: one rank, and an index that is no larger than `x` but along `dim`. */
export function checkIndexFits(index: Value, x: Value, name: string, dim?: number): void {
  const shapes = (): string => `index has shape ${S.show(index.sizes)} and ${name} ${S.show(x.sizes)}`;
  check(index.ndim === x.ndim, () => `index and ${name} must have as many dimensions, but ${shapes()}`);
  check(
    index.sizes.every((size, axis) => axis === dim || S.atMost(size, x.sizes[axis])),
    () => `index must not be larger than ${name}${dim === undefined ? "" : ` except in dimension ${dim}`}: ${shapes()}`,
  );
}

export function checkIndexList(index: Value): void {
  check(index.ndim <= 1, () => `index must be a vector, but has shape ${S.show(index.sizes)}`);
}

/** `torch.gather`, unchecked. */
export const gatherAlong = (x: Value, dim: number, index: Value): Value =>
  gather(atLeast1d(x), along(atLeast1d(index), dim), atLeast1d(index).sizes).reshape(index.sizes);

/** `torch.index_select`, unchecked. */
export const selectAt = (x: Value, dim: number, index: Value): Value =>
  gather(x, selecting(index, dim, x.ndim), x.sizes.with(dim, index.numel));

defineOp({
  name: "gather",
  doc: "Picks an element along `dim` for each element of `index`.",
  params: { input: p.tensor, dim: p.int, index: p.index, sparse_grad: p.flag(false) },
  decompose: ({ input, dim, index }) => {
    const axis = wrapDim(dim, input.ndim);
    if (!index.isEmpty) checkIndexFits(atLeast1d(index), atLeast1d(input), "input", axis);
    return gatherAlong(input, axis, index);
  },
});

defineOp({
  name: "index_select",
  doc: "Picks whole slices along `dim`.",
  params: { input: p.tensor, dim: p.int, index: p.index },
  decompose: ({ input, dim, index }) => {
    checkIndexList(index);
    const picked = selectAt(atLeast1d(input), wrapDim(dim, input.ndim), index);
    if (input.ndim > 0) return picked;
    check(S.equal(index.numel, 1), () => `a 0-dim tensor takes one index, but got ${S.hint(index.numel)}`);
    return picked.reshape([]);
  },
});

defineOp({
  name: "take",
  doc: "Picks elements by their row-major positions.",
  params: { input: p.tensor, index: p.index },
  decompose: ({ input, index }) => gather(flat(input), [wrapIndex(index, input.numel)], index.sizes),
});

defineOp({
  name: "take_along_dim",
  doc: "Like `gather`, with broadcasting; without `dim`, both tensors are flattened.",
  params: { input: p.tensor, indices: p.index, dim: p.optional(p.int) },
  decompose: ({ input, indices, dim }) => {
    if (dim === null) return gatherAlong(flat(input), 0, flat(indices));
    check(
      input.ndim === indices.ndim,
      () => `input ${S.show(input.sizes)} and indices ${S.show(indices.sizes)} must have as many dimensions`,
    );
    const axis = wrapDim(dim, input.ndim);
    if (input.ndim === 0) return gatherAlong(input, axis, indices);
    const sizes = broadcastSizes(input.sizes.with(axis, 1), indices.sizes);
    const index = wrapIndex(indices, input.sizes[axis]).expand(sizes);
    return gatherAlong(input.expand(sizes.with(axis, input.sizes[axis])), axis, index);
  },
});
