/** Powers, sums of exponentials, slopes, covariances and distances of complex tensors. */
import { check } from "../../core/errors.ts";
import { range, wrapDim, wrapDims } from "../../core/layout.ts";
import { alongAxis, slopesOf } from "../cumulative.ts";
import { diagonalOf } from "../diagonals.ts";
import { vectorNorm } from "../distances.ts";
import { transposed } from "../linalg/matrices.ts";
import { constant, fullLike, iota, pad, type Value, where } from "../prims/index.ts";
import { covariance, dropSingle } from "../statistics.ts";
import { minus, promoting, runningProduct } from "./arithmetic.ts";
import { defineRule } from "./define.ts";
import { extracted } from "./matrices.ts";
import { Complex, converted, type Numeric, realOperator, realPart } from "./number.ts";
import { partOf, partwise } from "./structure.ts";

defineRule<Record<string, Numeric>>("float_power", ({ input, exponent }) =>
  Complex.of(converted(input, "float64")).pow(converted(exponent, "float64")),
);

defineRule(
  "ldexp",
  promoting((x, exponent) => {
    const scaled = Complex.of(x).map((input) => realOperator("ldexp", { input, other: realPart(exponent) }));
    return exponent instanceof Complex ? scaled.mul(Complex.of(exponent.im.mul(Math.LN2)).timesI().exp()) : scaled;
  }),
);

defineRule("logspace", (args, context) => {
  const [re, im] = (["re", "im"] as const).map((part) => realOperator("linspace", partOf(args, context, part)));
  return Complex.of((args.base as Value).to(re.dtype)).pow(new Complex(re, im));
});

defineRule<{ x: Complex }>("linalg.vander", (args, { real }) => {
  const powers = real({ ...args, x: args.x.re }) as Value;
  const factors = args.x.map((part) => part.unsqueeze(-1).expand(powers.sizes));
  return runningProduct(Complex.choose(iota(powers.size(-1)).eq(0), factors.filled(1), factors), powers.ndim - 1);
});

/** The imaginary part stays near that of the term with the larger real part. */
function logAddExp(a: Complex, b: Complex): Complex {
  const [larger, smaller] = [Complex.choose(a.re.lt(b.re), b, a), Complex.choose(a.re.lt(b.re), a, b)];
  const { re, im } = smaller.sub(larger);
  return larger.add(new Complex(where(a.re.eq(b.re).and(re.isnan()), 0, re), im).exp().log1p());
}

defineRule(
  "logaddexp",
  promoting((a, b) => logAddExp(Complex.of(a), Complex.of(b))),
);

defineRule<{ input: Complex; dim: number }>("logcumsumexp", ({ input, dim }) => {
  const axis = wrapDim(dim, input.re.ndim);
  const reaches = range(Math.ceil(Math.log2((input.re.ndim && input.re.size(axis)) || 1))).map((round) => 2 ** round);
  if (reaches.length === 0) return input.mul(1);
  const shifted = (x: Value, by: number, value = 0): Value => pad(x, axis, by, -by, { value });
  const before = ({ re, im }: Complex, by: number): Complex => new Complex(shifted(re, by, -Infinity), shifted(im, by));
  const totals = reaches.reduce((z, reach) => logAddExp(z, before(z, reach)), input);
  // Adding one term at a time, as PyTorch does, gives whole turns more or less. They add up until a term leads.
  const earlier = before(totals, 1);
  let [turns, follows] = [logAddExp(input, earlier).im.sub(totals.im).detach(), input.re.lt(earlier.re)];
  for (const reach of reaches)
    [turns, follows] = [turns.add(where(follows, shifted(turns, reach), 0)), follows.and(shifted(follows, reach))];
  return new Complex(totals.re, totals.im.add(turns));
});

type Slopes = { input: Numeric; spacing: Numeric | Numeric[] | null; dim: number[] | null; edge_order: number };

defineRule<Slopes>("gradient", (args, context) => {
  const { input, spacing, dim, edge_order } = args;
  const [{ ndim, dtype }] = context.real(partOf(args, context, "re")) as Value[];
  return (dim ? wrapDims(dim, ndim) : range(ndim)).map((axis, at) => {
    const given = Complex.of(converted((Array.isArray(spacing) ? spacing[at] : spacing) ?? constant(1, dtype), dtype));
    const count = realPart(input).size(axis) - 1;
    const step = (x: Value): Value => (x.ndim > 0 ? x.slice(0, 1, count).sub(x.slice(0, 0, count)) : x.expand([count]));
    const steps = given.map((part) => alongAxis(step(part), axis, ndim));
    return Complex.cat(slopesOf(Complex.of(converted(input, dtype)), steps, axis, edge_order), axis);
  });
});

