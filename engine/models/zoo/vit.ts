/** The Vision Transformer: an encoder whose tokens are the patches of an image. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const DEFAULTS = {
  model_type: "vit",
  hidden_size: 768,
  num_hidden_layers: 12,
  num_attention_heads: 12,
  head_dim: null as number | null,
  intermediate_size: 3072,
  hidden_act: "gelu",
  hidden_dropout_prob: 0,
  attention_probs_dropout_prob: 0,
  initializer_range: 0.02,
  layer_norm_eps: 1e-12,
  image_size: 224 as number | number[],
  patch_size: 16 as number | number[],
  num_channels: 3,
  qkv_bias: true,
  num_labels: null as number | null,
  id2label: null as Record<string, string> | null,
  problem_type: null as string | null,
};
export type ViTConfig = typeof DEFAULTS;

const pair = (size: number | number[]): number[] => (typeof size === "number" ? [size, size] : size);

export class ViTEmbeddings extends nn.Module {
  cls_token: nn.Parameter;
  position_embeddings: nn.Parameter;
  patch_embeddings: nn.Module & { projection: nn.Conv2d };
  dropout: nn.Dropout;
  image_size: number[];
  grid: number[];

  constructor(config: ViTConfig) {
    super();
    const [patch, width] = [pair(config.patch_size), config.hidden_size];
    const draw = (tokens: number): nn.Parameter =>
      new nn.Parameter(nn.init.trunc_normal_(torch.empty(1, tokens, width), 0, config.initializer_range));
    this.image_size = pair(config.image_size);
    this.grid = this.image_size.map((size, axis) => Math.floor(size / patch[axis]));
    this.cls_token = draw(1);
    this.position_embeddings = draw(this.grid[0] * this.grid[1] + 1);
    this.patch_embeddings = new nn.ModuleDict({ projection: new nn.Conv2d(config.num_channels, width, patch, patch) });
    this.dropout = new nn.Dropout(config.hidden_dropout_prob);
  }

  /** The positions of the patches, stretched to another grid. */
  positionsFor(size: number[]): Tensor {
    const [first, rest] = [this.position_embeddings.get(":", ":1"), this.position_embeddings.get(":", "1:")];
    const map = nn.functional.interpolate(rest.transpose(1, 2).unflatten(2, this.grid), { size, mode: "bicubic" });
    return torch.cat([first, map.flatten(2).transpose(1, 2)], 1);
  }

  override forward(images: Tensor, interpolate: boolean): Tensor {
    const [given, trained] = [images.shape.slice(2).join("×"), this.image_size.join("×")];
    if (given !== trained && !interpolate)
      throw new torch.ArgumentError(
        `The model takes ${trained} images, but got ${given}: resize them, or pass { interpolate_pos_encoding: true }`,
      );
    const patches = this.patch_embeddings.projection(images.to(this.cls_token.dtype));
    const x = torch.cat([this.cls_token.expand(images.shape[0], -1, -1), patches.flatten(2).transpose(1, 2)], 1);
    return this.dropout(
      x.add(given === trained ? this.position_embeddings : this.positionsFor(patches.shape.slice(2))),
    );
  }
}

export class ViTAttention extends nn.Module {
  q_proj: nn.Linear;
  k_proj: nn.Linear;
  v_proj: nn.Linear;
  o_proj: nn.Linear;
  heads: number;
  dropout: number;

  constructor(config: ViTConfig) {
    super();
    const { hidden_size, num_attention_heads: heads, qkv_bias: bias } = config;
    const inner = heads * (config.head_dim ?? modeling.head_width(hidden_size, heads));
    this.q_proj = new nn.Linear(hidden_size, inner, { bias });
    this.k_proj = new nn.Linear(hidden_size, inner, { bias });
    this.v_proj = new nn.Linear(hidden_size, inner, { bias });
    this.o_proj = new nn.Linear(inner, hidden_size);
    this.heads = heads;
    this.dropout = config.attention_probs_dropout_prob;
  }

  override forward(x: Tensor, context: modeling.AttentionContext = {}): Tensor {
    const [q, k, v] = [this.q_proj, this.k_proj, this.v_proj].map((layer) =>
      modeling.split_heads(layer(x), this.heads),
    );
    return this.o_proj(modeling.attend(this, q, () => [k, v], context, { dropout: this.dropout }));
  }
}

export class ViTLayer extends nn.Module {
  attention: ViTAttention;
  layernorm_before: nn.LayerNorm;
  layernorm_after: nn.LayerNorm;
  mlp: nn.Module & { fc1: nn.Linear; fc2: nn.Linear };
  act: modeling.Activation;
  dropout: nn.Dropout;

