import type { Callee, FunctionBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import {
  access,
  add,
  divide,
  type Expr,
  type Int,
  minimum,
  multiply,
  remainder,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { LANES } from "../../engine/backend/codegen/wasm/value.ts";
import { ELEMENT_BYTES } from "../../engine/core/dtype.ts";
import { type AttentionProblem, type Kernel, type Operand, resolveExtent } from "../../engine/ir/kernel.ts";
import type { Ref } from "../../engine/ir/loop.ts";
import { CpuFlexHead } from "./attention-flex.ts";
import { type InlineLoop, permuted, shifted, sliced, Stages, type View, viewOf } from "./inline-loop.ts";
import type { Span } from "./product.ts";
import { padTo, type Target } from "./template.ts";
import { FORMATS, PANEL_LINE_BYTES, PANEL_ROWS } from "./panels.ts";
import { PRODUCT_SIGNATURE, productBody } from "./tile-product.ts";

/** A tile of scores is stored [key][query], so that a softmax needs no sums across lanes. */
export const TILE_QUERIES = 32;
export const TILE_KEYS = 120;

export type Attention = AttentionProblem & Pick<Kernel, "buffers">;

export interface AttentionSizes {
  readonly heads: number;
  readonly queries: number;
  readonly keys: number;
  readonly keyWidth: number;
  readonly valueWidth: number;
  readonly dtype: "float32" | "float64";
}

export function attentionSizes({ query, value, buffers }: Attention, sizes: readonly number[]): AttentionSizes {
  const [[batches, heads, queries, keyWidth], [, , keys, valueWidth]] = [query, value].map((operand) =>
    operand.sizes.map((size) => resolveExtent(size, sizes)),
  );
  const dtype = buffers[query.buffer].dtype === "float64" ? "float64" : "float32";
  return { heads: batches * heads, queries, keys, keyWidth, valueWidth, dtype };
}

/** Room for `copies` of a head's keys and values, and for every tile of either pass. */
export function attentionScratch({ keys, keyWidth, valueWidth, dtype }: AttentionSizes, copies: number): number {
  const widths = padTo(keyWidth, LANES) + padTo(valueWidth, LANES);
  return ELEMENT_BYTES[dtype] * (copies * keys * widths + TILE_QUERIES * (3 * widths + 2 * TILE_KEYS + 4));
}

/** What both passes do with one head. The code is specialised for the widths, and for no other size. */
export class CpuHead extends Stages {
  readonly queries: Int;
  readonly keys: Int;
  /** Where the padding of this sequence starts, if the kernel is told. */
  readonly length?: Int;
  readonly flex?: CpuFlexHead;
  private readonly problem: Attention;
  private readonly dtype: AttentionSizes["dtype"];
  private readonly number: Int;
  private readonly batch: Int;
  private readonly head: Int;
  private free: Int;

  constructor(
    f: FunctionBuilder,
    target: Target,
    problem: Attention,
    { dtype }: AttentionSizes,
    number: Int,
    scratch: Expr,
  ) {
    super(f, target.argumentsOf(f), dtype === "float64" ? "f64" : "f32");
    const heads = this.args.size(problem.query.sizes[1]);
    this.problem = problem;
    this.dtype = dtype;
    this.number = number;
    this.batch = f.let(divide(number, heads));
    this.head = f.let(remainder(number, heads));
    this.queries = this.args.size(problem.query.sizes[2]);
    this.keys = this.args.size(problem.key.sizes[2]);
    this.free = scratch;
    this.flex = problem.flex && new CpuFlexHead(this, problem, [this.batch, this.head]);
    if (problem.lengths) {
      const { address } = sliced(f, viewOf(f, this.args, problem.lengths), this.batch);
      this.length = f.let(access("i32.load", address));
    }
  }

  /** This head's part of an operand, which may have fewer heads than the query. */
  view(operand: Operand): View {
    const { f, args } = this;
    const [own, all] = [operand.sizes[1], this.problem.query.sizes[1]];
    const grouped = operand === this.problem.key || operand === this.problem.value;
    const head = grouped ? divide(this.head, divide(args.size(all), args.size(own))) : this.head;
    return sliced(f, viewOf(f, args, operand), this.batch, head);
  }

  /** A row-major matrix in scratch memory, with rows of whole vectors. */
  matrix(rows: Int, columns: number): View {
    const pitch = padTo(columns, LANES);
    const address = this.free;
    this.free = this.f.let(add(address, multiply(rows, pitch * ELEMENT_BYTES[this.dtype])));
    return { dtype: this.dtype, address, strides: [pitch, 1] };
  }

  /** A number for each query of a tile. */
  perQuery(): View {
    return permuted(this.matrix(1, TILE_QUERIES), 1, -1);
  }

  /** A copy in scratch memory, with room for `room` rows. */
  staged(from: View, rows: Int, columns: number, room = rows): View {
    const copy = this.matrix(room, columns);
    this.copy([rows, columns], from, copy);
    return copy;
  }

  /** `c = a · b`, or `c += a · b`, on matrices in scratch memory. `a` may be a transposed view. */
  product(a: View, b: View, c: View, [rows, columns, depth]: readonly Int[], accumulate: Int): void {
    const [aRow, aLine, bLine, cRow] = [...a.strides, b.strides[0], c.strides[0]].map(
      (stride) => (stride as number) * ELEMENT_BYTES[this.dtype],
    );
    const name = `product_${aRow}_${aLine}_${bLine}_${cRow}`;
    const body = productBody(name, {
      format: this.type === "f64" ? FORMATS.f64 : FORMATS.f32,
      aRow,
      aLine,
      bLine,
      cRow,
    });
    const product: Callee = this.f.module.define(name, PRODUCT_SIGNATURE, body);
    this.f.do(
      product(a.address, PANEL_ROWS * aRow, b.address, PANEL_LINE_BYTES, c.address, rows, columns, depth, accumulate),
    );
  }

  forEachBlock(begin: Int, end: Int, length: number, build: (block: Span) => void): void {
    const { f } = this;
    f.for(begin, end, length, (start) => build({ begin: start, count: f.let(minimum(length, subtract(end, start))) }));
  }

  forEachTileOfQueries(begin: Int, end: Int, build: (queries: Span) => void): void {
    const cut = (first: Int, last: Int): void => this.forEachBlock(first, last, TILE_QUERIES, build);
    if (this.flex) this.flex.forEachBlockRow(begin, end, cut);
    else cut(begin, end);
  }

  /** The tiles of keys before `end`, but for those that a block mask hides from these queries. */
  forEachTileOfKeys(queries: Span, end: Int, build: (keys: Span, isFull?: Int) => void): void {
    const width = this.problem.flex?.mask?.blockSizes[1] ?? TILE_KEYS;
    const length = padTo(width / Math.ceil(width / TILE_KEYS), PANEL_ROWS);
    const cut = (first: Int, last: Int, isFull?: Int): void =>
      this.forEachBlock(first, last, length, (keys) => build(keys, isFull));
    if (this.flex) this.flex.forEachBlockSeen(queries.begin, cut);
    else cut(0, end);
  }

  /** A copy of the keys or the values that the queries from `begin` to `end` see. */
  stagedFor([begin, end]: readonly Int[], operand: Operand, width: number): View {
    const { f, flex } = this;
    const from = this.view(operand);
    if (!flex) return this.staged(from, this.visibleKeys(end), width);
    const copy = this.matrix(this.keys, width);
    flex.forEachBlockRow(begin, end, (query) =>
      flex.forEachBlockSeen(query, (first, last) =>
        this.copy([f.let(subtract(last, first)), width], shifted(f, from, first), shifted(f, copy, first)),
      ),
    );
    return copy;
  }

  /** How many keys the queries before `end` can see. */
  visibleKeys(end: Int): Int {
    const keys = this.length ?? this.keys;
    return this.problem.causal ? this.f.let(minimum(keys, end)) : keys;
  }

  /** The tile of an operand of [B, H, L, S]. */
  tileOf(operand: Operand, { queries, keys, order }: Tile): View {
    return permuted(shifted(this.f, this.view(operand), queries.begin, keys.begin), ...order);
  }

  scale(loop: InlineLoop): Ref {
    return loop.cast(loop.scalar(this.problem.scale, "f32"));
  }

  /** Scales, biases and masks a product of a query and a key. */
  score(loop: InlineLoop, product: Ref, tile: Tile): Ref {
    const { bias, causal } = this.problem;
    let score = loop.binary("mul", product, this.scale(loop));
    if (this.flex) return this.flex.modify(loop, score, tile);
    if (bias) {
      const view = this.tileOf(bias, tile);
      const term = loop.load(view);
      score =
        view.dtype === "bool" ? loop.select(term, score, loop.constant(-Infinity)) : loop.binary("add", score, term);
    }
    if (!causal) return score;
    const [query, key] = [tile.queries, tile.keys].map(({ begin }, role) =>
      loop.index(begin, ...tile.order.map((axis) => (axis === role ? 1 : 0))),
    );
    return loop.select(loop.binary("lt", query, key), loop.constant(-Infinity), score);
  }

  /** Returns what applies the tile's dropout to a value. */
  dropout(loop: InlineLoop, { queries, keys, order }: Tile): (x: Ref) => Ref {
    const { dropout } = this.problem;
    if (!dropout) return (x) => x;
    const first = this.f.let(
      add(multiply(add(multiply(this.number, this.queries), queries.begin), this.keys), keys.begin),
    );
    const [seedLow, seedHigh, offset] = [dropout.seedLow, dropout.seedHigh, dropout.offset].map((slot) =>
      loop.scalar(slot, "i32"),
    );
    const index = { offset: first, strides: order.map((axis) => (axis === 0 ? this.keys : 1)) };
    const bits = loop.add({ op: "random", type: "i32", seedLow, seedHigh, offset, index });
    const draw = loop.binary(
      "and",
      loop.binary("shr", bits, loop.constant(8, "i32")),
      loop.constant(2 ** 24 - 1, "i32"),
    );
    const kept = loop.binary("le", loop.constant(Math.ceil(dropout.rate * 2 ** 24), "i32"), draw);
    const factor = loop.select(kept, loop.constant(1 / (1 - dropout.rate)), loop.constant(0));
    return (x) => loop.binary("mul", x, factor);
  }
}

export interface Tile {
  readonly queries: Span;
  readonly keys: Span;
  /** The axes of the loop that visits it: 0 for queries, 1 for keys. */
  readonly order: readonly number[];
  /** Under a block mask: 1 if all of it is visible, and else 0. */
  readonly isFull?: Int;
}
