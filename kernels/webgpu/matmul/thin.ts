import { type Expr, typeWithLanes } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import type { Profile } from "../profiles.ts";
import { clampBelow, divide, nextPowerOfTwo, range, roundUp } from "../template.ts";
import type { Source } from "../tile.ts";
import { addAcrossLanes, MOST_SUMS } from "./lane-sums.ts";
import { type StagedVector, stageNormalized } from "./normalized-vector.ts";
import { totalledSide } from "./operand-total.ts";
import { tileCount } from "./plan.ts";
import type { Factor, Problem } from "./problem.ts";
import { type Product, ProductTile } from "./product.ts";

/** The results that one thread sums, straight from memory. */
export interface ThinBlock {
  readonly rows: number;
  readonly columns: number;
  /** Neighbouring threads read along the depth; otherwise they take neighbouring blocks. */
  readonly alongDepth: boolean;
  /** Four depths, or else the block's four columns, are one vector. */
  readonly wide: boolean;
  /** Where it is not empty, a step is one whole packet of the long operand. */
  readonly packet: readonly number[];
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
const PAIRED_LENGTH = 1024;
const LONGEST_ALONE = 27;
/** Steps of one thread beyond which a second dispatch pays. */
const LONG_RUN = 48;

/** Tiles pay by reusing both operands, and here at least one is read only a few times. Nor has a tile the registers for int64. */
export const isThin = ({ form, rows, columns }: Problem): boolean =>
  totalledSide(form) < 0 &&
  form.momentSide === undefined &&
  (form.int64 || Math.min(rows, columns) <= THIN || rows * columns <= 64);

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
  const packet = alongDepth && wide && !form.int64 ? long.packet : [];
  // Against one vector, two results share each of its loads. Where the matrix is plain float32, that is 3% slower.
  const pairs =
    alongDepth &&
    (long.half || packet.length > 0) &&
    Math.min(rows, columns) === 1 &&
    Math.max(rows, columns) >= PAIRED_LENGTH;
  const paired = pairs && !form.twin ? { rows: Math.min(rows, 2), columns: Math.min(columns, 2) } : shape;
  return {
    ...paired,
    alongDepth,
    wide,
    packet,
    steps: packet.length > 0 ? 1 : pairs ? Math.min(steps, 2) : steps,
    alone,
    fixedAxes,
  };
}

const stepLength = ({ alongDepth, wide, packet }: ThinBlock): number =>
  packet.length > 0 ? packet.reduce((length, extent) => length * extent) : alongDepth && wide ? 4 : 1;

/** `all` are the products that share its dispatch. */
export function thinPlanFor(problem: Problem, profile: Profile, all: readonly Problem[]): ThinPlan {
  const block = blockFor(problem, profile);
  // The sums pass through workgroup memory.
  const threads = problem.form.int64 ? profile.threads / 2 : profile.threads;
  const { depth } = problem;
  if (block.alone) return { block, threads, lanes: 1, splits: 1, share: depth };
  const blocks = all.reduce((count, each) => count + tileCount(each, block), 0);
  const steps = Math.ceil(depth / stepLength(block));
  const wanted = (2 * profile.units * profile.threadsPerUnit) / blocks;
  // Where that gives most units a workgroup, narrow ones save a second dispatch.
  const across = blocks < profile.units ? Math.min(4, nextPowerOfTwo(blocks)) : blocks < 2 * profile.units ? 1 : 2;
  // Neighbours must cover a run of memory: along the depth, or else across blocks.
  const [fewest, most] = block.alongDepth ? [16, threads] : [1, threads / across];
  const lanes = Math.min(Math.max(fewest, nextPowerOfTwo(wanted)), most, nextPowerOfTwo(steps / block.steps));
  const run = steps / lanes;
  const parts = run > LONG_RUN && !problem.form.twin ? Math.ceil(Math.min(wanted / lanes, run / 16)) : 1;
  const share = roundUp(Math.ceil(depth / parts), Math.max(4, stepLength(block)) * lanes * block.steps);
  return { block, threads, lanes, splits: Math.ceil(depth / share), share };
}

/** A block has the columns of each in turn. */
const rightsOf = ({ right, twin }: Problem["form"]): Factor[] => (twin ? [right, twin.right] : [right]);

