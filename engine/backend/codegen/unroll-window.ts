/** Turns a reduction over a small sliding window, as in pooling and depthwise convolution, into a pointwise loop. */
import { memoize } from "../../core/cache.ts";
import { range } from "../../core/layout.ts";
import type { Extent, Index, Instruction, Loop, Ref } from "../../ir/loop.ts";
import { axisMasks, mapInstruction } from "../../ir/loop.ts";
import type { TracedLoop, Workspace } from "./split-reduction.ts";

type Extents = Pick<Workspace, "resolve" | "derive">;

const COMBINE = { sum: "add", prod: "mul", min: "min", max: "max" } as const;

const reduceAxesOf = ({ axes }: Loop): number[] => axes.flatMap(({ role }, axis) => (role === "reduce" ? [axis] : []));

/** Whether some load moves along both a kept axis and a reduced one in steps so alike that their windows overlap. */
export function slides(loop: Loop, { resolve }: Extents): boolean {
  const reduced = reduceAxesOf(loop);
  const overlaps = ({ strides }: Index, axis: number): boolean => {
    const [step, extent] = [Math.abs(resolve(strides[axis])), resolve(loop.axes[axis].extent)];
    return strides.some((stride, kept) => {
      const hop = Math.abs(resolve(stride));
      return !reduced.includes(kept) && hop >= step && hop < step * extent;
    });
  };
  return loop.body.some((load) => load.op === "load" && reduced.some((axis) => overlaps(load.index, axis)));
}

/**
 * Each point of the result does the whole window for `rows` neighbours along `rowAxis`, whose extent that divides.
 * What two windows have in common is loaded once.
 */
export function unrollWindow(source: TracedLoop, rowAxis: number, rows: number, extents: Extents): TracedLoop {
  const { loop } = source;
  const { resolve } = extents;
  const masks = axisMasks(loop);
  const reduced = reduceAxesOf(loop);
  const kept = range(loop.axes.length).filter((axis) => !reduced.includes(axis));
  const derived = new Map<number, Extent>();
  const sum = (terms: readonly (readonly [Extent, number])[]): Extent => {
    const used = terms.filter(([, times]) => times !== 0);
    const value = used.reduce((total, [extent, times]) => total + resolve(extent) * times, 0);
    if (used.every(([extent]) => typeof extent === "number")) return value;
    return memoize(derived, value, () => extents.derive(value));
  };

  const body: Instruction[] = [];
  const origins: number[] = [];
  const known = new Map<string, Ref>();
  const add = (from: Ref, instruction: Instruction): Ref => {
    const push = (): Ref => (origins.push(source.origins[from]), body.push(instruction) - 1);
    return instruction.op === "store" ? push() : memoize(known, `${from} ${JSON.stringify(instruction)}`, push);
  };

  /** The shifts along every axis of one row's window. */
  const windowOf = (row: number): number[][] =>
    reduced.reduce(
      (points, axis) => points.flatMap((at) => range(resolve(loop.axes[axis].extent)).map((to) => at.with(axis, to))),
      [loop.axes.map((_, axis) => (axis === rowAxis ? row : 0))],
    );
  const copies = new Map<string, Ref>();
  const copy = (ref: Ref, shifts: readonly number[]): Ref => {
    const own = shifts.map((shift, axis) => ((masks[ref] >> axis) & 1 ? shift : 0));
    return memoize(copies, `${ref} ${own}`, () => {
      const instruction = loop.body[ref];
      if (instruction.op === "reduce") {
        const terms = windowOf(own[rowAxis]).map((at) => copy(instruction.x, at));
        const [type, fn] = [instruction.type, COMBINE[instruction.combiner]];
        return terms.reduce((x, y) => add(ref, { op: "binary", type, fn, x, y }));
      }
      const shift = ({ offset, strides }: Index): Index => ({
        offset: sum([[offset, 1], ...strides.map((stride, axis) => [stride, own[axis]] as const)]),
        strides: kept.map((axis) => (axis === rowAxis ? sum([[strides[axis], rows]]) : strides[axis])),
      });
      return add(
        ref,
        mapInstruction(instruction, (operand) => copy(operand, own), shift),
      );
    });
  };

  const points = range(rows).flatMap(windowOf);
  const stores = [...loop.body.keys()].filter((ref) => loop.body[ref].op === "store");
  for (const at of points) for (const ref of stores) copy(ref, at);
  const axes = kept.map((axis) => {
    const { extent, role } = loop.axes[axis];
    if (axis !== rowAxis) return { role, extent };
    return { role, extent: typeof extent === "number" ? extent / rows : extents.derive(resolve(extent) / rows) };
  });
  return { loop: { axes, body }, origins };
}
