import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { type TemplateBuilder, isInside, range } from "../template.ts";
import { Cell } from "./backward.ts";
import { type AttentionKernel, type BackwardKernel, LOWEST, exp, locateKeys, locateQueries } from "./head.ts";
import { MatrixBlocks, type MatrixVariant } from "./matrix-blocks.ts";

/** The rows of a matrix cannot be scaled one by one, so the running output is kept in plain registers. */
export function buildMatrixForward(builder: TemplateBuilder, kernel: AttentionKernel, variant: MatrixVariant): void {
  const { tile } = variant;
  const { head, firstQuery } = locateQueries(builder, kernel, tile.rows, 1);
  const blocks = new MatrixBlocks(head, variant);
  const { keySlab, valueSlab } = blocks;
  const queries = blocks.hold(kernel.query, firstQuery, keySlab);
  const query = builder.let("query", e.add(firstQuery, blocks.row));
  const live = isInside(query, head.queries, tile.rows);
  const outputs = blocks.drainedColumns(valueSlab).map(() => builder.var("output", e.zero("vec4f")));
  const top = builder.var("top", LOWEST);
  const totals = builder.var("total", e.zero("vec4f"));
  const statistics = builder.shared("statistics", "f32", builder.threads);
  const acrossRow = (vector: Expr, combine: (x: Expr, y: Expr) => Expr): Expr => {
    builder.assign(statistics.at(builder.thread), e.LANES.map((lane) => e.lane(vector, lane)).reduce(combine));
    builder.barrier();
    const parts = range(blocks.parts).map((part) => statistics.at(e.add(blocks.row, part * tile.rows)));
    return builder.let("shared_value", parts.reduce(combine));
  };

  blocks.stream([kernel.key, kernel.value], e.int(0), head.keysSeenBy(firstQuery, tile.rows), (firstKey) => {
    const keys = blocks.columns(firstKey);
    const scores = blocks
      .dots(queries, keySlab)
      .map((dot, i) => head.score(dot, query, keys[i], e.and(live, isInside(keys[i], head.keys, tile.columns))));
    const highest = scores.map(({ value, visible }) => e.select(visible, value, LOWEST)).reduce(e.max);
    const nextTop = acrossRow(builder.let("highest", e.max(highest, top)), e.max);
    const decay = builder.let("decay", exp(e.sub(top, nextTop)));
    const weights = scores.map((score) => head.probability(score, nextTop));
    builder.assign(totals, e.add(e.mul(totals, decay), ...weights));
    builder.assign(top, nextTop);
    const sums = blocks.zeros("weighted", valueSlab);
    const kept = weights.map((weight, i) => head.dropoutAt(query, keys[i])(weight));
    blocks.addWeighted(sums, kept, valueSlab);
    blocks.drain(sums).forEach((sum, i) => builder.assign(outputs[i], e.fma(outputs[i], decay, sum)));
  });

  const total = acrossRow(totals, (x, y) => e.add(x, y));
  const normaliser = head.finishRow(query, top, total, e.and(live, e.eq(blocks.part, 0)));
  blocks.store(kernel.output, query, valueSlab, outputs, normaliser);
}

export function buildMatrixQueryGradient(
  builder: TemplateBuilder,
  kernel: BackwardKernel,
  variant: MatrixVariant,
): void {
  const { tile } = variant;
  const { head, firstQuery } = locateQueries(builder, kernel, tile.rows, 1);
  const blocks = new MatrixBlocks(head, variant);
  const { keySlab, valueSlab } = blocks;
  const queries = blocks.hold(kernel.query, firstQuery, keySlab);
  const gradOutputs = blocks.hold(kernel.gradOutput, firstQuery, valueSlab);
  const query = builder.let("query", e.add(firstQuery, blocks.row));
  const live = isInside(query, head.queries, tile.rows);
  const sums = blocks.zeros("grad_query", keySlab);
  blocks.stream([kernel.key, kernel.value], e.int(0), head.keysSeenBy(firstQuery, tile.rows), (firstKey) => {
    const keys = blocks.columns(firstKey);
    const cells = blocks
      .dots(queries, keySlab)
      .map((dot, i) => new Cell(head, dot, query, keys[i], e.and(live, isInside(keys[i], head.keys, tile.columns))));
    builder.barrier();
    const gradients = blocks.dots(gradOutputs, valueSlab).map((dot, i) => cells[i].gradient(dot, e.TRUE));
    blocks.addWeighted(sums, gradients, keySlab);
  });
  blocks.store(kernel.gradQuery, query, keySlab, blocks.drain(sums), head.scale);
}

/** Works on the transposed scores: a thread has one key, and its lanes are queries. */
export function buildMatrixKeyGradients(
  builder: TemplateBuilder,
  kernel: BackwardKernel,
  variant: MatrixVariant,
): void {
  const { tile } = variant;
  const { head, firstKey } = locateKeys(builder, kernel, tile.rows, 1);
  const blocks = new MatrixBlocks(head, variant);
  const { keySlab, valueSlab } = blocks;
  const keys = blocks.hold(kernel.key, firstKey, keySlab);
  const values = blocks.hold(kernel.value, firstKey, valueSlab);
  const key = builder.let("key", e.add(firstKey, blocks.row));
  const live = isInside(key, head.keys, tile.rows);
  const gradKeys = blocks.zeros("grad_key", keySlab);
  const gradValues = blocks.zeros("grad_value", valueSlab);
  const start = head.firstQuerySeeing(firstKey, tile.columns);
  blocks.stream([kernel.query, kernel.gradOutput], start, head.queries, (firstQuery) => {
    const queries = blocks.columns(firstQuery);
    const inside = queries.map((query) => e.and(live, isInside(query, head.queries, tile.columns)));
    const cells = blocks.dots(keys, keySlab).map((dot, i) => new Cell(head, dot, queries[i], key, inside[i]));
    const weights = cells.map((cell) => cell.weight());
    blocks.addWeighted(gradValues, weights, valueSlab);
    const gradients = blocks.dots(values, valueSlab).map((dot, i) => cells[i].gradient(dot, e.FALSE));
    blocks.addWeighted(gradKeys, gradients, keySlab);
  });
  blocks.store(kernel.gradKey, key, keySlab, blocks.drain(gradKeys), head.scale);
  builder.barrier();
  blocks.store(kernel.gradValue, key, valueSlab, blocks.drain(gradValues), 1);
}
