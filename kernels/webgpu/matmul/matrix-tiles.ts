import { invariant } from "../../../engine/core/errors.ts";
import type { SharedView } from "../../../engine/ir/thread-builder.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { HalfSlab, Matrices, type MatrixUnit } from "../subgroup-matrix.ts";
import { divide, range } from "../template.ts";
import { type Source, type Tile, streamSlabs } from "../tile.ts";
import { OperandTotal } from "./operand-total.ts";
import type { Factor, Form } from "./problem.ts";
import { type Product, ProductTile, type Slicing } from "./product.ts";

/** A tile of a float16 product on subgroup matrices, with each subgroup's part of it. */
export interface MatrixTile extends Pick<Tile, "rows" | "columns" | "depth" | "buffering"> {
  readonly subgroupRows: number;
  readonly subgroupColumns: number;
}

export const subgroupsOf = (tile: MatrixTile): number =>
  (tile.rows / tile.subgroupRows) * (tile.columns / tile.subgroupColumns);

/** Workgroup memory is `parts` arrays of `size` vectors. Each holds a band of one operand, and later of the results. */
interface Memory {
  readonly left: HalfSlab;
  readonly right: HalfSlab;
  readonly band: number;
  readonly parts: number;
  readonly size: number;
}

const resultStride = (band: number): number => band / 4 + 1;

function memoryOf(form: Form, tile: MatrixTile, unit: MatrixUnit): Memory {
  const band = Math.min(tile.subgroupRows, tile.subgroupColumns);
  const left = new HalfSlab(tile.rows, tile.depth, form.left.direction, 0, band);
  const right = new HalfSlab(tile.columns, tile.depth, form.right.direction, 0, band);
  const slabs = ((tile.rows + tile.columns) / band) * (tile.buffering === "double" ? 2 : 1);
  const results = ((tile.rows / tile.subgroupRows) * tile.columns) / band;
  const size = Math.max(left.size, right.size, unit.side * resultStride(band));
  return { left, right, band, parts: Math.max(slabs, results), size };
}

export function matrixTileBytes(form: Form, tile: MatrixTile, unit: MatrixUnit): number {
  const { parts, size } = memoryOf(form, tile, unit);
  return 16 * parts * size;
}

/** An operand that is a plain load along its memory is copied as words. That takes a binding for another view of it. */
function wordSource(product: Product, part: ProductTile, factor: Factor): Source | undefined {
  const { builder, loop, form } = product;
  const load = loop.body[factor.ref];
  if (load.op !== "load" || builder.isWritten(load.buffer) || !(factor.run === 8 || factor.adjacent)) return undefined;
  return part.source(factor, (coordinates, inside) => {
    const own = load.mask === undefined ? e.TRUE : builder.point(loop, coordinates, { mask: inside }).value(load.mask);
    const [index, mask] = [builder.address(load.index, coordinates), e.and(inside, own)];
    if (factor.run === 8) return builder.readWords(load.buffer, index, mask);
    const [axis] = factor.direction === "depth" ? form.depthAxes : factor.axes;
    const count = e.sub(builder.extent(loop.axes[axis].extent), coordinates[axis] as Expr);
    return builder.readShiftedWords(load.buffer, index, count, mask);
  });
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
  const { left, right, band, parts, size } = memoryOf(form, tile, unit);
  const memory = builder.shared("slabs", "vec4u", size, parts);
  const matrices = new Matrices(builder, unit);
  const [y, x] = divide(builder, matrices.subgroup, tile.columns / tile.subgroupColumns);
  const sums = matrices.zeros("sum", tile.subgroupRows, tile.subgroupColumns);
  const [rowBands, columnBands] = [tile.rows / band, tile.columns / band];
  const total = OperandTotal.of(product, part, tile, slicing.sharers ?? 1);

  builder.withOrigin(form.dot, () => {
    const moves = [left, right].flatMap((slab, side) => {
      const factor = [form.left, form.right][side];
      const words = variant.spareBindings ? wordSource(product, part, factor) : undefined;
      const arrayOf = (own: Expr, shift: Expr): SharedView => memory.part(e.add(shift, own, side * rowBands));
      return slab.moves(builder, words ?? part.source(factor), words !== undefined, arrayOf);
    });
    const { start, end } = part;
    streamSlabs(builder, { moves, tile, span: rowBands + columnBands, start, end }, (_, shift) => {
      total?.addSlab((outer, depth) => {
        const arrayOf = (own: Expr): SharedView => memory.part(e.add(shift, own, total.side * rowBands));
        return [left, right][total.side].elementOf(builder, arrayOf, outer, depth);
      });
      const top = builder.let("band", e.add(shift, e.mul(y, tile.subgroupRows / band)));
      const side = builder.let("band", e.add(shift, e.mul(x, tile.subgroupColumns / band), rowBands));
      const load = (role: "left" | "right", outer: number, depth: number): Expr => {
        const [first, slab] = role === "left" ? [top, left] : [side, right];
        return matrices.load(role, memory.part(e.add(first, Math.floor(outer / band))), slab, outer % band, depth);
      };
      for (const depth of range(tile.depth / unit.side).map((step) => step * unit.side)) {
        const lefts = sums.map((_, i) => load("left", i * unit.side, depth));
        const rights = sums[0].map((_, j) => load("right", j * unit.side, depth));
        matrices.multiply(sums, lefts, rights);
      }
    });
  });
  total?.store();

  builder.comment("The elements of a matrix are reached only through memory: a row of matrices goes there at a time.");
  const stride = resultStride(band);
  const lines = (tile.rows / tile.subgroupRows) * unit.side;
  const vectors = tile.columns / 4;
  const perRound = builder.threads / vectors;
  invariant(Number.isInteger(perRound), "the threads do not cover whole rows of the tile");
  const [firstLine, vector] = divide(builder, builder.thread, vectors);
  const [ownBand, cell] = divide(builder, vector, band / 4);
  const sink = part.sink(e.ramp(e.mul(vector, 4)));
  const perBand = band / unit.side;
  builder.for("step", 0, sums.length, 1, (step) => {
    builder.barrier();
    for (const own of range(tile.subgroupColumns / band)) {
      const array = memory.part(e.add(e.mul(y, columnBands), e.mul(x, tile.subgroupColumns / band), own));
      matrices.store(sums[0].slice(own * perBand, (own + 1) * perBand), array, 0, stride);
    }
    builder.barrier();
    builder.for("result_line", firstLine, lines, perRound, (own) => {
      const [down, line] = divide(builder, own, unit.side);
      const finish = sink(e.add(e.mul(down, tile.subgroupRows), e.mul(step, unit.side), line));
      const array = memory.part(e.add(e.mul(down, columnBands), ownBand));
      finish(e.bitcast(array.at(e.add(e.mul(line, stride), cell)), "f32"));
    });
    sums.slice(1).forEach((row, i) => row.forEach((sum, j) => builder.assign(sums[i][j], sum)));
  });
}
