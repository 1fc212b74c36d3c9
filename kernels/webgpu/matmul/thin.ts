import { type Expr, typeWithLanes } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import type { Profile } from "../profiles.ts";
import { clampBelow, nextPowerOfTwo, range, roundUp } from "../template.ts";
import { tileCount } from "./plan.ts";
import type { Problem } from "./problem.ts";
import { type Product, ProductTile } from "./product.ts";

/** The results that one thread sums, straight from memory. */
export interface ThinBlock {
  readonly rows: number;
  readonly columns: number;
  /** Neighbouring threads read along the depth; otherwise they take neighbouring blocks. */
  readonly alongDepth: boolean;
  /** Four depths, or else the block's four columns, are one vector. */
  readonly wide: boolean;
  /** Steps of depth in one round of the loop, whose loads are in flight together. */
  readonly steps: number;
  /** One thread takes the whole depth in one round. */
  readonly alone: boolean;
  /** Short axes, such as a convolution's window, whose extents become constants of the code. */
  readonly fixedAxes: readonly number[];
}

export interface ThinPlan {
  readonly block: ThinBlock;
  readonly threads: number;
  /** Threads of a workgroup that share a block. */
  readonly lanes: number;
  readonly splits: number;
  readonly share: number;
}

const THIN = 4;
const MOST_SUMS = 16;
const LONGEST_ALONE = 27;
/** Steps of one thread beyond which a second dispatch pays. */
const LONG_RUN = 48;

/** Tiles pay by reusing both operands, and here at least one is read only a few times. Nor has a tile the registers for int64. */
export const isThin = ({ form, rows, columns }: Problem): boolean =>
  form.int64 || Math.min(rows, columns) <= THIN || rows * columns <= 64;

function blockFor({ form, rows, columns, depth }: Problem, profile: Profile): ThinBlock {
  const alone = depth <= Math.min(LONGEST_ALONE, 8 * profile.loadsInFlight);
  const long = columns >= rows ? form.right : form.left;
  const alongDepth = !alone && long.direction === "depth";
  const whole = rows * columns <= MOST_SUMS;
  const fixedAxes = [...(alone ? form.depthAxes : []), ...(whole ? [...form.left.axes, ...form.right.axes] : [])];
  const wide = alongDepth ? long.run > 1 : !whole && columns >= 4;
  const sideOf = (own: number, other: number): number => (whole || own <= THIN ? own : Math.min(other, alone ? 1 : 2));
  const shape = { rows: sideOf(rows, columns), columns: wide && !alongDepth ? 4 : sideOf(columns, rows) };
  const loads = shape.rows + (wide && !alongDepth ? 1 : shape.columns);
  const steps = alone ? depth : Math.min(profile.loadsInFlight, loads > 4 ? 2 : 4);
  return { ...shape, alongDepth, wide, steps, alone, fixedAxes };
}

export function thinPlanFor(problem: Problem, profile: Profile, block = blockFor(problem, profile)): ThinPlan {
  // The sums pass through workgroup memory.
  const threads = problem.form.int64 ? profile.threads / 2 : profile.threads;
  const { depth } = problem;
  if (block.alone) return { block, threads, lanes: 1, splits: 1, share: depth };
  const blocks = tileCount(problem, block);
  const steps = Math.ceil(depth / (block.alongDepth && block.wide ? 4 : 1));
  const wanted = (2 * profile.units * profile.threadsPerUnit) / blocks;
  // Neighbours must cover a run of memory: along the depth, or else across blocks.
  const [fewest, most] = block.alongDepth ? [32, threads] : [1, threads / Math.min(4, nextPowerOfTwo(blocks))];
  const lanes = Math.min(Math.max(fewest, nextPowerOfTwo(wanted)), most, nextPowerOfTwo(steps / block.steps));
  const run = steps / lanes;
  const parts = run > LONG_RUN ? Math.ceil(Math.min(wanted / lanes, run / 16)) : 1;
  const share = roundUp(Math.ceil(depth / parts), 4 * lanes * block.steps);
  return { block, threads, lanes, splits: Math.ceil(depth / share), share };
}

