/** DistilBERT: half of BERT's layers under other names, with no token types and no pooler. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";
import * as bert from "./bert.ts";

const DEFAULTS = {
  model_type: "distilbert",
  vocab_size: 30522,
  max_position_embeddings: 512,
  sinusoidal_pos_embds: false,
  n_layers: 6,
  n_heads: 12,
  dim: 768,
  hidden_dim: 3072,
  dropout: 0.1,
  attention_dropout: 0.1,
  activation: "gelu",
  initializer_range: 0.02,
  qa_dropout: 0.1,
  seq_classif_dropout: 0.2,
  pad_token_id: 0,
  tie_word_embeddings: true,
};
export type DistilBertConfig = typeof DEFAULTS;
type Given = modeling.ConfigOf<DistilBertConfig>;

const SUPPORTED = { model_type: ["distilbert"] };
const EPSILON = 1e-12;

export class DistilBertSelfAttention extends nn.Module {
  q_lin: nn.Linear;
  k_lin: nn.Linear;
  v_lin: nn.Linear;
  out_lin: nn.Linear;
  heads: number;
  dropout: number;

  constructor({ dim, n_heads, attention_dropout }: DistilBertConfig) {
    super();
    modeling.head_width(dim, n_heads);
    this.q_lin = new nn.Linear(dim, dim);
    this.k_lin = new nn.Linear(dim, dim);
    this.v_lin = new nn.Linear(dim, dim);
    this.out_lin = new nn.Linear(dim, dim);
    this.heads = n_heads;
    this.dropout = attention_dropout;
  }

  override forward(x: Tensor, context: modeling.AttentionContext): Tensor {
    const [q, k, v] = [this.q_lin, this.k_lin, this.v_lin].map((layer) => modeling.split_heads(layer(x), this.heads));
    return this.out_lin(modeling.attend(this, q, () => [k, v], context, { dropout: this.dropout }));
  }
}

export class TransformerBlock extends nn.Module {
  attention: DistilBertSelfAttention;
  sa_layer_norm: nn.LayerNorm;
  ffn: nn.Module & { lin1: nn.Linear; lin2: nn.Linear };
  output_layer_norm: nn.LayerNorm;
  act: modeling.Activation;
  dropout: nn.Dropout;

  constructor(config: DistilBertConfig) {
    super();
    const { dim, hidden_dim } = config;
    this.attention = new DistilBertSelfAttention(config);
    this.sa_layer_norm = new nn.LayerNorm(dim, EPSILON);
    this.ffn = new nn.ModuleDict({ lin1: new nn.Linear(dim, hidden_dim), lin2: new nn.Linear(hidden_dim, dim) });
    this.output_layer_norm = new nn.LayerNorm(dim, EPSILON);
    this.act = modeling.get_activation(config, "activation");
    this.dropout = new nn.Dropout(config.dropout);
  }

  override forward(x: Tensor, context: modeling.AttentionContext): Tensor {
    x = this.sa_layer_norm(this.attention(x, context).add(x));
    return this.output_layer_norm(this.dropout(this.ffn.lin2(this.act(this.ffn.lin1(x)))).add(x));
  }
}

/** A sine and a cosine in turn, at wavelengths from 2π to 10,000 times that. */
function sinusoids(length: number, width: number): Tensor {
  const rates = torch.arange(0, width, 2).mul(-Math.log(10000) / width);
  const angles = torch.arange(length).unsqueeze(1).mul(rates.exp());
  return torch.stack([angles.sin(), angles.cos()], 2).flatten(1).narrow(1, 0, width);
}

type Embeddings = nn.Module &
  Record<"word_embeddings" | "position_embeddings", nn.Embedding> & { LayerNorm: nn.LayerNorm; dropout: nn.Dropout };

export class DistilBertModel extends modeling.PreTrainedModel<DistilBertConfig> {
  static override readonly published_keys = bert.keys_of(null);
  embeddings: Embeddings = new nn.ModuleDict({
    word_embeddings: new nn.Embedding(this.config.vocab_size, this.config.dim, this.config.pad_token_id),
    position_embeddings: new nn.Embedding(this.config.max_position_embeddings, this.config.dim),
    LayerNorm: new nn.LayerNorm(this.config.dim, EPSILON),
    dropout: new nn.Dropout(this.config.dropout),
  });
  transformer: nn.Module & { layer: nn.ModuleList<TransformerBlock> } = new nn.ModuleDict({
    layer: modeling.repeat_layers(this.config.n_layers, () => new TransformerBlock(this.config)),
  });

