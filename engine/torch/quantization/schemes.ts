/** The quantized dtypes, and the operators that lead to them and back. */
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { operator, type Tensor } from "../tensor/index.ts";

const STORED_AS = { quint8: "uint8", qint8: "int8", qint32: "int32" } as const;

export type QuantizedDType = keyof typeof STORED_AS;
type Stored = (typeof STORED_AS)[QuantizedDType];
/** A plain integer dtype stands for its quantized one. */
export type QuantizedDTypeLike = QuantizedDType | Stored;

export type QScheme =
  | "per_tensor_affine"
  | "per_tensor_symmetric"
  | "per_channel_affine"
  | "per_channel_symmetric"
  | "per_channel_affine_float_qparams";

export function storedDType(caller: string, dtype: unknown): Stored {
  const found = Object.entries(STORED_AS).find((names) => (names as unknown[]).includes(dtype));
  check(found, () => `${caller}: dtype must be torch.quint8, torch.qint8 or torch.qint32, not ${String(dtype)}`);
  return found[1];
}

export const quantizeAffine =
  operator<(input: Tensor, scale: Tensor, zero_point: Tensor, min: number, max: number, dtype: DType) => Tensor>(
    "quantize_affine",
  );
export const dequantizeAffine =
  operator<(input: Tensor, scale: Tensor | null, zero_point: Tensor | null) => Tensor>("dequantize_affine");

/** One value for each position along `axis`, shaped to broadcast against `ndim` dimensions. */
export const alongAxis = (values: Tensor, axis: number, ndim: number): Tensor =>
  values.reshape([values.numel(), ...new Array<number>(ndim - axis - 1).fill(1)]);
