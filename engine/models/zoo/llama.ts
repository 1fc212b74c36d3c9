/** Llama: a decoder with rotary positions, RMS norms, gated MLPs, and keys that groups of heads share. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

interface Rope {
  rope_type?: string;
  /** The older name of `rope_type`. */
  type?: string;
  rope_theta?: number;
  factor?: number;
  low_freq_factor?: number;
  high_freq_factor?: number;
  original_max_position_embeddings?: number;
}

const DEFAULTS = {
  model_type: "llama",
  vocab_size: 32000,
  hidden_size: 4096,
  intermediate_size: 11008,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  num_key_value_heads: null as number | null,
  head_dim: null as number | null,
  hidden_act: "silu",
  max_position_embeddings: 2048,
  initializer_range: 0.02,
  rms_norm_eps: 1e-6,
  rope_parameters: null as Rope | null,
  // Before version 5, transformers wrote these two instead.
  rope_theta: null as number | null,
  rope_scaling: null as Rope | null,
  attention_bias: false,
  attention_dropout: 0,
  mlp_bias: false,
  tie_word_embeddings: false,
  pad_token_id: null as number | null,
  bos_token_id: 1 as number | null,
  eos_token_id: 2 as number | number[] | null,
};
export type LlamaConfig = typeof DEFAULTS;

const headWidth = (config: LlamaConfig): number =>
  config.head_dim ?? modeling.head_width(config.hidden_size, config.num_attention_heads);

/** How far each pair of channels turns from one position to the next. */
function frequencies(config: LlamaConfig): number[] {
  const rope = { ...config.rope_parameters, ...config.rope_scaling };
  const {
    rope_theta = config.rope_theta ?? 10000,
    factor = 1,
    low_freq_factor: low = 1,
    high_freq_factor: high = 4,
  } = rope;
  const kind = rope.rope_type ?? rope.type ?? "default";
  modeling.check_setting("rope_type", kind, ["default", "linear", "llama3"]);
  const width = headWidth(config);
  const trained = rope.original_max_position_embeddings ?? config.max_position_embeddings;
  return Array.from({ length: width / 2 }, (_, pair) => {
    const plain = rope_theta ** ((-2 * pair) / width);
    if (kind !== "llama3") return kind === "linear" ? plain / factor : plain;
    // Llama 3 slows only the pairs that made few turns over the length that it was trained on.
    const kept = Math.min(1, Math.max(0, ((trained * plain) / (2 * Math.PI) - low) / (high - low)));
    return plain * (kept + (1 - kept) / factor);
  });
}

type Rotation = readonly [cos: Tensor, sin: Tensor];

/** Channel i pairs with channel i + width / 2. */
function rotate(x: Tensor, [cos, sin]: Rotation): Tensor {
  const [first, second] = x.chunk(2, -1);
  return x.mul(cos).add(torch.cat([second.neg(), first], -1).mul(sin));
}

export class LlamaAttention extends nn.Module {
  q_proj: nn.Linear;
  k_proj: nn.Linear;
  v_proj: nn.Linear;
  o_proj: nn.Linear;
  heads: number;
  shared_heads: number;
  dropout: number;

  constructor(config: LlamaConfig) {
    super();
    const { hidden_size, attention_bias: bias } = config;
    const width = headWidth(config);
    this.heads = config.num_attention_heads;
    this.shared_heads = config.num_key_value_heads ?? this.heads;
    this.dropout = config.attention_dropout;
    this.q_proj = new nn.Linear(hidden_size, this.heads * width, { bias });
    this.k_proj = new nn.Linear(hidden_size, this.shared_heads * width, { bias });
    this.v_proj = new nn.Linear(hidden_size, this.shared_heads * width, { bias });
    this.o_proj = new nn.Linear(this.heads * width, hidden_size, { bias });
  }

  override forward(x: Tensor, rotation: Rotation, context: modeling.AttentionContext): Tensor {
    const q = rotate(modeling.split_heads(this.q_proj(x), this.heads), rotation);
    const k = rotate(modeling.split_heads(this.k_proj(x), this.shared_heads), rotation);
    const v = modeling.split_heads(this.v_proj(x), this.shared_heads);
    return this.o_proj(modeling.attend(this, q, () => [k, v], context, { dropout: this.dropout }));
  }
}

