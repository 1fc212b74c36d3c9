import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { type TemplateBuilder, isInside } from "../template.ts";
import { Cell } from "./backward.ts";
import { type AttentionKernel, type BackwardKernel, LOWEST, exp, locateKeys, locateQueries } from "./head.ts";
import { MatrixBlocks, type MatrixVariant } from "./matrix-blocks.ts";

/** How far a score may lie above its row's reference. The weights then stay far below float16's largest value. */
const SLACK = 4;

/** Scaling the rows of a matrix takes a trip through memory, so a row's reference moves only when it must. */
export function buildMatrixForward(
  builder: TemplateBuilder,
  kernel: AttentionKernel,
  variant: MatrixVariant,
  split: boolean,
): void {
  const { tile } = variant;
  const { head, firstQuery } = locateQueries(builder, kernel, tile.rows, {
    splitWidths: split ? variant.widths : undefined,
  });
  const blocks = new MatrixBlocks(head, variant);
  const { keySlab, valueSlab } = blocks;
  const queries = blocks.hold(kernel.query, firstQuery, keySlab);
  const query = builder.let("query", e.add(firstQuery, blocks.row));
  const live = isInside(query, head.queries, tile.rows);
  const sums = blocks.zeros("output", valueSlab);
  const top = builder.var("top", LOWEST);
  const totals = builder.var("total", e.zero("vec4f"));
  const walk = head.keysSeenBy({ first: firstQuery, count: tile.rows }, tile.columns);

  blocks.stream([kernel.key, kernel.value], walk, (firstKey) => {
    const keys = blocks.columns(firstKey);
    const [dots] = blocks.dots([queries, keySlab]);
    const scores = head.scores(
      keys.map((key, i) => ({
        value: dots[i],
        query,
        key,
        inside: e.and(live, isInside(key, head.keys, tile.columns)),
      })),
    );
    const candidates = scores.map(({ value, visible }) => e.select(visible, value, LOWEST));
    const highest = blocks.acrossRow(candidates.reduce(e.max), e.max);
    const moves = builder.let("moves", e.gt(highest, e.add(top, SLACK)));
    // A row that has seen nothing has nothing to scale.
    const shrinks = builder.let("shrinks", e.and(moves, e.gt(top, LOWEST)));
    const nextTop = builder.let("next_top", e.select(moves, highest, top));
    const decay = builder.let("decay", exp(e.sub(top, nextTop)));
    const weights = scores.map((score) => head.probability(score, nextTop));
    builder.assign(totals, e.add(e.mul(totals, decay), ...weights));
    builder.assign(top, nextTop);
    const kept = weights.map((weight, i) => builder.let("kept_weight", head.dropoutAt(query, keys[i])(weight)));
    blocks.putWeights(kept);
    builder.if(blocks.holdsAnywhere(shrinks), () => {
      blocks.rescale(sums, decay);
      builder.barrier();
      blocks.putWeights(kept);
      builder.barrier();
    });
    blocks.addWeighted(sums, valueSlab);
  });

  const total = blocks.acrossRow(totals, (x, y) => e.add(x, y));
  const normaliser = head.finishRow(query, top, total, e.and(live, e.eq(blocks.part, 0)));
  blocks.store(kernel.output, query, valueSlab, sums, normaliser);
}

export function buildMatrixQueryGradient(
  builder: TemplateBuilder,
  kernel: BackwardKernel,
  variant: MatrixVariant,
  group: Expr,
): void {
  const { tile } = variant;
  const { head, firstQuery } = locateQueries(builder, kernel, tile.rows, { group });
  const blocks = new MatrixBlocks(head, variant);
  const { keySlab, valueSlab } = blocks;
  const queries = blocks.hold(kernel.query, firstQuery, keySlab);
  const gradOutputs = blocks.hold(kernel.gradOutput, firstQuery, valueSlab);
  const query = builder.let("query", e.add(firstQuery, blocks.row));
  const live = isInside(query, head.queries, tile.rows);
  const sums = blocks.zeros("grad_query", keySlab);
  const walk = head.keysSeenBy({ first: firstQuery, count: tile.rows }, tile.columns);
  blocks.stream([kernel.key, kernel.value], walk, (firstKey) => {
    const [dots, gradWeights] = blocks.dots([queries, keySlab], [gradOutputs, valueSlab]);
    const sites = blocks
      .columns(firstKey)
      .map((key, i) => ({ value: dots[i], query, key, inside: e.and(live, isInside(key, head.keys, tile.columns)) }));
    const cells = Cell.from(head, sites);
    blocks.putWeights(cells.map((cell, i) => cell.gradient(gradWeights[i], e.TRUE)));
    builder.barrier();
    blocks.addWeighted(sums, keySlab);
  });
  blocks.store(kernel.gradQuery, query, keySlab, sums, head.scale);
}

/** Works on the transposed scores: a thread has one key, and its lanes are queries. */
export function buildMatrixKeyGradients(
  builder: TemplateBuilder,
  kernel: BackwardKernel,
  variant: MatrixVariant,
  group: Expr,
): void {
  const { tile } = variant;
  const { head, firstKey } = locateKeys(builder, kernel, tile.rows, { group });
  const blocks = new MatrixBlocks(head, variant);
  const { keySlab, valueSlab } = blocks;
  const keys = blocks.hold(kernel.key, firstKey, keySlab);
  const values = blocks.hold(kernel.value, firstKey, valueSlab);
  const key = builder.let("key", e.add(firstKey, blocks.row));
  const live = isInside(key, head.keys, tile.rows);
  const gradKeys = blocks.zeros("grad_key", keySlab);
  const gradValues = blocks.zeros("grad_value", valueSlab);
  const walk = head.queriesSeeing({ first: firstKey, count: tile.rows }, tile.columns);
  blocks.stream([kernel.query, kernel.gradOutput], walk, (firstQuery) => {
    const [dots, gradWeights] = blocks.dots([keys, keySlab], [values, valueSlab]);
    const sites = blocks.columns(firstQuery).map((query, i) => ({
      value: dots[i],
      query,
      key,
      inside: e.and(live, isInside(query, head.queries, tile.columns)),
    }));
    const cells = Cell.from(head, sites, head.dropoutAcross);
    blocks.putWeights(
      cells.map((cell) => cell.weight()),
      0,
    );
    blocks.putWeights(
      cells.map((cell, i) => cell.gradient(gradWeights[i], e.FALSE)),
      1,
    );
    builder.barrier();
    blocks.addWeighted(gradValues, valueSlab, 0);
    blocks.addWeighted(gradKeys, keySlab, 1);
  });
  blocks.store(kernel.gradKey, key, keySlab, gradKeys, head.scale);
  blocks.store(kernel.gradValue, key, valueSlab, gradValues, 1);
}
