import { invariant } from "../../../engine/core/errors.ts";
import type { SharedArray, SharedView, ThreadBuilder } from "../../../engine/ir/thread-builder.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { HalfSlab, Matrices, type MatrixUnit } from "../subgroup-matrix.ts";
import { divide, range } from "../template.ts";
import { type Move, type Source, type Tile, streamSlabs } from "../tile.ts";
import { storeMoments } from "./moments.ts";
import { OperandTotal } from "./operand-total.ts";
import type { Factor } from "./problem.ts";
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
  /** How many columns of the results one array holds. */
  readonly width: number;
  readonly parts: number;
  readonly size: number;
}

/** A thread starts the epilogue's loads for this many rows before it waits for any. */
const LINES_IN_FLIGHT = 4;

const resultStride = (width: number): number => width / 4 + 1;

type Directions = Record<"left" | "right", Pick<Factor, "direction">>;

function memoryOf(form: Directions, tile: MatrixTile, unit: MatrixUnit): Memory {
  const band = Math.min(tile.subgroupRows, tile.subgroupColumns);
  const left = new HalfSlab(tile.rows, tile.depth, form.left.direction, 0, band);
  const right = new HalfSlab(tile.columns, tile.depth, form.right.direction, 0, band);
  const slabs = ((tile.rows + tile.columns) / band) * (tile.buffering === "double" ? 2 : 1);
  const results = (width: number): number => ((tile.rows / tile.subgroupRows) * tile.columns) / width;
  // More arrays than the slabs need would let fewer workgroups run at once.
  const width = results(band) > slabs ? Math.min(2 * band, tile.columns) : band;
  const size = Math.max(left.size, right.size, unit.side * resultStride(width) + (width - band) / 4);
  return { left, right, band, width, parts: Math.max(slabs, results(width)), size };
}

export function matrixTileBytes(form: Directions, tile: MatrixTile, unit: MatrixUnit): number {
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

type MovesOf = (slab: HalfSlab, side: number, arrayOf: (band: Expr, shift: Expr) => SharedView) => Move[];

/** A tile's sums, in the matrices of its subgroups. */
export class MatrixSums {
  private readonly layout: Memory;
  private readonly memory: SharedArray;
  private readonly matrices: Matrices;
  /** This thread's subgroup, down and across the tile. */
  private readonly place: readonly Expr[];
  private readonly sums: Expr[][];

  constructor(
    private readonly builder: ThreadBuilder,
    form: Directions,
    private readonly tile: MatrixTile,
    private readonly unit: MatrixUnit,
  ) {
    this.layout = memoryOf(form, tile, unit);
    this.memory = builder.shared("slabs", "vec4u", this.layout.size, this.layout.parts);
    this.matrices = new Matrices(builder, unit);
    this.place = divide(builder, this.matrices.subgroup, tile.columns / tile.subgroupColumns);
    this.sums = this.matrices.zeros("sum", tile.subgroupRows, tile.subgroupColumns);
  }

  /** Adds the product over the depths from `start` to `end`. */
  accumulate(start: Expr, end: Expr, movesOf: MovesOf, total?: OperandTotal): void {
    const { builder, tile, unit, memory, matrices, sums } = this;
    const [{ left, right, band }, [y, x]] = [this.layout, this.place];
    const [rowBands, columnBands] = [tile.rows / band, tile.columns / band];
    const moves = [left, right].flatMap((slab, side) =>
      movesOf(slab, side, (own, shift) => memory.part(e.add(shift, own, side * rowBands))),
    );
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
  }

  /** Each subgroup puts one of its rows of matrices into memory, where their elements can be reached. */
  putRow(row: number): void {
    const { builder, tile } = this;
    const [{ band, width }, [y, x]] = [this.layout, this.place];
    const perBand = band / this.unit.side;
    builder.barrier();
    for (const own of range(tile.subgroupColumns / band)) {
      const across = e.add(e.mul(x, tile.subgroupColumns / band), own);
      const [part, half] = width === band ? [across, e.int(0)] : divide(builder, across, 2);
      const array = this.memory.part(e.add(e.mul(y, tile.columns / width), part));
      const sums = this.sums[row].slice(own * perBand, (own + 1) * perBand);
      this.matrices.store(sums, array, e.mul(half, band / 4), resultStride(width));
    }
    builder.barrier();
  }

  /** Four results in one `line` of what the subgroups at `down` have put. */
  resultAt(down: Expr, line: Expr, vector: Expr): Expr {
    return e.bitcast(this.cellAt(down, line, vector), "f32");
  }

  cellAt(down: Expr, line: Expr, vector: Expr): Expr {
    const { width } = this.layout;
    const [part, cell] = divide(this.builder, vector, width / 4);
    const array = this.memory.part(e.add(e.mul(down, this.tile.columns / width), part));
    return array.at(e.add(e.mul(line, resultStride(width)), cell));
  }

  /** Lets a loop put the first row each time. */
  moveRowsUp(): void {
    const { builder, sums } = this;
    sums.slice(1).forEach((row, i) => row.forEach((sum, j) => builder.assign(sums[i][j], sum)));
  }
}

export function buildMatrixTiles(product: Product, variant: MatrixVariant, slicing: Slicing): void {
  const { builder, form } = product;
  const { tile, unit } = variant;
  const part = ProductTile.ofWorkgroup(product, tile, slicing);
  const sums = new MatrixSums(builder, form, tile, unit);
  const total = OperandTotal.of(product, part, tile, slicing.sharers ?? 1);
  builder.withOrigin(form.dot, () =>
    sums.accumulate(
      part.start,
      part.end,
      (slab, side, arrayOf) => {
        const factor = [form.left, form.right][side];
        const words = variant.spareBindings ? wordSource(product, part, factor) : undefined;
        return slab.moves(builder, words ?? part.source(factor), words !== undefined, arrayOf);
      },
      total,
    ),
  );
  total?.store();

  builder.comment("The elements of a matrix are reached only through memory: a row of matrices goes there at a time.");
  const lines = (tile.rows / tile.subgroupRows) * unit.side;
  const vectors = tile.columns / 4;
  const perRound = builder.threads / vectors;
  invariant(Number.isInteger(perRound), "the threads do not cover whole rows of the tile");
  const [firstLine, vector] = divide(builder, builder.thread, vectors);
  const sink = part.sink(e.ramp(e.mul(vector, 4)));
  const together = Math.min(LINES_IN_FLIGHT, Math.ceil(lines / perRound));
  const steps = tile.subgroupRows / unit.side;
  builder.for("step", 0, steps, 1, (step) => {
    const rowOf = ([down, line]: Expr[]): Expr => e.add(e.mul(down, tile.subgroupRows), e.mul(step, unit.side), line);
    sums.putRow(0);
    builder.for("result_line", firstLine, lines, together * perRound, (own) => {
      const places = range(together).map((round) => divide(builder, e.add(own, round * perRound), unit.side));
      places
        .map((place) => sink(rowOf(place)))
        .forEach((finish, round) => {
          const result = finish(sums.resultAt(...places[round], vector));
          if (result) builder.assign(sums.cellAt(...places[round], vector), e.bitcast(result, "u32"));
        });
    });
    if (form.momentSide !== undefined && !slicing.split) {
      const at = (line: Expr, own: Expr): Expr => sums.resultAt(...divide(builder, line, unit.side), own);
      const placeOf = (line: Expr, own: Expr): Expr[] => [
        rowOf(divide(builder, line, unit.side)),
        e.ramp(e.mul(own, 4)),
      ];
      storeMoments(part, { lines, vectors, step, steps, at, placeOf });
    }
    sums.moveRowsUp();
  });
}
