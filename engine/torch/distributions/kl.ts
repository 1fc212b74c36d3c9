/** The Kullback-Leibler divergence, for the pairs of families that have it in closed form. */
import { check } from "../../core/errors.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import { Categorical, Dirichlet, OneHotCategorical } from "./categorical.ts";
import { Independent, TransformedDistribution } from "./composite.ts";
import { Bernoulli, Binomial, Geometric, Poisson } from "./counts.ts";
import type { Distribution } from "./distribution.ts";
import {
  Cauchy,
  Gumbel,
  HalfCauchy,
  HalfNormal,
  Laplace,
  LogNormal,
  Normal,
  Pareto,
  Uniform,
} from "./location-scale.ts";
import { LowRankMultivariateNormal, mahalanobis, MultivariateNormal, solveLower } from "./multivariate.ts";
import { Beta, ContinuousBernoulli, Exponential, Gamma, InverseGamma } from "./positive.ts";
import { halfLogDet, LOG_TWO_PI, logBeta, oneMinus, sumRightmost, type TensorLike } from "./support.ts";

type Class<D extends Distribution> = abstract new (...args: never) => D;

interface Rule {
  readonly first: Class<Distribution>;
  readonly second: Class<Distribution>;
  divergence(p: Distribution, q: Distribution): Tensor;
}

const rules: Rule[] = [];

/** Adds a rule for `kl_divergence`. That of the nearest classes is used, and among equals the latest. */
export function register_kl<P extends Distribution, Q extends Distribution>(
  type_p: Class<P>,
  type_q: Class<Q>,
  divergence: (p: P, q: Q) => Tensor,
): void {
  rules.unshift({ first: type_p, second: type_q, divergence });
}

export function kl_divergence(p: Distribution, q: Distribution): Tensor {
  const fitting = rules.filter(({ first, second }) => p instanceof first && q instanceof second);
  const isNearer = (a: Rule, b: Rule): boolean =>
    a.first === b.first ? a.second.prototype instanceof b.second : a.first.prototype instanceof b.first;
  check(
    fitting.length > 0,
    () => `no KL(p || q) is known for ${p?.constructor.name} and ${q?.constructor.name}: add one with register_kl`,
    "NotImplementedError",
  );
  return fitting.reduce((best, rule) => (isNearer(rule, best) ? rule : best)).divergence(p, q);
}

const alike = <D extends Distribution>(type: Class<D>, divergence: (p: D, q: D) => Tensor): void =>
  register_kl(type, type, divergence);
const infiniteWhere = (condition: Tensor, x: Tensor): Tensor => torch.where(condition, Infinity, x);

// Two families differ by p's entropy, and by q's log density, which is linear in a few expectations under p.

/** What cannot be used, since it is infinite or the number may lie outside its domain, is absent. */
interface Expectations {
  readonly low: TensorLike;
  readonly high: TensorLike;
  log?(): Tensor;
  /** Of `log (1 - x)`. */
  logRest?(): Tensor;
  /** The log of the expected `exp (-rate · x)`. */
  logLaplace?(rate: Tensor): Tensor;
}

/** The mean of `log x` from `low` to `high`. */
const meanLog = (low: Tensor, high: Tensor): Tensor => high.xlogy(high).sub(low.xlogy(low)).div(high.sub(low)).sub(1);
const LINE = { low: -Infinity, high: Infinity };
const gammaExpectations = (shape: Tensor, rate: Tensor): Expectations => ({
  low: 0,
  high: Infinity,
  log: () => shape.digamma().sub(rate.log()),
  logLaplace: (other) => other.div(rate).log1p().mul(shape).neg(),
});

const sources = new Map<Class<Distribution>, (p: never) => Expectations>([
  [Normal, (p: Normal) => ({ ...LINE, logLaplace: (rate) => rate.mul(p.scale).square().div(2).sub(rate.mul(p.loc)) })],
  [Gumbel, (p: Gumbel) => ({ ...LINE, logLaplace: (rate) => rate.mul(p.scale).add(1).lgamma().sub(rate.mul(p.loc)) })],
  [Laplace, () => LINE],
  [Exponential, (p: Exponential) => gammaExpectations(torch.ones_like(p.rate), p.rate)],
  [Gamma, (p: Gamma) => gammaExpectations(p.concentration, p.rate)],
  [Pareto, (p: Pareto) => ({ low: p.scale, high: Infinity, log: () => p.scale.log().add(p.alpha.reciprocal()) })],
  [ContinuousBernoulli, () => ({ low: 0, high: 1 })],
  [
    Beta,
    ({ concentration1: a, concentration0: b }: Beta) => ({
      low: 0,
      high: 1,
      log: () => a.digamma().sub(a.add(b).digamma()),
      logRest: () => b.digamma().sub(a.add(b).digamma()),
    }),
  ],
  [
    Uniform,
    ({ low, high }: Uniform) => ({
      low,
      high,
      log: () => meanLog(low, high),
      logRest: () => meanLog(oneMinus(high), oneMinus(low)),
      logLaplace: (rate) => {
        const span = high.sub(low).mul(rate);
        return span.neg().expm1().neg().div(span).log().sub(rate.mul(low));
      },
    }),
  ],
]);

