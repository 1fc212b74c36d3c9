import { loadLanes } from "../../../engine/backend/codegen/gpu/memory.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { type TemplateBuilder, clampBelow, isInside, range } from "../template.ts";
import type { Sums } from "../tile.ts";
import { type AttentionTile, Blocks, sliceCount } from "./blocks.ts";
import type { Site } from "./flex.ts";
import { type BackwardKernel, Head, type Score, type Widths, headCount, locateKeys, locateQueries } from "./head.ts";

/** How many threads share a row of the statistics. */
export const STATISTICS_LANES = 8;

/**
 * Each query's log-sum-exp, and then the dot product of each output with its gradient. Having both in
 * one buffer keeps the other two shaders within eight bindings.
 */
export function buildStatistics(builder: TemplateBuilder, kernel: BackwardKernel, widths: Widths): void {
  const { thread, threads } = builder;
  const extents = [headCount(builder, kernel), builder.extent(kernel.query.sizes[2])];
  const count = builder.let("count", e.mul(1, ...extents));
  const first = e.mul(builder.linearGroup, threads / STATISTICS_LANES);
  const row = builder.let("row", e.add(first, e.div(thread, STATISTICS_LANES)));
  const lane = builder.let("lane", e.rem(thread, STATISTICS_LANES));
  const [position, query] = builder.unravel(clampBelow(row, count), extents);
  const head = new Head(builder, kernel, position);
  const sum = builder.var("sum", e.zero("vec4f"));
  builder.for("column", e.mul(lane, 4), widths.value, 4 * STATISTICS_LANES, (column) => {
    const columns = e.ramp(column);
    const mask = isInside(columns, e.int(widths.value), 4);
    const [x, y] = [kernel.output, kernel.gradOutput].map((operand) => head.read(operand, [query, columns], mask));
    builder.assign(sum, e.fma(x, y, sum));
  });
  const sums = builder.shared("sums", "f32", threads);
  builder.assign(sums.at(thread), e.add(e.add(e.lane(sum, 0), e.lane(sum, 1)), e.add(e.lane(sum, 2), e.lane(sum, 3))));
  builder.barrier();
  builder.if(e.and(e.eq(lane, 0), e.lt(row, count)), () => {
    const statistics = builder.scratch("statistics", "float32", "write");
    const [own, ...others] = range(STATISTICS_LANES).map((other) => sums.at(e.add(thread, other)));
    const logSumExp = builder.let("log_sum", head.read(kernel.logSumExp, [query]));
    const isEmpty = kernel.flex ? e.eq(e.bitcast(logSumExp, "u32"), 0xff800000) : e.FALSE;
    builder.store(statistics, row, e.select(isEmpty, Infinity, logSumExp));
    const ofLog = kernel.gradLogSumExp ? [e.neg(head.read(kernel.gradLogSumExp, [query]))] : [];
    builder.store(statistics, e.add(row, count), e.add(own, ...others, ...ofLog));
  });
}

function statisticOf(head: Head, query: Expr, which: "log-sum-exp" | "mean"): Expr {
  const { builder } = head;
  const plane = which === "mean" ? e.mul(headCount(builder, head.kernel), head.queries) : 0;
  const index = e.add(head.flatRow(clampBelow(query, head.queries)), plane);
  return builder.let("statistic", loadLanes(builder, builder.scratch("statistics", "float32", "read"), index));
}

/** Four recomputed elements of the attention matrix, through which gradients are taken. */
export class Cell {
  private readonly probability: Expr;

  /** `dropoutOf` gives what applies dropout at a query and a key. */
  static from(head: Head, dots: readonly Site[], dropoutOf = head.dropoutAt): Cell[] {
    const scores = head.scores(dots);
    return dots.map((dot, i) => new Cell(head, dot, scores[i], dropoutOf.call(head, dot.query, dot.key)));
  }

  private constructor(
    private readonly head: Head,
    private readonly dot: Site,
    score: Score,
    private readonly drop: (x: Expr) => Expr,
  ) {
    this.probability = head.probability(score, statisticOf(head, dot.query, "log-sum-exp"));
  }

  weight(): Expr {
    return this.drop(this.probability);
  }

