/** Finds a model's weights among its files, and reads them as one state dict. */
import { ArgumentError, check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { Tensor } from "../../index.ts";
import { missingFile, readJson, type Repository, WEIGHTS_FILE } from "./repository.ts";

type State = Record<string, Tensor>;
/** Makes the tensors of a file. */
type Load = (bytes: Uint8Array<ArrayBuffer>) => unknown;

const WRAPPERS = ["state_dict", "model_state_dict", "model", "module"];
/** What DistributedDataParallel and torch.compile put before every name. */
const PREFIXES = /^(module\.)+|(?<=^|\.)_orig_mod\.(module\.)*/g;

function stateIn(file: string, content: unknown): State {
  check(isPlainObject(content), `${file} does not hold a state dict`);
  const holdsTensors = (value: unknown): boolean =>
    isPlainObject(value) && Object.values(value).some((entry) => entry instanceof Tensor);
  const others = holdsTensors(content) ? [] : Object.keys(content).filter((name) => holdsTensors(content[name]));
  const wrapper = WRAPPERS.find((name) => isPlainObject(content[name])) ?? (others.length === 1 ? others[0] : null);
  if (wrapper) return stateIn(file, content[wrapper]);
  check(
    holdsTensors(content),
    () =>
      `Its entries are ${Object.keys(content).slice(0, 8).join(", ") || "none"}, and it is not clear which holds the weights`,
  );
  const tensors = Object.entries(content).filter((entry): entry is [string, Tensor] => entry[1] instanceof Tensor);
  return Object.fromEntries(tensors.map(([name, tensor]) => [name.replace(PREFIXES, ""), tensor]));
}

async function readFile(repository: Repository, file: string, load: Load): Promise<State | null> {
  const bytes = await repository.read(file);
  try {
    return bytes && stateIn(file, load(bytes));
  } catch (cause) {
    if (!(cause instanceof ArgumentError)) throw cause;
    throw new ArgumentError(`${file} in ${repository.label} cannot be read. ${cause.message}`, { cause });
  }
}

async function readShards(repository: Repository, file: string, load: Load): Promise<State | null> {
  const index = await readJson(repository, file);
  if (!index) return null;
  check(isPlainObject(index.weight_map), `${file} has no weight_map`);
  const state: State = {};
  for (const shard of new Set(Object.values(index.weight_map))) {
    check(
      typeof shard === "string" && !/[/\\]/.test(shard),
      `${file} names ${String(shard)}, which is not a file beside it`,
    );
    const part = await readFile(repository, shard, load);
    if (!part) throw missingFile(repository, `${shard}, which ${file} names,`);
    Object.assign(state, part);
  }
  return state;
}

/** `stems` are the library's names for its safetensors and its pickled file. `variant` is a mark such as "fp16". */
export async function readWeights(
  repository: Repository,
  stems: readonly string[],
  variant: string | undefined,
  load: Load,
): Promise<State> {
  const mark = variant ? `.${variant}` : "";
  const standard = ["safetensors", "bin"].flatMap((kind, index) => [
    `${stems[index]}${mark}.${kind}`,
    `${stems[index]}.${kind}.index${mark}.json`,
  ]);
  const others = repository.names?.filter((name) => WEIGHTS_FILE.test(name)) ?? [];
  const unusual = variant ? [] : others.filter((name) => others.length === 1 || name === "model.safetensors");
  const candidates = repository.weights ? [repository.weights] : [...standard, ...unusual];
  for (const file of candidates) {
    const state = await (file.endsWith(".json") ? readShards : readFile)(repository, file, load);
    if (state) return state;
  }
  throw missingFile(repository, repository.weights ?? `${standard[0]} or ${standard[2]}`);
}
