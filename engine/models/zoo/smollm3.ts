/** SmolLM3: a Llama in which every fourth layer has no positions. The earlier SmolLMs are plain Llamas. */
import * as llama from "./llama.ts";

const DEFAULTS = {
  model_type: "smollm3",
  vocab_size: 128256,
  hidden_size: 2048,
  num_hidden_layers: 36,
  num_attention_heads: 16,
  num_key_value_heads: 4 as number | null,
  max_position_embeddings: 32768,
  rope_theta: 2_000_000 as number | null,
  tie_word_embeddings: true,
  use_sliding_window: false,
  sliding_window: null as number | null,
  /** Despite its name, 1 marks a layer that has positions. */
  no_rope_layers: null as number[] | null,
  no_rope_layer_interval: 4,
  layer_types: null as string[] | null,
  pad_token_id: 128004 as number | null,
  bos_token_id: 128000 as number | null,
  eos_token_id: 128001 as number | number[] | null,
};
export type SmolLM3Config = llama.LlamaConfig & typeof DEFAULTS;

const hasPositions = (config: SmolLM3Config, layer: number): boolean =>
  Boolean(config.no_rope_layers?.[layer] ?? (layer + 1) % config.no_rope_layer_interval);

export class SmolLM3Model extends llama.LlamaModel {
  static override readonly family: llama.Family<SmolLM3Config> = {
    defaults: DEFAULTS,
    rope: (config, layer, usual) => (hasPositions(config, layer) ? usual : null),
    window(config, layer) {
      const slides = config.layer_types
        ? config.layer_types[layer] === "sliding_attention"
        : config.use_sliding_window && !hasPositions(config, layer);
      return slides ? config.sliding_window : null;
    },
  };
}

export class SmolLM3ForCausalLM extends llama.LlamaForCausalLM {
  static override readonly Body = SmolLM3Model;
}

export class SmolLM3ForSequenceClassification extends llama.LlamaForSequenceClassification {
  static override readonly Body = SmolLM3Model;
}
