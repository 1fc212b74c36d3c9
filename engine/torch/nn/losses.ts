import { defineSignature, type Signature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { definitions, type Layer, layer, type LayerArguments } from "./layer.ts";

type Reduction = "none" | "mean" | "sum";
/** The old `size_average` and `reduce`, which keep their places among the arguments. */
type Legacy = boolean | null;
type Weight = Tensor | null;

interface Criterion<A> extends Layer<A> {
  /** The arguments as they are now, to pass on to the function. */
  settings(): A;
}

interface Loss<A> extends Criterion<A> {
  forward(input: Tensor, target: Tensor): Tensor;
}

type ClassOf<S extends Signature, Base> = abstract new (...args: LayerArguments<S>) => Base & ReturnType<S>;

/** The base class of a module that passes its arguments to a function. Weights become buffers. */
function criterion<S extends Signature>(signature: S): ClassOf<S, Criterion<ReturnType<S>>> {
  const names = Object.keys(signature());
  abstract class Bound extends layer<(...values: unknown[]) => object>(signature as () => object) {
    constructor(...args: unknown[]) {
      super(...args);
      for (const name of names) if (name.endsWith("weight")) this.register_buffer(name, Reflect.get(this.given, name));
    }

    settings(): object {
      return Object.fromEntries(names.map((name) => [name, Reflect.get(this, name)]));
    }
  }
  return Bound as unknown as ClassOf<S, Criterion<ReturnType<S>>>;
}

/** A criterion whose function takes an input and a target. */
function loss<S extends Signature>(
  fn: NoInfer<(input: Tensor, target: Tensor, settings: ReturnType<S>) => Tensor>,
  signature: S,
): ClassOf<S, Loss<ReturnType<S>>> {
  abstract class Bound extends criterion<(...values: unknown[]) => object>(signature as () => object) {
    override forward(input: Tensor, target: Tensor): Tensor {
      return fn(input, target, this.settings() as ReturnType<S>);
    }
  }
  definitions.set(Bound, { fn });
  return Bound as unknown as ClassOf<S, Loss<ReturnType<S>>>;
}

/** The last arguments of most losses. */
const reducing = defineSignature(
  (size_average: Legacy = null, reduce: Legacy = null, reduction: Reduction = "mean") => ({
    size_average,
    reduce,
    reduction,
  }),
);
type Reducing = Parameters<typeof reducing>;

const weighted = defineSignature((weight: Weight = null, ...rest: Reducing) => ({ weight, ...reducing(...rest) }));
const withMargin = criterion((margin = 0, ...rest: Reducing) => ({ margin, ...reducing(...rest) }));

/** The absolute error. */
export class L1Loss extends loss(F.l1_loss, reducing) {}

/** The squared error. */
export class MSELoss extends loss(F.mse_loss, reducing) {}

/** The absolute error, rounded off within `beta` of zero. */
export class SmoothL1Loss extends loss(
  F.smooth_l1_loss,
  (size_average: Legacy = null, reduce: Legacy = null, reduction: Reduction = "mean", beta = 1) => ({
    size_average,
    reduce,
    reduction,
    beta,
  }),
) {}

/** The squared error up to `delta`, and linear past it. */
export class HuberLoss extends loss(F.huber_loss, (reduction: Reduction = "mean", delta = 1) => ({
  reduction,
  delta,
})) {}

/** Cross entropy between logits and class indices or probabilities. */
export class CrossEntropyLoss extends loss(
  F.cross_entropy,
  (
    weight: Weight = null,
    size_average: Legacy = null,
    ignore_index = -100,
    reduce: Legacy = null,
    reduction: Reduction = "mean",
    label_smoothing = 0,
  ) => ({ weight, size_average, ignore_index, reduce, reduction, label_smoothing }),
) {}

/** The negative log-likelihood, from log-probabilities and class indices. */
export class NLLLoss extends loss(
  F.nll_loss,
  (
    weight: Weight = null,
    size_average: Legacy = null,
    ignore_index = -100,
    reduce: Legacy = null,
    reduction: Reduction = "mean",
  ) => ({ weight, size_average, ignore_index, reduce, reduction }),
) {}

/** Binary cross entropy, from probabilities. */
export class BCELoss extends loss(F.binary_cross_entropy, weighted) {}

/** Binary cross entropy, from logits. */
export class BCEWithLogitsLoss extends loss(
  F.binary_cross_entropy_with_logits,
  (
    weight: Weight = null,
    size_average: Legacy = null,
    reduce: Legacy = null,
    reduction: Reduction = "mean",
    pos_weight: Weight = null,
  ) => ({ weight, size_average, reduce, reduction, pos_weight }),
) {}

/** The Kullback-Leibler divergence, from log-probabilities. */
export class KLDivLoss extends loss(
  F.kl_div,
  (
    size_average: Legacy = null,
    reduce: Legacy = null,
    reduction: Reduction | "batchmean" = "mean",
    log_target = false,
  ) => ({ size_average, reduce, reduction, log_target }),
) {}

/** The negative log-likelihood of a Poisson distribution. */
export class PoissonNLLLoss extends loss(
  F.poisson_nll_loss,
  (
    log_input = true,
    full = false,
    size_average: Legacy = null,
    eps = 1e-8,
    reduce: Legacy = null,
    reduction: Reduction = "mean",
  ) => ({ log_input, full, size_average, eps, reduce, reduction }),
) {}

/** The negative log-likelihood of a normal distribution. */
export class GaussianNLLLoss extends criterion((full = false, eps = 1e-6, reduction: Reduction = "mean") => ({
  full,
  eps,
  reduction,
})) {
  override forward(input: Tensor, target: Tensor, variance: Tensor): Tensor {
    return F.gaussian_nll_loss(input, target, variance, this.settings());
  }
}

/** The logistic loss, for targets of 1 or -1. */
export class SoftMarginLoss extends loss(F.soft_margin_loss, reducing) {}

/** Pulls distances in where the target is 1, and pushes them past `margin` where it is -1. */
export class HingeEmbeddingLoss extends loss(F.hinge_embedding_loss, (margin = 1, ...rest: Reducing) => ({
  margin,
  ...reducing(...rest),
})) {}

/** Aligns pairs whose target is 1, and parts those whose target is -1. */
export class CosineEmbeddingLoss extends withMargin {
  override forward(input1: Tensor, input2: Tensor, target: Tensor): Tensor {
    return F.cosine_embedding_loss(input1, input2, target, this.settings());
  }
}

/** Asks the first input to exceed the second where the target is 1, and the reverse where it is -1. */
export class MarginRankingLoss extends withMargin {
  override forward(input1: Tensor, input2: Tensor, target: Tensor): Tensor {
    return F.margin_ranking_loss(input1, input2, target, this.settings());
  }
}

/** The hinge loss over several classes. */
export class MultiMarginLoss extends loss(
  F.multi_margin_loss,
  (p = 1, margin = 1, weight: Weight = null, ...rest: Reducing) => ({ p, margin, weight, ...reducing(...rest) }),
) {}

/** The hinge loss where a sample has several classes. */
export class MultiLabelMarginLoss extends loss(F.multilabel_margin_loss, reducing) {}

/** The logistic loss of each class, averaged. */
export class MultiLabelSoftMarginLoss extends loss(F.multilabel_soft_margin_loss, weighted) {}

/** Asks the anchor to be nearer to the positive than to the negative, by `margin`. */
export class TripletMarginLoss extends criterion((margin = 1, p = 2, eps = 1e-6, swap = false, ...rest: Reducing) => ({
  margin,
  p,
  eps,
  swap,
  ...reducing(...rest),
})) {
  override forward(anchor: Tensor, positive: Tensor, negative: Tensor): Tensor {
    return F.triplet_margin_loss(anchor, positive, negative, this.settings());
  }
}

/** Connectionist temporal classification: the likelihood of a label sequence, over all its alignments. */
export class CTCLoss extends criterion((blank = 0, reduction: Reduction = "mean", zero_infinity = false) => ({
  blank,
  reduction,
  zero_infinity,
})) {
  override forward(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor): Tensor {
    return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, this.settings());
  }
}

