/** T5, T5 1.1 and mT5: an encoder and a decoder, which learn a bias for each distance between two tokens. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const DEFAULTS = {
  model_type: "t5",
  vocab_size: 32128,
  d_model: 512,
  d_kv: 64,
  d_ff: 2048,
  num_layers: 6,
  num_decoder_layers: null as number | null,
  num_heads: 8,
  relative_attention_num_buckets: 32,
  relative_attention_max_distance: 128,
  dropout_rate: 0.1,
  layer_norm_epsilon: 1e-6,
  initializer_factor: 1,
  feed_forward_proj: "relu",
  dense_act_fn: null as string | null,
  tie_word_embeddings: true,
  scale_decoder_outputs: null as boolean | null,
  pad_token_id: 0,
  eos_token_id: 1,
  decoder_start_token_id: 0,
};
export type T5Config = typeof DEFAULTS;

const MT5_DEFAULTS = { vocab_size: 250112, d_ff: 1024, num_layers: 8, num_heads: 6, feed_forward_proj: "gated-gelu" };

/** A projection with no bias. `fan` sets the size that its weights start at. */
function projection(config: T5Config, from: number, to: number, fan = from): nn.Linear {
  const layer = new nn.Linear(from, to, { bias: false });
  nn.init.normal_(layer.weight, 0, config.initializer_factor * fan ** -0.5);
  return layer;
}

/** Its input may be in float32 where the model is in half precision. */
export class T5LayerNorm extends nn.RMSNorm {
  override forward(x: Tensor): Tensor {
    const { weight } = this;
    if (!weight || weight.dtype === x.dtype) return super.forward(x);
    return nn.functional.rms_norm(x, this.normalized_shape, null, this.eps).to(weight.dtype).mul(weight);
  }
}

/** Makes a float16 that has overflowed finite again, with some room to spare, as transformers does. */
function withinRange(x: Tensor): Tensor {
  if (x.dtype !== "float16") return x;
  const limit = x.isinf().any().to(x.dtype).mul(-1000).add(torch.finfo(x.dtype).max);
  return x.clamp(limit.neg(), limit);
}

function norm(config: T5Config): nn.RMSNorm {
  const layer = new T5LayerNorm(config.d_model, config.layer_norm_epsilon);
  if (layer.weight) nn.init.constant_(layer.weight, config.initializer_factor);
  return layer;
}

/**
 * The bucket of each offset from a query to a key, from -farthest to farthest: one each for the near ones, and ever
 * wider beyond. It is rounded as PyTorch's float32 is, and made on the host, since a GPU's logarithm would move an edge.
 */
function bucketTable(config: T5Config, causal: boolean): Tensor {
  const { relative_attention_num_buckets: total, relative_attention_max_distance: farthest } = config;
  const buckets = causal ? total : total >> 1;
  const [exact, round] = [buckets >> 1, Math.fround];
  const table = Array.from({ length: 2 * farthest + 1 }, (_, index) => {
    const offset = index - farthest;
    const distance = causal ? Math.max(0, -offset) : Math.abs(offset);
    const share = round(round(Math.log(round(distance / exact))) / round(Math.log(farthest / exact)));
    const bucket = distance < exact ? distance : exact + Math.floor(round(share * (buckets - exact)));
    return Math.min(bucket, buckets - 1) + (!causal && offset > 0 ? buckets : 0);
  });
  return torch.tensor(table, { dtype: torch.int64 });
}

export class T5Attention extends nn.Module {
  q: nn.Linear;
  k: nn.Linear;
  v: nn.Linear;
  o: nn.Linear;
  /** Only the first layer of a stack holds it; all of them use it. */
  relative_attention_bias: nn.Embedding | null = null;
  heads: number;
  dropout: number;

  constructor(config: T5Config) {
    super();
    const { d_model, d_kv, num_heads } = config;
    // The scores are not divided by the root of the width: the queries start that much smaller instead.
    this.q = projection(config, d_model, num_heads * d_kv, d_model * d_kv);
    this.k = projection(config, d_model, num_heads * d_kv);
    this.v = projection(config, d_model, num_heads * d_kv);
    this.o = projection(config, num_heads * d_kv, d_model);
    this.heads = num_heads;
    this.dropout = config.dropout_rate;
  }

  override forward(x: Tensor, source: Tensor, context: modeling.AttentionContext): Tensor {
    const split = (projected: Tensor): Tensor => modeling.split_heads(projected, this.heads);
    const project = (): [Tensor, Tensor] => [split(this.k(source)), split(this.v(source))];
    return this.o(modeling.attend(this, split(this.q(x)), project, context, { scale: 1, dropout: this.dropout }));
  }
}

export class T5DenseActDense extends nn.Module {
  wi: nn.Linear | null;
  wi_0: nn.Linear | null;
  wi_1: nn.Linear | null;
  wo: nn.Linear;
  dropout: nn.Dropout;
  act: modeling.Activation;

