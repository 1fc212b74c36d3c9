import type { Expr, Facts } from "../../../ir/thread.ts";
import type { ThreadBuilder } from "../../../ir/thread-builder.ts";
import { int } from "../../../ir/thread-expressions.ts";

/**
 * All that generated code may assume of a size that is passed as a uniform: that it is 1, a multiple of 4 that is
 * not negative, some other positive number, or negative.
 */
export type SizeClass = "1" | "4" | "+" | "-";

export function classOfSize(size: number): SizeClass {
  if (size === 1) return "1";
  if (size < 0) return "-";
  return size % 4 === 0 ? "4" : "+";
}

/** Joined, they are a cache key. */
export const classesOfSizes = (sizes: readonly number[]): SizeClass[] => sizes.map(classOfSize);

const factsOfClass = (sizeClass: SizeClass): Facts => ({
  multipleOf: sizeClass === "4" ? 4 : 1,
  nonNegative: sizeClass !== "-",
});

export function sizeUniform(builder: ThreadBuilder, slot: number, classes: readonly SizeClass[]): Expr {
  if (classes[slot] === "1") return int(1);
  return builder.uniform(`size${slot}`, { kind: "size", slot }, factsOfClass(classes[slot]));
}
