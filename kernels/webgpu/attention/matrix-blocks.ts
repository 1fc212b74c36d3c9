import type { Operand } from "../../../engine/ir/kernel.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities } from "../../../engine/backend/runtime/webgpu/shader.ts";
import { HalfSlab, Matrices, type MatrixUnit, packHalves } from "../subgroup-matrix.ts";
import { isInside, range, roundUp } from "../template.ts";
import { type Move, type Source, streamSlabs } from "../tile.ts";
import type { Head, Widths } from "./head.ts";

/** A workgroup owns `rows` queries (or keys), a matrix's height to a subgroup, and meets the others `columns` at a time. */
export interface MatrixAttentionTile {
  readonly rows: number;
  readonly columns: number;
  readonly buffering: "none" | "prefetch";
}

export interface MatrixVariant {
  readonly tile: MatrixAttentionTile;
  readonly unit: MatrixUnit;
  readonly widths: Widths;
  /** Every row of the operands is whole groups of eight aligned elements. */
  readonly packed: boolean;
}

const WIDEST = 128;

export const matrixThreads = ({ tile, unit }: MatrixVariant): number => (tile.rows / unit.side) * unit.subgroupSize;

/** Rows of a head in workgroup memory, seen both as the outer axis of a product and as its depth. */
export interface RowSlab {
  readonly asOuter: HalfSlab;
  readonly asDepth: HalfSlab;
  readonly width: number;
  readonly padded: number;
}

function rowSlab(count: number, width: number, unit: MatrixUnit, base: number): RowSlab {
  const padded = roundUp(width, unit.side);
  const asOuter = new HalfSlab(count, padded, "depth", base);
  return { asOuter, asDepth: new HalfSlab(padded, count, "outer", base), width, padded };
}

const resultStride = (tile: MatrixAttentionTile): number => tile.columns / 4 + 1;

/** Float32 results come first, then the float16 weights, then a slab of each width. */
function memoryOf({ tile, unit, widths }: MatrixVariant): { weights: HalfSlab; slabs: RowSlab[]; size: number } {
  const weights = new HalfSlab(tile.rows, tile.columns, "depth", tile.rows * resultStride(tile));
  const keys = rowSlab(tile.columns, widths.key, unit, weights.base + weights.size);
  const values = rowSlab(tile.columns, widths.value, unit, keys.asOuter.base + keys.asOuter.size);
  const own = rowSlab(tile.rows, Math.max(widths.key, widths.value), unit, 0);
  return {
    weights,
    slabs: [keys, values],
    size: Math.max(own.asOuter.size, values.asOuter.base + values.asOuter.size),
  };
}

export function fitsMatrixVariant(variant: MatrixVariant, capabilities: GpuCapabilities): boolean {
  const { tile, unit, widths } = variant;
  const threads = matrixThreads(variant);
  return (
    Math.max(widths.key, widths.value) <= WIDEST &&
    unit.subgroupSize % unit.side === 0 &&
    unit.side % ((4 * threads) / tile.rows) === 0 &&
    tile.columns % ((8 * threads) / tile.rows) === 0 &&
    threads <= capabilities.maxThreads &&
    16 * memoryOf(variant).size + 4 * threads <= capabilities.maxWorkgroupBytes
  );
}

/**
 * Attention's products on subgroup matrices. Their elements can be reached only through workgroup memory, where each
 * thread takes a part of one row.
 */
export class MatrixBlocks {
  /** This thread's row, and its place among the `parts` threads that share the row. */
  readonly row: Expr;
  readonly part: Expr;
  readonly parts: number;
  readonly keySlab: RowSlab;
  readonly valueSlab: RowSlab;
  private readonly matrices: Matrices;
  private readonly weights: HalfSlab;
  private readonly firstRow: Expr;

  constructor(
    private readonly head: Head,
    private readonly variant: MatrixVariant,
  ) {
    const { builder } = head;
    const { tile, unit } = variant;
    const { weights, slabs, size } = memoryOf(variant);
    this.matrices = new Matrices(builder, unit, builder.shared("slabs", "vec4u", size));
    this.weights = weights;
    [this.keySlab, this.valueSlab] = slabs;
    this.parts = builder.threads / tile.rows;
    this.row = builder.let("own_row", e.rem(builder.thread, tile.rows));
    this.part = builder.let("part", e.div(builder.thread, tile.rows));
    this.firstRow = builder.let("first_row", e.mul(this.matrices.subgroup, unit.side));
  }

  /** The columns of a block that this thread takes, in pairs of vectors. */
  columns(first: e.Term, count = this.variant.tile.columns): Expr[] {
    return range(count / this.parts / 4).map((vector) =>
      e.ramp(e.add(first, e.mul(this.part, count / this.parts), 4 * vector)),
    );
  }

  zeros(hint: string, { padded }: RowSlab): Expr[] {
    return this.matrices.zeros(hint, this.variant.unit.side, padded)[0];
  }

