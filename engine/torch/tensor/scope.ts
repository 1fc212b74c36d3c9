import { isThenable, modes, withModes } from "../../core/modes.ts";
import { leavesOf } from "../../core/tree.ts";
import { Tensor } from "../../host/tensor/tensor.ts";

const kept = new WeakSet<Tensor>();

/** Lets a tensor outlive every scope, and every compiled call, that it was made in. */
export function keep<T extends Tensor>(tensor: T): T {
  kept.add(tensor);
  tensor.storage.pending?.keep(tensor.storage);
  return tensor;
}

/**
 * Runs `body`, and frees the tensors that it made, but for those that it returns (alone, or in arrays, Maps and plain
 * objects) and those passed to `keep`. Parameters, buffers, gradients and optimizer state are always kept.
 */
export function scope<T>(body: () => T): T {
  const outer = modes().scope;
  const made = new Set<Tensor>();
  const close = <R>(result: R): R => {
    for (const leaf of leavesOf(result)) if (leaf instanceof Tensor && made.delete(leaf)) outer?.add(leaf);
    for (const tensor of made) if (!kept.has(tensor)) tensor.dispose();
    return result;
  };
  const fail = (error: unknown): never => {
    close(null);
    throw error;
  };
  return withModes({ scope: made }, () => {
    try {
      const result = body();
      return isThenable(result) ? (Promise.resolve(result).then(close, fail) as T) : close(result);
    } catch (error) {
      return fail(error);
    }
  });
}
