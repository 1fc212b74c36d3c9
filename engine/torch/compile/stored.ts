/** JavaScript cannot tell which of a graph's tensors the program still holds. These are the guesses; the rest get a recipe. */
import { isFloat } from "../../core/dtype.ts";
import { leavesOf } from "../../core/tree.ts";
import { modes, type Segment, type Storage } from "../../host/index.ts";
import { Tensor } from "../tensor/index.ts";

declare module "../../host/index.ts" {
  interface Modes {
    /** Collects the modules and other objects whose fields may hold tensors that must be stored. */
    readonly holders?: Set<object>;
  }
}

/** The tensors of a result, also from the fields of class instances near its top. */
export function returnedIn(tree: unknown, depth = 2): Tensor[] {
  return leavesOf(tree).flatMap((leaf) => {
    if (leaf instanceof Tensor) return [leaf];
    const hasFields = depth > 0 && typeof leaf === "object" && leaf !== null && !ArrayBuffer.isView(leaf);
    return hasFields ? returnedIn(Object.values(leaf), depth - 1) : [];
  });
}

/** The tensors in the fields of these objects. */
export function heldBy(holders: Iterable<object>): Tensor[] {
  const held: Tensor[] = [];
  for (const holder of holders) {
    for (const field of Object.values(holder)) {
      if (field instanceof Tensor) held.push(field);
      else if (typeof field === "object" && field !== null && typeof field[0] !== "number")
        for (const leaf of leavesOf(field)) if (leaf instanceof Tensor) held.push(leaf);
    }
  }
  return held;
}

/** For the playground's script transform, which sees in the source that a value may be read after its graph has run. */
export function noteHeld<T>(value: T): T {
  if (typeof value === "object") modes().holders?.add([value]);
  return value;
}

/** `largest` counts the elements of the graph's largest tensor. Where `changes`, no recipe will work for long. */
function isSmall({ geometry: { numel }, ndim, dtype }: Tensor, largest: number, changes: boolean): boolean {
  if (numel <= 1 || 256 * numel <= largest) return true;
  const isStatistic = numel <= 4096 && (ndim <= 1 || !isFloat(dtype));
  return (numel <= 64 && changes) || ((numel <= 64 || isStatistic) && 2 * numel <= largest);
}

/**
 * The results that no later call uses, which were computed to be kept, and the small ones, such as statistics: their
 * recipes would hold far more memory than they do. Those that follow from no tensor can always be made again.
 */
export function likelyWanted({ calls, tensors, made, borrowed, overwritten }: Segment): number[] {
  const dependent = new Set(borrowed.keys());
  const changes = overwritten.size > 0 || calls.some(({ gradient }) => gradient);
  let largest = 0;
  for (const { inputs, outputs } of calls) {
    if (inputs.some((id) => dependent.has(tensors[id].storage)))
      for (const id of outputs) dependent.add(tensors[id].storage);
    // The first input is the data. The others may be weights, which say nothing of how large the results are.
    for (const id of [...inputs.slice(0, 1), ...outputs]) largest = Math.max(largest, tensors[id].geometry.span);
  }
  const [used, wanted] = [new Set<Tensor | Storage>(), new Set<number>()];
  for (const { signature, inputs, outputs } of calls.toReversed()) {
    const isUsed = (id: number): boolean => used.has(signature.computes ? tensors[id].storage : tensors[id]);
    // The pieces of a split that are left over were not asked for one by one.
    const loose = signature.computes || !outputs.some(isUsed) ? outputs.filter((id) => !isUsed(id)) : [];
    for (const id of outputs) {
      const { storage } = tensors[id];
      const owner = made.get(storage);
      if (owner === undefined) continue;
      if (loose.includes(id) || (dependent.has(storage) && isSmall(tensors[owner], largest, changes)))
        wanted.add(owner);
    }
    for (const id of inputs) used.add(tensors[id]).add(tensors[id].storage);
  }
  return [...wanted];
}
