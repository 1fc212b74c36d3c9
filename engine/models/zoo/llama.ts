/**
 * Llama: a decoder with rotary positions, RMS norms, gated MLPs, and keys that groups of heads share. Mistral, Qwen,
 * Gemma, Phi and SmolLM are made from these parts: each has a `Family` that says where it differs.
 */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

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
  rope_parameters: null as modeling.RopeParameters | null,
  // Before version 5, transformers wrote these two instead.
  rope_theta: null as number | null,
  rope_scaling: null as modeling.RopeParameters | null,
  attention_bias: false,
  attention_dropout: 0,
  mlp_bias: false,
  tie_word_embeddings: false,
  pad_token_id: null as number | null,
  bos_token_id: 1 as number | null,
  eos_token_id: 2 as number | number[] | null,
};
export type LlamaConfig = typeof DEFAULTS;

export const head_dim_of = (config: LlamaConfig): number =>
  config.head_dim ?? modeling.head_width(config.hidden_size, config.num_attention_heads);

/** Channel i pairs with channel i + width / 2. Those past the rotation's width stay as they are. */
export function rotate(x: Tensor, rotation: modeling.Rotation | null): Tensor {
  if (!rotation) return x;
  const [cos, sin] = rotation;
  const width = cos.size(-1);
  if (width < x.size(-1)) return torch.cat([rotate(x.narrow(-1, 0, width), rotation), x.get("...", `${width}:`)], -1);
  const [first, second] = x.chunk(2, -1);
  return x.mul(cos).add(torch.cat([second.neg(), first], -1).mul(sin));
}

export interface AttentionOptions {
  /** Whether the queries, keys and values have a bias, and whether the output has. */
  readonly bias?: readonly [boolean, boolean];
  /** Makes a norm for each head of the queries, and one for the keys. */
  readonly norm?: (width: number) => nn.Module;
  readonly scale?: number;
}

export class LlamaAttention extends nn.Module {
  q_proj: nn.Linear;
  k_proj: nn.Linear;
  v_proj: nn.Linear;
  o_proj: nn.Linear;
  q_norm: nn.Module | null;
  k_norm: nn.Module | null;
  heads: number;
  shared_heads: number;
  dropout: number;
  scale: number | null;

  constructor(config: LlamaConfig, options: AttentionOptions = {}) {
    super();
    const { hidden_size, attention_bias } = config;
    const [width, [bias, outputBias]] = [head_dim_of(config), options.bias ?? [attention_bias, attention_bias]];
    this.heads = config.num_attention_heads;
    this.shared_heads = config.num_key_value_heads ?? this.heads;
    this.dropout = config.attention_dropout;
    this.scale = options.scale ?? null;
    this.q_proj = new nn.Linear(hidden_size, this.heads * width, { bias });
    this.k_proj = new nn.Linear(hidden_size, this.shared_heads * width, { bias });
    this.v_proj = new nn.Linear(hidden_size, this.shared_heads * width, { bias });
    this.o_proj = new nn.Linear(this.heads * width, hidden_size, { bias: outputBias });
    this.q_norm = options.norm?.(width) ?? null;
    this.k_norm = options.norm?.(width) ?? null;
  }

