import { SHORT_COLUMN } from "../ir/loop.ts";
import { cat, type Value } from "./prims/index.ts";

const SHORT = 4096;
const LONGEST_JOINED = 2 ** 24;

/**
 * Combines all elements of tensors of one dtype. A long reduction takes a dispatch or two of its own, but those over
 * short columns share one. So each tensor is first folded onto itself, and the results are joined and reduced together.
 */
export function reduceList(tensors: readonly Value[], combiner: "sum" | "amax" | "amin"): Value {
  const shorten = (x: Value): Value => {
    const { numel } = x;
    if (typeof numel === "number") {
      if (numel <= SHORT) return x.reshape([numel]);
      if (numel % SHORT_COLUMN === 0) return x.reshape([SHORT_COLUMN, numel / SHORT_COLUMN])[combiner]([0]);
    }
    return x[combiner]().reshape([1]);
  };
  const groups: Value[][] = [];
  let joined = Infinity;
  for (const piece of tensors.map(shorten)) {
    const length = Number(piece.numel);
    if (joined + length > LONGEST_JOINED) {
      groups.push([]);
      joined = 0;
    }
    groups[groups.length - 1].push(piece);
    joined += length;
  }
  const totals = groups.map((pieces) => cat(pieces, 0)[combiner]());
  return totals.reduce((x, y) => x[({ sum: "add", amax: "maximum", amin: "minimum" } as const)[combiner]](y));
}
