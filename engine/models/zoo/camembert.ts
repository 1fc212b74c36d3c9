/** CamemBERT, which has the layout of RoBERTa: an encoder that fills in masked tokens. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const DEFAULTS = {
  model_type: "camembert",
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
  pad_token_id: 1,
  tie_word_embeddings: true,
};
export type CamembertConfig = typeof DEFAULTS;

const SUPPORTED = {
  model_type: ["camembert", "roberta", "xlm-roberta"],
  position_embedding_type: ["absolute"],
  is_decoder: [false],
  add_cross_attention: [false],
};

export class CamembertEmbeddings extends nn.Module {
  word_embeddings: nn.Embedding;
  token_type_embeddings: nn.Embedding;
  LayerNorm: nn.LayerNorm;
  dropout: nn.Dropout;
  position_embeddings: nn.Embedding;
  padding: number;

  constructor(config: CamembertConfig) {
    super();
    this.padding = config.pad_token_id;
    this.word_embeddings = new nn.Embedding(config.vocab_size, config.hidden_size, this.padding);
    this.token_type_embeddings = new nn.Embedding(config.type_vocab_size, config.hidden_size);
    this.LayerNorm = new nn.LayerNorm(config.hidden_size, config.layer_norm_eps);
    this.dropout = new nn.Dropout(config.hidden_dropout_prob);
    this.position_embeddings = new nn.Embedding(config.max_position_embeddings, config.hidden_size, this.padding);
  }

  override forward(ids: Tensor, types: Tensor | null, positions: Tensor | null): Tensor {
    if (!positions) {
      // Tokens count up from the padding id, and padding stays at it.
      const limit = this.position_embeddings.num_embeddings - this.padding - 1;
      if (ids.shape[1] > limit)
        throw new torch.ArgumentError(
          `The sequence has ${ids.shape[1]} tokens, but the model has positions for only ${limit}`,
        );
      const isToken = ids.ne(this.padding);
      positions = isToken.cumsum(1).mul(isToken).add(this.padding);
    }
    const kinds = types ? this.token_type_embeddings(types) : this.token_type_embeddings.weight.get(0);
    return this.dropout(this.LayerNorm(this.word_embeddings(ids).add(kinds).add(this.position_embeddings(positions))));
  }
}

export class CamembertSelfAttention extends nn.Module {
  query: nn.Linear;
  key: nn.Linear;
  value: nn.Linear;
  heads: number;
  dropout: number;

  constructor({ hidden_size, num_attention_heads, attention_probs_dropout_prob }: CamembertConfig) {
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
export class CamembertOutput extends nn.Module {
  dense: nn.Linear;
  LayerNorm: nn.LayerNorm;
  dropout: nn.Dropout;

  constructor(config: CamembertConfig, width: number) {
    super();
    this.dense = new nn.Linear(width, config.hidden_size);
    this.LayerNorm = new nn.LayerNorm(config.hidden_size, config.layer_norm_eps);
    this.dropout = new nn.Dropout(config.hidden_dropout_prob);
  }

  override forward(branch: Tensor, residual: Tensor): Tensor {
    return this.LayerNorm(this.dropout(this.dense(branch)).add(residual));
  }
}

export class CamembertLayer extends nn.Module {
  attention: nn.Module & { self: CamembertSelfAttention; output: CamembertOutput };
  intermediate: nn.Module & { dense: nn.Linear };
  output: CamembertOutput;
  act: modeling.Activation;

  constructor(config: CamembertConfig) {
    super();
    const { hidden_size, intermediate_size } = config;
    this.attention = new nn.ModuleDict({
      self: new CamembertSelfAttention(config),
      output: new CamembertOutput(config, hidden_size),
    });
    this.intermediate = new nn.ModuleDict({ dense: new nn.Linear(hidden_size, intermediate_size) });
    this.output = new CamembertOutput(config, intermediate_size);
    this.act = modeling.get_activation(config, "hidden_act");
  }

  override forward(x: Tensor, context: modeling.AttentionContext): Tensor {
    x = this.attention.output(this.attention.self(x, context), x);
    return this.output(this.act(this.intermediate.dense(x)), x);
  }
}

export class CamembertModel extends nn.Module {
  embeddings: CamembertEmbeddings;
  encoder: nn.Module & { layer: nn.ModuleList<CamembertLayer> };

  constructor(config: CamembertConfig) {
    super();
    this.embeddings = new CamembertEmbeddings(config);
    this.encoder = new nn.ModuleDict({
      layer: modeling.repeat_layers(config.num_hidden_layers, () => new CamembertLayer(config)),
    });
  }

  override forward(
    ids: Tensor,
    mask: Tensor | null = null,
    types: Tensor | null = null,
    positions: Tensor | null = null,
  ): Tensor {
    const context = modeling.padding_context(ids, mask);
    let x = this.embeddings(ids, types, positions);
    for (const layer of this.encoder.layer) x = modeling.temporaries(() => layer(x, context));
    return x;
  }
}

export class CamembertLMHead extends nn.Module {
  dense: nn.Linear;
  layer_norm: nn.LayerNorm;
  decoder: nn.Linear;
  bias: nn.Parameter;

  constructor({ hidden_size, layer_norm_eps, vocab_size }: CamembertConfig) {
    super();
    this.dense = new nn.Linear(hidden_size, hidden_size);
    this.layer_norm = new nn.LayerNorm(hidden_size, layer_norm_eps);
    this.decoder = new nn.Linear(hidden_size, vocab_size, { bias: false });
    this.bias = this.decoder.bias = new nn.Parameter(torch.zeros(vocab_size));
  }

  override forward(x: Tensor): Tensor {
    return this.decoder(this.layer_norm(nn.functional.gelu(this.dense(x))));
  }
}

const INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids", "labels"] as const;

export class CamembertForMaskedLM extends modeling.PreTrainedModel<CamembertConfig> {
  static override readonly published_keys = { base: "roberta", ignored: /\bpooler\.|\.(position|token_type)_ids$/ };
  declare roberta: CamembertModel;
  declare lm_head: CamembertLMHead;

  constructor(config: modeling.ConfigOf<CamembertConfig> = {}) {
    super(config, DEFAULTS, SUPPORTED);
    const [roberta, lm_head] = [new CamembertModel(this.config), new CamembertLMHead(this.config)];
    // An optimizer's state goes by the order of the parameters, and transformers has the head first but in RoBERTa.
    Object.assign(this, this.config.model_type === "roberta" ? { roberta, lm_head } : { lm_head, roberta });
    if (this.config.tie_word_embeddings) this.tie(this.lm_head.decoder, this.roberta.embeddings.word_embeddings);
    modeling.init_normal(this, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof INPUTS>): modeling.ModelOutput {
    const { need, attention_mask, token_type_ids, position_ids, labels } = modeling.bind_inputs(this, INPUTS, args);
    const logits = this.lm_head(this.roberta(need("input_ids"), attention_mask, token_type_ids, position_ids));
    return { logits, loss: labels && modeling.token_loss(logits, labels) };
  }
}
