import { loadLanes, storeLanes } from "../../../engine/backend/codegen/gpu/memory.ts";
import type { DType } from "../../../engine/core/dtype.ts";
import { dotsOf, type Loop, momentsOf, skipMask } from "../../../engine/ir/loop.ts";
import { type Expr, LANE_TYPE_OF, type LaneType, typeWithLanes } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { ALIGNED, type TemplateBuilder, clampBelow, isInside, range } from "../template.ts";
import type { Source, Tile } from "../tile.ts";
import type { Factor, Form } from "./problem.ts";

type Block = Pick<Tile, "rows" | "columns">;
type Coordinates = (Expr | undefined)[];

/** Takes the sum of each `dot`, and runs the rest of the epilogue. It gives the value that has moments, if one has. */
type Finish = (...sums: Expr[]) => Expr | void;

const SPLITS_IN_FLIGHT = 4;

/** A loop seen as a batch of plain matrix products: it turns flat positions into the loop's coordinates. */
export class Product {
  readonly type: LaneType;
  readonly batches: Expr;
  readonly rows: Expr;
  readonly columns: Expr;
  readonly depth: Expr;

  constructor(
    readonly builder: TemplateBuilder,
    readonly loop: Loop,
    readonly form: Form,
    /** Whether an epilogue starts all its loads before it takes the sums. That holds registers. */
    private readonly loadsAhead = true,
  ) {
    const dot = loop.body[form.dot];
    this.type = "type" in dot ? LANE_TYPE_OF[dot.type] : "f32";
    const count = (hint: string, axes: readonly number[]): Expr => builder.let(hint, e.mul(1, ...this.extents(axes)));
    this.batches = count("batches", form.batchAxes);
    this.rows = count("rows", form.left.axes);
    this.columns = count("columns", form.right.axes);
    this.depth = count("depth", form.depthAxes);
  }

  splitCount({ split }: Slicing): Expr {
    return split ? this.builder.parameter("splits") : e.int(1);
  }

  /** Along the batch, the rows and the columns. */
  tileCounts(tile: Block): Expr[] {
    return [
      this.batches,
      this.builder.let("row_tiles", e.ceilDiv(this.rows, tile.rows)),
      this.builder.let("column_tiles", e.ceilDiv(this.columns, tile.columns)),
    ];
  }

  /** Adds to `known` the coordinates of a flat position along `axes`. */
  place(known: Coordinates, axes: readonly number[], position: Expr): Coordinates {
    const coordinates = [...known];
    this.builder.unravel(position, this.extents(axes)).forEach((value, i) => (coordinates[axes[i]] = value));
    return coordinates;
  }

  /** Starts the epilogue's loads. */
  epilogueAt(coordinates: Coordinates, mask: Expr): Finish {
    const point = this.builder.point(this.loop, coordinates, { mask });
    const dots = dotsOf(this.loop);
    if (this.loadsAhead) point.loadAhead(...dots);
    return (...sums) => {
      dots.forEach((dot, index) => point.give(dot, this.builder.let("product", sums[index])));
      point.runStores();
      const [moment] = momentsOf(this.loop);
      return moment && point.value(moment.x);
    };
  }

  /** The partial sums of a split product are [split, batch, row, column], with rows padded to whole vectors. */
  get paddedColumns(): Expr {
    return this.builder.let("padded_columns", e.mul(e.ceilDiv(this.columns, 4), 4), ALIGNED);
  }

  partialSums(access: "read" | "write"): number {
    const dtype: DType = this.type === "f32" ? "float32" : this.type === "int64" ? "int64" : "int32";
    return this.builder.scratch("partial_sums", dtype, access);
  }

  private extents(axes: readonly number[]): Expr[] {
    return axes.map((axis) => this.builder.extent(this.loop.axes[axis].extent));
  }
}

export interface Slicing {
  /** The depth is shared among several workgroups, and a second dispatch adds their sums. */
  readonly split: boolean;
  /** The last slab is not full. */
  readonly ragged: boolean;
  /** Workgroups that follow each other go down the rows, so that a wide right operand passes through the cache once. */
  readonly rowsFirst?: boolean;
  /** See `sharersOf`. */
  readonly sharers?: number;
}

/** One block of a product's results, over one split of its depth. */
export class ProductTile {
  readonly start: Expr;
  readonly end: Expr;
  /** Its first row and column, and how many of each it has. */
  readonly corner: readonly Expr[];
  readonly sides: readonly number[];
  /** The position among splits and batches together. */
  readonly layer: Expr;
  /** The tile's number along the rows, and along the columns. */
  readonly place: readonly [Expr, Expr];
  private readonly batch: Coordinates;

  static ofWorkgroup(product: Product, tile: Block, slicing: Slicing): ProductTile {
    const inOrder = ([split, batch, row, column]: readonly Expr[]): Expr[] =>
      slicing.rowsFirst ? [split, batch, column, row] : [split, batch, row, column];
    const place = product.builder.locate(inOrder([product.splitCount(slicing), ...product.tileCounts(tile)]));
    const part = new ProductTile(product, tile, slicing, inOrder(place));
    [product.form.left, product.form.right].forEach((factor, side) => part.returnIfUnused(factor, part.corner[side]));
    return part;
  }

