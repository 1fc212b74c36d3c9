/** LoRA, with peft's names and files: frozen layers learn through a product of two thin matrices beside them. */
import { check } from "../core/errors.ts";
import { isPlainObject } from "../core/tree.ts";
import * as torch from "../index.ts";
import { nn, type Tensor } from "../index.ts";
import { isTransposedLinear } from "../torch/nn/linear.ts";
import { checkModule } from "../torch/nn/module.ts";
import { skippingInit } from "../torch/nn/skip-init.ts";
import { loadState } from "../torch/nn/state-dict.ts";
import { swapInPlace } from "../torch/quantization/swap.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { builtIn, withSteps } from "../torch/tensor/scope.ts";
import { isHead } from "./checkpoint-keys.ts";
import { check_setting } from "./config.ts";
import type { GenerativeModel } from "./generative.ts";
import type { DownloadOptions, ModelSource } from "./hub/options.ts";
import { type Json, missingFile, openRepository, readJson, writeFiles } from "./hub/repository.ts";
import { jsonFile, type SavedFiles } from "./saving.ts";

export interface LoraConfig {
  /** The rank: 8 unless given. */
  r?: number;
  /** The adapter's result is multiplied by `lora_alpha / r`: 8 unless given. */
  lora_alpha?: number;
  /** The last parts of the layers' names, a pattern for their whole names, or "all-linear". peft's choice unless given. */
  target_modules?: readonly string[] | string | null;
  lora_dropout?: number;
  /** Divides by the root of `r` instead. */
  use_rslora?: boolean;
  /** Modules that are trained whole, and saved with the adapter. */
  modules_to_save?: readonly string[] | null;
  /** With "SEQ_CLS", "TOKEN_CLS" or "QUESTION_ANS", the head is among the `modules_to_save`. */
  task_type?: string | null;
  bias?: "none";
  /** Has no effect: each layer's orientation is known. */
  fan_in_fan_out?: boolean;
}

const DEFAULTS: Required<LoraConfig> = {
  r: 8,
  lora_alpha: 8,
  target_modules: null,
  lora_dropout: 0,
  use_rslora: false,
  modules_to_save: null,
  task_type: null,
  bias: "none",
  fan_in_fan_out: false,
};
/** Settings of an adapter_config.json that would change what it computes, or which layers it has. */
const NOT_IMPLEMENTED =
  /^(use_dora|use_qalora|lora_bias|(rank|alpha)_pattern|layers_to_transform|layer_replication|exclude_modules|target_parameters|trainable_token_indices|alora_invocation_tokens)$/;
const USUAL_TARGETS: readonly (readonly [types: RegExp, targets: string[]])[] = [
  [/^(llama|mistral|qwen[23]|gemma3_text|smollm3|whisper|vit)$/, ["q_proj", "v_proj"]],
  [/^(bert|roberta|xlm-roberta|camembert)$/, ["query", "value"]],
  [/^distilbert$/, ["q_lin", "v_lin"]],
  [/^gpt2$/, ["c_attn"]],
  [/^phi3$/, ["qkv_proj"]],
  [/^m?t5$/, ["q", "v"]],
];
const TASK_HEADS: Readonly<Record<string, string[] | undefined>> = {
  SEQ_CLS: ["classifier", "score"],
  TOKEN_CLS: ["classifier", "score"],
  QUESTION_ANS: ["qa_outputs"],
};

/** Of any kind of linear layer: plain, transposed, quantized or split. */
function featuresOf(layer: nn.Module): [inputs: number, outputs: number] | undefined {
  if (isTransposedLinear(layer)) return [layer.weight.size(0), layer.weight.size(1)];
  const { in_features: inputs, out_features: outputs } = layer as { in_features?: number; out_features?: number };
  return inputs === undefined || outputs === undefined ? undefined : [inputs, outputs];
}

export class LoraLinear extends nn.Module {
  lora_dropout: nn.Dropout;
  lora_A: nn.Module & { default: nn.Linear };
  lora_B: nn.Module & { default: nn.Linear };
  scaling: number;
  disable_adapters = false;