  /** The workgroup's own rows of an operand, as matrices that stay in registers. */
  hold(operand: Operand, first: Expr, { width }: RowSlab): Expr[] {
    const { builder } = this.head;
    const { tile, unit } = this.variant;
    const slab = rowSlab(tile.rows, width, unit, 0);
    for (const { target, enabled, fetch } of this.movesOf(operand, slab, tile.rows)) {
      builder.if(enabled, () => builder.assign(this.matrices.memory.at(target), fetch(first)));
    }
    builder.barrier();
    const held = this.lefts(slab.asOuter, slab.padded);
    builder.barrier();
    return held;
  }

  /** Passes blocks of two operands' rows through the key slab and the value slab. */
  stream(operands: readonly [Operand, Operand], start: Expr, end: Expr, visit: (first: Expr) => void): void {
    const { columns, buffering } = this.variant.tile;
    const moves = [this.keySlab, this.valueSlab].flatMap((slab, i) => this.movesOf(operands[i], slab, columns));
    const { memory } = this.matrices;
    streamSlabs(this.head.builder, { memory, moves, tile: { depth: columns, buffering }, span: 0, start, end }, visit);
  }

  /** This thread's dot products of held rows with the slab's. A barrier must come before the next results. */
  dots(held: readonly Expr[], slab: RowSlab): Expr[] {
    const { tile, unit } = this.variant;
    const [sums] = this.matrices.zeros("dot", unit.side, tile.columns);
    this.multiply(sums, held, slab.asOuter);
    return this.throughMemory(sums);
  }

  /** Adds the product of a block of weights, of which this thread gives its part, with the slab's rows. */
  addWeighted(sums: readonly Expr[], weights: readonly Expr[], slab: RowSlab): void {
    const { builder } = this.head;
    const { columns } = this.variant.tile;
    const corner = e.add(this.weights.offsetOf(this.row, e.mul(this.part, columns / this.parts)), this.weights.base);
    for (const pair of range(weights.length / 2)) {
      const words = packHalves(builder, weights[2 * pair], weights[2 * pair + 1]);
      builder.assign(this.matrices.memory.at(e.add(corner, pair)), words);
    }
    builder.barrier();
    this.multiply(sums, this.lefts(this.weights, columns), slab.asDepth);
  }

  /** The columns of a head's width that `drain` gives this thread. */
  drainedColumns({ padded }: RowSlab): Expr[] {
    const { columns } = this.variant.tile;
    return range(Math.ceil(padded / columns)).flatMap((chunk) =>
      this.columns(chunk * columns, Math.min(columns, padded - chunk * columns)),
    );
  }

  /** This thread's part of a row of results, which passes through memory as many columns at a time as fit. */
  drain(sums: readonly Expr[]): Expr[] {
    const count = this.variant.tile.columns / this.variant.unit.side;
    return range(Math.ceil(sums.length / count)).flatMap((chunk) => {
      if (chunk > 0) this.head.builder.barrier();
      return this.throughMemory(sums.slice(chunk * count, (chunk + 1) * count));
    });
  }

  /** Writes what `drain` gave to a row of an operand. */
  store(operand: Operand, row: Expr, slab: RowSlab, values: readonly Expr[], factor: e.Term): void {
    const { head } = this;
    const inside = isInside(row, head.builder.extent(operand.sizes[2]), this.variant.tile.rows);
    this.drainedColumns(slab).forEach((columns, i) => {
      const mask = e.and(inside, isInside(columns, e.int(slab.width), slab.padded));
      head.write(operand, [row, columns], e.mul(values[i], factor), mask);
    });
  }

  private movesOf(operand: Operand, slab: RowSlab, count: number): Move[] {
    const { head } = this;
    const { builder } = head;
    const { packed } = this.variant;
    const source: Source = (column) => (row) => {
      const rows = builder.extent(operand.sizes[2]);
      const mask = builder.let(
        "inside",
        e.and(isInside(row, rows, count), isInside(column, e.int(slab.width), slab.padded)),
      );
      if (!packed) return head.read(operand, [row, column], mask);
      return builder.readWords(operand.buffer, builder.address(operand, head.within(operand, [row, column])), mask);
    };
    return slab.asDepth.moves(builder, source, packed);
  }

  private lefts(slab: HalfSlab, depth: number): Expr[] {
    const { side } = this.variant.unit;
    const corner = this.head.builder.let("corner", slab.offsetOf(this.firstRow, 0));
    return range(depth / side).map((step) => this.matrices.load("left", slab, corner, 0, step * side));
  }

  private multiply(sums: readonly Expr[], lefts: readonly Expr[], slab: HalfSlab): void {
    const { side } = this.variant.unit;
    lefts.forEach((left, step) => {
      const rights = sums.map((_, j) => this.matrices.load("right", slab, e.int(0), j * side, step * side));
      this.matrices.multiply([sums], [left], rights);
    });
  }

  private throughMemory(sums: readonly Expr[]): Expr[] {
    const { builder } = this.head;
    const stride = resultStride(this.variant.tile);
    this.matrices.store(sums, e.mul(this.firstRow, stride), stride);
    builder.barrier();
    const vectors = (sums.length * this.variant.unit.side) / this.parts / 4;
    const corner = builder.let("corner", e.add(e.mul(this.row, stride), e.mul(this.part, vectors)));
    return range(vectors).map((i) =>
      builder.let("result", e.bitcast(this.matrices.memory.at(e.add(corner, i)), "f32")),
    );
  }
}
