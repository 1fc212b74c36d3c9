import { StateError } from "../../core/errors.ts";
import { activeCapture } from "../dispatch/apply.ts";
import { activeRehearsal } from "../dispatch/rehearsal.ts";
import { realize, requiresGrad, type Tensor } from "../tensor/tensor.ts";

/** Points a tensor at other elements. A capture would lose track of it, so it is flushed first. */
export function adopt(tensor: Tensor, source: Tensor, reason: string): void {
  realize(source, reason);
  realize(tensor, reason);
  activeCapture()?.flush(reason);
  activeRehearsal()?.remember(tensor);
  const old = tensor.storage;
  Object.assign(tensor, { storage: source.storage.retain(), geometry: source.geometry, offset: source.offset });
  old.release();
  tensor.history++;
}

export function reshapeInPlace(tensor: Tensor, name: string, view: (source: Tensor) => Tensor): Tensor {
  if (requiresGrad(tensor) && !tensor.origin)
    throw new StateError(`${name}_ is not supported on a tensor that requires grad: use ${name}`);
  const result = view(tensor);
  adopt(tensor, result, `${name}_ changes a tensor's shape`);
  if (tensor.origin) tensor.origin = result.origin && { ...result.origin, tracked: tensor.origin.tracked };
  result.dispose();
  return tensor;
}
