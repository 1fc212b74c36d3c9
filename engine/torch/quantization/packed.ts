/** Layers whose weights stay packed in a few bits. Kernels unpack them as they read, so no float copy is ever made. */
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { blockLength } from "../../core/packing.ts";
import { Module } from "../nn/module.ts";
import { keywords, no_grad, operator, type Tensor } from "../tensor/index.ts";
import { builtIn } from "../tensor/scope.ts";
import { weightCopy } from "./modules.ts";

type Layer = (input: Tensor, options: object) => Tensor;
const linear = operator<Layer>("packed_linear");
const embedding = operator<Layer>("packed_embedding");
const unpack = operator<(options: object) => Tensor>("packed_weight");
const pack = operator<(weight: Tensor, groupSize: number) => [Tensor, Tensor]>("pack_int4");

/** The parameters of the operators in `ops/packed.ts`. */
export interface PackedWeight {
  readonly qweight: Tensor;
  readonly scales: Tensor;
  readonly super_scales: Tensor | null;
  readonly bits: number;
}

export class Int4WeightOnlyConfig {
  /** How many neighbouring weights of a row share a scale. */
  readonly group_size: number;

  constructor(...args: [group_size?: number | { group_size?: number }]) {
    const { group_size = 32 } = keywords<{ group_size: number }>("int4_weight_only", ["group_size"], args);
    check(
      group_size > 0 && group_size % blockLength(4) === 0,
      `int4_weight_only: group_size must be a multiple of ${blockLength(4)}, not ${group_size}`,
    );
    this.group_size = group_size;
  }
}

/** Weights in 4 bits with a float16 scale for each group, and activations as they are. The name is torchao's. */
export const int4_weight_only = (...args: ConstructorParameters<typeof Int4WeightOnlyConfig>): Int4WeightOnlyConfig =>
  new Int4WeightOnlyConfig(...args);

export function packInt4(weight: Tensor, { group_size }: Int4WeightOnlyConfig): PackedWeight {
  check(
    weight.size(1) % group_size === 0,
    () => `int4_weight_only: rows of ${weight.size(1)} weights cannot be cut into groups of ${group_size}`,
  );
  const [qweight, scales] = no_grad(() => pack(weight, group_size));
  return { qweight, scales, super_scales: null, bits: 4 };
}

abstract class PackedLayer extends Module {
  declare qweight: Tensor;
  declare scales: Tensor;
  declare super_scales: Tensor | null;
  readonly bits: number;

  constructor({ bits, ...tensors }: PackedWeight) {
    super();
    this.bits = bits;
    for (const [name, tensor] of Object.entries(tensors)) this.register_buffer(name, tensor);
  }

  protected get packed(): PackedWeight {
    return { qweight: this.qweight, scales: this.scales, super_scales: this.super_scales, bits: this.bits };
  }

  /** A read-only float32 copy. */
  get weight(): Tensor {
    return weightCopy(unpack(this.packed));
  }
}

/** Gradients reach its input. */
export class PackedLinear extends PackedLayer {
  readonly out_features = this.qweight.size(0);
  readonly in_features = (32 * this.qweight.size(1)) / this.bits;
  declare bias: Tensor | null;

  constructor(weight: PackedWeight, bias: Tensor | null) {
    super(weight);
    this.register_buffer("bias", bias && bias.detach().clone());
  }

  override forward(input: Tensor): Tensor {
    return linear(input, { ...this.packed, bias: this.bias });
  }

  override extra_repr(): string {
    return `in_features=${this.in_features}, out_features=${this.out_features}, bits=${this.bits}`;
  }
}

export class PackedEmbedding extends PackedLayer {
  readonly num_embeddings = this.qweight.size(0);
  readonly embedding_dim = (32 * this.qweight.size(1)) / this.bits;
  /** Has no elements. Its dtype is the result's, and follows `module.to(dtype)`. */
  declare like: Tensor;

  constructor(weight: PackedWeight, dtype: DType) {
    super(weight);
    this.register_buffer("like", weight.qweight.new_empty([0], { dtype }), { persistent: false });
  }

  override forward(input: Tensor): Tensor {
    return embedding(input, { ...this.packed, dtype: this.like.dtype });
  }

  override extra_repr(): string {
    return `${this.num_embeddings}, ${this.embedding_dim}, bits=${this.bits}`;
  }
}

builtIn(PackedLinear, PackedEmbedding);