/** The coordinates within a packet are constants, so its words and scales are loaded once. */
function addPacket(
  part: ProductTile,
  product: Product,
  block: ThinBlock,
  sums: readonly Expr[][],
  number: Expr,
  staged: StagedVector | undefined,
): void {
  const { builder, form } = product;
  const { packet } = block;
  const sourcesOf = (factor: Factor, count: number): ReturnType<ProductTile["packetSource"]>[] =>
    range(count).map((outer) =>
      staged && factor.reduction ? staged.packetSource(packet) : part.packetSource(factor, e.int(outer), packet),
    );
  const lefts = sourcesOf(form.left, block.rows);
  const rights = rightsOf(form).flatMap((factor) => sourcesOf(factor, block.columns));
  const places = packet
    .slice(0, -1)
    .reduce<Expr[][]>((all, extent) => all.flatMap((place) => range(extent).map((i) => [...place, e.int(i)])), [[]]);
  for (const place of places) {
    const [xs, ys] = [lefts, rights].map((reads) => reads.map((read) => e.splat(read(number, [...place, e.ramp(0)]))));
    sums.forEach((row, i) =>
      row.forEach((sum, j) => builder.assign(sum, e.add(sum, e.call("dot", sum.type, xs[i], ys[j])))),
    );
  }
}

/** Matrix-vector products, depthwise convolutions and batches of tiny matrices. */
export function buildThin(product: Product, { block, lanes, splits }: ThinPlan): void {
  const { builder, form } = product;
  const { thread, threads } = builder;
  const slicing = { split: splits > 1, ragged: !block.alone };
  const across = threads / lanes;
  const counts = product.tileCounts(block);
  const blocks = builder.let("blocks", e.mul(1, ...counts));
  const [splitIndex, group] = builder.locate([product.splitCount(slicing), e.ceilDiv(blocks, across)]);
  const [own, lane] =
    block.alongDepth || block.alone ? divide(builder, thread, lanes) : divide(builder, thread, across).reverse();
  const index = builder.let("block", e.add(e.mul(group, across), own));
  const live = e.lt(index, blocks);
  const part = new ProductTile(product, block, slicing, [
    splitIndex,
    ...builder.unravel(clampBelow(index, blocks), counts),
  ]);

  const wideColumns = block.wide && !block.alongDepth;
  const columns = wideColumns ? [e.ramp(0)] : range(block.columns).map(e.int);
  const staged = stageNormalized(product);
  const sourceOf = (factor: Factor): Source => (staged && factor.reduction ? () => staged.at : part.source(factor));
  const lefts = range(block.rows).map((row) => sourceOf(form.left)(e.int(row)));
  const factors = rightsOf(form);
  const rights = factors.flatMap((factor) => columns.map(sourceOf(factor)));
  const type = typeWithLanes(product.type, wideColumns);
  const sums = lefts.map(() => rights.map(() => builder.var("sum", e.zero(type))));
  const flat = sums.flat();
  const results = flat.length / factors.length;
  // The first threads of a block take a result each. Their epilogues' loads are in flight during the product.
  const finishers = range(block.alone ? 0 : Math.ceil(results / lanes)).map((round) => {
    const result = builder.let("result", e.add(lane, round * lanes));
    const [row, column] = divide(builder, result, columns.length);
    const isOwn = builder.let("is_own", e.and(live, e.lt(result, results)));
    return { result, isOwn, finish: part.sink(wideColumns ? columns[0] : column)(row, isOwn) };
  });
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
    const width = stepLength(block);
    if (block.packet.length > 0) {
      const [first, end] = [part.start, part.end].map((depth) => builder.let("packets", e.div(depth, width)));
      return builder.for("packet", e.add(first, lane), end, lanes, (number) =>
        addPacket(part, product, block, sums, number, staged),
      );
    }
    const stride = builder.let("stride", e.mul(lanes, width));
    builder.for("first", e.add(part.start, e.mul(lane, width)), part.end, e.mul(stride, block.steps), (first) => {
      for (const step of range(block.steps)) addStep(e.add(first, e.mul(stride, step)));
    });
  });

  if (block.alone) {
    return builder.if(live, () =>
      columns.forEach((column, j) => {
        const sink = part.sink(column);
        sums.forEach((row, i) => sink(e.int(i))(...factors.map((_, twin) => row[j + twin * columns.length])));
      }),
    );
  }
  const totalOf = addAcrossLanes(builder, "sums", flat, { own, lane, lanes, spacing: block.alongDepth ? 1 : across });
  for (const { result, isOwn, finish } of finishers)
    builder.if(isOwn, () => finish(...factors.map((_, twin) => totalOf(e.add(result, twin * results)))));
}
