/** Drawing categories by their weights. */
import { check } from "../core/errors.ts";
import { wrapDim } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { argsort, positions, requiring, scan, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { unitExponential, unitUniform } from "./random.ts";
import { positionOf } from "./reductions.ts";
import { countPreceding, precedesSide } from "./searching.ts";
import { softmaxOf } from "./softmax.ts";

/** Each category rings after an exponential time at the rate of its weight; the first `count` to ring are drawn. */
function race(weights: Value, dim: number, count: Size): Value {
  const speeds = weights.div(unitExponential(weights.sizes, weights.dtype));
  if (S.equal(count, 1)) return positionOf(speeds, speeds.amax([dim], true), dim);
  return argsort(speeds, dim, true).slice(dim, 0, count);
}

/** Looks uniform values up in the running sum, by bisection. */
function invertDistribution(weights: Value, dim: number, count: Size): Value {
  const [categories, sizes] = [weights.sizes[dim], weights.sizes.with(dim, count)];
  // A parallel sum rounds unevenly; the running maximum makes it flat across weights of zero.
  const sums = scan(where(weights.gt(0), scan(weights, dim, "sum"), 0), dim, "max");
  const goals = unitUniform(sizes, weights.dtype).mul(sums.slice(dim, S.sub(categories, 1), 1));
  return countPreceding(sums.slice(dim, 0, S.sub(categories, 1)), goals, precedesSide(true)).to("int64");
}

defineOp({
  name: "multinomial",
  doc: "Draws `num_samples` positions from each row, with chances in proportion to its elements.",
  params: { input: p.tensor, num_samples: p.size, replacement: p.flag(false), generator: p.generator },
  promotion: "floatOnly",
  decompose: ({ input, num_samples: count, replacement }) => {
    check(input.ndim === 1 || input.ndim === 2, () => `expected 1 or 2 dimensions, but got ${S.show(input.sizes)}`);
    const dim = input.ndim - 1;
    check(S.less(0, count), () => `num_samples must be positive, but is ${S.hint(count)}`);
    check(
      S.atMost(replacement ? 1 : count, input.sizes[dim]),
      () => `cannot draw ${S.hint(count)} of ${S.hint(input.sizes[dim])} categories without replacement`,
    );
    const given = input.detach();
    const weights = requiring(given, given.ge(0).and(given.lt(Infinity)), "weights");
    const drawn = (replacement && !S.equal(count, 1) ? invertDistribution : race)(weights, dim, count);
    return requiring(drawn, weights.amax([dim], true).gt(0), "weights");
  },
});

defineOp({
  name: "nn.functional.gumbel_softmax",
  doc: "A differentiable sample of categories; with `hard` it is one-hot, and keeps the soft sample's gradient.",
  params: {
    logits: p.tensor,
    tau: p.withDefault(p.scalar, 1),
    hard: p.flag(false),
    eps: p.withDefault(p.float, 1e-10),
    dim: p.withDefault(p.int, -1),
  },
  promotion: "floatOnly",
  decompose: ({ logits, tau, hard, dim }) => {
    check(logits.ndim > 0, "the logits need a dimension of categories");
    const axis = wrapDim(dim, logits.ndim);
    const soft = softmaxOf([logits.sub(unitExponential(logits.sizes, logits.dtype).log()).div(tau)], { dim: axis });
    if (!hard) return soft;
    const oneHot = positions(soft.sizes, axis, "int64").eq(positionOf(soft, soft.amax([axis], true), axis));
    return soft.sub(soft.detach()).add(oneHot.to(soft.dtype));
  },
});
