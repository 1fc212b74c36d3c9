/** Which of a segment's tensors are stored. JavaScript cannot tell which are still referenced, so the rest keep a recipe. */
import { leavesOf } from "../core/tree.ts";
import type { Storage } from "../tensor/storage.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Segment } from "./segment.ts";

/** The tensors of a result, also from the fields of class instances near its top. */
export function keepReturned(tree: unknown, keep: (storage: Storage) => void, depth = 2): void {
  for (const leaf of leavesOf(tree)) {
    if (leaf instanceof Tensor) keep(leaf.storage);
    else if (depth > 0 && typeof leaf === "object" && leaf !== null && !ArrayBuffer.isView(leaf))
      keepReturned(Object.values(leaf), keep, depth - 1);
  }
}

/** The tensors in the fields of the modules that ran. */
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

/** The tensors to store: those that are kept or that escaped before, and then the overwritten externals. */
export function resultsOf({ made, kept, node, overwritten, borrowed, isExposed }: Segment): number[] {
  const results: number[] = [];
  for (const [storage, id] of made)
    if (storage.references > 0 && (isExposed || kept.has(storage) || node.escaped?.has(id))) results.push(id);
  for (const storage of overwritten) results.push((borrowed.get(storage) as number[])[0]);
  return results;
}
