import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { type TemplateBuilder, clampBelow, isInside, range } from "../template.ts";
import type { Sums } from "../tile.ts";
import { type AttentionTile, Blocks, sliceCount } from "./blocks.ts";
import { locateQueries } from "./forward.ts";
import { type BackwardKernel, Head, type Widths, headCount } from "./head.ts";

/** How many threads share a row of the statistics. */
export const STATISTICS_LANES = 8;

/**
 * For each query, its log-sum-exp and then the dot product of its output with that output's gradient. Having both in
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
    builder.store(statistics, e.mul(row, 2), head.read(kernel.logSumExp, [query]));
    builder.store(statistics, e.add(e.mul(row, 2), 1), e.add(own, ...others));
  });
}

/** 0 for the log-sum-exp, 1 for the mean of the weights' gradients. */
export function statisticOf(head: Head, query: Expr, which: 0 | 1): Expr {
  const { builder } = head;
  const index = e.add(e.mul(head.flatRow(clampBelow(query, head.queries)), 2), which);
  return builder.let("statistic", builder.load(builder.scratch("statistics", "float32", "read"), index));
}

/** Recomputes one block of the attention matrix, and takes gradients through it. */
class ScoreBlock {
  private readonly cells: { query: Expr; key: Expr; probability: Expr; drop: (x: Expr) => Expr }[][];

  constructor(
    private readonly head: Head,
    private readonly kernel: BackwardKernel,
    private readonly blocks: Blocks,
    private readonly firsts: { readonly query: Expr; readonly key: Expr },
    private readonly widths: Widths,
  ) {
    const queries = { operand: kernel.query, first: firsts.query };
    const dots = blocks.dots("dot", queries, { operand: kernel.key, first: firsts.key }, widths.key);
    this.cells = dots.map((vectors, own) =>
      vectors.map((dot, vector) => {
        const [query, key] = [blocks.row(firsts.query, own), blocks.columns(firsts.key, vector)];
        const score = head.score(dot, query, key, blocks.inside(query, key));
        const probability = head.probability(score, statisticOf(head, query, 0));
        return { query, key, probability, drop: head.dropoutAt(query, key) };
      }),
    );
  }

  weights(): Sums {
    return this.cells.map((row) => row.map(({ probability, drop }) => drop(probability)));
  }

  /** The gradients of the scores. Where `writesBias` holds they are stored as the bias's too. */
  gradients(writesBias: Expr): Sums {
    const { head, kernel, blocks, firsts } = this;
    const outputs = { operand: kernel.gradOutput, first: firsts.query };
    const dots = blocks.dots("grad_weight", outputs, { operand: kernel.value, first: firsts.key }, this.widths.value);
    return this.cells.map((row, own) =>
      row.map(({ query, key, probability, drop }, vector) => {
        const centred = e.sub(drop(dots[own][vector]), statisticOf(head, query, 1));
        const gradient = head.builder.let("grad_score", e.mul(probability, centred));
        if (kernel.gradBias && writesBias !== e.FALSE) {
          head.write(kernel.gradBias, [query, key], gradient, e.and(writesBias, blocks.inside(query, key)));
        }
        return gradient;
      }),
    );
  }
}

/** A workgroup owns a block of queries. No two write the same element, so the result is deterministic. */
export function buildQueryGradient(
  builder: TemplateBuilder,
  kernel: BackwardKernel,
  tile: AttentionTile,
  widths: Widths,
): void {
  const { head, firstQuery, sliceIndex } = locateQueries(builder, kernel, tile.rows, sliceCount(tile, widths.key));
  const blocks = new Blocks(head, tile);
  const slice = blocks.slice(sliceIndex, widths.key);
  const sums = blocks.grid.zeros("grad_query", tile.rows, slice.count);
  const skips = kernel.causal && !kernel.gradBias;
  const end = skips ? builder.let("end", e.min(head.keys, e.add(firstQuery, tile.rows))) : head.keys;
  builder.for("first_key", 0, end, tile.columns, (firstKey) => {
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
): void {
  const [turn, position, sliceIndex] = builder.locate([
    builder.let("blocks", e.ceilDiv(builder.extent(kernel.key.sizes[2]), tile.columns)),
    headCount(builder, kernel),
    e.int(keySliceCount(tile, widths)),
  ]);
  const firstKey = builder.let("first_key", e.mul(turn, tile.columns));
  const head = new Head(builder, kernel, position);
  const blocks = new Blocks(head, tile);
  const [keySlice, valueSlice] = [widths.key, widths.value].map((width) => blocks.slice(sliceIndex, width));
  const gradKeys = blocks.grid.zeros("grad_key", tile.columns, keySlice.count);
  const gradValues = blocks.grid.zeros("grad_value", tile.columns, valueSlice.count);
  const start = kernel.causal ? builder.let("start", e.mul(e.div(firstKey, tile.rows), tile.rows)) : 0;
  builder.for("first_query", start, head.queries, tile.rows, (first) => {
    const block = new ScoreBlock(head, kernel, blocks, { query: first, key: firstKey }, widths);
    blocks.addWeighted(gradValues, block.weights(), true, { operand: kernel.gradOutput, first }, valueSlice);
    blocks.addWeighted(gradKeys, block.gradients(e.FALSE), true, { operand: kernel.query, first }, keySlice);
  });
  blocks.store({ operand: kernel.gradKey, first: firstKey }, keySlice, gradKeys, () => head.scale);
  blocks.store({ operand: kernel.gradValue, first: firstKey }, valueSlice, gradValues, () => undefined);
}
