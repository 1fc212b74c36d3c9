/** Gradients are dense, so the rows that a sparse one would hold are counted beside it: see `Storage.lookups`. */
import type { BoundCall } from "../tensor/call.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { release, requiresGrad, setGrad, type Tensor } from "../tensor/tensor.ts";
import { bindOperator } from "./bind.ts";
import { operatorNamed } from "./operators.ts";

export function countLookups(call: BoundCall, next: (call: BoundCall) => unknown): unknown {
  const [input, { storage, geometry }] = call.tensors;
  const result = next(call) as Tensor;
  const argument = (name: string): unknown => call.args[call.form.names.indexOf(name)];
  const own = (name: string, ...args: unknown[]): Tensor => next(bindOperator(operatorNamed(name), [args])) as Tensor;
  if (!argument("sparse") || !requiresGrad(result) || storage.provider) return result;
  if (!storage.lookups && modes().capture?.shapesOnly) return result;
  const apart = { capture: undefined, scope: undefined, step: undefined, region: undefined, grad: false };
  storage.lookups ??= withModes(apart, () => own("new_zeros", call.tensors[1], geometry.sizes.slice(0, 1), "float32"));
  storage.lookups.needsGrad = true;
  storage.onRelease ??= () => release(storage.lookups as Tensor);
  if (storage.lookups.geometry.sizes[0] !== geometry.sizes[0]) return result;
  const counted = own("_count_lookups", result, storage.lookups, input, argument("padding_idx"));
  release(result);
  return counted;
}

/** For a tensor that is set to zero. Of the two that have the counter, only the table frees it. */
export function forgetLookups({ storage: { lookups, onRelease } }: Tensor): void {
  if (lookups && !onRelease) setGrad(lookups, null);
}
