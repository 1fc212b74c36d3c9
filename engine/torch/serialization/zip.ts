import { Inflate } from "fflate";
import { ByteReader, checkSize, decodeText, refuse, wellFormed } from "./bytes.ts";

// fflate's own zip reader copies every entry and trusts the sizes in the directory. This one does neither.

const END_RECORD = 0x06054b50;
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

function findDirectory(bytes: Uint8Array): { count: number; start: number } {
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
  const record = field(end - 12, 8);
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

/** Each entry's name, and the function that gives its bytes. */
export function readZip(bytes: Uint8Array): Map<string, () => Uint8Array> {
  const { count, start } = findDirectory(bytes);
  const directory = new ByteReader(bytes, "the zip directory", start);
  const entries = new Map<string, () => Uint8Array>();
  let [packedTotal, unpackedTotal] = [0, 0];
  for (let i = 0; i < count; i++) {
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
    checkSize("its unpacked content", (unpackedTotal += size));
    wellFormed((packedTotal += packed) <= bytes.length, "its zip entries are larger than the file");

    entries.set(name, () => {
      if (flags & 1) refuse(`${name} is encrypted`);
      if (method !== 0 && method !== 8)
        refuse(`${name} is compressed by zip method ${method}, and only deflate is supported`);
      const local = new ByteReader(bytes, name, offset);
      wellFormed(local.unsigned(4) === LOCAL_ENTRY, `the zip directory does not lead to ${name}`);
      local.take(22);
      local.take(local.unsigned(2) + local.unsigned(2));
      const content = method === 8 ? inflate(local.take(packed), size, name) : local.take(packed);
      // PyTorch can be told to leave the checksum at 0.
      wellFormed(crc === 0 || crc === crc32(content), `the checksum of ${name} is wrong`);
      return content;
    });
  }
  return entries;
}
