import { nn, type Tensor } from "../index.ts";
import { adaptKeys, type PublishedKeys } from "./checkpoint-keys.ts";
import { readConfig, type Supported } from "./config.ts";
import type { ModelSource } from "./hub/options.ts";
import { fromPretrained, type FromPretrainedOptions, type ModelClass } from "./loading.ts";
import { type SavedFiles, savePretrained } from "./saving.ts";

type Loading = Parameters<nn.Module["load_state_dict"]>;

function setCheckpointing(model: nn.Module, gradient_checkpointing: boolean): void {
  for (const module of model.modules())
    if ("gradient_checkpointing" in module) Object.assign(module, { gradient_checkpointing });
}

/** Listing them all would cost `generate` as much as several tokens. */
function firstParameterOf(model: nn.Module): Tensor {
  const search = (module: nn.Module): Tensor | undefined =>
    module
      .children()
      .reduce<Tensor | undefined>((found, child) => found ?? search(child), module.parameters(false).at(0));
  return search(model) as Tensor;
}

/** A model that is built from its library's config.json, and loads that library's checkpoints. */
export abstract class PreTrainedModel<Settings extends object = object> extends nn.Module {
  /** What `from_pretrained` was given, if that was a name, a URL or a folder. */
  name_or_path = "";
  readonly config: Settings & Record<string, unknown>;
  /** How published checkpoints differ from `state_dict()`. */
  static readonly published_keys: PublishedKeys = {};
  /** The names of the modules whose results would overflow, if the model were loaded in float16. */
  static readonly kept_in_float32?: RegExp;

  /** `supported` lists the values that the model implements, for settings of which it does not implement all. */
  constructor(config: object, defaults: Settings, supported: Supported = {}) {
    super();
    this.config = readConfig(new.target.name, config, defaults, supported);
  }

  /** Builds the model from its config.json and loads its weights. It comes in eval mode. */
  static from_pretrained<M extends PreTrainedModel>(
    this: ModelClass<M>,
    source: ModelSource,
    options: FromPretrainedOptions = {},
  ): Promise<M> {
    return fromPretrained(() => this, source, options);
  }

  /** Whether the layers keep only their inputs in training, and run again in the backward pass. */
  gradient_checkpointing = false;

  gradient_checkpointing_enable(): void {
    setCheckpointing(this, true);
  }

  gradient_checkpointing_disable(): void {
    setCheckpointing(this, false);
  }

  /** Gives the files that the library would write. With a folder ("." in the playground), it also writes them there. */
  save_pretrained(save_directory?: string): Promise<SavedFiles> {
    return savePretrained(this, save_directory);
  }

  /** The device of its parameters. */
  get device(): Tensor["device"] {
    return firstParameterOf(this).device;
  }

  /** The model without its head. */
  get base_model(): nn.Module {
    const { base } = (this.constructor as typeof PreTrainedModel).published_keys;
    return base ? (Reflect.get(this, base) as nn.Module) : this;
  }

  /** The dtype of its first parameter. */
  get dtype(): Tensor["dtype"] {
    return firstParameterOf(this).dtype;
  }

  /** The bytes of its parameters and buffers. */
  get_memory_footprint(): number {
    return [...this.parameters(), ...this.buffers()].reduce((sum, tensor) => sum + tensor.nbytes, 0);
  }

  /** Makes `follower` share the weight of `leader`. */
  protected tie(follower: { weight: nn.Parameter }, leader: { weight: nn.Parameter }): void {
    follower.weight.dispose();
    follower.weight = leader.weight;
  }

  /** Also takes the names of published checkpoints, which hold a tied weight only once. */
  override load_state_dict(...[state, ...rest]: Loading): ReturnType<nn.Module["load_state_dict"]> {
    const { published_keys } = this.constructor as typeof PreTrainedModel;
    return super.load_state_dict(adaptKeys(this, state, published_keys), ...rest);
  }
}
