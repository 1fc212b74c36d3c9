/** GPT-2 and DistilGPT-2: a decoder with learned positions, whose norms come before its layers. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const DEFAULTS = {
  model_type: "gpt2",
  vocab_size: 50257,
  n_positions: 1024,
  n_embd: 768,
  n_layer: 12,
  n_head: 12,
  n_inner: null as number | null,
  activation_function: "gelu_new",
  resid_pdrop: 0.1,
  embd_pdrop: 0.1,
  attn_pdrop: 0.1,
  layer_norm_epsilon: 1e-5,
  initializer_range: 0.02,
  scale_attn_weights: true,
  scale_attn_by_inverse_layer_idx: false,
  tie_word_embeddings: true,
  bos_token_id: 50256 as number | null,
  eos_token_id: 50256 as number | null,
};
export type GPT2Config = typeof DEFAULTS;

/** A linear layer whose weight is stored as [in, out]. */
export class Conv1D extends nn.Module {
  /** Lets quantization and tensor parallelism take it for a `Linear`. */
  readonly fan_in_fan_out = true;
  weight: nn.Parameter;
  bias: nn.Parameter;

  constructor(from: number, to: number, std: number) {
    super();
    this.weight = new nn.Parameter(nn.init.normal_(torch.empty(from, to), 0, std));
    this.bias = new nn.Parameter(torch.zeros(to));
  }

  override forward(x: Tensor): Tensor {
    return nn.functional.linear(x, this.weight.t(), this.bias);
  }
}

/** The layers that add to the residual stream start smaller, so that its size does not grow with the depth. */
const residualStd = (config: GPT2Config): number => config.initializer_range / Math.sqrt(2 * config.n_layer);

export class GPT2Attention extends nn.Module {
  c_attn: Conv1D;
  c_proj: Conv1D;
  resid_dropout: nn.Dropout;
  heads: number;
  scale: number;
  dropout: number;

  constructor(config: GPT2Config, depth: number) {
    super();
    const width = modeling.head_width(config.n_embd, config.n_head);
    this.c_attn = new Conv1D(config.n_embd, 3 * config.n_embd, config.initializer_range);
    this.c_proj = new Conv1D(config.n_embd, config.n_embd, residualStd(config));
    this.resid_dropout = new nn.Dropout(config.resid_pdrop);
    this.heads = config.n_head;
    this.scale =
      (config.scale_attn_weights ? width ** -0.5 : 1) / (config.scale_attn_by_inverse_layer_idx ? depth + 1 : 1);
    this.dropout = config.attn_pdrop;
  }

  override forward(x: Tensor, context: modeling.AttentionContext): Tensor {
    const [q, k, v] = modeling.split_heads(this.c_attn(x), 3 * this.heads).chunk(3, 1);
    const attended = modeling.attend(this, q, () => [k, v], context, { scale: this.scale, dropout: this.dropout });
    return this.resid_dropout(this.c_proj(attended));
  }
}

export class GPT2MLP extends nn.Module {
  c_fc: Conv1D;
  c_proj: Conv1D;
  act: modeling.Activation;
  dropout: nn.Dropout;

  constructor(config: GPT2Config) {
    super();
    const inner = config.n_inner ?? 4 * config.n_embd;
    this.c_fc = new Conv1D(config.n_embd, inner, config.initializer_range);
    this.c_proj = new Conv1D(inner, config.n_embd, residualStd(config));
    this.act = modeling.get_activation(config, "activation_function");
    this.dropout = new nn.Dropout(config.resid_pdrop);
  }

  override forward(x: Tensor): Tensor {
    return this.dropout(this.c_proj(this.act(this.c_fc(x))));
  }
}

export class GPT2Block extends nn.Module {
  ln_1: nn.LayerNorm;
  attn: GPT2Attention;
  ln_2: nn.LayerNorm;
  mlp: GPT2MLP;

  constructor(config: GPT2Config, depth: number) {
    super();
    this.ln_1 = new nn.LayerNorm(config.n_embd, config.layer_norm_epsilon);
    this.attn = new GPT2Attention(config, depth);
    this.ln_2 = new nn.LayerNorm(config.n_embd, config.layer_norm_epsilon);
    this.mlp = new GPT2MLP(config);
  }

  override forward(x: Tensor, context: modeling.AttentionContext): Tensor {
    x = x.add(this.attn(this.ln_1(x), context));
    return x.add(this.mlp(this.ln_2(x)));
  }
}

