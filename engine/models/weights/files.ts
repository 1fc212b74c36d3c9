/** Finds a model's weights among its files, and reads which tensors they hold. */
import { ArgumentError, check } from "../../core/errors.ts";
import { HOST_ARRAYS, type HostArray } from "../../core/host-array.ts";
import { denseLayout, isDense, range } from "../../core/layout.ts";
import { isPlainObject } from "../../core/tree.ts";
import type { RangedFile } from "../../protocol/ranged-file.ts";
import { checkSize, setOwn } from "../../torch/serialization/bytes.ts";
import { CHECKPOINT_KEY, decodeCheckpoint } from "../../torch/serialization/checkpoint.ts";
import { parseFile } from "../../torch/serialization/parse.ts";
import { endOfHeader, isSafetensors, readSafetensorsHeader } from "../../torch/serialization/safetensors.ts";
import {
  StoredStorage,
  StoredTensor,
  storageOf,
  type TorchStorage,
  widened,
} from "../../torch/serialization/stored-tensor.ts";
import { missingFile, readJson, type Repository, WEIGHTS_FILE } from "../hub/repository.ts";
import { type Checkpoint, rowLengthOf, type Stretch } from "./checkpoint.ts";
import { ZippedCheckpoint } from "./zipped.ts";

type ReadRows = (first: number, count: number) => Promise<HostArray>;

const WRAPPERS = ["state_dict", "model_state_dict", "model", "module"];
/** What DistributedDataParallel and torch.compile put before every name. */
const PREFIXES = /^(module\.)+|(?<=^|\.)_orig_mod\.(module\.)*/g;

function stateIn(file: string, content: unknown): [string, StoredTensor][] {
  check(isPlainObject(content), `${file} does not hold a state dict`);
  const holdsTensors = (value: unknown): boolean =>
    isPlainObject(value) && Object.values(value).some((entry) => entry instanceof StoredTensor);
  const others = holdsTensors(content) ? [] : Object.keys(content).filter((name) => holdsTensors(content[name]));
  const wrapper = WRAPPERS.find((name) => isPlainObject(content[name])) ?? (others.length === 1 ? others[0] : null);
  if (wrapper) return stateIn(file, content[wrapper]);
  check(
    holdsTensors(content),
    () =>
      `Its entries are ${Object.keys(content).slice(0, 8).join(", ") || "none"}, and it is not clear which holds the weights`,
  );
  return Object.entries(content).flatMap(([name, tensor]) =>
    tensor instanceof StoredTensor ? [[name.replace(PREFIXES, ""), tensor]] : [],
  );
}

const stretchOf = (name: string, { storage, layout }: StoredTensor, read: ReadRows): Stretch => ({
  tensors: { [name]: { dtype: storage.dtype, shape: layout.sizes } },
  read: async (first, count) => ({ [name]: await read(first, count) }),
});

async function inSafetensors(name: string, file: RangedFile, start: Uint8Array): Promise<Stretch[]> {
  const header = await file.read(0, Math.min(endOfHeader(start), file.size));
  const { entries, metadata } = readSafetensorsHeader(header, file.size);
  const places = new Map<StoredTensor, (typeof entries)[number]>();
  const tensors: Record<string, StoredTensor> = {};
  for (const entry of entries) {
    const count = entry.shape.reduce((a, b) => a * b, 1);
    const unread = new StoredStorage(widened(entry.type), count, new Uint8Array());
    setOwn(tensors, entry.name, new StoredTensor(unread, denseLayout(entry.shape)));
    places.set(tensors[entry.name], entry);
  }
  const structure = metadata[CHECKPOINT_KEY];
  return stateIn(name, typeof structure === "string" ? decodeCheckpoint(structure, tensors) : tensors)
    .map(([key, tensor]) => ({ ...(places.get(tensor) as (typeof entries)[number]), key, tensor }))
    .sort((a, b) => a.begin - b.begin)
    .map(({ key, tensor, type, shape, begin, end }) => {
      const rowBytes = (end - begin) / (shape[0] || 1);
      return stretchOf(key, tensor, async (first, count) =>
        storageOf(type, await file.read(begin + first * rowBytes, count * rowBytes)).elements(),
      );
    });
}

/** Rows of a tensor of a pickled file, which may be any view of its storage. */
function rowsInMemory({ storage, layout, isNegated }: StoredTensor, first: number, count: number): HostArray {
  const { sizes, strides, offset } = layout;
  const { dtype, bytes } = storage;
  const length = rowLengthOf({ dtype, shape: sizes });
  if (isDense(layout, range(sizes.length)) && !isNegated) {
    const width = bytes.length / (storage.count || 1);
    const start = (offset + first * length) * width;
    return new StoredStorage(dtype, count * length, bytes.subarray(start, start + count * length * width)).elements();
  }
  const [elements, rows] = [storage.elements(), new HOST_ARRAYS[dtype](count * length)];
  for (let index = 0; index < rows.length; index++) {
    let [place, rest] = [offset, first * length + index];
    for (let axis = sizes.length - 1; axis >= 0; rest = Math.floor(rest / sizes[axis--]))
      place += (rest % sizes[axis]) * strides[axis];
    const value = elements[place];
    rows[index] = !isNegated ? value : rows instanceof Uint16Array ? Number(value) ^ 0x8000 : -value;
  }
  return rows;
}

