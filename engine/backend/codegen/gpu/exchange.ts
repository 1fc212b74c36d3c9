import { elementCount } from "../../../ir/block.ts";
import type { Combiner } from "../../../ir/loop.ts";
import { type Expr, type LaneType, type ThreadType, bytesOf, laneTypeOf, typeWithLanes } from "../../../ir/thread.ts";
import type { SharedArray, ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";
import {
  type Layout,
  type Tile,
  coordinateOf,
  hasLanes,
  isOwner,
  mapRegisters,
  registerAt,
  registersOf,
} from "./layouts.ts";
import { combine } from "./operations.ts";

/** The most partners whose values a thread reads in one round through workgroup memory. */
const PARTNERS = 16;
const SCRATCH_BYTES = 4096;

/** Moves values between the threads of a workgroup. Every thread must reach each of its methods. */
export class Exchange {
  private readonly scratch = new Map<string, SharedArray>();

  /** `subgroupSize` is the least that the device may use, and 1 without subgroups. */
  constructor(
    private readonly builder: ThreadBuilder,
    private readonly subgroupSize: number,
    private readonly scratchBytes = Infinity,
  ) {}

  /** A workgroup array that is free to write: its last user has finished reading. */
  claim(name: string, type: ThreadType, count: number): SharedArray {
    const { builder } = this;
    const known = this.scratch.get(name + type);
    const array = known ?? builder.shared(name, type, count);
    this.scratch.set(name + type, array);
    builder.reserve(array, count);
    if (known || builder.depth > 0) builder.barrier();
    return array;
  }

  /** Combines along an axis. Every thread along it gets the same result. */
  reduce(combiner: Combiner, tile: Tile, layout: Layout, axis: number): Tile {
    const { builder } = this;
    const along = layout[axis];
    const rest = layout.toSpliced(axis, 1);
    let totals = mapRegisters(rest, (position) => {
      const own = rest.length === 0 ? [] : position;
      const parts = Array.from({ length: registersOf(along) }, (_, j) =>
        registerAt(tile, layout, own.toSpliced(axis, 0, j)),
      );
      const total = builder.let("part", pairwise(combiner, parts));
      const lanes = along.lanes === 4 ? e.LANES.map((lane) => e.lane(total, lane)) : [total];
      return builder.let("part", pairwise(combiner, lanes));
    });
    // Subgroups cannot pass four int64s at once, and scratch memory is kept small.
    const inLanes = totals.some(({ type }) => type === "int64x4");
    if (inLanes) totals = totals.flatMap((total) => e.LANES.map((lane) => e.lane(total, lane)));
    let { stride } = along;
    const end = stride * along.threads;
    // A subgroup holds consecutive threads, and at least `subgroupSize` of them.
    for (; stride < Math.min(end, this.subgroupSize); stride *= 2) {
      const distance = e.literal("u32", stride);
      totals = totals.map((total) =>
        builder.let("part", combine(combiner, total, e.call("subgroupShuffleXor", total.type, total, distance))),
      );
    }
    for (; stride < end; stride *= PARTNERS) {
      totals = this.combinePartners(combiner, totals, stride, Math.min(PARTNERS, end / stride));
    }
    return inLanes ? inFours(totals).map((lanes) => builder.let("total", e.vector(lanes))) : totals;
  }

  /** The same block in another layout. */
  convert(tile: Tile, from: Layout, to: Layout, type: LaneType): Tile {
    return this.take(tile, from, this.positionsOf(to), type);
  }

  /** A register for each list of one or four row-major positions. A block too large for the scratch passes in parts. */
  take(tile: Tile, from: Layout, wanted: readonly (readonly Expr[])[], type: LaneType): Tile {
    const { builder } = this;
    const stored = type === "bool" ? "i32" : type;
    const count = elementCount(from.map(({ size }) => size));
    const part = Math.min(count, this.scratchBytes / bytesOf(stored));
    const pass = (first: Expr | undefined): ((at: Expr) => [isHere: Expr, element: Expr]) => {
      const array = this.claim("scratch", stored, part);
      const find = (at: Expr): [Expr, Expr] =>
        first ? [e.eq(e.and(at, -part), first), array.at(e.and(at, part - 1))] : [e.TRUE, array.at(at)];
      builder.if(isOwner(builder, from), () =>
        this.positionsOf(from).forEach((lanes, register) =>
          lanes.map(find).forEach(([isHere, element], lane) => {
            builder.if(isHere, () => builder.assign(element, e.convert(e.lane(tile[register], lane), stored)));
          }),
        ),
      );
      builder.barrier();
      return find;
    };
    let found: Expr[][];
    if (part === count) {
      const find = pass(undefined);
      found = wanted.map((lanes) => lanes.map((at) => find(at)[1]));
    } else {
      const cells = (found = wanted.map((lanes) => lanes.map(() => builder.var("taken", e.zero(stored)))));
      builder.for("part", 0, count, part, (first) => {
        const find = pass(first);
        wanted.forEach((lanes, register) =>
          lanes.map(find).forEach(([isHere, element], lane) => {
            builder.if(isHere, () => builder.assign(cells[register][lane], element));
          }),
        );
      });
    }
    return found.map((lanes) => builder.let("moved", e.convert(lanes.length === 4 ? e.vector(lanes) : lanes[0], type)));
  }

  /** The row-major position of each lane of each register. */
  private positionsOf(layout: Layout): Expr[][] {
    return mapRegisters(layout, (position) =>
      (hasLanes(layout) ? e.LANES : [0]).map((lane) => {
        const step = (at: Expr, axis: Layout[number], i: number): Expr =>
          e.add(e.mul(at, axis.size), coordinateOf(this.builder, axis, position[i]), axis.lanes === 4 ? lane : 0);
        return layout.reduce(step, e.int(0));
      }),
    );
  }

  /** A scalar that is equal in all threads, in a form that WGSL can tell is so: it may then decide over a barrier. */
  asUniform(value: Expr): Expr {
    const { builder } = this;
    const cell = this.claim("scratch", "i32", 1).at(0);
    builder.if(e.eq(builder.thread, 0), () => builder.assign(cell, e.convert(value, "i32")));
    return builder.let(
      "agreed",
      e.convert(e.call("workgroupUniformLoad", "i32", e.addressOf(cell)), laneTypeOf(value.type)),
    );
  }

  private combinePartners(combiner: Combiner, totals: Tile, stride: number, count: number): Expr[] {
    const { builder } = this;
    const { threads, thread } = builder;
    const wide = totals.some(e.isVector);
    const type = typeWithLanes(laneTypeOf(totals[0].type), wide);
    const perRound = Math.max(1, SCRATCH_BYTES / (threads * bytesOf(type)));
    const first = builder.let("partner", e.and(thread, (threads - 1) & ~((count - 1) * stride)));
    const results: Expr[] = [];
    for (let start = 0; start < totals.length; start += perRound) {
      const round = totals.slice(start, start + perRound);
      const array = this.claim("scratch", type, round.length * threads);
      round.forEach((total, i) => builder.assign(array.at(e.add(thread, i * threads)), total));
      builder.barrier();
      round.forEach((_, i) => {
        let parts = Array.from({ length: count }, (_, k) => array.at(e.add(first, i * threads + k * stride)));
        // Groups of four keep the lines short.
        if (count > 4) parts = inFours(parts).map((group) => builder.let("part", pairwise(combiner, group)));
        results.push(builder.let("total", pairwise(combiner, parts)));
      });
    }
    return results;
  }
}

const inFours = (parts: readonly Expr[]): Expr[][] =>
  Array.from({ length: parts.length / 4 }, (_, group) => parts.slice(4 * group, 4 * group + 4));

function pairwise(combiner: Combiner, parts: readonly Expr[]): Expr {
  if (parts.length === 1) return parts[0];
  const half = parts.length / 2;
  return combine(combiner, pairwise(combiner, parts.slice(0, half)), pairwise(combiner, parts.slice(half)));
}