  override forward(x: Tensor, rotation: modeling.Rotation | null, context: modeling.AttentionContext): Tensor {
    let q = modeling.split_heads(this.q_proj(x), this.heads);
    let k = modeling.split_heads(this.k_proj(x), this.shared_heads);
    const v = modeling.split_heads(this.v_proj(x), this.shared_heads);
    q = rotate(this.q_norm ? (this.q_norm(q) as Tensor) : q, rotation);
    k = rotate(this.k_norm ? (this.k_norm(k) as Tensor) : k, rotation);
    return this.o_proj(modeling.attend(this, q, () => [k, v], context, { dropout: this.dropout, scale: this.scale }));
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

  constructor(config: LlamaConfig, attention: AttentionOptions = {}) {
    super();
    this.self_attn = new LlamaAttention(config, attention);
    this.mlp = new LlamaMLP(config);
    this.input_layernorm = new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
    this.post_attention_layernorm = new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
  }

  override forward(x: Tensor, rotation: modeling.Rotation | null, context: modeling.AttentionContext): Tensor {
    x = x.add(this.self_attn(this.input_layernorm(x), rotation, context));
    return x.add(this.mlp(this.post_attention_layernorm(x)));
  }
}

/** Where a family differs from Llama. Its config has its own defaults on top of Llama's. */
export interface Family<Config extends LlamaConfig = LlamaConfig> {
  readonly defaults: Partial<Config> & { model_type: string };
  /** For settings of which it does not implement every value. Undefined allows any. */
  readonly supported?: modeling.Supported;
  layer?(config: Config): nn.Module;
  /** The last one. */
  norm?(config: Config): nn.RMSNorm;
  /** How many tokens back a layer sees, its own included. Null for all. */
  window?(config: Config, layer: number): number | null;
  /** A layer's rotary positions, given those that a Llama would read from the config. Null for none. */
  rope?(config: Config, layer: number, usual: modeling.RopeParameters): modeling.RopeParameters | null;
  /** What the embeddings are multiplied by. */
  embedding_scale?(config: Config): number;
}

function settingsOf({ defaults, supported }: Family): [LlamaConfig, modeling.Supported] {
  const common = { model_type: [defaults.model_type], rope_interleaved: [false], partial_rotary_factor: [1, null] };
  return [
    { ...DEFAULTS, ...defaults },
    { ...common, ...supported },
  ];
}

/** The distinct items, and for each item its place among them. */
function distinct<T>(items: T[]): [T[], number[]] {
  const texts = items.map((item) => JSON.stringify(item));
  const kinds = [...new Set(texts)];
  return [kinds.map((text) => items[texts.indexOf(text)]), texts.map((text) => kinds.indexOf(text))];
}

const INPUTS = ["input_ids", "attention_mask", "position_ids", "past_key_values", "inputs_embeds"] as const;
const BARE_INPUTS = [...INPUTS, ...modeling.OUTPUT_OPTIONS] as const;
const UNUSED_KEYS = /\.rotary_emb\.inv_freq$|^(lm_head|score)\./;

export class LlamaModel extends modeling.PreTrainedModel<LlamaConfig> {
  static readonly family: Family = { defaults: { model_type: "llama" } };
  static override readonly published_keys: modeling.PublishedKeys = {
    renamed: [[/^model\./, ""]],
    ignored: UNUSED_KEYS,
  };
  embed_tokens: nn.Embedding;
  layers: nn.ModuleList<LlamaDecoderLayer>;
  norm: nn.RMSNorm;
  embedding_scale: number;
  /** The kinds of attention among the layers, and the kind of each. */
  kinds: { rope: modeling.Rope | null; window: number | null }[];
  layer_kinds: number[];

