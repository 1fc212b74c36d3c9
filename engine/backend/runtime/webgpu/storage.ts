import { type DType, ELEMENT_BYTES } from "../../../core/dtype.ts";
import { check } from "../../../core/errors.ts";
import { HOST_ARRAYS, type HostArray } from "../../../core/host-array.ts";

/** These take one 32-bit word on a GPU, whatever their size on the host. */
const isOneWord = (dtype: DType): boolean => dtype === "int16" || dtype === "bool";

/** The bytes of one element on a GPU. */
export function storedBytes(dtype: DType): number {
  check(dtype !== "float64", "WebGPU has no float64: use float32, or keep the tensor on the CPU");
  return isOneWord(dtype) ? 4 : ELEMENT_BYTES[dtype];
}

/** The stored form of `data`, in whole words. Unless `own` is set it may share the memory of `data`. */
export function toStored(data: HostArray, dtype: DType, own: boolean): ArrayBufferView<ArrayBuffer> {
  if (isOneWord(dtype)) return new Int32Array(data as Int16Array | Uint8Array);
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (!own && bytes.length % 4 === 0 && data.buffer instanceof ArrayBuffer) return bytes as Uint8Array<ArrayBuffer>;
  const padded = new Uint8Array(Math.ceil(bytes.length / 4) * 4);
  padded.set(bytes);
  return padded;
}

/** Copies `count` elements out of stored bytes. */
export function fromStored(stored: ArrayBuffer, byteOffset: number, count: number, dtype: DType): HostArray {
  if (!isOneWord(dtype)) return new HOST_ARRAYS[dtype](stored, byteOffset, count).slice();
  const words = new Int32Array(stored, byteOffset, count);
  return dtype === "bool" ? new Uint8Array(words) : new Int16Array(words);
}
