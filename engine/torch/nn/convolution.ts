import { check } from "../../core/errors.ts";
import { defineSignature, signatureOfFields } from "../../core/signature.ts";
import { convolutionPadding } from "../../ops/convolution.ts";
import { expandPerAxis } from "../../ops/sliding.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { _calculate_fan_in_and_fan_out } from "./init.ts";
import { family, type LayerArguments, ofRank, type PerAxis } from "./layer.ts";
import { resetUniformly } from "./linear.ts";

const PADDING_MODES = ["zeros", "reflect", "replicate", "circular"] as const;
type PaddingMode = (typeof PADDING_MODES)[number];

const convolution = defineSignature(
  (
    in_channels: number,
    out_channels: number,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: PerAxis | "same" | "valid" = 0,
    dilation: PerAxis = 1,
    groups = 1,
    bias = true,
    padding_mode: PaddingMode = "zeros",
  ) => ({ in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode }),
);

class TransposedSettings {
  constructor(
    public in_channels: number,
    public out_channels: number,
    public kernel_size: PerAxis,
    public stride: PerAxis = 1,
    public padding: PerAxis = 0,
    public output_padding: PerAxis = 0,
    public groups = 1,
    public bias = true,
    public dilation: PerAxis = 1,
    public padding_mode: "zeros" = "zeros",
  ) {}
}
const transposed = signatureOfFields(TransposedSettings);

type Settings = ReturnType<typeof convolution>;

/** The channels of one group. */
function share(channels: number, { groups }: Settings): number {
  check(groups > 0 && channels % groups === 0, () => `${channels} channels do not split into ${groups} groups`);
  return channels / groups;
}

const reset = ({ weight, bias }: { weight: Tensor; bias: Tensor | null }): void =>
  resetUniformly(_calculate_fan_in_and_fan_out(weight)[0], [weight, bias]);

const PRINTED = "=in_channels =out_channels kernel_size stride padding? dilation?";

export abstract class _ConvNd extends family(convolution, `${PRINTED} groups? bias? padding_mode?`) {
  override kernel_size = expandPerAxis("kernel_size", this.given.kernel_size, this.rank, 1);
  override stride = expandPerAxis("stride", this.given.stride, this.rank, 1);
  override dilation = expandPerAxis("dilation", this.given.dilation, this.rank, 1);
  weight = this.newParameter(this.out_channels, share(this.in_channels, this.given), ...this.kernel_size);
  bias = this.optionalParameter("bias", this.given.bias, this.out_channels);

  constructor(...args: LayerArguments<typeof convolution>) {
    super(...args);
    check(PADDING_MODES.includes(this.padding_mode), () => `padding_mode must be one of ${PADDING_MODES.join(", ")}`);
    if (typeof this.padding !== "string") this.padding = expandPerAxis("padding", this.padding, this.rank, 0);
    share(this.out_channels, this.given);
    this.margins();
    this.reset_parameters();
  }

  /** The padding as `F.pad` takes it. */
  private margins(): number[] {
    const windows = this.kernel_size.map((kernel, at) => ({
      kernel,
      stride: this.stride[at],
      dilation: this.dilation[at],
    }));
    return windows
      .map((window, axis) => convolutionPadding(this.padding, window, axis, this.rank))
      .reverse()
      .flat();
  }

  reset_parameters(): void {
    reset(this);
  }

  override forward(input: Tensor): Tensor {
    const { padding_mode: mode } = this;
    const [padded, padding] = mode === "zeros" ? [input, this.padding] : [F.pad(input, this.margins(), mode), 0];
    return F[`conv${this.rank}d`](padded, this.weight, this.bias, this.stride, padding, this.dilation, this.groups);
  }
}

export abstract class _ConvTransposeNd extends family(transposed, `${PRINTED} output_padding? groups? bias?`) {
  override kernel_size = expandPerAxis("kernel_size", this.given.kernel_size, this.rank, 1);
  override stride = expandPerAxis("stride", this.given.stride, this.rank, 1);
  override padding = expandPerAxis("padding", this.given.padding, this.rank, 0);
  override output_padding = expandPerAxis("output_padding", this.given.output_padding, this.rank, 0);
  override dilation = expandPerAxis("dilation", this.given.dilation, this.rank, 1);
  weight = this.newParameter(this.in_channels, share(this.out_channels, this.given), ...this.kernel_size);
  bias = this.optionalParameter("bias", this.given.bias, this.out_channels);

  constructor(...args: LayerArguments<typeof transposed>) {
    super(...args);
    check(this.padding_mode === "zeros", 'a transposed convolution only has the padding_mode "zeros"');
    share(this.in_channels, this.given);
    this.reset_parameters();
  }

  reset_parameters(): void {
    reset(this);
  }

  /** The output padding that gives a wanted size. */
  private paddingFor(input: Tensor, wanted: readonly number[]): number[] {
    return this.stride.map((stride, axis) => {
      const span = (this.kernel_size[axis] - 1) * this.dilation[axis] + 1;
      const least = (input.size(axis - this.rank) - 1) * stride - 2 * this.padding[axis] + span;
      const extra = (wanted.at(axis - this.rank) ?? NaN) - least;
      check(
        extra >= 0 && extra < stride,
        () => `output_size [${wanted}] is out of reach: expected ${least} to ${least + stride - 1}`,
      );
      return extra;
    });
  }

  /** `output_size` picks among the sizes that a stride makes possible. */
  override forward(
    input: Tensor,
    output_size: readonly number[] | { output_size: readonly number[] } | null = null,
  ): Tensor {
    const wanted = output_size && "output_size" in output_size ? output_size.output_size : output_size;
    const extra = wanted ? this.paddingFor(input, wanted) : this.output_padding;
    const { weight, bias, stride, padding, groups, dilation } = this;
    return F[`conv_transpose${this.rank}d`](input, weight, bias, stride, padding, extra, groups, dilation);
  }
}

/** Slides learned filters over a sequence. */
export class Conv1d extends ofRank(_ConvNd, 1) {}

/** Slides learned filters over an image. */
export class Conv2d extends ofRank(_ConvNd, 2) {}

/** Slides learned filters over a volume. */
export class Conv3d extends ofRank(_ConvNd, 3) {}

/** The transpose of a convolution, which enlarges a sequence by the stride. */
export class ConvTranspose1d extends ofRank(_ConvTransposeNd, 1) {}

/** The transpose of a convolution, which enlarges an image by the stride. */
export class ConvTranspose2d extends ofRank(_ConvTransposeNd, 2) {}

/** The transpose of a convolution, which enlarges a volume by the stride. */
export class ConvTranspose3d extends ofRank(_ConvTransposeNd, 3) {}
