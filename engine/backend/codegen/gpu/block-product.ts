import type { Expr } from "../../../ir/thread.ts";
import type { SharedArray, ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";
import { type Layout, type Tile, coordinateOf, isOwner, mapRegisters, placeOf, registersOf } from "./layouts.ts";

/** A matrix in workgroup memory, as rows of vectors. One with its lanes down the columns is held transposed. */
export interface Slab {
  readonly array: SharedArray;
  readonly transposed: boolean;
  /** Vectors from one row to the next. */
  readonly pitch: number;
  readonly rows: number;
}

/** The array that a slab needs for a block in this layout. `byRows`: threads will read different rows at once. */
export function slabShape(layout: Layout, byRows: boolean): Omit<Slab, "array"> {
  const transposed = layout[0].lanes === 4;
  const [rows, columns] = transposed ? layout.toReversed() : layout;
  // A row of 128 bytes or more would put every row in the same banks.
  const padding = (byRows || transposed) && columns.size >= 32 ? 1 : 0;
  return { transposed, pitch: columns.size / 4 + padding, rows: rows.size };
}

/** The stretch of a product's inner axis that a slab holds. */
export interface Stretch {
  readonly axis: number;
  readonly first: Expr;
  readonly length: number;
}

export function fillSlab(builder: ThreadBuilder, slab: Slab, tile: Tile, layout: Layout, stretch?: Stretch): void {
  builder.if(isOwner(builder, layout), () =>
    mapRegisters(layout, (position, register) => {
      const [down, across] = slab.transposed ? [1, 0] : [0, 1];
      let row = coordinateOf(builder, layout[down], position[down]);
      let column = e.add(placeOf(builder, layout[across]), position[across] * layout[across].threads);
      const inner = stretch && coordinateOf(builder, layout[stretch.axis], position[stretch.axis]);
      if (stretch?.axis === down) row = e.and(row, stretch.length - 1);
      else if (stretch) column = e.and(column, stretch.length / 4 - 1);
      // A thread reads four neighbouring rows of a transposed slab. Dealt into quarters, they are in different banks.
      const place = slab.transposed ? e.add(e.mul(e.and(row, 3), slab.rows / 4), e.shr(row, 2)) : row;
      builder.if(inner ? e.eq(e.and(inner, -stretch.length), stretch.first) : e.TRUE, () =>
        builder.assign(slab.array.at(e.add(e.mul(place, slab.pitch), column)), tile[register]),
      );
    }),
  );
}

/** Multiply-adds of vectors that are written out before a loop takes over. */
const UNROLLED_PRODUCTS = 256;

/** Adds `left · right` to the accumulators, which are `var`s in the given layout. `left` is not transposed. */
export function multiplySlabs(
  builder: ThreadBuilder,
  [left, right]: readonly Slab[],
  depth: number,
  accumulators: Tile,
  layout: Layout,
  unroll: boolean,
): void {
  const [rows, columns] = layout;
  const leftStart = builder.let("left_start", e.mul(placeOf(builder, rows), left.pitch));
  const rightStart = builder.let("right_start", e.mul(placeOf(builder, columns), right.transposed ? right.pitch : 1));

  /** Rows `4 · step` to `4 · step + 3` of one of the thread's column vectors. */
  const readRight = (step: Expr, j: number): Expr[] => {
    const read = (offset: Expr): Expr => builder.let("right", right.array.at(e.add(rightStart, offset)));
    if (!right.transposed) {
      return e.LANES.map((k) => read(e.add(e.mul(step, 4 * right.pitch), k * right.pitch + j * columns.threads)));
    }
    const lanes = e.LANES.map((lane) =>
      read(e.add(step, ((lane * right.rows) / 4 + j * columns.threads) * right.pitch)),
    );
    return e.LANES.map((k) => builder.let("right", e.vector(lanes.map((vector) => e.lane(vector, k)))));
  };

  const multiply = (step: Expr): void => {
    const rights = Array.from({ length: registersOf(columns) }, (_, j) => readRight(step, j));
    for (let i = 0; i < registersOf(rows); i++) {
      const four = builder.let("left", left.array.at(e.add(leftStart, e.add(step, i * rows.threads * left.pitch))));
      for (const k of e.LANES) {
        rights.forEach((vectors, j) => {
          const accumulator = accumulators[i * rights.length + j];
          builder.assign(accumulator, e.fma(e.lane(four, k), vectors[k], accumulator));
        });
      }
    }
  };

  const steps = depth / 4;
  const unrolled = unroll ? Math.min(steps, Math.max(1, UNROLLED_PRODUCTS / (4 * accumulators.length))) : 1;
  const run = (first: Expr): void => {
    for (let step = 0; step < unrolled; step++) multiply(e.add(first, step));
  };
  if (unrolled === steps) run(e.int(0));
  else builder.for("k", 0, steps, unrolled, run);
}
