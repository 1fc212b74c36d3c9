/** Comparisons, tests of single elements, and logical and bitwise operators. */
import { ELEMENT_BYTES, isFloat, isInteger, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { constant, full, type Value, where } from "./prims/index.ts";
import { binaryParams, pointwise } from "./arithmetic.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { defineUnary, isinf, type Unary } from "./unary.ts";

for (const [name, relation, ...aliases] of [
  ["eq", "equal to"],
  ["ne", "different from", "not_equal"],
  ["lt", "less than", "less"],
  ["le", "at most", "less_equal"],
  ["gt", "greater than", "greater"],
  ["ge", "at least", "greater_equal"],
] as const) {
  defineOp({
    name,
    aliases,
    doc: `Whether each element is ${relation} that of \`other\`.`,
    params: binaryParams,
    ...pointwise,
    promotion: "exact",
    decompose: ({ input, other }) => input[name](other),
  });
}

export const isfinite = (x: Value): Value => x.abs().lt(Infinity);

/** `whole` is the answer for integers and bools. */
function defineTest(name: string, what: string, test: Unary, whole: boolean | Unary): void {
  defineOp({
    name,
    doc: `Whether each element ${what}.`,
    params: { input: p.tensor },
    keepsOrder: true,
    decompose: ({ input }) => {
      if (isFloat(input.dtype)) return test(input);
      return typeof whole === "boolean" ? full(input.sizes, Number(whole), "bool") : whole(input);
    },
  });
}

defineTest("isnan", "is NaN", (x) => x.isnan(), false);
defineTest("isinf", "is infinite", isinf, false);
defineTest("isposinf", "is positive infinity", (x) => x.eq(Infinity), false);
defineTest("isneginf", "is negative infinity", (x) => x.eq(-Infinity), false);
defineTest("isfinite", "is neither infinite nor NaN", isfinite, true);
defineTest("isreal", "is real, as all are", (x) => full(x.sizes, 1, "bool"), true);
defineTest(
  "signbit",
  "has its sign bit set, as -0 has",
  (x) => x.signbit(),
  (x) => x.lt(0),
);

const closeness = {
  input: p.tensor,
  other: p.tensor,
  rtol: p.withDefault(p.float, 1e-5),
  atol: p.withDefault(p.float, 1e-8),
  equal_nan: p.flag(false),
};

const isclose = defineOp({
  name: "isclose",
  doc: "Whether `|input - other| <= atol + rtol * |other|`, element by element.",
  params: closeness,
  keepsOrder: true,
  decompose: ({ input, other, rtol, atol, equal_nan }) => {
    check(input.dtype === other.dtype, () => `expected one dtype, but got ${input.dtype} and ${other.dtype}`);
    check(rtol >= 0 && atol >= 0, () => `rtol and atol cannot be negative, but are ${rtol} and ${atol}`);
    const math = isFloat(input.dtype) ? mathType(input.dtype) : "float32";
    const [x, y] = [input.to(math), other.to(math)];
    const error = x.sub(y).abs();
    const close = input.eq(other).or(error.lt(Infinity).and(error.le(y.abs().mul(rtol).add(atol))));
    return equal_nan ? close.or(x.isnan().and(y.isnan())) : close;
  },
});

const allOf = (x: Value): Value => (x.isEmpty ? constant(1, "bool") : x.amin());
const verdict = { readsResult: true, returns: "boolean" } as const;

defineOp({
  name: "allclose",
  doc: "Whether `isclose` holds for every element.",
  params: closeness,
  ...verdict,
  decompose: (args) => allOf(isclose(args)),
});

defineOp({
  name: "equal",
  doc: "Whether two tensors have the same shape and the same elements.",
  params: { input: p.tensor, other: p.tensor },
  ...verdict,
  promotion: "exact",
  decompose: ({ input, other }) =>
    S.allEqual(input.sizes, other.sizes) ? allOf(input.eq(other)) : constant(0, "bool"),
});

for (const [fn, doc] of [
  ["and", "both"],
  ["or", "at least one"],
  ["xor", "exactly one"],
] as const) {
  defineOp({
    name: `logical_${fn}`,
    doc: `Whether ${doc} of each pair of elements ${fn === "and" ? "are" : "is"} not zero.`,
    params: binaryParams,
    ...pointwise,
    decompose: ({ input, other }) => input.to("bool")[fn](other.to("bool")),
  });
  defineOp({
    name: `bitwise_${fn}`,
    doc: `The bits that are set in ${doc} of each pair of integers or bools.`,
    params: binaryParams,
    ...pointwise,
    promotion: "exact",
    decompose: ({ input, other }) => input[fn](other),
  });
}

defineUnary("logical_not", "Whether each element is zero.", (x) => x.to("bool").not(), "exact");
defineUnary("bitwise_not", "Flips the bits of integers or bools.", (x) => x.not(), "exact");

for (const side of ["left", "right"]) {
  defineOp({
    name: `bitwise_${side}_shift`,
    doc: `Shifts the bits of each integer to the ${side}.`,
    params: binaryParams,
    ...pointwise,
    promotion: "exact",
    decompose: ({ input, other }) => {
      check(isInteger(input.dtype), () => `expected integer tensors, but got ${input.dtype}`);
      const width = 8 * ELEMENT_BYTES[input.dtype];
      const count = where(other.lt(0), width, other.minimum(width));
      // A step must be less than the width; two together can shift everything out.
      const first = count.minimum(width - 1);
      return [first, count.sub(first)].reduce((x, step) => (side === "left" ? x.shl(step) : x.shr(step)), input);
    },
  });
}
