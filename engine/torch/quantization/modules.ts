/** What `quantize_dynamic` and `quantize_` put in the place of float layers. */
import type { DType } from "../../core/dtype.ts";
import { refuseWrites } from "../../host/index.ts";
import { Module } from "../nn/module.ts";
import { operator, temporaries, type Tensor } from "../tensor/index.ts";
import { builtIn } from "../tensor/scope.ts";
import { reducesRange } from "./engine.ts";
import { dequantizeAffine } from "./schemes.ts";
import { QuantizedTensor } from "./tensors.ts";
import type { QuantizedWeight } from "./weights.ts";

type Layer = (input: Tensor, options: object) => Tensor;
const linear = operator<Layer>("quantized_linear");
const dynamicLinear = operator<Layer>("quantized_linear_dynamic");
const embedding = operator<Layer>("quantized_embedding");

export const weightCopy = (weight: Tensor): Tensor =>
  refuseWrites(weight, "a quantized layer's weight is a copy, so a write would not reach the layer: clone() it");

abstract class QuantizedLayer extends Module {
  /** The stored weight, with a row for each output channel. */
  declare qweight: Tensor;
  declare weight_scale: Tensor | null;
  declare weight_zero_point: Tensor | null;
  declare weight_sum: Tensor | null;

  constructor({ weight, ...rest }: QuantizedWeight) {
    super();
    for (const [name, tensor] of Object.entries({ qweight: weight, ...rest })) this.register_buffer(name, tensor);
  }

  protected get table(): Omit<QuantizedWeight, "weight_sum"> {
    return { weight: this.qweight, weight_scale: this.weight_scale, weight_zero_point: this.weight_zero_point };
  }

  protected dequantized(): Tensor {
    const column = (values: Tensor | null): Tensor | null => values?.unsqueeze(1) ?? null;
    return weightCopy(
      temporaries(() => dequantizeAffine(this.qweight, column(this.weight_scale), column(this.weight_zero_point))),
    );
  }
}

abstract class QuantizedLinear extends QuantizedLayer {
  readonly out_features = this.qweight.size(0);
  readonly in_features = this.qweight.size(1);
  declare bias: Tensor | null;

  constructor(weight: QuantizedWeight, bias: Tensor | null) {
    super(weight);
    this.register_buffer("bias", bias && bias.detach().clone());
  }

  override extra_repr(): string {
    return `in_features=${this.in_features}, out_features=${this.out_features}, dtype=torch.${this.qweight.dtype}`;
  }
}

/** Quantizes each input over its own range, and multiplies integers. No gradient passes through it. */
export class DynamicQuantizedLinear extends QuantizedLinear {
  weight(): QuantizedTensor {
    const scale = this.weight_scale as Tensor;
    const zeroPoint = this.weight_zero_point ?? scale.new_zeros(scale.shape, { dtype: "int64" });
    return new QuantizedTensor({ integers: this.qweight, scale, zeroPoint, axis: 0 });
  }

  override forward(input: Tensor): Tensor {
    const { weight_sum, bias } = this;
    return dynamicLinear(input, { ...this.table, weight_sum, bias, reduce_range: reducesRange() });
  }
}

/** Multiplies floats, and widens each weight as the kernel reads it. Gradients reach its input. */
export class WeightOnlyLinear extends QuantizedLinear {
  /** A read-only float32 copy. */
  get weight(): Tensor {
    return this.dequantized();
  }

  override forward(input: Tensor): Tensor {
    return linear(input, { ...this.table, bias: this.bias, dtype: input?.dtype });
  }
}

/** A table with a scale for each row. */
export class QuantizedEmbedding extends QuantizedLayer {
  readonly num_embeddings = this.qweight.size(0);
  readonly embedding_dim = this.qweight.size(1);
  /** Has no elements. Its dtype is the result's, and follows `module.to(dtype)`. */
  declare like: Tensor;

  constructor(weight: QuantizedWeight, dtype: DType) {
    super(weight);
    this.register_buffer("like", weight.weight.new_empty([0], { dtype }), { persistent: false });
  }

  /** A read-only float32 copy. */
  get weight(): Tensor {
    return this.dequantized();
  }

  override forward(input: Tensor): Tensor {
    return embedding(input, { ...this.table, dtype: this.like.dtype });
  }

  override extra_repr(): string {
    return `${this.num_embeddings}, ${this.embedding_dim}, dtype=torch.${this.qweight.dtype}`;
  }
}

builtIn(WeightOnlyLinear, QuantizedEmbedding);
