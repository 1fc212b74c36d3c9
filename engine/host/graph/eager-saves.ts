import type { Gradient } from "../../compiler/program.ts";
import { memoize } from "../../core/cache.ts";
import type { Runnable } from "../dispatch/program-node.ts";
import { writableOf } from "../dispatch/writable.ts";
import type { Storage } from "../tensor/storage.ts";
import type { Segment } from "./segment.ts";

/** A call that had the storage as one of its inputs or outputs. */
type Use = readonly [gradient: Gradient, from: "input" | "output", index: number];

/** Outside `unsavedEagerly`, so that the closure holds no tensor. */
function savedByNone(uses: readonly Use[]): () => boolean {
  let isSaved: boolean | undefined;
  const saves = ([gradient, from, index]: Use): boolean =>
    gradient.halves.saved.some((source) => source.from === from && source.index === index);
  return () => !(isSaved ??= uses.some(saves));
}

/** For each tensor that enters or leaves the graph, whether eager mode's backward pass would do without it. */
export function unsavedEagerly(
  { calls, tensors, externals }: Segment,
  results: readonly number[],
): Runnable["mayBeWritten"] {
  const uses = new Map<Storage, Use[]>();
  const usesOf = (id: number): Use[] => memoize(uses, tensors[id].storage, (): Use[] => []);
  for (const { signature, gradient, inputs, outputs } of calls) {
    if (!gradient) continue;
    const writable = writableOf(signature);
    inputs.forEach((id, index) => writable?.input[index] ?? usesOf(id).push([gradient, "input", index]));
    outputs.forEach((id, index) => writable?.output[index] ?? usesOf(id).push([gradient, "output", index]));
  }
  return {
    input: externals.map(({ id }) => savedByNone(usesOf(id))),
    output: results.map((id) => savedByNone(usesOf(id))),
  };
}
