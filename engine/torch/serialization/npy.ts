import { range } from "../../core/layout.ts";
import { ByteReader, checkSize, decodeText, refuse, startsWith, swapBytes, wellFormed } from "./bytes.ts";
import { asCounts, byteCountOf, denseTensor, type StoredTensor, type StoredType, WIDTHS } from "./stored-tensor.ts";

export const NPY_MAGIC = "\x93NUMPY";
const MAX_HEADER_BYTES = 65536;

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
]);

/** `descriptor` is NumPy's, such as `<f4`. */
export function readNumpyData(reader: ByteReader, descriptor: string, shape: number[], fortran: boolean): StoredTensor {
  if (descriptor[1] === "O") refuse("the NumPy array holds pickled Python objects, not numbers");
  const type = TYPES.get(descriptor.slice(1)) ?? refuse(`the NumPy dtype ${descriptor} is not supported`);
  const data = reader.take(byteCountOf(shape, WIDTHS[type], "the NumPy array"));
  const order = fortran ? range(shape.length).reverse() : undefined;
  return denseTensor(type, shape, descriptor[0] === ">" ? swapBytes(data, WIDTHS[type]) : data, order);
}

export function readNpy(bytes: Uint8Array): StoredTensor {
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
  return readNumpyData(reader, descriptor, shape, fortran === "True");
}
