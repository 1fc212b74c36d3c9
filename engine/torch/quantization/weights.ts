/** What a `QConfig` makes of a layer's weight, and of its input. */
import { isDType, isFloat, isHalf } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { type Tensor, unrecorded } from "../tensor/index.ts";
import {
  type ObserverBase,
  PerChannelMinMaxObserver,
  PlaceholderObserver,
  UniformQuantizationObserverBase,
} from "./observers.ts";
import type { QConfig } from "./qconfig.ts";
import { alongAxis, quantizeAffine, storedDType } from "./schemes.ts";

/** Activations are quantized with a calibrated scale, with a new one on each call, or not at all. */
export type Mode = "static" | "dynamic" | "weight-only";

export function modeOf(qconfig: QConfig): Mode {
  const observer = qconfig.activation();
  if (!(observer instanceof PlaceholderObserver)) return "static";
  if (isDType(observer.dtype) && isFloat(observer.dtype)) return "weight-only";
  check(observer.is_dynamic, "a PlaceholderObserver for activations needs a floating point dtype, or is_dynamic");
  return "dynamic";
}

export interface Int8Mapping {
  readonly scale: Tensor;
  readonly zeroPoint: Tensor;
  readonly limits: readonly [number, number];
  /** Whether the zero point is known to be 0. */
  readonly isCentred: boolean;
}

/** An observer's result for int8, which is what the kernels of both devices multiply. A range above that moves down by 128. */
export function int8MappingOf(observer: ObserverBase): Int8Mapping {
  const { name } = observer.constructor;
  check(observer instanceof UniformQuantizationObserverBase, `a ${name} gives no scale for this tensor`);
  const dtype = storedDType(name, observer.dtype);
  check(dtype !== "int32", `${name}: layers are quantized to quint8 or qint8, not to qint32`);
  const shift = observer.quant_max > 127 ? 128 : 0;
  const [scale, zero] = observer.calculate_qparams();
  return {
    scale,
    zeroPoint: (zero.is_floating_point() ? zero : zero.int()).sub(shift),
    limits: [observer.quant_min - shift, observer.quant_max - shift],
    isCentred: dtype === "int8" && observer.qscheme.endsWith("symmetric"),
  };
}

/** The tensors of a layer, under the names of the operators' parameters. */
export interface QuantizedWeight {
  readonly weight: Tensor;
  readonly weight_scale: Tensor | null;
  readonly weight_zero_point: Tensor | null;
  /** For integer products: each output channel's sum, by which the input's zero point is taken out. */
  readonly weight_sum: Tensor | null;
}

/** The first axis of `weight` is that of the output channels. */
export const quantizeWeight = (weight: Tensor, qconfig: QConfig): QuantizedWeight =>
  unrecorded(() => {
    const [observer, mode] = [qconfig.weight(), modeOf(qconfig)];
    const { dtype } = observer;
    const values = weight.detach().contiguous();
    if (isDType(dtype) && isHalf(dtype)) {
      check(mode === "weight-only", `weights in ${dtype} need activations in floating point`);
      return {
        weight: values.to({ dtype, copy: true }),
        weight_scale: null,
        weight_zero_point: null,
        weight_sum: null,
      };
    }
    check(
      !(observer instanceof PerChannelMinMaxObserver) || observer.ch_axis === 0,
      "a weight has one scale for each output channel, so its observer's ch_axis must be 0",
    );
    // What is given to a call of a module that may be the user's is no longer freed with the temporaries.
    if (Object.getPrototypeOf(observer) === PerChannelMinMaxObserver.prototype) observer.forward(values);
    else observer(values);
    const { scale, zeroPoint, limits, isCentred } = int8MappingOf(observer);
    const [scales, zeros] = [scale, zeroPoint].map((x) => x.expand(values.size(0)).contiguous());
    const [wideScales, wideZeros] = [scales, zeros].map((x) => alongAxis(x, 0, values.ndim));
    const integers = quantizeAffine(values, wideScales, wideZeros, ...limits, "int8");
    return {
      weight: integers,
      weight_scale: scales,
      weight_zero_point: isCentred ? null : zeros,
      weight_sum: mode === "weight-only" || !isCentred ? null : integers.flatten(1).sum(1, { dtype: "int32" }),
    };
  });
