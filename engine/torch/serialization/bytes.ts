import { ArgumentError } from "../../core/errors.ts";

/** The most that a file may hold, before or after it is unpacked. The CPU device can address no more. */
export const MAX_FILE_BYTES = 2 ** 32;

export function refuse(reason: string): never {
  throw new ArgumentError(`torch.load: ${reason}`);
}

export function wellFormed(condition: unknown, what: string): asserts condition {
  if (!condition) refuse(`the file is damaged: ${what}`);
}

export const showBytes = (count: number): string => `${count.toLocaleString("en-US")} bytes`;

export function refuseTruncated(what: string, needed: number, present: number): never {
  refuse(
    `the file is truncated: ${what} needs ${showBytes(needed)}, and there are ${showBytes(present)}. Fetch or save it again`,
  );
}

export function checkSize(what: string, count: number, limit = MAX_FILE_BYTES): void {
  if (count > limit)
    refuse(`the file is too large: ${what} takes ${showBytes(count)}, and the limit is ${showBytes(limit)}`);
}

const decoder = new TextDecoder();
export const decodeText = (bytes: Uint8Array): string => decoder.decode(bytes);

export const startsWith = (bytes: Uint8Array, prefix: string): boolean =>
  [...prefix].every((character, i) => bytes[i] === character.charCodeAt(0));

/** A little-endian cursor that never reads past the end. */
export class ByteReader {
  position: number;
  readonly #bytes: Uint8Array;
  readonly #what: string;

  constructor(bytes: Uint8Array, what: string, position = 0) {
    this.#bytes = bytes;
    this.#what = what;
    this.position = position;
  }

  /** A view, not a copy. */
  take(count: number): Uint8Array {
    const end = this.position + count;
    if (end > this.#bytes.length) refuseTruncated(this.#what, end, this.#bytes.length);
    this.position = end;
    return this.#bytes.subarray(end - count, end);
  }

  /** Rounds past 2^53, which is larger than any file. */
  unsigned(width: number): number {
    return this.take(width).reduceRight((value, byte) => value * 256 + byte, 0);
  }

  line(): string {
    const end = this.#bytes.indexOf(0x0a, this.position);
    return decodeText(this.take((end < 0 ? this.#bytes.length : end) + 1 - this.position)).slice(0, -1);
  }
}

/** A copy with the bytes of each element reversed. */
export const swapBytes = (bytes: Uint8Array, width: number): Uint8Array =>
  Uint8Array.from(bytes, (_, i) => bytes[i + width - 1 - 2 * (i % width)]);

export function joinBytes(parts: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  parts.reduce((offset, part) => (bytes.set(part, offset), offset + part.length), 0);
  return bytes;
}

/** Sets an own property, even one that is named `__proto__`. */
export function setOwn(target: object, key: string, value: unknown): void {
  Object.defineProperty(target, key, { value, enumerable: true, writable: true, configurable: true });
}
