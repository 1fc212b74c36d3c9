/** BERT: an encoder whose norms come after its layers, bare and with its heads. RoBERTa and DistilBERT share its parts. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const DEFAULTS = {
  model_type: "bert",
  vocab_size: 30522,
  hidden_size: 768,
  num_hidden_layers: 12,
  num_attention_heads: 12,
  intermediate_size: 3072,
  hidden_act: "gelu",
  hidden_dropout_prob: 0.1,
  attention_probs_dropout_prob: 0.1,
  max_position_embeddings: 512,
  type_vocab_size: 2,
  initializer_range: 0.02,
  layer_norm_eps: 1e-12,
  classifier_dropout: null as number | null,
  pad_token_id: 0,
  tie_word_embeddings: true,
};
export type BertConfig = typeof DEFAULTS;

const SUPPORTED = { position_embedding_type: ["absolute"], is_decoder: [false], add_cross_attention: [false] };

export function check_length(length: number, limit: number): void {
  if (length > limit)
    throw new torch.ArgumentError(`The sequence has ${length} tokens, but the model has positions for only ${limit}`);
}

export class BertEmbeddings extends nn.Module {
  word_embeddings: nn.Embedding;
  declare position_embeddings: nn.Embedding;
  declare token_type_embeddings: nn.Embedding;
  declare LayerNorm: nn.LayerNorm;
  dropout: nn.Dropout;
  /** In RoBERTa, tokens count up from the padding id, and padding stays at it. Null where they count from 0. */
  padding: number | null;

  constructor(config: BertConfig, padding: number | null) {
    super();
    const width = config.hidden_size;
    this.padding = padding;
    this.word_embeddings = new nn.Embedding(config.vocab_size, width, config.pad_token_id);
    const position_embeddings = new nn.Embedding(config.max_position_embeddings, width, padding);
    // An optimizer's state goes by the order of the parameters, and RoBERTa has its positions last.
    if (padding === null) this.position_embeddings = position_embeddings;
    this.token_type_embeddings = new nn.Embedding(config.type_vocab_size, width);
    this.LayerNorm = new nn.LayerNorm(width, config.layer_norm_eps);
    this.position_embeddings = position_embeddings;
    this.dropout = new nn.Dropout(config.hidden_dropout_prob);
  }

  /** `ids` is null where the embeddings were given. */
  positions(length: number, ids: Tensor | null): Tensor {
    const { padding, position_embeddings: table } = this;
    const first = padding === null ? 0 : padding + 1;
    check_length(length, table.num_embeddings - first);
    if (padding === null || !ids) return torch.arange(first, first + length, { device: table.weight.device });
    const isToken = ids.ne(padding);
    return isToken.cumsum(1).mul(isToken).add(padding);
  }

  override forward(words: Tensor, types: Tensor | null, positions: Tensor): Tensor {
    const kinds = types ? this.token_type_embeddings(types) : this.token_type_embeddings.weight.get(0);
    return this.dropout(this.LayerNorm(words.add(kinds).add(this.position_embeddings(positions))));
  }
}

export class BertSelfAttention extends nn.Module {
  query: nn.Linear;
  key: nn.Linear;
  value: nn.Linear;
  heads: number;
  dropout: number;

  constructor({ hidden_size, num_attention_heads, attention_probs_dropout_prob }: BertConfig) {
    super();
    modeling.head_width(hidden_size, num_attention_heads);
    this.query = new nn.Linear(hidden_size, hidden_size);
    this.key = new nn.Linear(hidden_size, hidden_size);
    this.value = new nn.Linear(hidden_size, hidden_size);
    this.heads = num_attention_heads;
    this.dropout = attention_probs_dropout_prob;
  }

  override forward(x: Tensor, context: modeling.AttentionContext): Tensor {
    const [q, k, v] = [this.query, this.key, this.value].map((layer) => modeling.split_heads(layer(x), this.heads));
    return modeling.attend(this, q, () => [k, v], context, { dropout: this.dropout });
  }
}

/** Projects a branch, adds it to the residual stream, and then normalizes. */
export class BertOutput extends nn.Module {
  dense: nn.Linear;
  LayerNorm: nn.LayerNorm;
  dropout: nn.Dropout;

  constructor(config: BertConfig, width: number) {
    super();
    this.dense = new nn.Linear(width, config.hidden_size);
    this.LayerNorm = new nn.LayerNorm(config.hidden_size, config.layer_norm_eps);
    this.dropout = new nn.Dropout(config.hidden_dropout_prob);
  }

  override forward(branch: Tensor, residual: Tensor): Tensor {
    return this.LayerNorm(this.dropout(this.dense(branch)).add(residual));
  }
}

export class BertLayer extends nn.Module {
  attention: nn.Module & { self: BertSelfAttention; output: BertOutput };
  intermediate: nn.Module & { dense: nn.Linear };
  output: BertOutput;
  act: modeling.Activation;

