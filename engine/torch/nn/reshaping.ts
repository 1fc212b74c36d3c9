/** Modules that change the shape of a tensor, or the size of an image. */
import type { Tensor } from "../tensor/index.ts";
import { applying, layer } from "./layer.ts";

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
export class PixelShuffle extends applying("pixel_shuffle", "upscale_factor") {}

/** Rearranges [C, H·r, W·r] into [C·r², H, W]. */
export class PixelUnshuffle extends applying("pixel_unshuffle", "downscale_factor") {}

/** Splits the channels into groups, and interleaves the groups. */
export class ChannelShuffle extends applying("channel_shuffle", "groups") {}

/** Lays out each sliding block of an image as a column. */
export class Unfold extends applying("unfold", "kernel_size dilation padding stride") {}

/** Adds up columns of sliding blocks into an image. */
export class Fold extends applying("fold", "output_size kernel_size dilation padding stride") {}

/** Resizes the spatial dimensions to `size`, or by `scale_factor`. */
export class Upsample extends applying("interpolate", "size? scale_factor? mode") {}

/** Upsample with the nearest mode. */
export class UpsamplingNearest2d extends applying("upsample_nearest", "size? scale_factor?") {
  override extra_repr(): string {
    return `${super.extra_repr()}, mode='nearest'`;
  }
}

/** Upsample with the bilinear mode and aligned corners. */
export class UpsamplingBilinear2d extends applying("upsample_bilinear", "size? scale_factor?") {
  override extra_repr(): string {
    return `${super.extra_repr()}, mode='bilinear'`;
  }
}