  constructor(config: ViTConfig) {
    super();
    const { hidden_size: width, intermediate_size: inner } = config;
    this.attention = new ViTAttention(config);
    this.layernorm_before = new nn.LayerNorm(width, config.layer_norm_eps);
    this.layernorm_after = new nn.LayerNorm(width, config.layer_norm_eps);
    this.mlp = new nn.ModuleDict({ fc1: new nn.Linear(width, inner), fc2: new nn.Linear(inner, width) });
    this.act = modeling.get_activation(config, "hidden_act");
    this.dropout = new nn.Dropout(config.hidden_dropout_prob);
  }

  override forward(x: Tensor, context: modeling.AttentionContext = {}): Tensor {
    x = x.add(this.dropout(this.attention(this.layernorm_before(x), context)));
    return x.add(this.dropout(this.mlp.fc2(this.act(this.mlp.fc1(this.layernorm_after(x))))));
  }
}

const RENAMED = [
  [/encoder\.layer\./, "layers."],
  [/attention\.attention\.([qkv])(uery|ey|alue)/, "attention.$1_proj"],
  [/attention\.output\.dense/, "attention.o_proj"],
  [/intermediate\.dense/, "mlp.fc1"],
  [/output\.dense/, "mlp.fc2"],
] as const;
const HEADS = /\bpooler\.|^classifier\./;
const BARE_INPUTS = ["pixel_values", "interpolate_pos_encoding", ...modeling.OUTPUT_OPTIONS] as const;

export class ViTModel extends modeling.PreTrainedModel<ViTConfig> {
  static override readonly published_keys = {
    renamed: [...RENAMED, [/^vit\./, ""]],
    ignored: HEADS,
    optional: HEADS,
  } as const;
  embeddings = new ViTEmbeddings(this.config);
  layers = modeling.repeat_layers(this.config.num_hidden_layers, () => new ViTLayer(this.config));
  layernorm = new nn.LayerNorm(this.config.hidden_size, this.config.layer_norm_eps);
  pooler: (nn.Module & { dense: nn.Linear }) | null;

  constructor(config: modeling.ConfigOf<ViTConfig> = {}, { add_pooling_layer = true } = {}) {
    super(config, DEFAULTS, { model_type: ["vit"], ...(add_pooling_layer && { pooler_act: ["tanh"] }) });
    const { hidden_size, pooler_output_size } = this.config;
    const outputs = Number(pooler_output_size ?? hidden_size);
    this.pooler = add_pooling_layer ? new nn.ModuleDict({ dense: new nn.Linear(hidden_size, outputs) }) : null;
    modeling.init_normal(this, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof BARE_INPUTS>): modeling.BaseModelOutput {
    const { need, ...inputs } = modeling.bind_inputs(this, BARE_INPUTS, args);
    const collector = new modeling.Collector(inputs, this.config);
    const embedded = this.embeddings(need("pixel_values"), inputs.interpolate_pos_encoding ?? false);
    const last = collector.run(this, this.layers, embedded, () => [collector.watching({})]);
    const x = this.layernorm(last);
    // As in transformers, the last of the hidden states comes before the norm.
    const outputs = { ...collector.outputs(last), last_hidden_state: x };
    return { ...outputs, ...(this.pooler && { pooler_output: this.pooler.dense(x.get(":", 0)).tanh() }) };
  }
}

const INPUTS = ["pixel_values", "labels", "interpolate_pos_encoding", ...modeling.OUTPUT_OPTIONS] as const;

export class ViTForImageClassification extends modeling.PreTrainedModel<ViTConfig> {
  static override readonly published_keys = { base: "vit", renamed: RENAMED, ignored: HEADS, optional: HEADS };
  vit = new ViTModel(this.config, { add_pooling_layer: false });
  classifier = new nn.Linear(this.config.hidden_size, modeling.count_labels(this.config));

  constructor(config: modeling.ConfigOf<ViTConfig> = {}) {
    super(config, DEFAULTS, { model_type: ["vit"] });
    modeling.init_normal(this.classifier, this.config.initializer_range);
  }

  override forward(...args: modeling.ForwardArguments<typeof INPUTS>): modeling.ModelOutput {
    const { need: _, labels, ...inputs } = modeling.bind_inputs(this, INPUTS, args);
    const { last_hidden_state, ...more } = this.vit(inputs);
    const logits = this.classifier(last_hidden_state.get(":", 0));
    return { logits, loss: labels && modeling.classification_loss(logits, labels, this.config), ...more };
  }
}
