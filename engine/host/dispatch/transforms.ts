/** Where `torch.func` takes over the calls on its tensors. */
import type { Application } from "./apply.ts";
import type { FunctionDefinition } from "../../torch/autograd/custom-function.ts";
import type { Tensor } from "../tensor/tensor.ts";

export type TracedCall = Omit<Application, "grad" | "gradient">;

export interface Transforms {
  /** Gives one tensor for each of the signature's outputs. */
  applyOperator(call: TracedCall): Tensor[];
  applyFunction(definition: FunctionDefinition, args: readonly unknown[]): unknown;
  /** Whether `vmap` is running, which also has a say in random numbers that depend on no tensor. */
  isBatching(): boolean;
}

export let transforms: Transforms | undefined;

export function installTransforms(installed: Transforms): void {
  transforms = installed;
}

export const isTraced = (tensor: Tensor): boolean => tensor.storage.traced !== undefined;
