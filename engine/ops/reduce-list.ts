import { range } from "../core/layout.ts";
import { cat, type Value } from "./prims/index.ts";

const COMBINERS = {
  sum: { pair: (x: Value, y: Value) => x.add(y), all: (x: Value) => x.sum() },
  max: { pair: (x: Value, y: Value) => x.maximum(y), all: (x: Value) => x.amax() },
  min: { pair: (x: Value, y: Value) => x.minimum(y), all: (x: Value) => x.amin() },
};

const FOLDS = 16;
const SHORT = 4096;
const LONGEST_JOINED = 2 ** 24;

/**
 * Combines all elements of tensors of one dtype. A reduction takes a dispatch or two of its own, but elementwise
 * loops share one. So each tensor is first folded onto itself, and the short results are joined and reduced together.
 */
export function reduceList(tensors: readonly Value[], combiner: keyof typeof COMBINERS): Value {
  const { pair, all } = COMBINERS[combiner];
  const shorten = (x: Value): Value => {
    const { numel } = x;
    if (typeof numel === "number" && numel % FOLDS === 0 && numel > 0) {
      const [flat, length] = [x.reshape([numel]), numel / FOLDS];
      return range(FOLDS)
        .map((fold) => flat.slice(0, fold * length, length))
        .reduce(pair);
    }
    return typeof numel === "number" && numel <= SHORT ? x.reshape([numel]) : all(x).reshape([1]);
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
  return groups.map((pieces) => all(cat(pieces, 0))).reduce(pair);
}
