import { randomOperation, unaryOperation } from "../../../engine/backend/codegen/gpu/operations.ts";
import { rangeOf } from "../../../engine/core/dtype.ts";
import type { KernelOfKind, Operand } from "../../../engine/ir/kernel.ts";
import { type Expr, laneTypeOf } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { type TemplateBuilder, clampBelow, isInside } from "../template.ts";
import type { Source } from "../tile.ts";

export type BackwardKernel = KernelOfKind<"attention_backward">;
export type AttentionKernel = KernelOfKind<"attention"> | BackwardKernel;

/** Code is specialised to the widths of a head, which a model never changes. */
export interface Widths {
  readonly key: number;
  readonly value: number;
}

/** A running maximum starts here and not at -inf, so that subtracting it from a hidden score never gives NaN. */
export const LOWEST = e.float(rangeOf("float32")[0]);

export const exp = (x: Expr): Expr => unaryOperation("exp", x);

export interface Score {
  readonly value: Expr;
  /** Where this is false the probability is 0, whatever the value. */
  readonly visible: Expr;
}

/** The number of heads over the whole batch. */
export const headCount = (builder: TemplateBuilder, { query }: AttentionKernel): Expr =>
  e.mul(builder.extent(query.sizes[0]), builder.extent(query.sizes[1]));

/** One head of one sequence: where its rows are, and what becomes of its scores. */
export class Head {
  readonly queries: Expr;
  readonly keys: Expr;
  readonly scale: Expr;
  /** Where the padding of this sequence starts, if the kernel is told. */
  readonly length?: Expr;
  private readonly batch: Expr;
  private readonly head: Expr;
  private readonly keyHead: Expr;

  /** `position` counts heads over the whole batch. */
  constructor(
    readonly builder: TemplateBuilder,
    readonly kernel: AttentionKernel,
    private readonly position: Expr,
  ) {
    const [batches, heads, queries] = kernel.query.sizes.map((size) => builder.extent(size));
    const [, keyHeads, keys] = kernel.key.sizes.map((size) => builder.extent(size));
    [this.batch, this.head] = builder.unravel(position, [batches, heads]);
    this.keyHead = builder.let("key_head", e.div(this.head, e.div(heads, keyHeads)));
    this.queries = queries;
    this.keys = keys;
    this.scale = builder.scalar(kernel.scale);
    this.length = kernel.lengths && builder.let("length", builder.read(kernel.lengths, [this.batch]));
  }

  read(operand: Operand, coordinates: readonly Expr[], mask?: Expr): Expr {
    return this.builder.read(operand, this.within(operand, coordinates), mask);
  }

  /** Coordinates in this head as those of the whole operand. */
  within(operand: Operand, coordinates: readonly Expr[]): Expr[] {
    const grouped = operand === this.kernel.key || operand === this.kernel.value;
    return [this.batch, grouped ? this.keyHead : this.head, ...coordinates];
  }

  write(operand: Operand, coordinates: readonly Expr[], value: Expr, mask?: Expr): void {
    this.builder.write(operand, [this.batch, this.head, ...coordinates], value, mask);
  }

  /** The position of a query among those of all heads. */
  flatRow(query: Expr): Expr {
    return e.add(e.mul(this.position, this.queries), query);
  }

  /** Where a block of queries may stop. Keys that it cannot see are visited only to write their bias's gradient. */
  keysSeenBy(firstQuery: Expr, count: number): Expr {
    const { kernel } = this;
    const skips = kernel.causal && !(kernel.kind === "attention_backward" && kernel.gradBias);
    const keys = this.length ?? this.keys;
    return skips ? this.builder.let("end", e.min(keys, e.add(firstQuery, count))) : keys;
  }

  /** The start of the first block of `count` queries that sees a key. */
  firstQuerySeeing(key: Expr, count: number): Expr {
    return this.kernel.causal ? this.builder.let("start", e.mul(e.div(key, count), count)) : e.int(0);
  }

  /** An operand's rows from `first` on, for a product over the head's width in slabs of `step`. */
  acrossWidth(operand: Operand, first: Expr, width: number, step: number): Source {
    return (outer) => {
      const row = this.builder.let("row", clampBelow(e.add(first, outer), this.builder.extent(operand.sizes[2])));
      return (depth) => this.read(operand, [row, depth], isInside(depth, e.int(width), step));
    };
  }