  constructor(config: Given = {}) {
    super(config, DEFAULTS, SUPPORTED);
    const { initializer_range, sinusoidal_pos_embds, max_position_embeddings, dim } = this.config;
    modeling.init_normal(this, initializer_range);
    const { weight } = this.embeddings.position_embeddings;
    if (sinusoidal_pos_embds)
      modeling.temporaries(() => weight.requires_grad_(false).copy_(sinusoids(max_position_embeddings, dim)));
  }

  override forward(...args: modeling.ForwardArguments<typeof bert.BARE_INPUTS>): modeling.BaseModelOutput {
    const { need, ...inputs } = modeling.bind_inputs(this, bert.BARE_INPUTS, args);
    const { word_embeddings, position_embeddings, LayerNorm, dropout } = this.embeddings;
    const words = inputs.inputs_embeds ?? word_embeddings(need("input_ids"));
    bert.check_length(words.size(1), this.config.max_position_embeddings);
    const positions = inputs.position_ids ?? torch.arange(words.size(1), { device: words.device });
    const collector = new modeling.Collector(inputs, this.config);
    const context = collector.watching(modeling.padding_context(words, inputs.attention_mask));
    const x = dropout(LayerNorm(words.add(position_embeddings(positions))));
    return collector.outputs(collector.run(this, this.transformer.layer, x, () => [context]));
  }
}

export class DistilBertForMaskedLM extends bert.EncoderWithHead<DistilBertConfig> {
  static override readonly published_keys = bert.keys_of("distilbert");
  protected readonly labels_tokens = true;
  distilbert = new DistilBertModel(this.config);
  vocab_transform = bert.head_layer(this.config, this.config.dim, this.config.dim);
  vocab_layer_norm = new nn.LayerNorm(this.config.dim, EPSILON);
  vocab_projector = bert.head_layer(this.config, this.config.dim, this.config.vocab_size);
  act = modeling.get_activation<"activation">(this.config, "activation");

  constructor(config: Given = {}) {
    super(config, DEFAULTS, SUPPORTED);
    if (this.config.tie_word_embeddings) this.tie(this.vocab_projector, this.distilbert.embeddings.word_embeddings);
  }

  logits_of(x: Tensor): Tensor {
    return this.vocab_projector(this.vocab_layer_norm(this.act(this.vocab_transform(x))));
  }
}

export class DistilBertForSequenceClassification extends bert.EncoderWithHead<DistilBertConfig> {
  static override readonly published_keys = bert.keys_of("distilbert");
  protected readonly labels_tokens = false;
  distilbert = new DistilBertModel(this.config);
  pre_classifier = bert.head_layer(this.config, this.config.dim, this.config.dim);
  classifier = bert.head_layer(this.config, this.config.dim, modeling.count_labels(this.config));
  dropout = new nn.Dropout(this.config.seq_classif_dropout);

  constructor(config: Given = {}) {
    super(config, DEFAULTS, SUPPORTED);
  }

  logits_of(x: Tensor): Tensor {
    return this.classifier(this.dropout(this.pre_classifier(x.get(":", 0)).relu()));
  }
}

export class DistilBertForTokenClassification extends bert.EncoderWithHead<DistilBertConfig> {
  static override readonly published_keys = bert.keys_of("distilbert");
  protected readonly labels_tokens = true;
  distilbert = new DistilBertModel(this.config);
  dropout = new nn.Dropout(this.config.dropout);
  classifier = bert.head_layer(this.config, this.config.dim, modeling.count_labels(this.config));

  constructor(config: Given = {}) {
    super(config, DEFAULTS, SUPPORTED);
  }

  logits_of(x: Tensor): Tensor {
    return this.classifier(this.dropout(x));
  }
}

export class DistilBertForQuestionAnswering extends bert.SpanFinder<DistilBertConfig> {
  static override readonly published_keys = bert.keys_of("distilbert");
  distilbert = new DistilBertModel(this.config);
  qa_outputs = bert.head_layer(this.config, this.config.dim, 2);
  override dropout = new nn.Dropout(this.config.qa_dropout);

  constructor(config: Given = {}) {
    super(config, DEFAULTS, SUPPORTED);
  }
}
