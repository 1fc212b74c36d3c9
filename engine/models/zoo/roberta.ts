/** RoBERTa, XLM-RoBERTa and CamemBERT: BERT's encoder with other positions and other heads. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";
import * as bert from "./bert.ts";

export type RobertaConfig = bert.BertConfig;
export type CamembertConfig = bert.BertConfig;
type Given = modeling.ConfigOf<RobertaConfig>;

/** Each class takes the configs of all three. */
function settingsOf(model_type: string, vocab_size: number): [RobertaConfig, modeling.Supported] {
  const [defaults, supported] = bert.BertModel.settings;
  return [
    { ...defaults, model_type, vocab_size, pad_token_id: 1 },
    { ...supported, model_type: ["roberta", "xlm-roberta", "camembert"] },
  ];
}

export class RobertaModel extends bert.BertModel {
  static override readonly settings = settingsOf("roberta", 50265);
}

export class RobertaLMHead extends nn.Module {
  dense: nn.Linear;
  layer_norm: nn.LayerNorm;
  decoder: nn.Linear;
  bias: nn.Parameter;

  constructor({ hidden_size, layer_norm_eps, vocab_size, initializer_range }: RobertaConfig) {
    super();
    this.dense = new nn.Linear(hidden_size, hidden_size);
    this.layer_norm = new nn.LayerNorm(hidden_size, layer_norm_eps);
    this.decoder = new nn.Linear(hidden_size, vocab_size, { bias: false });
    this.bias = this.decoder.bias = new nn.Parameter(torch.zeros(vocab_size));
    modeling.init_normal(this, initializer_range);
  }

  override forward(x: Tensor): Tensor {
    return this.decoder(this.layer_norm(nn.functional.gelu(this.dense(x))));
  }
}

export class RobertaForMaskedLM extends bert.EncoderWithHead {
  static override readonly published_keys = bert.keys_of("roberta");
  static readonly settings = RobertaModel.settings;
  protected readonly labels_tokens = true;
  declare roberta: RobertaModel;
  declare lm_head: RobertaLMHead;

  constructor(config: Given = {}) {
    super(config, ...new.target.settings);
    const roberta = new RobertaModel(this.config, { add_pooling_layer: false });
    const lm_head = new RobertaLMHead(this.config);
    // An optimizer's state goes by the order of the parameters, and transformers has the head first but in RoBERTa.
    Object.assign(this, this.config.model_type === "roberta" ? { roberta, lm_head } : { lm_head, roberta });
    if (this.config.tie_word_embeddings) this.tie(lm_head.decoder, roberta.embeddings.word_embeddings);
  }

  logits_of(x: Tensor): Tensor {
    return this.lm_head(x);
  }
}

export class CamembertForMaskedLM extends RobertaForMaskedLM {
  static override readonly settings = settingsOf("camembert", 30522);
}

export class RobertaForSequenceClassification extends bert.EncoderWithHead {
  static override readonly published_keys = bert.keys_of("roberta");
  protected readonly labels_tokens = false;
  roberta = new RobertaModel(this.config, { add_pooling_layer: false });
  dropout = bert.head_dropout(this.config);
  classifier: nn.Module & Record<"dense" | "out_proj", nn.Linear> = new nn.ModuleDict({
    dense: bert.head_layer(this.config, this.config.hidden_size, this.config.hidden_size),
    out_proj: bert.head_layer(this.config, this.config.hidden_size, modeling.count_labels(this.config)),
  });

  constructor(config: Given = {}) {
    super(config, ...RobertaModel.settings);
  }

  logits_of(x: Tensor): Tensor {
    const { dense, out_proj } = this.classifier;
    return out_proj(this.dropout(dense(this.dropout(x.get(":", 0))).tanh()));
  }
}

export class RobertaForTokenClassification extends bert.EncoderWithHead {
  static override readonly published_keys = bert.keys_of("roberta");
  protected readonly labels_tokens = true;
  roberta = new RobertaModel(this.config, { add_pooling_layer: false });
  dropout = bert.head_dropout(this.config);
  classifier = bert.head_layer(this.config, this.config.hidden_size, modeling.count_labels(this.config));

  constructor(config: Given = {}) {
    super(config, ...RobertaModel.settings);
  }

  logits_of(x: Tensor): Tensor {
    return this.classifier(this.dropout(x));
  }
}

export class RobertaForQuestionAnswering extends bert.SpanFinder {
  static override readonly published_keys = bert.keys_of("roberta");
  roberta = new RobertaModel(this.config, { add_pooling_layer: false });
  qa_outputs = bert.head_layer(this.config, this.config.hidden_size, 2);

  constructor(config: Given = {}) {
    super(config, ...RobertaModel.settings);
  }
}
