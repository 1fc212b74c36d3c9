/** Which of a segment's tensors are stored. JavaScript cannot tell which are still referenced, so the rest keep a recipe. */
import { leavesOf } from "../../core/tree.ts";
import type { Storage } from "../../host/tensor/storage.ts";
import { requiresGrad, Tensor } from "../../host/tensor/tensor.ts";
import type { Segment } from "../../host/graph/segment.ts";

/** The tensors of a result, also from the fields of class instances near its top. */
export function keepReturned(tree: unknown, keep: (storage: Storage) => void, depth = 2): void {
  for (const leaf of leavesOf(tree)) {
    if (leaf instanceof Tensor) keep(leaf.storage);
    else if (depth > 0 && typeof leaf === "object" && leaf !== null && !ArrayBuffer.isView(leaf))
      keepReturned(Object.values(leaf), keep, depth - 1);
  }
}

/** The tensors in the fields of the modules that ran, and of the objects among the arguments. */
export function keepHeld(segment: Segment, holders: Iterable<object>): void {
  const visit = (value: unknown): void => {
    if (value instanceof Tensor && value.storage.pending) segment.kept.add(value.storage);
  };
  for (const holder of holders) {
    for (const field of Object.values(holder)) {
      if (field instanceof Tensor) visit(field);
      else if (typeof field === "object" && field !== null && typeof field[0] !== "number")
        leavesOf(field).forEach(visit);
    }
  }
}

/**
 * Results that no later call uses, and that come from a tensor which is trained or overwritten: a running total, or a
 * statistic for a log. They were computed to be kept, and no recipe could make them later. One with a gradient is more
 * likely a result that a module's caller ignores, unless it is a scalar.
 */
export function looseEnds({ calls, tensors, externals, made, overwritten }: Segment): number[] {
  const trains = calls.some(({ gradient }) => gradient) || overwritten.size > 0;
  const trained = externals.filter((external) => trains && external.requiresGrad);
  const fleeting = new Set([...overwritten, ...trained.map(({ id }) => tensors[id].storage)]);
  for (const { inputs, outputs } of calls)
    if (inputs.some((id) => fleeting.has(tensors[id].storage)))
      for (const id of outputs) fleeting.add(tensors[id].storage);

  const [used, ends] = [new Set<Tensor | Storage>(), [] as number[]];
  for (const { signature, inputs, outputs } of calls.toReversed()) {
    const results = outputs.map((id) => tensors[id]);
    const isLoose = !results.some((result) => used.has(signature.computes ? result.storage : result));
    for (const result of isLoose ? results : []) {
      const owner = fleeting.has(result.storage) ? made.get(result.storage) : undefined;
      if (owner !== undefined && (result.ndim === 0 || !requiresGrad(result))) ends.push(owner);
    }
    for (const id of inputs) used.add(tensors[id]).add(tensors[id].storage);
  }
  return ends;
}

/** The tensors to store: those that are kept or that escaped before, and then the overwritten externals. */
export function resultsOf({ made, kept, node, overwritten, borrowed, isExposed }: Segment): number[] {
  const results: number[] = [];
  for (const [storage, id] of made)
    if (storage.references > 0 && (isExposed || kept.has(storage) || node.escaped?.has(id))) results.push(id);
  for (const storage of overwritten) results.push((borrowed.get(storage) as number[])[0]);
  return results;
}
