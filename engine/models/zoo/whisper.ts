/** Whisper: an encoder of log-mel spectrograms, and a decoder that writes down what they say. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const F = nn.functional;

const DEFAULTS = {
  model_type: "whisper",
  vocab_size: 51865,
  num_mel_bins: 80,
  d_model: 384,
  encoder_layers: 4,
  encoder_attention_heads: 6,
  encoder_ffn_dim: 1536,
  decoder_layers: 4,
  decoder_attention_heads: 6,
  decoder_ffn_dim: 1536,
  activation_function: "gelu",
  dropout: 0,
  attention_dropout: 0,
  activation_dropout: 0,
  init_std: 0.02,
  max_source_positions: 1500,
  max_target_positions: 448,
  tie_word_embeddings: true,
  pad_token_id: 50256,
  eos_token_id: 50256,
  decoder_start_token_id: 50257,
  begin_suppress_tokens: [220, 50256] as number[] | null,
  apply_spec_augment: false,
  mask_time_prob: 0.05,
  mask_time_length: 10,
  mask_time_min_masks: 2,
  mask_feature_prob: 0,
  mask_feature_length: 10,
  mask_feature_min_masks: 0,
};
export type WhisperConfig = typeof DEFAULTS;

const SUPPORTED = {
  model_type: ["whisper"],
  encoder_layerdrop: [0],
  decoder_layerdrop: [0],
};

export class WhisperAttention extends nn.Module {
  k_proj: nn.Linear;
  v_proj: nn.Linear;
  q_proj: nn.Linear;
  out_proj: nn.Linear;
  heads: number;
  dropout: number;

  constructor({ d_model, attention_dropout }: WhisperConfig, heads: number) {
    super();
    modeling.head_width(d_model, heads);
    this.k_proj = new nn.Linear(d_model, d_model, { bias: false });
    this.v_proj = new nn.Linear(d_model, d_model);
    this.q_proj = new nn.Linear(d_model, d_model);
    this.out_proj = new nn.Linear(d_model, d_model);
    this.heads = heads;
    this.dropout = attention_dropout;
  }

  override forward(x: Tensor, source: Tensor, context: modeling.AttentionContext): Tensor {
    const split = (projected: Tensor): Tensor => modeling.split_heads(projected, this.heads);
    const project = (): [Tensor, Tensor] => [split(this.k_proj(source)), split(this.v_proj(source))];
    return this.out_proj(modeling.attend(this, split(this.q_proj(x)), project, context, { dropout: this.dropout }));
  }
}

export class WhisperLayer extends nn.Module {
  self_attn: WhisperAttention;
  self_attn_layer_norm: nn.LayerNorm;
  encoder_attn: WhisperAttention | null;
  encoder_attn_layer_norm: nn.LayerNorm | null;
  fc1: nn.Linear;
  fc2: nn.Linear;
  final_layer_norm: nn.LayerNorm;
  activation_fn: modeling.Activation;
  activation_dropout: nn.Dropout;
  dropout: nn.Dropout;

  constructor(config: WhisperConfig, side: "encoder" | "decoder") {
    super();
    const [heads, inner] = [config[`${side}_attention_heads`], config[`${side}_ffn_dim`]];
    this.self_attn = new WhisperAttention(config, heads);
    this.self_attn_layer_norm = new nn.LayerNorm(config.d_model);
    this.encoder_attn = side === "decoder" ? new WhisperAttention(config, heads) : null;
    this.encoder_attn_layer_norm = side === "decoder" ? new nn.LayerNorm(config.d_model) : null;
    this.fc1 = new nn.Linear(config.d_model, inner);
    this.fc2 = new nn.Linear(inner, config.d_model);
    this.final_layer_norm = new nn.LayerNorm(config.d_model);
    this.activation_fn = modeling.get_activation(config, "activation_function");
    this.activation_dropout = new nn.Dropout(config.activation_dropout);
    this.dropout = new nn.Dropout(config.dropout);
  }

  override forward(x: Tensor, context: modeling.AttentionContext = {}, audio?: Tensor): Tensor {
    const { cache, collector } = context;
    const normed = this.self_attn_layer_norm(x);
    x = x.add(this.dropout(this.self_attn(normed, normed, context)));
    if (audio && this.encoder_attn && this.encoder_attn_layer_norm)
      x = x.add(this.dropout(this.encoder_attn(this.encoder_attn_layer_norm(x), audio, { cache, collector })));
    const inner = this.activation_dropout(this.activation_fn(this.fc1(this.final_layer_norm(x))));
    return x.add(this.dropout(this.fc2(inner)));
  }
}

/** Sines and then cosines of each position, at wavelengths from 2π to 10,000 times that. */
function sinusoids(length: number, width: number): Tensor {
  const rates = torch
    .arange(width / 2)
    .mul(-Math.log(10000) / (width / 2 - 1))
    .exp();
  const angles = torch.arange(length).unsqueeze(1).mul(rates);
  return torch.cat([angles.sin(), angles.cos()], 1);
}

