/** The gamma function's logarithm, its derivatives, and the zeta function that they come from. */
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import { constant, defineComposite, defineFunction, iota, type Value, where } from "./prims/index.ts";
import { approximate, polynomial } from "./approximation.ts";
import { pointwise } from "./arithmetic.ts";
import { type Binary, defineBinary } from "./binary.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { defineUnary, isinf } from "./unary.ts";

/** The Bernoulli numbers B₂, B₄ and so on, which all the asymptotic series here are made of. */
const BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510];
const STIRLING = BERNOULLI.map((number, k) => number / ((2 * k + 1) * (2 * k + 2)));
const HALF_LOG_TAU = Math.log(2 * Math.PI) / 2;

/** From where the asymptotic series are accurate, and with how many terms. */
const START = 9;
const termsFor = (x: Value): number => (x.dtype === "float64" ? BERNOULLI.length : 4);
const factorial = (n: number): number => range(n, 1).reduce((product, factor) => product * factor, 1);

function exactLogGamma(x: number): number {
  if (x < START) return exactLogGamma(x + 1) - Math.log(x);
  const series = STIRLING.reduce((sum, coefficient, k) => sum + coefficient / x ** (2 * k + 1), 0);
  return (x - 0.5) * Math.log(x) - x + HALF_LOG_TAU + series;
}

/** With its zeros at 1 and 2 divided out, so that it is accurate near them; as a function of `log x`. */
const logGammaCore = approximate(
  (log) => exactLogGamma(Math.exp(log)) / (Math.expm1(log) * (Math.exp(log) - 2)),
  0,
  Math.log(START),
);

/** What Stirling's formula leaves of `lgamma`, for `x` from `STIRLING_START` on. */
export const stirlingRest = (x: Value): Value => polynomial(x.square().rdiv(1), STIRLING.slice(0, termsFor(x))).div(x);
export { START as STIRLING_START };

function positiveLogGamma(x: Value): Value {
  const [small, log] = [x.lt(1), x.log()];
  const core = logGammaCore(where(small, x.log1p(), log)).mul(x.sub(1));
  const large = x
    .sub(0.5)
    .mul(log.sub(1))
    .add(HALF_LOG_TAU - 0.5)
    .add(stirlingRest(x));
  return where(small, core.mul(x).sub(log), where(x.lt(START), core.mul(x.sub(2)), large));
}

/** π times the distance to the nearest integer, which keeps a sine accurate for any `x`. */
const reducedAngle = (x: Value): Value => x.sub(x.round()).mul(Math.PI);

export const lgamma = defineFunction(
  "lgamma",
  (x) => {
    const direct = positiveLogGamma(where(x.lt(0), x.rsub(1), x.abs()));
    const reflected = reducedAngle(x).sin().abs().log().add(direct).rsub(Math.log(Math.PI));
    return where(isinf(x), Infinity, where(x.lt(0), reflected, direct));
  },
  (grad, x) => grad.mul(polygamma(0, x)),
);

function digamma(x: Value): Value {
  const positive = where(x.lt(0), x.rsub(1), x);
  const far = positive.add(START);
  const inverse = far.square().rdiv(1);
  const coefficients = BERNOULLI.slice(0, termsFor(x)).map((number, k) => number / (2 * k + 2));
  let result = far.log().sub(far.rdiv(0.5)).sub(polynomial(inverse, coefficients).mul(inverse));
  for (let k = START - 1; k >= 0; k--) result = result.sub((k === 0 ? positive : positive.add(k)).rdiv(1));
  const angle = reducedAngle(x);
  return where(x.lt(0), where(angle.eq(0), NaN, result.sub(angle.cos().mul(Math.PI).div(angle.sin()))), result);
}

/** Hurwitz's zeta function for `q > 0`, by the Euler-Maclaurin formula. */
function positiveZeta(s: Value, q: Value): Value {
  const far = q.add(START);
  let factor = s.div(far);
  let tail = far.div(s.sub(1)).add(0.5);
  BERNOULLI.slice(0, termsFor(q)).forEach((number, k) => {
    tail = tail.add(factor.mul(number / factorial(2 * k + 2)));
    factor = factor.mul(
      s
        .add(2 * k + 1)
        .mul(s.add(2 * k + 2))
        .div(far.square()),
    );
  });
  const scale = far.pow(s.neg());
  return range(START).reduceRight((sum, k) => sum.add(q.add(k).pow(s.neg())), where(scale.eq(0), 0, tail.mul(scale)));
}

function hurwitzZeta(s: Value, q: Value): Value {
  // The terms below zero mirror a finite run of positive ones.
  const start = where(q.gt(0), q, q.sub(q.floor()));
  const mirrored = positiveZeta(s, q.ceil().sub(q)).sub(positiveZeta(s, q.rsub(1)));
  const signed = where(s.rem(2).eq(0), mirrored, where(s.rem(1).eq(0), mirrored.neg(), NaN));
  const sum = positiveZeta(s, start).add(where(q.gt(0), 0, signed));
  return where(s.lt(1), NaN, where(s.eq(1).or(start.eq(0)), Infinity, sum));
}

const zetaComposite = defineComposite({
  name: "zeta",
  forward: ([s, q]) => hurwitzZeta(s, q),
  vjp: ({ inputs: [s, q], grad, needs }) => {
    check(!needs[0], "the zeta function has no derivative in its exponent");
    return [null, grad.mul(s.neg().mul(zeta(s.add(1), q)))];
  },
});
const zeta: Binary = (s, q) => zetaComposite([s, q]);

const polygammaComposite = defineComposite<{ order: number }>({
  name: "polygamma",
  forward: ([x], { order }) =>
    order === 0 ? digamma(x) : hurwitzZeta(constant(order + 1, x.dtype), x).mul((-1) ** (order + 1) * factorial(order)),
  vjp: ({ inputs: [x], attrs: { order }, grad }) => [grad.mul(polygamma(order + 1, x))],
});

export function polygamma(order: number, x: Value): Value {
  return polygammaComposite([x], { order });
}

defineUnary("lgamma special.gammaln", "The logarithm of the gamma function's magnitude.", lgamma);
defineUnary("digamma special.digamma special.psi", "The derivative of `lgamma`.", (x) => polygamma(0, x));
defineBinary("special.zeta", "Hurwitz's zeta function: the sum of `(k + other)^-input` over all k from 0.", zeta);

defineOp({
  name: "polygamma",
  aliases: ["special.polygamma"],
  doc: "The derivative of order `n` of `digamma`.",
  params: { n: p.int, input: p.tensor },
  self: "input",
  ...pointwise,
  promotion: "float",
  decompose: ({ n, input }) => {
    check(n >= 0, () => `n cannot be negative, but is ${n}`);
    return polygamma(n, input);
  },
});

defineOp({
  name: "mvlgamma",
  aliases: ["special.multigammaln"],
  doc: "The logarithm of the multivariate gamma function of dimension `p`.",
  params: { input: p.tensor, p: p.int },
  ...pointwise,
  promotion: "float",
  decompose: ({ input, p: dimension }) => {
    check(dimension >= 1, () => `p must be at least 1, but is ${dimension}`);
    const terms = lgamma(input.unsqueeze(-1).sub(iota(dimension, input.dtype).mul(0.5)));
    return terms.sum([input.ndim]).add((dimension * (dimension - 1) * Math.log(Math.PI)) / 4);
  },
});
