import type { Operand } from "../../../engine/ir/kernel.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { isInside, roundUp } from "../template.ts";
import { DEPTH_VECTORS, OUTER_VECTORS, SlabLayout, type Sums, type Tile, TileProduct } from "../tile.ts";
import type { Site } from "./flex.ts";
import type { Head } from "./head.ts";

/** `rows` queries by `columns` keys. A wider head than `width` is shared among workgroups, which each find the scores. */
export interface AttentionTile extends Tile {
  readonly width: number;
  readonly buffering: "none" | "prefetch";
}

/** The columns of a result that one workgroup holds. */
export function sliceWidth(tile: AttentionTile, width: number): number {
  const step = (4 * tile.columns) / tile.threadColumns;
  return roundUp(Math.ceil(width / Math.ceil(width / tile.width)), step);
}

export const sliceCount = (tile: AttentionTile, width: number): number => Math.ceil(width / sliceWidth(tile, width));

const slabOf = (outer: number, tile: Tile): SlabLayout => new SlabLayout(outer, tile.depth, DEPTH_VECTORS);

/** A thread's vectors run along the keys: those are the depth of the weights, and the outer axis of their transpose. */
const weightsOf = (tile: Tile, transposed: boolean): SlabLayout =>
  transposed
    ? new SlabLayout(tile.columns, tile.rows, { ...OUTER_VECTORS, threads: "depth" })
    : new SlabLayout(tile.rows, tile.columns, DEPTH_VECTORS);

/** The most workgroup memory that a kernel with this tile takes, with the forward pass's row statistics. */
export function attentionTileBytes(tile: AttentionTile, width: number): number {
  const scores = slabOf(tile.rows, tile).size + slabOf(tile.columns, tile).size;
  const weights = Math.max(weightsOf(tile, false).size, weightsOf(tile, true).size);
  const statistics = (tile.rows / 4) * (tile.columns / tile.threadColumns + 1);
  return 16 * (Math.max(scores, weights + (tile.depth * sliceWidth(tile, width)) / 4) + statistics);
}

/** An operand's rows from `first` on. */
export interface Rows {
  readonly operand: Operand;
  readonly first: Expr;
}

/** The columns of a head's width that a workgroup computes. */
export interface Slice {
  readonly first: Expr;
  readonly count: number;
  readonly width: number;
}

/** The products that attention is made of, on blocks of queries and keys. They all share one workgroup array. */
export class Blocks {
  readonly grid: TileProduct;

  constructor(
    private readonly head: Head,
    private readonly tile: AttentionTile,
  ) {
    this.grid = new TileProduct(head.builder, tile, head.builder.sharedOnce("slabs", "vec4f", 1));
  }

  slice(index: Expr, width: number): Slice {
    const count = sliceWidth(this.tile, width);
    return { first: this.head.builder.let("first_column", e.mul(index, count)), count, width };
  }

  /** The position of one of this thread's rows in a block that starts at `first`. */
  row(first: Expr, own: number): Expr {
    return this.head.builder.let("row", e.add(first, e.mul(this.grid.rowGroup(own), 4), own % 4));
  }

  columns(first: Expr, vector: number): Expr {
    return this.head.builder.let("columns", e.ramp(e.add(first, e.mul(this.grid.columnGroup(vector), 4))));
  }

  /** This thread's part of a block of dot products, with their positions. */
  sites(dots: Sums, firstQuery: Expr, firstKey: Expr): Site[][] {
    const { head, tile } = this;
    return dots.map((vectors, own) =>
      vectors.map((value, vector) => {
        const [query, key] = [this.row(firstQuery, own), this.columns(firstKey, vector)];
        const inside = e.and(isInside(query, head.queries, tile.rows), isInside(key, head.keys, tile.columns));
        return { value, query, key, inside };
      }),
    );
  }

  /** The dot product of each query-side row with each key-side row. */
  dots(hint: string, queries: Rows, keys: Rows, width: number): Sums {
    const { head, tile, grid } = this;
    const sums = grid.zeros(hint, tile.rows, tile.columns);
    const [left, right] = [slabOf(tile.rows, tile), slabOf(tile.columns, tile)];
    grid.accumulate(
      sums,
      { layout: left, base: 0, source: head.acrossWidth(queries.operand, queries.first, width, tile.depth) },
      { layout: right, base: left.size, source: head.acrossWidth(keys.operand, keys.first, width, tile.depth) },
      0,
      width,
    );
    return sums;
  }

  /** Adds the product of a block of weights, or of its transpose, with a slice of `rows`. */
  addWeighted(sums: Sums, weights: Sums, transposed: boolean, rows: Rows, slice: Slice): void {
    const { head, tile, grid } = this;
    const left = weightsOf(tile, transposed);
    weights.forEach((vectors, own) =>
      vectors.forEach((weight, vector) => {
        const [group, keys] = [grid.rowGroup(own), grid.columnGroup(vector)];
        const at = transposed
          ? left.outerVector(keys, e.add(e.mul(group, 4), own % 4))
          : left.depthVector(group, own % 4, keys);
        head.builder.assign(grid.memory.at(at), weight);
      }),
    );
    const source = head.alongRows(rows.operand, [rows.first, slice.first], slice.width, left.depth);
    const right = { layout: new SlabLayout(slice.count, tile.depth, OUTER_VECTORS), base: left.size, source };
    grid.accumulate(sums, { layout: left, base: 0 }, right, 0, left.depth);
  }

  /** Writes a block of results, each row multiplied by its factor. */
  store({ operand, first }: Rows, slice: Slice, sums: Sums, factorOf: (own: number) => Expr | undefined): void {
    const { head } = this;
    const length = head.builder.extent(operand.sizes[2]);
    sums.forEach((vectors, own) => {
      const row = this.row(first, own);
      const factor = factorOf(own);
      vectors.forEach((sum, vector) => {
        const columns = this.columns(slice.first, vector);
        const mask = e.and(isInside(row, length, sums.length * this.grid.height), e.lt(columns, slice.width));
        head.write(operand, [row, columns], factor ? e.mul(sum, factor) : sum, mask);
      });
    });
  }
}
