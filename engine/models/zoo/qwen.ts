/** Qwen2, which is a Llama with biases on its queries, keys and values; and Qwen3, which norms each head instead. */
import { nn } from "../../index.ts";
import * as llama from "./llama.ts";

const DEFAULTS = {
  vocab_size: 151936,
  intermediate_size: 22016,
  num_key_value_heads: 32 as number | null,
  max_position_embeddings: 32768,
  use_sliding_window: false,
  sliding_window: 4096 as number | null,
  max_window_layers: 28,
  layer_types: null as string[] | null,
  bos_token_id: null as number | null,
  eos_token_id: null as number | number[] | null,
};
export type QwenConfig = llama.LlamaConfig & typeof DEFAULTS;

function window(config: QwenConfig, layer: number): number | null {
  const slides = config.layer_types
    ? config.layer_types[layer] === "sliding_attention"
    : layer >= config.max_window_layers;
  return slides && config.use_sliding_window ? config.sliding_window : null;
}

export class Qwen2Model extends llama.LlamaModel {
  static override readonly family: llama.Family<QwenConfig> = {
    defaults: { ...DEFAULTS, model_type: "qwen2" },
    layer: (config) => new llama.LlamaDecoderLayer(config, { bias: [true, false] }),
    window,
  };
}

export class Qwen2ForCausalLM extends llama.LlamaForCausalLM {
  static override readonly Body = Qwen2Model;
}

export class Qwen2ForSequenceClassification extends llama.LlamaForSequenceClassification {
  static override readonly Body = Qwen2Model;
}

export class Qwen3Model extends llama.LlamaModel {
  static override readonly family: llama.Family<QwenConfig> = {
    defaults: { ...DEFAULTS, model_type: "qwen3", head_dim: 128 },
    layer: (config) =>
      new llama.LlamaDecoderLayer(config, { norm: (width) => new nn.RMSNorm(width, config.rms_norm_eps) }),
    window,
  };
}

export class Qwen3ForCausalLM extends llama.LlamaForCausalLM {
  static override readonly Body = Qwen3Model;
}

export class Qwen3ForSequenceClassification extends llama.LlamaForSequenceClassification {
  static override readonly Body = Qwen3Model;
}
