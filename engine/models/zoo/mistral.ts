/** Mistral: a Llama whose layers see only a window of the latest tokens. */
import * as llama from "./llama.ts";

const DEFAULTS = {
  model_type: "mistral",
  intermediate_size: 14336,
  num_key_value_heads: 8 as number | null,
  max_position_embeddings: 131072,
  sliding_window: 4096 as number | null,
};
export type MistralConfig = llama.LlamaConfig & typeof DEFAULTS;

export class MistralModel extends llama.LlamaModel {
  static override readonly family: llama.Family<MistralConfig> = {
    defaults: DEFAULTS,
    layer: (config) => new llama.LlamaDecoderLayer({ ...config, attention_bias: false, mlp_bias: false }),
    window: (config) => config.sliding_window,
  };
}

export class MistralForCausalLM extends llama.LlamaForCausalLM {
  static override readonly Body = MistralModel;
}

export class MistralForSequenceClassification extends llama.LlamaForSequenceClassification {
  static override readonly Body = MistralModel;
}
