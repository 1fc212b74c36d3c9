/** Modules that change the shape of a tensor, or the size of an image. */
import { defineSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { applying, layer, type PerAxis } from "./layer.ts";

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
export class PixelShuffle extends applying(
  F.pixel_shuffle,
  (upscale_factor: number) => ({ upscale_factor }),
  "upscale_factor",
) {}

/** Rearranges [C, H·r, W·r] into [C·r², H, W]. */
export class PixelUnshuffle extends applying(
  F.pixel_unshuffle,
  (downscale_factor: number) => ({ downscale_factor }),
  "downscale_factor",
) {}

/** Splits the channels into groups, and interleaves the groups. */
export class ChannelShuffle extends applying(F.channel_shuffle, (groups: number) => ({ groups }), "groups") {}

const sliding = defineSignature(
  (kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1) => ({
    kernel_size,
    dilation,
    padding,
    stride,
  }),
);

/** Lays out each sliding block of an image as a column. */
export class Unfold extends applying(F.unfold, sliding, "kernel_size dilation padding stride") {}

/** Adds up columns of sliding blocks into an image. */
export class Fold extends applying(
  F.fold,
  (output_size: PerAxis, ...rest: Parameters<typeof sliding>) => ({ output_size, ...sliding(...rest) }),
  "output_size kernel_size dilation padding stride",
) {}

type Amount = PerAxis | null;
type Mode = "nearest" | "nearest-exact" | "linear" | "bilinear" | "bicubic" | "trilinear" | "area";

const resizing = layer(
  (size: Amount = null, scale_factor: Amount = null) => ({ size, scale_factor }),
  "size? scale_factor?",
);

/** Resizes the spatial dimensions to `size`, or by `scale_factor`. */
export class Upsample extends applying(
  F.interpolate,
  (
    size: Amount = null,
    scale_factor: Amount = null,
    mode: Mode = "nearest",
    align_corners: boolean | null = null,
    recompute_scale_factor: boolean | null = null,
  ) => ({ size, scale_factor, mode, align_corners, recompute_scale_factor }),
  "size? scale_factor? mode",
) {}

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
