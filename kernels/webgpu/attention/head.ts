import { randomOperation, unaryOperation } from "../../../engine/backend/codegen/gpu/operations.ts";
import { storeLanes } from "../../../engine/backend/codegen/gpu/memory.ts";
import { rangeOf } from "../../../engine/core/dtype.ts";
import type { KernelOfKind, Operand } from "../../../engine/ir/kernel.ts";
import { type Expr, laneTypeOf } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { ALIGNED, type TemplateBuilder, clampBelow, isInside, roundUp } from "../template.ts";
import { evenSteps, type Source } from "../tile.ts";
import { FlexHead, type Side, type Site, type Span, type Walk } from "./flex.ts";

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

/** A split leaves its weighted values, then its maximum and its sum. */
export const partWords = (widths: Widths): number => roundUp(widths.value, 4) + 4;

/** One of the workgroups that share a query's keys. A second dispatch merges what they leave in scratch memory. */
export interface Split {
  readonly index: Expr;
  readonly words: number;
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
  readonly flex?: FlexHead;
  private readonly batch: Expr;
  private readonly head: Expr;
  private readonly keyHead: Expr;

  /** `position` counts heads over the whole batch. */
  constructor(
    readonly builder: TemplateBuilder,
    readonly kernel: AttentionKernel,
    private readonly position: Expr,
    private readonly split?: Split,
  ) {
    const [batches, heads, queries] = kernel.query.sizes.map((size) => builder.extent(size));
    const [, keyHeads, keys] = kernel.key.sizes.map((size) => builder.extent(size));
    [this.batch, this.head] = builder.unravel(position, [batches, heads]);
    this.keyHead = builder.let("key_head", e.div(this.head, e.div(heads, keyHeads)));
    this.queries = queries;
    this.keys = keys;
    this.scale = builder.scalar(kernel.scale);
    this.length = kernel.lengths && builder.let("length", builder.read(kernel.lengths, [this.batch]));
    this.flex = kernel.flex && new FlexHead(builder, kernel, [this.batch, this.head], [queries, keys]);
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
    if (this.split && operand === this.kernel.output) return this.writePart(coordinates, value, mask);
    this.builder.write(operand, [this.batch, this.head, ...coordinates], value, mask);
  }

  private writePart([query, column]: readonly Expr[], value: Expr, mask?: Expr): void {
    const { builder } = this;
    const { index, words } = this.split as Split;
    const base = e.mul(e.add(e.mul(this.flatRow(query), builder.parameter("splits")), index), words);
    storeLanes(builder, builder.scratch("parts", "float32", "write"), e.add(base, column), value, { mask });
  }

  /** The position of a query among those of all heads. */
  flatRow(query: Expr): Expr {
    return e.add(e.mul(this.position, this.queries), query);
  }

  /** The keys of a block of queries. Those that it cannot see are visited only to write their bias's gradient. */
  keysSeenBy(queries: Span, step: number): Walk {
    const { builder, kernel, split } = this;
    const skips = kernel.causal && !(kernel.kind === "attention_backward" && kernel.gradBias);
    const keys = this.length ?? this.keys;
    const end = skips ? builder.let("end", e.min(keys, e.add(queries.first, queries.count))) : keys;
    if (!split) return this.walk("queries", queries, [e.int(0), end], step);
    const share = builder.parameter("share", ALIGNED);
    const start = builder.let("start", e.mul(split.index, share));
    return this.walk("queries", queries, [start, builder.let("end", e.min(end, e.add(start, share)))], step);
  }

  queriesSeeing(keys: Span, step: number): Walk {
    const start = this.kernel.causal ? this.builder.let("start", e.mul(e.div(keys.first, step), step)) : e.int(0);
    return this.walk("keys", keys, [start, this.queries], step);
  }

