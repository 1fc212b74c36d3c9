/** The forms in which a layer's matrix is held, and the layers that run each. */
import { type DType, ELEMENT_BYTES } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { blockLength } from "../../core/packing.ts";
import { nn, type Tensor } from "../../index.ts";
import { isTransposedLinear } from "../../torch/nn/linear.ts";
import { DynamicQuantizedLinear, QuantizedEmbedding, WeightOnlyLinear } from "../../torch/quantization/modules.ts";
import { int4_weight_only, PackedEmbedding, PackedLinear, packInt4 } from "../../torch/quantization/packed.ts";
import { int8_weight_only } from "../../torch/quantization/defaults.ts";
import { quantizeWeight } from "../../torch/quantization/weights.ts";
import { rowLengthOf, rowsOf, type TensorType } from "./checkpoint.ts";
import { SplitEmbedding, SplitLinear } from "./split.ts";

export type Quantization = "int8" | "int4";
/** By the names of a layer's fields: `weight` alone, or `qweight` and what goes with it. All have as many rows. */
export type Parts<T = Tensor> = Readonly<Record<string, T>>;
export type MatrixLayer = nn.Module & { weight: nn.Parameter; bias?: Tensor | null };

export const QUANTIZED_PARTS = ["qweight", "scales", "super_scales", "weight_scale", "weight_zero_point", "weight_sum"];

/** A subclass may compute something else, or have its weight read by its owner. */
export const isMatrixLayer = (module: nn.Module): module is MatrixLayer =>
  module.constructor === nn.Linear ||
  isTransposedLinear(module) ||
  (module.constructor === nn.Embedding && (module as nn.Embedding).max_norm === null);

/** [rows, length], with a row for each output or token. */
export const matrixShape = (layer: MatrixLayer): number[] =>
  isTransposedLinear(layer) ? layer.weight.shape.toReversed() : layer.weight.shape;

export const bytesOf = (type: TensorType): number => rowsOf(type) * rowLengthOf(type) * ELEMENT_BYTES[type.dtype];

export function quantizedTypes(kind: Quantization, [rows, length]: readonly number[]): Parts<TensorType> {
  return kind === "int8"
    ? { qweight: { dtype: "int8", shape: [rows, length] }, weight_scale: { dtype: "float32", shape: [rows] } }
    : {
        qweight: { dtype: "int32", shape: [rows, length / 8] },
        scales: { dtype: "float16", shape: [rows, length / blockLength(4), 1] },
      };
}

export function quantizeRows(kind: Quantization, rows: Tensor): Parts {
  if (kind === "int4") {
    const { qweight, scales } = packInt4(rows, int4_weight_only());
    return { qweight, scales };
  }
  const { weight, weight_scale } = quantizeWeight(rows.float(), int8_weight_only());
  return { qweight: weight, weight_scale: weight_scale as Tensor };
}

/** Throws unless the parts are those of a matrix of this shape. */
export function checkParts(name: string, parts: Parts<TensorType>, [rows, length]: readonly number[]): void {
  const { qweight, scales, super_scales: supers = scales } = parts;
  const bits = (32 * qweight.shape[1]) / length;
  const covers = ({ shape }: TensorType): boolean =>
    shape.length === 3 && length % shape[1] === 0 && shape[2] === scales.shape[2] && shape[2] <= 2;
  const fits = scales
    ? qweight.dtype === "int32" &&
      [2, 3, 4, 5, 6, 8].includes(bits) &&
      length % blockLength(bits) === 0 &&
      [scales, supers].every(covers)
    : qweight.dtype !== "int32" && qweight.shape[1] === length;
  check(
    fits && qweight.shape.length === 2 && Object.values(parts).every((part) => rowsOf(part) === rows),
    () => `size mismatch for ${name}: the checkpoint's quantized weight is no matrix of shape [${rows}, ${length}]`,
  );
}

export interface LayerSettings {
  /** Of the activations. */
  readonly dtype: DType;
  /** Whether its input is quantized too. */
  readonly isDynamic: boolean;
}

/** `first` is the number of its first row among those of `original`. */
function plainLayer(original: MatrixLayer, weight: nn.Parameter, first: number): nn.Module {
  const [rows, length] = weight.shape;
  const padding = original instanceof nn.Embedding ? (original.padding_idx ?? -1) - first : -1;
  const layer =
    original instanceof nn.Embedding
      ? new nn.Embedding(rows, length, { padding_idx: padding >= 0 && padding < rows ? padding : null, device: "meta" })
      : new nn.Linear(length, rows, { bias: false, device: "meta" });
  return Object.assign(layer, { weight });
}

function quantizedLayer(original: MatrixLayer, parts: Parts, bias: Tensor | null, settings: LayerSettings): nn.Module {
  const {
    qweight,
    scales,
    super_scales = null,
    weight_scale = null,
    weight_zero_point = null,
    weight_sum = null,
  } = parts;
  const isTable = original instanceof nn.Embedding;
  if (scales) {
    const packed = { qweight, scales, super_scales, bits: (32 * qweight.size(1)) / matrixShape(original)[1] };
    return isTable ? new PackedEmbedding(packed, settings.dtype) : new PackedLinear(packed, bias);
  }
  const weight = { weight: qweight, weight_scale, weight_zero_point, weight_sum };
  if (isTable) return new QuantizedEmbedding(weight, settings.dtype);
  return new (settings.isDynamic ? DynamicQuantizedLinear : WeightOnlyLinear)(weight, bias);
}

/** What takes the place of `original`, over one or more runs of its rows. A float `weight` among them is a parameter. */
export function layerOver(original: MatrixLayer, shards: readonly Parts[], settings: LayerSettings): nn.Module {
  const bias = original.bias ?? null;
  if (shards.length === 1) return quantizedLayer(original, shards[0], bias, settings);
  const rows = Object.values(shards[0])[0].size(0);
  const parts = shards.map((shard, index) =>
    shard.weight ? plainLayer(original, shard.weight, index * rows) : quantizedLayer(original, shard, null, settings),
  );
  const shape = matrixShape(original);
  return original instanceof nn.Embedding
    ? new SplitEmbedding(parts, shape, rows)
    : new SplitLinear(parts, shape, bias);
}
