import type { Axis, Extent, Index, Instruction, Loop, Ref, ScalarType } from "../../ir/loop.ts";
import { axisMasks, mapInstruction, operandsOf, sweepsBefore } from "../../ir/loop.ts";

/** Rewrites that spread a reduction of few, long rows over a whole device. */

/** A loop that was derived from a kernel's, with the instruction of the kernel that each of its own stands for. */
export interface TracedLoop {
  readonly loop: Loop;
  readonly origins: readonly number[];
}

export const traced = (loop: Loop, first = 0): TracedLoop => ({
  loop,
  origins: loop.body.map((_, ref) => first + ref),
});

/** Scratch memory in which each `reduce` has a value for every row, or for every split of every row. */
export type Cells = ReadonlyMap<Ref, { readonly buffer: number; readonly slot: number }>;

export interface Workspace {
  /** The value of an extent. */
  resolve(extent: Extent): number;
  /** An extent for a number that depends on the sizes. */
  derive(value: number): Extent;
  /** A new scratch buffer. */
  allocate(type: ScalarType, count: number): number;
}

type Reduce = Extract<Instruction, { op: "reduce" }>;

const rowAxesOf = (loop: Loop): Axis[] => loop.axes.filter(({ role }) => role !== "reduce");
const rowCount = (loop: Loop, workspace: Workspace): number =>
  rowAxesOf(loop).reduce((count, { extent }) => count * workspace.resolve(extent), 1);

/** The stores that run along the reduce axes, and those that run once for each row. */
export function storesByLevel(loop: Loop): { inner: Ref[]; outer: Ref[] } {
  const masks = axisMasks(loop);
  const moves = (ref: Ref): boolean =>
    loop.axes.some(({ role, extent }, axis) => role === "reduce" && extent !== 1 && masks[ref] & (1 << axis));
  const stores = [...loop.body.keys()].filter((ref) => loop.body[ref].op === "store");
  return { inner: stores.filter(moves), outer: stores.filter((ref) => !moves(ref)) };
}

/** One buffer for each type that is reduced. */
export function allocateCells(loop: Loop, splits: number, workspace: Workspace): Cells {
  const reduces = [...loop.body.entries()].filter((entry): entry is [Ref, Reduce] => entry[1].op === "reduce");
  const cells = new Map<Ref, { buffer: number; slot: number }>();
  for (const type of new Set(reduces.map(([, reduce]) => reduce.type))) {
    const own = reduces.filter(([, reduce]) => reduce.type === type);
    const buffer = workspace.allocate(type, own.length * splits * rowCount(loop, workspace));
    own.forEach(([ref], slot) => cells.set(ref, { buffer, slot }));
  }
  return cells;
}

/** The row-major position of a row in the `layer`-th run of all rows. */
function rowIndex(loop: Loop, layer: number, reduceStrides: readonly Extent[], workspace: Workspace): Index {
  const extents = rowAxesOf(loop).map(({ extent }) => workspace.resolve(extent));
  const strides = extents.map((_, axis) =>
    axis === extents.length - 1 ? 1 : workspace.derive(extents.slice(axis + 1).reduce((a, b) => a * b)),
  );
  const offset = layer === 0 ? 0 : workspace.derive(layer * rowCount(loop, workspace));
  return { offset, strides: [...strides, ...reduceStrides] };
}

/** Copies what is asked of it from a loop into another, with some instructions replaced. */
class Rewriter {
  private readonly body: Instruction[] = [];
  private readonly origins: number[] = [];
  private readonly copies = new Map<Ref, Ref>();

  constructor(
    private readonly source: TracedLoop,
    private readonly replace: (ref: Ref, rewriter: Rewriter) => Ref | undefined,
    private readonly mapIndex: (index: Index) => Index = (index) => index,
  ) {}

  add(from: Ref, instruction: Instruction): Ref {
    this.origins.push(this.source.origins[from]);
    return this.body.push(instruction) - 1;
  }

  copy(ref: Ref): Ref {
    let copy = this.copies.get(ref) ?? this.replace(ref, this);
    if (copy === undefined) {
      const instruction = this.source.loop.body[ref];
      for (const operand of operandsOf(instruction)) this.copy(operand);
      copy = this.add(
        ref,
        mapInstruction(instruction, (operand) => this.copy(operand), this.mapIndex),
      );
    }
    this.copies.set(ref, copy);
    return copy;
  }

  finish(axes: readonly Axis[], stores: readonly Ref[]): TracedLoop {
    for (const ref of stores) this.copy(ref);
    return { loop: { axes, body: this.body }, origins: this.origins };
  }
}

/** The second half of a split reduction of one sweep: it combines the partial results and runs the outer stores. */
export function combinePartials(source: TracedLoop, partials: Cells, splits: number, workspace: Workspace): TracedLoop {
  const { loop } = source;
  const rowAxes = rowAxesOf(loop);
  const rows = workspace.derive(rowCount(loop, workspace));
  const replace = (ref: Ref, rewriter: Rewriter): Ref | undefined => {
    const cell = partials.get(ref);
    if (!cell) return undefined;
    const reduce = loop.body[ref] as Reduce;
    const index = rowIndex(loop, cell.slot * splits, [rows], workspace);
    const x = rewriter.add(ref, { op: "load", type: reduce.type, buffer: cell.buffer, index });
    return rewriter.add(ref, { ...reduce, x });
  };
  const alongRows = ({ offset, strides }: Index): Index => ({
    offset,
    strides: [...strides.slice(0, rowAxes.length), 0],
  });
  const axes = [...rowAxes, { extent: splits, role: "reduce" } as const];
  return new Rewriter(source, replace, alongRows).finish(axes, storesByLevel(loop).outer);
}

/**
 * A loop of one sweep for each sweep of the source, and a pointwise loop for its inner stores. The results of the
 * sweeps pass through memory. The source must not load what it stores.
 */
export function separateSweeps(source: TracedLoop, workspace: Workspace): TracedLoop[] {
  const { loop } = source;
  const sweeps = sweepsBefore(loop);
  const last = Math.max(...sweeps);
  const cells = allocateCells(loop, 1, workspace);
  const still = loop.axes.filter(({ role }) => role === "reduce").map(() => 0);
  const { inner, outer } = storesByLevel(loop);

  const rewriterFor = (sweep: number): Rewriter =>
    new Rewriter(source, (ref, rewriter) => {
      const cell = cells.get(ref);
      if (!cell || sweeps[ref] >= sweep) return undefined;
      const { type } = loop.body[ref] as Reduce;
      return rewriter.add(ref, {
        op: "load",
        type,
        buffer: cell.buffer,
        index: rowIndex(loop, cell.slot, still, workspace),
      });
    });

  const stages = Array.from({ length: last }, (_, position) => {
    const rewriter = rewriterFor(position + 1);
    for (const [ref, { buffer, slot }] of cells) {
      if (sweeps[ref] !== position + 1) continue;
      rewriter.add(ref, { op: "store", buffer, index: rowIndex(loop, slot, still, workspace), x: rewriter.copy(ref) });
    }
    return rewriter.finish(loop.axes, position + 1 === last ? outer : []);
  });
  if (inner.length === 0) return stages;
  const flat = loop.axes.map(({ extent }): Axis => ({ extent, role: "parallel" }));
  return [...stages, rewriterFor(last + 1).finish(flat, inner)];
}
