/** Reductions beyond sums and extremes. */
import { isFloat, isInteger, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { defineComposite, defineFunction, requiring, sizeValue, type Value, where, window } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import { multiply } from "./matmul.ts";
import * as p from "./parameters.ts";
import { reducedDims, reductionParams } from "./reductions.ts";
import { clamp } from "./selection.ts";
import { isinf } from "./unary.ts";

type Dims = { readonly dims: readonly number[] };

export const keeping = (x: Value, dims: readonly number[], keepdim: boolean): Value => (keepdim ? x : x.squeeze(dims));
export const hasEmptyDim = (x: Value, dims: readonly number[]): boolean => dims.some((dim) => S.equal(x.sizes[dim], 0));

/** A square root with the gradient 0 at zero, as lengths and deviations have. */
export const root = defineFunction(
  "root",
  (x) => x.sqrt(),
  (grad, _, y) => where(y.eq(0), 0, grad.div(where(y.eq(0), 1, y).mul(2))),
);

const oneDimension = { input: p.tensor, dim: p.optional(p.int), keepdim: p.flag(false) };
const dimsOf = (input: Value, dim: number | null): number[] => reducedDims(input, dim === null ? null : [dim]);
const dtype = p.optional(p.dtype);

defineOp({
  name: "prod",
  doc: "Multiplies the elements along `dim`, or all of them.",
  params: { ...oneDimension, dtype },
  promotion: "accumulate",
  autocast: "float32",
  decompose: ({ input, dim, keepdim }) => input.prod(dimsOf(input, dim), keepdim),
});

for (const name of ["all", "any"]) {
  defineOp({
    name,
    doc: `Whether ${name === "all" ? "every" : "any"} element along \`dim\`, or in the tensor, is not zero.`,
    params: reductionParams,
    decompose: ({ input, dim, keepdim }) => {
      // Here an empty list of dimensions reduces nothing.
      const [truth, dims] = [input.to("bool"), dim?.length === 0 ? [] : reducedDims(input, dim)];
      const empty = hasEmptyDim(input, dims);
      const result = truth[name === "all" ? (empty ? "prod" : "amin") : empty ? "sum" : "amax"](dims, keepdim);
      return input.dtype === "uint8" ? result.to("uint8") : result;
    },
  });
}

defineOp({
  name: "count_nonzero",
  doc: "Counts the elements that are not zero along `dim`, or in the tensor.",
  params: { input: p.tensor, dim: p.optional(p.ints) },
  decompose: ({ input, dim }) => input.to("bool").to("int32").sum(reducedDims(input, dim)).to("int64"),
});

defineOp({
  name: "aminmax",
  doc: "The smallest and the largest values along `dim`, or in the tensor.",
  params: oneDimension,
  returns: ["min", "max"],
  decompose: ({ input, dim, keepdim }) => [
    input.amin(dimsOf(input, dim), keepdim),
    input.amax(dimsOf(input, dim), keepdim),
  ],
});

const withoutNan = (x: Value): Value => (isFloat(x.dtype) ? where(x.isnan(), 0, x) : x);

defineOp({
  name: "nansum",
  doc: "Adds up the elements that are not NaN.",
  params: { ...reductionParams, dtype },
  decompose: ({ input, dim, keepdim, dtype }) => {
    const result = dtype ?? (isFloat(input.dtype) ? input.dtype : "int64");
    return withoutNan(input).to(result).to(mathType(result)).sum(reducedDims(input, dim), keepdim).to(result);
  },
});

defineOp({
  name: "nanmean",
  doc: "Averages the elements that are not NaN.",
  params: { ...reductionParams, dtype },
  promotion: "floatOnly",
  decompose: ({ input, dim, keepdim }) => {
    const dims = reducedDims(input, dim);
    return withoutNan(input).sum(dims, keepdim).div(input.isnan().not().to("int32").sum(dims, keepdim));
  },
});

/** Keeps the dimensions. */
export const logsumexp = defineComposite<Dims>({
  name: "logsumexp",
  forward: ([x], { dims }) => {
    if (hasEmptyDim(x, dims)) return x.sum(dims, true).log();
    const top = x.amax(dims, true);
    const shift = where(isinf(top), 0, top);
    return x.sub(shift).exp().sum(dims, true).log().add(shift);
  },
  vjp: ({ inputs: [x], output, grad }) => [grad.mul(x.sub(output).exp())],
});

defineOp({
  name: "logsumexp",
  aliases: ["special.logsumexp"],
  doc: "`log(sum(exp(input)))` along `dim`, without overflow.",
  params: reductionParams,
  promotion: "float",
  autocast: { gpu: "float32" },
  decompose: ({ input, dim, keepdim }) => {
    const dims = reducedDims(input, dim);
    return keeping(logsumexp([input], { dims }), dims, keepdim);
  },
});

const centered = (x: Value, dims: readonly number[]): Value => x.sub(x.mean(dims, true));

/** Centres first, so that a large mean cancels nothing. The mean's own gradient sums to zero, and is left out. */
const squaredDeviations = defineComposite<Dims>({
  name: "squared_deviations",
  forward: ([x], { dims }) => centered(x, dims).square().sum(dims, true),
  vjp: ({ inputs: [x], attrs: { dims }, grad }) => [grad.mul(2).mul(centered(x, dims))],
});

function variance(x: Value, dims: readonly number[], correction: number): Value {
  const count = sizeValue(S.product(dims.map((dim) => x.sizes[dim])), x.dtype);
  return squaredDeviations([x], { dims }).div(count.sub(correction).maximum(0));
}

for (const [name, what] of [
  ["var", "variance"],
  ["std", "standard deviation"],
  ["var_mean", "variance and the mean"],
  ["std_mean", "standard deviation and the mean"],
]) {
  const withMean = name.endsWith("_mean");
  const common = {
    name,
    doc: `The ${what} along \`dim\`, or of all elements, with \`correction\` (1) taken from their number.`,
    promotion: "floatOnly",
    only: withMean ? "function" : undefined,
    returns: withMean ? "[Tensor, Tensor]" : undefined,
  } as const;
  const spread = (input: Value, dim: number[] | null, correction: number, keepdim: boolean): Value | Value[] => {
    const dims = reducedDims(input, dim);
    const squared = keeping(variance(input, dims, correction), dims, keepdim);
    const result = name.startsWith("std") ? root(squared) : squared;
    return withMean ? [result, input.mean(dims, keepdim)] : result;
  };
  defineOp({
    ...common,
    params: {
      input: p.tensor,
      dim: p.optional(p.ints),
      unbiased: p.optional(p.bool),
      keepdim: p.flag(false),
      correction: p.optional(p.float),
    },
    decompose: ({ input, dim, unbiased, keepdim, correction }) => {
      check(unbiased === null || correction === null, "takes unbiased or correction, but not both");
      return spread(input, dim, correction ?? Number(unbiased ?? true), keepdim);
    },
  });
  defineOp({
    ...common,
    params: { input: p.tensor, unbiased: p.bool },
    decompose: ({ input, unbiased }) => spread(input, null, Number(unbiased), false),
  });
}

function observationWeights(name: string, weights: Value | null, x: Value): Value | null {
  if (!weights) return null;
  check(
    S.allEqual(weights.sizes, [x.sizes[1]]),
    () => `${name} must have shape ${S.show([x.sizes[1]])}, one for each observation, not ${S.show(weights.sizes)}`,
  );
  return requiring(weights, weights.ge(0), "observations").to(x.dtype);
}

/** A matrix, even for one variable. */
export function covariance(input: Value, correction: number, fweights: Value | null, aweights: Value | null): Value {
  check(input.ndim <= 2, () => `expected at most 2 dimensions, but got shape ${S.show(input.sizes)}`);
  check(!fweights || isInteger(fweights.dtype), "fweights must hold integers");
  check(!aweights || isFloat(aweights.dtype), "aweights must be floating point");
  const x = input.ndim === 2 ? input : input.reshape([1, input.numel]);
  const [frequencies, trust] = [
    observationWeights("fweights", fweights, x),
    observationWeights("aweights", aweights, x),
  ];
  const weights = frequencies && trust ? frequencies.mul(trust) : (frequencies ?? trust);
  const weigh = (value: Value): Value => (weights ? value.mul(weights) : value);
  const total = weights ? weights.sum() : sizeValue(x.sizes[1], x.dtype);
  const freedom = total.sub(trust ? weigh(trust).sum().mul(correction).div(total) : correction);
  const deviations = x.sub(weigh(x).sum([1], true).div(total));
  return multiply(deviations, weigh(deviations).transpose(0, 1)).div(freedom.maximum(0));
}

export const dropSingle = (matrix: Value): Value => (S.equal(matrix.sizes[0], 1) ? matrix.reshape([]) : matrix);

defineOp({
  name: "cov",
  doc: "The covariance matrix of the rows, whose columns are observations.",
  params: {
    input: p.tensor,
    correction: p.withDefault(p.int, 1),
    fweights: p.optional(p.rawTensor),
    aweights: p.optional(p.rawTensor),
  },
  promotion: "float",
  decompose: ({ input, correction, fweights, aweights }) =>
    dropSingle(covariance(input, correction, fweights, aweights)),
});

defineOp({
  name: "corrcoef",
  doc: "The correlation matrix of the rows, whose columns are observations.",
  params: { input: p.tensor },
  promotion: "float",
  decompose: ({ input }) => {
    const matrix = covariance(input, 1, null, null);
    if (S.equal(matrix.sizes[0], 1)) return dropSingle(matrix.div(matrix));
    const deviations = window(matrix, { sizes: [matrix.sizes[0]], starts: [0, 0], steps: [[1], [1]] }).sqrt();
    return clamp({ input: matrix.div(deviations.unsqueeze(1)).div(deviations), min: -1, max: 1 });
  },
});
