/** Phi-3 and Phi-4: a Llama with one matrix for its queries, keys and values, and one for its MLP's two inputs. */
import { nn, type Tensor } from "../../index.ts";
import * as modeling from "../modeling.ts";
import * as llama from "./llama.ts";

const DEFAULTS = {
  model_type: "phi3",
  vocab_size: 32064,
  hidden_size: 3072,
  intermediate_size: 8192,
  resid_pdrop: 0,
  max_position_embeddings: 4096,
  original_max_position_embeddings: 4096,
  partial_rotary_factor: null as number | null,
  rms_norm_eps: 1e-5,
  sliding_window: null as number | null,
  pad_token_id: 32000 as number | null,
  eos_token_id: 32000 as number | number[] | null,
};
export type Phi3Config = llama.LlamaConfig & typeof DEFAULTS;

export class Phi3Attention extends nn.Module {
  o_proj: nn.Linear;
  qkv_proj: nn.Linear;
  /** How many heads the queries, the keys and the values have. */
  heads: number[];
  dropout: number;

  constructor(config: Phi3Config) {
    super();
    const { hidden_size, num_attention_heads: heads } = config;
    const [width, shared] = [llama.head_dim_of(config), config.num_key_value_heads ?? heads];
    this.o_proj = new nn.Linear(heads * width, hidden_size, { bias: false });
    this.qkv_proj = new nn.Linear(hidden_size, (heads + 2 * shared) * width, { bias: false });
    this.heads = [heads, shared, shared];
    this.dropout = config.attention_dropout;
  }

  override forward(x: Tensor, rotation: modeling.Rotation, context: modeling.AttentionContext): Tensor {
    const [q, k, v] = modeling.split_heads(this.qkv_proj(x), this.heads[0] + 2 * this.heads[1]).split(this.heads, 1);
    const project = (): [Tensor, Tensor] => [llama.rotate(k, rotation), v];
    return this.o_proj(modeling.attend(this, llama.rotate(q, rotation), project, context, { dropout: this.dropout }));
  }
}

export class Phi3MLP extends nn.Module {
  gate_up_proj: nn.Linear;
  down_proj: nn.Linear;
  activation_fn: modeling.Activation;

  constructor(config: Phi3Config) {
    super();
    this.gate_up_proj = new nn.Linear(config.hidden_size, 2 * config.intermediate_size, { bias: false });
    this.down_proj = new nn.Linear(config.intermediate_size, config.hidden_size, { bias: false });
    this.activation_fn = modeling.get_activation(config, "hidden_act");
  }

  override forward(x: Tensor): Tensor {
    const [gate, up] = this.gate_up_proj(x).chunk(2, -1);
    return this.down_proj(this.activation_fn(gate).mul(up));
  }
}

export class Phi3DecoderLayer extends nn.Module {
  self_attn: Phi3Attention;
  mlp: Phi3MLP;
  input_layernorm: nn.RMSNorm;
  post_attention_layernorm: nn.RMSNorm;
  dropout: nn.Dropout;

  constructor(config: Phi3Config) {
    super();
    this.self_attn = new Phi3Attention(config);
    this.mlp = new Phi3MLP(config);
    this.input_layernorm = new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
    this.post_attention_layernorm = new nn.RMSNorm(config.hidden_size, config.rms_norm_eps);
    this.dropout = new nn.Dropout(config.resid_pdrop);
  }

  override forward(x: Tensor, rotation: modeling.Rotation, context: modeling.AttentionContext): Tensor {
    x = x.add(this.dropout(this.self_attn(this.input_layernorm(x), rotation, context)));
    return x.add(this.dropout(this.mlp(this.post_attention_layernorm(x))));
  }
}

export class Phi3Model extends llama.LlamaModel {
  static override readonly family: llama.Family<Phi3Config> = {
    defaults: DEFAULTS,
    supported: { partial_rotary_factor: undefined },
    layer: (config) => new Phi3DecoderLayer(config),
    window: (config) => config.sliding_window,
    rope({ partial_rotary_factor, original_max_position_embeddings }, _layer, usual) {
      const kind = usual.rope_type ?? usual.type;
      // The first releases had other names for longrope.
      const rope_type = kind === "su" || kind === "yarn" ? "longrope" : kind;
      return { partial_rotary_factor, ...usual, rope_type, original_max_position_embeddings };
    },
  };
}

export class Phi3ForCausalLM extends llama.LlamaForCausalLM {
  static override readonly Body = Phi3Model;
}

export class Phi3ForSequenceClassification extends llama.LlamaForSequenceClassification {
  static override readonly Body = Phi3Model;
}
