import { defineSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { family, type Forwarding, type LayerClass, ofRank, type PerAxis, type Rank, tuple } from "./layer.ts";

export abstract class _ConstantPadNd extends family(
  (padding: PerAxis, value: number) => ({ padding, value }),
  "padding value",
) {
  override padding = tuple(this.given.padding, 2 * this.rank);

  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, "constant", this.value);
  }
}

const margins = defineSignature((padding: PerAxis) => ({ padding }));

function padded(
  mode: "constant" | "reflect" | "replicate" | "circular",
  rank: Rank,
): LayerClass<typeof margins, Forwarding<unknown> & { padding: number[] }> {
  return class extends ofRank(family(margins, "=padding"), rank) {
    override padding = tuple(this.given.padding, 2 * rank);

    override forward(input: Tensor): Tensor {
      return F.pad(input, this.padding, mode);
    }
  };
}

/** Pads a sequence with one value. */
export class ConstantPad1d extends ofRank(_ConstantPadNd, 1) {}

/** Pads an image with one value. */
export class ConstantPad2d extends ofRank(_ConstantPadNd, 2) {}

/** Pads a volume with one value. */
export class ConstantPad3d extends ofRank(_ConstantPadNd, 3) {}

/** Pads a sequence with zeros. */
export class ZeroPad1d extends padded("constant", 1) {}

/** Pads an image with zeros. */
export class ZeroPad2d extends padded("constant", 2) {}

/** Pads a volume with zeros. */
export class ZeroPad3d extends padded("constant", 3) {}

/** Pads a sequence with its mirror image. */
export class ReflectionPad1d extends padded("reflect", 1) {}

/** Pads an image with its mirror image. */
export class ReflectionPad2d extends padded("reflect", 2) {}

/** Pads a volume with its mirror image. */
export class ReflectionPad3d extends padded("reflect", 3) {}

/** Pads a sequence with copies of its edge. */
export class ReplicationPad1d extends padded("replicate", 1) {}

/** Pads an image with copies of its edge. */
export class ReplicationPad2d extends padded("replicate", 2) {}

/** Pads a volume with copies of its edge. */
export class ReplicationPad3d extends padded("replicate", 3) {}

/** Pads a sequence with its other end. */
export class CircularPad1d extends padded("circular", 1) {}

/** Pads an image with its other end. */
export class CircularPad2d extends padded("circular", 2) {}

/** Pads a volume with its other end. */
export class CircularPad3d extends padded("circular", 3) {}
