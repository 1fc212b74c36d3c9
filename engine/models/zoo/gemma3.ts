/** Gemma 3's text model: norms around each branch, and five layers with a short window to each one that sees all. */
import { nn, type Tensor } from "../../index.ts";
import type * as modeling from "../modeling.ts";
import * as llama from "./llama.ts";

const DEFAULTS = {
  model_type: "gemma3_text",
  vocab_size: 262208,
  hidden_size: 2304,
  intermediate_size: 9216,
  num_hidden_layers: 26,
  num_attention_heads: 8,
  num_key_value_heads: 4 as number | null,
  head_dim: 256 as number | null,
  hidden_activation: "gelu_pytorch_tanh",
  max_position_embeddings: 131072,
  rope_local_base_freq: null as number | null,
  query_pre_attn_scalar: 256,
  sliding_window: 4096 as number | null,
  sliding_window_pattern: 6,
  layer_types: null as string[] | null,
  final_logit_softcapping: null as number | null,
  tie_word_embeddings: true,
  pad_token_id: 0 as number | null,
  bos_token_id: 2 as number | null,
  eos_token_id: 1 as number | number[] | null,
};
export type Gemma3Config = llama.LlamaConfig & typeof DEFAULTS;

/** Multiplies by one more than its weight, in float32. */
export class Gemma3RMSNorm extends nn.RMSNorm {
  constructor(width: number, eps: number) {
    super(width, eps);
    if (this.weight) nn.init.zeros_(this.weight);
  }

  override forward(x: Tensor): Tensor {
    return nn.functional.rms_norm(x.float(), this.normalized_shape, this.weight?.float().add(1), this.eps).to(x.dtype);
  }
}

export class Gemma3DecoderLayer extends nn.Module {
  self_attn: llama.LlamaAttention;
  mlp: llama.LlamaMLP;
  input_layernorm: Gemma3RMSNorm;
  post_attention_layernorm: Gemma3RMSNorm;
  pre_feedforward_layernorm: Gemma3RMSNorm;
  post_feedforward_layernorm: Gemma3RMSNorm;

  constructor(config: Gemma3Config) {
    super();
    const norm = (width = config.hidden_size): Gemma3RMSNorm => new Gemma3RMSNorm(width, config.rms_norm_eps);
    this.self_attn = new llama.LlamaAttention(config, { norm, scale: config.query_pre_attn_scalar ** -0.5 });
    this.mlp = new llama.LlamaMLP({ ...config, hidden_act: config.hidden_activation });
    this.input_layernorm = norm();
    this.post_attention_layernorm = norm();
    this.pre_feedforward_layernorm = norm();
    this.post_feedforward_layernorm = norm();
  }

  override forward(x: Tensor, rotation: modeling.Rotation, context: modeling.AttentionContext): Tensor {
    x = x.add(this.post_attention_layernorm(this.self_attn(this.input_layernorm(x), rotation, context)));
    return x.add(this.post_feedforward_layernorm(this.mlp(this.pre_feedforward_layernorm(x))));
  }
}

const slides = (config: Gemma3Config, layer: number): boolean =>
  config.layer_types
    ? config.layer_types[layer] === "sliding_attention"
    : (layer + 1) % config.sliding_window_pattern > 0;

/** The larger models also see images. Their text model's config lies inside theirs. */
function textConfig(config: modeling.ConfigOf<Gemma3Config>): modeling.ConfigOf<Gemma3Config> {
  if (config?.model_type !== "gemma3") return config;
  return { eos_token_id: config.eos_token_id, ...(config.text_config as object), model_type: DEFAULTS.model_type };
}

const INNER_NAMES = [
  [/^language_model\./, ""],
  [/^model\.language_model\./, "model."],
] as const;
const UNUSED_KEYS = /^(model\.)?(vision_tower|multi_modal_projector)\.|^(lm_head|score)\./;

export class Gemma3TextModel extends llama.LlamaModel {
  static override readonly published_keys = {
    renamed: [...INNER_NAMES, [/^model\./, ""]],
    ignored: UNUSED_KEYS,
  } as const;
  static override readonly family: llama.Family<Gemma3Config> = {
    defaults: DEFAULTS,
    supported: { attn_logit_softcapping: [null], use_bidirectional_attention: [false, null] },
    layer: (config) => new Gemma3DecoderLayer(config),
    norm: (config) => new Gemma3RMSNorm(config.hidden_size, config.rms_norm_eps),
    window: (config, layer) => (slides(config, layer) ? config.sliding_window : null),
    rope(config, layer) {
      const byKind = (config.rope_parameters ?? {}) as Record<string, modeling.RopeParameters | undefined>;
      return slides(config, layer)
        ? { rope_theta: config.rope_local_base_freq ?? 10_000, ...byKind.sliding_attention }
        : { rope_theta: config.rope_theta ?? 1_000_000, ...byKind.full_attention, ...config.rope_scaling };
    },
    embedding_scale: (config) => Math.sqrt(config.hidden_size),
  };

  constructor(config: modeling.ConfigOf<Gemma3Config>) {
    super(textConfig(config));
  }
}

export class Gemma3ForCausalLM extends llama.LlamaForCausalLM {
  static override readonly Body = Gemma3TextModel;
  static override readonly published_keys = { base: "model", renamed: INNER_NAMES, ignored: UNUSED_KEYS };

  constructor(config: modeling.ConfigOf<Gemma3Config>) {
    super(textConfig(config));
  }

  override logits_of(x: Tensor): Tensor {
    const cap = this.config.final_logit_softcapping as number | null;
    return cap === null ? this.lm_head(x) : this.lm_head(x).div(cap).tanh().mul(cap);
  }
}

export class Gemma3TextForSequenceClassification extends llama.LlamaForSequenceClassification {
  static override readonly Body = Gemma3TextModel;
}
