/** Distributions that are drawn by rejection. A graph has no loops, so each element draws several tries, and keeps the first good one. */
import { broadcastSizes } from "../core/layout.ts";
import { defineComposite, iota, requiring, scan, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import { gammaQuantileSlope, logGammaKernel } from "./incomplete-gamma.ts";
import * as p from "./parameters.ts";
import { checkedProbability, unitExponential, unitNormal, unitUniform } from "./random.ts";

/** Along the last axis. The numbers of tries below leave a chance under 1e-9 that none is good, and then it is `fallback`. */
function firstAccepted(tries: Value, isGood: Value, fallback: Value): Value {
  const [dim, count] = [tries.ndim - 1, tries.size(-1)];
  const first = where(isGood, iota(count), count).amin([dim], true);
  return where(first.squeeze([dim]).eq(count), fallback, where(iota(count).eq(first), tries, 0).sum([dim]));
}

const notNegative = (x: Value): Value => requiring(x, x.ge(0), "rate");
const SMALLEST = { float32: 2 ** -126, float64: 2 ** -1022 } as const;

/** Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the sample scaled down. */
function gamma(shape: Value): Value {
  const { dtype } = shape;
  const sizes = [...shape.sizes, 8];
  const base = where(shape.lt(1), shape.add(1), shape).sub(1 / 3);
  const [d, normal] = [base.unsqueeze(-1), unitNormal(sizes, dtype)];
  const t = normal.div(d.mul(9).sqrt());
  const growth = t.mul(t.mul(t.add(3)).add(3));
  const logRatio = normal
    .square()
    .mul(0.5)
    .add(d.mul(t.log1p().mul(3).sub(growth)));
  const isGood = t.gt(-1).and(unitExponential(sizes, dtype).neg().lt(logRatio));
  const sample = firstAccepted(d.mul(t.add(1).square().mul(t.add(1))), isGood, base);
  const scale = where(shape.lt(1), unitExponential(shape.sizes, dtype).div(shape).neg().exp(), 1);
  return sample.mul(scale).maximum(SMALLEST[dtype as keyof typeof SMALLEST]);
}

/** The sample, with the gradient that it has as a quantile. */
const reparameterized = defineComposite({
  name: "standard_gamma",
  forward: ([, sample]) => sample,
  vjp: ({ inputs: [shape, sample], grad }) => [grad.mul(gammaQuantileSlope(shape, sample).detach()), null],
});

const drawing = { only: "function", promotion: "floatOnly" } as const;

defineOp({
  name: "_standard_gamma",
  doc: "Draws from gamma distributions with these shapes and a rate of 1. The samples are differentiable in the shapes.",
  params: { input: p.tensor, generator: p.generator },
  ...drawing,
  decompose: ({ input }) => reparameterized([input, gamma(notNegative(input.detach()))]),
});

/** Below this mean a count is found by adding up its probabilities, of which this many hold all but 1e-15. */
const SMALL_MEAN = 10;
const SMALL_COUNTS = 48;

/** `ratios` has, along a last axis, each probability over the one before it, and first the first itself. */
function byInversion(ratios: Value): Value {
  const dim = ratios.ndim - 1;
  const totals = scan(scan(ratios, dim, "prod"), dim, "sum");
  const goal = unitUniform(ratios.sizes.with(dim, 1), ratios.dtype).mul(totals.slice(dim, SMALL_COUNTS - 1, 1));
  return totals.lt(goal).to(ratios.dtype).sum([dim]);
}

/** The log of Poisson's probability of `count`. */
const logPoisson = (count: Value, mean: Value): Value => logGammaKernel(count.add(1), mean).sub(mean.log());

/** Hörmann's transformed rejection, whose hat has the shape that `a` and `b` give it. */
function byHat(centre: Value, a: Value, b: Value, logHeight: (count: Value) => Value): Value {
  const sizes = centre.sizes.with(-1, 20);
  const u = unitUniform(sizes, centre.dtype).sub(0.5);
  const edge = u.abs().rsub(0.5);
  const count = a.mul(2).div(edge).add(b).mul(u).add(centre).floor();
  const logHat = a.div(edge.square()).add(b).log().add(unitExponential(sizes, centre.dtype)).neg();
  return firstAccepted(count, count.ge(0).and(logHat.le(logHeight(count))), centre.squeeze([centre.ndim - 1]).floor());
}

defineOp({
  name: "poisson",
  doc: "Draws from Poisson distributions with these rates.",
  params: { input: p.tensor, generator: p.generator },
  ...drawing,
  decompose: ({ input }) => {
    const rate = notNegative(input.detach()).unsqueeze(-1);
    const k = iota(SMALL_COUNTS, rate.dtype);
    const small = byInversion(where(k.eq(0), 1, rate.minimum(SMALL_MEAN).div(k)));
    const b = rate.sqrt().mul(2.53).add(0.931);
    const logScale = b.sub(3.4).rdiv(1.1328).add(1.1239).log();
    const large = byHat(rate.add(0.43), b.mul(0.02483).sub(0.059), b, (count) => logPoisson(count, rate).sub(logScale));
    return where(input.lt(SMALL_MEAN), small, large);
  },
});

defineOp({
  name: "binomial",
  doc: "Draws how many of `count` trials succeed, each with the chance `prob`.",
  params: { count: p.tensor, prob: p.tensor, generator: p.generator },
  ...drawing,
  decompose: ({ count, prob }) => {
    const sizes = broadcastSizes(count.sizes, prob.sizes);
    const [n, given] = [notNegative(count), checkedProbability(prob)].map((x) =>
      x.detach().expand(sizes).unsqueeze(-1),
    );
    const chance = given.minimum(given.rsub(1));
    const [mean, rest] = [n.mul(chance), n.mul(chance.rsub(1))];
    const k = iota(SMALL_COUNTS, n.dtype);
    const ratios = n
      .sub(k)
      .add(1)
      .maximum(0)
      .div(k)
      .mul(chance.div(chance.rsub(1)));
    const small = byInversion(where(k.eq(0).or(mean.ge(SMALL_MEAN)), 1, ratios));

    const spread = mean.mul(chance.rsub(1)).sqrt();
    const b = spread.mul(2.53).add(1.15);
    const logWeight = (hits: Value): Value => logPoisson(hits, mean).add(logPoisson(n.sub(hits), rest));
    const logScale = b
      .rdiv(5.1)
      .add(2.83)
      .mul(spread)
      .log()
      .add(logWeight(n.add(1).mul(chance).floor()));
    const a = b.mul(0.0248).add(chance.mul(0.01)).sub(0.0873);
    const large = byHat(mean.add(0.5), a, b, (hits) => where(hits.le(n), logWeight(hits).sub(logScale), -Infinity));

    const [trials, isSmall, isMirrored] = [n, mean.lt(SMALL_MEAN), given.gt(0.5)].map((x) => x.squeeze([sizes.length]));
    const hits = where(isSmall, small, large);
    return where(isMirrored, trials.sub(hits), hits);
  },
});
