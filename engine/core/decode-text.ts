import { ArgumentError } from "./errors.ts";

function guessEncoding(bytes: Uint8Array): string {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be";
  // With no mark, UTF-16 shows in the zero byte of each Latin letter.
  const head = bytes.subarray(0, 1024);
  const [even, odd] = [0, 1].map((side) => head.filter((byte, index) => byte === 0 && index % 2 === side).length);
  if (odd > head.length / 4 && even === 0) return "utf-16le";
  return even > head.length / 4 && odd === 0 ? "utf-16be" : "utf-8";
}

/** Reads text as people save it: UTF-8 or UTF-16, with a byte order mark or none, and any line ends. */
export function decodeText(bytes: Uint8Array, name: string, encoding = guessEncoding(bytes)): string {
  const decoder = new TextDecoder(encoding, { fatal: true });
  try {
    return decoder.decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    throw new ArgumentError(
      `${name} is not ${encoding.toUpperCase()} text. If it is text, name its encoding: { encoding: "windows-1252" }.`,
    );
  }
}