/** The cosine of the angle between vectors along `dim`. */
export class CosineSimilarity extends criterion((dim = 1, eps = 1e-8) => ({ dim, eps })) {
  override forward(x1: Tensor, x2: Tensor): Tensor {
    return F.cosine_similarity(x1, x2, this.settings());
  }
}

/** The p-norm of the difference between vectors along the last dimension. */
export class PairwiseDistance extends criterion((p = 2, eps = 1e-6, keepdim = false) => ({ p, eps, keepdim })) {
  override forward(x1: Tensor, x2: Tensor): Tensor {
    return F.pairwise_distance(x1, x2, this.settings());
  }
}

type Distance = (a: Tensor, b: Tensor) => Tensor;

/** TripletMarginLoss with a distance of your own. */
export class TripletMarginWithDistanceLoss extends layer(
  (distance_function: Distance | null = null, margin = 1, swap = false, reduction: Reduction = "mean") => ({
    distance_function,
    margin,
    swap,
    reduction,
  }),
) {
  override distance_function: Distance = this.given.distance_function ?? new PairwiseDistance();

  override forward(anchor: Tensor, positive: Tensor, negative: Tensor): Tensor {
    const [near, far] = [positive, negative].map((other) => this.distance_function(anchor, other));
    const nearest = this.swap ? far.minimum(this.distance_function(positive, negative)) : far;
    const losses = near.sub(nearest).add(this.margin).clamp_min(0);
    return this.reduction === "none" ? losses : losses[this.reduction]();
  }
}
