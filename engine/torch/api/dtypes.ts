/** Dtypes and memory formats are strings, so they compare with `===` and survive JSON. */
import {
  canCast,
  complex128,
  complex64,
  type DType,
  ELEMENT_BYTES,
  isFloat,
  isInteger,
  partType,
  promoteTypes,
  rangeOf,
  resultType,
  defaultFloat,
  setDefaultFloat,
} from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import type { Scalar } from "../../host/index.ts";
import { dtypeOfNumber } from "../../ops/define.ts";
import { Tensor } from "../tensor/index.ts";

export const float32 = "float32";
export const float16 = "float16";
export const bfloat16 = "bfloat16";
export const float64 = "float64";
export const int64 = "int64";
export const int32 = "int32";
export const int16 = "int16";
export const int8 = "int8";
export const uint8 = "uint8";
export const bool = "bool";
export { complex64, complex128, complex64 as cfloat, complex128 as cdouble };
export { float32 as float, float16 as half, float64 as double, int64 as long, int32 as int, int16 as short };
export type { DType as dtype };
export type { ComplexNumber } from "../tensor/complex.ts";

export const contiguous_format = "contiguous_format";
export const preserve_format = "preserve_format";
export const channels_last = "channels_last";
export const channels_last_3d = "channels_last_3d";

export const is_floating_point = (input: Tensor): boolean => input.is_floating_point();
export const is_complex = (input: Tensor): boolean => input.is_complex();

const PRECISIONS = ["highest", "high", "medium"] as const;
let matmulPrecision: (typeof PRECISIONS)[number] = "highest";

/** Allows less precision. No device has a use for that: float32 products are always computed in float32. */
export function set_float32_matmul_precision(precision: typeof matmulPrecision): void {
  check(PRECISIONS.includes(precision), () => `set_float32_matmul_precision: use ${PRECISIONS.join(", ")}`);
  matmulPrecision = precision;
}

export const get_float32_matmul_precision = (): typeof matmulPrecision => matmulPrecision;

/** Chooses the dtype of floats for which nothing else says one: of factories, of data, and of a quotient of integers. */
export function set_default_dtype(dtype: DType): void {
  check(isFloat(dtype), () => `set_default_dtype takes a floating point dtype, but got ${dtype}`, "TypeError");
  setDefaultFloat(dtype);
}

export const get_default_dtype = (): DType => defaultFloat();

export const promote_types = (type1: DType, type2: DType): DType => promoteTypes(type1, type2);
export const can_cast = (from: DType, to: DType): boolean => canCast(from, to);

export function result_type(tensor1: Tensor | Scalar, tensor2: Tensor | Scalar): DType {
  return resultType(
    [tensor1, tensor2].map((x) =>
      x instanceof Tensor ? x : { dtype: typeof x === "bigint" ? "int64" : dtypeOfNumber(x), ndim: 0, weak: true },
    ),
  );
}

export interface IntegerInfo<N = number> {
  readonly bits: number;
  readonly min: N;
  readonly max: N;
}

export interface FloatInfo extends IntegerInfo {
  readonly eps: number;
  readonly tiny: number;
  readonly smallest_normal: number;
}

const limitsOf = (dtype: DType): IntegerInfo => ({
  bits: 8 * ELEMENT_BYTES[dtype],
  min: rangeOf(dtype)[0],
  max: rangeOf(dtype)[1],
});

/** The bits of the fraction, and the least exponent of a normal number. */
const FORMATS: Partial<Record<DType, readonly [number, number]>> = {
  float16: [10, -14],
  bfloat16: [7, -126],
  float32: [23, -126],
  float64: [52, -1022],
};

export function finfo(type: DType = defaultFloat()): FloatInfo {
  const dtype = partType(type);
  const format = FORMATS[dtype];
  check(isFloat(dtype) && format, () => `finfo: ${dtype} is not a floating point dtype; use iinfo`);
  return { ...limitsOf(dtype), eps: 2 ** -format[0], tiny: 2 ** format[1], smallest_normal: 2 ** format[1] };
}

/** The limits of int64 are bigints, since no number is exactly its largest value. */
export function iinfo(dtype: "int64"): IntegerInfo<bigint>;
export function iinfo(dtype: Exclude<DType, "int64">): IntegerInfo;
export function iinfo(dtype: DType): IntegerInfo<number | bigint>;
export function iinfo(dtype: DType): IntegerInfo<number | bigint> {
  check(isInteger(dtype), () => `iinfo: ${dtype} is not an integer dtype; use finfo`);
  return dtype === "int64" ? { bits: 64, min: -(2n ** 63n), max: 2n ** 63n - 1n } : limitsOf(dtype);
}
