import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { wrapDim } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { defineComposite, defineFunction, uniform, unify, type Value, where } from "./prims/index.ts";
import { drawRandomState } from "./context.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { defineUnary, sigmoid, type Unary } from "./unary.ts";

const inplace = p.flag(false);
const activation = { keepsOrder: true, promotion: "floatOnly" } as const;

/** The derivative reads the result, which the next layer saves anyway. */
export const relu = defineFunction(
  "relu",
  (x) => x.maximum(0),
  (grad, _, y) => where(y.le(0), 0, grad),
);

defineOp({
  name: "relu",
  aliases: ["nn.functional.relu"],
  doc: "Replaces negative elements by zero.",
  params: { input: p.tensor, inplace },
  inplace: true,
  keepsOrder: true,
  decompose: ({ input }) => {
    check(input.dtype !== "bool", "is not defined for bool tensors");
    return relu(input);
  },
});

const normalCdf = (x: Value): Value => x.mul(Math.SQRT1_2).erf().add(1).mul(0.5);

const exactGelu = defineFunction(
  "gelu",
  (x) => x.mul(normalCdf(x)),
  (grad, x) => {
    const density = x
      .square()
      .mul(-0.5)
      .exp()
      .mul(1 / Math.sqrt(2 * Math.PI));
    return grad.mul(normalCdf(x).add(x.mul(density)));
  },
);

const [GELU_LINEAR, GELU_CUBIC] = [Math.sqrt(2 / Math.PI), 0.044715 * Math.sqrt(2 / Math.PI)];
/** `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which costs one `exp` and does not cancel in the left tail. */
const geluGate = (x: Value): Value =>
  sigmoid(
    x
      .square()
      .mul(2 * GELU_CUBIC)
      .add(2 * GELU_LINEAR)
      .mul(x),
  );

const tanhGelu = defineFunction(
  "gelu_tanh",
  (x) => x.mul(geluGate(x)),
  (grad, x) => {
    const gate = geluGate(x);
    const slope = x
      .square()
      .mul(6 * GELU_CUBIC)
      .add(2 * GELU_LINEAR);
    return grad.mul(gate.add(x.mul(gate).mul(gate.rsub(1)).mul(slope)));
  },
);

export const gelu = defineOp({
  name: "nn.functional.gelu",
  doc: "Weights each element by the chance that a standard normal value is below it.",
  params: { input: p.tensor, approximate: p.withDefault(p.choice("none", "tanh"), "none") },
  ...activation,
  decompose: ({ input, approximate }) => (approximate === "tanh" ? tanhGelu : exactGelu)(input),
});

const silu = defineFunction(
  "silu",
  (x) => x.div(x.neg().exp().add(1)),
  (grad, x) => grad.mul(sigmoid(x).mul(x.mul(sigmoid(x).rsub(1)).add(1))),
);

export const logSigmoid = defineFunction(
  "log_sigmoid",
  (x) => x.minimum(0).sub(x.abs().neg().exp().log1p()),
  (grad, x) => grad.mul(sigmoid(x.neg())),
);

/** `log(1 + exp(x))`. */
export const softplus: Unary = (x) => logSigmoid(x.neg()).neg();

const clipped = defineComposite({
  name: "hardtanh",
  forward: ([x, low, high]) => x.maximum(low).minimum(high),
  vjp: ({ inputs: [, low, high], output, grad }) => [where(output.le(low).or(output.ge(high)), 0, grad)],
});

/** Clamps, with no gradient at the bounds themselves. */
const hardtanh = (x: Value, low: number, high: number): Value => clipped(unify(x, low, high));

const hardswish = defineFunction(
  "hardswish",
  (x) => x.mul(hardtanh(x.add(3), 0, 6)).div(6),
  (grad, x) => where(x.le(-3), 0, where(x.lt(3), grad.mul(x.div(3).add(0.5)), grad)),
);

/** The exponential sees no positive element, where it could overflow and spoil the gradient. */
const elu = (x: Value, alpha: Value | number, inner = x): Value =>
  where(x.gt(0), x, where(x.gt(0), 0, inner).expm1().mul(alpha));

