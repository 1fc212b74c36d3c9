/** What flex_attention adds to the passes: the user's formulas, and the walk over the blocks that a mask leaves. */
import { storeLanes } from "../../../engine/backend/codegen/gpu/memory.ts";
import { dependsOn, type Formula, SCORE_ARGUMENTS } from "../../../engine/ir/formula.ts";
import type { AttentionProblem, Operand } from "../../../engine/ir/kernel.ts";
import type { Instruction, Ref } from "../../../engine/ir/loop.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { ALIGNED, NATURAL, type TemplateBuilder, clampBelow, range } from "../template.ts";
import type { Steps } from "../tile.ts";

/** A score in the making. Its value, and one of its positions, may have four lanes. */
export interface Site {
  readonly value: Expr;
  readonly query: Expr;
  readonly key: Expr;
  /** False past the last query or key. */
  readonly inside: Expr;
}

/** Tiles from `start` to `end`. */
export interface Walk {
  readonly start: Expr;
  readonly end: Expr;
  readonly forEach: Steps;
}

/** A stretch of queries or of keys. */
export interface Span {
  readonly first: Expr;
  readonly count: number;
}

/** A workgroup owns queries and walks along the keys, or the reverse. */
export type Side = "queries" | "keys";

/** One head's part of the tables and the formulas. */
export class FlexHead {
  private readonly flex: NonNullable<AttentionProblem["flex"]>;
  /** Of the tile that is being visited. `spans` are along the queries and along the keys. */
  private tile?: { readonly side: Side; readonly spans: readonly Span[]; readonly isFull: Expr };
  /** Gradients of captured elements that a thread sums while it walks, and adds to memory afterwards. */
  private readonly sums: { readonly buffer: number; readonly index: Expr; readonly sum: Expr }[] = [];
  private depth = 0;

  constructor(
    private readonly builder: TemplateBuilder,
    private readonly problem: AttentionProblem,
    private readonly batchAndHead: readonly Expr[],
    private readonly lengths: readonly [queries: Expr, keys: Expr],
  ) {
    this.flex = problem.flex as FlexHead["flex"];
  }

  /** Leaves out of `all` the tiles of `step` that the mask hides from the `own` rows. */
  walk(side: Side, own: Span, all: Walk, step: number): Walk {
    const { builder } = this;
    const { start, end } = all;
    const summing =
      (forEach: Steps): Steps =>
      (visit) => {
        this.depth = builder.depth;
        forEach(visit);
        for (const { buffer, index, sum } of this.sums.splice(0))
          storeLanes(builder, buffer, index, sum, { mask: e.ne(e.bitcast(sum, "u32"), 0), combiner: "sum" });
      };
    if (!this.flex.mask) return { start, end, forEach: summing(all.forEach) };
    const positionOf = (found: Expr): Expr => builder.let("first", e.and(found, -2), ALIGNED);
    const width = this.flex.mask.blockSizes[side === "keys" ? 0 : 1];
    const initial = this.seek(side, own, start, step);
    const forEach: Steps = (visit) => {
      const current = builder.var("tile", initial);
      builder.for("turn", start, end, step, () => {
        const [first, isFull] = [positionOf(current), builder.let("is_full", e.eq(e.and(current, 1), 1))];
        builder.if(e.ge(first, end), () => builder.jump("break"));
        // Inside a block, the next tile is like this one.
        const next = builder.let("next_first", e.add(first, step));
        const leaves = width % step === 0 && width > step ? e.eq(e.rem(e.convert(next, "u32"), width), 0) : e.TRUE;
        builder.if(
          leaves,
          () => builder.assign(current, this.seek(side, own, next, step)),
          () => builder.assign(current, e.add(current, step)),
        );
        const spans = [own, { first, count: step }];
        this.tile = { side, spans: side === "keys" ? spans.reverse() : spans, isFull };
        visit(first, () => positionOf(current));
      });
    };
    return { start: positionOf(initial), end, forEach: summing(forEach) };
  }

  /** The first tile from `from` on that is not hidden, plus 1 if all of it is visible. */
  private seek(side: Side, own: Span, from: Expr, step: number): Expr {
    const { builder } = this;
    const inOrder = <T>(pair: readonly T[]): readonly T[] => (side === "keys" ? pair.toReversed() : pair);
    const [[height, width], [rows, columns]] = [inOrder(this.flex.mask!.blockSizes), inOrder(this.lengths)];
    const top = builder.let("block", e.div(own.first, height));
    const bottom = builder.let("block", e.div(e.sub(e.min(e.add(own.first, own.count), rows), 1), height));
    const column = builder.let("block", e.div(e.min(from, e.sub(columns, 1)), width));
    const blocks = range(height % own.count === 0 ? 1 : Math.ceil((own.count - 1) / height) + 1);
    const entries = blocks.map((below) => this.entry(side, below ? e.min(e.add(top, below), bottom) : top, column));
    const [lowest, highest] = [e.min, e.max].map((combine) => builder.let("entry", entries.reduce(combine), NATURAL));
    const position = e.max(from, e.mul(e.div(e.mul(e.shr(lowest, 1), width), step), step));
    const isFull = width % step === 0 ? e.select(e.eq(lowest, highest), e.and(lowest, 1), 0) : 0;
    return builder.let("found", e.add(position, isFull));
  }

