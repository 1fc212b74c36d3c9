/** Reads a GGUF file's header, and checks it against the file. */
import { type DType, ELEMENT_BYTES } from "../../core/dtype.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import type { RangedFile } from "../../protocol/ranged-file.ts";
import { showBytes, startsWith } from "../../torch/serialization/bytes.ts";
import { describeForeign } from "../../torch/serialization/foreign.ts";
import { isSafetensors } from "../../torch/serialization/safetensors.ts";
import { missingFile, type Repository } from "../hub/repository.ts";
import { BLOCK_TYPES, type BlockType } from "./blocks.ts";
import { type Header, NeedsMore, parseHeader } from "./header.ts";

export interface GgufTensor {
  readonly name: string;
  /** In PyTorch's order. */
  readonly shape: readonly number[];
  readonly type: DType | BlockType;
  /** The bytes of some rows. */
  read(first: number, count: number): Promise<Uint8Array>;
}

export interface GgufFile {
  /** For messages. */
  readonly label: string;
  readonly metadata: Readonly<Record<string, unknown>>;
  /** In the order of the data. */
  readonly tensors: readonly GgufTensor[];
  close(this: void): void;
}

const FLOATS: Readonly<Record<string, DType | undefined>> = { F32: "float32", F16: "float16", BF16: "bfloat16" };
const SHARD = /^(.*)-(\d{5})-of-(\d{5})\.gguf$/;
/** Nothing states a header's length. This holds a vocabulary of 250,000 tokens with its merges. */
const USUAL_HEADER_BYTES = 2 ** 24;
const MAX_HEADER_BYTES = 2 ** 28;

const truncated = (what: string, size: number): ArgumentError =>
  new ArgumentError(`It is truncated: ${what} does not end within its ${showBytes(size)}. Fetch it again`);

/** The GGUF file to read: the one that was named, or the only one among files that lack `instead`. */
export function findGguf(
  { weights, names = [] }: Repository,
  given: string | undefined,
  instead: string,
): string | undefined {
  check(given === undefined || typeof given === "string", "gguf_file must be a file's name");
  const isGguf = (name: string): boolean => /\.gguf$/i.test(name);
  if (given ?? weights) return given ?? (isGguf(weights ?? "") ? weights : undefined);
  const found = names.includes(instead) ? [] : names.filter(isGguf);
  const firsts = found.filter((name) => Number(SHARD.exec(name)?.[2] ?? 1) === 1);
  check(firsts.length < 2, () => `There are several GGUF files: name one of ${firsts.join(", ")} as { gguf_file }`);
  return firsts[0];
}

async function readHeader(file: RangedFile): Promise<Header> {
  const start = await file.read(0, Math.min(file.size, 2048));
  if (!startsWith(start, "GGUF")) {
    const kind = isSafetensors(start)
      ? "a safetensors file"
      : describeForeign(start).replace(/^in none .*/, "of another kind");
    throw new ArgumentError(`It is not a GGUF file, but ${kind}`);
  }
  for (let length = USUAL_HEADER_BYTES; length <= MAX_HEADER_BYTES; length *= 4) {
    const bytes = await file.read(0, Math.min(file.size, length));
    try {
      return parseHeader(bytes);
    } catch (error) {
      if (!(error instanceof NeedsMore)) throw error;
      if (error.needed > file.size) throw truncated("its header", file.size);
    }
  }
  throw new ArgumentError(`It is damaged: its header is longer than ${showBytes(MAX_HEADER_BYTES)}`);
}

async function readPart(file: RangedFile): Promise<Pick<GgufFile, "metadata" | "tensors">> {
  const { metadata, entries, length: headerBytes } = await readHeader(file);
  let covered = headerBytes;
  const tensors = entries
    .toSorted((a, b) => a.offset - b.offset)
    .map(({ name, shape, kind, offset }): GgufTensor => {
      const type = FLOATS[kind] ?? BLOCK_TYPES[kind];
      const known = [...Object.keys(FLOATS), ...Object.keys(BLOCK_TYPES)].join(", ");
      check(type, `Its tensor ${name} has the type ${kind}. The types that can be read are ${known}`);
      const [length, bytes] = typeof type === "string" ? [1, ELEMENT_BYTES[type]] : [type.length, type.bytes];
      const rowLength = shape.slice(1).reduce((a, b) => a * b, 1);
      check(
        shape.length > 0 && !shape.includes(0) && rowLength % length === 0 && (length === 1 || shape.length === 2),
        `It is damaged: its tensor ${name} of type ${kind} has the shape [${shape.join(", ")}]`,
      );
      const [begin, rowBytes] = [offset, (rowLength / length) * bytes];
      // Tensors that overlap would let a small file fill the memory.
      check(begin >= covered, `It is damaged: its tensor ${name} overlaps another`);
      covered = begin + shape[0] * rowBytes;
      if (covered > file.size) throw truncated(`its tensor ${name}`, file.size);
      return { name, shape, type, read: (first, count) => file.read(begin + first * rowBytes, count * rowBytes) };
    });
  return { metadata, tensors };
}

function shardsOf(name: string): string[] {
  const [, prefix, , total] = SHARD.exec(name) ?? [];
  if (total === undefined) return [name];
  return Array.from(
    { length: Number(total) },
    (_, index) => `${prefix}-${String(index + 1).padStart(5, "0")}-of-${total}.gguf`,
  );
}

export async function openGguf(repository: Repository, name: string): Promise<GgufFile> {
  const opened: RangedFile[] = [];
  const parts: Awaited<ReturnType<typeof readPart>>[] = [];
  const close = (): void => opened.forEach((file) => file.pause?.());
  for (const shard of shardsOf(name)) {
    close();
    const file = await repository.open(shard);
    if (!file) throw missingFile(repository, shard);
    opened.push(file);
    try {
      parts.push(await readPart(file));
    } catch (cause) {
      close();
      if (!(cause instanceof ArgumentError)) throw cause;
      throw new ArgumentError(`${shard} in ${repository.label} cannot be read. ${cause.message}`, { cause });
    }
  }
  return { label: name, metadata: parts[0].metadata, tensors: parts.flatMap(({ tensors }) => tensors), close };
}
