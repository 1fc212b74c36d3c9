import type { Expr } from "../../../engine/ir/thread.ts";
import type { SharedArray } from "../../../engine/ir/thread-builder.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { type TemplateBuilder, clampBelow, isInside, nextPowerOfTwo, range } from "../template.ts";
import { type AttentionKernel, Head, LOWEST, type Widths, exp, headCount, partWords } from "./head.ts";

const sumOf = (x: Expr, y: Expr): Expr => e.add(x, y);

/** Gives every thread the combination of all threads' values, and leaves each one's own in `cells`. */
function combineAll(
  builder: TemplateBuilder,
  cells: SharedArray,
  value: Expr,
  combine: (x: Expr, y: Expr) => Expr,
): Expr {
  const { thread, threads } = builder;
  const side = Math.sqrt(threads);
  builder.assign(cells.at(thread), value);
  builder.barrier();
  builder.if(e.lt(thread, side), () => {
    const column = range(side).map((line) => cells.at(e.add(thread, line * side)));
    builder.assign(cells.at(e.add(thread, threads)), column.reduce(combine));
  });
  builder.barrier();
  const parts = range(side).map((part) => cells.at(threads + part));
  return builder.let("combined", parts.reduce(combine));
}

export interface DecodeVariant {
  readonly widths: Widths;
  /** How many loads of a thread may wait for memory together. */
  readonly inFlight: number;
}

/** A loop over `count` steps that is unrolled by up to `most`. */
function forEachStep(builder: TemplateBuilder, count: number, most: number, visit: (step: Expr) => void): void {
  const unrolled = range(most).findLast((less) => count % (less + 1) === 0)! + 1;
  if (unrolled === count) return range(count).map(e.int).forEach(visit);
  builder.for("round", 0, count / unrolled, 1, (round) => {
    for (const step of range(unrolled)) visit(e.add(e.mul(round, unrolled), step));
  });
}

/**
 * For so few queries that a tile would be mostly empty: a workgroup takes one query and one key for each of its
 * threads, whose number is a square. With more keys than that it is one of several splits.
 */