  private walk(side: Side, own: Span, [start, end]: readonly Expr[], step: number): Walk {
    const all = { start, end, forEach: evenSteps(this.builder, start, end, step) };
    return this.flex?.walk(side, own, all, step) ?? all;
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

  /** From the dot products of queries and keys. */
  scores(dots: readonly Site[]): Score[] {
    const sites = dots.map((dot) => this.scaled(dot));
    const modified = this.flex?.modify(sites);
    return sites.map((site, i) => this.biased(modified ? { ...site, value: modified[i] } : site));
  }

  scaled(dot: Site): Site {
    return { ...dot, value: e.mul(dot.value, this.scale) };
  }

  private biased({ value: scaled, query, key, inside }: Site): Score {
    const { builder, kernel } = this;
    const allowed = builder.let("allowed", kernel.causal ? e.and(inside, e.le(key, query)) : inside);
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
    return this.dropping(() => this.isKept(query, key));
  }

  /**
   * The same for four queries, where each four threads of a subgroup have four keys in a row. The generator gives four
   * keys' numbers at once, so each thread draws for one query, and they exchange what they drew.
   */
  dropoutAcross(queries: Expr, key: Expr): (x: Expr) => Expr {
    const { builder } = this;
    if (!e.isMultipleOfFour(this.keys)) return this.dropoutAt(queries, key);
    return this.dropping(() => {
      const own = builder.let("own", e.and(key, 3));
      const firstKey = builder.let("first_key", e.sub(key, own), ALIGNED);
      const flags = e.vector(e.LANES.map((lane) => e.int(1 << (4 * lane))));
      const drawn = builder.let("drawn", e.select(this.isKept(e.lane(queries, own), e.ramp(firstKey)), flags, 0));
      let bits = builder.let("bits", e.shl(e.or(0, ...e.LANES.map((lane) => e.lane(drawn, lane))), own));
      for (const distance of [1, 2])
        bits = builder.let("bits", e.or(bits, e.call("subgroupShuffleXor", "i32", bits, e.literal("u32", distance))));
      return e.ne(e.and(e.shr(bits, e.mul(own, 4)), e.vector(e.LANES.map((lane) => e.int(1 << lane)))), 0);
    });
  }

  private dropping(isKept: () => Expr): (x: Expr) => Expr {
    const { dropout } = this.kernel;
    if (!dropout) return (x) => x;
    const kept = this.builder.let("kept", isKept());
    const gain = dropout.rate < 1 ? 1 / (1 - dropout.rate) : 0;
    return (x) => e.select(kept, e.mul(x, gain), 0);
  }

  private isKept(query: Expr, key: Expr): Expr {
    const { builder } = this;
    const dropout = this.kernel.dropout as NonNullable<AttentionKernel["dropout"]>;
    const [seedLow, seedHigh, offset] = [dropout.seedLow, dropout.seedHigh, dropout.offset].map((slot) =>
      builder.scalar(slot),
    );
    const position = e.add(e.mul(this.flatRow(query), this.keys), key);
    const bits = e.bitcast(randomOperation(builder, position, { seedLow, seedHigh, offset }), "u32");
    return e.ge(e.shr(bits, 8), Math.ceil(dropout.rate * 2 ** 24));
  }

  /** Writes a row's log-sum-exp where `mask` holds, and gives what its weighted values must be multiplied by. */
  finishRow(query: Expr, top: Expr, total: Expr, mask: Expr): Expr {
    if (this.split) {
      this.writePart([query, e.ramp(this.split.words - 4)], e.vector([top, total, top, total]), mask);
      return e.float(1);
    }
    const hidden = this.builder.let("hidden", e.eq(e.bitcast(total, "u32"), 0));
    const logSumExp = e.select(hidden, this.flex ? -Infinity : Infinity, e.add(top, unaryOperation("log", total)));
    this.write(this.kernel.logSumExp, [query], logSumExp, mask);
    return this.builder.let("normaliser", e.select(hidden, 0, e.div(e.float(1), total)));
  }
}

export interface Grid {
  /** Among how many workgroups the width of a head is shared. */
  readonly slices?: number;
  readonly group?: Expr;
  /** Given where the keys are shared among the parameter `splits` of them. */
  readonly splitWidths?: Widths;
}

/** Blocks of late queries see the most keys under a causal mask, so they start first. */
export function locateQueries(
  builder: TemplateBuilder,
  kernel: AttentionKernel,
  rows: number,
  { slices = 1, group, splitWidths }: Grid,
): { head: Head; firstQuery: Expr; sliceIndex: Expr } {
  const blocks = builder.let("blocks", e.ceilDiv(builder.extent(kernel.query.sizes[2]), rows));
  const splits = splitWidths ? builder.parameter("splits") : e.int(1);
  const [turn, position, sliceIndex, index] = builder.locate(
    [blocks, headCount(builder, kernel), e.int(slices), splits],
    group,
  );
  const firstQuery = builder.let("first_query", e.mul(e.sub(blocks, 1, turn), rows));
  const head = new Head(builder, kernel, position, splitWidths && { index, words: partWords(splitWidths) });
  if (head.length) builder.if(e.ge(firstQuery, head.length), () => builder.jump("return"));
  return { head, firstQuery, sliceIndex };
}

export function locateKeys(
  builder: TemplateBuilder,
  kernel: AttentionKernel,
  rows: number,
  { slices = 1, group }: Grid,
): { head: Head; firstKey: Expr; sliceIndex: Expr } {
  const blocks = builder.let("blocks", e.ceilDiv(builder.extent(kernel.key.sizes[2]), rows));
  const [turn, position, sliceIndex] = builder.locate([blocks, headCount(builder, kernel), e.int(slices)], group);
  return {
    head: new Head(builder, kernel, position),
    firstKey: builder.let("first_key", e.mul(turn, rows)),
    sliceIndex,
  };
}
