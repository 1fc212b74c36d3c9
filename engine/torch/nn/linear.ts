import { defineSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { uniform_ } from "./init.ts";
import { layer, type LayerArguments } from "./layer.ts";
import { Module } from "./module.ts";

/** PyTorch's default for weights and biases: uniform within 1/√fan. */
export function resetUniformly(fan: number, parameters: Iterable<Tensor | null>): void {
  const bound = fan > 0 ? 1 / Math.sqrt(fan) : 0;
  for (const parameter of parameters) if (parameter) uniform_(parameter, -bound, bound);
}

/** Returns its input. It accepts any arguments, so that it can stand in for another module. */
export class Identity extends Module {
  constructor(..._unused: unknown[]) {
    super();
  }

  override forward(input: Tensor): Tensor {
    return input;
  }
}

const linear = defineSignature((in_features: number, out_features: number, bias = true) => ({
  in_features,
  out_features,
  bias,
}));

/** `input · weightᵀ + bias`. */
export class Linear extends layer(linear, "in_features out_features bias") {
  weight = this.newParameter(this.out_features, this.in_features);
  bias = this.optionalParameter("bias", this.given.bias, this.out_features);

  constructor(...args: LayerArguments<typeof linear>) {
    super(...args);
    this.reset_parameters();
  }

  reset_parameters(): void {
    resetUniformly(this.in_features, [this.weight, this.bias]);
  }

  override forward(input: Tensor): Tensor {
    return F.linear(input, this.weight, this.bias);
  }
}

const bilinear = defineSignature((in1_features: number, in2_features: number, out_features: number, bias = true) => ({
  in1_features,
  in2_features,
  out_features,
  bias,
}));

/** `input1ᵀ · weight · input2 + bias`, for each output feature. */
export class Bilinear extends layer(bilinear, "in1_features in2_features out_features bias") {
  weight = this.newParameter(this.out_features, this.in1_features, this.in2_features);
  bias = this.optionalParameter("bias", this.given.bias, this.out_features);

  constructor(...args: LayerArguments<typeof bilinear>) {
    super(...args);
    this.reset_parameters();
  }

  reset_parameters(): void {
    resetUniformly(this.in1_features, [this.weight, this.bias]);
  }

  override forward(input1: Tensor, input2: Tensor): Tensor {
    return F.bilinear(input1, input2, this.weight, this.bias);
  }
}

/** A linear layer that keeps its weight as [in, out], as GPT-2's do. A class's name would not outlast a minifier. */
export const isTransposedLinear = (module: Module): module is Module & Pick<Linear, "weight" | "bias"> =>
  Reflect.get(module, "fan_in_fan_out") === true;
