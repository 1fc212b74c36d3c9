/** Norms of vectors, and the distances that come from them. */
import { check } from "../core/errors.ts";
import { broadcastSizes, range, wrapDim } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { defineComposite, full, iota, scatter, sign, sizeValue, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import { multiply } from "./matmul.ts";
import * as p from "./parameters.ts";
import { reducedDims } from "./reductions.ts";
import { atLeast } from "./selection.ts";
import { hasEmptyDim, keeping, root } from "./statistics.ts";
import { existingDim } from "./views.ts";

/** The subgradient 0 is taken at zero elements, and for a norm of zero. */
const powerNorm = defineComposite<{ dims: readonly number[]; order: number }>({
  name: "power_norm",
  forward: ([x], { dims, order }) =>
    x
      .abs()
      .pow(order)
      .sum(dims, true)
      .pow(1 / order),
  vjp: ({ inputs: [x], attrs: { order }, output, grad }) => {
    const flat = x.eq(0).or(output.eq(0));
    const ratio = where(flat, 1, x.abs()).div(where(flat, 1, output));
    return [grad.mul(where(flat, 0, sign(x).mul(ratio.pow(order - 1))))];
  },
});

/** `dims` are wrapped. */
export function vectorNorm(x: Value, order: number, dims: readonly number[], keepdim = false): Value {
  check(
    (order >= 0 && order < Infinity) || !hasEmptyDim(x, dims),
    () => `the norm of order ${order} has no value for an empty dimension of shape ${S.show(x.sizes)}`,
  );
  if (order === 2) return root(x.square().sum(dims, keepdim));
  if (order === 1) return x.abs().sum(dims, keepdim);
  // Through `ceil`, the count has a gradient, which is zero.
  if (order === 0) return where(x.eq(0), x.ceil(), 1).sum(dims, keepdim);
  if (Math.abs(order) === Infinity) return x.abs()[order > 0 ? "amax" : "amin"](dims, keepdim);
  return keeping(powerNorm([x], { dims, order }), dims, keepdim);
}

const euclidean = p.withDefault(p.float, 2);
const measuring = { promotion: "floatOnly", autocast: { gpu: "float32" } } as const;
const reducing = { dim: p.optional(p.ints), keepdim: p.flag(false), dtype: p.optional(p.dtype) };

defineOp({
  name: "linalg.vector_norm",
  doc: "The norm of order `ord` along `dim`, or of all elements.",
  params: { x: p.tensor, ord: euclidean, ...reducing },
  ...measuring,
  decompose: ({ x, ord, dim, keepdim }) => vectorNorm(x, ord, reducedDims(x, dim), keepdim),
});

const norm = { name: "norm", doc: "The norm of order `p` along `dim`, or of all elements.", ...measuring };
defineOp({
  ...norm,
  params: { input: p.tensor, p: euclidean, ...reducing },
  decompose: ({ input, p: order, dim, keepdim }) => vectorNorm(input, order, reducedDims(input, dim), keepdim),
});
defineOp({
  ...norm,
  params: { input: p.tensor, p: p.choice("fro"), ...reducing },
  decompose: ({ input, dim, keepdim }) => vectorNorm(input, 2, reducedDims(input, dim), keepdim),
});

defineOp({
  name: "dist",
  doc: "The norm of order `p` of the difference.",
  params: { input: p.tensor, other: p.tensor, p: euclidean },
  ...measuring,
  decompose: ({ input, other, p: order }) => {
    const difference = input.sub(other);
    return vectorNorm(difference, order, range(difference.ndim));
  },
});

defineOp({
  name: "renorm",
  doc: "Scales down each slice along `dim` whose norm is past `maxnorm`.",
  params: { input: p.tensor, p: p.float, dim: p.int, maxnorm: p.float },
  inplace: true,
  ...measuring,
  decompose: ({ input, p: order, dim, maxnorm }) => {
    check(input.ndim >= 2, () => `expected at least 2 dimensions, but got shape ${S.show(input.sizes)}`);
    check(order > 0 && maxnorm >= 0, () => `needs p > 0 and maxnorm >= 0, but got ${order} and ${maxnorm}`);
    const norms = vectorNorm(input, order, range(input.ndim).toSpliced(wrapDim(dim, input.ndim), 1), true);
    return input.mul(where(norms.gt(maxnorm), norms.add(1e-7).rdiv(maxnorm), 1));
  },
});

defineOp({
  name: "nn.functional.normalize",
  doc: "Divides by the norm along `dim`, or by `eps` if that is larger.",
  params: { input: p.tensor, p: euclidean, dim: p.withDefault(p.ints, [1]), eps: p.withDefault(p.scalar, 1e-12) },
  ...measuring,
  keepsOrder: true,
  decompose: ({ input, p: order, dim, eps }) =>
    input.div(atLeast(vectorNorm(input, order, reducedDims(input, dim), true), eps)),
});

/** At least `floor`, with the gradient that `x` itself has. */
export const raisedTo = defineComposite({
  name: "raised_to",
  forward: ([x, floor]) => x.maximum(floor),
  vjp: ({ grad }) => [grad, null],
});

defineOp({
  name: "nn.functional.cosine_similarity",
  aliases: ["cosine_similarity"],
  doc: "The cosine of the angle between vectors along `dim`.",
  params: { x1: p.tensor, x2: p.tensor, dim: p.withDefault(p.int, 1), eps: p.withDefault(p.scalar, 1e-8) },
  only: "function",
  ...measuring,
  decompose: ({ x1, x2, dim, eps }) => {
    const sizes = broadcastSizes(x1.sizes, x2.sizes);
    const dims = reducedDims(x1.expand(sizes), [dim]);
    const unit = (x: Value): Value => x.div(raisedTo([vectorNorm(x, 2, dims, true), eps]));
    return unit(x1.expand(sizes))
      .mul(unit(x2.expand(sizes)))
      .sum(dims);
  },
});

export const pairwiseDistance = defineOp({
  name: "nn.functional.pairwise_distance",
  aliases: ["pairwise_distance"],
  doc: "The distance between each pair of vectors along the last dimension.",
  params: { x1: p.tensor, x2: p.tensor, p: euclidean, eps: p.withDefault(p.scalar, 1e-6), keepdim: p.flag(false) },
  only: "function",
  promotion: "float",
  decompose: ({ x1, x2, p: order, eps, keepdim }) => {
    const difference = x1.sub(x2).add(eps);
    return vectorNorm(difference, order, reducedDims(difference, [-1]), keepdim);
  },
});

function rowDistances(a: Value, b: Value, order: number): Value {
  check(order >= 0, () => `p cannot be negative, but is ${order}`);
  const differences = a.unsqueeze(-2).sub(b.unsqueeze(-3));
  const dims = [differences.ndim - 1];
  return hasEmptyDim(differences, dims) ? differences.sum(dims) : vectorNorm(differences, order, dims);
}

/** From this many rows on, PyTorch trades accuracy for the speed of a matrix product. */
const PRODUCT_ROWS = 26;

defineOp({
  name: "cdist",
  doc: "The distance between each row of `x1` and each row of `x2`.",
  params: {
    x1: p.tensor,
    x2: p.tensor,
    p: euclidean,
    compute_mode: p.withDefault(
      p.choice("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"),
      "use_mm_for_euclid_dist_if_necessary",
    ),
  },
  only: "function",
  ...measuring,
  autocast: "float32",
  decompose: ({ x1, x2, p: order, compute_mode }) => {
    check(
      x1.ndim >= 2 && x2.ndim >= 2 && S.equal(x1.sizes[x1.ndim - 1], x2.sizes[x2.ndim - 1]),
      () => `expected matrices with rows of one length, but got shapes ${S.show(x1.sizes)} and ${S.show(x2.sizes)}`,
    );
    const isLarge = (x: Value): boolean => S.atMost(PRODUCT_ROWS, x.sizes[existingDim(x, -2)]);
    const byProduct = compute_mode.endsWith("necessary") ? isLarge(x1) || isLarge(x2) : compute_mode.startsWith("use");
    if (order !== 2 || !byProduct) return rowDistances(x1, x2, order);
    const squares = (x: Value): Value => x.square().sum([x.ndim - 1], true);
    const lengths = squares(x1).add(squares(x2).transpose(-1, -2));
    return root(lengths.sub(multiply(x1, x2.transpose(-1, -2)).mul(2)).maximum(0));
  },
});

defineOp({
  name: "nn.functional.pdist",
  aliases: ["pdist"],
  doc: "The distance between each row and each later row, as one vector.",
  params: { input: p.tensor, p: euclidean },
  only: "function",
  ...measuring,
  decompose: ({ input, p: order }) => {
    check(input.ndim === 2, () => `expected a matrix, but got shape ${S.show(input.sizes)}`);
    const [rows] = input.sizes;
    const pairs = S.floorDiv(S.mul(rows, S.max(S.sub(rows, 1), 0)), 2);
    const [i, j] = [iota(rows).unsqueeze(1), iota(rows)];
    const place = i
      .mul(sizeValue(rows, "int32"))
      .sub(i.mul(i.add(3)).shr(1))
      .add(j)
      .sub(1);
    // The diagonal and what lies below it land in one spare element at the end.
    const slots = where(j.gt(i), place, sizeValue(pairs, "int32"));
    return scatter(full([S.add(pairs, 1)], 0, input.dtype), [slots], rowDistances(input, input, order)).slice(
      0,
      0,
      pairs,
    );
  },
});