  constructor(config: T5Config) {
    super();
    const { d_model, d_ff, feed_forward_proj: kind } = config;
    const gated = kind.startsWith("gated-");
    this.wi = gated ? null : projection(config, d_model, d_ff);
    this.wi_0 = gated ? projection(config, d_model, d_ff) : null;
    this.wi_1 = gated ? projection(config, d_model, d_ff) : null;
    this.wo = projection(config, d_ff, d_model);
    this.dropout = new nn.Dropout(config.dropout_rate);
    const feed_forward_proj = config.dense_act_fn ?? (kind === "gated-gelu" ? "gelu_new" : kind.replace("gated-", ""));
    this.act = modeling.get_activation({ feed_forward_proj }, "feed_forward_proj");
  }

  override forward(x: Tensor): Tensor {
    const [first, gate] = [this.wi, this.wi_0, this.wi_1].flatMap((layer) => (layer ? [layer(x)] : []));
    const inner = this.dropout(gate ? this.act(first).mul(gate) : this.act(first));
    // A model in float16 may keep `wo` in float32, and with it the residual stream.
    return this.wo(x.dtype === "float16" ? inner.to(this.wo.weight.dtype) : inner);
  }
}

type Sublayer<Parts> = nn.Module & Parts & { layer_norm: nn.RMSNorm };
interface Memory {
  readonly states: Tensor;
  readonly context: modeling.AttentionContext;
}

export class T5Block extends nn.Module {
  layer:
    | [Sublayer<{ SelfAttention: T5Attention }>, Sublayer<{ DenseReluDense: T5DenseActDense }>]
    | [
        Sublayer<{ SelfAttention: T5Attention }>,
        Sublayer<{ EncDecAttention: T5Attention }>,
        Sublayer<{ DenseReluDense: T5DenseActDense }>,
      ];
  dropout: nn.Dropout;

  constructor(config: T5Config, isDecoder: boolean) {
    super();
    const own = new nn.ModuleDict({ SelfAttention: new T5Attention(config), layer_norm: norm(config) });
    const dense = new nn.ModuleDict({ DenseReluDense: new T5DenseActDense(config), layer_norm: norm(config) });
    this.layer = isDecoder
      ? [own, new nn.ModuleDict({ EncDecAttention: new T5Attention(config), layer_norm: norm(config) }), dense]
      : [own, dense];
    this.dropout = new nn.Dropout(config.dropout_rate);
  }

  override forward(x: Tensor, context: modeling.AttentionContext, memory?: Memory): Tensor {
    for (const part of this.layer) {
      let branch = part.layer_norm(x);
      if ("SelfAttention" in part) branch = part.SelfAttention(branch, branch, context);
      else if ("DenseReluDense" in part) branch = part.DenseReluDense(branch);
      else if (memory) branch = part.EncDecAttention(branch, memory.states, memory.context);
      x = withinRange(x.add(this.dropout(branch)));
    }
    return x;
  }
}

export class T5Stack extends nn.Module {
  gradient_checkpointing = false;
  embed_tokens: nn.Embedding;
  block: nn.ModuleList<T5Block>;
  final_layer_norm: nn.RMSNorm;
  dropout: nn.Dropout;
  buckets: Tensor;

  constructor(config: T5Config, embedding: nn.Embedding, isDecoder: boolean) {
    super();
    const depth = isDecoder ? (config.num_decoder_layers ?? config.num_layers) : config.num_layers;
    this.embed_tokens = embedding;
    this.block = modeling.repeat_layers(depth, () => new T5Block(config, isDecoder));
    this.final_layer_norm = norm(config);
    this.dropout = new nn.Dropout(config.dropout_rate);
    this.buckets = this.register_buffer("buckets", bucketTable(config, isDecoder), { persistent: false });
    const bias = new nn.Embedding(config.relative_attention_num_buckets, config.num_heads);
    nn.init.normal_(bias.weight, 0, config.initializer_factor * config.d_model ** -0.5);
    this.block[0].layer[0].SelfAttention.relative_attention_bias = bias;
  }

  /** Turns the context's mask into one that also adds the bias of each distance. */
  withBias(length: number, context: modeling.AttentionContext): modeling.AttentionContext {
    const keys = torch.arange(context.cache?.max_cache_len ?? length, { device: this.buckets.device });
    const offsets = keys.sub((context.places ?? keys).unsqueeze(1));
    const farthest = this.buckets.shape[0] >> 1;
    const table = this.block[0].layer[0].SelfAttention.relative_attention_bias as nn.Embedding;
    const bias = table(this.buckets.get(offsets.clamp(-farthest, farthest).add(farthest))).permute(2, 0, 1);
    return { ...context, attn_mask: context.attn_mask ? bias.where(context.attn_mask, -Infinity) : bias };
  }

  override forward(
    ids: Tensor,
    context: modeling.AttentionContext,
    memory?: Memory,
    collector = new modeling.Collector(),
  ): modeling.BaseModelOutput {
    const biased = collector.watching(this.withBias(ids.shape[1], context));
    const source = memory && { ...memory, context: collector.watching(memory.context) };
    const x = collector.run(this, this.block, this.dropout(this.embed_tokens(ids)), () => [biased, source]);
    return collector.outputs(this.dropout(this.final_layer_norm(x)));
  }
}

