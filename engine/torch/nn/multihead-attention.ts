import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { operator, type Tensor } from "../tensor/index.ts";
import { xavier_normal_, xavier_uniform_, zeros_ } from "./init.ts";
import { layer, type LayerArguments } from "./layer.ts";
import { Linear } from "./linear.ts";

const attend = operator("multi_head_attention");

export type Mask = Tensor | null;

const settings = defineSignature(
  (
    embed_dim: number,
    num_heads: number,
    dropout = 0,
    bias = true,
    add_bias_kv = false,
    add_zero_attn = false,
    kdim: number | null = null,
    vdim: number | null = null,
    batch_first = false,
  ) => ({ embed_dim, num_heads, dropout, bias, add_bias_kv, add_zero_attn, kdim, vdim, batch_first }),
);

const inputs = defineSignature(
  (
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Mask = null,
    need_weights = true,
    attn_mask: Mask = null,
    average_attn_weights = true,
    is_causal = false,
  ) => ({ query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal }),
);

/** A Linear whose weights its owner reads directly, so that it must not be swapped for a quantized one. */
export class NonDynamicallyQuantizableLinear extends Linear {}

/** Attention with several heads, between projections. In its masks, true hides a key. */
export class MultiheadAttention extends layer(settings) {
  override kdim = this.given.kdim ?? this.embed_dim;
  override vdim = this.given.vdim ?? this.embed_dim;
  head_dim = this.embed_dim / this.num_heads;
  _qkv_same_embed_dim = this.kdim === this.embed_dim && this.vdim === this.embed_dim;
  in_proj_weight = this.optionalParameter(
    "in_proj_weight",
    this._qkv_same_embed_dim,
    3 * this.embed_dim,
    this.embed_dim,
  );
  q_proj_weight = this.optionalParameter("q_proj_weight", !this._qkv_same_embed_dim, this.embed_dim, this.embed_dim);
  k_proj_weight = this.optionalParameter("k_proj_weight", !this._qkv_same_embed_dim, this.embed_dim, this.kdim);
  v_proj_weight = this.optionalParameter("v_proj_weight", !this._qkv_same_embed_dim, this.embed_dim, this.vdim);
  in_proj_bias = this.optionalParameter("in_proj_bias", this.given.bias, 3 * this.embed_dim);
  out_proj: Linear = new NonDynamicallyQuantizableLinear(this.embed_dim, this.embed_dim, this.given.bias, this.factory);
  bias_k = this.optionalParameter("bias_k", this.add_bias_kv, 1, 1, this.embed_dim);
  bias_v = this.optionalParameter("bias_v", this.add_bias_kv, 1, 1, this.embed_dim);

  constructor(...args: LayerArguments<typeof settings>) {
    super(...args);
    check(
      Number.isInteger(this.head_dim) && this.head_dim > 0,
      () => `MultiheadAttention: embed_dim ${this.embed_dim} does not split into ${this.num_heads} heads`,
    );
    this._reset_parameters();
  }

  _reset_parameters(): void {
    for (const x of [this.in_proj_weight, this.q_proj_weight, this.k_proj_weight, this.v_proj_weight])
      if (x) xavier_uniform_(x);
    for (const x of [this.in_proj_bias, this.out_proj.bias]) if (x) zeros_(x);
    for (const x of [this.bias_k, this.bias_v]) if (x) xavier_normal_(x);
  }

  /** With `need_weights: false` the weights are null, and a fused kernel runs. */
  override forward(...args: Call<typeof inputs>): [output: Tensor, weights: Tensor] {
    const { query, key, value, ...rest } = bindCall("MultiheadAttention", inputs, args);
    const { num_heads, in_proj_weight, in_proj_bias, bias_k, bias_v, add_zero_attn, training, batch_first } = this;
    const { q_proj_weight, k_proj_weight, v_proj_weight } = this;
    return attend(query, key === query ? null : key, value === key ? null : value, {
      ...{ num_heads, in_proj_weight, in_proj_bias, bias_k, bias_v, add_zero_attn, training, batch_first },
      ...{ q_proj_weight, k_proj_weight, v_proj_weight },
      ...rest,
      embed_dim_to_check: this.embed_dim,
      dropout_p: this.dropout,
      out_proj_weight: this.out_proj.weight,
      out_proj_bias: this.out_proj.bias,
      use_separate_proj_weight: !this._qkv_same_embed_dim,
    }) as [Tensor, Tensor];
  }
}
