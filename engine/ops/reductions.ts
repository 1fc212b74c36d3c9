import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range, wrapDim, wrapDims } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { constant, defineComposite, positions, sizeValue, type Value, where } from "./prims/index.ts";
import { binaryParams } from "./arithmetic.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

export const reductionParams = { input: p.tensor, dim: p.optional(p.ints), keepdim: p.flag(false) };

/** No dimension, or an empty list, means all of them. */
export const reducedDims = (input: Value, dim: readonly number[] | null): number[] =>
  input.ndim === 0 ? wrapDims(dim ?? [], 0).slice(1) : dim?.length ? wrapDims(dim, input.ndim) : range(input.ndim);

defineOp({
  name: "sum",
  doc: "Adds up the elements along `dim`, or all of them.",
  params: { ...reductionParams, dtype: p.optional(p.dtype) },
  promotion: "accumulate",
  autocast: { gpu: "float32" },
  decompose: ({ input, dim, keepdim }) => input.sum(reducedDims(input, dim), keepdim),
});

defineOp({
  name: "mean",
  doc: "Averages the elements along `dim`, or all of them.",
  params: { ...reductionParams, dtype: p.optional(p.dtype) },
  promotion: "floatOnly",
  decompose: ({ input, dim, keepdim }) => input.mean(reducedDims(input, dim), keepdim),
});

/** The first position of `extreme` along `dim`, with the dimension kept. A NaN is the extreme of its row. */
export function positionOf(x: Value, extreme: Value, dim: number): Value {
  if (x.ndim === 0) return constant(0, "int64");
  const hit = isFloat(x.dtype) ? x.eq(extreme).or(x.isnan()) : x.eq(extreme);
  return where(hit, positions(x.sizes, dim), sizeValue(x.sizes[dim], "int32")).amin([dim], true).to("int64");
}

/** `value` is the element of `x` at `position`, and only that one gets the gradient, even at a tie. */
export const pickedAt = defineComposite<{ dim: number }>({
  name: "picked_at",
  forward: ([, value]) => value,
  vjp: ({ inputs: [x, , position], attrs: { dim }, grad }) => [
    x.ndim === 0 ? grad : where(positions(x.sizes, dim, "int64").eq(position), grad, 0),
  ],
});

for (const [name, word, reduce, pairwise] of [
  ["max", "largest", "amax", "maximum"],
  ["min", "smallest", "amin", "minimum"],
] as const) {
  defineOp({
    name: reduce,
    doc: `The ${word} values along \`dim\`; ties share the gradient.`,
    params: reductionParams,
    decompose: ({ input, dim, keepdim }) => input[reduce](reducedDims(input, dim), keepdim),
  });

  for (const path of [pairwise, name]) {
    defineOp({
      name: path,
      doc: `The ${word} of each pair of elements; NaN wins.`,
      params: path === name ? { input: p.tensor, other: p.tensor } : binaryParams,
      promotion: "exact",
      keepsOrder: true,
      decompose: ({ input, other }) => input[pairwise](other),
    });
  }

  defineOp({
    name,
    doc: `The ${word} element.`,
    params: { input: p.tensor },
    decompose: ({ input }) => {
      check(!input.isEmpty, "the tensor has no elements: name a dimension with `dim`");
      const extreme = input[reduce]();
      // Unlike amax, this passes the gradient to the NaNs that made the result NaN.
      return isFloat(input.dtype) ? shareWithNan([input, extreme.detach()]) : extreme;
    },
  });

  defineOp({
    name,
    doc: `The ${word} values along \`dim\`, and their first positions.`,
    params: { input: p.tensor, dim: p.int, keepdim: p.flag(false) },
    returns: ["values", "indices"],
    decompose: ({ input, dim, keepdim }) => {
      const axis = wrapDim(dim, input.ndim);
      const extreme = input[reduce]([axis], true).detach();
      const position = positionOf(input, extreme, axis);
      const results = [pickedAt([input, extreme, position], { dim: axis }), position];
      return keepdim ? results : results.map((result) => result.squeeze([axis]));
    },
  });

  defineOp({
    name: `arg${name}`,
    doc: `The first position of the ${word} value along \`dim\`, or in the flattened tensor.`,
    params: { input: p.tensor, dim: p.optional(p.int), keepdim: p.flag(false) },
    decompose: ({ input, dim, keepdim }) => {
      check(input.dtype !== "bool", "is not defined for bool tensors");
      const [x, axis] = dim === null ? [input.reshape([input.numel]), 0] : [input, wrapDim(dim, input.ndim)];
      check(x.ndim === 0 || !S.equal(x.sizes[axis], 0), "cannot reduce a dimension of size 0");
      const position = positionOf(x, x[reduce]([axis], true), axis);
      if (!keepdim) return position.squeeze([axis]);
      return dim === null ? position.reshape(input.sizes.map(() => 1)) : position;
    },
  });
}

/** `value` is a 0-dim element of `x`; all elements like it share the gradient. */
export const shareWithNan = defineComposite({
  name: "shared_extreme",
  forward: ([, value]) => value,
  vjp: ({ inputs: [x, value], grad }) => {
    const wins = x.eq(value).or(x.isnan().and(value.isnan())).to(grad.dtype);
    return [grad.div(wins.sum()).mul(wins)];
  },
});
