/** Operators that pick each element from one of their operands. */
import { isFloat, rangeOf, resultType, defaultFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { bind, defineComposite, type Operand, overwritePrimitive, unify, type Value, where } from "./prims/index.ts";
import { binaryParams, pointwise } from "./arithmetic.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

function checkMask(name: string, mask: Value): void {
  check(mask.dtype === "bool", () => `${name} must be a bool tensor, but is ${mask.dtype}`);
}

defineOp({
  name: "where",
  doc: "Takes elements from `input` where `condition` holds, and from `other` elsewhere.",
  params: { condition: p.rawTensor, input: p.operand, other: p.operand },
  self: "input",
  keepsOrder: true,
  decompose: ({ condition, input, other }) => {
    checkMask("the condition", condition);
    const common = resultType([input, other]);
    const dtype = input.weak && other.weak && common !== "bool" ? defaultFloat() : common;
    return where(condition, input.to(dtype), other.to(dtype));
  },
});

defineOp({
  name: "masked_fill",
  doc: "Puts `value` where `mask` holds.",
  params: { input: p.tensor, mask: p.rawTensor, value: p.knowing(p.operand, [-Infinity]) },
  ...pointwise,
  decompose: ({ input, mask, value }) => {
    checkMask("the mask", mask);
    check(value.ndim === 0, () => `the value must be a number or a 0-dim tensor, but has shape ${S.show(value.sizes)}`);
    return where(mask, value.to(input.dtype), input);
  },
});

/** Clamps to bounds that are numbers, of which either may be missing. At a bound itself there is no gradient. */
const withinNumbers = defineComposite<{ low: boolean; high: boolean }>({
  name: "clamp",
  forward: ([x, ...bounds], { low, high }) => {
    const raised = low ? x.maximum(bounds[0]) : x;
    return high ? raised.minimum(bounds[bounds.length - 1]) : raised;
  },
  vjp: ({ inputs: [, ...bounds], attrs: { low, high }, output, grad }) => {
    const above = low ? where(output.gt(bounds[0]), grad, 0) : grad;
    return [high ? where(output.lt(bounds[bounds.length - 1]), above, 0) : above];
  },
});

export const atLeast = (x: Value, bound: Operand): Value => withinNumbers(unify(x, bound), { low: true, high: false });

/** Clamps to bounds that are tensors. A bound shares the gradient with an element that meets it. */
const withinTensors = defineComposite({
  name: "clamp_between",
  forward: ([x, low, high]) => x.maximum(low).minimum(high),
  vjp: ({ inputs: [x, low, high], grad }) => {
    const tied = (bound: Value): Value => where(x.eq(bound).and(low.lt(high)), grad.mul(0.5), 0);
    return [
      where(x.lt(low).or(x.gt(high)), 0, grad.sub(tied(low)).sub(tied(high))),
      where(x.lt(low).and(low.le(high)), grad, tied(low)),
      where(x.gt(high).or(high.lt(low)), grad, tied(high)),
    ];
  },
});

export const clamp = defineOp({
  name: "clamp",
  aliases: ["clip"],
  doc: "Limits each element to the range from `min` to `max`.",
  params: { input: p.tensor, min: p.optional(p.operand), max: p.optional(p.operand) },
  ...pointwise,
  decompose: ({ input, min, max }) => {
    const given = [min, max].filter((bound) => bound !== null);
    check(given.length > 0, "at least one of min and max must be given");
    const dtype = resultType([input, ...given]);
    const [x, ...bounds] = [input, ...given].map((value) => value.to(dtype));
    if (given.every(({ weak }) => weak))
      return withinNumbers([x, ...bounds], { low: min !== null, high: max !== null });
    return min && max ? withinTensors([x, ...bounds]) : x[min ? "maximum" : "minimum"](bounds[0]);
  },
});

defineOp({
  name: "clamp_min",
  doc: "Raises each element to at least `min`.",
  params: { input: p.tensor, min: p.operand },
  ...pointwise,
  decompose: (args) => clamp(args),
});

defineOp({
  name: "clamp_max",
  doc: "Lowers each element to at most `max`.",
  params: { input: p.tensor, max: p.operand },
  ...pointwise,
  decompose: (args) => clamp(args),
});

for (const [name, word, pick] of [
  ["fmax", "larger", "maximum"],
  ["fmin", "smaller", "minimum"],
] as const) {
  defineOp({
    name,
    doc: `The ${word} of each pair of elements; NaN loses.`,
    params: binaryParams,
    keepsOrder: true,
    promotion: "exact",
    decompose: ({ input, other }) => {
      const plain = input[pick](other);
      if (!isFloat(plain.dtype)) return plain;
      // PyTorch gives it the gradient of `maximum`: where there is a NaN, both sides get all of it.
      const value = where(other.isnan(), input, where(input.isnan(), other, plain));
      return bind(overwritePrimitive, [plain, value.detach()], undefined);
    },
  });
}

defineOp({
  name: "heaviside",
  doc: "0 for negative elements, 1 for positive ones, and `values` at zero.",
  params: { input: p.tensor, values: p.operand },
  ...pointwise,
  promotion: "same",
  decompose: ({ input, values }) => where(input.eq(0), values.detach(), input.gt(0).to(input.dtype)),
});

defineOp({
  name: "nan_to_num",
  doc: "Replaces NaN by `nan`, and the infinities by the dtype's extremes or the given numbers.",
  params: {
    input: p.tensor,
    nan: p.withDefault(p.scalar, 0),
    posinf: p.optional(p.scalar),
    neginf: p.optional(p.scalar),
  },
  ...pointwise,
  decompose: ({ input, nan, posinf, neginf }) => {
    const { dtype } = input;
    if (!isFloat(dtype)) return input;
    const [lowest, highest] = rangeOf(dtype);
    const above = where(input.eq(Infinity), posinf?.to(dtype) ?? highest, input);
    return where(input.isnan(), nan.to(dtype), where(input.eq(-Infinity), neginf?.to(dtype) ?? lowest, above));
  },
});
