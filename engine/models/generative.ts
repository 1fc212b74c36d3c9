import { isPlainObject } from "../core/tree.ts";
import type { Tensor } from "../index.ts";
import { type GenerateOptions, initialSettings } from "./generation-config.ts";
import type { Writer } from "./generation-start.ts";
import { generate, type GenerateOutput } from "./generation.ts";
import { PreTrainedModel } from "./pretrained.ts";

type Inputs = Tensor | GenerateOptions | null;
type Detailed = { return_dict_in_generate: true } | { return_segments: true };

/** A model that writes tokens. One with an encoder also has `encode(source, attention_mask)`. */
export abstract class GenerativeModel<Settings extends object = object> extends PreTrainedModel<Settings> {
  /** Defaults for `generate`, from a generation_config.json. */
  generation_config: Record<string, unknown> = initialSettings(this.config);

  /**
   * Continues the prompts, with a cache of keys and values, and gives [batch, tokens]. Each step runs compiled, unless
   * the model has hooks or code of yours: for that, call this on `torch.compile(model)`.
   */
  generate(inputs: Inputs, options: GenerateOptions & Detailed): Promise<GenerateOutput>;
  generate(options: GenerateOptions & Detailed): Promise<GenerateOutput>;
  generate(inputs?: Inputs, options?: GenerateOptions): Promise<Tensor>;
  generate(inputs?: Inputs, options: GenerateOptions = {}): Promise<Tensor | GenerateOutput> {
    const given = isPlainObject(inputs) ? inputs : inputs ? { input_ids: inputs as Tensor } : {};
    return generate(this as unknown as Writer, { ...given, ...options });
  }
}