export class WhisperEncoder extends nn.Module {
  gradient_checkpointing = false;
  conv1: nn.Conv1d;
  conv2: nn.Conv1d;
  embed_positions: nn.Embedding;
  layers: nn.ModuleList<WhisperLayer>;
  layer_norm: nn.LayerNorm;
  dropout: nn.Dropout;

  constructor(config: WhisperConfig) {
    super();
    this.conv1 = new nn.Conv1d(config.num_mel_bins, config.d_model, 3, { padding: 1 });
    this.conv2 = new nn.Conv1d(config.d_model, config.d_model, 3, { stride: 2, padding: 1 });
    this.embed_positions = new nn.Embedding(config.max_source_positions, config.d_model).requires_grad_(false);
    this.layers = modeling.repeat_layers(config.encoder_layers, () => new WhisperLayer(config, "encoder"));
    this.layer_norm = new nn.LayerNorm(config.d_model);
    this.dropout = new nn.Dropout(config.dropout);
  }

  override forward(features: Tensor, collector = new modeling.Collector()): modeling.BaseModelOutput {
    const frames = 2 * this.embed_positions.num_embeddings;
    if (features.shape[2] !== frames)
      throw new torch.ArgumentError(
        `Whisper takes ${frames} frames, but got ${features.shape[2]}: pad or trim the audio`,
      );
    const convolved = F.gelu(this.conv2(F.gelu(this.conv1(features))));
    const x = this.dropout(convolved.transpose(1, 2).add(this.embed_positions.weight));
    return collector.outputs(this.layer_norm(collector.run(this, this.layers, x, () => [collector.watching({})])));
  }
}

export class WhisperDecoder extends nn.Module {
  gradient_checkpointing = false;
  embed_tokens: nn.Embedding;
  embed_positions: nn.Embedding;
  layers: nn.ModuleList<WhisperLayer>;
  layer_norm: nn.LayerNorm;
  dropout: nn.Dropout;

  constructor(config: WhisperConfig) {
    super();
    this.embed_tokens = new nn.Embedding(config.vocab_size, config.d_model, config.pad_token_id);
    this.embed_positions = new nn.Embedding(config.max_target_positions, config.d_model);
    this.layers = modeling.repeat_layers(config.decoder_layers, () => new WhisperLayer(config, "decoder"));
    this.layer_norm = new nn.LayerNorm(config.d_model);
    this.dropout = new nn.Dropout(config.dropout);
  }

  override forward(
    ids: Tensor,
    context: modeling.AttentionContext & { places: Tensor },
    audio: Tensor,
    collector = new modeling.Collector(),
  ): modeling.BaseModelOutput {
    const x = this.dropout(this.embed_tokens(ids).add(this.embed_positions(context.places)));
    const args = [collector.watching(context), audio];
    return collector.outputs(this.layer_norm(collector.run(this, this.layers, x, () => args)));
  }
}

/** Marks random spans in each row of `present`, [batch, places], which says where the recording is not padding. */
function randomSpans(config: WhisperConfig, axis: "time" | "feature", present: Tensor): Tensor {
  const [batch, places] = present.shape;
  const [span, device] = [config[`mask_${axis}_length`], present.device];
  if (!(span >= 1 && span <= places))
    throw new torch.ArgumentError(`mask_${axis}_length must be from 1 to ${places}, but is ${span}`);
  const lengths = present.float().sum(1, true);
  const expected = lengths.mul(config[`mask_${axis}_prob`] / span);
  const rounded = expected.add(torch.rand([1], { device })).floor();
  const counts = rounded.clamp_min(config[`mask_${axis}_min_masks`]).clamp_max(Math.floor(places / span));
  // The spans start at the places with the lowest random numbers, and may overlap.
  const fits = torch.arange(places, { device }).le(lengths.sub(span));
  const ranks = torch.rand([batch, places], { device }).where(fits, 2).argsort(1).argsort(1);
  const starts = ranks.lt(counts).logical_and(fits).float();
  return F.max_pool1d(F.pad(starts, [span - 1, 0]), span, 1).bool();
}

