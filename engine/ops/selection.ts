/** Operators that pick each element from one of their operands. */
import { isFloat, rangeOf, resultType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { defineComposite, type Value, where } from "../prims/index.ts";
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
    const dtype = input.weak && other.weak && common !== "bool" ? "float32" : common;
    return where(condition, input.to(dtype), other.to(dtype));
  },
});

defineOp({
  name: "masked_fill",
  doc: "Puts `value` where `mask` holds.",
  params: { input: p.tensor, mask: p.rawTensor, value: p.operand },
  ...pointwise,
  decompose: ({ input, mask, value }) => {
    checkMask("the mask", mask);
    check(value.ndim === 0, () => `the value must be a number or a 0-dim tensor, but has shape ${S.show(value.sizes)}`);
    return where(mask, value.to(input.dtype), input);
  },
});

type Limiter = (inputs: readonly Value[]) => Value;

// Unlike maximum and minimum, these give the input all of the gradient at a tie.
const oneSided = (name: string, pick: "maximum" | "minimum", keeps: "ge" | "le", loses: "lt" | "gt"): Limiter =>
  defineComposite({
    name,
    forward: ([x, limit]) => x[pick](limit),
    vjp: ({ inputs: [x, limit], grad }) => [where(x[keeps](limit), grad, 0), where(x[loses](limit), grad, 0)],
  });

export const atLeast = oneSided("clamp_min", "maximum", "ge", "lt");
export const atMost = oneSided("clamp_max", "minimum", "le", "gt");

const between = defineComposite({
  name: "clamp",
  forward: ([x, low, high]) => x.maximum(low).minimum(high),
  vjp: ({ inputs: [x, low, high], grad }) => [
    where(x.ge(low).and(x.le(high)), grad, 0),
    where(x.lt(low).and(low.lt(high)), grad, 0),
    where(x.gt(high).or(high.lt(low)), grad, 0),
  ],
});

export const clamp = defineOp({
  name: "clamp",
  aliases: ["clip"],
  doc: "Limits each element to the range from `min` to `max`.",
  params: { input: p.tensor, min: p.optional(p.operand), max: p.optional(p.operand) },
  ...pointwise,
  promotion: "exact",
  decompose: ({ input, min, max }) => {
    if (min) return max ? between([input, min, max]) : atLeast([input, min]);
    check(max, "at least one of min and max must be given");
    return atMost([input, max]);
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
    decompose: ({ input, other }) => where(other.isnan(), input, where(input.isnan(), other, input[pick](other))),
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
