/** Modules that watch tensors go by, and choose a scale and a zero point for them. All their work stays on the device. */
import { type DType, rangeOf } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { wrapDim } from "../../core/layout.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { isPlainObject } from "../../core/tree.ts";
import { Module } from "../nn/module.ts";
import { checkGiven, isTensor, temporaries, type Tensor, unrecorded } from "../tensor/index.ts";
import { type QScheme, type QuantizedDTypeLike, storedDType } from "./schemes.ts";
import * as torch from "../tensor/generated/torch.ts";

export type QParams = [scale: Tensor, zero_point: Tensor];

/** Makes an observer each time that it is called. */
export interface ObserverFactory<O extends ObserverBase = ObserverBase> {
  (options?: object): O;
  with_args(options: object): ObserverFactory<O>;
}

export type ObserverClass<O extends ObserverBase = ObserverBase> = new (options: never) => O;

export function factoryOf<O extends ObserverBase>(kind: ObserverClass<O>, settings: object = {}): ObserverFactory<O> {
  checkGiven(isPlainObject(settings), "with_args: expected an object of settings", settings);
  return Object.assign((more?: object) => new kind({ ...settings, ...more } as never), {
    with_args: (more: object) => factoryOf(kind, { ...settings, ...more }),
  });
}

export abstract class ObserverBase extends Module {
  abstract readonly dtype: QuantizedDTypeLike | DType;

  /** A factory of observers with these settings, as a `QConfig` takes. */
  static with_args<O extends ObserverBase>(this: ObserverClass<O>, options: object = {}): ObserverFactory<O> {
    return factoryOf(this, options);
  }

  override forward(input: Tensor): Tensor {
    return input;
  }

  abstract calculate_qparams(): QParams;
}

const placeholder = defineSignature((dtype: QuantizedDTypeLike | DType = "float32", is_dynamic = false) => ({
  dtype,
  is_dynamic,
}));

/** Watches nothing. It marks a tensor as quantized anew on each call, or as left in floating point. */
export class PlaceholderObserver extends ObserverBase {
  override readonly dtype: QuantizedDTypeLike | DType;
  readonly is_dynamic: boolean;

  constructor(...args: Call<typeof placeholder>) {
    super();
    ({ dtype: this.dtype, is_dynamic: this.is_dynamic } = bindCall(new.target.name, placeholder, args));
  }

  override calculate_qparams(): QParams {
    throw new StateError("a PlaceholderObserver has no scale or zero point");
  }
}

export const uniform = defineSignature(
  (
    dtype: QuantizedDTypeLike = "quint8",
    qscheme: QScheme | null = null,
    reduce_range = false,
    quant_min: number | null = null,
    quant_max: number | null = null,
    eps = 2 ** -23,
  ) => ({ dtype, qscheme, reduce_range, quant_min, quant_max, eps }),
);

type Uniform = Parameters<typeof uniform>;
type UniformSettings = ReturnType<typeof uniform>;

const PER_TENSOR: readonly QScheme[] = ["per_tensor_affine", "per_tensor_symmetric"];
const PER_CHANNEL: readonly QScheme[] = [
  "per_channel_affine",
  "per_channel_symmetric",
  "per_channel_affine_float_qparams",
];

/** An observer that maps a range, with 0 in it, onto evenly spaced integers. */
export abstract class UniformQuantizationObserverBase extends ObserverBase {
  override readonly dtype: QuantizedDTypeLike;
  readonly qscheme: QScheme;
  readonly reduce_range: boolean;
  readonly quant_min: number;
  readonly quant_max: number;
  readonly has_customized_qrange: boolean;
  readonly eps: number;
  private wasCalled = false;
  min_val = this.register_buffer("min_val", torch.full([], Infinity));
  max_val = this.register_buffer("max_val", torch.full([], -Infinity));

  /** A subclass's own settings, which `signature` has before those of `uniform`, become fields too. */
  constructor(signature: () => UniformSettings, args: readonly unknown[], schemes = PER_TENSOR) {
    super();
    const { name } = new.target;
    const { dtype, qscheme, reduce_range, quant_min, quant_max, eps, ...own } = bindCall(name, signature, args);
    Object.assign(this, own);
    const limits = rangeOf(storedDType(name, dtype));
    this.has_customized_qrange = quant_min !== null && quant_max !== null;
    const [least, most] = quant_min !== null && quant_max !== null ? [quant_min, quant_max] : limits;
    check(
      [least, most].every(Number.isInteger) && limits[0] <= least && least <= 0 && 0 <= most && most <= limits[1],
      () => `${name}: [quant_min, quant_max] must hold 0 and lie within [${limits.join(", ")}]`,
    );
    check(least < most, `${name}: quant_min must be less than quant_max`);
    [this.quant_min, this.quant_max] = [least, most].map((end) => (reduce_range ? Math.floor(end / 2) : end));
    [this.dtype, this.qscheme, this.reduce_range, this.eps] = [dtype, qscheme ?? schemes[0], reduce_range, eps];
    check(schemes.includes(this.qscheme), () => `${name}: qscheme must be ${schemes.join(" or ")}, not ${qscheme}`);
    check(
      !(reduce_range && dtype.endsWith("uint8") && this.qscheme.endsWith("symmetric")),
      `${name}: cannot reduce the range of symmetric quint8`,
    );
  }