const [SELU_ALPHA, SELU_SCALE] = [1.6732632423543772, 1.0507009873554805];
/** What SELU tends to on the left. */
export const SELU_FLOOR = -SELU_ALPHA * SELU_SCALE;

const SIMPLE: readonly (readonly [name: string, doc: string, apply: Unary])[] = [
  ["silu", "`x * sigmoid(x)`, also called swish.", silu],
  ["mish", "`x * tanh(softplus(x))`.", (x) => x.mul(softplus(x).tanh())],
  ["hardswish", "`x * hardsigmoid(x)`.", hardswish],
  ["hardsigmoid", "Rises in a straight line from 0 at -3 to 1 at 3.", (x) => hardtanh(x.add(3), 0, 6).div(6)],
  ["selu", "ELU, scaled so that layers keep zero mean and unit variance.", (x) => elu(x, SELU_ALPHA).mul(SELU_SCALE)],
];
for (const [name, doc, apply] of SIMPLE) {
  defineOp({
    name: `nn.functional.${name}`,
    aliases: name === "selu" ? [name] : [],
    doc,
    params: { input: p.tensor, inplace },
    inplace: name === "selu",
    only: "function",
    ...activation,
    decompose: ({ input }) => apply(input),
  });
}

defineUnary("nn.functional.logsigmoid", "The logarithm of the sigmoid, without overflow.", logSigmoid, "floatOnly");
defineUnary("nn.functional.softsign", "`x / (1 + |x|)`.", (x) => x.div(x.abs().add(1)));
defineUnary("nn.functional.tanhshrink", "`x - tanh(x)`.", (x) => x.sub(x.tanh()));

defineOp({
  name: "nn.functional.relu6",
  doc: "Limits each element to the range from 0 to 6.",
  params: { input: p.tensor, inplace },
  keepsOrder: true,
  decompose: ({ input }) => hardtanh(input, 0, 6),
});

defineOp({
  name: "nn.functional.hardtanh",
  doc: "Limits each element to the range from `min_val` to `max_val`.",
  params: { input: p.tensor, min_val: p.withDefault(p.float, -1), max_val: p.withDefault(p.float, 1), inplace },
  inplace: true,
  keepsOrder: true,
  decompose: ({ input, min_val, max_val }) => {
    check(min_val <= max_val, () => `min_val (${min_val}) cannot be greater than max_val (${max_val})`);
    check(input.dtype !== "bool", "is not defined for bool tensors");
    if (isFloat(input.dtype)) return hardtanh(input, min_val, max_val);
    check(input.dtype !== "uint8" || min_val > -1, "an unsigned tensor cannot have a negative limit");
    return hardtanh(input, Math.trunc(min_val), Math.trunc(max_val));
  },
});

defineOp({
  name: "nn.functional.elu",
  doc: "Keeps positive elements, and turns the others into `alpha * (exp(x) - 1)`.",
  params: { input: p.tensor, alpha: p.withDefault(p.scalar, 1), inplace },
  inplace: true,
  ...activation,
  decompose: ({ input, alpha }) => elu(input, alpha),
});

defineOp({
  name: "nn.functional.celu",
  aliases: ["celu"],
  doc: "Keeps positive elements, and turns the others into `alpha * (exp(x / alpha) - 1)`.",
  params: { input: p.tensor, alpha: p.withDefault(p.float, 1), inplace },
  inplace: true,
  only: "function",
  ...activation,
  decompose: ({ input, alpha }) => {
    check(alpha !== 0, "alpha cannot be zero");
    return elu(input, alpha, input.div(alpha));
  },
});

const leaky = (x: Value, slope: Value | number): Value => where(x.gt(0), x, x.mul(slope));

defineOp({
  name: "nn.functional.leaky_relu",
  doc: "Scales negative elements by `negative_slope`.",
  params: { input: p.tensor, negative_slope: p.withDefault(p.scalar, 0.01), inplace },
  inplace: true,
  ...activation,
  decompose: ({ input, negative_slope }) => leaky(input, negative_slope),
});