const INPUTS = [
  "input_ids",
  "attention_mask",
  "decoder_input_ids",
  "decoder_attention_mask",
  "encoder_outputs",
  "past_key_values",
] as const;
const BARE_INPUTS = [...INPUTS, ...modeling.OUTPUT_OPTIONS] as const;
const WRITER_INPUTS = [...INPUTS, "labels", "logits_to_keep", ...modeling.OUTPUT_OPTIONS] as const;
const UNUSED_KEYS = /EncDecAttention\.relative_attention_bias\.weight$|^lm_head\./;

const settingsFor = (config: modeling.ConfigOf<T5Config>): [T5Config, modeling.Supported] => [
  { ...DEFAULTS, ...(config?.model_type === "mt5" && MT5_DEFAULTS) },
  { model_type: ["t5", "mt5"] },
];

type Outputs = modeling.PairedOutputs & Record<"last_hidden_state" | "encoder_last_hidden_state", Tensor>;

function runBoth(model: Pick<T5Model, "encoder" | "decoder" | "config">, args: readonly unknown[]): Outputs {
  const { need, attention_mask, past_key_values: cache, ...inputs } = modeling.bind_inputs(model, BARE_INPUTS, args);
  const collector = (): modeling.Collector => new modeling.Collector(inputs, model.config);
  const encode = (ids: Tensor): modeling.BaseModelOutput =>
    model.encoder(ids, modeling.padding_context(ids, attention_mask), undefined, collector());
  const encoded = inputs.encoder_outputs ? { last_hidden_state: inputs.encoder_outputs } : encode(need("input_ids"));
  const [ids, states] = [need("decoder_input_ids"), encoded.last_hidden_state];
  const memory = { states, context: modeling.padding_context(states, attention_mask, cache) };
  const decoded = model.decoder(
    ids,
    modeling.causal_context(ids, inputs.decoder_attention_mask, cache),
    memory,
    collector(),
  );
  const { last_hidden_state } = decoded;
  return { last_hidden_state, encoder_last_hidden_state: states, ...modeling.paired_outputs(encoded, decoded) };
}

export class T5Model extends modeling.PreTrainedModel<T5Config> {
  static override readonly published_keys = { ignored: UNUSED_KEYS };
  static override readonly kept_in_float32 = /\.wo$/;
  shared = new nn.Embedding(this.config.vocab_size, this.config.d_model);
  encoder = new T5Stack(this.config, this.shared, false);
  decoder = new T5Stack(this.config, this.shared, true);

  constructor(config: modeling.ConfigOf<T5Config> = {}) {
    super(config, ...settingsFor(config));
    nn.init.normal_(this.shared.weight, 0, this.config.initializer_factor);
  }

  override forward(...args: modeling.ForwardArguments<typeof BARE_INPUTS>): Outputs {
    return runBoth(this, args);
  }
}

export class T5ForConditionalGeneration extends modeling.GenerativeModel<T5Config> {
  static override readonly published_keys = { ignored: UNUSED_KEYS };
  static override readonly kept_in_float32 = /\.wo$/;
  shared = new nn.Embedding(this.config.vocab_size, this.config.d_model);
  encoder = new T5Stack(this.config, this.shared, false);
  decoder = new T5Stack(this.config, this.shared, true);
  lm_head = projection(this.config, this.config.d_model, this.config.vocab_size, 1);

  constructor(config: modeling.ConfigOf<T5Config> = {}) {
    super(config, ...settingsFor(config));
    nn.init.normal_(this.shared.weight, 0, this.config.initializer_factor);
    if (this.config.model_type === "mt5") this.config.scale_decoder_outputs = false;
    this.config.scale_decoder_outputs ??= this.config.tie_word_embeddings;
    if (this.config.tie_word_embeddings) this.tie(this.lm_head, this.shared);
  }

  encode(input_ids: Tensor, attention_mask: Tensor | null = null): Tensor {
    return this.encoder(input_ids, modeling.padding_context(input_ids, attention_mask)).last_hidden_state;
  }

  override forward(...args: modeling.ForwardArguments<typeof WRITER_INPUTS>): modeling.ModelOutput {
    const { need: _, labels, logits_to_keep, ...inputs } = modeling.bind_inputs(this, WRITER_INPUTS, args);
    const { config } = this;
    inputs.decoder_input_ids ??= labels && modeling.shift_right(labels, config);
    const { last_hidden_state, encoder_last_hidden_state: __, ...more } = runBoth(this, [inputs]);
    const x = config.scale_decoder_outputs ? last_hidden_state.mul(config.d_model ** -0.5) : last_hidden_state;
    const logits = this.lm_head(modeling.last_positions(x, logits_to_keep));
    return { logits, loss: labels && modeling.token_loss(logits, labels), ...more };
  }
}