  constructor(
    readonly product: Product,
    tile: Block,
    private readonly slicing: Slicing,
    [split, batch, row, column]: readonly Expr[],
  ) {
    const { builder, batches, depth, form } = product;
    this.sides = [tile.rows, tile.columns];
    this.corner = [
      builder.let("first_row", e.mul(row, tile.rows)),
      builder.let("first_column", e.mul(column, tile.columns)),
    ];
    this.place = [row, column];
    this.layer = e.add(e.mul(split, batches), batch);
    this.batch = product.place([], form.batchAxes, batch);
    const share = slicing.split ? builder.parameter("share", ALIGNED) : undefined;
    this.start = share ? builder.let("start", e.mul(split, share)) : e.int(0);
    this.end = share ? builder.let("end", e.min(e.add(this.start, share), depth)) : depth;
  }

  private returnIfUnused({ axes }: Factor, first: Expr): void {
    const { builder, loop, form } = this.product;
    const mask = skipMask(loop, form.dot, axes);
    if (mask === undefined) return;
    const used = builder.point(loop, this.product.place(this.batch, axes, first), { mask: e.TRUE }).value(mask);
    builder.if(e.not(used), () => builder.jump("return"));
  }

  /** `read` replaces the evaluation of the operand's body. */
  source(factor: Factor, read?: (coordinates: Coordinates, mask: Expr) => Expr): Source {
    const { product } = this;
    const { builder, form } = product;
    return (outer) => {
      const known = this.placeOuter(factor, outer);
      return (depth) => {
        const coordinates = product.place(known, form.depthAxes, depth);
        const mask = this.slicing.ragged ? e.lt(depth, product.depth) : e.TRUE;
        return read?.(coordinates, mask) ?? builder.point(product.loop, coordinates, { mask }).valueOrZero(factor.ref);
      };
    };
  }

  /** As `source`, for a depth that is the number of a packet and coordinates within that. */
  packetSource(
    factor: Factor,
    outer: Expr,
    packet: readonly number[],
  ): (number: Expr, within: readonly Expr[]) => Expr {
    const { product } = this;
    const { builder, form } = product;
    const known = this.placeOuter(factor, outer);
    const [leading, last] = [form.depthAxes.slice(0, -packet.length), form.depthAxes.slice(-packet.length)];
    return (number, within) => {
      const coordinates = product.place(known, leading, number);
      last.forEach((axis, i) => (coordinates[axis] = within[i]));
      return builder.point(product.loop, coordinates).value(factor.ref);
    };
  }

  private placeOuter(factor: Factor, outer: Expr): Coordinates {
    const { product } = this;
    const isLeft = factor === product.form.left;
    const [first, extent] = isLeft ? [this.corner[0], product.rows] : [this.corner[1], product.columns];
    return product.place(this.batch, factor.axes, clampBelow(e.add(first, outer), extent));
  }

  /** Takes one column of the tile, or four. The result starts the epilogue in one row. */
  sink(columnsInTile: Expr): (rowInTile: Expr, enabled?: Expr) => Finish {
    const { product, sides } = this;
    const { builder, form } = product;
    const column = builder.let("column", e.add(this.corner[1], columnsInTile));
    const known = this.slicing.split ? [] : product.place(this.batch, form.right.axes, column);
    return (rowInTile, enabled = e.TRUE) => {
      const row = builder.let("row", e.add(this.corner[0], rowInTile));
      const width = this.slicing.split ? product.paddedColumns : product.columns;
      const mask = e.and(enabled, isInside(row, product.rows, sides[0]), isInside(column, width, sides[1]));
      if (!this.slicing.split) return product.epilogueAt(product.place(known, form.left.axes, row), mask);
      const index = e.add(e.mul(e.add(e.mul(this.layer, product.rows), row), width), column);
      return (sums) => storeLanes(builder, product.partialSums("write"), index, sums, { mask });
    };
  }
}

/** Adds up four partial sums of a split product, from the position `first` on, in a fixed order. */
export function sumOfSplits(product: Product, first: Expr): Expr {
  const { builder, form, batches, rows, paddedColumns } = product;
  const total = builder.let("total", e.mul(batches, rows, paddedColumns));
  const sum = builder.var("sum", e.zero(typeWithLanes(product.type, true)));
  const splits = builder.parameter("splits");
  builder.withOrigin(form.dot, () =>
    builder.for("first_split", 0, splits, SPLITS_IN_FLIGHT, (start) => {
      const partials = range(SPLITS_IN_FLIGHT).map((step) => {
        const split = e.add(start, step);
        const index = e.ramp(e.add(e.mul(split, total), first));
        return builder.let(
          "partial",
          loadLanes(builder, product.partialSums("read"), index, step === 0 ? e.TRUE : e.lt(split, splits)),
        );
      });
      builder.assign(sum, e.add(sum, ...partials));
    }),
  );
  return sum;
}

/** The second dispatch of a split product: a thread adds up four columns, and runs their epilogue. */
export function buildSplitSum(product: Product): void {
  const { builder, form, batches, rows, paddedColumns } = product;
  const first = builder.let("first", e.mul(e.add(e.mul(builder.linearGroup, builder.threads), builder.thread), 4));
  builder.if(e.ge(first, builder.let("total", e.mul(batches, rows, paddedColumns))), () => builder.jump("return"));
  const [batch, row, column] = builder.unravel(e.ramp(first), [batches, rows, paddedColumns]);
  const outer = product.place(product.place([], form.batchAxes, batch), form.left.axes, row);
  const finish = product.epilogueAt(product.place(outer, form.right.axes, column), e.lt(column, product.columns));
  finish(sumOfSplits(product, first));
}
