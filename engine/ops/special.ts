/** The error function's family, and other special functions. */
import { defineFunction, fullLike, sign, type Value, where } from "./prims/index.ts";
import { approximate, approximateOnRay, sumSeries } from "./approximation.ts";
import { pointwise } from "./arithmetic.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { defineUnary, isinf, type Unary } from "./unary.ts";

const ROOT_PI = Math.sqrt(Math.PI);

/** `exp(x²) · erfc(x)` for `x >= 0`: by a series near zero, and by a continued fraction beyond. */
function exactErfcx(x: number): number {
  if (x < 1) return Math.exp(x * x) - (2 / ROOT_PI) * sumSeries(x, (n) => (2 * x * x) / (2 * n + 1));
  let fraction = x;
  for (let n = 400; n > 0; n--) fraction = x + n / 2 / fraction;
  return 1 / (ROOT_PI * fraction);
}

const erfcxCore = approximateOnRay((x) => (x + 0.5) * exactErfcx(x), 3.75);
const erfcxOfSize = (x: Value): Value => erfcxCore(x.abs()).div(x.abs().add(0.5));

/** `exp(factor · x²)`. The square is split, since its rounding error would be magnified. */
function gaussian(x: Value, factor: number): Value {
  const size = x.abs().minimum(64);
  const coarse = size.mul(64).floor().div(64);
  return coarse
    .square()
    .mul(factor)
    .exp()
    .mul(size.sub(coarse).mul(size.add(coarse)).mul(factor).exp());
}

const erfc = defineFunction(
  "erfc",
  (x) => where(x.lt(0.5), x.erf().rsub(1), erfcxOfSize(x).mul(gaussian(x, -1))),
  (grad, x) =>
    grad.mul(
      x
        .square()
        .neg()
        .exp()
        .mul(-2 / ROOT_PI),
    ),
);

const erfcx = defineFunction(
  "erfcx",
  (x) => where(x.lt(0), gaussian(x, 1).mul(2).sub(erfcxOfSize(x)), erfcxOfSize(x)),
  (grad, x, y) =>
    grad.mul(
      x
        .mul(y)
        .mul(2)
        .sub(2 / ROOT_PI),
    ),
);

const ndtr: Unary = (x) => erfc(x.mul(-Math.SQRT1_2)).mul(0.5);

const logNdtr = defineFunction(
  "log_ndtr",
  (x) => {
    const leftTail = erfcxOfSize(x.mul(Math.SQRT1_2)).mul(0.5).log().sub(x.square().mul(0.5));
    return where(x.lt(-1), leftTail, ndtr(x.neg()).neg().log1p());
  },
  (grad, x) => grad.mul(erfcx(x.mul(-Math.SQRT1_2)).rdiv(Math.SQRT2 / ROOT_PI)),
);

/** `erfinv(x) / x` as a function of the depth `-log(1 - x²)`, by Newton's method on the logarithm of erfc. */
function exactInverseRatio(depth: number): number {
  const x = Math.sqrt(-Math.expm1(-depth));
  let y = Math.sqrt(depth);
  for (let step = 0; step < 8; step++) {
    const scaled = exactErfcx(y);
    y += ((Math.log(scaled) - y * y + depth + Math.log1p(x)) * scaled * ROOT_PI) / 2;
  }
  return y / x;
}

/** Up to the depths that the smallest float32 and float64 reach. */
const [singleInverse, doubleInverse] = [104, 745].map((deepest) =>
  approximate((u) => exactInverseRatio(4 * Math.expm1(u)) / Math.sqrt(4 * Math.exp(u)), 0, Math.log1p(deepest / 4)),
);

/** `complement` is `1 - x²`, which the caller can compute without cancellation. */
function inverseErf(x: Value, complement: Value): Value {
  const depth = complement.log().neg();
  const core = (x.dtype === "float64" ? doubleInverse : singleInverse)(depth.div(4).log1p());
  return x.mul(where(complement.eq(0), Infinity, core.mul(depth.add(4).sqrt())));
}

const erfinv = defineFunction(
  "erfinv",
  (x) => inverseErf(x, x.rsub(1).mul(x.add(1))),
  (grad, _, y) =>
    grad.mul(
      y
        .square()
        .exp()
        .mul(ROOT_PI / 2),
    ),
);

