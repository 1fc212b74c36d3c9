import { wrapDim } from "../core/layout.ts";
import { defineComposite, type Value } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

const shifted = (x: Value, dim: number): Value => (x.isEmpty ? x : x.sub(x.amax([dim], true)));

export const softmaxOf = defineComposite<{ dim: number }>({
  name: "softmax",
  forward: ([x], { dim }) => {
    const weights = shifted(x, dim).exp();
    return weights.div(weights.sum([dim], true));
  },
  vjp: ({ attrs: { dim }, output, grad }) => [output.mul(grad.sub(grad.mul(output).sum([dim], true)))],
});

export const logSoftmaxOf = defineComposite<{ dim: number }>({
  name: "log_softmax",
  forward: ([x], { dim }) => {
    const scores = shifted(x, dim);
    return scores.sub(scores.exp().sum([dim], true).log());
  },
  vjp: ({ attrs: { dim }, output, grad }) => [grad.sub(output.exp().mul(grad.sum([dim], true)))],
});

const normalizing = {
  params: { input: p.tensor, dim: p.optional(p.int), dtype: p.optional(p.dtype) },
  promotion: "floatOnly",
  autocast: { gpu: "float32" },
} as const;

/** Where `dim` is left out, PyTorch's old rule picks it. */
const dimOf = (input: Value, dim: number | null): number =>
  wrapDim(dim ?? ([0, 1, 3].includes(input.ndim) ? 0 : 1), input.ndim);

export const softmax = defineOp({
  name: "softmax",
  aliases: ["nn.functional.softmax", "special.softmax"],
  doc: "Exponentiates, and scales each slice along `dim` to sum to 1.",
  ...normalizing,
  decompose: ({ input, dim }) => softmaxOf([input], { dim: dimOf(input, dim) }),
});

defineOp({
  name: "log_softmax",
  aliases: ["nn.functional.log_softmax", "special.log_softmax"],
  doc: "The logarithm of softmax, computed without overflow.",
  ...normalizing,
  decompose: ({ input, dim }) => logSoftmaxOf([input], { dim: dimOf(input, dim) }),
});

defineOp({
  name: "nn.functional.softmin",
  doc: "The softmax of the negated input.",
  ...normalizing,
  decompose: ({ input, dim }) => softmaxOf([input.neg()], { dim: dimOf(input, dim) }),
});
