/** Losses over scores for classes. */
import { isFloat, isInteger, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { along, defineComposite, gather, positions, sizeValue, type Value, where } from "./prims/index.ts";
import { callContext } from "./context.ts";
import { defineOp } from "./define.ts";
import { legacyFlag, loss, reduceLoss, type Reducing, reduction } from "./loss-reduction.ts";
import { linear } from "./matmul.ts";
import * as p from "./parameters.ts";
import { logSoftmaxOf } from "./softmax.ts";

// In these, `labels` has the rank of `scores`, with size 1 along `dim`.
const scoreAt = (scores: Value, labels: Value, dim: number): Value => gather(scores, along(labels, dim), labels.sizes);
const isLabel = (scores: Value, labels: Value, dim: number): Value =>
  positions(scores.sizes, dim).eq(labels.to("int32"));

/** A gather whose gradient is a comparison, which fuses, and not a scatter. */
export const labelScore = defineComposite<{ dim: number }>({
  name: "label_score",
  forward: ([scores, labels], { dim }) => scoreAt(scores, labels, dim),
  vjp: ({ inputs: [scores, labels], attrs: { dim }, grad }) => [where(isLabel(scores, labels, dim), grad, 0)],
});

/** The label's element of `log_softmax`, without the others ever being stored. */
const labelLogSoftmax = defineComposite<{ dim: number }>({
  name: "label_log_softmax",
  forward: ([scores, labels], { dim }) => {
    const top = scores.amax([dim], true);
    return scoreAt(scores, labels, dim)
      .sub(top)
      .sub(scores.sub(top).exp().sum([dim], true).log());
  },
  vjp: ({ inputs: [scores, labels], attrs: { dim }, grad }) => [
    grad.mul(
      isLabel(scores, labels, dim)
        .to(grad.dtype)
        .sub(logSoftmaxOf([scores], { dim }).exp()),
    ),
  ],
});

export function checkLabels(target: Value): void {
  check(
    isInteger(target.dtype),
    () => `class labels must be integers, not ${target.dtype}: make them with { dtype: torch.int64 }`,
  );
}

export function checkClassWeight(weight: Value | null, classes: S.Size): void {
  if (!weight) return;
  check(
    S.allEqual(weight.sizes, [classes]),
    () => `expected one weight for each of ${S.hint(classes)} classes, but got shape ${S.show(weight.sizes)}`,
  );
}

function classDim(input: Value, weight: Value | null): number {
  check(input.ndim > 0, "the input needs a dimension of classes");
  const dim = Math.min(input.ndim - 1, 1);
  checkClassWeight(weight, input.sizes[dim]);
  return dim;
}

const weighted = (x: Value, weight: Value | null, dim: number): Value =>
  weight ? x.mul(weight.reshape(x.sizes.map((size, axis) => (axis === dim ? size : 1)))) : x;

interface Labelled extends Reducing {
  readonly input: Value;
  readonly target: Value;
  readonly weight: Value | null;
  readonly ignore_index: number;
}

function labelLoss(args: Labelled, logLikelihood: typeof labelScore, smoothing = 0): Value {
  const { input, target, weight } = args;
  const dim = classDim(input, weight);
  const sizes = input.sizes.toSpliced(dim, 1);
  checkLabels(target);
  check(
    S.allEqual(target.sizes, sizes) || (input.ndim === 1 && S.allEqual(target.sizes, [1])),
    () =>
      `an input of shape ${S.show(input.sizes)} needs labels of shape ${S.show(sizes)}, not ${S.show(target.sizes)}`,
  );
  const given = target.to("int64").reshape(input.sizes.with(dim, 1));
  const counts = given.ne(args.ignore_index);
  const labels = where(counts, given, 0);
  const factor = weight && gather(weight, [labels], labels.sizes);
  let losses = logLikelihood([input, labels], { dim }).neg();
  if (factor) losses = losses.mul(factor);
  if (smoothing > 0) {
    const spread = weighted(logSoftmaxOf([input], { dim }), weight, dim).mean([dim], true);
    losses = losses.mul(1 - smoothing).sub(spread.mul(smoothing));
  }
  const total = (factor ? where(counts, factor, 0) : counts.to(input.dtype)).sum();
  return reduceLoss(where(counts, losses, 0).reshape(sizes), args, total);
}

const labelled = {
  input: p.tensor,
  target: p.rawTensor,
  weight: p.optional(p.tensor),
  size_average: legacyFlag,
  ignore_index: p.withDefault(p.int, -100),
  reduce: legacyFlag,
  reduction,
};

defineOp({
  name: "nn.functional.nll_loss",
  doc: "The negated log-probability that `input` gives each label.",
  params: labelled,
  ...loss,
  promotion: "floatOnly",
  decompose: (args) => labelLoss(args, labelScore),
});

const crossEntropy = defineOp({
  name: "nn.functional.cross_entropy",
  doc: "The cross entropy between the softmax of `input` and class labels or class probabilities.",
  params: { ...labelled, label_smoothing: p.withDefault(p.float, 0) },
  ...loss,
  promotion: "floatOnly",
  decompose: (args) => {
    const { input, target, weight, label_smoothing: smoothing } = args;
    check(smoothing >= 0 && smoothing <= 1, () => `label_smoothing must be between 0 and 1, but is ${smoothing}`);
    if (!isFloat(target.dtype) || !S.allEqual(target.sizes, input.sizes)) {
      return labelLoss(args, labelLogSoftmax, smoothing);
    }
    check(args.ignore_index < 0, "ignore_index cannot be used with class probabilities");
    const dim = classDim(input, weight);
    let chances = target.to(input.dtype);
    if (smoothing > 0)
      chances = chances.mul(1 - smoothing).add(sizeValue(input.sizes[dim], input.dtype).rdiv(smoothing));
    return reduceLoss(
      weighted(logSoftmaxOf([input], { dim }).mul(chances), weight, dim)
        .sum([dim])
        .neg(),
      args,
    );
  },
});

defineOp({
  name: "nn.functional.linear_cross_entropy",
  doc: "The cross entropy of `linear(input, linear_weight, linear_bias)`.",
  params: {
    input: p.tensor,
    linear_weight: p.tensor,
    target: p.rawTensor,
    linear_bias: p.optional(p.tensor),
    weight: p.optional(p.rawTensor),
    reduction: p.withDefault(p.choice("none", "mean", "sum"), "mean"),
    ignore_index: p.optional(p.int),
    label_smoothing: p.withDefault(p.float, 0),
  },
  autocast: "low",
  decompose: ({ input, linear_weight, linear_bias, ignore_index, ...rest }) => {
    const classes = linear_weight.sizes.slice(0, -1);
    check(
      input.ndim === 1 || input.ndim === 2,
      () => `input must have 1 or 2 dimensions, not shape ${S.show(input.sizes)}`,
    );
    check(
      classes.length > 0,
      () => `linear_weight must have at least 2 dimensions, not shape ${S.show(linear_weight.sizes)}`,
    );
    check(
      !linear_bias || S.allEqual(linear_bias.sizes, classes),
      () => `linear_bias must have shape ${S.show(classes)}`,
    );
    check(ignore_index === null || !isFloat(rest.target.dtype), "ignore_index needs a target of class numbers");
    const rows = S.product(classes);
    const flatLogits = linear({
      input,
      weight: linear_weight.reshape([rows, ...linear_weight.sizes.slice(-1)]),
      bias: linear_bias?.reshape([rows]),
    });
    const logits = flatLogits.reshape([...input.sizes.slice(0, -1), ...classes]).to(mathType(input.dtype));
    const loss = crossEntropy({
      ...rest,
      input: logits,
      weight: rest.weight?.to(logits.dtype),
      ignore_index: ignore_index ?? undefined,
    });
    return callContext().settings.autocast ? loss : loss.to(input.dtype);
  },
});
