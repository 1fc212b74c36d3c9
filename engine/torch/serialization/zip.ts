import { Inflate } from "fflate";
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { ByteReader, checkSize, decodeText, joinBytes, refuse, wellFormed } from "./bytes.ts";

// fflate's own zip reader copies every entry and trusts the sizes in the directory. This one does neither.

const END_RECORD = 0x06054b50;
const ZIP64_END_RECORD = 0x06064b50;
const ZIP64_LOCATOR = 0x07064b50;
const DIRECTORY_ENTRY = 0x02014b50;
const LOCAL_ENTRY = 0x04034b50;
/** A 32-bit field with this value is found in the Zip64 extra field. */
const ESCAPE = 0xffffffff;
/** Deflate cannot pack tighter. */
const MAX_RATIO = 1032;

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  for (let bit = 0; bit < 8; bit++) byte = byte & 1 ? 0xedb88320 ^ (byte >>> 1) : byte >>> 1;
  return byte;
});

function crc32(bytes: Uint8Array): number {
  let crc = -1;
  for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 0xff] ^ (crc >>> 8);
  return ~crc >>> 0;
}

/** Feeds small pieces, so that a stream which outgrows its stated size is stopped early. */
function inflate(packed: Uint8Array, size: number, name: string): Uint8Array {
  wellFormed(size <= packed.length * MAX_RATIO, `${name} claims an impossible size`);
  const bytes = new Uint8Array(size);
  let filled = 0;
  const stream = new Inflate((piece) => {
    bytes.set(piece, filled);
    filled += piece.length;
  });
  try {
    for (let at = 0; at < packed.length; at += 16384)
      stream.push(packed.subarray(at, at + 16384), at + 16384 >= packed.length);
  } catch {
    filled = -1;
  }
  wellFormed(filled === size, `${name} cannot be decompressed`);
  return bytes;
}

/** `bytes` are the file's from the position `skipped` on. */
function findDirectory(bytes: Uint8Array, skipped: number): { count: number; start: number } {
  const field = (position: number, width: number): number =>
    new ByteReader(bytes, "the zip directory", position).unsigned(width);
  let end = bytes.length - 22;
  const lowest = Math.max(0, end - 0xffff);
  while (end >= lowest && (bytes[end] !== 0x50 || field(end, 4) !== END_RECORD)) end--;
  if (end < lowest)
    refuse(
      "the file is truncated: it starts as a zip archive, but the directory at its end is missing. Fetch or save it again",
    );
  if (end < 20 || field(end - 20, 4) !== ZIP64_LOCATOR) return { count: field(end + 10, 2), start: field(end + 16, 4) };
  const record = field(end - 12, 8) - skipped;
  return { count: field(record + 32, 8), start: field(record + 48, 8) };
}

function zip64Fields(extra: Uint8Array): ByteReader {
  const reader = new ByteReader(extra, "a zip entry's extra field");
  while (reader.position + 4 <= extra.length) {
    const [id, body] = [reader.unsigned(2), reader.take(reader.unsigned(2))];
    if (id === 1) return new ByteReader(body, "a Zip64 field");
  }
  return reader;
}

export interface ZipEntry {
  readonly name: string;
  readonly flags: number;
  readonly method: number;
  readonly crc: number;
  readonly size: number;
  readonly packed: number;
  /** Of its own header, which its content follows. */
  readonly offset: number;
}

/** The fixed part of that header. It ends with the lengths of the two parts that follow. */
export const LOCAL_HEADER_BYTES = 30;

/** From the last bytes of a file, which must hold its directory. */
export function listZip(tail: Uint8Array, fileSize: number): ZipEntry[] {
  const skipped = fileSize - tail.length;
  const { count, start } = findDirectory(tail, skipped);
  wellFormed(start >= skipped, "the zip directory is malformed");
  const directory = new ByteReader(tail, "the zip directory", start - skipped);
  const entries: ZipEntry[] = [];
  for (let packedTotal = 0; entries.length < count;) {
    const fields = [4, 4, 2, 2, 4, 4, 4, 4, 2, 2, 2, 8, 4].map((width) => directory.unsigned(width));
    const [signature, , flags, method, , crc, packed32, size32, nameLength, extraLength, commentLength, , offset32] =
      fields;
    wellFormed(signature === DIRECTORY_ENTRY, "the zip directory is malformed");
    const name = decodeText(directory.take(nameLength));
    const extra = directory.take(extraLength);
    directory.take(commentLength);
    const wide = [size32, packed32, offset32].includes(ESCAPE) ? zip64Fields(extra) : undefined;
    const [size, packed, offset] = [size32, packed32, offset32].map((value) =>
      wide && value === ESCAPE ? wide.unsigned(8) : value,
    );
    wellFormed((packedTotal += packed) <= fileSize, "its zip entries are larger than the file");
    entries.push({ name, flags, method, crc, size, packed, offset });
  }
  return entries;
}

