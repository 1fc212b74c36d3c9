/** Elementary functions of one tensor. */
import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { defineFunction, fullLike, type Operand, sign, unify, type Value, where } from "./prims/index.ts";
import { pointwise } from "./arithmetic.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import type { Promotion } from "./promotion.ts";

export type Unary = (x: Value) => Value;

/** Half precision lacks the range or the digits for these. */
const DELICATE = new Set(
  "exp expm1 log log2 log10 log1p rsqrt reciprocal square tan sinh cosh asin acos erfinv".split(" "),
);

/** Defines a pointwise operator of one tensor. `paths` holds its name and then its aliases, with spaces between. */
export function defineUnary(paths: string, doc: string, apply: Unary, promotion: Promotion = "float"): void {
  const [name, ...aliases] = paths.split(" ");
  defineOp({
    name,
    aliases,
    doc,
    params: { input: p.tensor },
    keepsOrder: true,
    inplace: !name.includes("."),
    promotion,
    autocast: DELICATE.has(name) ? { gpu: "float32" } : undefined,
    decompose: ({ input }) => apply(input),
  });
}

/** `yes` where the condition holds and `no` elsewhere, in the dtype of `like`. */
export const either = (condition: Value, yes: number, no: number, like: Value): Value =>
  where(condition, unify(like, yes)[1], no);

export function copysign(magnitude: Operand, source: Value): Value {
  const size = unify(magnitude, source)[0].abs();
  return where(source.signbit(), size.neg(), size);
}

export const isinf = (x: Value): Value => x.abs().eq(Infinity);
export const power = (base: number, exponent: Value): Value => unify(base, exponent)[0].pow(exponent);

/** Past this, `x² ± 1` rounds to `x²` in every dtype. */
const LARGE = 2 ** 28;

export const sigmoid = defineFunction(
  "sigmoid",
  (x) => x.neg().exp().add(1).rdiv(1),
  (grad, _, y) => grad.mul(y.rsub(1)).mul(y),
);

const reciprocal = defineFunction(
  "reciprocal",
  (x) => x.rdiv(1),
  (grad, _, y) => grad.neg().mul(y.square()),
);

const tan = defineFunction(
  "tan",
  (x) => x.sin().div(x.cos()),
  (grad, _, y) => grad.mul(y.square().add(1)),
);

/** `1 - x²`, without cancellation near 1. */
const complement = (x: Value): Value => x.rsub(1).mul(x.add(1));

const asin = defineFunction(
  "asin",
  (x) => x.atan2(complement(x).sqrt()),
  (grad, x) => grad.mul(complement(x).rsqrt()),
);

export const acos = defineFunction(
  "acos",
  (x) => complement(x).sqrt().atan2(x),
  (grad, x) => grad.mul(complement(x).rsqrt().neg()),
);

const atan = defineFunction(
  "atan",
  (x) => x.atan2(1),
  (grad, x) => grad.div(x.square().add(1)),
);

/** `exp(|x|) / 2`, which is still finite a little past where `exp` overflows. */
function halfExp(x: Value): Value {
  const root = x.abs().mul(0.5).exp();
  return root.mul(0.5).mul(root);
}

const sinh: Unary = defineFunction(
  "sinh",
  (x) => {
    const grown = x.abs().expm1();
    return copysign(where(x.abs().gt(20), halfExp(x), grown.add(grown.div(grown.add(1))).mul(0.5)), x);
  },
  (grad, x) => grad.mul(cosh(x)),
);

const cosh: Unary = defineFunction(
  "cosh",
  (x) => halfExp(x).add(halfExp(x).rdiv(0.25)),
  (grad, x) => grad.mul(sinh(x)),
);

const asinh = defineFunction(
  "asinh",
  (x) => {
    const size = x.abs();
    const excess = x.square().div(x.square().add(1).sqrt().add(1));
    return copysign(where(size.gt(LARGE), size.log().add(Math.LN2), size.add(excess).log1p()), x);
  },
  (grad, x) => grad.mul(x.square().add(1).rsqrt()),
);

const acosh = defineFunction(
  "acosh",
  (x) => {
    const root = x.sub(1).sqrt().mul(x.add(1).sqrt());
    return where(x.gt(LARGE), x.log().add(Math.LN2), x.sub(1).add(root).log1p());
  },
  (grad, x) => grad.mul(complement(x).neg().rsqrt()),
);

const atanh = defineFunction(
  "atanh",
  (x) => x.log1p().sub(x.neg().log1p()).mul(0.5),
  (grad, x) => grad.div(complement(x)),
);

/** Exact at whole powers of the base, so that `floor` of it can be trusted there. */
const logarithm = (base: number): Unary =>
  defineFunction(
    `log${base}`,
    (x) => {
      const y = x.log().mul(1 / Math.log(base));
      return where(power(base, y.round()).eq(x), y.round(), y);
    },
    (grad, x) => grad.div(x.mul(Math.log(base))),
  );

export const log2 = logarithm(2);

export const exp2 = defineFunction(
  "exp2",
  (x) => power(2, x),
  (grad, _, y) => grad.mul(y).mul(Math.LN2),
);

