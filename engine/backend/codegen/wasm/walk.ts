import type { Index, Ref } from "../../../ir/loop.ts";
import type { Block, FunctionBuilder } from "./builder.ts";
import { add, divide, type Expr, type Int, minimum, op, remainder, roundUp, subtract } from "./expression.ts";
import { LANE_INDICES, LANES, type Value, valueOf } from "./value.ts";

/** One level of a loop nest, which binds one axis and remembers what has been computed there. */
export interface Scope {
  readonly parent?: Scope;
  readonly depth: number;
  readonly block: Block;
  /** -1 at the root. */
  readonly axis: number;
  /** The axis stands at `coordinate + shift`; `shift` tells apart the copies of an unrolled body. */
  readonly coordinate: Int;
  readonly shift: number;
  /** Set from the level that takes four points at once. `active` marks the lanes that exist in a tail. */
  readonly lanes?: { readonly axis: number; readonly active?: Value };
  readonly values: Map<Ref, Value>;
  readonly offsets: Map<Index<Int>, Int>;
}

export function rootScope(f: FunctionBuilder): Scope {
  return { depth: 0, block: f.current, axis: -1, coordinate: 0, shift: 0, values: new Map(), offsets: new Map() };
}

export function bind(
  f: FunctionBuilder,
  parent: Scope,
  axis: number,
  coordinate: Int,
  shift = 0,
  lanes = parent.lanes,
): Scope {
  return {
    parent,
    depth: parent.depth + 1,
    block: f.current,
    axis,
    coordinate,
    shift,
    lanes,
    values: new Map(),
    offsets: new Map(),
  };
}

export interface Walk {
  /** The axes to bind, outermost first, and the extents of all the loop's axes. */
  readonly axes: readonly number[];
  readonly extents: readonly Int[];
  /** Takes the last axis four points at a time, in `unroll` copies of the body. */
  readonly vector?: boolean;
  readonly unroll?: number;
  /** For flat positions, the last axis is padded to a multiple of this. */
  readonly padding?: number;
  /** Visits only these flat positions: at least one. With `vector`, they come in whole unrolled steps. */
  readonly range?: Range;
  /** Cuts the last axis into runs of at most `length` points, and calls `after` at the end of each. */
  readonly runs?: { readonly length: number; after(): void };
}

export interface Range {
  readonly start: readonly Int[];
  readonly count: Int;
}

function paddedExtents({ axes, extents, padding = 1 }: Walk): Int[] {
  return axes.map((axis, level) => (level === axes.length - 1 ? roundUp(extents[axis], padding) : extents[axis]));
}

/** Finds the coordinates of a flat position. It divides, so call it outside the loops around the walk. */
export function rangeOf(f: FunctionBuilder, walk: Walk, begin: Int, count: Int): Range {
  const extents = paddedExtents(walk);
  const start: Int[] = [];
  let rest = f.let(begin);
  for (let level = extents.length - 1; level > 0; level--) {
    start[level] = f.let(remainder(rest, extents[level]));
    rest = f.let(divide(rest, extents[level]));
  }
  if (extents.length > 0) start[0] = rest;
  return { start, count: f.let(count) };
}

/** Gets a scope for each parent and each unrolled copy, in that order, and the flat position within the range. */
export type Visit = (scopes: readonly Scope[], position: Int) => void;

/** Emits the loops over the last axis from `counter` up to `end`. */
function walkRun(
  f: FunctionBuilder,
  parents: readonly Scope[],
  walk: Walk,
  counter: Expr,
  end: Int,
  visit: (scopes: Scope[]) => void,
): void {
  const axis = walk.axes.at(-1)!;
  const extent = walk.extents[axis];
  const more = op("i32.lt_s", counter, end);
  const step = (copies: number, width: number, lanes?: Scope["lanes"]): void => {
    const shifts = Array.from({ length: copies }, (_, copy) => copy * width);
    visit(parents.flatMap((parent) => shifts.map((shift) => bind(f, parent, axis, counter, shift, lanes))));
    f.increase(counter, copies * width);
  };
  if (!walk.vector) return f.doWhile(more, () => step(1, 1));

  const { unroll = 1, padding = 1 } = walk;
  const width = LANES * unroll;
  const known = typeof extent === "number" && (!walk.range || padding % width === 0 || extent % width === 0);
  if (known && extent % width === 0) return f.doWhile(more, () => step(unroll, LANES, { axis }));
  const fits = (count: number): Expr => op("i32.le_s", counter, f.let(subtract(end, count)));
  if (!known || extent > width) f.while(fits(width), () => step(unroll, LANES, { axis }));
  if (known && extent % LANES === 0) return f.while(more, () => step(1, LANES, { axis }));
  const maskedStep = (): void => {
    const left = op("i32x4.splat", subtract(end, counter));
    step(1, LANES, { axis, active: valueOf(f, "bool", op("i32x4.gt_s", left, f.vector("i32", LANE_INDICES))) });
  };
  if (unroll === 1) f.if(more, maskedStep);
  else f.while(more, maskedStep);
}

/** Emits a loop nest. Several `parents` go through it in step with each other. */
export function walk(f: FunctionBuilder, parents: readonly Scope[], plan: Walk, visit: Visit): void {
  const { axes, range, runs } = plan;
  if (axes.length === 0) return visit(parents, 0);
  const extents = paddedExtents(plan).map((extent) => f.let(extent));
  const last = axes.length - 1;
  const extent = plan.extents[axes[last]];
  const counters = axes.map((_, level) => f.variable(range?.start[level] ?? 0));
  const counter = counters[last];

  function walkWhole(scopes: readonly Scope[]): void {
    const run = (end: Int): void => {
      walkRun(f, scopes, plan, counter, end, (inner) => visit(inner, counter));
      runs?.after();
    };
    if (!runs || (typeof extent === "number" && extent <= runs.length)) return run(extent);
    f.doWhile(op("i32.lt_s", counter, extent), () => run(f.let(minimum(add(counter, runs.length), extent))));
  }

  function walkPart(scopes: readonly Scope[], { count }: Range, done: Expr): void {
    const origin = f.variable(subtract(done, counter));
    const stop = f.let(minimum(subtract(count, origin), extents[last]));
    const end = extents[last] === extent ? stop : f.let(minimum(stop, extent));
    walkRun(f, scopes, plan, counter, end, (inner) => visit(inner, add(origin, counter)));
    f.set(done, add(origin, stop));
  }

  function nest(level: number, scopes: readonly Scope[], innermost: (scopes: readonly Scope[]) => void): void {
    if (level === last) return innermost(scopes);
    f.doWhile(op("i32.lt_s", counters[level], extents[level]), () => {
      nest(
        level + 1,
        scopes.map((parent) => bind(f, parent, axes[level], counters[level])),
        innermost,
      );
      f.set(counters[level + 1], 0);
      f.increase(counters[level], 1);
    });
  }

  if (!range) return nest(0, parents, walkWhole);
  const done = f.variable(0);
  f.block((exit) =>
    nest(0, parents, (scopes) => {
      walkPart(scopes, range, done);
      if (last > 0) f.branch(exit, op("i32.ge_s", done, range.count));
    }),
  );
}
