import { type Expr, type LaneType, laneTypeOf, typeWithLanes } from "../../engine/ir/thread.ts";
import type { SharedArray, ThreadBuilder } from "../../engine/ir/thread-builder.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import { ALIGNED, range } from "./template.ts";

/** A workgroup's part of a product, and a thread's part of that. All are multiples of 4. */
export interface Tile {
  readonly rows: number;
  readonly columns: number;
  /** How much of the reduced axis passes through workgroup memory at a time. */
  readonly depth: number;
  readonly threadRows: number;
  readonly threadColumns: number;
  /**
   * `prefetch` reads the next slab into registers while this one is multiplied. `double` also keeps two slabs in
   * workgroup memory, which saves a barrier.
   */
  readonly buffering: "none" | "prefetch" | "double";
  /** Keeps the steps through a slab as a loop, for drivers that compile slowly. */
  readonly rolled?: boolean;
  /** Stores an operand that lies along the depth as vectors along its outer axis, which take fewer registers to multiply. */
  readonly transposes?: boolean;
}

export const threadsOf = (tile: Tile): number => (tile.rows / tile.threadRows) * (tile.columns / tile.threadColumns);

/** The rows of the left operand, or the columns of the right one, are its outer axis. */
export type Direction = "outer" | "depth";

/** How an operand gets into workgroup memory. */
export interface Staging {
  /** Along which the four lanes of each stored vector run. */
  readonly packing: Direction;
  /** Along which neighbouring threads read. */
  readonly threads: Direction;
  /** A thread's four outer positions are a quarter of the tile apart, so that scalar accesses coalesce. */
  readonly interleaved: boolean;
  /** A thread reads four vectors along the depth, and stores them as four along the outer axis. */
  readonly transposes?: boolean;
}

export const OUTER_VECTORS: Staging = { packing: "outer", threads: "outer", interleaved: false };
export const DEPTH_VECTORS: Staging = { packing: "depth", threads: "depth", interleaved: false };

/** Where the vectors of an `outer` × `depth` block lie in workgroup memory. */
export class SlabLayout {
  /** Padded so that threads that write together meet different banks. */
  readonly stride: number;
  readonly size: number;

  constructor(
    readonly outer: number,
    readonly depth: number,
    readonly staging: Staging,
  ) {
    const alongDepth = staging.packing === "depth";
    this.stride = alongDepth ? outer + (depth === 32 ? 1 : 2) : outer / 4 + Number(staging.threads === "depth");
    this.size = this.stride * (alongDepth ? depth / 4 : depth);
  }

  /** The outer position of one lane of a group of four. */
  position(group: e.Term, lane: e.Term): Expr {
    return this.staging.interleaved ? e.add(group, e.mul(lane, this.outer / 4)) : e.add(e.mul(group, 4), lane);
  }

  positions(group: e.Term): Expr {
    if (!this.staging.interleaved) return e.ramp(e.mul(group, 4));
    return e.add(group, e.vector(e.LANES.map((lane) => e.int((lane * this.outer) / 4))));
  }

  /** One value of the block, which starts at `base`. */
  elementOf(memory: SharedArray, base: Expr, position: Expr, depth: Expr): Expr {
    const split = (by: number): Expr[] => [e.div(position, by), e.rem(position, by)];
    const [group, lane] = this.staging.interleaved ? split(this.outer / 4).reverse() : split(4);
    if (this.staging.packing === "outer") return e.lane(memory.at(e.add(base, this.outerVector(group, depth))), lane);
    const vector = e.add(this.depthVector(group, 0, e.div(depth, 4)), e.mul(lane, this.outer / 4));
    return e.lane(memory.at(e.add(base, vector)), e.rem(depth, 4));
  }

  /** With depth packing: the vector of one outer position that holds the depths from `4 * quad`. */
  depthVector(group: e.Term, lane: number, quad: e.Term): Expr {
    return e.add(group, e.mul(quad, this.stride), (lane * this.outer) / 4);
  }

  /** With outer packing: the vector of a group at one depth. */
  outerVector(group: e.Term, depth: e.Term): Expr {
    return e.add(group, e.mul(depth, this.stride));
  }
}

/** Takes outer positions within the tile, and does what depends only on them. The result reads at given depths. */
export type Source = (outer: Expr) => (depth: Expr) => Expr;

/** An operand in workgroup memory. Without a source it is there already, at its whole depth. */
export interface Slab {
  readonly layout: SlabLayout;
  readonly base: number;
  readonly source?: Source;
}

/** One vector that a thread moves from a source to a slab. */
export interface Move {
  /** Its element of workgroup memory. `shift` is where the copy of the slabs starts. */
  target(shift: Expr): Expr;
  readonly enabled: Expr;
  fetch(start: Expr): Expr;
  /** Where this is false, zeros are stored in place of what was fetched. */
  mask?(start: Expr): Expr;
}

