/** Less common views, and shapes that follow from other tensors. */
import { isFloat, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { broadcastSizes, range, wrapDim, wrapDims } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { strided, type Value, window } from "./prims/index.ts";
import { checkSizes } from "./creation.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { atLeast1d, flat } from "./positions.ts";
import { expand, view, viewOrCopy } from "./views.ts";

const likeOther = { params: { input: p.tensor, other: p.tensor }, only: "method" } as const;

defineOp({
  name: "view_as",
  doc: "A view with the shape of `other`.",
  ...likeOther,
  ...view,
  decompose: ({ input, other }) => input.reshape(other.sizes),
});

defineOp({
  name: "reshape_as",
  doc: "Reshapes to the shape of `other`.",
  ...likeOther,
  ...viewOrCopy,
  decompose: ({ input, other }) => input.reshape(other.sizes),
});

defineOp({
  name: "expand_as",
  doc: "Expands to the shape of `other`, without copying.",
  ...likeOther,
  ...view,
  decompose: ({ input, other }) => input.expand(other.sizes),
});

defineOp({
  name: "broadcast_to",
  doc: "Expands to a shape, without copying.",
  params: { input: p.tensor, size: p.sizes },
  ...view,
  decompose: (args) => expand(args),
});

defineOp({
  name: "broadcast_tensors",
  doc: "Expands tensors to their common shape.",
  params: { tensors: p.tensors },
  ...view,
  returns: "Tensor[]",
  decompose: ({ tensors }) => {
    const sizes = broadcastSizes(...tensors.map((x) => x.sizes));
    return tensors.map((x) => x.expand(sizes));
  },
});

defineOp({
  name: "ravel",
  doc: "All the elements as a vector.",
  params: { input: p.tensor },
  ...viewOrCopy,
  decompose: ({ input }) => flat(input),
});

defineOp({
  name: "swapaxes",
  doc: "Swaps two dimensions.",
  params: { input: p.tensor, axis0: p.int, axis1: p.int },
  ...view,
  decompose: ({ input, axis0, axis1 }) => input.transpose(axis0, axis1),
});

defineOp({
  name: "adjoint",
  doc: "Swaps the last two dimensions, and conjugates.",
  params: { input: p.tensor },
  ...view,
  decompose: ({ input }) => {
    check(input.ndim !== 1, "a vector has no adjoint");
    return input.ndim === 0 ? input : input.transpose(-2, -1);
  },
});

defineOp({
  name: "movedim",
  aliases: ["moveaxis"],
  doc: "Moves dimensions to new places, and keeps the order of the others.",
  params: { input: p.tensor, source: p.ints, destination: p.ints },
  ...view,
  decompose: ({ input, source, destination }) => {
    check(
      source.length === destination.length,
      () => `source ${S.show(source)} and destination ${S.show(destination)} must be equally long`,
    );
    const [from, to] = [source, destination].map((dims) => wrapDims(dims, input.ndim));
    const others = range(input.ndim).filter((axis) => !from.includes(axis));
    let next = 0;
    return input.permute(range(input.ndim).map((axis) => from[to.indexOf(axis)] ?? others[next++]));
  },
});

/** Every run of `size` positions along `axis`, `step` apart, with the run as a new last dimension. */
export function slide(x: Value, axis: number, size: Size, step: number): Value {
  const count = S.add(S.floorDiv(S.sub(x.sizes[axis], size), step), 1);
  return window(x, {
    sizes: [...x.sizes.with(axis, count), size],
    starts: x.sizes.map(() => 0),
    steps: x.sizes.map((_, dim) =>
      range(x.ndim + 1).map((other) =>
        other === dim ? (dim === axis ? step : 1) : +(dim === axis && other === x.ndim),
      ),
    ),
  });
}

defineOp({
  name: "unfold",
  doc: "A view of sliding windows along a dimension; each window becomes the last dimension.",
  params: { input: p.tensor, dimension: p.int, size: p.size, step: p.int },
  only: "method",
  ...view,
  decompose: ({ input, dimension, size, step }) => {
    const [axis, x] = [wrapDim(dimension, input.ndim), atLeast1d(input)];
    check(step > 0, () => `step must be positive, but is ${step}`);
    check(
      S.atMost(0, size) && S.atMost(size, x.sizes[axis]),
      () => `a window of ${S.hint(size)} does not fit dimension ${axis} of shape ${S.show(input.sizes)}`,
    );
    return input.ndim === 0 ? x.slice(0, 0, size) : slide(x, axis, size, step);
  },
});

defineOp({
  name: "as_strided",
  doc: "A view with any strides, which count row-major positions of `input`.",
  params: { input: p.tensor, size: p.sizes, stride: p.sizes, storage_offset: p.optional(p.size) },
  ...view,
  decompose: ({ input, size, stride, storage_offset }) => {
    check(size.length === stride.length, () => `size ${S.show(size)} and stride ${S.show(stride)} differ in length`);
    const offset = storage_offset ?? 0;
    checkSizes([...size, ...stride, offset]);
    const last = S.add(offset, S.total(size.map((length, axis) => S.mul(S.sub(length, 1), stride[axis]))));
    check(
      S.equal(S.product(size), 0) || S.less(last, input.numel),
      () => `the view reaches position ${S.hint(last)}, but the tensor has ${S.hint(input.numel)} elements`,
    );
    return strided(input, size, stride, offset);
  },
});

defineOp({
  name: "sum_to_size",
  doc: "Sums over the dimensions that broadcasting from `size` would have added.",
  params: { input: p.tensor, size: p.sizes },
  only: "method",
  aliasing: "self",
  decompose: ({ input, size }) => {
    if (S.allEqual(size, input.sizes)) return input;
    check(
      size.length <= input.ndim && S.allEqual(broadcastSizes(size, input.sizes), input.sizes),
      () => `size ${S.show(size)} cannot be expanded to ${S.show(input.sizes)}`,
    );
    const dtype = isFloat(input.dtype) ? input.dtype : "int64";
    return input.to(mathType(dtype)).sumTo(size).to(dtype);
  },
});
