import type { Operand } from "../../../engine/ir/kernel.ts";
import type { SharedArray, SharedView } from "../../../engine/ir/thread-builder.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities } from "../../../engine/backend/runtime/webgpu/shader.ts";
import { HalfSlab, Matrices, type MatrixUnit, packHalves } from "../subgroup-matrix.ts";
import { divide, isInside, NATURAL, range, roundUp } from "../template.ts";
import { type Source, streamSlabs } from "../tile.ts";
import type { Walk } from "./flex.ts";
import type { Head, Widths } from "./head.ts";

/** A workgroup owns `rows` queries (or keys), a matrix's height to a subgroup, and meets the others `columns` at a time. */
export interface MatrixAttentionTile {
  readonly rows: number;
  readonly columns: number;
  /** It is chosen if it makes this many workgroups for each unit of the device. */
  readonly leastPerUnit: number;
}

export interface MatrixVariant {
  readonly tile: MatrixAttentionTile;
  readonly unit: MatrixUnit;
  readonly widths: Widths;
  /** Every row of the operands is whole groups of eight aligned elements. */
  readonly packed: boolean;
  /** How many blocks of results, and of weights, are in memory at once. */
  readonly blocks: number;
}

type Named = Expr & { op: "name" };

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

interface Memory {
  readonly slabs: RowSlab[];
  readonly slabSize: number;
  /** Of the array that each subgroup has to itself. */
  readonly ownSize: number;
}

function memoryOf({ tile, unit, widths, blocks }: MatrixVariant): Memory {
  const keys = rowSlab(tile.columns, widths.key, unit, 0);
  const values = rowSlab(tile.columns, widths.value, unit, keys.asOuter.size);
  const held = rowSlab(unit.side, Math.max(widths.key, widths.value), unit, 0);
  return {
    slabs: [keys, values],
    slabSize: keys.asOuter.size + values.asOuter.size,
    ownSize: Math.max(held.asOuter.size, blocks * unit.side * resultStride(tile)),
  };
}

export function fitsMatrixVariant(variant: MatrixVariant, capabilities: GpuCapabilities): boolean {
  const { tile, unit, widths } = variant;
  const parts = unit.subgroupSize / unit.side;
  const { slabSize, ownSize } = memoryOf(variant);
  return (
    Math.max(widths.key, widths.value) <= WIDEST &&
    (parts === 1 || parts === 2) &&
    unit.side % (4 * parts) === 0 &&
    tile.columns % (8 * parts) === 0 &&
    matrixThreads(variant) <= capabilities.maxThreads &&
    16 * (slabSize + (ownSize + 1) * (tile.rows / unit.side)) <= capabilities.maxWorkgroupBytes
  );
}

/**
 * Attention's products on subgroup matrices. Their elements can be reached only through workgroup memory, where each
 * thread takes a part of one of its subgroup's rows.
 */
export class MatrixBlocks {
  /** This thread's row, and its place among the `parts` threads that share the row. */
  readonly row: Expr;
  readonly part: Expr;
  readonly parts: number;
  readonly keySlab: RowSlab;
  readonly valueSlab: RowSlab;
  private readonly matrices: Matrices;
  private readonly slabs: SharedArray;
  private readonly owns: SharedArray;
  private readonly own: SharedView;
  /** This thread's row among its subgroup's. */
  private readonly line: Expr;

