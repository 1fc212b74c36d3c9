/** `save_pretrained`. */
import type { nn, Tensor } from "../index.ts";
import { DynamicQuantizedLinear } from "../torch/quantization/modules.ts";
import { joinBytes } from "../torch/serialization/bytes.ts";
import { type TensorToWrite, writeSafetensors } from "../torch/serialization/safetensors.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { readElements } from "../torch/tensor/reads.ts";
import { isHead } from "./checkpoint-keys.ts";
import { namesTokens } from "./config.ts";
import { savedSettings } from "./generation-config.ts";
import { type Json, writeFiles } from "./hub/repository.ts";
import { SplitLayer } from "./weights/split.ts";

type Bytes = Uint8Array<ArrayBuffer>;
type Model = nn.Module & { readonly config: Json; generation_config?: Json };
export type SavedFiles = Record<string, Bytes>;

/** What the config of a quantized model says of its weights' layout. */
export const QUANTIZATION_FORMAT = { quant_method: "brazier", version: 1 };
/** A shard is one array, and the playground keeps no larger file from a script. */
const SHARD_BYTES = 1000 * 2 ** 20;

/** diffusers marks its configs with `_class_name`. */
export const stemsOf = (config: Json): string[] =>
  "_class_name" in config ? ["diffusion_pytorch_model", "diffusion_pytorch_model"] : ["model", "pytorch_model"];

/** transformers refuses 1 where it expects 1.0, and JavaScript writes both as 1. */
const WHOLE_FLOATS =
  /^( *"\w*(?:factor|range|std|eps|epsilon|drop|dropout|prob|theta|temperature|penalty|(?:top|min|typical)_p|cutoff)": \d+)(,?)$/gm;

export function jsonFile(value: Json): Uint8Array<ArrayBuffer> {
  // A bias is a float too, and may be infinite, which Python writes bare.
  const float = (bias: number): string =>
    `float:${Number.isInteger(bias) && Math.abs(bias) < 1e21 ? `${bias}.0` : bias}`;
  const biases = (value.sequence_bias as [number[], number][] | null)?.map(([tokens, bias]) => [tokens, float(bias)]);
  const text = JSON.stringify({ ...value, sequence_bias: biases }, null, 2).replace(/"float:([-+.\w]+)"/g, "$1");
  return new TextEncoder().encode(`${text.replace(WHOLE_FLOATS, "$1.0$2")}\n`);
}

/** Each tensor once, under the name that checkpoints use. That of a split layer is the list of its runs of rows. */
function tensorsToSave(model: Model): Map<string, Tensor[]> {
  const state = Object.entries(model.state_dict({ keep_vars: true }));
  const firstNames = new Map<Tensor, string>();
  for (const [name, tensor] of state.toSorted(([a], [b]) => Number(isHead(a)) - Number(isHead(b))))
    if (!firstNames.has(tensor)) firstNames.set(tensor, name);
  const splits = model.named_modules().flatMap(([name, module]) => (module instanceof SplitLayer ? [`${name}.`] : []));
  const tensors = new Map<string, Tensor[]>();
  for (const [name, tensor] of state) {
    if (firstNames.get(tensor) !== name) continue;
    const key = splits.some((prefix) => name.startsWith(prefix)) ? name.replace(/\.parts\.\d+(?=\.\w+$)/, "") : name;
    tensors.set(key, [...(tensors.get(key) ?? []), tensor]);
  }
  return tensors;
}

/** All reads start at once, so that the files hold the weights as they are at the time of the call. */
async function weightFiles(stem: string, tensors: ReadonlyMap<string, Tensor[]>): Promise<SavedFiles> {
  const asBytes = (view: ArrayBufferView): Uint8Array => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
  const reads = [...tensors].map(async ([name, runs]): Promise<TensorToWrite> => {
    const { dtype, shape } = runs[0];
    const parts = await Promise.all(runs.map((run) => readElements(run, "a tensor was saved", asBytes)));
    if (runs.length === 1) return { name, dtype, shape, bytes: parts[0] };
    const rows = runs.reduce((sum, run) => sum + run.size(0), 0);
    return { name, dtype, shape: shape.with(0, rows), bytes: joinBytes(parts) };
  });
  const shards: TensorToWrite[][] = [];
  let [room, total_size] = [0, 0];
  for (const tensor of await Promise.all(reads)) {
    if (tensor.bytes.length > room || shards.length === 0) room = (shards.push([]), SHARD_BYTES);
    shards[shards.length - 1].push(tensor);
    room -= tensor.bytes.length;
    total_size += tensor.bytes.length;
  }
  const fileOf = (shard: TensorToWrite[]): Bytes => writeSafetensors(shard, { format: "pt" });
  if (shards.length === 1) return { [`${stem}.safetensors`]: fileOf(shards[0]) };
  const numbered = (number: number): string => String(number).padStart(5, "0");
  const names = shards.map((_, index) => `${stem}-${numbered(index + 1)}-of-${numbered(shards.length)}.safetensors`);
  const weight_map = Object.fromEntries(
    shards.flatMap((shard, index) => shard.map(({ name }) => [name, names[index]])),
  );
  return {
    ...Object.fromEntries(shards.map((shard, index) => [names[index], fileOf(shard)])),
    [`${stem}.safetensors.index.json`]: jsonFile({ metadata: { total_size }, weight_map }),
  };
}

export function savePretrained(model: Model, folder: string | undefined): Promise<SavedFiles> {
  const tensors = tensorsToSave(model);
  // Null means "work it out" here, and the libraries refuse it for some of these settings.
  const settings = Object.entries(model.config).filter(([name, value]) => value !== null || namesTokens(name));
  const about = "model_type" in model.config && {
    architectures: [model.constructor.name],
    dtype: model.parameters()[0].dtype,
  };
  const dynamic_layers = model
    .named_modules()
    .flatMap(([name, x]) => (x instanceof DynamicQuantizedLinear ? [name] : []));
  const isQuantized = [...tensors.keys()].some((name) => name.endsWith(".qweight"));
  const quantization_config = isQuantized ? { ...QUANTIZATION_FORMAT, dynamic_layers } : undefined;
  const files: SavedFiles = {
    "config.json": jsonFile({ ...Object.fromEntries(settings), torch_dtype: undefined, ...about, quantization_config }),
  };
  const generation = model.generation_config && savedSettings(model.config, model.generation_config);
  if (generation) files["generation_config.json"] = jsonFile(generation);
  return handOut(
    weightFiles(stemsOf(model.config)[0], tensors).then(async (weights) => {
      Object.assign(files, weights);
      if (folder !== undefined) await writeFiles(folder, files);
      return files;
    }),
  );
}
