import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { family, ofRank, type PerAxis, tuple } from "./layer.ts";

export abstract class _PadNd extends family((padding: PerAxis) => ({ padding }), "=padding") {
  override padding = tuple(this.given.padding, 2 * this.rank);
}

export abstract class _ConstantPadNd extends family(
  (padding: PerAxis, value: number) => ({ padding, value }),
  "padding value",
) {
  override padding = tuple(this.given.padding, 2 * this.rank);

  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, "constant", this.value);
  }
}

export abstract class _ZeroPadNd extends _PadNd {
  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, "constant");
  }
}

export abstract class _ReflectionPadNd extends _PadNd {
  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, "reflect");
  }
}

export abstract class _ReplicationPadNd extends _PadNd {
  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, "replicate");
  }
}

export abstract class _CircularPadNd extends _PadNd {
  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, "circular");
  }
}

/** Pads a sequence with one value. */
export class ConstantPad1d extends ofRank(_ConstantPadNd, 1) {}

/** Pads an image with one value. */
export class ConstantPad2d extends ofRank(_ConstantPadNd, 2) {}

/** Pads a volume with one value. */
export class ConstantPad3d extends ofRank(_ConstantPadNd, 3) {}

/** Pads a sequence with zeros. */
export class ZeroPad1d extends ofRank(_ZeroPadNd, 1) {}

/** Pads an image with zeros. */
export class ZeroPad2d extends ofRank(_ZeroPadNd, 2) {}

/** Pads a volume with zeros. */
export class ZeroPad3d extends ofRank(_ZeroPadNd, 3) {}

/** Pads a sequence with its mirror image. */
export class ReflectionPad1d extends ofRank(_ReflectionPadNd, 1) {}

/** Pads an image with its mirror image. */
export class ReflectionPad2d extends ofRank(_ReflectionPadNd, 2) {}

/** Pads a volume with its mirror image. */
export class ReflectionPad3d extends ofRank(_ReflectionPadNd, 3) {}

/** Pads a sequence with copies of its edge. */
export class ReplicationPad1d extends ofRank(_ReplicationPadNd, 1) {}

/** Pads an image with copies of its edge. */
export class ReplicationPad2d extends ofRank(_ReplicationPadNd, 2) {}

/** Pads a volume with copies of its edge. */
export class ReplicationPad3d extends ofRank(_ReplicationPadNd, 3) {}

/** Pads a sequence with its other end. */
export class CircularPad1d extends ofRank(_CircularPadNd, 1) {}

/** Pads an image with its other end. */
export class CircularPad2d extends ofRank(_CircularPadNd, 2) {}

/** Pads a volume with its other end. */
export class CircularPad3d extends ofRank(_CircularPadNd, 3) {}
