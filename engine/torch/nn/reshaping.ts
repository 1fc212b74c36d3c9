/** Modules that change the shape of a tensor, or the size of an image. */
import * as F from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { layer, type PerAxis } from "./layer.ts";

/** Merges a range of dimensions: by default, all but the batch. */
export class Flatten extends layer((start_dim = 1, end_dim = -1) => ({ start_dim, end_dim }), "start_dim end_dim") {
  override forward(input: Tensor): Tensor {
    return input.flatten(this.start_dim, this.end_dim);
  }
}

/** Splits one dimension into several. */
export class Unflatten extends layer(
  (dim: number, unflattened_size: readonly number[]) => ({ dim, unflattened_size }),
  "dim unflattened_size",
) {
  override forward(input: Tensor): Tensor {
    return input.unflatten(this.dim, this.unflattened_size);
  }
}

/** Rearranges [C·r², H, W] into [C, H·r, W·r]. */
export class PixelShuffle extends layer((upscale_factor: number) => ({ upscale_factor }), "upscale_factor") {
  override forward(input: Tensor): Tensor {
    return F.pixel_shuffle(input, this.upscale_factor);
  }
}

/** Rearranges [C, H·r, W·r] into [C·r², H, W]. */
export class PixelUnshuffle extends layer((downscale_factor: number) => ({ downscale_factor }), "downscale_factor") {
  override forward(input: Tensor): Tensor {
    return F.pixel_unshuffle(input, this.downscale_factor);
  }
}

/** Splits the channels into groups, and interleaves the groups. */
export class ChannelShuffle extends layer((groups: number) => ({ groups }), "groups") {
  override forward(input: Tensor): Tensor {
    return F.channel_shuffle(input, this.groups);
  }
}

/** Lays out each sliding block of an image as a column. */
export class Unfold extends layer(
  (kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1) => ({
    kernel_size,
    dilation,
    padding,
    stride,
  }),
  "kernel_size dilation padding stride",
) {
  override forward(input: Tensor): Tensor {
    return F.unfold(input, this.kernel_size, this.dilation, this.padding, this.stride);
  }
}

/** Adds up columns of sliding blocks into an image. */
export class Fold extends layer(
  (output_size: PerAxis, kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1) => ({
    output_size,
    kernel_size,
    dilation,
    padding,
    stride,
  }),
  "output_size kernel_size dilation padding stride",
) {
  override forward(input: Tensor): Tensor {
    return F.fold(input, this.output_size, this.kernel_size, this.dilation, this.padding, this.stride);
  }
}

type Amount = PerAxis | null;
type Mode = "nearest" | "nearest-exact" | "linear" | "bilinear" | "bicubic" | "trilinear" | "area";

const resizing = layer(
  (size: Amount = null, scale_factor: Amount = null) => ({ size, scale_factor }),
  "size? scale_factor?",
);

/** Resizes the spatial dimensions to `size`, or by `scale_factor`. */
export class Upsample extends layer(
  (
    size: Amount = null,
    scale_factor: Amount = null,
    mode: Mode = "nearest",
    align_corners: boolean | null = null,
    recompute_scale_factor: boolean | null = null,
  ) => ({ size, scale_factor, mode, align_corners, recompute_scale_factor }),
  "size? scale_factor?",
) {
  override forward(input: Tensor): Tensor {
    return F.interpolate(
      input,
      this.size,
      this.scale_factor,
      this.mode,
      this.align_corners,
      this.recompute_scale_factor,
    );
  }

  override extra_repr(): string {
    return `${super.extra_repr()}, mode='${this.mode}'`;
  }
}

/** Upsample with the nearest mode. */
export class UpsamplingNearest2d extends resizing {
  override forward(input: Tensor): Tensor {
    return F.upsample_nearest(input, this.size, this.scale_factor);
  }

  override extra_repr(): string {
    return `${super.extra_repr()}, mode='nearest'`;
  }
}

/** Upsample with the bilinear mode and aligned corners. */
export class UpsamplingBilinear2d extends resizing {
  override forward(input: Tensor): Tensor {
    return F.upsample_bilinear(input, this.size, this.scale_factor);
  }

  override extra_repr(): string {
    return `${super.extra_repr()}, mode='bilinear'`;
  }
}