/** Of the entry whose header is at `at`. */
export function contentOf(
  { name, flags, method, crc, size, packed }: ZipEntry,
  bytes: Uint8Array,
  at: number,
): Uint8Array {
  if (flags & 1) refuse(`${name} is encrypted`);
  if (method !== 0 && method !== 8)
    refuse(`${name} is compressed by zip method ${method}, and only deflate is supported`);
  const local = new ByteReader(bytes, name, at);
  wellFormed(local.unsigned(4) === LOCAL_ENTRY, `the zip directory does not lead to ${name}`);
  local.take(22);
  local.take(local.unsigned(2) + local.unsigned(2));
  const content = method === 8 ? inflate(local.take(packed), size, name) : local.take(packed);
  // PyTorch can be told to leave the checksum at 0.
  wellFormed(crc === 0 || crc === crc32(content), `the checksum of ${name} is wrong`);
  return content;
}

/** Each entry's name, and the function that gives its bytes. */
export function readZip(bytes: Uint8Array): Map<string, () => Uint8Array> {
  const entries = listZip(bytes, bytes.length);
  checkSize(
    "its unpacked content",
    entries.reduce((sum, { size }) => sum + size, 0),
  );
  return new Map(entries.map((entry) => [entry.name, () => contentOf(entry, bytes, entry.offset)]));
}

/** PyTorch can map a file into memory, and its kernels expect this of a storage. */
const ALIGNMENT = 64;
/** 1 January 1980, the first day that a zip can state. */
const EPOCH = 0x21;

type Field = readonly [value: number, width: number];

/** An archive of uncompressed entries, each of whose content is aligned. The names are ASCII. */
export function writeZip(entries: readonly (readonly [name: string, content: Uint8Array])[]): Uint8Array<ArrayBuffer> {
  const parts: Uint8Array[] = [];
  let position = 0;
  const put = (bytes: Uint8Array): void => void (parts.push(bytes), (position += bytes.length));
  const putFields = (...fields: Field[]): void =>
    put(Uint8Array.from(fields.flatMap(([value, width]) => range(width).map((place) => value / 256 ** place))));

  const written = entries.map(([text, content]) => {
    const name = new TextEncoder().encode(text);
    const offset = position;
    // prettier-ignore
    const common: Field[] = [
      [20, 2], [0, 6], [EPOCH, 2], [crc32(content), 4], [content.length, 4], [content.length, 4], [name.length, 2],
    ];
    const padding = -(offset + 34 + name.length) & (ALIGNMENT - 1);
    putFields([LOCAL_ENTRY, 4], ...common, [4 + padding, 2]);
    put(name);
    // The extra field that PyTorch pads with.
    putFields([0x4246, 2], [padding, 2], [0, padding]);
    put(content);
    return { name, offset, common };
  });
  const start = position;
  for (const { name, offset, common } of written) {
    putFields([DIRECTORY_ENTRY, 4], [20, 2], ...common, [0, 12], [offset, 4]);
    put(name);
  }
  const end = position;
  const count = entries.length;
  // Only the Zip64 record can count more than 65,535 entries.
  putFields([ZIP64_END_RECORD, 4], [44, 8], [45, 2], [45, 2], [0, 8], [count, 8], [count, 8]);
  putFields([end - start, 8], [start, 8], [ZIP64_LOCATOR, 4], [0, 4], [end, 8], [1, 4]);
  const shortCount: Field = [Math.min(count, 0xffff), 2];
  putFields([END_RECORD, 4], [0, 4], shortCount, shortCount, [end - start, 4], [start, 4], [0, 2]);
  check(position < ESCAPE, "torch.save: the file would take more than 4 GiB. Save the tensors in parts");

  return joinBytes(parts);
}
