import { defineSignature } from "../../core/signature.ts";
import type { Tensor } from "../tensor/index.ts";
import { constant_ } from "./init.ts";
import { applying, layer, type LayerArguments } from "./layer.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";

const plain = defineSignature(() => ({}));
const inPlace = defineSignature((inplace = false) => ({ inplace }));
const withAlpha = defineSignature((alpha = 1, inplace = false) => ({ alpha, inplace }));
const alongDim = defineSignature((dim: number | null = null) => ({ dim }));
const shrinking = defineSignature((lambd = 0.5) => ({ lambd }));

/** max(x, 0). */
export class ReLU extends applying(F.relu, inPlace, "inplace?") {}

/** x, clamped between 0 and 6. */
export class ReLU6 extends applying(F.relu6, inPlace, "inplace?") {}

/** x · sigmoid(x). */
export class SiLU extends applying(F.silu, inPlace, "inplace?") {}

/** x · tanh(softplus(x)). */
export class Mish extends applying(F.mish, inPlace, "inplace?") {}

/** The scaled ELU of self-normalizing networks. */
export class SELU extends applying(F.selu, inPlace, "inplace?") {}

/** x · hardsigmoid(x). */
export class Hardswish extends applying(F.hardswish, inPlace) {}

/** x / 6 + 1/2, clamped between 0 and 1. */
export class Hardsigmoid extends applying(F.hardsigmoid, inPlace) {}

/** 1 / (1 + exp(-x)). */
export class Sigmoid extends applying(F.sigmoid, plain) {}

/** The hyperbolic tangent. */
export class Tanh extends applying(F.tanh, plain) {}

/** log(sigmoid(x)). */
export class LogSigmoid extends applying(F.logsigmoid, plain) {}

/** x / (1 + |x|). */
export class Softsign extends applying(F.softsign, plain) {}

/** x - tanh(x). */
export class Tanhshrink extends applying(F.tanhshrink, plain) {}

/** x times the normal distribution's function of x. */
export class GELU extends applying(
  F.gelu,
  (approximate: "none" | "tanh" = "none") => ({ approximate }),
  "approximate",
) {}

/** x above zero, and alpha · (exp(x) - 1) below. */
export class ELU extends applying(F.elu, withAlpha, "alpha inplace?") {}

/** x above zero, and alpha · (exp(x / alpha) - 1) below. */
export class CELU extends applying(F.celu, withAlpha, "alpha inplace?") {}

/** x above zero, and negative_slope · x below. */
export class LeakyReLU extends applying(
  F.leaky_relu,
  (negative_slope = 0.01, inplace = false) => ({ negative_slope, inplace }),
  "negative_slope inplace?",
) {}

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
export class Hardtanh extends applying(
  F.hardtanh,
  (min_val = -1, max_val = 1, inplace = false) => ({ min_val, max_val, inplace }),
  "min_val max_val inplace?",
) {}

/** x above `threshold`, and `value` elsewhere. */
export class Threshold extends applying(
  F.threshold,
  (threshold: number, value: number, inplace = false) => ({ threshold, value, inplace }),
  "threshold value inplace?",
) {}

/** log(1 + exp(beta · x)) / beta. */
export class Softplus extends applying(
  F.softplus,
  (beta = 1, threshold = 20) => ({ beta, threshold }),
  "beta threshold",
) {}

/** Zero within `lambd` of zero, and x elsewhere. */
export class Hardshrink extends applying(F.hardshrink, shrinking, "=lambd") {}

/** Moves x toward zero by `lambd`, but not past it. */
export class Softshrink extends applying(F.softshrink, shrinking, "=lambd") {}

/** The first half along `dim`, times the sigmoid of the second. */
export class GLU extends applying(F.glu, (dim = -1) => ({ dim }), "dim") {}

/** Exponentiates, and scales each slice along `dim` to sum to 1. */
export class Softmax extends applying(F.softmax, alongDim, "dim") {}

/** The softmax of -x. */
export class Softmin extends applying(F.softmin, alongDim, "dim") {}

/** The logarithm of softmax. */
export class LogSoftmax extends applying(F.log_softmax, alongDim, "dim") {}

/** Softmax across the channels of each pixel. */
export class Softmax2d extends layer(plain) {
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