/** `expected` gives the mean of q's log density under p, or nothing if that has no closed form. */
function against<Q extends Distribution>(
  type: Class<Q>,
  bounds: (q: Q) => [low: TensorLike, high: TensorLike],
  expected: (q: Q, p: Distribution, under: Expectations) => Tensor | undefined,
): void {
  for (const [source, expectationsOf] of sources) {
    register_kl(source, type, (p, q) => {
      const [under, [low, high]] = [expectationsOf(p as never), bounds(q)];
      const zeros = torch.zeros_like(p.entropy().add(q.entropy()));
      const isOutside = zeros.add(under.low).lt(low).logical_or(zeros.add(under.high).gt(high));
      const spillsBelow = (under.low === -Infinity && low !== -Infinity) || (under.low === 0 && q instanceof Pareto);
      if (spillsBelow || (under.high === Infinity && high !== Infinity)) return zeros.add(Infinity);
      const mean = expected(q, p, under);
      check(mean, `no KL(p || q) is known for ${p.constructor.name} and ${q.constructor.name}`, "NotImplementedError");
      return infiniteWhere(isOutside, p.entropy().add(mean).neg());
    });
  }
}

const [WHOLE, POSITIVE, UNIT] = [
  [-Infinity, Infinity],
  [0, Infinity],
  [0, 1],
].map((ends) => () => ends as [number, number]);

against(Normal, WHOLE, ({ loc, scale }, p) =>
  p.variance.add(p.mean.sub(loc).square()).div(scale.square()).add(LOG_TWO_PI).mul(-0.5).sub(scale.log()),
);
against(Gumbel, WHOLE, ({ loc, scale }, p, under) =>
  under
    .logLaplace?.(scale.reciprocal())
    .add(loc.div(scale))
    .exp()
    .add(p.mean.sub(loc).div(scale))
    .add(scale.log())
    .neg(),
);
against(Exponential, POSITIVE, ({ rate }, p) => rate.log().sub(rate.mul(p.mean)));
against(Gamma, POSITIVE, ({ concentration: a, rate }, p, under) =>
  under.log?.().mul(a.sub(1)).add(a.mul(rate.log())).sub(rate.mul(p.mean)).sub(a.lgamma()),
);
against(
  Beta,
  UNIT,
  ({ concentration1: a, concentration0: b }, _, { log, logRest }) =>
    logRest &&
    log?.()
      .mul(a.sub(1))
      .add(logRest().mul(b.sub(1)))
      .sub(logBeta(a, b)),
);
against(ContinuousBernoulli, UNIT, (q, p) => q.logits.mul(p.mean).sub(q.logNormalizer));
against(
  Uniform,
  (q) => [q.low, q.high],
  (q) => q.entropy().neg(),
);
against(
  Pareto,
  (q) => [q.scale, Infinity],
  ({ scale, alpha }, _, under) => under.log?.().mul(alpha.add(1)).neg().add(alpha.log()).add(alpha.mul(scale.log())),
);

// Within a family, these forms do not cancel where the two are close.

function betweenNormals(p: Record<"loc" | "scale", Tensor>, q: Record<"loc" | "scale", Tensor>): Tensor {
  const ratio = p.scale.div(q.scale).square();
  return ratio.add(p.loc.sub(q.loc).div(q.scale).square()).sub(1).sub(ratio.log()).mul(0.5);
}

function betweenGammas(p: Gamma | InverseGamma, q: Gamma | InverseGamma): Tensor {
  const [a, b, ratio] = [p.concentration, q.concentration, q.rate.div(p.rate)];
  return a
    .sub(b)
    .mul(a.digamma())
    .add(b.lgamma().sub(a.lgamma()))
    .sub(b.mul(ratio.log()))
    .add(a.mul(ratio.sub(1)));
}

function betweenCauchys(p: Cauchy, q: Cauchy): Tensor {
  return p.scale.sub(q.scale).square().add(p.loc.sub(q.loc).square()).div(p.scale.mul(q.scale).mul(4)).log1p();
}

/** `p · (logP - logQ)`, which is 0 where p is, and else infinite where q is 0. */
function termOf(p: Tensor, q: Tensor, logP: Tensor, logQ: Tensor): Tensor {
  const gap = torch.where(p.eq(0).logical_or(q.eq(0)), 0, logP.sub(logQ));
  return infiniteWhere(q.eq(0).logical_and(p.ne(0)), p.mul(gap));
}

