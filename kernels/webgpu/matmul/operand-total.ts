/** The sum of an operand over the depth, such as a bias's gradient. It is read from the slabs that the product stages. */
import { loadLanes, storeLanes } from "../../../engine/backend/codegen/gpu/memory.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { range } from "../template.ts";
import type { Tile } from "../tile.ts";
import type { Form, Problem } from "./problem.ts";
import type { Product, ProductTile } from "./product.ts";

type Block = Pick<Tile, "rows" | "columns" | "depth">;

/** 0 for the left operand, 1 for the right one, and -1 where neither is added up. */
export const totalledSide = ({ left, right }: Form): number =>
  [left, right].findIndex(({ reduction }) => reduction?.use === "total");

/** The tiles along the other operand all stage the same slabs. This many of them each add up a part of every slab. */
export function sharersOf({ form, rows, columns }: Problem, tile: Block): number {
  const tiles = totalledSide(form) === 0 ? Math.ceil(columns / tile.columns) : Math.ceil(rows / tile.rows);
  return 2 ** Math.floor(Math.log2(Math.min(tiles, tile.depth / 2)));
}

/** One workgroup's part. The partial totals are [split, batch, sharer, outer position]. */
export class OperandTotal {
  readonly side: number;
  private readonly sharer: Expr;
  private readonly lines: { readonly position: Expr; readonly sum: Expr }[];

  static of(product: Product, part: ProductTile, tile: Block, sharers: number): OperandTotal | undefined {
    return totalledSide(product.form) < 0 ? undefined : new OperandTotal(product, part, tile, sharers);
  }

  private constructor(
    private readonly product: Product,
    private readonly part: ProductTile,
    private readonly tile: Block,
    private readonly sharers: number,
  ) {
    const { builder } = product;
    this.side = totalledSide(product.form);
    this.sharer = part.place[1 - this.side];
    this.lines = range(Math.ceil(this.length / builder.threads)).map((round) => ({
      position: builder.let("total_line", e.add(builder.thread, round * builder.threads)),
      sum: builder.var("total", e.zero("f32")),
    }));
  }

  private get length(): number {
    return this.side === 0 ? this.tile.rows : this.tile.columns;
  }

  addSlab(elementAt: (outer: Expr, depth: Expr) => Expr): void {
    const { builder } = this.product;
    const count = this.tile.depth / this.sharers;
    const first = builder.let("first_depth", e.mul(e.and(this.sharer, this.sharers - 1), count));
    for (const { position, sum } of this.lines) {
      const outer = builder.let("own_line", e.min(position, this.length - 1));
      const elements = range(count).map((step) => builder.let("summed", elementAt(outer, e.add(first, step))));
      builder.assign(
        sum,
        e.add(
          sum,
          elements.reduce((x, y) => e.add(x, y)),
        ),
      );
    }
  }

  store(): void {
    const { product, part, side, sharer, sharers, length } = this;
    const { builder } = product;
    const extent = side === 0 ? product.rows : product.columns;
    for (const { position, sum } of this.lines) {
      const outer = builder.let("outer", e.add(e.mul(part.place[side], length), position));
      const index = e.add(e.mul(e.add(e.mul(part.layer, sharers), sharer), extent), outer);
      const mask = e.and(e.lt(position, length), e.lt(outer, extent), e.lt(sharer, sharers));
      storeLanes(builder, builder.scratch("partial_totals", "float32", "write"), index, sum, { mask });
    }
  }
}

/** Adds up the partial totals in a fixed order, and runs their epilogue. */
export function buildTotal(product: Product, sharers: number): void {
  const { builder, form, batches, loop } = product;
  const side = totalledSide(form);
  const { axes, reduction } = [form.left, form.right][side];
  const extent = side === 0 ? product.rows : product.columns;
  const own = builder.let("own", e.add(e.mul(builder.linearGroup, builder.threads), builder.thread));
  builder.if(e.ge(own, e.mul(batches, extent)), () => builder.jump("return"));
  const [batch, outer] = builder.unravel(own, [batches, extent]);
  const [ref] = reduction!.sums;
  const point = builder.point(loop, product.place(product.place([], form.batchAxes, batch), axes, outer));
  point.loadAhead(ref);
  const [partials, sum] = [builder.scratch("partial_totals", "float32", "read"), builder.var("total", e.zero("f32"))];
  builder.withOrigin(ref, () =>
    builder.for("split", 0, builder.parameter("splits"), 1, (split) => {
      const first = e.mul(e.add(e.mul(split, batches), batch), sharers);
      const indices = range(sharers).map((sharer) => e.add(e.mul(e.add(first, sharer), extent), outer));
      builder.assign(sum, e.add(sum, ...indices.map((index) => loadLanes(builder, partials, index))));
    }),
  );
  point.give(ref, builder.let("whole", sum));
  point.runStores();
}