defineOp({
  name: "prelu",
  aliases: ["nn.functional.prelu"],
  doc: "Scales negative elements by a learnt slope: one in all, or one for each channel.",
  params: { input: p.tensor, weight: p.tensor },
  ...activation,
  autocast: "low",
  decompose: ({ input, weight }) => {
    check(weight.ndim <= 1, () => `the weight must be a scalar or a vector, but has shape ${S.show(weight.sizes)}`);
    if (S.equal(weight.numel, 1)) return leaky(input, weight.reshape([]));
    check(
      input.ndim >= 2 && S.equal(weight.numel, input.sizes[1]),
      () => `got ${S.hint(weight.numel)} slopes for the channels of an input of shape ${S.show(input.sizes)}`,
    );
    return leaky(input, weight.reshape(input.sizes.map((size, axis) => (axis === 1 ? size : 1))));
  },
});

defineOp({
  name: "nn.functional.rrelu",
  aliases: ["rrelu"],
  doc: "Scales negative elements by random slopes in training, and by their mean otherwise.",
  params: {
    input: p.tensor,
    lower: p.withDefault(p.float, 1 / 8),
    upper: p.withDefault(p.float, 1 / 3),
    training: p.flag(false),
    inplace,
    generator: p.generator,
  },
  inplace: true,
  only: "function",
  ...activation,
  decompose: ({ input, lower, upper, training }) => {
    check(lower <= upper, () => `lower (${lower}) cannot be greater than upper (${upper})`);
    if (!training) return leaky(input, (lower + upper) / 2);
    return leaky(
      input,
      uniform(input.sizes, drawRandomState())
        .mul(upper - lower)
        .add(lower),
    );
  },
});

defineOp({
  name: "nn.functional.softplus",
  doc: "`log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is past `threshold`.",
  params: { input: p.tensor, beta: p.withDefault(p.scalar, 1), threshold: p.withDefault(p.scalar, 20) },
  ...activation,
  autocast: { gpu: "float32" },
  decompose: ({ input, beta, threshold }) => {
    const scaled = input.mul(beta);
    return where(scaled.gt(threshold), input, softplus(scaled).div(beta));
  },
});

defineOp({
  name: "nn.functional.threshold",
  aliases: ["threshold"],
  doc: "Replaces elements that are at most `threshold` by `value`.",
  params: { input: p.tensor, threshold: p.scalar, value: p.scalar, inplace },
  inplace: true,
  only: "function",
  keepsOrder: true,
  decompose: ({ input, threshold, value }) => where(input.le(threshold.to(input.dtype)), value.to(input.dtype), input),
});

defineOp({
  name: "hardshrink",
  aliases: ["nn.functional.hardshrink"],
  doc: "Zeroes the elements that are within `lambd` of zero.",
  params: { input: p.tensor, lambd: p.withDefault(p.scalar, 0.5) },
  ...activation,
  decompose: ({ input, lambd }) => where(input.abs().le(lambd), 0, input),
});

defineOp({
  name: "nn.functional.softshrink",
  doc: "Moves each element toward zero by `lambd`, and no further than zero.",
  params: { input: p.tensor, lambd: p.withDefault(p.float, 0.5) },
  ...activation,
  decompose: ({ input, lambd }) => {
    check(lambd >= 0, () => `lambd cannot be negative, but is ${lambd}`);
    return where(input.abs().le(lambd), 0, where(input.gt(0), input.sub(lambd), input.add(lambd)));
  },
});

defineOp({
  name: "nn.functional.glu",
  doc: "Multiplies the first half along `dim` by the sigmoid of the second half.",
  params: { input: p.tensor, dim: p.withDefault(p.int, -1) },
  promotion: "floatOnly",
  decompose: ({ input, dim }) => {
    check(input.ndim > 0, "cannot halve a 0-dim tensor");
    const axis = wrapDim(dim, input.ndim);
    const half = S.floorDiv(input.sizes[axis], 2);
    check(
      S.equal(S.mul(half, 2), input.sizes[axis]),
      () => `dimension ${axis} of shape ${S.show(input.sizes)} must be even`,
    );
    return input.slice(axis, 0, half).mul(sigmoid(input.slice(axis, half, half)));
  },
});
