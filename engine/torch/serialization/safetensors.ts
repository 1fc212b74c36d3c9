import { complex64, type DType } from "../../core/dtype.ts";
import { isPlainObject } from "../../core/tree.ts";
import { ByteReader, checkSize, decodeText, refuse, refuseTruncated, setOwn, startsWith, wellFormed } from "./bytes.ts";
import { asCounts, byteCountOf, denseTensor, type StoredTensor, type StoredType, WIDTHS } from "./stored-tensor.ts";

/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
export const METADATA_KEY = "__metadata__";

const TYPE_NAMES: Readonly<Record<StoredType, string>> = {
  bool: "BOOL",
  uint8: "U8",
  int8: "I8",
  uint16: "U16",
  int16: "I16",
  uint32: "U32",
  int32: "I32",
  uint64: "U64",
  int64: "I64",
  float16: "F16",
  bfloat16: "BF16",
  float32: "F32",
  float64: "F64",
  [complex64]: "C64",
};
const TYPES = new Map<unknown, StoredType>(
  Object.entries(TYPE_NAMES).map(([type, name]) => [name, type as StoredType]),
);

export function parseJson(text: string, what: string): Record<string, unknown> {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    wellFormed(false, `${what} is not JSON`);
  }
  wellFormed(isPlainObject(value), `${what} is not a JSON object`);
  return value;
}

export interface SafetensorsFile {
  readonly tensors: Record<string, StoredTensor>;
  readonly metadata: Record<string, unknown>;
}

/** A safetensors file has no magic number, and its length field can look like one. Text never has these zeros. */
export const isSafetensors = (bytes: Uint8Array): boolean =>
  bytes[8] === 0x7b && bytes[7] === 0 && bytes[6] === 0 && !startsWith(bytes, "PK\x03\x04");

/** Where the tensors start, from the first eight bytes. */
export function endOfHeader(bytes: Uint8Array): number {
  const headerBytes = new ByteReader(bytes, "the safetensors header").unsigned(8);
  checkSize("the safetensors header", headerBytes, MAX_HEADER_BYTES);
  return 8 + headerBytes;
}

export interface SafetensorsHeader {
  readonly entries: readonly { name: string; type: StoredType; shape: number[]; begin: number; end: number }[];
  readonly metadata: Record<string, unknown>;
}

/** `bytes` are the start of a file of `size` bytes. */
export function readSafetensorsHeader(bytes: Uint8Array, size: number): SafetensorsHeader {
  const start = endOfHeader(bytes);
  const text = decodeText(new ByteReader(bytes, "the safetensors header", 8).take(start - 8));
  const header = parseJson(text, "the safetensors header");

  const entries = Object.entries(header)
    .filter(([name]) => name !== METADATA_KEY)
    .map(([name, entry]) => {
      const what = `the tensor "${name}"`;
      wellFormed(isPlainObject(entry) && typeof entry.dtype === "string", `${what} has no dtype`);
      const type = TYPES.get(entry.dtype) ?? refuse(`${what} has the unsupported dtype ${entry.dtype}`);
      const shape = asCounts(entry.shape, `the shape of ${what}`);
      const [begin, end] = asCounts(entry.data_offsets, `the offsets of ${what}`);
      wellFormed(end - begin === byteCountOf(shape, WIDTHS[type], what), `the offsets of ${what} do not fit its shape`);
      return { name, type, shape, begin: start + begin, end: start + end };
    });

  // Tensors that overlap would let a small file fill the memory.
  let covered = start;
  for (const { name, begin, end } of entries.toSorted((a, b) => a.begin - b.begin || a.end - b.end)) {
    wellFormed(begin >= covered || begin === end, `the tensor "${name}" overlaps another`);
    covered = Math.max(covered, end);
  }
  if (covered > size) refuseTruncated("its safetensors data", covered, size);
  const metadata = header[METADATA_KEY];
  return { entries, metadata: isPlainObject(metadata) ? metadata : {} };
}

export function readSafetensors(bytes: Uint8Array): SafetensorsFile {
  const { entries, metadata } = readSafetensorsHeader(bytes, bytes.length);
  const tensors: Record<string, StoredTensor> = {};
  for (const { name, type, shape, begin, end } of entries)
    setOwn(tensors, name, denseTensor(type, shape, bytes.subarray(begin, end)));
  return { tensors, metadata };
}

export interface TensorToWrite {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: readonly number[];
  readonly bytes: Uint8Array;
}

export function writeSafetensors(
  tensors: readonly TensorToWrite[],
  metadata: Record<string, string>,
): Uint8Array<ArrayBuffer> {
  // With the widest elements first and a padded header, every tensor is aligned.
  const offsets = new Map<TensorToWrite, number>();
  let total = 0;
  for (const tensor of tensors.toSorted((a, b) => WIDTHS[b.dtype] - WIDTHS[a.dtype])) {
    offsets.set(tensor, total);
    total += tensor.bytes.length;
  }
  const header = { [METADATA_KEY]: metadata };
  for (const tensor of tensors) {
    const begin = offsets.get(tensor) ?? 0;
    setOwn(header, tensor.name, {
      dtype: TYPE_NAMES[tensor.dtype],
      shape: tensor.shape,
      data_offsets: [begin, begin + tensor.bytes.length],
    });
  }
  const text = new TextEncoder().encode(JSON.stringify(header));
  const start = 8 + Math.ceil(text.length / 8) * 8;
  const file = new Uint8Array(start + total).fill(0x20, 8, start);
  new DataView(file.buffer).setBigUint64(0, BigInt(start - 8), true);
  file.set(text, 8);
  for (const [tensor, offset] of offsets) file.set(tensor.bytes, start + offset);
  return file;
}