  /** @internal Whether it has seen a tensor, or was loaded from one that had. */
  get hasObserved(): boolean {
    return this.wasCalled || this.min_val.storage.version > 0;
  }

  /** Forgets what it has seen. */
  reset_min_max_vals(): void {
    this.wasCalled = false;
    this.start(this.min_val);
  }

  /** Makes the buffers of an observer that has seen nothing, to suit `input`. */
  protected start(input: Tensor, shape: readonly number[] = []): void {
    this.register_buffer("min_val", torch.full(shape, Infinity, { device: input.device }));
    this.register_buffer("max_val", torch.full(shape, -Infinity, { device: input.device }));
  }

  /** Updates the buffers in place. */
  protected abstract observe(input: Tensor): void;

  override forward(input: Tensor): Tensor {
    checkGiven(isTensor(input), `${this.constructor.name}: expected a tensor`, input);
    if (input.numel() === 0) return input;
    unrecorded(() => {
      if (!this.hasObserved) this.start(input);
      this.observe(input.detach().float());
    });
    this.wasCalled = true;
    return input;
  }

  /** Takes in new extremes. With `averaging_constant`, each bound moves that share of the way. */
  protected record([min, max]: readonly Tensor[], averaging_constant?: number): void {
    const averages = averaging_constant !== undefined && this.hasObserved;
    const toward = (old: Tensor, seen: Tensor): Tensor => old.add(seen.sub(old).mul(averaging_constant ?? 1));
    this.min_val.copy_(averages ? toward(this.min_val, min) : this.min_val.minimum(min));
    this.max_val.copy_(averages ? toward(this.max_val, max) : this.max_val.maximum(max));
  }

  /** The range to cover. */
  protected bounds(): [Tensor, Tensor] {
    return [this.min_val, this.max_val];
  }

  private mapRange(min: Tensor, max: Tensor): QParams {
    const { qscheme, quant_min, quant_max, eps } = this;
    const steps = quant_max - quant_min;
    if (qscheme === "per_channel_affine_float_qparams") {
      const width = max.sub(min).div(steps);
      const scale = torch.where(width.gt(eps), width, 1);
      return [scale, min.neg().div(scale)];
    }
    const [low, high] = [min.clamp_max(0), max.clamp_min(0)];
    if (qscheme.endsWith("symmetric")) {
      const middle = this.has_customized_qrange ? Math.floor((quant_min + quant_max) / 2) : 128;
      const reach = torch.maximum(low.neg(), high);
      const zero = torch.full_like(reach, this.dtype.endsWith("uint8") ? middle : 0, { dtype: "int64" });
      return [reach.div(steps / 2).clamp_min(eps), zero];
    }
    const scale = high.sub(low).div(steps).clamp_min(eps);
    return [scale, low.div(scale).round().neg().add(quant_min).clamp(quant_min, quant_max).int()];
  }

  /** Each has one element, or one for each channel. Before any tensor is seen they are 1 and 0. */
  override calculate_qparams(): QParams {
    return temporaries((): QParams => {
      const { min_val } = this;
      if (!this.hasObserved) return [min_val.new_ones([1]), min_val.new_zeros([1], { dtype: "int64" })];
      const [min, max] = this.bounds();
      return this.mapRange(min.flatten(), max.flatten());
    });
  }

  override extra_repr(): string {
    return `dtype=torch.${this.dtype}, qscheme=torch.${this.qscheme}, range=[${this.quant_min}, ${this.quant_max}]`;
  }
}

/** Covers all that it has seen. */
export class MinMaxObserver extends UniformQuantizationObserverBase {
  constructor(...args: Call<typeof uniform>) {
    super(uniform, args);
  }

  protected override observe(input: Tensor): void {
    this.record([input.amin(), input.amax()]);
  }
}

const averaging = defineSignature((averaging_constant = 0.01, ...rest: Uniform) => ({
  averaging_constant,
  ...uniform(...rest),
}));

/** Covers a moving average of each tensor's extremes. */
export class MovingAverageMinMaxObserver extends UniformQuantizationObserverBase {
  declare readonly averaging_constant: number;

  constructor(...args: Call<typeof averaging>) {
    super(averaging, args);
  }

  protected override observe(input: Tensor): void {
    this.record([input.amin(), input.amax()], this.averaging_constant);
  }
}

const perChannel = defineSignature((ch_axis = 0, ...rest: Uniform) => ({ ch_axis, ...uniform(...rest) }));

/** Covers all that it has seen, for each position along `ch_axis`. */
export class PerChannelMinMaxObserver extends UniformQuantizationObserverBase {
  declare readonly ch_axis: number;

  constructor(...args: Call<typeof perChannel>) {
    super(perChannel, args, PER_CHANNEL);
  }

  protected override observe(input: Tensor): void {
    const axis = wrapDim(this.ch_axis, input.ndim);
    const rows = input.movedim(axis, 0).reshape(input.size(axis), -1);
    if (!this.hasObserved) this.start(input, [rows.size(0)]);
    check(
      rows.size(0) === this.min_val.numel(),
      () => `PerChannelMinMaxObserver: it has seen ${this.min_val.numel()} channels, but now gets ${rows.size(0)}`,
    );
    this.record([rows.amin(1), rows.amax(1)]);
  }
}
