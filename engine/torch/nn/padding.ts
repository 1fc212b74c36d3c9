import * as F from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { layer, type PerAxis, python, type Rank, tuple } from "./layer.ts";

export abstract class _PadNd extends layer((padding: PerAxis) => ({ padding })) {
  override padding = tuple(this.given.padding, 2 * this.rank);

  protected get rank(): Rank {
    return 1;
  }

  override extra_repr(): string {
    return python(this.padding);
  }
}

export abstract class _ConstantPadNd extends layer(
  (padding: PerAxis, value: number) => ({ padding, value }),
  "padding value",
) {
  override padding = tuple(this.given.padding, 2 * this.rank);

  protected get rank(): Rank {
    return 1;
  }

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
export class ConstantPad1d extends _ConstantPadNd {
  protected override get rank(): Rank {
    return 1;
  }
}

/** Pads an image with one value. */
export class ConstantPad2d extends _ConstantPadNd {
  protected override get rank(): Rank {
    return 2;
  }
}

/** Pads a volume with one value. */
export class ConstantPad3d extends _ConstantPadNd {
  protected override get rank(): Rank {
    return 3;
  }
}

/** Pads a sequence with zeros. */
export class ZeroPad1d extends _ZeroPadNd {
  protected override get rank(): Rank {
    return 1;
  }
}

/** Pads an image with zeros. */
export class ZeroPad2d extends _ZeroPadNd {
  protected override get rank(): Rank {
    return 2;
  }
}

/** Pads a volume with zeros. */
export class ZeroPad3d extends _ZeroPadNd {
  protected override get rank(): Rank {
    return 3;
  }
}

/** Pads a sequence with its mirror image. */
export class ReflectionPad1d extends _ReflectionPadNd {
  protected override get rank(): Rank {
    return 1;
  }
}

/** Pads an image with its mirror image. */
export class ReflectionPad2d extends _ReflectionPadNd {
  protected override get rank(): Rank {
    return 2;
  }
}

/** Pads a volume with its mirror image. */
export class ReflectionPad3d extends _ReflectionPadNd {
  protected override get rank(): Rank {
    return 3;
  }
}

/** Pads a sequence with copies of its edge. */
export class ReplicationPad1d extends _ReplicationPadNd {
  protected override get rank(): Rank {
    return 1;
  }
}

/** Pads an image with copies of its edge. */
export class ReplicationPad2d extends _ReplicationPadNd {
  protected override get rank(): Rank {
    return 2;
  }
}

/** Pads a volume with copies of its edge. */
export class ReplicationPad3d extends _ReplicationPadNd {
  protected override get rank(): Rank {
    return 3;
  }
}

/** Pads a sequence with its other end. */
export class CircularPad1d extends _CircularPadNd {
  protected override get rank(): Rank {
    return 1;
  }
}

/** Pads an image with its other end. */
export class CircularPad2d extends _CircularPadNd {
  protected override get rank(): Rank {
    return 2;
  }
}

/** Pads a volume with its other end. */
export class CircularPad3d extends _CircularPadNd {
  protected override get rank(): Rank {
    return 3;
  }
}
