/** Inference through an encoder with no work spent on padding, under the conditions in which PyTorch does the same. */
import { modes } from "../../host/index.ts";
import { operator, temporaries, type Tensor } from "../tensor/index.ts";
import { Linear } from "./linear.ts";
import type { Module } from "./module.ts";
import { MultiheadAttention } from "./multihead-attention.ts";
import { LayerNorm } from "./normalization.ts";
import { TransformerEncoderLayer } from "./transformer-layers.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";

const packTokens = operator<(input: Tensor, padding: Tensor) => Tensor[]>("pack_tokens");
const unpackTokens = operator<(rows: Tensor, layout: Tensor[]) => Tensor>("unpack_tokens");
const encodePacked =
  operator<(rows: Tensor, layout: Tensor[], ...settings: unknown[]) => Tensor>("packed_encoder_layer");

let enabled = true;

/** `torch.backends.mha`. */
export const mha = {
  get_fastpath_enabled: (): boolean => enabled,
  set_fastpath_enabled: (value: boolean): void => void (enabled = value),
};

/** Whether calling it does just what the built-in class does, so that the call can be replaced. */
const isPlain = (module: Module, kind: { prototype: Module }): boolean =>
  module.forward === kind.prototype.forward && !module.training && !module.hasHooks();

/** The arguments of the packed operator for a layer, if it has the standard form. */
function settingsOf(layer: TransformerEncoderLayer): [weights: Tensor[], ...rest: unknown[]] | undefined {
  if (!isPlain(layer, TransformerEncoderLayer)) return undefined;
  const { self_attn: attention, linear1, linear2, norm1, norm2 } = layer;
  const activation = layer.activation === F.relu ? "relu" : layer.activation === F.gelu ? "gelu" : undefined;
  const isStandard =
    activation &&
    !layer.norm_first &&
    isPlain(attention, MultiheadAttention) &&
    attention.batch_first &&
    attention.num_heads % 2 === 0 &&
    !attention.bias_k &&
    !attention.add_zero_attn &&
    [linear1, linear2].every((linear) => isPlain(linear, Linear) && linear.in_features > 1) &&
    [norm1, norm2].every((norm) => isPlain(norm, LayerNorm)) &&
    [layer.dropout, layer.dropout1, layer.dropout2].every((dropout) => !dropout.training && !dropout.hasHooks());
  if (!isStandard) return undefined;
  const others = [attention.out_proj, linear1, linear2, norm1, norm2].flatMap(({ weight, bias }) => [weight, bias]);
  const weights = [attention.in_proj_weight, attention.in_proj_bias, ...others].filter((weight) => weight !== null);
  return weights.length === 12 ? [weights, attention.num_heads, activation, norm1.eps, norm2.eps] : undefined;
}

/** The output of `layers`, with zeros at the padding, or undefined where the fast path does not apply. */
export function encodeWithoutPadding(
  layers: Iterable<TransformerEncoderLayer>,
  src: Tensor,
  padding: Tensor,
): Tensor | undefined {
  const { grad, settings } = modes();
  const suits = src.ndim === 3 && src.numel() > 0 && src.dtype !== "float64" && padding.dtype === "bool";
  if (!enabled || !suits || settings.autocast?.[src.device] || settings.attention) return undefined;
  const stack = [...layers].map(settingsOf);
  if (!stack.every((layer) => layer !== undefined)) return undefined;
  if (grad && [src, ...stack.flatMap(([weights]) => weights)].some((tensor) => tensor.requires_grad)) return undefined;
  return temporaries(() => {
    const [packed, ...layout] = packTokens(src, padding);
    return unpackTokens(
      stack.reduce((rows, layer) => encodePacked(rows, layout, ...layer), packed),
      layout,
    );
  });
}
