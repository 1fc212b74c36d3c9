/** Losses that compare predictions with targets element by element. */
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { requiring, sizeValue, type Value, where } from "./prims/index.ts";
import { logSigmoid, softplus } from "./activations.ts";
import { defineBinaryFunction, xlogy } from "./binary.ts";
import { defineOp } from "./define.ts";
import { raisedTo } from "./distances.ts";
import { legacyFlag, loss, reduceLoss, reducing, reduction, reductionOf } from "./loss-reduction.ts";
import * as p from "./parameters.ts";
import { checkedProbability } from "./random.ts";
import { sigmoid } from "./unary.ts";

const pair = { input: p.tensor, target: p.tensor };
const weight = p.optional(p.tensor);

function checkShapeOf(name: string, value: Value, input: Value): void {
  check(
    S.allEqual(value.sizes, input.sizes),
    () => `the ${name}'s shape ${S.show(value.sizes)} must be the input's, ${S.show(input.sizes)}`,
  );
}

/** Predictions of [N, 1] against targets of [N] train without an error, on every pair. So PyTorch warns, too. */
function errorOf({ input, target }: { input: Value; target: Value }): Value {
  const error = input.sub(target);
  if (S.hint(error.numel) > Math.max(S.hint(input.numel), S.hint(target.numel))) {
    console.warn(
      `A loss broadcasts its input ${S.show(input.sizes)} and its target ${S.show(target.sizes)} to ${S.show(error.sizes)}, which is likely wrong: give them one shape.`,
    );
  }
  return error;
}

const weighted = (losses: Value, weights: Value | null): Value =>
  weights ? losses.mul(weights.expand(losses.sizes)) : losses;

for (const [name, word, penalty] of [
  ["l1_loss", "absolute", "abs"],
  ["mse_loss", "squared", "square"],
] as const) {
  defineOp({
    name: `nn.functional.${name}`,
    doc: `The ${word} differences between \`input\` and \`target\`.`,
    params: { ...pair, ...reducing, weight },
    ...loss,
    decompose: (args) => {
      if (args.weight) checkShapeOf("weight", args.weight, args.input);
      return reduceLoss(weighted(errorOf(args)[penalty](), args.weight), args, args.weight?.sum());
    },
  });
}

function huber(error: Value, delta: number): Value {
  const inner = error.abs().lt(delta);
  return where(
    inner,
    where(inner, error, 0).square().mul(0.5),
    error
      .abs()
      .sub(delta / 2)
      .mul(delta),
  );
}

defineOp({
  name: "nn.functional.smooth_l1_loss",
  doc: "The absolute differences, rounded to a parabola within `beta` of zero.",
  params: { ...pair, ...reducing, beta: p.withDefault(p.float, 1) },
  ...loss,
  decompose: (args) => {
    const [error, beta] = [errorOf(args), args.beta];
    check(beta >= 0, () => `beta cannot be negative, but is ${beta}`);
    return reduceLoss(beta === 0 ? error.abs() : huber(error, beta).div(beta), args);
  },
});

defineOp({
  name: "nn.functional.huber_loss",
  doc: "Half the squared differences within `delta` of zero, and a straight line beyond.",
  params: { ...pair, reduction, delta: p.withDefault(p.float, 1), weight },
  ...loss,
  decompose: (args) => {
    check(args.delta > 0, () => `delta must be positive, but is ${args.delta}`);
    if (args.weight) checkShapeOf("weight", args.weight, args.input);
    return reduceLoss(weighted(huber(errorOf(args), args.delta), args.weight), args);
  },
});

/** As in PyTorch, the logarithms stop at -100 and the gradient at 1e12, so that both stay finite. */
const binaryCrossEntropy = defineBinaryFunction(
  "binary_cross_entropy",
  (x, target) =>
    target
      .sub(1)
      .mul(x.neg().log1p().maximum(-100))
      .sub(target.mul(x.log().maximum(-100))),
  (grad, x, target) => [
    grad.mul(x.sub(target).div(x.rsub(1).mul(x).maximum(1e-12))),
    grad.mul(x.neg().log1p().sub(x.log())),
  ],
);

defineOp({
  name: "nn.functional.binary_cross_entropy",
  doc: "The cross entropy between probabilities and binary targets.",
  params: { ...pair, weight, ...reducing },
  ...loss,
  decompose: (args) => {
    checkShapeOf("target", args.target, args.input);
    const losses = binaryCrossEntropy(checkedProbability(args.input), checkedProbability(args.target));
    return reduceLoss(weighted(losses, args.weight), args);
  },
});

