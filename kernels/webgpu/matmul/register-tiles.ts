import { type Expr, typeWithLanes } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { OUTER_VECTORS, SlabLayout, type Staging, type Sums, type Tile, TileProduct } from "../tile.ts";
import { storeMoments } from "./moments.ts";
import { OperandTotal } from "./operand-total.ts";
import type { Factor, Form } from "./problem.ts";
import { type Product, ProductTile, type Slicing } from "./product.ts";

/** Where the operand leaves the choice free, its positions are `interleaved` or not as the stores prefer. */
function stagingOf({ direction, run }: Factor, interleaved: boolean, transposes: boolean): Staging {
  if (direction === "outer") return { ...OUTER_VECTORS, interleaved: run === 1 };
  if (run > 1 && transposes) return { packing: "outer", threads: "depth", interleaved, transposes };
  return { packing: run > 1 ? "depth" : "outer", threads: "depth", interleaved };
}

export function layoutsOf(form: Form, tile: Tile): [SlabLayout, SlabLayout] {
  const { rows, columns, depth, transposes = false } = tile;
  return [
    new SlabLayout(rows, depth, stagingOf(form.left, true, transposes)),
    new SlabLayout(columns, depth, stagingOf(form.right, !form.vectorStores, transposes)),
  ];
}

export function registerTileBytes(form: Form, tile: Tile): number {
  const [left, right] = layoutsOf(form, tile);
  return 16 * (left.size + right.size) * (tile.buffering === "double" ? 2 : 1);
}

/** Each thread keeps a block of sums in registers, and the workgroup streams both operands past them. */
export function buildRegisterTiles(product: Product, tile: Tile, slicing: Slicing): void {
  const { builder, form } = product;
  const part = ProductTile.ofWorkgroup(product, tile, slicing);
  const [left, right] = layoutsOf(form, tile);
  const grid = new TileProduct(builder, tile, builder.shared("slabs", typeWithLanes(product.type, true), 1));
  const sums = grid.zeros("sum", tile.rows, tile.columns);
  const total = OperandTotal.of(product, part, tile, slicing.sharers ?? 1);
  builder.withOrigin(form.dot, () =>
    grid.accumulate(
      sums,
      { layout: left, base: 0, source: part.source(form.left) },
      { layout: right, base: left.size, source: part.source(form.right) },
      part.start,
      part.end,
      (shift) =>
        total?.addSlab((outer, depth) =>
          [left, right][total.side].elementOf(grid.memory, e.add(shift, total.side * left.size), outer, depth),
        ),
    ),
  );
  total?.store();
  storeSums(part, grid, [left, right], sums);
}

export function storeSums(
  part: ProductTile,
  grid: TileProduct,
  [left, right]: readonly SlabLayout[],
  sums: Sums,
): void {
  const sinks = sums[0].map((_, vector) => part.sink(right.positions(grid.columnGroup(vector))));
  grid.forEachRow(sums, (own, vectors) => {
    const row = left.position(grid.rowGroup(own), e.rem(own, 4));
    const results = sinks.map((sink) => sink(row)).map((finish, vector) => finish(vectors[vector]));
    if (!results[0]) return;
    const { builder } = part.product;
    const [lines, width] = [grid.height, grid.width * sinks.length];
    const at = (line: Expr, vector: Expr): Expr => grid.memory.at(e.add(e.mul(line, width + 1), vector));
    builder.reserve(grid.memory, lines * (width + 1));
    builder.barrier();
    results.forEach((result, vector) => builder.assign(at(grid.y, grid.columnGroup(vector)), result!));
    const placeOf = (line: Expr, vector: Expr): Expr[] => [
      left.position(e.add(line, e.mul(e.div(own, 4), lines)), e.rem(own, 4)),
      right.positions(vector),
    ];
    storeMoments(part, { lines, vectors: width, step: own, steps: sums.length, at, placeOf });
  });
}