  constructor(
    private readonly head: Head,
    private readonly variant: MatrixVariant,
  ) {
    const { builder } = head;
    const { tile, unit } = variant;
    const { slabs, slabSize, ownSize } = memoryOf(variant);
    this.matrices = new Matrices(builder, unit);
    this.slabs = builder.sharedOnce("slabs", "vec4u", slabSize);
    this.owns = builder.sharedOnce("rows", "vec4u", ownSize, tile.rows / unit.side);
    this.own = this.owns.part(this.matrices.subgroup);
    [this.keySlab, this.valueSlab] = slabs;
    this.parts = unit.subgroupSize / unit.side;
    const lane = builder.let("lane", e.convert(builder.builtin("subgroup_lane"), "i32"), NATURAL);
    [this.part, this.line] = divide(builder, lane, unit.side);
    this.row = builder.let("own_row", e.add(e.mul(this.matrices.subgroup, unit.side), this.line));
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
  hold(operand: Operand, first: Expr, { width, padded }: RowSlab): Expr[] {
    const { builder } = this.head;
    const { tile, unit } = this.variant;
    const slab = new HalfSlab(tile.rows, padded, "depth", 0, unit.side);
    const read = this.sourceOf(operand, { width, padded }, tile.rows);
    const source: Source = (row) => (column) => read(column)(e.add(first, row));
    const moves = slab.moves(builder, source, this.variant.packed, (band) => this.owns.part(band));
    const fetched = moves.map(({ fetch }) => builder.let("fetched", fetch(e.int(0))));
    builder.barrier();
    moves.forEach(({ target, enabled }, i) => builder.if(enabled, () => builder.assign(target(e.int(0)), fetched[i])));
    builder.barrier();
    return this.lefts(slab, padded);
  }

  /** Passes blocks of two operands' rows through the key slab and the value slab. */
  stream(operands: readonly [Operand, Operand], walk: Walk, visit: (first: Expr) => void): void {
    const { builder } = this.head;
    const { columns } = this.variant.tile;
    const moves = [this.keySlab, this.valueSlab].flatMap((slab, i) =>
      slab.asDepth.moves(builder, this.sourceOf(operands[i], slab, columns), this.variant.packed, () => this.slabs),
    );
    streamSlabs(builder, { moves, tile: { depth: columns, buffering: "prefetch" }, span: 0, ...walk }, visit);
  }

  /** For each pair, this thread's dot products of held rows with the slab's. */
  dots(...pairs: (readonly [held: readonly Expr[], slab: RowSlab])[]): Expr[][] {
    const { tile, unit } = this.variant;
    const stride = resultStride(tile);
    pairs.forEach(([held, slab], block) => {
      const [sums] = this.matrices.zeros("dot", unit.side, tile.columns);
      this.multiply(sums, held, slab.asOuter);
      this.matrices.store(sums, this.own, block * unit.side * stride, stride);
    });
    this.head.builder.barrier();
    return pairs.map((_, block) => this.results(this.resultCells(tile.columns, block)));
  }

  /** Gives this thread's part of a block of weights. A barrier must come before `addWeighted`. */
  putWeights(weights: readonly Expr[], block = 0): void {
    const { builder } = this.head;
    const { stride, base } = this.weightsOf(block);
    const corner = e.add(e.mul(this.line, stride), e.mul(this.part, weights.length / 2));
    for (const pair of range(weights.length / 2)) {
      const words = packHalves(builder, weights[2 * pair], weights[2 * pair + 1]);
      builder.assign(this.own.at(e.add(corner, base + pair)), words);
    }
  }

  /** Adds the product of a block of weights with the slab's rows. */
  addWeighted(sums: readonly Expr[], slab: RowSlab, block = 0): void {
    this.multiply(sums, this.lefts(this.weightsOf(block), this.variant.tile.columns), slab.asDepth);
  }

  /** Combines the lanes of a vector over the threads that share a row. */
  acrossRow(vector: Expr, combine: (x: Expr, y: Expr) => Expr): Expr {
    const { builder } = this.head;
    const named = builder.let("lanes", vector);
    let value = builder.let("combined", e.LANES.map((lane) => e.lane(named, lane)).reduce(combine));
    for (let step = 1; step < this.parts; step *= 2) {
      const distance = e.literal("u32", step * this.variant.unit.side);
      value = builder.let("combined", combine(value, e.call("subgroupShuffleXor", value.type, value, distance)));
    }
    return value;
  }

  /** Whether the condition holds for any thread of the workgroup. It is a barrier too. */
  holdsAnywhere(condition: Expr): Expr {
    const { builder } = this.head;
    const count = this.variant.tile.rows / this.variant.unit.side;
    const votes = builder.shared("votes", "u32", count);
    const vote = builder.let("vote", e.convert(e.call("subgroupAny", "bool", condition), "u32"));
    builder.if(e.eq(builder.builtin("subgroup_lane"), 0), () => builder.assign(votes.at(this.matrices.subgroup), vote));
    const { name } = builder.let("all_votes", e.call("workgroupUniformLoad", "u32", e.addressOf(votes.whole))) as Named;
    const each = range(count).map((i): Expr => ({ op: "element", type: "u32", array: name, index: e.int(i) }));
    return e.ne(e.or(e.literal("u32", 0), ...each), 0);
  }

  /** Multiplies this thread's row of results. */
  rescale(sums: readonly Expr[], factor: Expr): void {
    const { builder } = this.head;
    for (const chunk of this.chunksOf(sums)) {
      const cells = this.throughMemory(chunk);
      this.results(cells).forEach((value, i) => builder.assign(cells[i], e.bitcast(e.mul(value, factor), "u32")));
      builder.barrier();
      this.matrices.reload(chunk, this.own, 0, resultStride(this.variant.tile));
    }
  }

  /** Writes this thread's part of a row of results to an operand. */
  store(operand: Operand, row: Expr, slab: RowSlab, sums: readonly Expr[], factor: e.Term): void {
    const { head } = this;
    const { tile, unit } = this.variant;
    const inside = isInside(row, head.builder.extent(operand.sizes[2]), tile.rows);
    this.chunksOf(sums).forEach((chunk, index) => {
      const values = this.results(this.throughMemory(chunk));
      this.columns(index * tile.columns, chunk.length * unit.side).forEach((columns, i) => {
        const mask = e.and(inside, isInside(columns, e.int(slab.width), slab.padded));
        head.write(operand, [row, columns], e.mul(values[i], factor), mask);
      });
    });
  }

  /** Weights lie in the middle of their row of results, so each thread overwrites only what it has read itself. */
  private weightsOf(block: number): HalfSlab {
    const { tile, unit } = this.variant;
    const base = block * unit.side * resultStride(tile) + tile.columns / 16;
    return new HalfSlab(unit.side, 2 * tile.columns, "depth", base);
  }

  /** Takes a column, and then a row. */
  private sourceOf(operand: Operand, slab: Pick<RowSlab, "width" | "padded">, count: number): Source {
    const { head } = this;
    const { builder } = head;
    return (column) => (row) => {
      const rows = builder.extent(operand.sizes[2]);
      const mask = builder.let(
        "inside",
        e.and(isInside(row, rows, count), isInside(column, e.int(slab.width), slab.padded)),
      );
      if (!this.variant.packed) return head.read(operand, [row, column], mask);
      return builder.readWords(operand.buffer, builder.address(operand, head.within(operand, [row, column])), mask);
    };
  }

  private lefts(slab: HalfSlab, depth: number): Expr[] {
    const { side } = this.variant.unit;
    return range(depth / side).map((step) => this.matrices.load("left", this.own, slab, 0, step * side));
  }

  private multiply(sums: readonly Expr[], lefts: readonly Expr[], slab: HalfSlab): void {
    const { side } = this.variant.unit;
    lefts.forEach((left, step) => {
      const rights = sums.map((_, j) => this.matrices.load("right", this.slabs, slab, j * side, step * side));
      this.matrices.multiply([sums], [left], rights);
    });
  }

  /** A row of results passes through memory as many columns at a time as fit. */
  private chunksOf(sums: readonly Expr[]): Expr[][] {
    const count = this.variant.tile.columns / this.variant.unit.side;
    return range(Math.ceil(sums.length / count)).map((chunk) => sums.slice(chunk * count, (chunk + 1) * count));
  }

  private throughMemory(sums: readonly Expr[]): Expr[] {
    const { builder } = this.head;
    builder.barrier();
    this.matrices.store(sums, this.own, 0, resultStride(this.variant.tile));
    builder.barrier();
    return this.resultCells(sums.length * this.variant.unit.side, 0);
  }

  private resultCells(columns: number, block: number): Expr[] {
    const stride = resultStride(this.variant.tile);
    const vectors = columns / this.parts / 4;
    const corner = this.head.builder.let("corner", e.add(e.mul(this.line, stride), e.mul(this.part, vectors)));
    return range(vectors).map((i) => this.own.at(e.add(corner, block * this.variant.unit.side * stride + i)));
  }

  private results(cells: readonly Expr[]): Expr[] {
    return cells.map((cell) => this.head.builder.let("result", e.bitcast(cell, "f32")));
  }
}
