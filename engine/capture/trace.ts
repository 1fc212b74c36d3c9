/** `torch.export` that finds out by itself which sizes may change. */
import { BrazierError } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import { leavesOf, mapLeaves } from "../core/tree.ts";
import { isTensor, scope } from "../tensor/index.ts";
import { exportProgram } from "./export.ts";
import type { ExportedProgram } from "./exported-program.ts";
import { printValue } from "./print-graph.ts";

const callsOf = ({ graph }: Pick<ExportedProgram, "graph">): string =>
  graph.nodes.flatMap((node) => (node.op === "call_function" ? node.target + printValue(node.args) : [])).join();

/** Frees the first axis of the arguments, or each axis in turn, and keeps it free if the function allows that. */
export function traceProgram<A extends unknown[], R>(
  fn: (...args: A) => R,
  args: Readonly<A>,
  axes: "first" | "all",
): ExportedProgram<A, R> {
  const shapes = leavesOf(args)
    .filter(isTensor)
    .map(({ shape }) => shape);
  const sizeAlong = (axis: number): number | undefined => shapes.find((shape) => axis < shape.length)?.[axis];
  const isFree = (free: readonly number[], size: number, axis: number): boolean =>
    free.includes(axis) && size === sizeAlong(axis);

  function attempt(free: readonly number[]): ExportedProgram<A, R> | undefined {
    const nameOf = (axis: number): string => (axis === 0 ? "the batch size" : `size ${axis}`);
    const dynamic_shapes = shapes.map((shape) =>
      shape.map((size, axis) => (isFree(free, size, axis) ? nameOf(axis) : null)),
    );
    const distant = (leaf: unknown): unknown =>
      isTensor(leaf)
        ? leaf.new_zeros(
            leaf.shape.map((size, axis) => (!isFree(free, size, axis) ? size : size < 16 ? 2 * size + 1 : size >> 1)),
          )
        : leaf;
    try {
      const program = exportProgram(fn, args, { dynamic_shapes });
      if (free.every((axis) => axis === 0)) return program;
      // Export tries sizes near the example's, where one that follows from them by a stride may look like a constant.
      const other = scope(() => callsOf(exportProgram(fn, mapLeaves(args, distant) as A, { dynamic_shapes })));
      return other === callsOf(program) ? program : undefined;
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
