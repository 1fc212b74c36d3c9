/** The regularized incomplete gamma functions. A graph has no loops, so a quadrature does the work of a continued fraction. */
import { broadcastSizes } from "../core/layout.ts";
import { defineComposite, iota, type Value, where } from "./prims/index.ts";
import { defineBinary } from "./binary.ts";
import { lgamma, polygamma, STIRLING_START, stirlingRest } from "./gamma.ts";

/** `log(xᵃ e⁻ˣ / Γ(a))`. For a large `a` its terms nearly cancel, so they are taken together. */
export function logGammaKernel(a: Value, x: Value): Value {
  const gap = x.sub(a).div(a);
  const logRatio = where(gap.abs().lt(0.5), gap.log1p(), x.div(a).log());
  const large = a
    .mul(logRatio.sub(gap))
    .add(
      a
        .div(2 * Math.PI)
        .log()
        .mul(0.5),
    )
    .sub(stirlingRest(a));
  return where(a.lt(STIRLING_START), a.mul(x.log()).sub(x).sub(lgamma(a)), large);
}

/** The smaller tail at `x` and its derivative in `a`, both over the kernel. */
interface Tail {
  readonly isLower: Value;
  readonly mass: Value;
  readonly slope: Value;
}

function tailOf(a: Value, x: Value): Tail {
  const isDouble = a.dtype === "float64";
  const isSmall = x.lt(1);
  const isLower = isSmall.or(x.lt(a));
  const logX = x.log();

  let term = a.rdiv(1);
  let weight = logX.sub(polygamma(0, a.add(1)));
  let [series, seriesSlope] = [term, term.mul(weight)];
  for (let k = 1; k < (isDouble ? 20 : 12); k++) {
    term = term.mul(x).div(a.add(k));
    weight = weight.sub(a.add(k).rdiv(1));
    [series, seriesSlope] = [series.add(term), seriesSlope.add(term.mul(weight))];
  }

  // The integral over t = x·eᵛ, away from the mode, by the trapezoid rule after a double exponential substitution.
  const step = isDouble ? 1 / 16 : 1 / 6;
  const node = iota(8 / step, a.dtype)
    .mul(step)
    .sub(3.8);
  const stretch = node.sub(node.neg().exp()).exp();
  const width = a.sub(x).abs().add(x.sqrt()).rdiv(1);
  const v = where(isLower, width.neg(), width).unsqueeze(-1).mul(stretch);
  const height = a
    .sub(x)
    .unsqueeze(-1)
    .mul(v)
    .sub(x.unsqueeze(-1).mul(v.expm1().sub(v)))
    .exp();
  const masses = height.mul(stretch.mul(node.neg().exp().add(1)).mul(step));
  const [integral, moment] = [masses, masses.mul(v)].map((terms) => terms.sum([a.ndim]).mul(width));
  const integralSlope = integral.mul(logX.sub(polygamma(0, a))).add(moment);
  return { isLower, mass: where(isSmall, series, integral), slope: where(isSmall, seriesSlope, integralSlope) };
}

const alike = (a: Value, x: Value): Value[] => [a, x].map((each) => each.expand(broadcastSizes(a.sizes, x.sizes)));

/** How a sample `x` of the gamma distribution of shape `a` moves with `a`, at a fixed quantile. */
export function gammaQuantileSlope(a: Value, x: Value): Value {
  const { isLower, slope } = tailOf(a, x);
  return where(isLower, slope.neg(), slope).mul(x);
}

const incompleteGamma = defineComposite<{ isUpper: boolean }>({
  name: "incomplete_gamma",
  forward: (inputs, { isUpper }) => {
    const [a, x] = alike(inputs[0], inputs[1]);
    const { isLower, mass } = tailOf(a, x);
    const [isNone, isAll] = [x.eq(0).or(a.eq(Infinity)), a.eq(0).or(x.eq(Infinity))];
    const tail = logGammaKernel(a, x).exp().mul(mass).minimum(1);
    const usual = where(isUpper ? isLower.not() : isLower, tail, tail.rsub(1));
    const limit = (isUpper ? isNone : isAll).to(a.dtype);
    return where(a.ge(0).and(x.ge(0)).not().or(isNone.and(isAll)), NaN, where(isNone.or(isAll), limit, usual));
  },
  vjp: ({ inputs: [a, x], attrs, grad, needs }) => {
    const density = where(x.eq(0), x.pow(a.sub(1)), logGammaKernel(a, x).exp().div(x));
    const inX = grad.mul(attrs.isUpper ? density.neg() : density);
    return [needs[0] ? inX.mul(gammaQuantileSlope(...(alike(a, x) as [Value, Value]))).neg() : null, inX];
  },
});

defineBinary("igamma special.gammainc", "The regularized lower incomplete gamma function.", (a, x) =>
  incompleteGamma([a, x], { isUpper: false }),
);
defineBinary("igammac special.gammaincc", "The regularized upper incomplete gamma function.", (a, x) =>
  incompleteGamma([a, x], { isUpper: true }),
);