/** A larger storage is read a part at a time, where its tensor is dense. */
const WHOLE_STORAGE_BYTES = 2 ** 25;

function inZip(name: string, zipped: ZippedCheckpoint): Stretch[] {
  const read = async (tensor: StoredTensor, first: number, count: number): Promise<HostArray> => {
    const [storage, { layout }] = [tensor.storage as TorchStorage, tensor];
    const isPlain =
      isDense(layout, range(layout.sizes.length)) && !tensor.isNegated && storage.stated === storage.dtype;
    if (!isPlain || storage.byteCount <= WHOLE_STORAGE_BYTES) {
      await zipped.hold(storage);
      return rowsInMemory(tensor, first, count);
    }
    const [width, length] = [
      storage.byteCount / storage.count,
      rowLengthOf({ dtype: storage.dtype, shape: layout.sizes }),
    ];
    const bytes = await zipped.part(storage, (layout.offset + first * length) * width, count * length * width);
    return storageOf(storage.dtype, bytes).elements();
  };
  return stateIn(name, zipped.content)
    .sort(([, a], [, b]) => zipped.placeOf(a.storage) - zipped.placeOf(b.storage))
    .map(([key, tensor]) => stretchOf(key, tensor, (first, count) => read(tensor, first, count)));
}

async function inFile(repository: Repository, name: string, opened: RangedFile[]): Promise<Stretch[] | null> {
  const file = await repository.open(name);
  if (!file) return null;
  opened.push(file);
  const named = (cause: unknown): never => {
    if (!(cause instanceof ArgumentError)) throw cause;
    throw new ArgumentError(`${name} in ${repository.label} cannot be read. ${cause.message}`, { cause });
  };
  try {
    const start = await file.read(0, Math.min(file.size, 16));
    if (isSafetensors(start)) return await inSafetensors(name, file, start);
    const zipped = await ZippedCheckpoint.open(file, start);
    if (zipped)
      return inZip(name, zipped).map(({ tensors, read }) => ({
        tensors,
        read: (...rows) => read(...rows).catch(named),
      }));
    checkSize("it", file.size);
    return stateIn(name, parseFile(await file.read(0, file.size), true)).map(([key, tensor]) =>
      stretchOf(key, tensor, (first, count) => Promise.resolve(rowsInMemory(tensor, first, count))),
    );
  } catch (cause) {
    return named(cause);
  }
}

async function inShards(repository: Repository, name: string, opened: RangedFile[]): Promise<Stretch[] | null> {
  const index = await readJson(repository, name);
  if (!index) return null;
  check(isPlainObject(index.weight_map), `${name} has no weight_map`);
  const stretches: Stretch[] = [];
  for (const shard of new Set(Object.values(index.weight_map))) {
    check(
      typeof shard === "string" && !/[/\\]/.test(shard),
      `${name} names ${String(shard)}, which is not a file beside it`,
    );
    const part = await inFile(repository, shard, opened);
    if (!part) throw missingFile(repository, `${shard}, which ${name} names,`);
    const own = opened[opened.length - 1];
    own.pause?.();
    // Only one shard at a time holds a connection and a block.
    const readAlone = (stretch: Stretch, first: number, count: number): ReturnType<Stretch["read"]> => {
      for (const other of opened) if (other !== own) other.pause?.();
      return stretch.read(first, count);
    };
    stretches.push(...part.map((stretch) => ({ ...stretch, read: readAlone.bind(null, stretch) })));
  }
  return stretches;
}

/** `stems` are the library's names for its safetensors and its pickled file. `variant` is a mark such as "fp16". */
export async function openWeights(
  repository: Repository,
  stems: readonly string[],
  variant?: string,
): Promise<Checkpoint> {
  const mark = variant ? `.${variant}` : "";
  const standard = ["safetensors", "bin"].flatMap((kind, index) => [
    `${stems[index]}${mark}.${kind}`,
    `${stems[index]}.${kind}.index${mark}.json`,
  ]);
  const others = repository.names?.filter((name) => WEIGHTS_FILE.test(name)) ?? [];
  const unusual = variant ? [] : others.filter((name) => others.length === 1 || name === "model.safetensors");
  const opened: RangedFile[] = [];
  const close = (): void => opened.forEach((file) => file.pause?.());
  try {
    for (const name of repository.weights ? [repository.weights] : [...standard, ...unusual]) {
      const stretches = await (name.endsWith(".json") ? inShards : inFile)(repository, name, opened);
      if (stretches) return { stretches, close };
    }
  } catch (error) {
    close();
    throw error;
  }
  throw missingFile(repository, repository.weights ?? `${standard[0]} or ${standard[2]}`);
}
