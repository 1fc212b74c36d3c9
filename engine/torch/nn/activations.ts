import { defineSignature } from "../../core/signature.ts";
import type { Tensor } from "../tensor/index.ts";
import { constant_ } from "./init.ts";
import { applying, layer, type LayerArguments } from "./layer.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";

/** max(x, 0). */
export class ReLU extends applying("relu", "inplace?") {}

/** x, clamped between 0 and 6. */
export class ReLU6 extends applying("relu6", "inplace?") {}

/** x · sigmoid(x). */
export class SiLU extends applying("silu", "inplace?") {}

/** x · tanh(softplus(x)). */
export class Mish extends applying("mish", "inplace?") {}

/** The scaled ELU of self-normalizing networks. */
export class SELU extends applying("selu", "inplace?") {}

/** x · hardsigmoid(x). */
export class Hardswish extends applying("hardswish") {}

/** x / 6 + 1/2, clamped between 0 and 1. */
export class Hardsigmoid extends applying("hardsigmoid") {}

/** 1 / (1 + exp(-x)). */
export class Sigmoid extends applying("sigmoid") {}

/** The hyperbolic tangent. */
export class Tanh extends applying("tanh") {}

/** log(sigmoid(x)). */
export class LogSigmoid extends applying("logsigmoid") {}

/** x / (1 + |x|). */
export class Softsign extends applying("softsign") {}

/** x - tanh(x). */
export class Tanhshrink extends applying("tanhshrink") {}

/** x times the normal distribution's function of x. */
export class GELU extends applying("gelu", "approximate") {}

/** x above zero, and alpha · (exp(x) - 1) below. */
export class ELU extends applying("elu", "alpha inplace?") {}

/** x above zero, and alpha · (exp(x / alpha) - 1) below. */
export class CELU extends applying("celu", "alpha inplace?") {}

/** x above zero, and negative_slope · x below. */
export class LeakyReLU extends applying("leaky_relu", "negative_slope inplace?") {}

/** A leaky ReLU whose slope is random in training. */
export class RReLU extends layer(
  (lower = 1 / 8, upper = 1 / 3, inplace = false) => ({ lower, upper, inplace }),
  "lower upper inplace?",
) {
  override forward(input: Tensor): Tensor {
    return F.rrelu(input, this.lower, this.upper, this.training, this.inplace);
  }
}

/** x, clamped between min_val and max_val. */
export class Hardtanh extends applying("hardtanh", "min_val max_val inplace?") {}

/** x above `threshold`, and `value` elsewhere. */
export class Threshold extends applying("threshold", "threshold value inplace?") {}

/** log(1 + exp(beta · x)) / beta. */
export class Softplus extends applying("softplus", "beta threshold") {}

/** Zero within `lambd` of zero, and x elsewhere. */
export class Hardshrink extends applying("hardshrink", "=lambd") {}

/** Moves x toward zero by `lambd`, but not past it. */
export class Softshrink extends applying("softshrink", "=lambd") {}

/** The first half along `dim`, times the sigmoid of the second. */
export class GLU extends applying("glu", "dim") {}

/** Exponentiates, and scales each slice along `dim` to sum to 1. */
export class Softmax extends applying("softmax", "dim") {}

/** The softmax of -x. */
export class Softmin extends applying("softmin", "dim") {}

/** The logarithm of softmax. */
export class LogSoftmax extends applying("log_softmax", "dim") {}

/** Softmax across the channels of each pixel. */
export class Softmax2d extends layer(() => ({})) {
  override forward(input: Tensor): Tensor {
    return F.softmax(input, -3);
  }
}

const prelu = defineSignature((num_parameters = 1, init = 0.25) => ({ num_parameters, init }));

/** A leaky ReLU that learns its slope: one for all channels, or one for each. */
export class PReLU extends layer(prelu, "num_parameters") {
  weight = this.newParameter(this.num_parameters);

  constructor(...args: LayerArguments<typeof prelu>) {
    super(...args);
    this.reset_parameters();
  }

  reset_parameters(): void {
    constant_(this.weight, this.init);
  }

  override forward(input: Tensor): Tensor {
    return F.prelu(input, this.weight);
  }
}
