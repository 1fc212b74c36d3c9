/** `nn.utils`. */
import { check } from "../../core/errors.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";

export * from "./clipping.ts";
export { deepcopy } from "./deepcopy.ts";
export * as parametrizations from "./parametrizations.ts";
export * as parametrize from "./parametrize-api.ts";
export { remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm } from "./reparametrize.ts";
export * as rnn from "./sequences.ts";

export const parameters_to_vector = (parameters: Iterable<Tensor>): Tensor =>
  torch.cat([...parameters].map((parameter) => parameter.flatten()));

/** Copies consecutive parts of `vec` into the parameters. */
export function vector_to_parameters(vec: Tensor, parameters: Iterable<Tensor>): void {
  const targets = [...parameters];
  check(vec.ndim === 1, () => `vector_to_parameters: expected a vector, but got shape [${vec.shape}]`);
  const parts = vec.detach().split(targets.map((target) => target.numel()));
  targets.forEach((target, index) => target.detach().copy_(parts[index].reshape(target.shape)));
}