const ndtri = defineFunction(
  "ndtri",
  (x) => inverseErf(x.mul(2).sub(1), x.mul(4).mul(x.rsub(1))).mul(Math.SQRT2),
  (grad, _, y) =>
    grad.mul(
      y
        .square()
        .mul(0.5)
        .exp()
        .mul(ROOT_PI * Math.SQRT2),
    ),
);

defineUnary("erfc special.erfc", "`1 - erf(x)`, accurate for large `x`.", erfc);
defineUnary("special.erfcx", "`exp(x²) * erfc(x)`, without overflow.", erfcx);
defineUnary("erfinv special.erfinv", "The inverse of the error function.", erfinv);
defineUnary("special.ndtr", "The chance that a standard normal value is below each element.", ndtr);
defineUnary("special.log_ndtr", "The logarithm of `ndtr`, accurate in both tails.", logNdtr);
defineUnary("special.ndtri", "The quantiles of the standard normal distribution.", ndtri);

const logit = defineFunction(
  "logit",
  (x) => x.div(x.rsub(1)).log(),
  (grad, x) => grad.mul(where(x.lt(0).or(x.gt(1)), NaN, x.mul(x.rsub(1)).rdiv(1))),
);

defineOp({
  name: "logit",
  aliases: ["special.logit"],
  doc: "The inverse of the sigmoid; with `eps`, of the input clamped to [eps, 1 - eps].",
  params: { input: p.tensor, eps: p.optional(p.scalar) },
  ...pointwise,
  promotion: "float",
  decompose: ({ input, eps }) =>
    logit(eps ? where(input.lt(eps), eps, where(input.gt(eps.rsub(1)), eps.rsub(1), input)) : input),
});

const entr = defineFunction(
  "entr",
  (x) => where(x.lt(0), -Infinity, where(x.eq(0), 0, x.mul(x.log()).neg())),
  (grad, x) => grad.mul(x.log().add(1).neg()),
);

defineUnary("special.entr", "`-x * log(x)`, and 0 at zero.", entr);
defineUnary("special.spherical_bessel_j0", "`sin(x) / x`, and 1 at zero.", (x) =>
  where(isinf(x), 0, where(x.eq(0), 1, x.sin().div(x))).detach(),
);

/** `exp(-x) · I(x) / x^order` for the modified Bessel function I: by its power series, or its asymptotic one. */
function exactBessel(order: 0 | 1, x: number): number {
  if (x < 30) return Math.exp(-x) * sumSeries(0.5 ** order, (k) => (x * x) / (4 * k * (k + order)));
  return sumSeries(1, (k) => ((2 * k - 1) ** 2 - 4 * order) / (8 * k * x)) / Math.sqrt(2 * Math.PI * x) / x ** order;
}

const besselCores = ([0, 1] as const).map((order) =>
  approximateOnRay((x) => exactBessel(order, x) * (x + 1) ** (order + 0.5), 6),
);

function scaledBessel(order: 0 | 1, x: Value): Value {
  const even = besselCores[order](x.abs()).mul(x.abs().add(1).rsqrt());
  return order === 0 ? even : even.mul(where(isinf(x), sign(x), x.div(x.abs().add(1))));
}

/** `y / x`, with the limit that it has at zero for I₁. */
const overArgument = (y: Value, x: Value): Value => where(x.eq(0), fullLike(y, 0.5), y.div(where(x.eq(0), 1, x)));

const i0e: Unary = defineFunction(
  "i0e",
  (x) => scaledBessel(0, x),
  (grad, x, y) => grad.mul(i1e(x).sub(sign(x).mul(y))),
);
const i1e: Unary = defineFunction(
  "i1e",
  (x) => scaledBessel(1, x),
  (grad, x, y) => grad.mul(i0e(x).sub(sign(x).mul(y)).sub(overArgument(y, x))),
);
export const i0: Unary = defineFunction(
  "i0",
  (x) => scaledBessel(0, x).mul(x.abs().exp()),
  (grad, x) => grad.mul(i1(x)),
);
const i1: Unary = defineFunction(
  "i1",
  (x) => scaledBessel(1, x).mul(x.abs().exp()),
  (grad, x, y) => grad.mul(i0(x).sub(overArgument(y, x))),
);

defineUnary("i0 special.i0 special.modified_bessel_i0", "The modified Bessel function of order 0.", i0);
defineUnary("special.i1 special.modified_bessel_i1", "The modified Bessel function of order 1.", i1);
defineUnary("special.i0e", "`exp(-|x|) * i0(x)`, without overflow.", i0e);
defineUnary("special.i1e", "`exp(-|x|) * i1(x)`, without overflow.", i1e);
