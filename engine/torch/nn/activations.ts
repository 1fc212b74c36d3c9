import { defineSignature } from "../../core/signature.ts";
import type { Tensor } from "../tensor/index.ts";
import { constant_ } from "./init.ts";
import { layer, type LayerArguments } from "./layer.ts";
import * as F from "../tensor/generated/nn.functional.ts";

const plain = layer(() => ({}));
const inPlace = defineSignature((inplace = false) => ({ inplace }));
const withAlpha = layer((alpha = 1, inplace = false) => ({ alpha, inplace }), "alpha inplace?");
const alongDim = layer((dim: number | null = null) => ({ dim }), "dim");
const shrinking = defineSignature((lambd = 0.5) => ({ lambd }));

/** max(x, 0). */
export class ReLU extends layer(inPlace, "inplace?") {
  override forward(input: Tensor): Tensor {
    return F.relu(input, this.inplace);
  }
}

/** x, clamped between 0 and 6. */
export class ReLU6 extends layer(inPlace, "inplace?") {
  override forward(input: Tensor): Tensor {
    return F.relu6(input, this.inplace);
  }
}

/** x · sigmoid(x). */
export class SiLU extends layer(inPlace, "inplace?") {
  override forward(input: Tensor): Tensor {
    return F.silu(input, this.inplace);
  }
}

/** x · tanh(softplus(x)). */
export class Mish extends layer(inPlace, "inplace?") {
  override forward(input: Tensor): Tensor {
    return F.mish(input, this.inplace);
  }
}

/** The scaled ELU of self-normalizing networks. */
export class SELU extends layer(inPlace, "inplace?") {
  override forward(input: Tensor): Tensor {
    return F.selu(input, this.inplace);
  }
}

/** x · hardsigmoid(x). */
export class Hardswish extends layer(inPlace) {
  override forward(input: Tensor): Tensor {
    return F.hardswish(input, this.inplace);
  }
}

/** x / 6 + 1/2, clamped between 0 and 1. */
export class Hardsigmoid extends layer(inPlace) {
  override forward(input: Tensor): Tensor {
    return F.hardsigmoid(input, this.inplace);
  }
}

/** 1 / (1 + exp(-x)). */
export class Sigmoid extends plain {
  override forward(input: Tensor): Tensor {
    return F.sigmoid(input);
  }
}

/** The hyperbolic tangent. */
export class Tanh extends plain {
  override forward(input: Tensor): Tensor {
    return F.tanh(input);
  }
}

/** log(sigmoid(x)). */
export class LogSigmoid extends plain {
  override forward(input: Tensor): Tensor {
    return F.logsigmoid(input);
  }
}

/** x / (1 + |x|). */
export class Softsign extends plain {
  override forward(input: Tensor): Tensor {
    return F.softsign(input);
  }
}

/** x - tanh(x). */
export class Tanhshrink extends plain {
  override forward(input: Tensor): Tensor {
    return F.tanhshrink(input);
  }
}

/** x times the normal distribution's function of x. */
export class GELU extends layer((approximate: "none" | "tanh" = "none") => ({ approximate })) {
  override forward(input: Tensor): Tensor {
    return F.gelu(input, this.approximate);
  }

  override extra_repr(): string {
    return `approximate='${this.approximate}'`;
  }
}

/** x above zero, and alpha · (exp(x) - 1) below. */
export class ELU extends withAlpha {
  override forward(input: Tensor): Tensor {
    return F.elu(input, this.alpha, this.inplace);
  }
}

/** x above zero, and alpha · (exp(x / alpha) - 1) below. */
export class CELU extends withAlpha {
  override forward(input: Tensor): Tensor {
    return F.celu(input, this.alpha, this.inplace);
  }
}

/** x above zero, and negative_slope · x below. */
export class LeakyReLU extends layer(
  (negative_slope = 0.01, inplace = false) => ({ negative_slope, inplace }),
  "negative_slope inplace?",
) {
  override forward(input: Tensor): Tensor {
    return F.leaky_relu(input, this.negative_slope, this.inplace);
  }
}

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
export class Hardtanh extends layer(
  (min_val = -1, max_val = 1, inplace = false) => ({ min_val, max_val, inplace }),
  "min_val max_val inplace?",
) {
  override forward(input: Tensor): Tensor {
    return F.hardtanh(input, this.min_val, this.max_val, this.inplace);
  }
}

/** x above `threshold`, and `value` elsewhere. */
export class Threshold extends layer(
  (threshold: number, value: number, inplace = false) => ({ threshold, value, inplace }),
  "threshold value inplace?",
) {
  override forward(input: Tensor): Tensor {
    return F.threshold(input, this.threshold, this.value, this.inplace);
  }
}

/** log(1 + exp(beta · x)) / beta. */
export class Softplus extends layer((beta = 1, threshold = 20) => ({ beta, threshold }), "beta threshold") {
  override forward(input: Tensor): Tensor {
    return F.softplus(input, this.beta, this.threshold);
  }
}

/** Zero within `lambd` of zero, and x elsewhere. */
export class Hardshrink extends layer(shrinking) {
  override forward(input: Tensor): Tensor {
    return F.hardshrink(input, this.lambd);
  }

  override extra_repr(): string {
    return String(this.lambd);
  }
}

/** Moves x toward zero by `lambd`, but not past it. */
export class Softshrink extends layer(shrinking) {
  override forward(input: Tensor): Tensor {
    return F.softshrink(input, this.lambd);
  }

  override extra_repr(): string {
    return String(this.lambd);
  }
}

/** The first half along `dim`, times the sigmoid of the second. */
export class GLU extends layer((dim = -1) => ({ dim }), "dim") {
  override forward(input: Tensor): Tensor {
    return F.glu(input, this.dim);
  }
}

/** Exponentiates, and scales each slice along `dim` to sum to 1. */
export class Softmax extends alongDim {
  override forward(input: Tensor): Tensor {
    return F.softmax(input, this.dim);
  }
}

/** The softmax of -x. */
export class Softmin extends alongDim {
  override forward(input: Tensor): Tensor {
    return F.softmin(input, this.dim);
  }
}

/** The logarithm of softmax. */
export class LogSoftmax extends alongDim {
  override forward(input: Tensor): Tensor {
    return F.log_softmax(input, this.dim);
  }
}

/** Softmax across the channels of each pixel. */
export class Softmax2d extends plain {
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