function sinc(x: Value): Value {
  const angle = x.mul(Math.PI);
  const small = angle.abs().lt(x.dtype === "float64" ? 2e-3 : 0.1);
  // The series also gives the right derivatives at zero.
  const [near, far] = [where(small, angle, 0).square(), where(small, 1, angle)];
  return where(
    small,
    near
      .div(120)
      .rsub(1 / 6)
      .mul(near)
      .rsub(1),
    far.sin().div(far),
  );
}

defineUnary("exp", "Raises e to each element.", (x) => x.exp());
defineUnary("exp2 special.exp2", "Raises 2 to each element.", exp2);
defineUnary("expm1 special.expm1", "`exp(x) - 1`, accurate near zero.", (x) => x.expm1());
defineUnary("log", "The natural logarithm.", (x) => x.log());
defineUnary("log2", "The logarithm to base 2.", log2);
defineUnary("log10", "The logarithm to base 10.", logarithm(10));
defineUnary("log1p special.log1p", "`log(1 + x)`, accurate near zero.", (x) => x.log1p());
defineUnary("sqrt", "The square root.", (x) => x.sqrt());
defineUnary("rsqrt", "One over the square root.", (x) => x.rsqrt());
defineUnary("reciprocal", "One over each element.", reciprocal);
defineUnary("sigmoid special.expit nn.functional.sigmoid", "The logistic function, `1 / (1 + exp(-x))`.", sigmoid);
defineUnary("sin", "The sine of angles in radians.", (x) => x.sin());
defineUnary("cos", "The cosine of angles in radians.", (x) => x.cos());
defineUnary("tan", "The tangent of angles in radians.", tan);
defineUnary("asin arcsin", "The inverse sine.", asin);
defineUnary("acos arccos", "The inverse cosine.", acos);
defineUnary("atan arctan", "The inverse tangent.", atan);
defineUnary("sinh", "The hyperbolic sine.", sinh);
defineUnary("cosh", "The hyperbolic cosine.", cosh);
defineUnary("tanh nn.functional.tanh", "The hyperbolic tangent.", (x) => x.tanh());
defineUnary("asinh arcsinh", "The inverse hyperbolic sine.", asinh);
defineUnary("acosh arccosh", "The inverse hyperbolic cosine.", acosh);
defineUnary("atanh arctanh", "The inverse hyperbolic tangent.", atanh);
defineUnary("sinc special.sinc", "`sin(πx) / (πx)`, and 1 at zero.", sinc);
defineUnary("erf special.erf", "The error function.", (x) => x.erf());
defineUnary("deg2rad", "Converts degrees to radians.", (x) => x.mul(Math.PI / 180));
defineUnary("rad2deg", "Converts radians to degrees.", (x) => x.mul(180 / Math.PI));
defineUnary("angle", "π for negative numbers, and 0 for the others.", (x) =>
  where(x.isnan(), x, either(x.lt(0), Math.PI, 0, x)),
);

const numeric = (x: Value): Value => {
  check(x.dtype !== "bool", "is not defined for bool tensors");
  return x;
};
const rounding =
  (apply: Unary): Unary =>
  (x) =>
    isFloat(numeric(x).dtype) ? apply(x) : x;

const flatSign = defineFunction("sign", sign, (grad) => fullLike(grad, 0));
const signOf: Unary = (x) => (x.dtype === "bool" ? x : flatSign(x));

defineUnary("abs absolute", "The absolute value.", (x) => x.abs(), "common");
defineUnary("sign", "-1, 0 or 1, by the sign of each element.", signOf, "exact");
defineUnary("sgn", "The same as `sign`, for real numbers.", signOf, "exact");
defineUnary("square", "Squares each element.", (x) => (x.dtype === "bool" ? x.to("int64") : x.square()), "common");
defineUnary("frac", "The fractional part, with the element's sign.", (x) => x.sub(x.trunc()), "floatOnly");
for (const [paths, direction, method] of [
  ["floor", "down", "floor"],
  ["ceil", "up", "ceil"],
  ["trunc fix", "toward zero", "trunc"],
] as const) {
  defineUnary(
    paths,
    `Rounds ${direction}.`,
    rounding((x) => x[method]()),
    "common",
  );
}

defineOp({
  name: "round",
  aliases: ["special.round"],
  doc: "Rounds to `decimals` places; ties go to even.",
  params: { input: p.tensor, decimals: p.withDefault(p.int, 0) },
  ...pointwise,
  promotion: "common",
  decompose: ({ input, decimals }) => {
    if (decimals === 0) return rounding((x) => x.round())(input);
    check(isFloat(input.dtype), () => `decimals needs a floating point tensor, but got ${input.dtype}`);
    const scale = 10 ** Math.abs(decimals);
    return decimals > 0 ? input.mul(scale).round().div(scale) : input.div(scale).round().mul(scale);
  },
});

for (const name of ["real", "conj", "conj_physical", "resolve_conj", "resolve_neg", "positive"]) {
  defineOp({
    name,
    doc:
      name === "real"
        ? "A view of the real parts."
        : name.startsWith("conj")
          ? "The complex conjugate. A real tensor is its own."
          : "Returns the tensor itself.",
    params: { input: p.tensor },
    only: name === "real" ? "function" : undefined,
    aliasing: "self",
    decompose: ({ input }) => (name === "positive" ? numeric(input) : input),
  });
}