export class LlamaMLP extends nn.Module {
  gate_proj: nn.Linear;
  up_proj: nn.Linear;
  down_proj: nn.Linear;
  act_fn: modeling.Activation;

  constructor(config: LlamaConfig) {
    super();
    const { hidden_size, intermediate_size, mlp_bias: bias } = config;
    this.gate_proj = new nn.Linear(hidden_size, intermediate_size, { bias });
    this.up_proj = new nn.Linear(hidden_size, intermediate_size, { bias });
    this.down_proj = new nn.Linear(intermediate_size, hidden_size, { bias });
    this.act_fn = modeling.get_activation(config, "hidden_act");
  }

  override forward(x: Tensor): Tensor {
    return this.down_proj(this.act_fn(this.gate_proj(x)).mul(this.up_proj(x)));
  }
}

export class LlamaDecoderLayer extends nn.Module {
  self_attn: LlamaAttention;
  mlp: LlamaMLP;
  input_layernorm: nn.RMSNorm;
  post_attention_layernorm: nn.RMSNorm;

  constructor(config: LlamaConfig) {
    super();
    this.self_attn = new LlamaAttention(config);
    this.mlp = new LlamaMLP(config);
    this.input_layernorm = new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
    this.post_attention_layernorm = new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
  }

  override forward(x: Tensor, rotation: Rotation, context: modeling.AttentionContext): Tensor {
    x = x.add(this.self_attn(this.input_layernorm(x), rotation, context));
    return x.add(this.mlp(this.post_attention_layernorm(x)));
  }
}

export class LlamaModel extends nn.Module {
  embed_tokens: nn.Embedding;
  layers: nn.ModuleList<LlamaDecoderLayer>;
  norm: nn.RMSNorm;
  /** Plain numbers, since `half()` would round a buffer. */
  inv_freq: number[];

  constructor(config: LlamaConfig) {
    super();
    const turns = frequencies(config);
    this.inv_freq = [...turns, ...turns];
    this.embed_tokens = new nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id);
    this.layers = modeling.repeat_layers(config.num_hidden_layers, () => new LlamaDecoderLayer(config));
    this.norm = new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
  }

  override forward(x: Tensor, positions: Tensor, context: modeling.AttentionContext): Tensor {
    const angles = positions
      .float()
      .get("...", null, ":", null)
      .mul(torch.tensor(this.inv_freq, { device: x.device }));
    const rotation = [angles.cos().to(x.dtype), angles.sin().to(x.dtype)] as const;
    for (const layer of this.layers) x = modeling.temporaries(() => layer(x, rotation, context));
    return this.norm(x);
  }
}

const INPUTS = [
  "input_ids",
  "attention_mask",
  "position_ids",
  "past_key_values",
  "inputs_embeds",
  "labels",
  "logits_to_keep",
] as const;

export class LlamaForCausalLM extends modeling.GenerativeModel<LlamaConfig> {
  static override readonly published_keys = { base: "model", ignored: /\.rotary_emb\.inv_freq$/ };
  model = new LlamaModel(this.config);
  lm_head = new nn.Linear(this.config.hidden_size, this.config.vocab_size, { bias: false });

  constructor(config: modeling.ConfigOf<LlamaConfig>) {
    super(config, DEFAULTS, { model_type: ["llama"], rope_interleaved: [false], partial_rotary_factor: [1, null] });
    if (this.config.tie_word_embeddings) this.tie(this.lm_head, this.model.embed_tokens);
    modeling.init_normal(this, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof INPUTS>): modeling.ModelOutput {
    const { need, labels, ...inputs } = modeling.bind_inputs(this, INPUTS, args);
    const embedded = inputs.inputs_embeds ?? this.model.embed_tokens(need("input_ids"));
    const context = modeling.causal_context(embedded, inputs.attention_mask, inputs.past_key_values);
    const x = this.model(embedded, inputs.position_ids ?? context.places, context);
    const logits = this.lm_head(modeling.last_positions(x, inputs.logits_to_keep));
    return { logits, loss: labels && modeling.causal_loss(logits, labels) };
  }
}
