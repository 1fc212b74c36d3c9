import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { HalfSlab, Matrices, type MatrixUnit } from "../subgroup-matrix.ts";
import { range } from "../template.ts";
import { type Move, type Tile, dealCells, streamSlabs } from "../tile.ts";
import type { Factor, Form } from "./problem.ts";
import { type Product, ProductTile, type Slicing } from "./product.ts";

/** A tile of a float16 product on subgroup matrices, with each subgroup's part of it. */
export interface MatrixTile extends Pick<Tile, "rows" | "columns" | "depth" | "buffering"> {
  readonly subgroupRows: number;
  readonly subgroupColumns: number;
}

export const subgroupsOf = (tile: MatrixTile): number =>
  (tile.rows / tile.subgroupRows) * (tile.columns / tile.subgroupColumns);

function memoryOf(form: Form, tile: MatrixTile, unit: MatrixUnit): { left: HalfSlab; right: HalfSlab; size: number } {
  const left = new HalfSlab(tile.rows, tile.depth, form.left.direction, 0);
  const right = new HalfSlab(tile.columns, tile.depth, form.right.direction, left.size);
  const slabs = (left.size + right.size) * (tile.buffering === "double" ? 2 : 1);
  const results = (tile.rows / tile.subgroupRows) * unit.side * resultStride(tile);
  return { left, right, size: Math.max(slabs, results) };
}

const resultStride = (tile: MatrixTile): number => tile.columns / 4 + 2;

export const matrixTileBytes = (form: Form, tile: MatrixTile, unit: MatrixUnit): number =>
  16 * memoryOf(form, tile, unit).size;

/** An operand that is a plain aligned load is copied as words, if there is a binding to spare for that view of it. */
function movesOf(product: Product, part: ProductTile, factor: Factor, slab: HalfSlab, spare: boolean): Move[] {
  const { builder, loop } = product;
  const load = loop.body[factor.ref];
  const packed = spare && factor.run === 8 && load.op === "load" && !builder.buffers[load.buffer].writable;
  if (!packed) return slab.moves(builder, part.source(factor), false);
  const readWords = (coordinates: (Expr | undefined)[], inside: Expr): Expr => {
    const own = load.mask === undefined ? e.TRUE : builder.point(loop, coordinates, { mask: inside }).value(load.mask);
    return builder.readWords(load.buffer, builder.address(load.index, coordinates), e.and(inside, own));
  };
  return slab.moves(builder, part.source(factor, readWords), true);
}

export interface MatrixVariant {
  readonly tile: MatrixTile;
  readonly unit: MatrixUnit;
  readonly spareBindings: boolean;
}

export function buildMatrixTiles(product: Product, variant: MatrixVariant, slicing: Slicing): void {
  const { builder, form } = product;
  const { tile, unit } = variant;
  const part = ProductTile.ofWorkgroup(product, tile, slicing);
  const { left, right, size } = memoryOf(form, tile, unit);
  const memory = builder.shared("slabs", "vec4u", size);
  const matrices = new Matrices(builder, unit, memory);
  const across = tile.columns / tile.subgroupColumns;
  const y = builder.let("y", e.div(matrices.subgroup, across));
  const firstColumn = builder.let("x", e.mul(e.rem(matrices.subgroup, across), tile.subgroupColumns));
  const sums = matrices.zeros("sum", tile.subgroupRows, tile.subgroupColumns);

  builder.withOrigin(form.dot, () => {
    const moves = [
      ...movesOf(product, part, form.left, left, variant.spareBindings),
      ...movesOf(product, part, form.right, right, variant.spareBindings),
    ];
    const { start, end } = part;
    streamSlabs(builder, { memory, moves, tile, span: left.size + right.size, start, end }, (_, shift) => {
      const top = builder.let("corner", e.add(shift, left.offsetOf(e.mul(y, tile.subgroupRows), 0)));
      const side = builder.let("corner", e.add(shift, right.offsetOf(firstColumn, 0)));
      for (const depth of range(tile.depth / unit.side).map((step) => step * unit.side)) {
        const lefts = sums.map((_, i) => matrices.load("left", left, top, i * unit.side, depth));
        const rights = sums[0].map((_, j) => matrices.load("right", right, side, j * unit.side, depth));
        matrices.multiply(sums, lefts, rights);
      }
    });
  });

  builder.comment("The elements of a matrix are reached only through memory: a row of matrices goes there at a time.");
  const stride = resultStride(tile);
  const lines = (tile.rows / tile.subgroupRows) * unit.side;
  const vectors = tile.columns / 4;
  const perRound = Math.floor(builder.threads / vectors);
  const cells = dealCells(builder, Math.max(1, perRound), vectors);
  const sinks = cells.map(({ fast }) => part.sink(e.ramp(e.mul(fast, 4))));
  builder.for("band", 0, sums.length, 1, (band) => {
    builder.barrier();
    matrices.store(sums[0], e.add(e.mul(y, unit.side * stride), e.div(firstColumn, 4)), stride);
    builder.barrier();
    cells.forEach(({ slow, fast, enabled }, i) =>
      builder.if(enabled, () =>
        builder.for("line", slow, lines, Math.max(1, perRound), (line) => {
          const top = e.add(e.mul(e.div(line, unit.side), tile.subgroupRows), e.mul(band, unit.side));
          sinks[i](e.add(top, e.rem(line, unit.side)), e.bitcast(memory.at(e.add(e.mul(line, stride), fast)), "f32"));
        }),
      ),
    );
    sums.slice(1).forEach((row, i) => row.forEach((sum, j) => builder.assign(sums[i][j], sum)));
  });
}
