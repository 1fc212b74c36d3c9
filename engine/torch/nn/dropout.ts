import { check } from "../../core/errors.ts";
import { defineSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { layer, type LayerArguments, type LayerClass, type Forwarding } from "./layer.ts";

const dropping = defineSignature((p = 0.5, inplace = false) => ({ p, inplace }));

type Drop = (input: Tensor, p: number, training: boolean, inplace: boolean) => Tensor;

function dropout(drop: Drop): LayerClass<typeof dropping, Forwarding<ReturnType<typeof dropping>>> {
  return class extends layer(dropping, "p inplace") {
    constructor(...args: LayerArguments<typeof dropping>) {
      super(...args);
      check(this.p >= 0 && this.p <= 1, () => `${new.target.name}: p must be between 0 and 1, but is ${this.p}`);
    }

    override forward(input: Tensor): Tensor {
      return drop(input, this.p, this.training, this.inplace);
    }
  };
}

/** In training, zeroes each element with probability `p`, and scales up the rest. */
export class Dropout extends dropout(F.dropout) {}

/** Dropout of whole channels of sequences. */
export class Dropout1d extends dropout(F.dropout1d) {}

/** Dropout of whole channels of images. */
export class Dropout2d extends dropout(F.dropout2d) {}

/** Dropout of whole channels of volumes. */
export class Dropout3d extends dropout(F.dropout3d) {}

/** Dropout that keeps the mean and variance of SELU activations. */
export class AlphaDropout extends dropout((input, p, training) => F.alpha_dropout(input, p, training)) {}

/** AlphaDropout of whole channels. */
export class FeatureAlphaDropout extends dropout((input, p, training) => F.feature_alpha_dropout(input, p, training)) {}