/** Deals the cells of a `slow` × `fast` block to the threads, and gives this thread's. */
export function dealCells(
  builder: ThreadBuilder,
  slow: number,
  fast: number,
): { slow: Expr; fast: Expr; enabled: Expr }[] {
  const { thread, threads } = builder;
  return range(Math.ceil((slow * fast) / threads)).map((round) => {
    const first = round * threads;
    const whole = first + threads <= slow * fast;
    const enabled = whole ? e.TRUE : e.lt(thread, slow * fast - first);
    if (whole && threads % fast === 0) {
      const line = builder.let("line", e.div(thread, fast));
      return { slow: e.add(line, first / fast), fast: builder.let("cell", e.rem(thread, fast)), enabled };
    }
    const cell = builder.let("cell", e.min(e.add(thread, first), slow * fast - 1));
    return { slow: builder.let("line", e.div(cell, fast)), fast: builder.let("cell", e.rem(cell, fast)), enabled };
  });
}

function movesOf(builder: ThreadBuilder, memory: SharedArray, { layout, base, source }: Slab): Move[] {
  if (!source) return [];
  const { outer, depth, staging } = layout;
  const to = (index: Expr) => (shift: Expr) => memory.at(e.add(shift, e.add(index, base)));
  if (staging.packing === "depth") {
    return dealCells(builder, outer, depth / 4).map(({ slow, fast, enabled }) => {
      const read = source(staging.interleaved ? slow : layout.position(e.rem(slow, outer / 4), e.div(slow, outer / 4)));
      const target = to(layout.depthVector(slow, 0, fast));
      return { target, enabled, fetch: (start) => read(e.ramp(e.add(start, e.mul(fast, 4)))) };
    });
  }
  if (staging.transposes) {
    return dealCells(builder, outer / 4, depth / 4).flatMap(({ slow, fast, enabled }) => {
      const reads = e.LANES.map((lane) => source(layout.position(slow, lane)));
      return e.LANES.map((step): Move => {
        const own = (read: ReturnType<Source>, start: Expr): Expr =>
          e.lane(read(e.ramp(e.add(start, e.mul(fast, 4)))), step);
        const target = to(layout.outerVector(slow, e.add(e.mul(fast, 4), step)));
        return { target, enabled, fetch: (start) => e.vector(reads.map((read) => own(read, start))) };
      });
    });
  }
  const alongDepth = staging.threads === "depth";
  const cells = alongDepth ? dealCells(builder, outer / 4, depth) : dealCells(builder, depth, outer / 4);
  return cells.map(({ slow, fast, enabled }) => {
    const [group, step] = alongDepth ? [slow, fast] : [fast, slow];
    const read = source(layout.positions(group));
    return { target: to(layout.outerVector(group, step)), enabled, fetch: (start) => read(e.add(start, step)) };
  });
}

/** Emits a loop. `following` gives the position of the next round, which may be past the end. */
export type Steps = (visit: (position: Expr, following: () => Expr) => void) => void;

export const evenSteps =
  (builder: ThreadBuilder, start: Expr, end: Expr, step: number): Steps =>
  (visit) =>
    builder.for("k", start, end, step, (k) => visit(k, () => e.add(k, step)));

export interface SlabStream {
  readonly moves: readonly Move[];
  readonly tile: Pick<Tile, "depth" | "buffering">;
  /** How far the second copy of the slabs lies from the first, when there are two. */
  readonly span: number;
  /** A multiple of the tile's depth. */
  readonly start: Expr;
  readonly end: Expr;
  /** Given where slabs are skipped, which `double` buffering does not allow. */
  readonly forEach?: Steps;
}

/** Passes slab after slab through workgroup memory. Unless the buffering is `double`, it ends in a barrier. */
export function streamSlabs(
  builder: ThreadBuilder,
  { moves, tile, span, start, end, forEach = evenSteps(builder, start, end, tile.depth) }: SlabStream,
  consume: (depth: Expr, shift: Expr) => void,
): void {
  const fetch = (at: Expr): Expr[] => moves.map((move) => builder.let("fetched", e.splat(move.fetch(at))));
  const held = tile.buffering === "none" ? undefined : fetch(start).map((value) => builder.var("next", value));
  forEach((k, after) => {
    // The clamp is there for the compiler, which then drops its own from every access.
    const parity = e.min(e.max(e.and(e.div(k, tile.depth), 1), 0), 1);
    const shift = tile.buffering === "double" ? builder.let("shift", e.mul(parity, span)) : e.int(0);
    const values = held ?? fetch(k);
    const masks = moves.map(({ mask }) => mask?.(k) ?? e.TRUE);
    const put = (isMasked: boolean) => (): void =>
      moves.forEach(({ enabled, target }, i) =>
        builder.if(enabled, () =>
          builder.assign(target(shift), isMasked ? e.select(masks[i], values[i], 0) : values[i]),
        ),
      );
    builder.if(e.and(e.TRUE, ...new Set(masks)), put(false), put(true));
    builder.barrier();
    if (held) {
      // The last round reads its own slab again: a branch here would make the thread wait for the loads.
      const following = after();
      const next = builder.let("following", e.select(e.lt(following, end), following, k), ALIGNED);
      fetch(next).forEach((value, i) => builder.assign(held[i], value));
    }
    consume(k, shift);
    if (tile.buffering !== "double") builder.barrier();
  });
}