  constructor(config: BertConfig) {
    super();
    const { hidden_size, intermediate_size } = config;
    this.attention = new nn.ModuleDict({
      self: new BertSelfAttention(config),
      output: new BertOutput(config, hidden_size),
    });
    this.intermediate = new nn.ModuleDict({ dense: new nn.Linear(hidden_size, intermediate_size) });
    this.output = new BertOutput(config, intermediate_size);
    this.act = modeling.get_activation(config, "hidden_act");
  }

  override forward(x: Tensor, context: modeling.AttentionContext): Tensor {
    x = this.attention.output(this.attention.self(x, context), x);
    return this.output(this.act(this.intermediate.dense(x)), x);
  }
}

const INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids"] as const;
const MORE_INPUTS = ["inputs_embeds", ...modeling.OUTPUT_OPTIONS] as const;
export const BARE_INPUTS = [...INPUTS, ...MORE_INPUTS] as const;
export const HEAD_INPUTS = [...INPUTS, "labels", ...MORE_INPUTS] as const;
const SPAN_INPUTS = [...INPUTS, "start_positions", "end_positions", ...MORE_INPUTS] as const;

/** The heads of all these encoders. A checkpoint may have another task's, or lack this one's. */
const HEADS = /^(cls|lm_head|classifier|pre_classifier|qa_outputs|vocab_\w+)\.|\bpooler\./;
const UNUSED_KEYS = new RegExp(`${HEADS.source}|\\.(position|token_type)_ids$`);

/** For an encoder in the field `base`, or with null for a bare one. */
export const keys_of = (base: string | null): modeling.PublishedKeys => ({
  ...(base ? { base } : { renamed: [[/^(bert|roberta|distilbert)\./, ""]] }),
  ignored: UNUSED_KEYS,
  optional: HEADS,
});

export class BertModel extends modeling.PreTrainedModel<BertConfig> {
  static override readonly published_keys = keys_of(null);
  /** The defaults of its config, and the values that it implements. */
  static readonly settings: [BertConfig, modeling.Supported] = [DEFAULTS, { ...SUPPORTED, model_type: ["bert"] }];
  embeddings: BertEmbeddings;
  encoder: nn.Module & { layer: nn.ModuleList<BertLayer> };
  pooler: (nn.Module & { dense: nn.Linear }) | null;

  constructor(given: modeling.ConfigOf<BertConfig> = {}, { add_pooling_layer = true } = {}) {
    super(given, ...new.target.settings);
    const { config } = this;
    const { hidden_size } = config;
    this.embeddings = new BertEmbeddings(config, config.model_type === "bert" ? null : config.pad_token_id);
    this.encoder = new nn.ModuleDict({
      layer: modeling.repeat_layers(config.num_hidden_layers, () => new BertLayer(config)),
    });
    this.pooler = add_pooling_layer ? new nn.ModuleDict({ dense: new nn.Linear(hidden_size, hidden_size) }) : null;
    modeling.init_normal(this, config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof BARE_INPUTS>): modeling.BaseModelOutput {
    const { need, ...inputs } = modeling.bind_inputs(this, BARE_INPUTS, args);
    const words = inputs.inputs_embeds ?? this.embeddings.word_embeddings(need("input_ids"));
    const positions = inputs.position_ids ?? this.embeddings.positions(words.size(1), inputs.input_ids);
    const collector = new modeling.Collector(inputs, this.config);
    const context = collector.watching(modeling.padding_context(words, inputs.attention_mask));
    const embedded = this.embeddings(words, inputs.token_type_ids, positions);
    const x = collector.run(this, this.encoder.layer, embedded, () => [context]);
    return { ...collector.outputs(x), ...(this.pooler && { pooler_output: this.pooler.dense(x.get(":", 0)).tanh() }) };
  }
}

/** An encoder, in the field that `published_keys.base` names, under a head that gives logits. */
export abstract class EncoderWithHead<Config extends object = BertConfig> extends modeling.PreTrainedModel<Config> {
  /** Whether there is a label for each token, and not one for each text. */
  protected abstract readonly labels_tokens: boolean;

  abstract logits_of(last_hidden_state: Tensor, pooler_output?: Tensor): Tensor;