  constructor(
    public base_layer: nn.Module,
    { r, lora_alpha, lora_dropout, use_rslora }: Required<LoraConfig>,
  ) {
    super();
    const [inputs, outputs] = featuresOf(base_layer) as [number, number];
    // As in peft, the adapter is in float32 beside a layer in half precision.
    const [like] = [...base_layer.parameters(), ...base_layer.buffers()];
    const settings = {
      bias: false,
      device: like.device,
      dtype: like.dtype === "float64" ? "float64" : "float32",
    } as const;
    this.lora_dropout = new nn.Dropout(lora_dropout);
    this.lora_A = new nn.ModuleDict({ default: new nn.Linear(inputs, r, settings) });
    this.lora_B = new nn.ModuleDict({ default: new nn.Linear(r, outputs, settings) });
    nn.init.zeros_(this.lora_B.default.weight);
    this.scaling = lora_alpha / (use_rslora ? Math.sqrt(r) : r);
    this.train(base_layer.training);
  }

  /** The frozen layer's, for models that ask for its dtype. */
  get weight(): Tensor {
    return (this.base_layer as nn.Linear).weight;
  }

  override forward(x: Tensor): Tensor {
    const result = this.base_layer(x) as Tensor;
    if (this.disable_adapters) return result;
    const [down, up] = [this.lora_A.default, this.lora_B.default];
    return result.add(up(down(this.lora_dropout(x.to(down.weight.dtype)))).mul(this.scaling)).to(result.dtype);
  }

  /** A layer that does the same with no adapter. A quantized one becomes a float one of `dtype`. */
  merged(dtype: Tensor["dtype"]): nn.Module {
    const base = this.base_layer as nn.Linear;
    check(base.weight, "merge_and_unload: a layer that is split for this GPU cannot be merged");
    const change = this.lora_B.default.weight.matmul(this.lora_A.default.weight).mul(this.scaling);
    const isPlain = base.parameters().length > 0;
    const { device } = change;
    const layer = isPlain
      ? base
      : skippingInit(() => new nn.Linear(change.size(1), change.size(0), { bias: false, device: "meta" }));
    const sum = base.weight.add(isTransposedLinear(base) ? change.t() : change);
    // A new parameter, since the old one may be tied to an embedding.
    layer.weight = new nn.Parameter(sum.to(device, isPlain ? base.weight.dtype : dtype), false);
    if (!isPlain && base.bias) layer.bias = new nn.Parameter(base.bias, false);
    return layer;
  }
}

const endsIn = (name: string, ends: readonly string[]): boolean =>
  ends.some((end) => name === end || name.endsWith(`.${end}`));

function targetsIn(
  model: nn.Module,
  { target_modules: wanted, modules_to_save: whole }: Required<LoraConfig>,
): [string, nn.Module][] {
  const isTrainedWhole = (name: string): boolean => (whole ?? []).some((part) => `.${name}.`.includes(`.${part}.`));
  const modules = model.named_modules().filter(([name]) => name !== "" && !isTrainedWhole(name));
  const linears = modules.filter(([name, module]) => featuresOf(module) && !/\.parts\.\d+$/.test(name));
  const found =
    wanted === "all-linear"
      ? linears.filter(([name]) => !isHead(`${name}.`))
      : modules.filter(([name]) =>
          typeof wanted === "string" ? new RegExp(`^(${wanted})$`).test(name) : endsIn(name, wanted ?? []),
        );
  const known = [...new Set(linears.map(([name]) => name.split(".").at(-1)))].join(", ");
  check(
    found.length > 0,
    `LoRA: no layer matches the target_modules ${JSON.stringify(wanted)}. The linear layers are ${known}`,
  );
  for (const [name, module] of found)
    check(featuresOf(module), `LoRA takes linear layers, but ${name} is a ${module.constructor.name}`);
  return found;
}

