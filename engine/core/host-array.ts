import type { DType } from "./dtype.ts";

/** Elements as PyTorch stores them: half floats as their bits, bool as one byte. */
export type HostArray =
  Uint8Array | Int8Array | Int16Array | Uint16Array | Int32Array | BigInt64Array | Float32Array | Float64Array;

interface HostArrayConstructor {
  new (length: number): HostArray;
  new (buffer: ArrayBuffer, byteOffset?: number, length?: number): HostArray;
}

export const HOST_ARRAYS: Readonly<Record<DType, HostArrayConstructor>> = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

const scratchFloat = new Float32Array(1);
const scratchBits = new Uint32Array(scratchFloat.buffer);

function roundToEven(value: number): number {
  const rounded = Math.round(value);
  return rounded - value === 0.5 && rounded % 2 !== 0 ? rounded - 1 : rounded;
}

export function toFloat16Bits(value: number): number {
  if (Number.isNaN(value)) return 0x7e00;
  scratchFloat[0] = value;
  const sign = (scratchBits[0] >>> 16) & 0x8000;
  const magnitude = Math.abs(scratchFloat[0]);
  if (magnitude >= 65520) return sign | 0x7c00;
  const exponent = Math.max(((scratchBits[0] >>> 23) & 0xff) - 127, -14);
  // A mantissa that rounds up to 2048 carries into the exponent by plain addition.
  return sign | (((exponent + 14) << 10) + roundToEven(magnitude * 2 ** (10 - exponent)));
}

export function fromFloat16Bits(bits: number): number {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 0x1f;
  const mantissa = bits & 0x3ff;
  if (exponent === 31) return mantissa ? NaN : sign * Infinity;
  return exponent === 0 ? sign * mantissa * 2 ** -24 : sign * (1024 + mantissa) * 2 ** (exponent - 25);
}

export function toBfloat16Bits(value: number): number {
  if (Number.isNaN(value)) return 0x7fc0;
  scratchFloat[0] = value;
  return (scratchBits[0] + 0x7fff + ((scratchBits[0] >>> 16) & 1)) >>> 16;
}

export function fromBfloat16Bits(bits: number): number {
  scratchBits[0] = bits << 16;
  return scratchFloat[0];
}

function toInt64(value: number | bigint | boolean): bigint {
  if (typeof value !== "number") return BigInt(value);
  if (value >= 2 ** 63) return 2n ** 63n - 1n;
  return Number.isFinite(value) ? BigInt(Math.trunc(value)) : -(2n ** 63n);
}

/** Sets two words, the low one first, to a whole number as an int64. One beyond the range saturates. */
export function writeInt64(words: Int32Array, position: number, value: number | bigint): void {
  if (typeof value === "number" && Number.isSafeInteger(value)) {
    words[position] = value;
    words[position + 1] = Math.floor(value / 2 ** 32);
    return;
  }
  const exact = value < -(2 ** 63) ? -(2n ** 63n) : toInt64(value);
  words[position] = Number(BigInt.asIntN(32, exact));
  words[position + 1] = Number(BigInt.asIntN(32, exact >> 32n));
}

/** Converts values to a dtype's stored form. */
export function encodeElements(values: ArrayLike<number | bigint | boolean>, dtype: DType): HostArray {
  const array = new HOST_ARRAYS[dtype](values.length);
  if (array instanceof BigInt64Array) {
    for (let i = 0; i < values.length; i++) array[i] = toInt64(values[i]);
    return array;
  }
  const encode = ENCODERS[dtype];
  if (encode) for (let i = 0; i < values.length; i++) array[i] = encode(Number(values[i]));
  else for (let i = 0; i < values.length; i++) array[i] = Number(values[i]);
  return array;
}

const ENCODERS: Partial<Record<DType, (value: number) => number>> = {
  bool: (value) => (value === 0 ? 0 : 1),
  float16: toFloat16Bits,
  bfloat16: toBfloat16Bits,
};

/** Turns the bits of half floats into float32 values, and leaves other dtypes as they are. */
export function decodeElements(array: HostArray, dtype: DType): Exclude<HostArray, Uint16Array> {
  if (!(array instanceof Uint16Array)) return array;
  const decode = dtype === "float16" ? fromFloat16Bits : fromBfloat16Bits;
  const values = new Float32Array(array.length);
  for (let i = 0; i < array.length; i++) values[i] = decode(array[i]);
  return values;
}
