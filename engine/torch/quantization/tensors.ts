/** Quantized tensors, under the names that `torch` itself has for them. */
import { type DType, isInteger, rangeOf } from "../../core/dtype.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { wrapDim } from "../../core/layout.ts";
import type { BoundCall } from "../../host/index.ts";
import { composed, Composite, CompositeTensor, withPartsOnCpu } from "../tensor/composite.ts";
import { as_tensor } from "../tensor/from-data.ts";
import {
  checkGiven,
  describeValue,
  type DeviceLike,
  isTensor,
  keywords,
  temporaries,
  type Tensor,
  unrecorded,
} from "../tensor/index.ts";
import {
  alongAxis,
  dequantizeAffine,
  type QScheme,
  quantizeAffine,
  type QuantizedDType,
  type QuantizedDTypeLike,
  storedDType,
} from "./schemes.ts";

export const quint8 = "quint8";
export const qint8 = "qint8";
export const qint32 = "qint32";
export const per_tensor_affine = "per_tensor_affine";
export const per_tensor_symmetric = "per_tensor_symmetric";
export const per_channel_affine = "per_channel_affine";
export const per_channel_symmetric = "per_channel_symmetric";
export const per_channel_affine_float_qparams = "per_channel_affine_float_qparams";

interface Parts {
  readonly integers: Tensor;
  readonly scale: Tensor;
  readonly zeroPoint: Tensor;
  /** Only per-channel schemes have one. */
  readonly axis?: number;
  /** The scale and the zero point, where the host knows them. */
  readonly numbers?: readonly [number, number];
}

function spread({ integers, scale, zeroPoint, axis }: Parts): [scale: Tensor, zeroPoint: Tensor] {
  const fit = (x: Tensor): Tensor => (axis === undefined ? x.reshape([]) : alongAxis(x, axis, integers.ndim));
  return [fit(scale), fit(zeroPoint)];
}

const tensorsOf = ({ integers, scale, zeroPoint }: Parts): Tensor[] => [integers, scale, zeroPoint];

class OfIntegers extends Composite {
  shard({ form }: BoundCall): never {
    throw new ArgumentError(`${form.record.name} does not take a quantized tensor: use its dequantize()`);
  }
}

/**
 * Integers that stand for `(integer - zero_point) · scale`. Operators do not take it: call `dequantize()`.
 * `N` is what `q_scale()` gives: a promise if the scale was given as a tensor.
 */
export class QuantizedTensor<N extends number | Promise<number> = number> extends CompositeTensor {
  readonly #parts: Parts;
  readonly is_quantized = true;

  /** @internal Use `torch.quantize_per_tensor` or `torch.quantize_per_channel`. */
  constructor(parts: Parts) {
    const provider = new OfIntegers(tensorsOf(parts), "a quantized tensor does not allow: use its dequantize()");
    super(...composed(provider, parts.integers, parts.integers.geometry));
    this.#parts = parts;
  }

  get dtype(): QuantizedDType {
    return `q${this.#parts.integers.dtype}` as QuantizedDType;
  }

  element_size(): number {
    return this.#parts.integers.element_size();
  }