const SUPPORTED = { model_type: ["gpt2"], add_cross_attention: [false] };
const UNUSED_KEYS = /\.attn\.(masked_)?bias$|^(lm_head|score)\./;
const INPUTS = [
  "input_ids",
  "past_key_values",
  "attention_mask",
  "token_type_ids",
  "position_ids",
  "inputs_embeds",
] as const;
const BARE_INPUTS = [...INPUTS, ...modeling.OUTPUT_OPTIONS] as const;

export class GPT2Model extends modeling.PreTrainedModel<GPT2Config> {
  static override readonly published_keys = { renamed: [[/^transformer\./, ""]], ignored: UNUSED_KEYS } as const;
  wte = new nn.Embedding(this.config.vocab_size, this.config.n_embd);
  wpe = new nn.Embedding(this.config.n_positions, this.config.n_embd);
  drop = new nn.Dropout(this.config.embd_pdrop);
  h = modeling.repeat_layers(this.config.n_layer, (depth) => new GPT2Block(this.config, depth));
  ln_f = new nn.LayerNorm(this.config.n_embd, this.config.layer_norm_epsilon);

  constructor(config: modeling.ConfigOf<GPT2Config> = {}) {
    super(config, DEFAULTS, SUPPORTED);
    modeling.init_normal(this, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof BARE_INPUTS>): modeling.BaseModelOutput {
    const { need, attention_mask, past_key_values, ...inputs } = modeling.bind_inputs(this, BARE_INPUTS, args);
    let x = inputs.inputs_embeds ?? this.wte(need("input_ids"));
    if (inputs.token_type_ids) x = x.add(this.wte(inputs.token_type_ids));
    const collector = new modeling.Collector(inputs, this.config);
    const context = collector.watching(
      modeling.causal_context(x, attention_mask, past_key_values, this.config.n_positions),
    );
    x = this.drop(x.add(this.wpe(inputs.position_ids ?? context.places)));
    return collector.outputs(this.ln_f(collector.run(this, this.h, x, () => [context])));
  }
}

const WRITER_INPUTS = [...INPUTS, "labels", "logits_to_keep", ...modeling.OUTPUT_OPTIONS] as const;

export class GPT2LMHeadModel extends modeling.GenerativeModel<GPT2Config> {
  static override readonly published_keys = { base: "transformer", ignored: UNUSED_KEYS };
  transformer = new GPT2Model(this.config);
  lm_head = new nn.Linear(this.config.n_embd, this.config.vocab_size, { bias: false });

  constructor(config: modeling.ConfigOf<GPT2Config> = {}) {
    super(config, DEFAULTS, SUPPORTED);
    if (this.config.tie_word_embeddings) this.tie(this.lm_head, this.transformer.wte);
    else modeling.init_normal(this.lm_head, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof WRITER_INPUTS>): modeling.ModelOutput {
    const { need: _, labels, logits_to_keep, ...inputs } = modeling.bind_inputs(this, WRITER_INPUTS, args);
    const { last_hidden_state, ...more } = this.transformer(inputs);
    const logits = this.lm_head(modeling.last_positions(last_hidden_state, logits_to_keep));
    return { logits, loss: labels && modeling.causal_loss(logits, labels), ...more };
  }
}

const CLASSIFIER_INPUTS = [...INPUTS, "labels", ...modeling.OUTPUT_OPTIONS] as const;

export class GPT2ForSequenceClassification extends modeling.PreTrainedModel<GPT2Config> {
  static override readonly published_keys = { base: "transformer", ignored: UNUSED_KEYS, optional: /^score\./ };
  transformer = new GPT2Model(this.config);
  score = new nn.Linear(this.config.n_embd, modeling.count_labels(this.config), { bias: false });

  constructor(config: modeling.ConfigOf<GPT2Config> = {}) {
    super(config, DEFAULTS, SUPPORTED);
    modeling.init_normal(this.score, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof CLASSIFIER_INPUTS>): modeling.ModelOutput {
    const { need: _, labels, ...inputs } = modeling.bind_inputs(this, CLASSIFIER_INPUTS, args);
    const { last_hidden_state, ...more } = this.transformer(inputs);
    const padding = (this.config.pad_token_id ?? null) as number | null;
    const logits = this.score(modeling.last_tokens(last_hidden_state, inputs.input_ids, padding));
    return { logits, loss: labels && modeling.classification_loss(logits, labels, this.config), ...more };
  }
}
