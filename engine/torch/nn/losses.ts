import type { Tensor } from "../tensor/index.ts";
import { applying, layer } from "./layer.ts";

/** The absolute error. */
export class L1Loss extends applying("l1_loss") {}

/** The squared error. */
export class MSELoss extends applying("mse_loss") {}

/** The absolute error, rounded off within `beta` of zero. */
export class SmoothL1Loss extends applying("smooth_l1_loss") {}

/** The squared error up to `delta`, and linear past it. */
export class HuberLoss extends applying("huber_loss") {}

/** Cross entropy between logits and class indices or probabilities. */
export class CrossEntropyLoss extends applying("cross_entropy") {}

/** The negative log-likelihood, from log-probabilities and class indices. */
export class NLLLoss extends applying("nll_loss") {}

/** Binary cross entropy, from probabilities. */
export class BCELoss extends applying("binary_cross_entropy") {}

/** Binary cross entropy, from logits. */
export class BCEWithLogitsLoss extends applying("binary_cross_entropy_with_logits") {}

/** The Kullback-Leibler divergence, from log-probabilities. */
export class KLDivLoss extends applying("kl_div") {}

/** The negative log-likelihood of a Poisson distribution. */
export class PoissonNLLLoss extends applying("poisson_nll_loss") {}

/** The negative log-likelihood of a normal distribution. */
export class GaussianNLLLoss extends applying("gaussian_nll_loss") {}

/** The logistic loss, for targets of 1 or -1. */
export class SoftMarginLoss extends applying("soft_margin_loss") {}

/** Pulls distances in where the target is 1, and pushes them past `margin` where it is -1. */
export class HingeEmbeddingLoss extends applying("hinge_embedding_loss") {}

/** Aligns pairs whose target is 1, and parts those whose target is -1. */
export class CosineEmbeddingLoss extends applying("cosine_embedding_loss") {}

/** Asks the first input to exceed the second where the target is 1, and the reverse where it is -1. */
export class MarginRankingLoss extends applying("margin_ranking_loss") {}

/** The hinge loss over several classes. */
export class MultiMarginLoss extends applying("multi_margin_loss") {}

/** The hinge loss where a sample has several classes. */
export class MultiLabelMarginLoss extends applying("multilabel_margin_loss") {}

/** The logistic loss of each class, averaged. */
export class MultiLabelSoftMarginLoss extends applying("multilabel_soft_margin_loss") {}

/** Asks the anchor to be nearer to the positive than to the negative, by `margin`. */
export class TripletMarginLoss extends applying("triplet_margin_loss") {}

/** Connectionist temporal classification: the likelihood of a label sequence, over all its alignments. */
export class CTCLoss extends applying("ctc_loss") {}

/** The cosine of the angle between vectors along `dim`. */
export class CosineSimilarity extends applying("cosine_similarity") {}

/** The p-norm of the difference between vectors along the last dimension. */
export class PairwiseDistance extends applying("pairwise_distance") {}

type Reduction = "none" | "mean" | "sum";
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