  /** An operand from a row and a column on, for a product over `count` of its rows. */
  alongRows(operand: Operand, [firstRow, firstColumn]: readonly Expr[], width: number, count: number): Source {
    return (outer) => {
      const column = this.builder.let("column", clampBelow(e.add(firstColumn, outer), e.int(width)));
      return (depth) => {
        const row = this.builder.let("row", e.add(firstRow, depth));
        return this.read(operand, [row, column], isInside(row, this.builder.extent(operand.sizes[2]), count));
      };
    };
  }

  /** `inside` is false past the last query or key. `dot` and one of the positions may have four lanes. */
  score(dot: Expr, query: Expr, key: Expr, inside: Expr): Score {
    const { builder, kernel } = this;
    const allowed = builder.let("allowed", kernel.causal ? e.and(inside, e.le(key, query)) : inside);
    const scaled = e.mul(dot, this.scale);
    const bias = kernel.bias && this.read(kernel.bias, [query, key], builder.let("inside", inside));
    const masks = bias && laneTypeOf(bias.type) === "bool";
    return {
      value: builder.let("score", bias && !masks ? e.add(scaled, bias) : scaled),
      visible: masks ? builder.let("visible", e.and(allowed, bias)) : allowed,
    };
  }

  probability({ value, visible }: Score, reference: Expr): Expr {
    return this.builder.let("p", e.select(visible, exp(e.sub(value, reference)), 0));
  }

  /** Gives the function that applies dropout at these positions. */
  dropoutAt(query: Expr, key: Expr): (x: Expr) => Expr {
    const { builder } = this;
    const { dropout } = this.kernel;
    if (!dropout) return (x) => x;
    const [seedLow, seedHigh, offset] = [dropout.seedLow, dropout.seedHigh, dropout.offset].map((slot) =>
      builder.scalar(slot),
    );
    const position = e.add(e.mul(this.flatRow(query), this.keys), key);
    const bits = e.bitcast(randomOperation(builder, position, { seedLow, seedHigh, offset }), "u32");
    const kept = builder.let("kept", e.ge(e.shr(bits, 8), Math.ceil(dropout.rate * 2 ** 24)));
    const gain = dropout.rate < 1 ? 1 / (1 - dropout.rate) : 0;
    return (x) => e.select(kept, e.mul(x, gain), 0);
  }

  /** Writes a row's log-sum-exp where `mask` holds, and gives what its weighted values must be multiplied by. */
  finishRow(query: Expr, top: Expr, total: Expr, mask: Expr): Expr {
    const hidden = this.builder.let("hidden", e.eq(e.bitcast(total, "u32"), 0));
    const logSumExp = e.select(hidden, Infinity, e.add(top, unaryOperation("log", total)));
    this.write(this.kernel.logSumExp, [query], logSumExp, mask);
    return this.builder.let("normaliser", e.select(hidden, 0, e.div(e.float(1), total)));
  }
}

/** Blocks of late queries see the most keys under a causal mask, so they start first. */
export function locateQueries(
  builder: TemplateBuilder,
  kernel: AttentionKernel,
  rows: number,
  slices: number,
): { head: Head; firstQuery: Expr; sliceIndex: Expr } {
  const blocks = builder.let("blocks", e.ceilDiv(builder.extent(kernel.query.sizes[2]), rows));
  const [turn, position, sliceIndex] = builder.locate([blocks, headCount(builder, kernel), e.int(slices)]);
  const firstQuery = builder.let("first_query", e.mul(e.sub(blocks, 1, turn), rows));
  const head = new Head(builder, kernel, position);
  if (head.length) builder.if(e.ge(firstQuery, head.length), () => builder.jump("return"));
  return { head, firstQuery, sliceIndex };
}

export function locateKeys(
  builder: TemplateBuilder,
  kernel: AttentionKernel,
  rows: number,
  slices: number,
): { head: Head; firstKey: Expr; sliceIndex: Expr } {
  const blocks = builder.let("blocks", e.ceilDiv(builder.extent(kernel.key.sizes[2]), rows));
  const [turn, position, sliceIndex] = builder.locate([blocks, headCount(builder, kernel), e.int(slices)]);
  return {
    head: new Head(builder, kernel, position),
    firstKey: builder.let("first_key", e.mul(turn, rows)),
    sliceIndex,
  };
}
