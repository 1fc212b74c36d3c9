/** `torch.export` that finds out by itself which sizes may change. */
import { BrazierError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { leavesOf } from "../../core/tree.ts";
import { isTensor } from "../tensor/index.ts";
import { exportProgram } from "./export.ts";
import type { ExportedProgram } from "./exported-program.ts";

/** Frees the first axis of the arguments, or each axis in turn, and keeps it free if the function allows that. */
export function traceProgram<A extends unknown[], R>(
  fn: (...args: A) => R,
  args: Readonly<A>,
  axes: "first" | "all",
): ExportedProgram<A, R> {
  const shapes = leavesOf(args).flatMap((leaf) => (isTensor(leaf) ? [leaf.shape] : []));
  const sizeAlong = (axis: number): number | undefined => shapes.find((shape) => axis < shape.length)?.[axis];
  const isFree = (free: readonly number[], size: number, axis: number): boolean =>
    free.includes(axis) && size === sizeAlong(axis);

  function attempt(free: readonly number[]): ExportedProgram<A, R> | undefined {
    const nameOf = (axis: number): string => (axis === 0 ? "the batch size" : `size ${axis}`);
    const dynamic_shapes = shapes.map((shape) =>
      shape.map((size, axis) => (isFree(free, size, axis) ? nameOf(axis) : null)),
    );
    try {
      return exportProgram(fn, args, { dynamic_shapes });
    } catch (error) {
      if (error instanceof BrazierError) return undefined;
      throw error;
    }
  }

  let best: { free: number[]; program?: ExportedProgram<A, R> } = { free: [] };
  for (const axis of range(axes === "first" ? 1 : Math.max(0, ...shapes.map((shape) => shape.length)))) {
    const free = [...best.free, axis];
    const program = attempt(free);
    if (program) best = { free, program };
  }
  return best.program ?? exportProgram(fn, args);
}
