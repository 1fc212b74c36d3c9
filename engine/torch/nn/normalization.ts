import { check } from "../../core/errors.ts";
import { defineSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import { constant_ } from "./init.ts";
import { applying, checkRank, family, layer, type LayerArguments, ofRank, type PerAxis, tuple } from "./layer.ts";

function resetAffine({ weight, bias }: { weight: Tensor | null; bias?: Tensor | null }): void {
  if (weight) constant_(weight, 1);
  if (bias) constant_(bias, 0);
}

const layerNorm = defineSignature((normalized_shape: PerAxis, eps = 1e-5, elementwise_affine = true, bias = true) => ({
  normalized_shape,
  eps,
  elementwise_affine,
  bias,
}));

/** Gives the last dimensions zero mean and unit variance, then scales and shifts them. */
export class LayerNorm extends layer(layerNorm, "=normalized_shape eps elementwise_affine bias") {
  override normalized_shape = tuple(this.given.normalized_shape, 1);
  weight = this.optionalParameter("weight", this.elementwise_affine, ...this.normalized_shape);
  bias = this.optionalParameter("bias", this.elementwise_affine && this.given.bias, ...this.normalized_shape);

  constructor(...args: LayerArguments<typeof layerNorm>) {
    super(...args);
    this.reset_parameters();
  }

  reset_parameters(): void {
    resetAffine(this);
  }

  override forward(input: Tensor): Tensor {
    return F.layer_norm(input, this.normalized_shape, this.weight, this.bias, this.eps);
  }
}

const rmsNorm = defineSignature((normalized_shape: PerAxis, eps: number | null = null, elementwise_affine = true) => ({
  normalized_shape,
  eps,
  elementwise_affine,
}));

/** Divides the last dimensions by their root mean square, then scales them. */
export class RMSNorm extends layer(rmsNorm, "=normalized_shape eps elementwise_affine") {
  override normalized_shape = tuple(this.given.normalized_shape, 1);
  weight = this.optionalParameter("weight", this.elementwise_affine, ...this.normalized_shape);

  constructor(...args: LayerArguments<typeof rmsNorm>) {
    super(...args);
    this.reset_parameters();
  }

  reset_parameters(): void {
    resetAffine(this);
  }

  override forward(input: Tensor): Tensor {
    return F.rms_norm(input, this.normalized_shape, this.weight, this.eps);
  }
}

const groupNorm = defineSignature(
  (num_groups: number, num_channels: number, eps = 1e-5, affine = true, bias = true) => ({
    num_groups,
    num_channels,
    eps,
    affine,
    bias,
  }),
);

/** Normalizes each group of channels of each sample. */
export class GroupNorm extends layer(groupNorm, "=num_groups =num_channels eps affine bias") {
  weight = this.optionalParameter("weight", this.affine, this.num_channels);
  bias = this.optionalParameter("bias", this.affine && this.given.bias, this.num_channels);

  constructor(...args: LayerArguments<typeof groupNorm>) {
    super(...args);
    const { num_channels: channels, num_groups: groups } = this;
    check(channels % groups === 0, () => `GroupNorm: ${channels} channels do not split into ${groups} groups`);
    this.reset_parameters();
  }

  reset_parameters(): void {
    resetAffine(this);
  }

  override forward(input: Tensor): Tensor {
    return F.group_norm(input, this.num_groups, this.weight, this.bias, this.eps);
  }
}

/** Divides each element by a power of the mean square of its neighbours across channels. */
export class LocalResponseNorm extends applying("local_response_norm", "=size alpha beta k") {}

const channelNorm = defineSignature(
  (
    num_features: number,
    eps = 1e-5,
    momentum: number | null = 0.1,
    affine: boolean | null = null,
    track_running_stats: boolean | null = null,
    bias = true,
  ) => ({ num_features, eps, momentum, affine, track_running_stats, bias }),
);

/** As in PyTorch, a lazy instance norm has the defaults of a batch norm. */
const learnsByDefault = (norm: object): boolean => norm instanceof _BatchNorm || "has_uninitialized_params" in norm;

abstract class ChannelNorm extends family(channelNorm, "=num_features eps momentum affine bias track_running_stats") {
  override affine: boolean = this.given.affine ?? learnsByDefault(this);
  override track_running_stats: boolean = this.given.track_running_stats ?? learnsByDefault(this);
  weight = this.optionalParameter("weight", this.affine, this.num_features);
  bias = this.optionalParameter("bias", this.affine && this.given.bias, this.num_features);
  declare running_mean: Tensor | null;
  declare running_var: Tensor | null;
  declare num_batches_tracked: Tensor | null;

  constructor(...args: LayerArguments<typeof channelNorm>) {
    super(...args);
    const buffer = (sizes: number[], dtype = this.factory.dtype): Tensor | null =>
      this.track_running_stats ? torch.empty(sizes, { ...this.factory, dtype }) : null;
    this.register_buffer("running_mean", buffer([this.num_features]));
    this.register_buffer("running_var", buffer([this.num_features]));
    this.register_buffer("num_batches_tracked", buffer([], "int64"));
    this.reset_parameters();
  }

  reset_running_stats(): void {
    this.running_mean?.zero_();
    this.running_var?.fill_(1);
    this.num_batches_tracked?.zero_();
  }

  reset_parameters(): void {
    this.reset_running_stats();
    resetAffine(this);
  }
}

export abstract class _BatchNorm extends ChannelNorm {
  override forward(input: Tensor): Tensor {
    checkRank(this, input, this.rank === 1 ? [2, 3] : [this.rank + 2]);
    const tracks = this.training && this.track_running_stats;
    const count = tracks ? this.num_batches_tracked?.add_(1) : null;
    const [mean, variance] = tracks || !this.training ? [this.running_mean, this.running_var] : [null, null];
    // With no momentum, the running statistics are the average of all batches so far.
    const momentum = this.momentum ?? count?.reciprocal() ?? 0;
    return F.batch_norm(input, mean, variance, this.weight, this.bias, this.training || !mean, momentum, this.eps);
  }
}

export abstract class _InstanceNorm extends ChannelNorm {
  override forward(input: Tensor): Tensor {
    checkRank(this, input, [this.rank + 1, this.rank + 2]);
    if (input.ndim === this.rank + 1) return this.forward(input.unsqueeze(0)).squeeze(0);
    const { running_mean, running_var, weight, bias, momentum, eps } = this;
    const usesInput = this.training || !this.track_running_stats;
    return F.instance_norm(input, running_mean, running_var, weight, bias, usesInput, momentum ?? 0, eps);
  }
}

/** Normalizes each channel of a sequence over the batch, and keeps running statistics for evaluation. */
export class BatchNorm1d extends ofRank(_BatchNorm, 1) {}

/** Normalizes each channel of an image over the batch, and keeps running statistics for evaluation. */
export class BatchNorm2d extends ofRank(_BatchNorm, 2) {}

/** Normalizes each channel of a volume over the batch, and keeps running statistics for evaluation. */
export class BatchNorm3d extends ofRank(_BatchNorm, 3) {}

/** Normalizes each channel of a sequence by itself. */
export class InstanceNorm1d extends ofRank(_InstanceNorm, 1) {}

/** Normalizes each channel of an image by itself. */
export class InstanceNorm2d extends ofRank(_InstanceNorm, 2) {}

/** Normalizes each channel of a volume by itself. */
export class InstanceNorm3d extends ofRank(_InstanceNorm, 3) {}
