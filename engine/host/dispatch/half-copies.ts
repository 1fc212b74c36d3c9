/** The rounded copies of weights that autocast reads. A step that updates a weight writes its next copy too. */
import { readHalfCopies } from "../../compiler/half-copies.ts";
import { type Gradient, Program } from "../../compiler/program.ts";
import { memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import type { Located } from "../tensor/storage.ts";
import type { Runnable } from "./program-node.ts";
import { castStorage } from "./snapshot.ts";

/** Makes the copy if the last step has not. */
export function halfCopyOf({ storage, geometry, offset }: Located, dtype: DType): Located {
  if (storage.postponed?.isWritten) storage.postponed.step.flush();
  const half = (storage.half ??= {});
  if (half.copy?.dtype !== dtype) {
    storage.dropHalfCopy();
    half.copy = castStorage(storage, dtype);
  }
  half.wanted = dtype;
  return { storage: half.copy, geometry, offset };
}

/** On the CPU, keeping a copy costs more than rounding the weight as it is read. */
export const readsHalfCopy = ({ storage }: Located): boolean =>
  storage.half !== undefined && storage.device.name !== "cpu";

const readers = new WeakMap<Gradient, Map<string, Runnable>>();

/** An eager operator, reading the copies of those of its inputs that an optimizer trains. */
export function withHalfCopies(runnable: Runnable, inputs: readonly Located[]): Runnable {
  const { program, gradient } = runnable;
  if (!gradient || !inputs.some(readsHalfCopy)) return runnable;
  const isWeight = inputs.map((input, index) => readsHalfCopy(input) && !program.overwritten.has(index));
  const known = memoize(readers, gradient, () => new Map<string, Runnable>());
  return memoize(known, isWeight.join(), () => {
    const { graph, copies } = readHalfCopies(program.graph, isWeight);
    if (copies.length === 0) return runnable;
    const reader = new Program(graph, program.outputs, program.options);
    const wanted = [...gradient.wanted, ...copies.map(() => false)];
    return { ...runnable, program: reader, gradient: reader.gradient(wanted), copies };
  });
}