function settingsFor(model: nn.Module, given: LoraConfig): Required<LoraConfig> {
  check(isPlainObject(given), "get_peft_model takes its settings as an object, such as { r: 8, lora_alpha: 16 }");
  for (const name of Object.keys(given))
    check(name in DEFAULTS, `LoRA: unknown setting "${name}"; its settings are ${Object.keys(DEFAULTS).join(", ")}`);
  const config = {
    ...DEFAULTS,
    ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)),
  };
  check(Number.isInteger(config.r) && config.r > 0, `LoRA: r must be a positive whole number, not ${config.r}`);
  check(Number.isFinite(config.lora_alpha), `LoRA: lora_alpha must be a number, not ${config.lora_alpha}`);
  check_setting("bias", config.bias, ["none"]);
  const type = String((Reflect.get(model, "config") as Json | undefined)?.model_type);
  config.target_modules ??= USUAL_TARGETS.find(([types]) => types.test(type))?.[1] ?? null;
  const heads = TASK_HEADS[config.task_type ?? ""];
  return {
    ...config,
    modules_to_save: heads ? [...new Set([...(config.modules_to_save ?? []), ...heads])] : config.modules_to_save,
  };
}

export interface PeftModel<Model extends nn.Module = nn.Module> {
  (...args: Parameters<Model>): ReturnType<Model>;
}

/** A model with adapters. The model is changed in place, and only the adapters are trained. */
export class PeftModel<Model extends nn.Module = nn.Module> extends nn.Module {
  base_model: nn.Module & { model: Model };
  readonly peft_config: Required<LoraConfig>;

  constructor(model: Model, given: LoraConfig = {}) {
    checkModule("get_peft_model", model);
    super();
    check(
      !model.modules().some((module) => module instanceof LoraLinear),
      "This model has adapters already: call merge_and_unload() first",
    );
    const config = (this.peft_config = settingsFor(model, given));
    const adapters = new Map(targetsIn(model, config).map(([, layer]) => [layer, new LoraLinear(layer, config)]));
    this.base_model = new nn.ModuleDict({ model });
    this.training = model.training;
    model.requires_grad_(false);
    swapInPlace("get_peft_model", model, adapters);
    for (const tensor of Object.values(this.adapter_state()))
      if (tensor instanceof nn.Parameter) tensor.requires_grad_(true);
  }

