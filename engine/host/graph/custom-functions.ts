/** Brings `autograd.Function` into a compiled graph. */
import { memoize } from "../../core/cache.ts";
import type { FunctionDefinition } from "../../torch/autograd/custom-function.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { BackwardRecorder } from "./custom-backward.ts";

const recorders = new WeakMap<FunctionDefinition, BackwardRecorder | null>();

/** Undefined if the backward pass has to run eagerly, as it then always does. */
export function joinFunction(
  definition: FunctionDefinition,
  ...call: Parameters<BackwardRecorder["attach"]>
): Tensor | undefined {
  const recorder = memoize(recorders, definition, () => new BackwardRecorder(definition.name, true));
  let joined: Tensor | undefined;
  try {
    joined = recorder?.attach(...call);
  } catch {
    // Eager mode raises it at backward(), which may never be called.
  }
  if (!joined) recorders.set(definition, null);
  return joined;
}