function betweenChances(p: Bernoulli | Binomial | Geometric, q: Bernoulli | Binomial | Geometric): Tensor {
  const hit = termOf(p.probs, q.probs, F.logsigmoid(p.logits), F.logsigmoid(q.logits));
  return hit.add(
    termOf(oneMinus(p.probs), oneMinus(q.probs), F.logsigmoid(p.logits.neg()), F.logsigmoid(q.logits.neg())),
  );
}

const betweenCategories = (p: Categorical | OneHotCategorical, q: Categorical | OneHotCategorical): Tensor =>
  termOf(p.probs, q.probs, p.logits, q.logits).sum(-1);

alike(Normal, betweenNormals);
alike(LogNormal, betweenNormals);
alike(HalfNormal, (p, q) => betweenNormals(p.base_dist, q.base_dist));
alike(Cauchy, betweenCauchys);
alike(HalfCauchy, (p, q) => betweenCauchys(p.base_dist, q.base_dist));
alike(Gamma, betweenGammas);
alike(InverseGamma, betweenGammas);
alike(Bernoulli, betweenChances);
alike(Geometric, (p, q) => betweenChances(p, q).div(p.probs));
alike(Categorical, betweenCategories);
alike(OneHotCategorical, betweenCategories);
alike(Poisson, (p, q) => p.rate.mul(p.rate.log().sub(q.rate.log())).sub(p.rate.sub(q.rate)));
alike(Exponential, (p, q) => q.rate.div(p.rate).sub(1).sub(q.rate.div(p.rate).log()));
alike(Dirichlet, (p, q) =>
  p.concentration.sub(q.concentration).mul(p.meanLog).sum(-1).sub(p.logNormalizer).add(q.logNormalizer),
);

alike(Binomial, (p, q) => {
  // With fewer trials in p there is no closed form.
  const divergence = torch.where(p.total_count.lt(q.total_count), NaN, betweenChances(p, q).mul(p.total_count));
  return infiniteWhere(p.total_count.gt(q.total_count), divergence);
});

alike(Laplace, (p, q) => {
  const [ratio, gap] = [p.scale.div(q.scale), p.loc.sub(q.loc).abs()];
  return ratio.mul(gap.div(p.scale).neg().exp()).add(gap.div(q.scale)).sub(ratio.log()).sub(1);
});

register_kl(Normal, Laplace, (p, q) => {
  const [gap, z] = [p.loc.sub(q.loc), p.loc.sub(q.loc).div(p.scale).mul(Math.SQRT1_2)];
  const distance = z
    .square()
    .neg()
    .exp()
    .mul(p.scale)
    .mul(Math.sqrt(2 / Math.PI))
    .add(gap.mul(z.erf()));
  return distance.div(q.scale).add(q.scale.mul(2).log()).sub(p.entropy());
});

register_kl(Bernoulli, Poisson, (p, q) => q.rate.sub(p.probs.mul(q.rate.log())).sub(p.entropy()));
for (const bounded of [Bernoulli, Binomial])
  register_kl<Poisson, Bernoulli | Binomial>(Poisson, bounded, (p, q) =>
    torch.full_like(p.rate.add(q.probs), Infinity),
  );

type Gaussian = MultivariateNormal | LowRankMultivariateNormal;

for (const first of [MultivariateNormal, LowRankMultivariateNormal])
  for (const second of [MultivariateNormal, LowRankMultivariateNormal])
    register_kl<Gaussian, Gaussian>(first, second, (p, q) => {
      const [size] = p.event_shape;
      check(size === q.event_shape[0], "kl_divergence: the events have different sizes", "ValueError");
      const [own, other] = [p.factor, q.factor];
      const spread = solveLower(other, own)
        .square()
        .sum([-2, -1])
        .add(mahalanobis(other, q.loc.sub(p.loc)));
      return spread
        .sub(size)
        .div(2)
        .add(halfLogDet(other).sub(halfLogDet(own)));
    });

alike(Independent, (p, q) => {
  const count = p.reinterpreted_batch_ndims;
  check(count === q.reinterpreted_batch_ndims, "kl_divergence: the events have different ranks", "NotImplementedError");
  return sumRightmost(kl_divergence(p.base_dist, q.base_dist), count);
});

alike(TransformedDistribution, (p, q) => {
  // Transforms with no parameters of their own are equal if their classes are.
  const settings = (transform: object): unknown[] => [
    transform.constructor,
    ...Object.entries(transform).flatMap(([name, value]) =>
      /^(cached|inverse|(co)?domain)$/.test(name) ? [] : [value],
    ),
  ];
  const [own, other] = [p, q].map(({ transforms }) => transforms.flatMap(settings));
  const areEqual = own.length === other.length && own.every((value, at) => value === other[at]);
  check(areEqual, "kl_divergence: the transforms differ", "NotImplementedError");
  return kl_divergence(p.base_dist, q.base_dist);
});