export function buildDecode(
  builder: TemplateBuilder,
  kernel: AttentionKernel,
  { widths, inFlight }: DecodeVariant,
  split: boolean,
): void {
  const { thread, threads } = builder;
  const splits = split ? builder.parameter("splits") : e.int(1);
  const [position, query, part] = builder.locate([
    headCount(builder, kernel),
    builder.extent(kernel.query.sizes[2]),
    splits,
  ]);
  const head = new Head(builder, kernel, position);
  const firstKey = builder.let("first_key", e.mul(part, threads));
  const key = builder.let("key", e.add(firstKey, thread));

  const parts = split ? builder.scratch("parts", "float32", "write") : -1;
  const base = e.mul(builder.linearGroup, partWords(widths));
  const { bias } = kernel;
  const site = { query, key, inside: e.lt(key, head.keys) };
  if (split && (kernel.keyBlocks || (bias && kernel.buffers[bias.buffer].dtype === "bool"))) {
    builder.comment("The part of a cache that is not yet filled is hidden, and so is never read.");
    const votes = builder.shared("votes", "f32", threads + Math.sqrt(threads) + 1);
    const isVisible = bias
      ? head.read(bias, [query, key], site.inside)
      : e.and(site.inside, head.flex!.isShown({ ...site, value: LOWEST }));
    const any = combineAll(builder, votes, e.convert(isVisible, "f32"), e.max);
    const verdict = votes.at(votes.count - 1);
    builder.if(e.eq(thread, 0), () => builder.assign(verdict, any));
    builder.if(e.eq(e.call("workgroupUniformLoad", "f32", e.addressOf(verdict)), 0), () => {
      builder.for("word", e.mul(thread, 4), partWords(widths), 4 * threads, (word) => {
        const empty = e.select(
          e.eq(word, partWords(widths) - 4),
          e.vector([LOWEST, e.float(0), LOWEST, e.float(0)]),
          0,
        );
        builder.store(parts, e.add(base, word), empty);
      });
      builder.jump("return");
    });
  }

  const dots = builder.var("dots", e.zero("vec4f"));
  const row = builder.let("row", clampBelow(key, head.keys));
  forEachStep(builder, Math.ceil(widths.key / 4), inFlight, (step) => {
    const columns = e.ramp(e.mul(step, 4));
    const mask = isInside(columns, e.int(widths.key), 4);
    const [x, y] = [head.read(kernel.query, [query, columns], mask), head.read(kernel.key, [row, columns], mask)];
    builder.assign(dots, e.fma(x, y, dots));
  });
  const dot = e.LANES.map((lane) => e.lane(dots, lane)).reduce(sumOf);
  const [score] = head.scores([{ ...site, value: dot }]);
  const cells = builder.shared("cells", "f32", threads + Math.sqrt(threads));
  const top = combineAll(builder, cells, e.select(score.visible, e.max(score.value, LOWEST), LOWEST), e.max);
  const probability = head.probability(score, top);
  const weights = builder.shared("weights", "f32", threads);
  builder.assign(weights.at(thread), head.dropoutAt(query, key)(probability));
  const total = combineAll(builder, cells, probability, sumOf);

  const leads = e.eq(thread, 0);
  const normaliser = split ? undefined : head.finishRow(query, top, total, leads);
  if (split) {
    const index = e.add(base, partWords(widths) - 4);
    builder.if(leads, () => builder.store(parts, index, e.vector([top, total, top, total])));
  }

  const across = Math.min(nextPowerOfTwo(Math.ceil(widths.value / 4)), 32);
  const down = threads / across;
  const sums = builder.shared("sums", "vec4f", threads);
  builder.for("first_column", 0, widths.value, 4 * across, (firstColumn) => {
    const column = builder.let("column", e.add(firstColumn, e.mul(e.rem(thread, across), 4)));
    const inside = builder.let("inside", e.lt(e.ramp(column), widths.value));
    const sum = builder.var("sum", e.zero("vec4f"));
    forEachStep(builder, across, inFlight, (step) => {
      const own = builder.let("own", e.add(e.mul(step, down), e.div(thread, across)));
      const at = builder.let("key", e.add(firstKey, own));
      const value = head.read(kernel.value, [at, e.ramp(column)], e.and(inside, e.lt(at, head.keys)));
      builder.assign(sum, e.fma(weights.at(own), value, sum));
    });
    builder.assign(sums.at(thread), sum);
    builder.barrier();
    builder.if(e.and(e.lt(thread, across), e.lt(column, widths.value)), () => {
      builder.assign(sum, e.zero("vec4f"));
      forEachStep(builder, down, inFlight, (line) =>
        builder.assign(sum, e.add(sum, sums.at(e.add(e.mul(line, across), thread)))),
      );
      if (normaliser) head.write(kernel.output, [query, e.ramp(column)], e.mul(sum, normaliser), inside);
      else builder.store(parts, e.add(base, column), sum);
    });
    builder.barrier();
  });
}

/** Brings the splits of each query to one maximum and adds them, four columns a thread. */
export function buildDecodeMerge(builder: TemplateBuilder, kernel: AttentionKernel, widths: Widths): void {
  const extents = [
    headCount(builder, kernel),
    builder.extent(kernel.query.sizes[2]),
    e.int(Math.ceil(widths.value / 4)),
  ];
  const own = builder.let("own", e.add(e.mul(builder.linearGroup, builder.threads), builder.thread));
  builder.if(e.ge(own, e.mul(1, ...extents)), () => builder.jump("return"));
  const [position, query, vector] = builder.unravel(own, extents);
  const head = new Head(builder, kernel, position);
  const splits = builder.parameter("splits");
  const parts = builder.scratch("parts", "float32", "read");
  const top = builder.var("top", LOWEST);
  const total = builder.var("total", e.float(0));
  const sum = builder.var("sum", e.zero("vec4f"));
  builder.for("part", 0, splits, 1, (part) => {
    const base = builder.let("base", e.mul(e.add(e.mul(head.flatRow(query), splits), part), partWords(widths)));
    const statistics = builder.let("statistics", builder.load(parts, e.add(base, partWords(widths) - 4), 4));
    const nextTop = builder.let("next_top", e.max(top, e.lane(statistics, 0)));
    const [decay, gain] = [top, e.lane(statistics, 0)].map((old) => builder.let("decay", exp(e.sub(old, nextTop))));
    builder.assign(total, e.fma(total, decay, e.mul(e.lane(statistics, 1), gain)));
    builder.assign(sum, e.fma(sum, decay, e.mul(builder.load(parts, e.add(base, e.mul(vector, 4)), 4), gain)));
    builder.assign(top, nextTop);
  });
  const columns = e.ramp(e.mul(vector, 4));
  const normaliser = head.finishRow(query, top, total, e.eq(vector, 0));
  head.write(kernel.output, [query, columns], e.mul(sum, normaliser), isInside(columns, e.int(widths.value), 4));
}
