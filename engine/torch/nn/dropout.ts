import { check } from "../../core/errors.ts";
import { defineSignature } from "../../core/signature.ts";
import * as F from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { layer, type LayerArguments } from "./layer.ts";

const dropping = defineSignature((p = 0.5, inplace = false) => ({ p, inplace }));

abstract class Dropping extends layer(dropping, "p inplace") {
  constructor(...args: LayerArguments<typeof dropping>) {
    super(...args);
    check(this.p >= 0 && this.p <= 1, () => `${new.target.name}: p must be between 0 and 1, but is ${this.p}`);
  }
}

/** In training, zeroes each element with probability `p`, and scales up the rest. */
export class Dropout extends Dropping {
  override forward(input: Tensor): Tensor {
    return F.dropout(input, this.p, this.training, this.inplace);
  }
}

/** Dropout of whole channels of sequences. */
export class Dropout1d extends Dropping {
  override forward(input: Tensor): Tensor {
    return F.dropout1d(input, this.p, this.training, this.inplace);
  }
}

/** Dropout of whole channels of images. */
export class Dropout2d extends Dropping {
  override forward(input: Tensor): Tensor {
    return F.dropout2d(input, this.p, this.training, this.inplace);
  }
}

/** Dropout of whole channels of volumes. */
export class Dropout3d extends Dropping {
  override forward(input: Tensor): Tensor {
    return F.dropout3d(input, this.p, this.training, this.inplace);
  }
}

/** Dropout that keeps the mean and variance of SELU activations. */
export class AlphaDropout extends Dropping {
  override forward(input: Tensor): Tensor {
    return F.alpha_dropout(input, this.p, this.training);
  }
}

/** AlphaDropout of whole channels. */
export class FeatureAlphaDropout extends Dropping {
  override forward(input: Tensor): Tensor {
    return F.feature_alpha_dropout(input, this.p, this.training);
  }
}
