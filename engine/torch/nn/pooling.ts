import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { family, ofRank, type PerAxis, signatureLike, tuple } from "./layer.ts";

type Stride = PerAxis | null;

export abstract class _MaxPoolNd extends family(
  (
    kernel_size: PerAxis,
    stride: Stride = null,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    return_indices = false,
    ceil_mode = false,
  ) => ({ kernel_size, stride, padding, dilation, return_indices, ceil_mode }),
  "kernel_size stride padding dilation ceil_mode",
) {
  override stride = this.given.stride ?? this.kernel_size;

  /** With `return_indices`, the result is the pair [values, indices]. */
  override forward(input: Tensor): Tensor {
    const { kernel_size, stride, padding, dilation, ceil_mode, return_indices } = this;
    return F[`max_pool${this.rank}d`](input, kernel_size, stride, padding, dilation, ceil_mode, return_indices);
  }
}

export abstract class _MaxUnpoolNd extends family(
  (kernel_size: PerAxis, stride: Stride = null, padding: PerAxis = 0) => ({ kernel_size, stride, padding }),
  "kernel_size stride padding",
) {
  override kernel_size = tuple(this.given.kernel_size, this.rank);
  override stride = tuple(this.given.stride ?? this.kernel_size, this.rank);
  override padding = tuple(this.given.padding, this.rank);

  override forward(
    input: Tensor,
    indices: Tensor,
    output_size: readonly number[] | { output_size: readonly number[] } | null = null,
  ): Tensor {
    const options = output_size && "output_size" in output_size ? output_size : { output_size };
    return F[`max_unpool${this.rank}d`](input, indices, this.kernel_size, this.stride, this.padding, options);
  }
}

export abstract class _AvgPoolNd extends family(signatureLike("avg_pool2d"), "kernel_size stride padding") {
  override stride = this.given.stride ?? this.kernel_size;

  override forward(input: Tensor): Tensor {
    const { kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override: divisor } = this;
    return F[`avg_pool${this.rank}d`](input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor);
  }
}

export abstract class _LPPoolNd extends family(signatureLike("lp_pool2d"), "norm_type kernel_size stride ceil_mode") {
  override forward(input: Tensor): Tensor {
    return F[`lp_pool${this.rank}d`](input, this.norm_type, this.kernel_size, this.stride, this.ceil_mode);
  }
}

export abstract class _AdaptiveAvgPoolNd extends family(signatureLike("adaptive_avg_pool2d"), "output_size") {
  override forward(input: Tensor): Tensor {
    return F[`adaptive_avg_pool${this.rank}d`](input, this.output_size);
  }
}

export abstract class _AdaptiveMaxPoolNd extends family(signatureLike("adaptive_max_pool2d"), "output_size") {
  /** With `return_indices`, the result is the pair [values, indices]. */
  override forward(input: Tensor): Tensor {
    return F[`adaptive_max_pool${this.rank}d`](input, this.output_size, this.return_indices);
  }
}

/** The largest value of each window of a sequence. */
export class MaxPool1d extends ofRank(_MaxPoolNd, 1) {}

/** The largest value of each window of an image. */
export class MaxPool2d extends ofRank(_MaxPoolNd, 2) {}

/** The largest value of each window of a volume. */
export class MaxPool3d extends ofRank(_MaxPoolNd, 3) {}

/** Puts pooled maxima back at their positions in a sequence. */
export class MaxUnpool1d extends ofRank(_MaxUnpoolNd, 1) {}

/** Puts pooled maxima back at their positions in an image. */
export class MaxUnpool2d extends ofRank(_MaxUnpoolNd, 2) {}

/** Puts pooled maxima back at their positions in a volume. */
export class MaxUnpool3d extends ofRank(_MaxUnpoolNd, 3) {}

/** The mean of each window of a sequence. */
export class AvgPool1d extends ofRank(_AvgPoolNd, 1) {
  override kernel_size = tuple(this.given.kernel_size, 1);
  override stride: PerAxis = tuple(this.given.stride ?? this.kernel_size, 1);
  override padding = tuple(this.given.padding, 1);
}

/** The mean of each window of an image. */
export class AvgPool2d extends ofRank(_AvgPoolNd, 2) {}

/** The mean of each window of a volume. */
export class AvgPool3d extends ofRank(_AvgPoolNd, 3) {}

/** The p-norm of each window of a sequence. */
export class LPPool1d extends ofRank(_LPPoolNd, 1) {}

/** The p-norm of each window of an image. */
export class LPPool2d extends ofRank(_LPPoolNd, 2) {}

/** The p-norm of each window of a volume. */
export class LPPool3d extends ofRank(_LPPoolNd, 3) {}

/** Averages a sequence down to a given size. */
export class AdaptiveAvgPool1d extends ofRank(_AdaptiveAvgPoolNd, 1) {}

/** Averages an image down to a given size. */
export class AdaptiveAvgPool2d extends ofRank(_AdaptiveAvgPoolNd, 2) {}

/** Averages a volume down to a given size. */
export class AdaptiveAvgPool3d extends ofRank(_AdaptiveAvgPoolNd, 3) {}

/** Takes maxima of a sequence down to a given size. */
export class AdaptiveMaxPool1d extends ofRank(_AdaptiveMaxPoolNd, 1) {}

/** Takes maxima of an image down to a given size. */
export class AdaptiveMaxPool2d extends ofRank(_AdaptiveMaxPoolNd, 2) {}

/** Takes maxima of a volume down to a given size. */
export class AdaptiveMaxPool3d extends ofRank(_AdaptiveMaxPoolNd, 3) {}
