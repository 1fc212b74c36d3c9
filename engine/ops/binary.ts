/** Pointwise functions of several tensors, beyond arithmetic. */
import { type DType, ELEMENT_BYTES, isFloat, isInteger, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { defineComposite, fullLike, sign, type Value, where } from "./prims/index.ts";
import { binaryParams, pointwise, scaled, unitScalar } from "./arithmetic.ts";
import { isfinite } from "./comparisons.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import type { Promotion } from "./promotion.ts";
import { copysign, either, isinf, log2, power, sigmoid } from "./unary.ts";

export type Binary = (x: Value, y: Value) => Value;

/** Defines a pointwise operator of `input` and `other`. `paths` holds its name and then its aliases. */
export function defineBinary(paths: string, doc: string, apply: Binary, promotion: Promotion = "float"): void {
  const [name, ...aliases] = paths.split(" ");
  defineOp({
    name,
    aliases,
    doc,
    params: binaryParams,
    keepsOrder: true,
    inplace: !name.includes("."),
    promotion,
    decompose: ({ input, other }) => apply(input, other),
  });
}

/** A composite of two tensors. `derivatives` gets the incoming gradient, the operands and the result. */
export function defineBinaryFunction(
  name: string,
  forward: Binary,
  derivatives: (grad: Value, x: Value, y: Value, result: Value) => (Value | null)[],
): Binary {
  const composite = defineComposite({
    name,
    forward: ([x, y]) => forward(x, y),
    vjp: ({ grad, inputs: [x, y], output }) => derivatives(grad, x, y, output),
  });
  return (x, y) => composite([x, y]);
}

const hypot = defineBinaryFunction(
  "hypot",
  (x, y) => {
    // Scaled by the larger one, so that the squares neither overflow nor vanish.
    const [large, small] = [x.abs().maximum(y.abs()), x.abs().minimum(y.abs())];
    const length = large.mul(small.div(large).square().add(1).sqrt());
    return where(isinf(x).or(isinf(y)), Infinity, where(large.eq(0), 0, length));
  },
  (grad, x, y, length) => [grad.mul(x.div(length)), grad.mul(y.div(length))],
);

export const logaddexp = defineBinaryFunction(
  "logaddexp",
  (x, y) => x.maximum(y).add(where(x.eq(y), 0, x.sub(y)).abs().neg().exp().log1p()),
  (grad, x, y) => [grad.mul(sigmoid(x.sub(y))), grad.mul(sigmoid(y.sub(x)))],
);

const logaddexp2 = defineBinaryFunction(
  "logaddexp2",
  (x, y) =>
    x.maximum(y).add(
      power(2, where(x.eq(y), 0, x.sub(y)).abs().neg())
        .log1p()
        .mul(Math.LOG2E),
    ),
  (grad, x, y) => [x.sub(y), y.sub(x)].map((lead) => grad.mul(sigmoid(lead.mul(Math.LN2)))),
);

/** `x · log(y + shift)`, which is 0 where `x` is, unless `y` is NaN. */
function timesLogarithm(name: string, shift: number): Binary {
  const log = (y: Value): Value => (shift === 0 ? y.log() : y.log1p());
  return defineBinaryFunction(
    name,
    (x, y) => where(x.eq(0).and(y.isnan().not()), 0, x.mul(log(y))),
    (grad, x, y) => [grad.mul(log(where(x.eq(0).and(y.le(-shift)), 1 - shift, y))), grad.mul(x.div(y.add(shift)))],
  );
}

export const xlogy = timesLogarithm("xlogy", 0);

/** In two steps, since the power alone may overflow where the product does not. */
function ldexp(x: Value, exponent: Value): Value {
  const limit = x.dtype === "float64" ? 1000 : 120;
  const half = exponent.detach().mul(0.5).trunc().maximum(-limit).minimum(limit);
  return x.mul(power(2, half)).mul(power(2, exponent.sub(half)));
}

const signedAs = defineBinaryFunction("copysign", copysign, (grad, x, y) => [
  grad.mul(copysign(1, y).mul(sign(x))),
  fullLike(grad, 0),
]);

/** Euclid's algorithm, for as many steps as neighbouring Fibonacci numbers of this width take. */
function gcd(x: Value, y: Value): Value {
  check(isInteger(x.dtype), () => `expected integer tensors, but got ${x.dtype}`);
  const width = 8 * ELEMENT_BYTES[x.dtype];
  let [a, b] = [x, y];
  for (let step = 0; step < 1.45 * width + 1; step++) [a, b] = [b, where(b.eq(0), a, a.rem(b))];
  return a.add(b).abs();
}

defineBinary("atan2 arctan2", "The angle of the point (`other`, `input`).", (y, x) => y.atan2(x));
defineBinary("hypot", "The hypotenuse of a right triangle with these legs.", hypot, "floatOnly");
defineBinary("copysign", "The magnitude of `input` with the sign of `other`.", signedAs);
defineBinary("logaddexp", "`log(exp(input) + exp(other))`, without overflow.", logaddexp, "floatOnly");
defineBinary("logaddexp2", "`log2(2^input + 2^other)`, without overflow.", logaddexp2, "floatOnly");
defineBinary("xlogy special.xlogy", "`input * log(other)`, and 0 where `input` is 0.", xlogy);
defineBinary("special.xlog1py", "`input * log1p(other)`, and 0 where `input` is 0.", timesLogarithm("xlog1py", 1));
defineBinary("ldexp", "Multiplies `input` by 2 to the power of `other`.", ldexp);
defineBinary("gcd", "The greatest common divisor.", gcd, "exact");
defineBinary("lcm", "The least common multiple.", (x, y) => x.div(gcd(x, y)).mul(y).abs(), "exact");

defineOp({
  name: "float_power",
  doc: "Raises each element to a power, in float64.",
  params: { input: p.operand, exponent: p.operand },
  keepsOrder: true,
  decompose: ({ input, exponent }) => input.to("float64").pow(exponent.to("float64")),
});

/** The `e` for which `|x| / 2^e` is in [0.5, 1); 0 for zero, infinities and NaN. */
function exponentOf(x: Value): Value {
  const size = where(isfinite(x).and(x.ne(0)), x.abs(), 0.5).detach();
  const guess = log2(size).round();
  return where(ldexp(size, guess.neg()).ge(1), guess.add(1), guess);
}

defineOp({
  name: "frexp",
  doc: "Splits each element into a mantissa in [0.5, 1) and a power of two.",
  params: { input: p.tensor },
  returns: ["mantissa", "exponent"],
  keepsOrder: true,
  promotion: "floatOnly",
  decompose: ({ input }) => [ldexp(input, exponentOf(input).neg()), exponentOf(input).to("int32")],
});

/** The bits of the significand, and the exponents of the smallest step and of overflow. */
export const FLOAT_FORMATS: Partial<Record<DType, readonly [bits: number, least: number, most: number]>> = {
  bfloat16: [8, -133, 128],
  float16: [11, -24, 16],
  float32: [24, -149, 128],
  float64: [53, -1074, 1024],
};

function stepToward(from: Value, to: Value): Value {
  const format = FLOAT_FORMATS[from.dtype];
  check(format, () => `expected floating point tensors, but got ${from.dtype}`);
  const [bits, least, most] = format;
  const [x, y] = [from, to].map((value) => value.detach().to(mathType(from.dtype)));
  const [exponent, direction] = [exponentOf(x), either(y.gt(x), 1, -1, x)];
  // Just inside a power of two the steps are half as long.
  const halves = ldexp(x, exponent.neg()).mul(direction).eq(-0.5);
  const step = where(x.eq(0), least, exponent.sub(bits).sub(halves.to(x.dtype)).maximum(least));
  const largest = fullLike(x, (2 - 2 ** (1 - bits)) * 2 ** (most - 1));
  const moved = where(isinf(x), largest, x.add(ldexp(direction, step)));
  const signed = copysign(moved, where(x.eq(0), direction, x));
  return where(x.isnan().or(y.isnan()), NaN, where(x.eq(y), y, signed)).to(from.dtype);
}

const nextafter = defineBinaryFunction("nextafter", stepToward, (grad, x, y) => [
  where(x.ne(y), grad, 0),
  fullLike(grad, 0),
]);

defineBinary("nextafter", "The next floating point value after `input`, toward `other`.", nextafter, "exact");

/** From the nearer end, so that the weights 0 and 1 give the ends exactly. */
export const lerp = (start: Value, end: Value, weight: Value): Value => {
  const fromStart = weight.abs().lt(0.5);
  return where(fromStart, start, end).add(where(fromStart, weight, weight.sub(1)).mul(end.sub(start)));
};

defineOp({
  name: "lerp",
  doc: "Moves from `input` toward `end` by the fraction `weight`.",
  params: { input: p.tensor, end: p.tensor, weight: p.operand },
  ...pointwise,
  promotion: "floatOnly",
  decompose: ({ input, end, weight }) => lerp(input, end, weight),
});

const accumulating = { input: p.tensor, tensor1: p.tensor, tensor2: p.tensor, value: unitScalar };

defineOp({
  name: "addcmul",
  doc: "Adds `value * tensor1 * tensor2` to `input`.",
  params: accumulating,
  ...pointwise,
  promotion: "common",
  decompose: ({ input, tensor1, tensor2, value }) => input.add(scaled(tensor1, value).mul(tensor2)),
});

defineOp({
  name: "addcdiv",
  doc: "Adds `value * tensor1 / tensor2` to `input`.",
  params: accumulating,
  ...pointwise,
  promotion: "common",
  decompose: ({ input, tensor1, tensor2, value }) => {
    check(isFloat(input.dtype), "does not divide integers: use floating point tensors");
    return input.add(scaled(tensor1, value).div(tensor2));
  },
});