type Weights = { input: Complex; correction?: number; fweights: Value | null; aweights: Value | null };

defineRule<Weights>("cov corrcoef", (args, { real }) => {
  const { input, correction, fweights, aweights } = args;
  real({ ...args, input: input.re });
  const rows = input.re.ndim === 2 ? input : input.map((part) => part.reshape([1, part.numel]));
  const parts = transposed(rows.pairs).reshape([2 * rows.re.size(0), rows.re.size(1)]);
  const matrix = extracted(covariance(parts, correction ?? 1, fweights, aweights)).mul(2);
  if (correction !== undefined) return matrix.map(dropSingle);
  const deviations = diagonalOf(matrix.re).sqrt();
  const scale = deviations.unsqueeze(1).mul(deviations);
  return matrix.map((part) => dropSingle(realOperator("clamp", { input: part.div(scale), min: -1, max: 1 })));
});

type Distances = Record<string, Numeric> & { eps: Value };

/** The arguments of the real `pairwise_distance` that has the same result. */
function apart(a: Numeric, b: Numeric, eps: Value): Record<string, unknown> {
  const gap = minus(a, b);
  const x1 = gap.add(eps.to(gap.re.dtype)).abs();
  return { x1, x2: fullLike(x1, 0), eps: 0 };
}

defineRule<Distances>("nn.functional.pairwise_distance", (args, { real }) =>
  real({ ...args, ...apart(args.x1, args.x2, args.eps) }),
);

defineRule<Distances>("nn.functional.triplet_margin_loss", (args, context) => {
  context.real(partOf(args, context, "re"));
  const distance = (a: Numeric, b: Numeric): Value =>
    realOperator("nn.functional.pairwise_distance", { ...apart(a, b, args.eps), p: args.p, keepdim: true });
  const [positive, away] = [distance(args.anchor, args.positive), distance(args.anchor, args.negative)];
  const negative = args.swap ? away.minimum(distance(args.positive, args.negative)) : away;
  return context.real({ ...args, anchor: fullLike(positive, 0), positive, negative, p: 1, eps: 0, swap: false });
});

defineRule<{ input: Complex; p: number; dim: number; maxnorm: number }>("renorm", (args, { real }) => {
  const { input, p, dim, maxnorm } = args;
  const { ndim } = real({ ...args, input: input.re }) as Value;
  const norms = vectorNorm(input.abs(), p, range(ndim).toSpliced(wrapDim(dim, ndim), 1), true);
  return input.mul(where(norms.gt(maxnorm), norms.add(1e-7).rdiv(maxnorm), 1));
});

type Scaling = { input: Numeric; normalized_shape: unknown[]; weight: Numeric | null; eps: Value | null };

// As in PyTorch, it is the mean of the squares, not of the squared magnitudes.
defineRule<Scaling>("nn.functional.rms_norm", (args, { real }) => {
  const { ndim, dtype } = real({
    ...args,
    input: realPart(args.input),
    weight: args.weight && realPart(args.weight),
  }) as Value;
  const [z, dims] = [Complex.of(args.input), range(ndim).slice(-args.normalized_shape.length)];
  const floor = args.eps?.to(dtype) ?? (dtype === "float64" ? 2 ** -52 : 2 ** -23);
  const mean = z.mul(z).map((part) => part.mean(dims, true));
  return z.div(mean.add(floor).sqrt()).mul(args.weight ?? 1);
});

defineRule<{ input: Numeric; dtype: unknown }>("softmax log_softmax nn.functional.softmin", (args, context) => {
  check(
    args.dtype && !context.wantsComplex,
    "takes a complex tensor only with a real dtype, which drops its imaginary part",
  );
  return context.real({ ...args, input: realPart(args.input) });
});

defineRule("nn.functional.feature_alpha_dropout", (args, context) => {
  check(!args.training || args.p === 0, "cannot drop complex elements");
  return partwise(args, context);
});

// As in PyTorch, a real mean is that of both parts.
defineRule<{ mean: Numeric; std: Numeric }>("normal", (args, { real }) => {
  const { mean, std } = args;
  const means = mean instanceof Complex ? [mean.re, mean.im] : [mean, mean];
  const [re, im] = means.map((part) => real({ ...args, mean: part, std: std.mul(Math.SQRT1_2) }) as Value);
  return new Complex(re, im);
});