/** SpecAugment: silences random spans of time, and random bands of frequency. */
function specAugment(config: WhisperConfig, features: Tensor, mask: Tensor | null): Tensor {
  const [batch, bands, frames] = features.shape;
  let x = features;
  if (config.mask_time_prob > 0)
    x = x.masked_fill(randomSpans(config, "time", mask ?? x.new_ones([batch, frames])).unsqueeze(1), 0);
  if (config.mask_feature_prob > 0)
    x = x.masked_fill(randomSpans(config, "feature", x.new_ones([batch, bands])).unsqueeze(2), 0);
  return x;
}

/** As in transformers, only SpecAugment looks at `attention_mask`: the encoder hears the padding too. */
const INPUTS = [
  "input_features",
  "attention_mask",
  "decoder_input_ids",
  "decoder_attention_mask",
  "encoder_outputs",
  "past_key_values",
] as const;
const BARE_INPUTS = [...INPUTS, ...modeling.OUTPUT_OPTIONS] as const;

type Outputs = modeling.PairedOutputs & Record<"last_hidden_state" | "encoder_last_hidden_state", Tensor>;

export class WhisperModel extends modeling.PreTrainedModel<WhisperConfig> {
  static override readonly published_keys = { renamed: [[/^model\./, ""]], ignored: /^proj_out\./ } as const;
  encoder = new WhisperEncoder(this.config);
  decoder = new WhisperDecoder(this.config);

  constructor(config: modeling.ConfigOf<WhisperConfig> = {}) {
    super(config, DEFAULTS, SUPPORTED);
    const { init_std, max_source_positions, d_model } = this.config;
    modeling.init_normal(this, init_std);
    modeling.temporaries(() => this.encoder.embed_positions.weight.copy_(sinusoids(max_source_positions, d_model)));
  }

  override forward(...args: modeling.ForwardArguments<typeof BARE_INPUTS>): Outputs {
    const { need, encoder_outputs, past_key_values: cache, ...inputs } = modeling.bind_inputs(this, BARE_INPUTS, args);
    const { config } = this;
    const collector = (): modeling.Collector => new modeling.Collector(inputs, config);
    const augmented = (features: Tensor): Tensor =>
      config.apply_spec_augment && this.training ? specAugment(config, features, inputs.attention_mask) : features;
    const encoded = encoder_outputs
      ? { last_hidden_state: encoder_outputs }
      : this.encoder(augmented(need("input_features")), collector());
    const [ids, audio] = [need("decoder_input_ids"), encoded.last_hidden_state];
    const context = modeling.causal_context(ids, inputs.decoder_attention_mask, cache, config.max_target_positions);
    const decoded = this.decoder(ids, context, audio, collector());
    const { last_hidden_state } = decoded;
    return { last_hidden_state, encoder_last_hidden_state: audio, ...modeling.paired_outputs(encoded, decoded) };
  }
}

const WRITER_INPUTS = [...INPUTS, "labels", "logits_to_keep", ...modeling.OUTPUT_OPTIONS] as const;

export class WhisperForConditionalGeneration extends modeling.GenerativeModel<WhisperConfig> {
  static override readonly published_keys = { base: "model" };
  model = new WhisperModel(this.config);
  proj_out = new nn.Linear(this.config.d_model, this.config.vocab_size, { bias: false });

  constructor(config: modeling.ConfigOf<WhisperConfig> = {}) {
    super(config, DEFAULTS, SUPPORTED);
    if (this.config.tie_word_embeddings) this.tie(this.proj_out, this.model.decoder.embed_tokens);
    else modeling.init_normal(this.proj_out, this.config.init_std);
  }

  encode(input_features: Tensor): Tensor {
    return this.model.encoder(input_features).last_hidden_state;
  }

  override forward(...args: modeling.ForwardArguments<typeof WRITER_INPUTS>): modeling.ModelOutput {
    const { need: _, labels, logits_to_keep, ...inputs } = modeling.bind_inputs(this, WRITER_INPUTS, args);
    inputs.decoder_input_ids ??= labels && modeling.shift_right(labels, this.config);
    const { last_hidden_state, encoder_last_hidden_state: __, ...more } = this.model(inputs);
    const logits = this.proj_out(modeling.last_positions(last_hidden_state, logits_to_keep));
    return { logits, loss: labels && modeling.token_loss(logits, labels), ...more };
  }
}