/** A thread's results: for each of its rows, its vectors of four columns. */
export type Sums = readonly (readonly Expr[])[];

/** The threads of a workgroup as a grid, each with a block of a product in its registers. */
export class TileProduct {
  readonly height: number;
  readonly width: number;
  readonly y: Expr;
  readonly x: Expr;

  constructor(
    private readonly builder: ThreadBuilder,
    private readonly tile: Tile,
    readonly memory: SharedArray,
  ) {
    const { thread } = builder;
    this.height = tile.rows / tile.threadRows;
    this.width = tile.columns / tile.threadColumns;
    // Pairs of threads share a column, so that reads of either operand are broadcasts.
    this.y = builder.let("y", e.add(e.rem(thread, 2), e.mul(e.div(thread, 2 * this.width), 2)));
    this.x = builder.let("x", e.rem(e.div(thread, 2), this.width));
  }

  /** The group of four rows that holds one of this thread's rows. */
  rowGroup(row: e.Term): Expr {
    return e.add(this.y, e.mul(typeof row === "number" ? row >> 2 : e.div(row, 4), this.height));
  }

  columnGroup(vector: number): Expr {
    return e.add(this.x, vector * this.width);
  }

  zeros(hint: string, rows: number, columns: number): Sums {
    const zero = e.zero(typeWithLanes(this.laneType, true));
    return range(rows / this.height).map(() => range(columns / this.width / 4).map(() => this.builder.var(hint, zero)));
  }

  /** Adds the product over the depths from `start` to `end`. Sources must give 0 past the true end. `visit` may read each slab. */
  accumulate(sums: Sums, left: Slab, right: Slab, start: e.Term, end: e.Term, visit?: (shift: Expr) => void): void {
    const { builder, tile, memory } = this;
    const span = left.layout.size + right.layout.size;
    const top = Math.max(...[left, right].map(({ base, layout }) => base + layout.size));
    builder.reserve(memory, top + (tile.buffering === "double" ? span : 0));
    const moves = [left, right].flatMap((slab) => movesOf(builder, memory, slab));
    streamSlabs(builder, { moves, tile, span, start: e.toExpr(start), end: e.toExpr(end) }, (k, shift) => {
      visit?.(shift);
      const corner = ({ layout, base, source }: Slab, group: Expr): Expr => {
        const lines = layout.staging.packing === "depth" ? e.div(k, 4) : k;
        return e.add(builder.let("corner", e.add(group, source ? shift : e.mul(lines, layout.stride))), base);
      };
      const corners = [corner(left, this.y), corner(right, this.x)];
      const step = (quad: e.Term): void => this.multiply(sums, [left.layout, right.layout], corners, quad);
      if (tile.rolled && tile.depth > 4) builder.for("quad", 0, tile.depth / 4, 1, step);
      else range(tile.depth / 4).forEach(step);
    });
  }

  /** Visits this thread's rows in a loop. Each moves up in turn, since an indexed array would not stay in registers. */
  forEachRow(sums: Sums, visit: (row: Expr, vectors: readonly Expr[]) => void): void {
    this.builder.for("own_row", 0, sums.length, 1, (row) => {
      visit(row, sums[0]);
      sums.slice(1).forEach((vectors, i) => vectors.forEach((sum, j) => this.builder.assign(sums[i][j], sum)));
    });
  }

  protected addProduct(x: Expr, ys: Expr, sums: Expr): Expr {
    return this.laneType === "f32" ? e.fma(x, ys, sums) : e.add(sums, e.mul(x, ys));
  }

  private get laneType(): LaneType {
    return laneTypeOf(this.memory.type);
  }

  /** Four steps of depth. */
  private multiply(sums: Sums, layouts: readonly SlabLayout[], corners: readonly Expr[], quad: e.Term): void {
    const { builder } = this;
    const [left, right] = [this.height, this.width].map((spacing, side) => {
      const layout = layouts[side];
      const loaded = new Map<string, Expr>();
      const load = (key: string, index: Expr): Expr => {
        if (!loaded.has(key)) loaded.set(key, builder.let("ab"[side], this.memory.at(index)));
        return loaded.get(key)!;
      };
      return (group: number, step: number): Expr => {
        const own = e.add(corners[side], group * spacing);
        if (layout.staging.packing === "outer") {
          return load(`${group} ${step}`, layout.outerVector(own, e.add(e.mul(quad, 4), step)));
        }
        const lanes = e.LANES.map((lane) => load(`${group} ${lane}`, layout.depthVector(own, lane, quad)));
        return e.vector(lanes.map((vector) => e.lane(vector, step)));
      };
    });
    for (const step of e.LANES) {
      const columns = sums[0].map((_, group) => builder.let("b", right(group, step)));
      sums.forEach((vectors, row) => {
        const x = e.lane(left(row >> 2, step), row & 3);
        vectors.forEach((sum, j) => {
          builder.assign(sum, this.addProduct(x, columns[j], sum));
        });
      });
    }
  }
}