  override forward(...args: modeling.ForwardArguments<typeof HEAD_INPUTS>): modeling.ModelOutput {
    const { need: _, labels, ...inputs } = modeling.bind_inputs(this, HEAD_INPUTS, args);
    const { last_hidden_state, pooler_output, ...more } = this.base_model(inputs) as modeling.BaseModelOutput;
    const logits = this.logits_of(last_hidden_state, pooler_output);
    if (!labels) return { logits, loss: null, ...more };
    const loss = this.labels_tokens
      ? modeling.token_loss(logits, labels)
      : modeling.classification_loss(logits, labels, this.config);
    return { logits, loss, ...more };
  }
}

/** A linear layer that starts as transformers' heads do. */
export function head_layer(config: { initializer_range: number }, from: number, to: number): nn.Linear {
  const layer = new nn.Linear(from, to);
  modeling.init_normal(layer, config.initializer_range);
  return layer;
}

export const head_dropout = (config: BertConfig): nn.Dropout =>
  new nn.Dropout(config.classifier_dropout ?? config.hidden_dropout_prob);

/** Finds where an answer starts and ends in a text. */
export abstract class SpanFinder<Config extends object = BertConfig> extends modeling.PreTrainedModel<Config> {
  abstract qa_outputs: nn.Linear;
  declare dropout?: nn.Dropout;

  override forward(...args: modeling.ForwardArguments<typeof SPAN_INPUTS>): modeling.SpanOutput {
    const { need: _, start_positions, end_positions, ...inputs } = modeling.bind_inputs(this, SPAN_INPUTS, args);
    const { last_hidden_state: x, ...more } = this.base_model(inputs) as modeling.BaseModelOutput;
    const [start_logits, end_logits] = this.qa_outputs(this.dropout ? this.dropout(x) : x).unbind(-1);
    // A position past the end of the text is left out.
    const lossOf = (logits: Tensor, positions: Tensor): Tensor =>
      nn.functional.cross_entropy(logits, positions.flatten().clamp(0, x.size(1)), { ignore_index: x.size(1) });
    const loss =
      start_positions &&
      end_positions &&
      lossOf(start_logits, start_positions).add(lossOf(end_logits, end_positions)).div(2);
    return { start_logits, end_logits, loss, ...more };
  }
}

export class BertLMPredictionHead extends nn.Module {
  transform: nn.Module & { dense: nn.Linear; LayerNorm: nn.LayerNorm };
  decoder: nn.Linear;
  bias: nn.Parameter;
  act: modeling.Activation;

  constructor(config: BertConfig) {
    super();
    const { hidden_size: width, vocab_size } = config;
    const LayerNorm = new nn.LayerNorm(width, config.layer_norm_eps);
    this.transform = new nn.ModuleDict({ dense: new nn.Linear(width, width), LayerNorm });
    this.decoder = new nn.Linear(width, vocab_size, { bias: false });
    this.bias = this.decoder.bias = new nn.Parameter(torch.zeros(vocab_size));
    this.act = modeling.get_activation(config, "hidden_act");
    modeling.init_normal(this, config.initializer_range);
  }

  override forward(x: Tensor): Tensor {
    return this.decoder(this.transform.LayerNorm(this.act(this.transform.dense(x))));
  }
}

export class BertForMaskedLM extends EncoderWithHead {
  static override readonly published_keys = keys_of("bert");
  protected readonly labels_tokens = true;
  bert = new BertModel(this.config, { add_pooling_layer: false });
  cls: nn.Module & { predictions: BertLMPredictionHead } = new nn.ModuleDict({
    predictions: new BertLMPredictionHead(this.config),
  });

  constructor(config: modeling.ConfigOf<BertConfig> = {}) {
    super(config, ...BertModel.settings);
    if (this.config.tie_word_embeddings) this.tie(this.cls.predictions.decoder, this.bert.embeddings.word_embeddings);
  }

  logits_of(x: Tensor): Tensor {
    return this.cls.predictions(x);
  }
}

export class BertForSequenceClassification extends EncoderWithHead {
  static override readonly published_keys = keys_of("bert");
  protected readonly labels_tokens = false;
  bert = new BertModel(this.config);
  dropout = head_dropout(this.config);
  classifier = head_layer(this.config, this.config.hidden_size, modeling.count_labels(this.config));

  constructor(config: modeling.ConfigOf<BertConfig> = {}) {
    super(config, ...BertModel.settings);
  }

  logits_of(_x: Tensor, pooled: Tensor): Tensor {
    return this.classifier(this.dropout(pooled));
  }
}

export class BertForTokenClassification extends EncoderWithHead {
  static override readonly published_keys = keys_of("bert");
  protected readonly labels_tokens = true;
  bert = new BertModel(this.config, { add_pooling_layer: false });
  dropout = head_dropout(this.config);
  classifier = head_layer(this.config, this.config.hidden_size, modeling.count_labels(this.config));

  constructor(config: modeling.ConfigOf<BertConfig> = {}) {
    super(config, ...BertModel.settings);
  }

  logits_of(x: Tensor): Tensor {
    return this.classifier(this.dropout(x));
  }
}

export class BertForQuestionAnswering extends SpanFinder {
  static override readonly published_keys = keys_of("bert");
  bert = new BertModel(this.config, { add_pooling_layer: false });
  qa_outputs = head_layer(this.config, this.config.hidden_size, 2);

  constructor(config: modeling.ConfigOf<BertConfig> = {}) {
    super(config, ...BertModel.settings);
  }
}
