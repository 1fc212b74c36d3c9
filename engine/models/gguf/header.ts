/**
 * Parses what leads a GGUF file. @huggingface/gguf does too, but makes a decoder for each string, which takes seconds
 * for a vocabulary, and drops a token's leading U+FEFF.
 */
import { check } from "../../core/errors.ts";

export interface TensorEntry {
  readonly name: string;
  /** In PyTorch's order. */
  readonly shape: number[];
  readonly kind: string;
  /** From the start of the file. */
  readonly offset: number;
}

export interface Header {
  readonly metadata: Readonly<Record<string, unknown>>;
  readonly entries: readonly TensorEntry[];
  readonly length: number;
}

/** The bytes end before the header does. */
export class NeedsMore extends Error {
  constructor(readonly needed: number) {
    super();
  }
}

/** By their numbers in ggml. */
const TENSOR_KINDS =
  `F32 F16 Q4_0 Q4_1 Q4_2 Q4_3 Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS IQ3_XXS
  IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 Q4_0_4_4 Q4_0_4_8 Q4_0_8_8 TQ1_0 TQ2_0 IQ4_NL_4_4
  IQ4_NL_4_8 IQ4_NL_8_8 MXFP4`.split(/\s+/);

const [UINT32, BOOL, STRING, LIST, UINT64] = [4, 7, 8, 9, 10];
/** For each kind of value that is a number, its bytes and its reader. */
const NUMBERS = {
  0: [1, "getUint8"],
  1: [1, "getInt8"],
  2: [2, "getUint16"],
  3: [2, "getInt16"],
  4: [4, "getUint32"],
  5: [4, "getInt32"],
  6: [4, "getFloat32"],
  7: [1, "getUint8"],
  10: [8, "getBigUint64"],
  11: [8, "getBigInt64"],
  12: [8, "getFloat64"],
} as const;

const MAX_ENTRIES = 2 ** 16;
const MAX_ITEMS = 2 ** 22;
const MAX_TEXT_BYTES = 2 ** 26;
const MAX_DEPTH = 4;

class Cursor {
  at = 0;
  readonly #view: DataView;
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  constructor(private readonly bytes: Uint8Array) {
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** Gives where they start. */
  #pass(count: number): number {
    if (this.at + count > this.bytes.length) throw new NeedsMore(this.at + count);
    return (this.at += count) - count;
  }

  number(kind: number): number {
    const found = NUMBERS[kind as keyof typeof NUMBERS];
    check(found, () => `It is damaged: it has a value of the unknown kind ${kind}`);
    return Number(this.#view[found[1]](this.#pass(found[0]), true));
  }

  count(limit: number): number {
    const at = this.#pass(8);
    const count = this.#view.getUint32(at, true) + 2 ** 32 * this.#view.getUint32(at + 4, true);
    check(count <= limit, "It is damaged: it lists too many entries");
    return count;
  }

  /** Decoding them as one text, with zeros between, is many times quicker than decoding each. */
  texts(count: number): string[] {
    const starts = Array.from({ length: count }, () => this.#pass(this.count(MAX_TEXT_BYTES)));
    const endOf = (index: number): number => (starts[index + 1] ?? this.at + 8) - 8;
    const joined = new Uint8Array(this.at - (starts[0] ?? this.at) - 7 * Math.max(count - 1, 0));
    for (let index = 0, to = 0; index < count; index++, to++)
      for (let from = starts[index], end = endOf(index); from < end;) joined[to++] = this.bytes[from++];
    const texts = this.#decoder.decode(joined).split("\0");
    if (texts.length === count) return texts;
    return starts.map((start, index) => this.#decoder.decode(this.bytes.subarray(start, endOf(index))));
  }

  value(kind: number, depth = 0): unknown {
    if (kind === STRING) return this.texts(1)[0];
    if (kind !== LIST) return kind === BOOL ? this.number(kind) !== 0 : this.number(kind);
    check(depth < MAX_DEPTH, "It is damaged: its lists are nested too deeply");
    const itemKind = this.number(UINT32);
    const length = this.count(MAX_ITEMS);
    return itemKind === STRING ? this.texts(length) : Array.from({ length }, () => this.value(itemKind, depth + 1));
  }
}

/** `bytes` are the first of a file that starts with "GGUF". */
export function parseHeader(bytes: Uint8Array): Header {
  const cursor = new Cursor(bytes);
  cursor.at = "GGUF".length;
  const version = cursor.number(UINT32);
  check(version === 2 || version === 3, `It has version ${version}, and only little-endian versions 2 and 3 are read`);
  const tensorCount = cursor.count(MAX_ENTRIES);
  const metadata = Object.fromEntries(
    Array.from({ length: cursor.count(MAX_ENTRIES) }, () => [cursor.texts(1)[0], cursor.value(cursor.number(UINT32))]),
  );
  const entries = Array.from({ length: tensorCount }, () => {
    const [name] = cursor.texts(1);
    const rank = cursor.number(UINT32);
    check(rank <= 4, `It is damaged: its tensor ${name} has ${rank} dimensions`);
    const shape = Array.from({ length: rank }, () => cursor.number(UINT64)).reverse();
    const kind = cursor.number(UINT32);
    return { name, shape, kind: TENSOR_KINDS[kind] ?? `number ${kind}`, offset: cursor.number(UINT64) };
  });
  const alignment = metadata["general.alignment"] ?? 32;
  check(Number.isInteger(alignment) && Number(alignment) > 0, "It is damaged: its alignment is no positive number");
  const start = Number(alignment) * Math.ceil(cursor.at / Number(alignment));
  return { metadata, entries: entries.map((entry) => ({ ...entry, offset: start + entry.offset })), length: cursor.at };
}
