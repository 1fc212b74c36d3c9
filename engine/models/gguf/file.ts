/** Reads a GGUF file's header, and checks it against the file. */
import { GGMLQuantizationType, gguf, parseGgufShardFilename } from "@huggingface/gguf";
import { type DType, ELEMENT_BYTES } from "../../core/dtype.ts";
import { ArgumentError, BrazierError, check } from "../../core/errors.ts";
import type { RangedFile } from "../../protocol/ranged-file.ts";
import { showBytes, startsWith } from "../../torch/serialization/bytes.ts";
import { describeForeign } from "../../torch/serialization/foreign.ts";
import { isSafetensors } from "../../torch/serialization/safetensors.ts";
import { missingFile, type Repository } from "../hub/repository.ts";
import { BLOCK_TYPES, type BlockType } from "./blocks.ts";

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
const MAX_ENTRIES = 2 ** 16;
/** The parser asks for more when it is this near to the end of what it has, and takes zeros for what is not there. */
const READ_AHEAD = 500_000;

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
  const firsts = found.filter((name) => Number(parseGgufShardFilename(name)?.shard ?? 1) === 1);
  check(firsts.length < 2, () => `There are several GGUF files: name one of ${firsts.join(", ")} as { gguf_file }`);
  return firsts[0];
}

async function parseHeader(file: RangedFile): ReturnType<typeof gguf> {
  const start = await file.read(0, Math.min(file.size, 2048));
  if (!startsWith(start, "GGUF")) {
    const kind = isSafetensors(start)
      ? "a safetensors file"
      : describeForeign(start).replace(/^in none .*/, "of another kind");
    throw new ArgumentError(`It is not a GGUF file, but ${kind}`);
  }
  if (start.length < 24) throw truncated("its header", file.size);
  const view = new DataView(start.buffer, start.byteOffset);
  const version = view.getUint32(4, true);
  check(version === 2 || version === 3, `It has version ${version}, and only little-endian versions 2 and 3 are read`);
  check(
    [8, 16].every((at) => view.getBigUint64(at, true) <= MAX_ENTRIES),
    "It is damaged: it lists too many entries",
  );
  // The parser reads by HTTP ranges alone, which are answered from the file. The address is never visited.
  const fetch: typeof globalThis.fetch = async (_, init) => {
    const [first, last] = (new Headers(init?.headers).get("range")?.match(/\d+/g) ?? []).map(Number);
    if (first > file.size + READ_AHEAD) throw truncated("its header", file.size);
    return new Response(first < file.size ? await file.read(first, Math.min(last + 1, file.size) - first) : null);
  };
  try {
    return await gguf("https://file.invalid/", { fetch });
  } catch (cause) {
    if (cause instanceof BrazierError || cause instanceof DOMException) throw cause;
    throw new ArgumentError(`It is damaged: ${(cause as Error).message}`, { cause });
  }
}

async function readPart(file: RangedFile): Promise<Pick<GgufFile, "metadata" | "tensors">> {
  const { metadata, tensorInfos, tensorDataOffset, tensorInfoByteRange } = await parseHeader(file);
  if (tensorInfoByteRange[1] > file.size) throw truncated("its header", file.size);
  let covered = tensorInfoByteRange[1];
  const tensors = tensorInfos
    .toSorted((a, b) => Number(a.offset - b.offset))
    .map(({ name, dtype, offset, ...info }): GgufTensor => {
      const shape = info.shape.map(Number).reverse();
      const kind = GGMLQuantizationType[dtype] ?? `number ${dtype}`;
      const type = FLOATS[kind] ?? BLOCK_TYPES[kind];
      const known = [...Object.keys(FLOATS), ...Object.keys(BLOCK_TYPES)].join(", ");
      check(type, `Its tensor ${name} has the type ${kind}. The types that can be read are ${known}`);
      const [length, bytes] = typeof type === "string" ? [1, ELEMENT_BYTES[type]] : [type.length, type.bytes];
      const rowLength = shape.slice(1).reduce((a, b) => a * b, 1);
      check(
        shape.length > 0 && !shape.includes(0) && rowLength % length === 0 && (length === 1 || shape.length === 2),
        `It is damaged: its tensor ${name} of type ${kind} has the shape [${shape.join(", ")}]`,
      );
      const [begin, rowBytes] = [Number(tensorDataOffset + offset), (rowLength / length) * bytes];
      // Tensors that overlap would let a small file fill the memory.
      check(begin >= covered, `It is damaged: its tensor ${name} overlaps another`);
      covered = begin + shape[0] * rowBytes;
      if (covered > file.size) throw truncated(`its tensor ${name}`, file.size);
      return { name, shape, type, read: (first, count) => file.read(begin + first * rowBytes, count * rowBytes) };
    });
  return { metadata: metadata as unknown as GgufFile["metadata"], tensors };
}

function shardsOf(name: string): string[] {
  const { prefix, total } = parseGgufShardFilename(name) ?? {};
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
