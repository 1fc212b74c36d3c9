import { type DType, ELEMENT_BYTES, isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { fullLike, type Value, where } from "./prims/index.ts";
import { beforePromotion } from "./context.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

/** What elementwise operators have in common. */
export const pointwise = { inplace: true, keepsOrder: true } as const;
export const binaryParams = { input: p.operand, other: p.operand };

/** A factor that is nearly always 1, and then costs nothing. */
export const unitScalar = p.knowing(p.withDefault(p.scalar, 1), [1]);
export const scaled = (x: Value, factor: Value): Value => (factor.known === 1 ? x : x.mul(factor));

const rejectBool = (dtype: DType, what: string): void =>
  check(
    dtype !== "bool",
    `${what} is not defined for bool tensors: use logical_xor or logical_not, or convert with float()`,
  );

defineOp({
  name: "add",
  doc: "Adds `alpha` times `other` to `input`.",
  params: { ...binaryParams, alpha: unitScalar },
  ...pointwise,
  promotion: "common",
  decompose: ({ input, other, alpha }) => input.add(scaled(other, alpha)),
});

export const sub = defineOp({
  name: "sub",
  aliases: ["subtract"],
  doc: "Subtracts `alpha` times `other` from `input`.",
  params: { ...binaryParams, alpha: unitScalar },
  ...pointwise,
  promotion: "common",
  decompose: ({ input, other, alpha }) => {
    for (const operand of [input, other]) rejectBool(beforePromotion(operand).dtype, "subtraction");
    return input.sub(scaled(other, alpha));
  },
});

defineOp({
  name: "rsub",
  doc: "Subtracts `alpha` times `input` from `other`.",
  params: { ...binaryParams, alpha: unitScalar },
  keepsOrder: true,
  promotion: "common",
  decompose: ({ input, other, alpha }) => sub({ input: other, other: input, alpha }),
});

defineOp({
  name: "mul",
  aliases: ["multiply"],
  doc: "Multiplies element by element.",
  params: binaryParams,
  ...pointwise,
  promotion: "common",
  decompose: ({ input, other }) => input.mul(other),
});

export const trueDivide = defineOp({
  name: "true_divide",
  doc: "Divides element by element; integers give floats.",
  params: binaryParams,
  ...pointwise,
  promotion: "float",
  decompose: ({ input, other }) => input.div(other),
});

/** Whether a truncating division left a remainder on the other side of zero from the divisor. */
const overshoots = (rest: Value, divisor: Value): Value => rest.ne(0).and(rest.lt(0).ne(divisor.lt(0)));

export const floorDivide = defineOp({
  name: "floor_divide",
  doc: "Divides and rounds toward negative infinity.",
  params: binaryParams,
  ...pointwise,
  promotion: "common",
  decompose: ({ input, other }) => {
    rejectBool(input.dtype, "floor division");
    const rest = input.rem(other);
    const carry = overshoots(rest, other).to(input.dtype);
    if (!isFloat(input.dtype)) return input.div(other).sub(carry);
    // Flooring the plain quotient goes wrong where it rounds up to a whole number.
    return where(other.eq(0), input.div(other), input.sub(rest).div(other).sub(carry)).round();
  },
});

const truncDivide = defineOp({
  name: "trunc_divide",
  doc: "Divides and rounds toward zero.",
  params: binaryParams,
  only: "internal",
  promotion: "common",
  decompose: ({ input, other }) => (isFloat(input.dtype) ? input.div(other).trunc() : input.div(other)),
});

defineOp({
  name: "div",
  aliases: ["divide"],
  doc: "Divides element by element, and rounds if `rounding_mode` is given.",
  params: { ...binaryParams, rounding_mode: p.optional(p.choice("trunc", "floor")) },
  ...pointwise,
  decompose: ({ rounding_mode, ...operands }) =>
    (rounding_mode === "floor" ? floorDivide : rounding_mode === "trunc" ? truncDivide : trueDivide)(operands),
});

defineOp({
  name: "fmod",
  doc: "The remainder of a division, with the sign of the dividend.",
  params: binaryParams,
  ...pointwise,
  promotion: "common",
  decompose: ({ input, other }) => input.rem(other),
});

export const remainder = defineOp({
  name: "remainder",
  doc: "The remainder of a division, with the sign of the divisor.",
  params: binaryParams,
  ...pointwise,
  promotion: "common",
  decompose: ({ input, other }) => {
    const rest = input.rem(other);
    return where(overshoots(rest, other), rest.add(other), rest);
  },
});

defineOp({
  name: "neg",
  aliases: ["negative"],
  doc: "Changes the sign of each element.",
  params: { input: p.tensor },
  ...pointwise,
  decompose: ({ input }) => {
    rejectBool(input.dtype, "negation");
    return input.neg();
  },
});

const CHEAP_POWERS = new Map<number, (x: Value) => Value>([
  [1, (x) => x],
  [2, (x) => x.square()],
  [3, (x) => x.square().mul(x)],
  [0.5, (x) => x.sqrt()],
  [-0.5, (x) => x.rsqrt()],
  [-1, (x) => x.rdiv(1)],
  [-2, (x) => x.square().rdiv(1)],
]);

/** By squaring, and it wraps as products do. */
export function integerPower(base: Value, exponent: Value): Value {
  const odd = exponent.and(1).ne(0);
  let [result, square] = [where(odd, base, 1), base];
  const bits = Math.max(6, Math.ceil((8 * ELEMENT_BYTES[base.dtype]) / 3) - 2);
  for (let bit = 1; bit < bits; bit++) {
    square = square.square();
    result = where(exponent.and(1 << bit).ne(0), result.mul(square), result);
  }
  // By now an odd base has become 1 + u, where u³ wraps to zero: three terms of the binomial series are all of it.
  const [u, rest] = [square.square().sub(1), exponent.shr(bits)];
  const pairs = rest.shr(1).mul(rest.sub(1).or(1));
  result = result.mul(pairs.mul(u).add(rest).mul(u).add(1));
  const unit = base.square().eq(1).and(base.abs().eq(1));
  const vanishes = exponent.lt(0).or(exponent.gt(63).and(base.and(1).eq(0)));
  return where(vanishes.and(unit.not()), fullLike(result, 0), result);
}

defineOp({
  name: "pow",
  doc: "Raises each element to a power.",
  params: { input: p.operand, exponent: p.knowing(p.operand, [...CHEAP_POWERS.keys()]) },
  ...pointwise,
  promotion: "common",
  autocast: { gpu: "float32" },
  decompose: ({ input, exponent }) => {
    const { known } = exponent;
    check(isFloat(input.dtype) || !(known !== undefined && known < 0), "integers cannot be raised to negative powers");
    const cheap = known === undefined ? undefined : CHEAP_POWERS.get(known);
    if (cheap) return cheap(input);
    if (input.dtype === "bool") return input.or(exponent.not());
    return isFloat(input.dtype) ? input.pow(exponent) : integerPower(input, exponent);
  },
});