  /** Adds the adapters that peft or `save_pretrained` wrote. They are frozen unless `is_trainable`. */
  static from_pretrained<Model extends nn.Module>(
    model: Model,
    source: ModelSource,
    { is_trainable = false, ...options }: DownloadOptions & { is_trainable?: boolean } = {},
  ): Promise<PeftModel<Model>> {
    return handOut(
      withSteps({}, async (step) => {
        const repository = openRepository(source, options);
        const file = await readJson(repository, "adapter_config.json");
        if (!file) throw missingFile(repository, "adapter_config.json");
        check_setting("peft_type", file.peft_type, ["LORA"]);
        for (const [name, value] of Object.entries(file))
          if (NOT_IMPLEMENTED.test(name)) check_setting(name, value, [null, false, {}, []]);
        const bytes =
          (await repository.read("adapter_model.safetensors")) ?? (await repository.read("adapter_model.bin"));
        if (!bytes) throw missingFile(repository, "adapter_model.safetensors");
        return step(() => {
          const state = torch.load(bytes);
          const adapted = new PeftModel(
            model,
            Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, file[name]])),
          );
          try {
            loadState("the adapter", new Map(Object.entries(adapted.adapter_state())), state, {});
          } catch (error) {
            adapted.unload();
            throw error;
          }
          return is_trainable ? adapted : adapted.requires_grad_(false).eval();
        });
      }),
    );
  }

  get config(): Json {
    return Reflect.get(this.get_base_model(), "config") as Json;
  }

  get device(): Tensor["device"] {
    return this.parameters()[0].device;
  }

  get_base_model(): Model {
    return this.base_model.model;
  }

  override forward(...args: Parameters<Model>): ReturnType<Model> {
    return this.base_model.model(...args) as ReturnType<Model>;
  }

  get generate(): GenerativeModel["generate"] {
    const model = this.get_base_model() as unknown as GenerativeModel;
    check(typeof model.generate === "function", `${model.constructor.name} does not generate`);
    return model.generate.bind(model);
  }

  gradient_checkpointing_enable(): void {
    (this.get_base_model() as unknown as GenerativeModel).gradient_checkpointing_enable();
  }

  /** The tensors that are trained, under their names in peft's file. */
  adapter_state(): Record<string, Tensor> {
    const whole = this.peft_config.modules_to_save ?? [];
    const own = Object.entries(this.state_dict({ keep_vars: true })).filter(
      ([name]) => /\.lora_[AB]\./.test(name) || whole.some((part) => name.includes(`.${part}.`)),
    );
    return Object.fromEntries(own.map(([name, tensor]) => [name.replace(/(\.lora_[AB])\.default/, "$1"), tensor]));
  }

  get_nb_trainable_parameters(): [trainable: number, all: number] {
    const count = (tensors: Tensor[]): number => tensors.reduce((sum, tensor) => sum + tensor.numel(), 0);
    const quantized = this.modules().flatMap((module) => ("qweight" in module ? [featuresOf(module) ?? [0, 0]] : []));
    const all = quantized.reduce((sum, [inputs, outputs]) => sum + inputs * outputs, count(this.parameters()));
    return [count(this.parameters().filter(({ requires_grad }) => requires_grad)), all];
  }

  print_trainable_parameters(): void {
    const [trainable, all] = this.get_nb_trainable_parameters();
    const [few, many] = [trainable, all].map((count) => count.toLocaleString("en-US"));
    console.log(
      `trainable params: ${few} || all params: ${many} || trainable%: ${((100 * trainable) / all).toFixed(4)}`,
    );
  }

  private get adapters(): LoraLinear[] {
    return this.modules().filter((module) => module instanceof LoraLinear);
  }

  /** Runs `body`, which may be async, with the model as it was without the adapters. */
  disable_adapter<T>(body: () => T): T {
    const { adapters } = this;
    const turn = (isOff: boolean): void => adapters.forEach((layer) => (layer.disable_adapters = isOff));
    let result: T | undefined;
    turn(true);
    try {
      result = body();
      return result instanceof Promise ? (handOut(result.finally(() => turn(false))) as T) : result;
    } finally {
      if (!(result instanceof Promise)) turn(false);
    }
  }

  private replaceAdapters(replace: (adapter: LoraLinear) => nn.Module): Model {
    const model = this.get_base_model();
    swapInPlace("PeftModel", model, new Map(this.adapters.map((adapter) => [adapter, replace(adapter)])));
    return model;
  }

  /** Gives the model back without its adapters. */
  unload(): Model {
    return this.replaceAdapters((adapter) => adapter.base_layer);
  }

  /** Gives the model back with the adapters added into its weights. A quantized layer that had one is a float layer then. */
  merge_and_unload(): Model {
    const dtype = this.parameters().find(({ requires_grad }) => !requires_grad)?.dtype ?? "float32";
    return torch.no_grad(() => this.replaceAdapters((adapter) => temporaries(() => adapter.merged(dtype))));
  }

  /** Gives the two files that peft would write. With a folder ("." in the playground), it also writes them there. */
  save_pretrained(save_directory?: string): Promise<SavedFiles> {
    const model = this.get_base_model();
    const config = {
      peft_type: "LORA",
      ...this.peft_config,
      base_model_name_or_path: (Reflect.get(model, "name_or_path") as string | undefined) || null,
      fan_in_fan_out: this.adapters.some(({ base_layer }) => isTransposedLinear(base_layer)),
      inference_mode: true,
    };
    const state = Object.entries(this.adapter_state());
    const saving = torch.scope(() => torch.save(Object.fromEntries(state.map(([name, x]) => [name, x.detach()]))));
    return handOut(
      saving.then(async (weights) => {
        const files = { "adapter_config.json": jsonFile(config), "adapter_model.safetensors": weights };
        if (save_directory !== undefined) await writeFiles(save_directory, files);
        return files;
      }),
    );
  }
}

export const get_peft_model = <Model extends nn.Module>(model: Model, config: LoraConfig = {}): PeftModel<Model> =>
  new PeftModel(model, config);

builtIn(LoraLinear, PeftModel);
