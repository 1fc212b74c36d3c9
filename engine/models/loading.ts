/** `from_pretrained` and `save_pretrained`. */
import { type DType, isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import type { nn, Tensor } from "../index.ts";
import { skippingInit } from "../torch/nn/skip-init.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { asUserCode, isBuiltIn, type RunStep, withSteps } from "../torch/tensor/scope.ts";
import { adaptKeys, type PublishedKeys, tiedNames, withoutHolder } from "./checkpoint-keys.ts";
import { namesTokens } from "./config.ts";
import { loadedSettings, savedSettings } from "./generation-config.ts";
import type { DownloadOptions, ModelSource } from "./hub/options.ts";
import { type Json, missingFile, openRepository, readJson, writeFiles } from "./hub/repository.ts";
import { readWeights } from "./hub/weights.ts";
import * as torch from "../index.ts";

export interface FromPretrainedOptions extends DownloadOptions {
  /** Settings that replace those of config.json. With these, the file may be absent. */
  readonly config?: Json;
  /** The default device unless given. */
  readonly device?: torch.device;
  /** float32 unless given, whatever the checkpoint holds. "auto" keeps the checkpoint's. */
  readonly dtype?: DType | "auto";
  /** Reads model.fp16.safetensors for "fp16". */
  readonly variant?: string;
  /** False lets the checkpoint lack weights, which then stay as initialised, and have others. */
  readonly strict?: boolean;
  /** Leaves weights of another shape as initialised, as for a head with other labels. */
  readonly ignore_mismatched_sizes?: boolean;
}

const OWN_OPTIONS = ["config", "device", "dtype", "variant", "strict", "ignore_mismatched_sizes"];

type Model = nn.Module & { readonly config: Json; generation_config?: Json };
type State = Record<string, Tensor>;
export type ModelClass<M> = (new (config: never) => M) & {
  readonly published_keys: PublishedKeys;
  readonly kept_in_float32?: RegExp;
};
export type SavedFiles = Record<string, Uint8Array<ArrayBuffer>>;

/** diffusers marks its configs with `_class_name`. */
const stemsOf = (config: Json): string[] =>
  "_class_name" in config ? ["diffusion_pytorch_model", "diffusion_pytorch_model"] : ["model", "pytorch_model"];

/** As in transformers, a checkpoint that holds two different values for a tied weight unties it. */
async function untieDiffering(model: Model, state: State, step: RunStep): Promise<void> {
  const ownerOf = (name: string): nn.Module => model.get_submodule(name.slice(0, name.lastIndexOf(".")));
  for (const [first, ...others] of tiedNames(model)) {
    for (const name of others) {
      if (state[name] === state[first] || (await state[name].equal(state[first]))) continue;
      check(
        ownerOf(name) !== ownerOf(first),
        `The checkpoint's ${name} and ${first} differ, but the model shares them`,
      );
      const field = name.slice(name.lastIndexOf(".") + 1);
      ownerOf(name).register_parameter(
        field,
        step(() => new torch.nn.Parameter(model.get_parameter(name).detach().clone())),
      );
      if (field === "weight") model.config.tie_word_embeddings = false;
    }
  }
}

async function load<M extends Model>(
  Class: ModelClass<M>,
  source: ModelSource,
  options: FromPretrainedOptions,
  step: RunStep,
): Promise<M> {
  const { strict = true, ignore_mismatched_sizes: lenient = false, dtype = "float32" } = options;
  const repository = openRepository(source, options, OWN_OPTIONS);
  const device = torch.device(options.device ?? torch.get_default_device());
  const stored = await readJson(repository, "config.json");
  if (!stored && !options.config) throw missingFile(repository, "config.json");
  const config = {
    ...stored,
    ...(options.config?.num_labels !== undefined && { id2label: null, label2id: null }),
    ...options.config,
  };
  // The model comes first, so that a setting which it refuses costs no download.
  const construct = (): M => torch.device(device, () => new Class(config as never));
  const create = (): M => (isBuiltIn(Class) ? construct() : asUserCode(null, construct));
  const model = step(() => (strict && !lenient ? skippingInit(create) : create()));
  try {
    if (model.generation_config) {
      const file = await readJson(repository, "generation_config.json");
      model.generation_config = loadedSettings(config, file);
    }
    const read = await readWeights(repository, stemsOf(model.config), options.variant, (bytes) =>
      step(() => torch.load(bytes, { map_location: device, weights_only: false })),
    );
    const state = step(() => ({ ...adaptKeys(model, withoutHolder(model, read), Class.published_keys) }));
    const own = step(() => model.state_dict());
    check(
      model.named_parameters().some(([name]) => name in state),
      () =>
        `The checkpoint has none of ${Class.name}'s weights, such as ${Object.keys(own)[0]}. It starts with ${Object.keys(read)[0]}`,
    );
    // In the model's order, since a file may begin with the weights that were kept in float32.
    const storedTypes = Object.keys(own).flatMap((name) => state[name]?.dtype ?? []);
    const wanted = dtype === "auto" ? storedTypes.find(isFloat) : dtype;
    if (wanted) model.to(wanted);
    if (wanted === "float16")
      for (const [name, module] of model.named_modules()) if (Class.kept_in_float32?.test(name)) module.to("float32");
    await untieDiffering(model, state, step);
    for (const [name, tensor] of Object.entries(state))
      if (lenient && name in own && tensor.shape.join() !== own[name].shape.join()) state[name] = own[name];
    step(() => model.load_state_dict(state, strict));
    return model.eval();
  } catch (error) {
    for (const tensor of [...model.parameters(), ...model.buffers()]) tensor.dispose();
    throw error;
  }
}

export const fromPretrained = <M extends Model>(
  Class: ModelClass<M>,
  source: ModelSource,
  options: FromPretrainedOptions,
): Promise<M> => handOut(withSteps({}, (step) => load(Class, source, options, step)));

/** transformers refuses 1 where it expects 1.0, and JavaScript writes both as 1. */
const WHOLE_FLOATS =
  /^( *"\w*(?:factor|range|std|eps|epsilon|drop|dropout|prob|theta|temperature|penalty|(?:top|min|typical)_p|cutoff)": \d+)(,?)$/gm;

function json(value: Json): Uint8Array<ArrayBuffer> {
  // A bias is a float too, and may be infinite, which Python writes bare.
  const float = (bias: number): string =>
    `float:${Number.isInteger(bias) && Math.abs(bias) < 1e21 ? `${bias}.0` : bias}`;
  const biases = (value.sequence_bias as [number[], number][] | null)?.map(([tokens, bias]) => [tokens, float(bias)]);
  const text = JSON.stringify({ ...value, sequence_bias: biases }, null, 2).replace(/"float:([-+.\w]+)"/g, "$1");
  return new TextEncoder().encode(`${text.replace(WHOLE_FLOATS, "$1.0$2")}\n`);
}

export function savePretrained(model: Model, folder: string | undefined): Promise<SavedFiles> {
  const repeated = new Set(tiedNames(model).flatMap((names) => names.slice(1)));
  const state = Object.entries(model.state_dict({ keep_vars: true })).filter(([name]) => !repeated.has(name));
  // Null means "work it out" here, and the libraries refuse it for some of these settings.
  const settings = Object.entries(model.config).filter(([name, value]) => value !== null || namesTokens(name));
  const about = "model_type" in model.config && {
    architectures: [model.constructor.name],
    dtype: model.parameters()[0].dtype,
  };
  const files: SavedFiles = {
    "config.json": json({ ...Object.fromEntries(settings), torch_dtype: undefined, ...about }),
  };
  const generation = model.generation_config && savedSettings(model.config, model.generation_config);
  if (generation) files["generation_config.json"] = json(generation);
  return handOut(
    torch
      .scope(() => torch.save(Object.fromEntries(state.map(([name, tensor]) => [name, tensor.detach()]))))
      .then(async (weights) => {
        files[`${stemsOf(model.config)[0]}.safetensors`] = weights;
        if (folder !== undefined) await writeFiles(folder, files);
        return files;
      }),
  );
}