  constructor(given: modeling.ConfigOf<LlamaConfig>) {
    const { family } = new.target;
    super(given, ...settingsOf(family));
    const { config } = this;
    const usual = { rope_theta: config.rope_theta ?? 10000, ...config.rope_parameters, ...config.rope_scaling };
    [this.kinds, this.layer_kinds] = distinct(
      Array.from({ length: config.num_hidden_layers }, (_, layer) => {
        const rope = family.rope ? family.rope(config, layer, usual) : usual;
        return {
          rope: rope && modeling.rope_of(rope, head_dim_of(config), config.max_position_embeddings),
          window: family.window?.(config, layer) ?? null,
        };
      }),
    );
    this.embedding_scale = family.embedding_scale?.(config) ?? 1;
    this.embed_tokens = new nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id);
    this.layers = modeling.repeat_layers(
      config.num_hidden_layers,
      () => (family.layer?.(config) ?? new LlamaDecoderLayer(config)) as LlamaDecoderLayer,
    );
    this.norm = family.norm?.(config) ?? new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
    modeling.init_normal(this, config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof BARE_INPUTS>): modeling.BaseModelOutput {
    const { need, ...inputs } = modeling.bind_inputs(this, BARE_INPUTS, args);
    let x = inputs.inputs_embeds ?? this.embed_tokens(need("input_ids"));
    if (this.embedding_scale !== 1 && !inputs.inputs_embeds) x = x.mul(x.new_full([], this.embedding_scale));
    const collector = new modeling.Collector(inputs, this.config);
    const context = collector.watching(modeling.causal_context(x, inputs.attention_mask, inputs.past_key_values));
    const kinds = this.kinds.map(({ rope, window }) => [
      rope && modeling.rotation_at(rope, inputs.position_ids ?? context.places, x.dtype),
      modeling.within_window(context, window),
    ]);
    return collector.outputs(this.norm(collector.run(this, this.layers, x, (layer) => kinds[this.layer_kinds[layer]])));
  }
}

const WRITER_INPUTS = [...INPUTS, "labels", "logits_to_keep", ...modeling.OUTPUT_OPTIONS] as const;

export class LlamaForCausalLM extends modeling.GenerativeModel<LlamaConfig> {
  static readonly Body: typeof LlamaModel = LlamaModel;
  static override readonly published_keys: modeling.PublishedKeys = { base: "model", ignored: UNUSED_KEYS };
  model: LlamaModel;
  lm_head: nn.Linear;

  constructor(config: modeling.ConfigOf<LlamaConfig>) {
    super(config, ...settingsOf(new.target.Body.family));
    this.model = new new.target.Body(this.config);
    this.lm_head = new nn.Linear(this.config.hidden_size, this.config.vocab_size, { bias: false });
    if (this.config.tie_word_embeddings) this.tie(this.lm_head, this.model.embed_tokens);
    else modeling.init_normal(this.lm_head, this.config.initializer_range);
  }

  /** From the last hidden state. */
  logits_of(x: Tensor): Tensor {
    return this.lm_head(x);
  }

  override forward(...args: modeling.ForwardArguments<typeof WRITER_INPUTS>): modeling.ModelOutput {
    const { need: _, labels, logits_to_keep, ...inputs } = modeling.bind_inputs(this, WRITER_INPUTS, args);
    const { last_hidden_state, ...more } = this.model(inputs);
    const logits = this.logits_of(modeling.last_positions(last_hidden_state, logits_to_keep));
    return { logits, loss: labels && modeling.causal_loss(logits, labels), ...more };
  }
}

const CLASSIFIER_INPUTS = [...INPUTS, "labels", ...modeling.OUTPUT_OPTIONS] as const;

export class LlamaForSequenceClassification extends modeling.PreTrainedModel<LlamaConfig> {
  static readonly Body: typeof LlamaModel = LlamaModel;
  static override readonly published_keys = { base: "model", ignored: UNUSED_KEYS, optional: /^score\./ };
  model: LlamaModel;
  score: nn.Linear;

  constructor(config: modeling.ConfigOf<LlamaConfig>) {
    super(config, ...settingsOf(new.target.Body.family));
    this.model = new new.target.Body(this.config);
    this.score = new nn.Linear(this.config.hidden_size, modeling.count_labels(this.config), { bias: false });
    modeling.init_normal(this.score, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof CLASSIFIER_INPUTS>): modeling.ModelOutput {
    const { need: _, labels, ...inputs } = modeling.bind_inputs(this, CLASSIFIER_INPUTS, args);
    const { last_hidden_state, ...more } = this.model(inputs);
    const logits = this.score(modeling.last_tokens(last_hidden_state, inputs.input_ids, this.config.pad_token_id));
    return { logits, loss: labels && modeling.classification_loss(logits, labels, this.config), ...more };
  }
}