  /** The gradient of the scores. Where `writes` holds, the bias or the captured tensors get theirs too. */
  gradient(gradWeight: Expr, writes: Expr): Expr {
    const { head, dot, probability } = this;
    const centred = e.sub(this.drop(gradWeight), statisticOf(head, dot.query, "mean"));
    const gradient = head.builder.let("grad_score", e.mul(probability, centred));
    const { gradBias } = head.kernel as BackwardKernel;
    if (gradBias && writes !== e.FALSE) head.write(gradBias, [dot.query, dot.key], gradient, e.and(writes, dot.inside));
    return head.flex?.gradient(head.scaled(dot), probability, gradient, writes) ?? gradient;
  }
}

/** One block of the attention matrix, in the registers of a tile product. */
class ScoreBlock {
  private readonly cells: Cell[][];

  constructor(
    head: Head,
    private readonly kernel: BackwardKernel,
    private readonly blocks: Blocks,
    private readonly firsts: { readonly query: Expr; readonly key: Expr },
    private readonly widths: Widths,
  ) {
    const queries = { operand: kernel.query, first: firsts.query };
    const dots = blocks.dots("dot", queries, { operand: kernel.key, first: firsts.key }, widths.key);
    const cells = Cell.from(head, blocks.sites(dots, firsts.query, firsts.key).flat());
    this.cells = dots.map((row) => cells.splice(0, row.length));
  }

  weights(): Sums {
    return this.cells.map((row) => row.map((cell) => cell.weight()));
  }

  gradients(writesBias: Expr): Sums {
    const { kernel, firsts } = this;
    const outputs = { operand: kernel.gradOutput, first: firsts.query };
    const values = { operand: kernel.value, first: firsts.key };
    const dots = this.blocks.dots("grad_weight", outputs, values, this.widths.value);
    return this.cells.map((row, own) => row.map((cell, vector) => cell.gradient(dots[own][vector], writesBias)));
  }
}

/** A workgroup owns a block of queries. No two write the same element, so the result is deterministic. */
export function buildQueryGradient(
  builder: TemplateBuilder,
  kernel: BackwardKernel,
  tile: AttentionTile,
  widths: Widths,
  group: Expr,
): void {
  const { head, firstQuery, sliceIndex } = locateQueries(builder, kernel, tile.rows, {
    slices: sliceCount(tile, widths.key),
    group,
  });
  const blocks = new Blocks(head, tile);
  const slice = blocks.slice(sliceIndex, widths.key);
  const sums = blocks.grid.zeros("grad_query", tile.rows, slice.count);
  head.keysSeenBy({ first: firstQuery, count: tile.rows }, tile.columns).forEach((firstKey) => {
    const block = new ScoreBlock(head, kernel, blocks, { query: firstQuery, key: firstKey }, widths);
    blocks.addWeighted(
      sums,
      block.gradients(e.eq(sliceIndex, 0)),
      false,
      { operand: kernel.key, first: firstKey },
      slice,
    );
  });
  blocks.store({ operand: kernel.gradQuery, first: firstQuery }, slice, sums, () => head.scale);
}

export const keySliceCount = (tile: AttentionTile, widths: Widths): number =>
  Math.max(sliceCount(tile, widths.key), sliceCount(tile, widths.value));

/** A workgroup owns a block of keys, and finds the gradients of those and of their values. */
export function buildKeyGradients(
  builder: TemplateBuilder,
  kernel: BackwardKernel,
  tile: AttentionTile,
  widths: Widths,
  group: Expr,
): void {
  const { head, firstKey, sliceIndex } = locateKeys(builder, kernel, tile.columns, {
    slices: keySliceCount(tile, widths),
    group,
  });
  const blocks = new Blocks(head, tile);
  const [keySlice, valueSlice] = [widths.key, widths.value].map((width) => blocks.slice(sliceIndex, width));
  const gradKeys = blocks.grid.zeros("grad_key", tile.columns, keySlice.count);
  const gradValues = blocks.grid.zeros("grad_value", tile.columns, valueSlice.count);
  head.queriesSeeing({ first: firstKey, count: tile.columns }, tile.rows).forEach((first) => {
    const block = new ScoreBlock(head, kernel, blocks, { query: first, key: firstKey }, widths);
    blocks.addWeighted(gradValues, block.weights(), true, { operand: kernel.gradOutput, first }, valueSlice);
    blocks.addWeighted(gradKeys, block.gradients(e.FALSE), true, { operand: kernel.query, first }, keySlice);
  });
  blocks.store({ operand: kernel.gradKey, first: firstKey }, keySlice, gradKeys, () => head.scale);
  blocks.store({ operand: kernel.gradValue, first: firstKey }, valueSlice, gradValues, () => undefined);
}
