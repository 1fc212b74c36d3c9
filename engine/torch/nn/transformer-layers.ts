import { bindCall, type Call, defineSignature, signatureOfFields } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import { checkGiven, type Tensor } from "../tensor/index.ts";
import { Dropout } from "./dropout.ts";
import { Layer, type LayerArguments } from "./layer.ts";
import { Linear } from "./linear.ts";
import { type Mask, MultiheadAttention } from "./multihead-attention.ts";
import { LayerNorm } from "./normalization.ts";

type Step = (input: Tensor) => Tensor;
export type Activation = "relu" | "gelu" | Step;

const settings = defineSignature(
  (
    d_model: number,
    nhead: number,
    dim_feedforward = 2048,
    dropout = 0.1,
    activation: Activation = "relu",
    layer_norm_eps = 1e-5,
    batch_first = false,
    norm_first = false,
    bias = true,
  ) => ({ d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias }),
);

/** Its subclasses declare their modules themselves, since PyTorch's order of parameters follows theirs. */
abstract class TransformerLayer extends Layer<ReturnType<typeof settings>> {
  norm_first = this.given.norm_first;
  abstract linear1: Linear;
  abstract dropout: Dropout;
  abstract linear2: Linear;
  abstract activation: Step;

  constructor(...args: LayerArguments<typeof settings>) {
    super(settings, args);
  }

  protected newAttention(): MultiheadAttention {
    const { d_model, nhead, dropout, bias, batch_first } = this.given;
    return new MultiheadAttention(d_model, nhead, { dropout, bias, batch_first, ...this.factory });
  }

  protected newLinear(widens: boolean): Linear {
    const { d_model: narrow, dim_feedforward: wide, bias } = this.given;
    return new Linear(widens ? narrow : wide, widens ? wide : narrow, bias, this.factory);
  }

  protected newNorm(): LayerNorm {
    return new LayerNorm(this.given.d_model, this.given.layer_norm_eps, { bias: this.given.bias, ...this.factory });
  }

  protected chosenActivation(): Step {
    const { activation } = this.given;
    if (typeof activation === "function") return activation;
    checkGiven(["relu", "gelu"].includes(activation), 'activation must be "relu", "gelu" or a function', activation);
    return F[activation];
  }

  /** Adds what `block` makes of `x` to it, with the norm before the block or after the sum. */
  protected residual(x: Tensor, norm: Step, dropout: Step, block: Step): Tensor {
    return this.norm_first ? x.add(dropout(block(norm(x)))) : norm(x.add(dropout(block(x))));
  }

  protected feedForward(x: Tensor): Tensor {
    return this.linear2(this.dropout(this.activation(this.linear1(x))));
  }
}

/** Self-attention, unless there is a `memory`. */
const attending =
  (attention: MultiheadAttention, attn_mask: Mask, key_padding_mask: Mask, is_causal: boolean, memory?: Tensor): Step =>
  (x) =>
    attention(x, memory ?? x, memory ?? x, { attn_mask, key_padding_mask, is_causal, need_weights: false })[0];

const encoding = defineSignature(
  (src: Tensor, src_mask: Mask = null, src_key_padding_mask: Mask = null, is_causal = false) => ({
    src,
    src_mask,
    src_key_padding_mask,
    is_causal,
  }),
);

/** Self-attention and a feed-forward network, each with a residual connection and a norm. */
export class TransformerEncoderLayer extends TransformerLayer {
  self_attn = this.newAttention();
  linear1 = this.newLinear(true);
  dropout = new Dropout(this.given.dropout);
  linear2 = this.newLinear(false);
  norm1 = this.newNorm();
  norm2 = this.newNorm();
  dropout1 = new Dropout(this.given.dropout);
  dropout2 = new Dropout(this.given.dropout);
  activation = this.chosenActivation();

  override forward(...args: Call<typeof encoding>): Tensor {
    const { src, src_mask, src_key_padding_mask, is_causal } = bindCall("TransformerEncoderLayer", encoding, args);
    const own = attending(this.self_attn, src_mask, src_key_padding_mask, is_causal);
    const x = this.residual(src, this.norm1, this.dropout1, own);
    return this.residual(x, this.norm2, this.dropout2, (input) => this.feedForward(input));
  }
}

class DecoderInputs {
  constructor(
    public tgt: Tensor,
    public memory: Tensor,
    public tgt_mask: Mask = null,
    public memory_mask: Mask = null,
    public tgt_key_padding_mask: Mask = null,
    public memory_key_padding_mask: Mask = null,
    public tgt_is_causal: boolean | null = null,
    public memory_is_causal = false,
  ) {}
}
export const decoding = signatureOfFields(DecoderInputs);

/** Self-attention, attention over the encoder's output, and a feed-forward network. */
export class TransformerDecoderLayer extends TransformerLayer {
  self_attn = this.newAttention();
  multihead_attn = this.newAttention();
  linear1 = this.newLinear(true);
  dropout = new Dropout(this.given.dropout);
  linear2 = this.newLinear(false);
  norm1 = this.newNorm();
  norm2 = this.newNorm();
  norm3 = this.newNorm();
  dropout1 = new Dropout(this.given.dropout);
  dropout2 = new Dropout(this.given.dropout);
  dropout3 = new Dropout(this.given.dropout);
  activation = this.chosenActivation();

  override forward(...args: Call<typeof decoding>): Tensor {
    const { tgt, memory, ...masks } = bindCall("TransformerDecoderLayer", decoding, args);
    const own = attending(this.self_attn, masks.tgt_mask, masks.tgt_key_padding_mask, masks.tgt_is_causal ?? false);
    const { memory_mask, memory_key_padding_mask, memory_is_causal } = masks;
    const across = attending(this.multihead_attn, memory_mask, memory_key_padding_mask, memory_is_causal, memory);
    const x = this.residual(this.residual(tgt, this.norm1, this.dropout1, own), this.norm2, this.dropout2, across);
    return this.residual(x, this.norm3, this.dropout3, (input) => this.feedForward(input));
  }
}