  qscheme(): QScheme {
    if (this.#parts.axis === undefined) return per_tensor_affine;
    return this.#parts.zeroPoint.is_floating_point() ? per_channel_affine_float_qparams : per_channel_affine;
  }

  int_repr(): Tensor {
    return this.#parts.integers.clone();
  }

  dequantize(): Tensor {
    return temporaries(() => dequantizeAffine(this.#parts.integers, ...spread(this.#parts)));
  }

  #partsFor(caller: string, perChannel: boolean): Parts {
    check(
      perChannel === (this.#parts.axis !== undefined),
      () => `${caller}: this tensor's scheme is ${this.qscheme()}`,
    );
    return this.#parts;
  }

  q_scale(): N {
    const { numbers, scale } = this.#partsFor("q_scale", false);
    return (numbers?.[0] ?? scale.item()) as N;
  }

  q_zero_point(): N {
    const { numbers, zeroPoint } = this.#partsFor("q_zero_point", false);
    return (numbers?.[1] ?? zeroPoint.item()) as N;
  }

  q_per_channel_scales(): Tensor {
    return this.#partsFor("q_per_channel_scales", true).scale.detach();
  }

  q_per_channel_zero_points(): Tensor {
    return this.#partsFor("q_per_channel_zero_points", true).zeroPoint.detach();
  }

  q_per_channel_axis(): number {
    return this.#partsFor("q_per_channel_axis", true).axis ?? 0;
  }

  #with([integers, scale, zeroPoint]: readonly Tensor[]): QuantizedTensor<N> {
    return new QuantizedTensor({ ...this.#parts, integers, scale, zeroPoint });
  }

  /** Moves it to a GPU. For the way back, use `await cpu()`. */
  to(device: DeviceLike): QuantizedTensor<N> {
    return temporaries(() => this.#with(tensorsOf(this.#parts).map((part) => part.to({ device }))));
  }

  cpu(): Promise<QuantizedTensor<N>> {
    return withPartsOnCpu(tensorsOf(this.#parts), (parts) => this.#with(parts));
  }

  override toString(): string {
    const { numbers, axis } = this.#parts;
    const perChannel = axis === undefined ? "" : `, axis=${axis}`;
    const more = numbers ? `, scale=${numbers[0]}, zero_point=${numbers[1]}` : perChannel;
    return `tensor(size=[${this.shape.join(", ")}], dtype=torch.${this.dtype}, quantization_scheme=torch.${this.qscheme()}${more})`;
  }
}

function checkInput(caller: string, input: unknown): asserts input is Tensor {
  checkGiven(isTensor(input) && input.is_floating_point(), `${caller}: expected a floating point tensor`, input);
}

function quantize(input: Tensor, dtype: DType, given: Omit<Parts, "integers">): QuantizedTensor {
  const copy = (x: Tensor, type: DType): Tensor => x.to({ device: input.device, dtype: type, copy: true });
  const zeroPoint = copy(given.zeroPoint, given.zeroPoint.is_floating_point() ? "float32" : "int64");
  const parts = { ...given, integers: input, scale: copy(given.scale, "float32"), zeroPoint };
  const [least, most] = rangeOf(dtype);
  return new QuantizedTensor({ ...parts, integers: quantizeAffine(input, ...spread(parts), least, most, dtype) });
}

interface PerTensor<T> {
  scale: T;
  zero_point: T;
  dtype: QuantizedDTypeLike;
}
type PerTensorArguments<T> =
  [scale: T, zero_point: T, dtype: QuantizedDTypeLike | Pick<PerTensor<T>, "dtype">] | [options: PerTensor<T>];

/** `round(input / scale) + zero_point`, with ties to even, held within the range of `dtype`. */
export function quantize_per_tensor(input: Tensor, ...args: PerTensorArguments<number>): QuantizedTensor;
export function quantize_per_tensor(
  input: Tensor,
  ...args: PerTensorArguments<Tensor>
): QuantizedTensor<Promise<number>>;
export function quantize_per_tensor(input: Tensor, ...args: unknown[]): QuantizedTensor<number | Promise<number>> {
  const caller = "quantize_per_tensor";
  const given = keywords<PerTensor<number | Tensor>>(caller, ["scale", "zero_point", "dtype"], args);
  const [{ scale, zero_point }, dtype] = [given, storedDType(caller, given.dtype)];
  const [least, most] = rangeOf(dtype);
  checkInput(caller, input);
  checkGiven(
    isTensor(scale) ? scale.numel() === 1 : typeof scale === "number" && scale > 0 && scale < Infinity,
    `${caller}: scale must be one positive number`,
    scale,
  );
  checkGiven(
    isTensor(zero_point)
      ? zero_point.numel() === 1
      : Number.isInteger(zero_point) && Number(zero_point) >= least && Number(zero_point) <= most,
    `${caller}: zero_point must be one integer in [${least}, ${most}]`,
    zero_point,
  );
  const numbers =
    typeof scale === "number" && typeof zero_point === "number" ? ([scale, zero_point] as const) : undefined;
  const held = (value: unknown, type: DType): Tensor =>
    as_tensor(value as number, { device: input.device, dtype: type });
  return unrecorded(() =>
    quantize(input, dtype, { scale: held(scale, "float32"), zeroPoint: held(zero_point, "int64"), numbers }),
  );
}

interface PerChannel {
  scales: Tensor;
  zero_points: Tensor;
  axis: number;
  dtype: QuantizedDTypeLike;
}

/** The same with a scale and a zero point for each position along `axis`. */
export function quantize_per_channel(
  input: Tensor,
  ...args:
    | [scales: Tensor, zero_points: Tensor, axis: number, dtype: QuantizedDTypeLike | Pick<PerChannel, "dtype">]
    | [scales: Tensor, zero_points: Tensor, options: Pick<PerChannel, "axis" | "dtype">]
    | [options: PerChannel]
): QuantizedTensor {
  const caller = "quantize_per_channel";
  const given = keywords<PerChannel>(caller, ["scales", "zero_points", "axis", "dtype"], args);
  checkInput(caller, input);
  check(Number.isInteger(given.axis) && input.ndim > 0, `${caller}: axis must be one of the input's dimensions`);
  const axis = wrapDim(Number(given.axis), input.ndim);
  const [scale, zeroPoint] = (["scales", "zero_points"] as const).map((name) => {
    const values = given[name];
    check(
      isTensor(values) && values.shape.join() === String(input.size(axis)),
      () => `${caller}: ${name} must have shape [${input.size(axis)}], but is ${describeValue(values)}`,
    );
    return values;
  });
  check(!isInteger(scale.dtype), `${caller}: scales must be floating point`);
  return unrecorded(() => quantize(input, storedDType(caller, given.dtype), { scale, zeroPoint, axis }));
}

/** The float32 values that a quantized tensor stands for. */
export function dequantize(input: QuantizedTensor<number | Promise<number>> | Tensor): Tensor {
  checkGiven(isTensor(input as unknown), "dequantize: expected a tensor", input);
  return input instanceof QuantizedTensor ? input.dequantize() : input.float();
}
