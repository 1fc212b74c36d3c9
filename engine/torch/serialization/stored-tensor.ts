import { MAX_RANK } from "../../core/limits.ts";
import { bytesPerElement, complex64, complex128, type DType, ELEMENT_BYTES, partType } from "../../core/dtype.ts";
import { HOST_ARRAYS, type HostArray } from "../../core/host-array.ts";
import { denseLayout, type Layout } from "../../core/layout.ts";
import { checkSize, refuse, swapBytes, wellFormed } from "./bytes.ts";

/** Elements that one or more tensors of a file lie in. */
export class StoredStorage {
  dtype: DType;
  count: number;
  /** Little-endian. */
  bytes: Uint8Array;

  constructor(dtype: DType, count: number, bytes: Uint8Array) {
    this.dtype = dtype;
    this.count = count;
    this.bytes = bytes;
  }

  /** May share the file's memory. Complex elements are pairs. */
  elements(): HostArray {
    const [bytes, dtype] = [this.bytes, partType(this.dtype)];
    const count = (this.count * bytesPerElement(this.dtype)) / ELEMENT_BYTES[dtype];
    if (dtype === "bool") return Uint8Array.from(bytes, (byte) => Math.min(byte, 1));
    const aligned = bytes.byteOffset % ELEMENT_BYTES[dtype] === 0 ? bytes : new Uint8Array(bytes);
    return new HOST_ARRAYS[dtype](aligned.buffer as ArrayBuffer, aligned.byteOffset, count);
  }
}

/** A tensor that has been checked, and is not yet on a device: a file that fails to parse allocates nothing. */
export class StoredTensor {
  readonly storage: StoredStorage;
  readonly layout: Layout<number>;
  requiresGrad = false;
  isParameter = false;
  /** PyTorch's negative bit: the tensor's values are those of the storage with the other sign. */
  isNegated = false;
  isConjugated = false;

  constructor(storage: StoredStorage, layout: Layout<number>) {
    const { sizes, strides, offset } = layout;
    wellFormed(sizes.length === strides.length, "a tensor's sizes and strides differ in number");
    const last = sizes.reduce((sum, size, axis) => sum + (size - 1) * strides[axis], offset);
    wellFormed(sizes.includes(0) || last < storage.count, "a tensor reaches past the end of its storage");
    this.storage = storage;
    this.layout = layout;
  }
}

export const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

export function asCounts(value: unknown, what: string): number[] {
  wellFormed(
    Array.isArray(value) && value.length <= MAX_RANK && value.every(isCount),
    `${what} is not a list of sizes`,
  );
  return value;
}

export function countOf(shape: readonly number[], what: string): number {
  const spanned = shape.reduce((product, size) => product * Math.max(size, 1), 1);
  wellFormed(Number.isSafeInteger(spanned), `${what} has the impossible shape [${shape.join(", ")}]`);
  return shape.includes(0) ? 0 : spanned;
}

export function byteCountOf(shape: readonly number[], width: number, what: string): number {
  const count = countOf(shape, what) * width;
  checkSize(what, count);
  return count;
}

/** How a format's element type is held. Unsigned integers wider than a byte have no dtype, and are widened. */
export type StoredType = DType | "uint16" | "uint32" | "uint64";

export const WIDTHS: Readonly<Record<StoredType, number>> = {
  ...ELEMENT_BYTES,
  uint16: 2,
  uint32: 4,
  uint64: 8,
  [complex64]: 8,
  [complex128]: 16,
};

export const fromBigEndian = (bytes: Uint8Array, type: StoredType): Uint8Array =>
  swapBytes(bytes, WIDTHS[partType(type as DType)]);

export const widened = (type: StoredType): DType =>
  type === "uint16" ? "int32" : type === "uint32" || type === "uint64" ? "int64" : type;

export function storageOf(type: StoredType, bytes: Uint8Array): StoredStorage {
  const count = bytes.length / WIDTHS[type];
  if (type === "uint64") {
    for (let i = 7; i < bytes.length; i += 8) if (bytes[i] > 127) refuse("a uint64 value does not fit in int64");
    return new StoredStorage("int64", count, bytes);
  }
  if (type !== "uint16" && type !== "uint32") return new StoredStorage(type, count, bytes);
  const width = WIDTHS[type];
  checkSize(`a widened ${type} tensor`, bytes.length * 2);
  const wide = new Uint8Array(bytes.length * 2);
  for (let i = 0; i < bytes.length; i++) wide[2 * i - (i % width)] = bytes[i];
  return new StoredStorage(widened(type), count, wide);
}

/** A storage of a PyTorch file, whose bytes come after the tensors that lie in it. */
export class TorchStorage extends StoredStorage {
  /** As the file states it. That is uint8 for the newer dtypes, which only the tensors name. */
  readonly stated: DType;
  readonly byteCount: number;
  isFilled: boolean;
  #type: StoredType | undefined;

  constructor(stated: DType, count: number) {
    super(stated, count, new Uint8Array());
    this.stated = stated;
    this.byteCount = count * WIDTHS[stated];
    this.isFilled = count === 0;
  }

  /** Settles the type of the elements, for a tensor that lies in them. */
  holdAs(type: StoredType): void {
    wellFormed((this.#type ??= type) === type, "a storage has two dtypes");
    wellFormed(this.byteCount % WIDTHS[type] === 0, `a storage's size does not fit ${type}`);
    this.dtype = widened(type);
    this.count = this.byteCount / WIDTHS[type];
  }

  fill(bytes: Uint8Array, bigEndian = false): void {
    const type = this.#type ?? this.stated;
    this.isFilled = bytes.length === this.byteCount;
    if (this.isFilled) this.bytes = storageOf(type, bigEndian ? fromBigEndian(bytes, type) : bytes).bytes;
  }
}

/** A tensor that fills its storage. `order` lists the axes from the outermost in memory. */
export const denseTensor = (type: StoredType, shape: number[], bytes: Uint8Array, order?: number[]): StoredTensor =>
  new StoredTensor(storageOf(type, bytes), denseLayout(shape, order));
