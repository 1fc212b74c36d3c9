/** `from_pretrained`: builds a model with no memory for its weights, and streams a checkpoint into it. */
import { type DType, isDType, isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { isPlainObject } from "../core/tree.ts";
import type { nn } from "../index.ts";
import { checkState } from "../torch/nn/state-dict.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { asUserCode, isBuiltIn, type RunStep, withSteps } from "../torch/tensor/scope.ts";
import type { PublishedKeys } from "./checkpoint-keys.ts";
import { check_setting } from "./config.ts";
import { loadedSettings } from "./generation-config.ts";
import { findGguf, openGguf } from "./gguf/file.ts";
import { modelIn } from "./gguf/model.ts";
import type { DownloadOptions, ModelSource } from "./hub/options.ts";
import { type Json, missingFile, openRepository, readJson, type Repository } from "./hub/repository.ts";
import { QUANTIZATION_FORMAT, stemsOf } from "./saving.ts";
import type { Checkpoint } from "./weights/checkpoint.ts";
import { constructHollow, freeModel, withInitialValues } from "./weights/construct.ts";
import { differingTies, entriesFor, type Entry } from "./weights/entries.ts";
import { openWeights } from "./weights/files.ts";
import type { Quantization } from "./weights/layers.ts";
import { checkRoom, fill, placementsOf, type Wishes } from "./weights/placement.ts";
import * as torch from "../index.ts";

export interface FromPretrainedOptions extends DownloadOptions {
  /** Settings that replace those of config.json. With these, the file may be absent. */
  readonly config?: Json;
  /** The default device unless given. */
  readonly device?: torch.device;
  /** float32 unless given, whatever the checkpoint holds. "auto" keeps the checkpoint's. Quantized weights stay as they are. */
  readonly dtype?: DType | "auto";
  /** A GGUF file among the source's, which then gives the config too. */
  readonly gguf_file?: string;
  /** Quantizes the float matrices as they arrive. */
  readonly quantization?: Quantization | null;
  /** Reads model.fp16.safetensors for "fp16". */
  readonly variant?: string;
  /** False lets the checkpoint lack weights, which then stay as initialised, and have others. */
  readonly strict?: boolean;
  /** Leaves weights of another shape as initialised, as for a head with other labels. */
  readonly ignore_mismatched_sizes?: boolean;
}

export const LOADING_OPTIONS = [
  "config",
  "device",
  "dtype",
  "gguf_file",
  "quantization",
  "variant",
  "strict",
  "ignore_mismatched_sizes",
];

type Model = nn.Module & { readonly config: Json; generation_config?: Json; name_or_path: string };
export type ModelClass<M> = (new (config: never) => M) & {
  readonly published_keys: PublishedKeys;
  readonly kept_in_float32?: RegExp;
};

interface Description {
  readonly config: Json;
  /** Where the config came with the weights. */
  readonly checkpoint?: Checkpoint;
}

export async function describeModel(repository: Repository, options: FromPretrainedOptions): Promise<Description> {
  const name = findGguf(repository, options.gguf_file, "config.json");
  const packed = name === undefined ? undefined : await modelIn(await openGguf(repository, name));
  const stored = packed?.config ?? (await readJson(repository, "config.json"));
  if (!stored && !options.config) throw missingFile(repository, "config.json");
  const config = {
    ...stored,
    ...(options.config?.num_labels !== undefined && { id2label: null, label2id: null }),
    ...options.config,
  };
  return { config, checkpoint: packed?.checkpoint };
}

/** The layers of a saved quantized model whose input is quantized too. */
function dynamicLayers({ quantization_config: given }: Json): string[] {
  if (!isPlainObject(given)) return [];
  check(
    given.quant_method === QUANTIZATION_FORMAT.quant_method,
    `The checkpoint is quantized with ${String(given.quant_method ?? "bitsandbytes")}, which cannot be read. Load its GGUF file, or the float model with { quantization: "int4" }`,
  );
  check(
    given.version === QUANTIZATION_FORMAT.version,
    `The quantized weights have format version ${String(given.version)}, and this release reads version ${QUANTIZATION_FORMAT.version}. Update Brazier`,
  );
  return Array.isArray(given.dynamic_layers) ? given.dynamic_layers.map(String) : [];
}

/** Leaves the entries that will be loaded, or throws as `load_state_dict` would. */
function reconcile(
  model: Model,
  entries: Map<string, Entry>,
  keys: PublishedKeys,
  options: FromPretrainedOptions,
): void {
  const { strict = true, ignore_mismatched_sizes: lenient = false } = options;
  const own = model.state_dict({ keep_vars: true });
  const shapes = new Map([...entries].map(([name, { weight }]) => [name, weight?.shape ?? own[name]?.shape ?? []]));
  for (const [name, { shape }] of Object.entries(own)) {
    const isNew = shapes.has(name) ? lenient && shapes.get(name)?.join() !== shape.join() : keys.optional?.test(name);
    if (!isNew) continue;
    shapes.set(name, shape);
    entries.delete(name);
  }
  const fresh = [...shapes.keys()].filter((name) => !entries.has(name) && keys.optional?.test(name));
  const standIns = [...shapes].map(([name, shape]) => [name, torch.empty(shape, { device: "meta" })] as const);
  checkState(model.constructor.name, new Map(Object.entries(own)), new Map(standIns), { strict, assign: true });
  if (fresh.length > 0 && !lenient)
    console.warn(
      `${model.constructor.name}: ${fresh.join(", ")} are not in the checkpoint, and are newly initialised.`,
    );
}

function convert(model: Model, dtype: DType | undefined, spared: RegExp | undefined): void {
  if (dtype) model.to(dtype);
  for (const [name, module] of model.named_modules()) if (spared?.test(name)) module.to("float32");
}

/** As in transformers, a checkpoint that holds two different values for a tied weight unties it. */
function untie(model: Model, name: string): void {
  const dot = name.lastIndexOf(".");
  const blank = torch.empty_like(model.get_parameter(name), { device: "meta" });
  model.get_submodule(name.slice(0, dot)).register_parameter(name.slice(dot + 1), new torch.nn.Parameter(blank));
  if (name.endsWith(".weight")) model.config.tie_word_embeddings = false;
}

async function load<M extends Model>(
  classFor: (config: Json) => ModelClass<M>,
  source: ModelSource,
  options: FromPretrainedOptions,
  step: RunStep,
): Promise<M> {
  const { dtype = "float32", quantization = null, signal } = options;
  const repository = openRepository(source, options, LOADING_OPTIONS);
  const device = torch.device(options.device ?? torch.get_default_device());
  check(
    dtype === "auto" || (isDType(dtype) && isFloat(dtype)),
    `dtype must be a floating point dtype or "auto", not ${dtype}`,
  );
  check_setting("quantization", quantization, [null, "int8", "int4"]);
  const { config, checkpoint: described } = await describeModel(repository, options);
  let [checkpoint, model]: [Checkpoint?, M?] = [described];
  try {
    const [Class, dynamic] = [classFor(config), dynamicLayers(config)];
    const construct = (): M => torch.device(device, () => new Class(config as never));
    const create = (): M => (isBuiltIn(Class) ? construct() : asUserCode(null, construct));
    const wishesFor = (wanted?: DType): Wishes => ({
      device,
      quantization,
      dynamic,
      spared: wanted === "float16" ? Class.kept_in_float32 : undefined,
    });
    // The model comes first, so that a setting which it refuses, or a size that cannot fit, costs no download.
    const hollow = step(() => constructHollow(create));
    const blank = (model = hollow.model);
    const isSizeKnown = dtype !== "auto" && !checkpoint && !config.quantization_config;
    if (isSizeKnown) {
      step(() => convert(blank, dtype, wishesFor(dtype).spared));
      await checkRoom(Class.name, placementsOf(blank, null, wishesFor(dtype)), wishesFor(dtype), step);
    }
    const generation =
      blank.generation_config && !checkpoint ? await readJson(repository, "generation_config.json") : null;
    const opened = (checkpoint ??= await openWeights(repository, stemsOf(blank.config), options.variant));
    const entries = step(() => entriesFor(blank, opened, Class.published_keys));
    step(() => reconcile(blank, entries, Class.published_keys, options));
    const differing = await differingTies(blank, entries);

    const built = (model = step(() => withInitialValues(hollow, create, new Set(entries.keys()))));
    // In the model's order, since a file may begin with the weights that were kept in float32.
    const storedTypes = Object.keys(built.state_dict({ keep_vars: true })).flatMap(
      (name) => entries.get(name)?.weight?.dtype ?? [],
    );
    const wanted = dtype === "auto" ? storedTypes.find(isFloat) : dtype;
    const wishes = wishesFor(wanted);
    step(() => {
      for (const name of differing) untie(built, name);
      convert(built, wanted, wishes.spared);
    });
    const placements = placementsOf(built, entries, wishes);
    if (!isSizeKnown) await checkRoom(Class.name, placements, wishes, step);
    if (device !== "meta") await fill(built, opened, placements, { ...wishes, signal }, step);
    if (built.generation_config) built.generation_config = loadedSettings(config, generation);
    if (typeof source === "string" || source instanceof URL) built.name_or_path = String(source);
    return built.eval();
  } catch (error) {
    if (model) freeModel(model);
    throw error;
  } finally {
    checkpoint?.close();
  }
}

/** `classFor` chooses the class from the config. */
export const fromPretrained = <M extends Model>(
  classFor: (config: Json) => ModelClass<M>,
  source: ModelSource,
  options: FromPretrainedOptions,
): Promise<M> => handOut(withSteps({}, (step) => load(classFor, source, options, step)));