  private entry(side: Side, row: Expr, column: Expr): Expr {
    const table = (side === "keys" ? this.problem.queryBlocks : this.problem.keyBlocks) as Operand;
    return this.builder.let("entry", this.builder.read(table, [...this.batchAndHead, row, column]));
  }

  /** Whether the mask shows a score. A tile that lies in one block is known not to be hidden. */
  isShown(site: Site): Expr {
    const { builder, tile, flex } = this;
    if (!flex.mask) return e.TRUE;
    const { formula, blockSizes } = flex.mask;
    const byFormula = this.evaluate(formula, site).value(formula.results[0]);
    const isWithin = blockSizes.map((size, axis) => tile && size % tile.spans[axis].count === 0);
    if (tile && isWithin.every(Boolean)) return e.or(tile.isFull, byFormula);
    const blocks = this.positionsOf(site).map((position, axis) =>
      builder.let("block", e.div(tile && isWithin[axis] ? tile.spans[axis].first : position, blockSizes[axis])),
    );
    const [row, column] = tile?.side === "keys" ? blocks.reverse() : blocks;
    const entry = this.entry(tile?.side ?? "queries", row, column);
    return builder.let("shown", e.and(e.eq(e.shr(entry, 1), column), e.or(e.eq(e.and(entry, 1), 1), byFormula)));
  }

  /** The modified scores, with -inf for the hidden ones. In a full tile the mask costs one branch. */
  modify(sites: readonly Site[]): Expr[] {
    const { builder, tile } = this;
    const { score, mask } = this.flex;
    const needsMask = score.body.some((each) => each.op === "argument" && each.position === SCORE_ARGUMENTS.visible);
    const values = sites.map((site) =>
      this.evaluate(score, site, needsMask ? e.and(site.inside, this.isShown(site)) : e.TRUE).value(score.results[0]),
    );
    if (!mask) return values;
    const hide = (i: number): Expr => e.select(this.isShown(sites[i]), values[i], -Infinity);
    if (!tile || needsMask) return values.map((_, i) => builder.let("score", hide(i)));
    const cells = values.map((value) => builder.var("score", e.splat(value)));
    builder.if(e.not(tile.isFull), () => cells.forEach((cell, i) => builder.assign(cell, hide(i))));
    return cells.map((cell) => builder.let("score", cell));
  }

  /** The gradient of the score before it was modified. Where `adds` holds, the captured tensors get theirs. */
  gradient(site: Site, probability: Expr, incoming: Expr, adds: Expr): Expr {
    const { builder } = this;
    const formula = this.flex.gradient as Formula;
    // A hidden score's derivative may be anything.
    const counts = builder.let("counts", e.ne(e.bitcast(probability, "u32"), 0));
    const point = this.evaluate(formula, site, counts, incoming);
    const moves = dependsOn(formula, [SCORE_ARGUMENTS.score, SCORE_ARGUMENTS.key]);
    for (const store of adds === e.FALSE ? [] : formula.body) {
      if (store.op !== "store") continue;
      const { buffer, offset } = this.problem.captured![store.buffer];
      const mask = e.and(adds, counts, store.mask === undefined ? e.TRUE : point.value(store.mask));
      const index = e.add(point.value(store.index.dynamic as Ref), builder.extent(offset));
      if (moves[store.index.dynamic as Ref]) {
        storeLanes(builder, builder.bind(buffer), index, point.value(store.x), { mask, combiner: "sum" });
        continue;
      }
      const [at, sum] = [e.int(0), e.float(0)].map((zero) =>
        builder.atDepth(this.depth, () => builder.var("kept", zero)),
      );
      const added = builder.let("added", e.splat(e.select(mask, point.value(store.x), 0)));
      builder.assign(sum, e.add(sum, ...e.LANES.map((lane) => e.lane(added, lane))));
      builder.assign(at, e.lane(index, 0));
      this.sums.push({ buffer: builder.bind(buffer), index: at, sum });
    }
    return builder.let("grad_score", e.select(counts, point.value(formula.results[0]), 0));
  }

  private positionsOf({ query, key, inside }: Site): Expr[] {
    return [query, key].map((position, axis) =>
      inside === e.TRUE ? position : this.builder.let("position", clampBelow(position, this.lengths[axis])),
    );
  }

  private evaluate(formula: Formula, site: Site, ...rest: Expr[]): { value(ref: Ref): Expr } {
    const { builder } = this;
    const args = [site.value, ...this.batchAndHead, ...this.positionsOf(site), ...rest];
    const values = new Map<Ref, Expr>();
    const body = formula.body.map((each, ref): Instruction => {
      if (each.op === "argument") values.set(ref, args[each.position]);
      if (each.op !== "load") return each as Instruction;
      const { buffer, offset } = this.problem.captured![each.buffer];
      return { ...each, buffer, index: { ...each.index, offset } };
    });
    return builder.point({ axes: [], body }, [], { values });
  }
}
