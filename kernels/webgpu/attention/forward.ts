import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { type TemplateBuilder, isInside, range } from "../template.ts";
import { type AttentionTile, Blocks, sliceCount } from "./blocks.ts";
import { type AttentionKernel, LOWEST, type Widths, exp, locateQueries } from "./head.ts";

type Combine = (x: Expr, y: Expr) => Expr;

/** Four vectors, one a row, as one vector with a lane for each. */
function foldLanes(builder: TemplateBuilder, rows: readonly (readonly Expr[])[], combine: Combine): Expr {
  const folded = rows.map((vectors) => builder.let("folded", vectors.reduce(combine)));
  return e.vector(folded.map((vector) => e.LANES.map((lane) => e.lane(vector, lane)).reduce(combine)));
}

/** Flash attention: a workgroup takes a block of queries past all keys, with a running maximum and sum for each row. */
export function buildForward(
  builder: TemplateBuilder,
  kernel: AttentionKernel,
  tile: AttentionTile,
  widths: Widths,
  split: boolean,
): void {
  const { head, firstQuery, sliceIndex } = locateQueries(builder, kernel, tile.rows, {
    slices: sliceCount(tile, widths.value),
    splitWidths: split ? widths : undefined,
  });
  const blocks = new Blocks(head, tile);
  const { grid } = blocks;
  const slice = blocks.slice(sliceIndex, widths.value);
  const outputs = grid.zeros("output", tile.rows, slice.count);
  // These have a lane for each of four rows.
  const groups = range(tile.threadRows / 4);
  const tops = groups.map(() => builder.var("top", e.splat(LOWEST)));
  const totals = groups.map(() => builder.var("total", e.zero("vec4f")));
  const ofRow = (values: readonly Expr[], own: number): Expr => e.lane(values[own >> 2], own % 4);
  const inGroup = <T>(rows: readonly T[], group: number): T[] => rows.slice(4 * group, 4 * group + 4);

  const statistics = builder.shared("statistics", "vec4f", (tile.rows / 4) * (grid.width + 1));
  const acrossThreads = (values: readonly Expr[], combine: Combine): Expr[] => {
    const lines = groups.map((group) => builder.let("line", e.mul(grid.rowGroup(4 * group), grid.width + 1)));
    lines.forEach((line, group) => builder.assign(statistics.at(e.add(line, grid.x)), values[group]));
    builder.barrier();
    const parts = lines.map((line) => range(grid.width).map((x) => statistics.at(e.add(line, x))));
    return parts.map((all) => builder.let("shared_value", all.reduce(combine)));
  };

  head.keysSeenBy({ first: firstQuery, count: tile.rows }, tile.columns).forEach((firstKey) => {
    const queries = { operand: kernel.query, first: firstQuery };
    const dots = blocks.dots("dot", queries, { operand: kernel.key, first: firstKey }, widths.key);
    const sites = blocks.sites(dots, firstQuery, firstKey);
    const scores = head.scores(sites.flat());
    const cells = sites.map((row, own) => row.map((site, j) => ({ ...site, score: scores[own * row.length + j] })));
    const candidates = cells.map((row) => row.map(({ score }) => e.select(score.visible, score.value, LOWEST)));
    const nextTops = acrossThreads(
      groups.map((group) => e.max(tops[group], foldLanes(builder, inGroup(candidates, group), e.max))),
      e.max,
    );
    const decays = groups.map((group) => builder.let("decay", exp(e.sub(tops[group], nextTops[group]))));
    const weights = cells.map((row, own) => row.map(({ score }) => head.probability(score, ofRow(nextTops, own))));
    for (const group of groups) {
      const added = foldLanes(builder, inGroup(weights, group), (x, y) => e.add(x, y));
      builder.assign(totals[group], e.fma(totals[group], decays[group], added));
      builder.assign(tops[group], nextTops[group]);
    }
    outputs.forEach((row, own) => row.forEach((sum) => builder.assign(sum, e.mul(sum, ofRow(decays, own)))));
    const kept = cells.map((row, own) => row.map(({ query, key }, j) => head.dropoutAt(query, key)(weights[own][j])));
    blocks.addWeighted(outputs, kept, false, { operand: kernel.value, first: firstKey }, slice);
  });

  const sums = acrossThreads(totals, (x, y) => e.add(x, y));
  const leads = builder.let("leads", e.and(e.eq(grid.x, 0), e.eq(sliceIndex, 0)));
  blocks.store({ operand: kernel.output, first: firstQuery }, slice, outputs, (own) => {
    const query = blocks.row(firstQuery, own);
    const mask = e.and(leads, isInside(query, head.queries, tile.rows));
    return head.finishRow(query, ofRow(tops, own), ofRow(sums, own), mask);
  });
}
