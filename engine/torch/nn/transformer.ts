import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { bindCall, type Call, defineSignature, signatureOfFields } from "../../core/signature.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import { ModuleList } from "./containers.ts";
import { deepcopy } from "./deepcopy.ts";
import { encodeWithoutPadding } from "./fast-path.ts";
import { xavier_uniform_ } from "./init.ts";
import { type Factory, Layer, type LayerArguments, NO_FACTORY } from "./layer.ts";
import type { Module } from "./module.ts";
import type { Mask } from "./multihead-attention.ts";
import { LayerNorm } from "./normalization.ts";
import { type Activation, decoding, TransformerDecoderLayer, TransformerEncoderLayer } from "./transformer-layers.ts";

type Norm = (Module & ((input: Tensor) => Tensor)) | null;
type Hint = boolean | null;

const copies = <T extends Module>(module: T, count: number): ModuleList<T> =>
  new ModuleList(range(count).map(() => deepcopy(module)));

const encoder = defineSignature(
  (
    encoder_layer: TransformerEncoderLayer,
    num_layers: number,
    norm: Norm = null,
    enable_nested_tensor = true,
    mask_check = true,
  ) => ({ encoder_layer, num_layers, norm, enable_nested_tensor, mask_check }),
);
const encoding = defineSignature(
  (src: Tensor, mask: Mask = null, src_key_padding_mask: Mask = null, is_causal: Hint = null) => ({
    src,
    mask,
    src_key_padding_mask,
    is_causal,
  }),
);

/** A stack of copies of an encoder layer. In inference it skips the padding of a batch, and gives zeros there. */
export class TransformerEncoder extends Layer<ReturnType<typeof encoder>> {
  layers = copies(this.given.encoder_layer, this.given.num_layers);
  num_layers = this.given.num_layers;
  norm = this.given.norm;
  enable_nested_tensor = this.given.enable_nested_tensor;

  constructor(...args: Call<typeof encoder>) {
    super(encoder, args);
  }

  override forward(...args: Call<typeof encoding>): Tensor {
    const { src, mask, src_key_padding_mask, is_causal } = bindCall("TransformerEncoder", encoding, args);
    const padding = this.enable_nested_tensor && !mask && !is_causal ? src_key_padding_mask : null;
    const options = { src_mask: mask, src_key_padding_mask, is_causal: is_causal ?? false };
    const x =
      (padding && encodeWithoutPadding(this.layers, src, padding)) ??
      [...this.layers].reduce((input, layer) => layer(input, options), src);
    return this.norm ? this.norm(x) : x;
  }
}

const decoder = defineSignature((decoder_layer: TransformerDecoderLayer, num_layers: number, norm: Norm = null) => ({
  decoder_layer,
  num_layers,
  norm,
}));

/** A stack of copies of a decoder layer. */
export class TransformerDecoder extends Layer<ReturnType<typeof decoder>> {
  layers = copies(this.given.decoder_layer, this.given.num_layers);
  num_layers = this.given.num_layers;
  norm = this.given.norm;

  constructor(...args: Call<typeof decoder>) {
    super(decoder, args);
  }

  override forward(...args: Call<typeof decoding>): Tensor {
    const { tgt, memory, ...masks } = bindCall("TransformerDecoder", decoding, args);
    let x = tgt;
    for (const layer of this.layers) x = layer(x, memory, masks);
    return this.norm ? this.norm(x) : x;
  }
}

class TransformerSettings {
  constructor(
    public d_model = 512,
    public nhead = 8,
    public num_encoder_layers = 6,
    public num_decoder_layers = 6,
    public dim_feedforward = 2048,
    public dropout = 0.1,
    public activation: Activation = "relu",
    public custom_encoder: Module | null = null,
    public custom_decoder: Module | null = null,
    public layer_norm_eps = 1e-5,
    public batch_first = false,
    public norm_first = false,
    public bias = true,
  ) {}
}
const transformer = signatureOfFields(TransformerSettings);

class TransformerInputs {
  constructor(
    public src: Tensor,
    public tgt: Tensor,
    public src_mask: Mask = null,
    public tgt_mask: Mask = null,
    public memory_mask: Mask = null,
    public src_key_padding_mask: Mask = null,
    public tgt_key_padding_mask: Mask = null,
    public memory_key_padding_mask: Mask = null,
    public src_is_causal: Hint = null,
    public tgt_is_causal: Hint = null,
    public memory_is_causal = false,
  ) {}
}
const translating = signatureOfFields(TransformerInputs);

const squareMask = defineSignature((sz: number) => ({ sz }));

/** The encoder and the decoder of "Attention Is All You Need". */
export class Transformer extends Layer<ReturnType<typeof transformer>> {
  encoder: TransformerEncoder;
  decoder: TransformerDecoder;
  d_model = this.given.d_model;
  nhead = this.given.nhead;
  batch_first = this.given.batch_first;

  constructor(...args: LayerArguments<typeof transformer>) {
    super(transformer, args);
    const { num_encoder_layers, num_decoder_layers, custom_encoder, custom_decoder, ...each } = this.given;
    const norm = (): LayerNorm =>
      new LayerNorm(each.d_model, each.layer_norm_eps, { bias: each.bias, ...this.factory });
    this.encoder =
      (custom_encoder as TransformerEncoder | null) ??
      new TransformerEncoder(new TransformerEncoderLayer(each), num_encoder_layers, norm());
    this.decoder =
      (custom_decoder as TransformerDecoder | null) ??
      new TransformerDecoder(new TransformerDecoderLayer(each), num_decoder_layers, norm());
    this._reset_parameters();
  }

  /** The mask that hides later positions: -Infinity above the diagonal, and 0 elsewhere. */
  static generate_square_subsequent_mask(...args: Call<typeof squareMask, Factory>): Tensor {
    const { sz, ...factory } = bindCall("generate_square_subsequent_mask", squareMask, args, NO_FACTORY);
    return torch.full([sz, sz], -Infinity, factory).triu(1);
  }

  _reset_parameters(): void {
    for (const parameter of this.parameters()) if (parameter.ndim > 1) xavier_uniform_(parameter);
  }

  override forward(...args: Call<typeof translating>): Tensor {
    const given = bindCall("Transformer", translating, args);
    const { src, tgt, src_mask, src_key_padding_mask, src_is_causal, ...masks } = given;
    const batchDim = this.batch_first ? 0 : 1;
    check(
      src.size(-1) === this.d_model &&
        tgt.size(-1) === this.d_model &&
        (src.ndim !== 3 || src.size(batchDim) === tgt.size(batchDim)),
      () =>
        `Transformer: src [${src.shape}] and tgt [${tgt.shape}] must have one batch size, and the width ${this.d_model}`,
    );
    const memory = this.encoder(src, { mask: src_mask, src_key_padding_mask, is_causal: src_is_causal });
    return this.decoder(tgt, memory, masks);
  }
}