/** Matrix-vector products, depthwise convolutions and batches of tiny matrices. */
export function buildThin(product: Product, block: ThinBlock, split: boolean): void {
  const { builder, form } = product;
  const { thread, threads } = builder;
  const slicing = { split, ragged: !block.alone };
  const lanes = block.alone ? e.int(1) : builder.parameter("lanes");
  const across = builder.let("across", e.div(threads, lanes));
  const counts = product.tileCounts(block);
  const blocks = builder.let("blocks", e.mul(1, ...counts));
  const [splitIndex, group] = builder.locate([product.splitCount(slicing), e.ceilDiv(blocks, across)]);
  const [own, lane] =
    block.alongDepth || block.alone
      ? builder.unravel(thread, [across, lanes])
      : builder.unravel(thread, [lanes, across]).reverse();
  const index = builder.let("block", e.add(e.mul(group, across), own));
  const live = e.lt(index, blocks);
  const part = new ProductTile(product, block, slicing, [
    splitIndex,
    ...builder.unravel(clampBelow(index, blocks), counts),
  ]);

  const wideColumns = block.wide && !block.alongDepth;
  const columns = wideColumns ? [e.ramp(0)] : range(block.columns).map(e.int);
  const lefts = range(block.rows).map((row) => part.source(form.left)(e.int(row)));
  const rights = columns.map(part.source(form.right));
  const type = typeWithLanes(product.type, wideColumns);
  const sums = lefts.map(() => rights.map(() => builder.var("sum", e.zero(type))));
  const wideDepth = block.wide && block.alongDepth;
  const addStep = (depth: Expr): void => {
    const at = builder.let("k", wideDepth ? e.ramp(depth) : depth);
    const [xs, ys] = [lefts, rights].map((reads) => reads.map((read) => builder.let("x", read(at))));
    sums.forEach((row, i) =>
      row.forEach((sum, j) => {
        const term = wideDepth ? e.call("dot", type, e.splat(xs[i]), e.splat(ys[j])) : e.mul(xs[i], ys[j]);
        builder.assign(sum, e.add(sum, term));
      }),
    );
  };
  builder.withOrigin(form.dot, () => {
    if (block.alone) return range(block.steps).map(e.int).forEach(addStep);
    const width = wideDepth ? 4 : 1;
    const stride = builder.let("stride", e.mul(lanes, width));
    builder.for("first", e.add(part.start, e.mul(lane, width)), part.end, e.mul(stride, block.steps), (first) => {
      for (const step of range(block.steps)) addStep(e.add(first, e.mul(stride, step)));
    });
  });

  if (block.alone) {
    return builder.if(live, () =>
      columns.forEach((column, j) => {
        const sink = part.sink(column);
        sums.forEach((row, i) => sink(e.int(i), row[j]));
      }),
    );
  }
  const flat = sums.flat();
  const shared = builder.shared("sums", type, flat.length * threads);
  const spacing = block.alongDepth ? e.int(1) : across;
  const publish = (): void => flat.forEach((sum, i) => builder.assign(shared.at(e.add(thread, i * threads)), sum));
  publish();
  builder.barrier();
  builder.for("round", 0, builder.parameter("rounds"), 1, (round) => {
    const half = builder.let("half", e.shr(lanes, e.add(round, 1)));
    builder.if(e.lt(lane, half), () => {
      const partner = builder.let("partner", e.add(thread, e.mul(half, spacing)));
      flat.forEach((sum, i) => builder.assign(sum, e.add(sum, shared.at(e.add(partner, i * threads)))));
      publish();
    });
    builder.barrier();
  });
  builder.if(live, () =>
    builder.for("result", lane, flat.length, lanes, (result) => {
      const total = shared.at(e.add(e.sub(thread, e.mul(lane, spacing)), e.mul(result, threads)));
      part.sink(wideColumns ? columns[0] : e.rem(result, columns.length))(e.div(result, columns.length), total);
    }),
  );
}
