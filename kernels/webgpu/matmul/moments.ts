/**
 * The moments of a product's results, by channel. Each block of results leaves a count, a sum and its squared deviations
 * from its own mean, and a last dispatch combines those, so that nothing cancels far from zero.
 */
import { loadLanes, storeLanes } from "../../../engine/backend/codegen/gpu/memory.ts";
import { momentsOf } from "../../../engine/ir/loop.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { ALIGNED, divide, isInside } from "../template.ts";
import { addAcrossLanes } from "./lane-sums.ts";
import { type Product, ProductTile, sumOfSplits } from "./product.ts";

/** Results of a tile in workgroup memory, as lines of vectors. A tile passes through it in some steps. */
interface ResultBlock {
  readonly lines: number;
  readonly vectors: number;
  readonly step: e.Term;
  readonly steps: number;
  at(line: Expr, vector: Expr): Expr;
  /** The row and the four columns of a vector, within the tile. */
  placeOf(line: Expr, vector: Expr): Expr[];
}

/** The parts are [batch, channel, count or sum or deviations, part]. */
function partsOf({ builder }: Product, channel: Expr, part: Expr): Expr[] {
  const width = builder.parameter("part_stride", ALIGNED);
  return [0, 1, 2].map((plane) => e.add(e.mul(e.add(e.mul(channel, 3), plane), width), part));
}

const square = (x: Expr): Expr => e.mul(x, x);

/** A thread takes a line or a column of vectors. Each of its lanes is a part, or a channel. */
export function storeMoments(tile: ProductTile, block: ResultBlock): void {
  const { product } = tile;
  const { builder, form } = product;
  const { thread } = builder;
  const side = form.momentSide!;
  const [counts, extents] = [
    [block.lines, block.vectors],
    [product.rows, product.columns],
  ];
  const cellAt = (other: Expr): [Expr, Expr] => (side === 0 ? [thread, other] : [other, thread]);
  const positionOf = (other: Expr, along: number): Expr =>
    e.add(tile.corner[along], block.placeOf(...cellAt(other))[along]);
  const holds = (other: Expr, along: number): Expr =>
    isInside(positionOf(other, along), extents[along], tile.sides[along]);
  const total = (term: (x: Expr) => Expr): Expr => {
    const sum = builder.var("moment", e.zero("vec4f"));
    builder.for("cell", 0, counts[1 - side], 1, (other) =>
      builder.assign(sum, e.add(sum, e.select(holds(other, 1 - side), term(block.at(...cellAt(other))), 0))),
    );
    return sum;
  };
  builder.barrier();
  builder.if(e.lt(thread, counts[side]), () => {
    const [count, sum] = [total(() => e.literal("f32", 1)), total((x) => x)];
    const mean = builder.let("mean", e.div(sum, e.max(count, 1)));
    const moments = [count, sum, total((x) => square(builder.let("deviation", e.sub(x, mean))))];
    const [row, column] = tile.place;
    const part = side === 0 ? e.ramp(e.mul(column, 4)) : e.add(e.mul(row, block.steps), block.step);
    const channel = builder.let("channel", e.add(e.mul(tile.layer, extents[side]), positionOf(e.int(0), side)));
    const [parts, mask] = [builder.scratch("moments", "float32", "write"), holds(e.int(0), side)];
    partsOf(product, channel, part).forEach((index, i) => storeLanes(builder, parts, index, moments[i], { mask }));
  });
}

/** The results of one workgroup that adds up a split product. */
export const SUM_TILE = { rows: 8, columns: 32 };

export function buildSplitSumWithMoments(product: Product): void {
  const { builder, rows, paddedColumns } = product;
  const tile = ProductTile.ofWorkgroup(product, SUM_TILE, { split: false, ragged: false });
  const vectors = SUM_TILE.columns / 4;
  const placeOf = (line: Expr, vector: Expr): Expr[] => [line, e.ramp(e.mul(vector, 4))];
  const [line, vector] = divide(builder, builder.thread, vectors);
  const finish = tile.sink(placeOf(line, vector)[1])(line);
  const row = e.add(e.mul(tile.layer, rows), e.min(e.add(tile.corner[0], line), e.sub(rows, 1)));
  const column = e.min(e.add(tile.corner[1], e.mul(vector, 4)), e.sub(paddedColumns, 4));
  const first = builder.let("first", e.add(e.mul(row, paddedColumns), column), ALIGNED);
  const results = builder.shared("results", "vec4f", builder.threads);
  builder.assign(results.at(builder.thread), finish(sumOfSplits(product, first))!);
  const at = (own: Expr, cell: Expr): Expr => results.at(e.add(e.mul(own, vectors), cell));
  storeMoments(tile, { lines: SUM_TILE.rows, vectors, step: 0, steps: 1, at, placeOf });
}

/** A workgroup combines the parts of one channel, in a fixed order, and runs what follows from them. */
export function buildMoments(product: Product): void {
  const { builder, form, loop } = product;
  const { thread, threads } = builder;
  const side = form.momentSide!;
  const [batch, channel] = builder.locate([product.batches, side === 0 ? product.rows : product.columns]);
  const coordinates = product.place(
    product.place([], form.batchAxes, batch),
    [form.left, form.right][side].axes,
    channel,
  );
  const point = builder.point(loop, coordinates, { mask: e.eq(thread, 0) });
  const refs = momentsOf(loop).map((moment) => loop.body.indexOf(moment));
  point.loadAhead(...refs);
  const total = (name: string, term: (count: Expr, sum: Expr, deviations: Expr) => Expr): Expr => {
    const [own, count] = [builder.var(name, e.zero("vec4f")), builder.parameter("parts")];
    builder.for("quad", thread, e.ceilDiv(count, 4), threads, (quad) => {
      const part = e.ramp(e.mul(quad, 4));
      const [n, sum, deviations] = partsOf(product, builder.linearGroup, part).map((index) =>
        builder.let("part", loadLanes(builder, builder.scratch("moments", "float32", "read"), index)),
      );
      builder.assign(own, e.add(own, e.select(e.lt(part, count), term(n, sum, deviations), 0)));
    });
    const lanes = e.add(0, ...e.LANES.map((lane) => e.lane(own, lane)));
    const team = { own: e.int(0), lane: thread, lanes: threads, spacing: 1 };
    return builder.let(name, addAcrossLanes(builder, `${name}s`, [lanes], team)(e.int(0)));
  };
  const sum = total("sum", (_, own) => own);
  const mean = builder.let("mean", e.div(sum, e.convert(builder.parameter("positions"), "f32")));
  const spread = total("spread", (count, own, deviations) =>
    e.add(deviations, e.mul(count, square(builder.let("shift", e.sub(e.div(own, e.max(count, 1)), mean))))),
  );
  refs.forEach((ref, order) => point.give(ref, [sum, spread][order]));
  point.runStores();
}
