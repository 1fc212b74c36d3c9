import { complex64, complex128 } from "../../core/dtype.ts";
import { denseLayout, range } from "../../core/layout.ts";
import { ByteReader, checkSize, decodeText, refuse, startsWith, swapBytes, wellFormed } from "./bytes.ts";
import {
  asCounts,
  byteCountOf,
  denseTensor,
  type StoredTensor,
  type StoredType,
  WIDTHS,
  fromBigEndian,
} from "./stored-tensor.ts";

export const NPY_MAGIC = "\x93NUMPY";
const MAX_HEADER_BYTES = 65536;
const MAX_ITEMS = 2 ** 24;

const TYPES = new Map<string, StoredType>([
  ["b1", "bool"],
  ["u1", "uint8"],
  ["i1", "int8"],
  ["u2", "uint16"],
  ["i2", "int16"],
  ["u4", "uint32"],
  ["i4", "int32"],
  ["u8", "uint64"],
  ["i8", "int64"],
  ["f2", "float16"],
  ["f4", "float32"],
  ["f8", "float64"],
  ["c8", complex64],
  ["c16", complex128],
]);

/** A tensor, or nested arrays for what no tensor can hold. */
export type NumpyContent = StoredTensor | string | Uint8Array | unknown[];

/** Nested arrays of the items, which lie in `order`. */
export function nestItems(shape: number[], order: number[] | undefined, item: (place: number) => unknown): unknown {
  // An array of no items can still have very many rows.
  const places = shape.reduce((product, size) => product * Math.max(size, 1), 1);
  if (places > MAX_ITEMS) refuse(`a NumPy array of shape [${shape.join(", ")}] has too many strings or objects`);
  const { strides } = denseLayout(shape, order);
  const nest = (axis: number, place: number): unknown =>
    axis === shape.length ? item(place) : range(shape[axis]).map((i) => nest(axis + 1, place + i * strides[axis]));
  return nest(0, 0);
}

/** NumPy pads each string with zeros to one width: in bytes for "S", and in UTF-32 for "U". */
function readStrings(reader: ByteReader, descriptor: string, shape: number[], order?: number[]): NumpyContent {
  const unit = descriptor[1] === "U" ? 4 : 1;
  const width = unit * Number(descriptor.slice(2));
  const stored = reader.take(byteCountOf(shape, width, "the NumPy array"));
  const data = descriptor[0] === ">" ? swapBytes(stored, unit) : stored;
  return nestItems(shape, order, (place) => {
    const item = data.subarray(place * width, (place + 1) * width);
    const length = Math.ceil((item.findLastIndex((byte) => byte !== 0) + 1) / unit);
    if (unit === 1) return new Uint8Array(item.subarray(0, length));
    const points = new ByteReader(item, "a NumPy string");
    return Array.from({ length }, () => String.fromCodePoint(Math.min(points.unsigned(4), 0x10ffff))).join("");
  }) as NumpyContent;
}

export const fortranOrder = (shape: readonly number[]): number[] => range(shape.length).reverse();

/** `descriptor` is NumPy's, such as `<f4`. `order` lists the axes from the outermost in memory. */
export function readNumpyData(reader: ByteReader, descriptor: string, shape: number[], order?: number[]): NumpyContent {
  if (descriptor[1] === "O") refuse("the NumPy array holds pickled Python objects, not numbers");
  if (/^.[US]\d{1,9}$/.test(descriptor)) return readStrings(reader, descriptor, shape, order);
  const type = TYPES.get(descriptor.slice(1)) ?? refuse(`the NumPy dtype ${descriptor} is not supported`);
  const data = reader.take(byteCountOf(shape, WIDTHS[type], "the NumPy array"));
  return denseTensor(type, shape, descriptor[0] === ">" ? fromBigEndian(data, type) : data, order);
}

export function readNpy(bytes: Uint8Array): NumpyContent {
  wellFormed(startsWith(bytes, NPY_MAGIC), "an array does not start as a .npy file does");
  const reader = new ByteReader(bytes, "the NumPy array", NPY_MAGIC.length);
  const [version] = reader.take(2);
  if (version < 1 || version > 3) refuse(`version ${version} of the .npy format is not supported`);
  const headerBytes = reader.unsigned(version === 1 ? 2 : 4);
  checkSize("the .npy header", headerBytes, MAX_HEADER_BYTES);
  const header = decodeText(reader.take(headerBytes));
  const field = (name: string, pattern: string): string | undefined =>
    new RegExp(`['"]${name}['"]: *${pattern}`).exec(header)?.[1];

  if (field("descr", "(\\[)")) refuse("structured NumPy arrays are not supported");
  const descriptor = field("descr", `['"]([<>|=][^'"]*)['"]`);
  const fortran = field("fortran_order", "(True|False)");
  const sizes = field("shape", "\\(([\\d L,]*)\\)");
  wellFormed(descriptor && fortran && sizes !== undefined, "the .npy header is malformed");
  const shape = asCounts((sizes.match(/\d+/g) ?? []).map(Number), "the array's shape");
  return readNumpyData(reader, descriptor, shape, fortran === "True" ? fortranOrder(shape) : undefined);
}