const logitCrossEntropy = defineBinaryFunction(
  "logit_cross_entropy",
  (x, target) => target.rsub(1).mul(x).sub(logSigmoid(x)),
  (grad, x, target) => [grad.mul(sigmoid(x).sub(target)), grad.mul(x.neg())],
);

defineOp({
  name: "nn.functional.binary_cross_entropy_with_logits",
  doc: "The cross entropy between the sigmoid of `input` and binary targets, without overflow.",
  params: { ...pair, weight, ...reducing, pos_weight: weight },
  ...loss,
  decompose: (args) => {
    const { input, target, pos_weight } = args;
    checkShapeOf("target", target, input);
    let losses = logitCrossEntropy(input, target);
    if (pos_weight) losses = losses.sub(weighted(target.mul(logSigmoid(input)), pos_weight.sub(1)));
    return reduceLoss(weighted(losses, args.weight), args);
  },
});

defineOp({
  name: "nn.functional.soft_margin_loss",
  doc: "The logistic loss for targets of 1 and -1.",
  params: { ...pair, ...reducing },
  ...loss,
  decompose: (args) => reduceLoss(softplus(args.input.mul(args.target.expand(args.input.sizes)).neg()), args),
});

defineOp({
  name: "nn.functional.multilabel_soft_margin_loss",
  doc: "The binary cross entropy of logits, averaged over the classes in the last dimension.",
  params: { ...pair, weight, ...reducing },
  ...loss,
  decompose: (args) => {
    check(args.input.ndim > 0, "the input needs a dimension of classes");
    const losses = logitCrossEntropy(args.input, args.target).mul(args.weight ?? 1);
    return reduceLoss(losses.mean([args.input.ndim - 1]), args);
  },
});

defineOp({
  name: "nn.functional.kl_div",
  doc: "The Kullback-Leibler divergence of `target` from the log-probabilities in `input`.",
  params: {
    ...pair,
    ...reducing,
    reduction: p.withDefault(p.choice("none", "mean", "sum", "batchmean"), "mean"),
    log_target: p.flag(false),
  },
  ...loss,
  promotion: "floatOnly",
  decompose: (args) => {
    const { input, target } = args;
    const losses = args.log_target ? target.exp().mul(target.sub(input)) : xlogy(target, target).sub(target.mul(input));
    const mode = reductionOf(args);
    if (mode !== "batchmean") return reduceLoss(losses, { reduction: mode });
    return losses.sum().div(sizeValue(input.sizes[0] ?? 1, input.dtype));
  },
});

defineOp({
  name: "nn.functional.poisson_nll_loss",
  doc: "The negated log-likelihood of counts under Poisson rates, or their logarithms.",
  params: {
    ...pair,
    log_input: p.flag(true),
    full: p.flag(false),
    size_average: legacyFlag,
    eps: p.withDefault(p.scalar, 1e-8),
    reduce: legacyFlag,
    reduction,
  },
  ...loss,
  decompose: (args) => {
    const { input, target } = args;
    const losses = args.log_input
      ? input.exp().sub(target.mul(input))
      : input.sub(target.mul(input.add(args.eps).log()));
    if (!args.full) return reduceLoss(losses, args);
    const count = where(target.le(1), 1, target);
    const stirling = count
      .mul(count.log())
      .sub(count)
      .add(
        count
          .mul(2 * Math.PI)
          .log()
          .mul(0.5),
      );
    return reduceLoss(losses.add(where(target.le(1), 0, stirling)), args);
  },
});

/** A variance may lack the last dimension, or have size 1 in one. */
function fitVariance(variance: Value, input: Value): Value {
  if (variance.ndim === 0) return variance;
  if (S.allEqual(variance.sizes, input.sizes.slice(0, -1))) return variance.unsqueeze(-1);
  const others = variance.sizes.filter((size, axis) => !S.equal(size, input.sizes[axis] ?? 0));
  check(
    variance.ndim === input.ndim && others.length <= 1 && S.equal(others[0] ?? 1, 1),
    () => `a variance of shape ${S.show(variance.sizes)} does not fit an input of shape ${S.show(input.sizes)}`,
  );
  return variance;
}

defineOp({
  name: "nn.functional.gaussian_nll_loss",
  doc: "The negated log-likelihood of `target` under normal distributions with the given means and variances.",
  params: { ...pair, var: p.operand, full: p.flag(false), eps: p.withDefault(p.scalar, 1e-6), reduction },
  ...loss,
  decompose: (args) => {
    const given = fitVariance(args.var, args.input);
    const variance = raisedTo([requiring(given, given.lt(0).not(), "spread"), args.eps]);
    const losses = variance.log().add(args.input.sub(args.target).square().div(variance)).mul(0.5);
    return reduceLoss(args.full ? losses.add(Math.log(2 * Math.PI) / 2) : losses, args);
  },
});
