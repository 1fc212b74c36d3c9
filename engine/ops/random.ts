/** Random tensors. A seed gives the same numbers on every device, in eager mode and compiled. */
import { type DType, ELEMENT_BYTES, isFloat, isInteger, mathType, resultType, defaultFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { broadcastSizes } from "../core/layout.ts";
import type { Size } from "../core/size.ts";
import { argsort, bind, constant, randomPrimitive, requiring, uniform, type Value, where } from "./prims/index.ts";
import { FLOAT_FORMATS } from "./binary.ts";
import { drawRandomState, mutate } from "./context.ts";
import { checkSizes, likeParams } from "./creation.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

type Sizes = readonly Size[];

const significandBits = (dtype: DType): number => FLOAT_FORMATS[dtype]?.[0] ?? 0;
const INT32_MAX = 2 ** 31 - 1;

const randomBits = (sizes: Sizes): Value => bind(randomPrimitive, drawRandomState(), { sizes });

/** Uniform in [0, 1), in the dtype that `dtype` computes in. */
export function unitUniform(sizes: Sizes, dtype: DType): Value {
  check(isFloat(dtype), () => `needs a floating point dtype, but got ${dtype}`);
  const coarse = uniform(sizes, drawRandomState());
  if (dtype !== "float64") return coarse;
  const fine = randomBits(sizes).and(2 ** 29 - 1);
  return coarse.to(dtype).add(fine.to(dtype).mul(2 ** -53));
}

/** Never zero, so it can be divided by. */
export const unitExponential = (sizes: Sizes, dtype: DType): Value =>
  unitUniform(sizes, dtype)
    .maximum(dtype === "float64" ? 2 ** -54 : 2 ** -25)
    .neg()
    .log1p()
    .neg();

/** By Box and Muller's transform. The angle stays in [-π, π], where a GPU's cosine is accurate. */
export function unitNormal(sizes: Sizes, dtype: DType): Value {
  const radius = unitExponential(sizes, dtype).mul(2).sqrt();
  return radius.mul(
    unitUniform(sizes, dtype)
      .sub(0.5)
      .mul(2 * Math.PI)
      .cos(),
  );
}

function uniformBetween(sizes: Sizes, dtype: DType, from: Value, to: Value): Value {
  const [low, high] = [from.to(mathType(dtype)), to.to(mathType(dtype))];
  const sample = unitUniform(sizes, dtype).mul(high.sub(low)).add(low).to(dtype);
  // Rounding can reach the upper bound, which is excluded.
  return where(sample.eq(high.to(dtype)), low.to(dtype), sample);
}

function rand(sizes: Sizes, dtype: DType): Value {
  const sample = unitUniform(sizes, dtype);
  const steps = 2 ** significandBits(dtype);
  return sample.dtype === dtype ? sample : sample.mul(steps).floor().div(steps).to(dtype);
}

const normal = (sizes: Sizes, dtype: DType, mean: Value, std: Value): Value =>
  unitNormal(sizes, dtype)
    .mul(std.to(mathType(dtype)))
    .add(mean.to(mathType(dtype)))
    .to(dtype);

const unsignedWord = (bits: Value): Value => bits.to("int64").and(2 ** 32 - 1);

/** 63 random bits. */
const wideBits = (low: Value, high: Value): Value => unsignedWord(high).shl(31).or(low.and(INT32_MAX));

/** Uniform over the int64 values below `count`, which is unsigned. */
function integerBelow(sizes: Sizes, count: Value): Value {
  const [first, second, limit] = [randomBits(sizes), randomBits(sizes), count.to("int32")];
  // A 39-bit number modulo the count, bit by bit so that 32 bits suffice: 31 alone would favour low results.
  let rest = first.and(INT32_MAX).rem(limit);
  for (let bit = 0; bit < 8; bit++) {
    const doubled = rest.sub(limit).add(rest).add(second.shr(bit).and(1));
    rest = where(doubled.lt(0), doubled.add(limit), doubled);
  }
  // Dividing zero spares a GPU the long division where it is not wanted.
  const isWide = count.gt(INT32_MAX);
  const wide = where(isWide, wideBits(first, second), 0).rem(count);
  // A count of 2^63 or more looks negative, and goes into 64 bits at most once.
  const whole = unsignedWord(second).shl(32).or(unsignedWord(first));
  const widest = where(whole.lt(0).and(whole.ge(count)), whole.sub(count), whole);
  return where(count.lt(0), widest, where(isWide, wide, rest));
}

function randint(sizes: Sizes, dtype: DType, from: Value | null, to: Value): Value {
  const [low, high] = [from?.to("int64") ?? constant(0, "int64"), to.to("int64")];
  return integerBelow(checkSizes(sizes), requiring(high.sub(low), high.gt(low), "range"))
    .add(low)
    .to(dtype);
}

function checkBounds(low: number | bigint, high: number | bigint): void {
  check(
    [low, high].every((bound) => Number.isInteger(Number(bound))),
    () => `the bounds must be whole numbers, but are ${low} and ${high}`,
  );
  check(low < high, () => `the lower bound must be less than the upper one, but they are ${low} and ${high}`);
}

const checkSpread = ({ std = 1 }: { std?: number }): void =>
  check(std >= 0, () => `std cannot be negative, but is ${std}`);
const checkPositive = (name: string, value = 1): void =>
  check(value > 0, () => `${name} must be positive, but is ${value}`);
const checkChance = ({ p: chance = 0.5 }: { p?: number }): void =>
  check(chance >= 0 && chance <= 1, () => `p must be between 0 and 1, but is ${chance}`);

const generator = p.generator;
const making = { ...p.factory, generator };
const imitating = { ...likeParams, generator };
const like = { only: "function", keepsOrder: true } as const;

for (const [name, law, draw] of [
  ["rand", "uniform values in [0, 1)", rand],
  ["randn", "standard normal values", (sizes: Sizes, dtype: DType): Value => unitNormal(sizes, dtype).to(dtype)],
] as const) {
  defineOp({
    name,
    doc: `Makes a tensor of ${law}.`,
    params: { size: p.sizes, ...making },
    decompose: ({ size, dtype }) => draw(checkSizes(size), dtype ?? defaultFloat()),
  });
  defineOp({
    name: `${name}_like`,
    doc: `Makes a tensor of ${law} with the shape, dtype and device of \`input\`.`,
    params: { input: p.tensor, ...imitating },
    ...like,
    decompose: ({ input, dtype }) => draw(input.sizes, dtype ?? input.dtype),
  });
}

const integers = {
  doc: "Makes a tensor of uniform integers from `low` up to, but not including, `high`.",
  checkNumbers: ({ low = 0, high = Number.MAX_VALUE }: { low?: number; high?: number }): void => checkBounds(low, high),
};
defineOp({
  name: "randint",
  ...integers,
  params: { low: p.scalar, high: p.scalar, size: p.sizes, ...making },
  decompose: ({ low, high, size, dtype }) => randint(size, dtype ?? "int64", low, high),
});
defineOp({
  name: "randint",
  ...integers,
  params: { high: p.scalar, size: p.sizes, low: p.optional(p.scalar), ...making },
  decompose: ({ low, high, size, dtype }) => randint(size, dtype ?? "int64", low, high),
});
defineOp({
  name: "randint_like",
  ...integers,
  ...like,
  params: { input: p.tensor, low: p.scalar, high: p.scalar, ...imitating },
  decompose: ({ input, low, high, dtype }) => randint(input.sizes, dtype ?? input.dtype, low, high),
});
defineOp({
  name: "randint_like",
  ...integers,
  ...like,
  params: { input: p.tensor, high: p.scalar, ...imitating },
  decompose: ({ input, high, dtype }) => randint(input.sizes, dtype ?? input.dtype, null, high),
});

defineOp({
  name: "randperm",
  doc: "The integers below `n`, in a random order.",
  params: { n: p.size, ...making },
  decompose: ({ n, dtype }) => argsort(randomBits(checkSizes([n])), 0).to(dtype ?? "int64"),
});

const gaussian = {
  name: "normal",
  doc: "Draws from normal distributions.",
  only: "function",
  checkNumbers: checkSpread,
} as const;
defineOp({
  ...gaussian,
  params: { mean: p.scalar, std: p.scalar, size: p.sizes, ...making },
  decompose: ({ mean, std, size, dtype }) => normal(checkSizes(size), dtype ?? defaultFloat(), mean, std),
});
defineOp({
  ...gaussian,
  params: { mean: p.operand, std: p.withDefault(p.operand, 1), generator },
  decompose: ({ mean, std }) => {
    check(!mean.weak || !std.weak, "needs a size when mean and std are both numbers");
    const sizes = broadcastSizes(mean.sizes, std.sizes);
    const sample = normal(sizes, resultType([mean, std]), mean, std.weak ? std : requiring(std, std.ge(0), "spread"));
    // As in PyTorch, a sample has a gradient, and it is zero.
    return where(constant(1, "bool"), sample.detach(), sample);
  },
});

const filling = { only: "method" } as const;
const [zero, one] = [p.withDefault(p.scalar, 0), p.withDefault(p.scalar, 1)];

defineOp({
  name: "uniform_",
  doc: "Fills the tensor with uniform values in [from, to).",
  params: { input: p.tensor, from: zero, to: one, generator },
  ...filling,
  checkNumbers: ({ from = 0, to = 1 }) =>
    check(
      from <= to && Number.isFinite(to - from),
      () => `expected finite bounds with from <= to, but got ${from} and ${to}`,
    ),
  decompose: ({ input, from, to }) => mutate(input, uniformBetween(input.sizes, input.dtype, from, to)),
});

defineOp({
  name: "normal_",
  doc: "Fills the tensor with normal values.",
  params: { input: p.tensor, mean: zero, std: one, generator },
  ...filling,
  checkNumbers: checkSpread,
  decompose: ({ input, mean, std }) => mutate(input, normal(input.sizes, input.dtype, mean, std)),
});

defineOp({
  name: "log_normal_",
  doc: "Fills the tensor with values whose logarithms are normal.",
  params: { input: p.tensor, mean: one, std: p.withDefault(p.scalar, 2), generator },
  ...filling,
  checkNumbers: ({ std }) => checkPositive("std", std),
  decompose: ({ input, mean, std }) => mutate(input, normal(input.sizes, mathType(input.dtype), mean, std).exp()),
});

defineOp({
  name: "exponential_",
  doc: "Fills the tensor with exponential values of rate `lambd`.",
  params: { input: p.tensor, lambd: one, generator },
  ...filling,
  checkNumbers: ({ lambd }) => checkPositive("lambd", lambd),
  decompose: ({ input, lambd }) =>
    mutate(input, unitExponential(input.sizes, input.dtype).div(lambd.to(mathType(input.dtype)))),
});

defineOp({
  name: "cauchy_",
  doc: "Fills the tensor with values of the Cauchy distribution.",
  params: { input: p.tensor, median: zero, sigma: one, generator },
  ...filling,
  checkNumbers: ({ sigma }) => checkPositive("sigma", sigma),
  decompose: ({ input, median, sigma }) => {
    const angle = unitUniform(input.sizes, input.dtype).sub(0.5).mul(Math.PI);
    const slope = angle.sin().div(
      angle
        .cos()
        .abs()
        .maximum(2 ** -54),
    );
    return mutate(input, slope.mul(sigma.to(angle.dtype)).add(median.to(angle.dtype)));
  },
});

defineOp({
  name: "geometric_",
  doc: "Fills the tensor with the numbers of trials up to the first success.",
  params: { input: p.tensor, p: p.scalar, generator },
  ...filling,
  checkNumbers: ({ p: chance = 0.5 }) =>
    check(chance > 0 && chance < 1, () => `p must be strictly between 0 and 1, but is ${chance}`),
  decompose: ({ input, p: chance }) => {
    const rate = chance.to("float32").neg().log1p().neg();
    return mutate(input, unitExponential(input.sizes, "float32").div(rate).ceil().to(input.dtype));
  },
});

const counting = {
  name: "random_",
  ...filling,
  doc: "Fills the tensor with uniform integers in [from, to).",
  checkNumbers: ({ from = 0, to = from + 1 }: { from?: number; to?: number }): void => checkBounds(from, to),
};
defineOp({
  ...counting,
  params: { input: p.tensor, from: p.scalar, to: p.scalar, generator },
  decompose: ({ input, from, to }) => mutate(input, randint(input.sizes, input.dtype, from, to)),
});
defineOp({
  ...counting,
  params: { input: p.tensor, to: p.optional(p.scalar), generator },
  decompose: ({ input, to }) => {
    const { sizes, dtype } = input;
    if (to) return mutate(input, randint(sizes, dtype, null, to));
    if (dtype === "int64") return mutate(input, wideBits(randomBits(sizes), randomBits(sizes)));
    // All the integers from zero on that the dtype holds exactly.
    if (isFloat(dtype)) {
      return mutate(input, randint(sizes, dtype, null, constant(2 ** significandBits(dtype) + 1, "int64")));
    }
    const bits = isInteger(dtype) ? 8 * ELEMENT_BYTES[dtype] - Number(dtype !== "uint8") : 1;
    return mutate(
      input,
      randomBits(sizes)
        .and(2 ** bits - 1)
        .to(dtype),
    );
  },
});

export const checkedProbability = (x: Value): Value => requiring(x, x.ge(0).and(x.le(1)), "probability");

function bernoulli(input: Value, chance: Value): Value {
  check(chance.weak || isFloat(chance.dtype), () => `probabilities must be floating point, not ${chance.dtype}`);
  const chances = checkedProbability(chance.to("float32")).expand(input.sizes);
  return uniform(input.sizes, drawRandomState()).lt(chances).to(input.dtype);
}

defineOp({
  name: "bernoulli",
  doc: "Draws 1 with the probability in each element, or with `p`, and 0 otherwise.",
  params: { input: p.tensor, p: p.optional(p.scalar), generator },
  keepsOrder: true,
  checkNumbers: checkChance,
  decompose: ({ input, p: chance }) => bernoulli(input, chance ?? input),
});

defineOp({
  name: "bernoulli_",
  doc: "Fills the tensor with 1 with probability `p`, and 0 otherwise.",
  params: { input: p.tensor, p: p.withDefault(p.operand, 0.5), generator },
  ...filling,
  checkNumbers: checkChance,
  decompose: ({ input, p: chance }) => mutate(input, bernoulli(input, chance)),
});
