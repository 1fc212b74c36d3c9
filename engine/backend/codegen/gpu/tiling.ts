import { type DType, ELEMENT_BYTES } from "../../../core/dtype.ts";
import { nextPowerOfTwo } from "../../../ir/block.ts";
import { resolveExtent } from "../../../ir/kernel.ts";
import type { Index, Loop } from "../../../ir/loop.ts";
import type { GpuCapabilities } from "../../runtime/webgpu/shader.ts";

/** Axes of a loop that are numbered as one, the last varying fastest, and how many of their points a block takes. */
export interface Side {
  readonly axes: readonly number[];
  readonly block: number;
}

interface Threading {
  readonly threads: number;
  readonly lanes: 1 | 4;
}

/** One side, or two for a tile. */
export interface PointwiseTiling extends Threading {
  readonly sides: readonly Side[];
}

export interface ReductionTiling extends Threading {
  readonly rows: Side;
  readonly reduced: Side;
  /** Whether the reduced side is the blocks' last axis, along which threads and lanes are neighbours. */
  readonly reducedLast: boolean;
  /** `none`: one block holds a whole row, which stays in registers. `nested`: sums are kept at two levels. */
  readonly loops: "none" | "single" | "nested";
  /** Programs that share a row. With more than one, each leaves a partial result. */
  readonly splits: number;
}

/** Steps that one running total may take. Its rounding error grows with them. */
export const STEPS_PER_TOTAL = 64;

const MANY_LOADS = 8;

interface Budget {
  readonly threads: number;
  /** Elements of a block that one thread takes in a step of a reduction, and at most when a row stays in registers. */
  readonly step: number;
  readonly kept: number;
  /** Programs that keep the device busy. */
  readonly programs: number;
  /** The longest row that one thread reduces alone. */
  readonly serial: number;
  /** The most instructions that unrolled windows may come to, before those in common are merged. */
  readonly unrolled: number;
}

// Software adapters build slowly, in proportion to the length of the code, and pay dearly for barriers.
const SOFTWARE: Budget = { threads: 64, step: 4, kept: 4, programs: 8, serial: 256, unrolled: 0 };
const HARDWARE: Budget = { threads: 256, step: 16, kept: 32, programs: 512, serial: 32, unrolled: 1600 };

const budgetOf = ({ family }: GpuCapabilities): Budget => (family === "software" ? SOFTWARE : HARDWARE);
const clamp = (value: number, low: number, high: number): number => Math.max(low, Math.min(high, value));

const axesOf = (loop: Loop, reduced: boolean): number[] =>
  loop.axes.flatMap(({ role, extent }, axis) => ((role === "reduce") === reduced && extent !== 1 ? [axis] : []));

export const pointsOf = (loop: Loop, axes: readonly number[], sizes: readonly number[]): number =>
  axes.reduce((count, axis) => count * resolveExtent(loop.axes[axis].extent, sizes), 1);

export const blocksOf = (loop: Loop, side: Side, sizes: readonly number[]): number =>
  Math.ceil(pointsOf(loop, side.axes, sizes) / side.block);

const accessesOf = (loop: Loop): Index[] =>
  loop.body.flatMap((instruction) =>
    instruction.op === "load" || instruction.op === "store" ? [instruction.index] : [],
  );

const strideOf = (index: Index, axis: number | undefined, sizes: readonly number[]): number =>
  axis === undefined ? 0 : Math.abs(resolveExtent(index.strides[axis], sizes));

/** Four lanes must stay within the innermost axis. */
const lanesOf = (loop: Loop, axes: readonly number[], sizes: readonly number[]): 1 | 4 =>
  axes.length > 0 && pointsOf(loop, axes.slice(-1), sizes) % 4 === 0 ? 4 : 1;

/** A power of two that holds the side. Sizes that are uniforms get coarser steps, so that fewer variants are built. */
function bucketOf(loop: Loop, axes: readonly number[], sizes: readonly number[]): number {
  const fit = nextPowerOfTwo(pointsOf(loop, axes, sizes));
  const varies = axes.some((axis) => typeof loop.axes[axis].extent !== "number");
  return varies && fit < 256 ? Math.max(16, 4 ** Math.ceil(Math.log2(fit) / 2)) : fit;
}

const TILE = 32;
/** Each is a loop, and a thread with several elements has a copy of it for each, which is slow to build. */
const MANY_LONG_DIVISIONS = 8;

const longDivisionsOf = ({ body }: Loop): number =>
  body.filter((each) => each.op === "binary" && each.type === "i64" && (each.fn === "div" || each.fn === "rem")).length;

export function tilePointwise(loop: Loop, sizes: readonly number[], capabilities: GpuCapabilities): PointwiseTiling {
  const budget = budgetOf(capabilities);
  const { threads } = budget;
  const axes = axesOf(loop, false);
  if (longDivisionsOf(loop) > MANY_LONG_DIVISIONS) return { threads, lanes: 1, sides: [{ axes, block: threads }] };
  const lanes = lanesOf(loop, axes, sizes);
  if (budget === SOFTWARE) return { threads, lanes, sides: [{ axes, block: threads * lanes }] };

  // An access that is contiguous along another axis is a transposition. A square tile uses all of each cache line.
  const last = axes.at(-1);
  const strided = accessesOf(loop).filter((index) => strideOf(index, last, sizes) > 4);
  const other = axes.findLast((axis) => strided.some((index) => strideOf(index, axis, sizes) === 1));
  if (last === undefined || other === undefined || [other, last].some((axis) => pointsOf(loop, [axis], sizes) < TILE)) {
    // Rows of an odd length still make whole vectors together, and halves that are stored one by one need atomics.
    const isWhole = axes.some((axis) => pointsOf(loop, [axis], sizes) % 4 === 0);
    return { threads, lanes: isWhole ? 4 : 1, sides: [{ axes, block: threads * 4 }] };
  }
  const outer = [...axes.filter((axis) => axis !== other && axis !== last), other];
  return { threads, lanes, sides: [outer, [last]].map((side) => ({ axes: side, block: TILE })) };
}

/** The loops of a bundle share a shader, and so its threads and lanes. Where one reduces, a thread takes whole rows. */
export function tileBundle(
  loops: readonly Loop[],
  sizes: readonly number[],
  capabilities: GpuCapabilities,
): ReductionTiling[] {
  const { threads } = budgetOf(capabilities);
  const lanes = loops.some((loop) => lanesOf(loop, axesOf(loop, false), sizes) === 4) ? 4 : 1;
  return loops.map((loop) => ({
    threads,
    lanes,
    rows: { axes: axesOf(loop, false), block: threads * 4 },
    reduced: { axes: axesOf(loop, true), block: 1 },
    reducedLast: false,
    loops: "single",
    splits: 1,
  }));
}

/** Whether most accesses are closer together along the rows' axes than along the reduced ones. */
function runsAcrossRows(
  loop: Loop,
  rows: readonly number[],
  reduced: readonly number[],
  sizes: readonly number[],
): boolean {
  let votes = 0;
  for (const index of accessesOf(loop)) {
    const [across, along] = [rows, reduced].map((axes) => strideOf(index, axes.at(-1), sizes));
    if (across !== 0 && along !== 0) votes += across < along ? 1 : -1;
  }
  return votes > 0;
}

export function tileReduction(
  loop: Loop,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  maySplit: boolean,
): ReductionTiling {
  const budget = budgetOf(capabilities);
  const { threads } = budget;
  const [rowAxes, reducedAxes] = [axesOf(loop, false), axesOf(loop, true)];
  const [rowCount, length] = [rowAxes, reducedAxes].map((axes) => pointsOf(loop, axes, sizes));
  const across = runsAcrossRows(loop, rowAxes, reducedAxes, sizes);
  // A pooling window is contiguous only in short runs.
  const window = reducedAxes.length > 1 && pointsOf(loop, reducedAxes.slice(-1), sizes) < 8;
  const serial = length <= 1 || (length <= budget.serial && (budget === SOFTWARE || across || window));
  const reducedLast = !serial && !across;
  const lanes = serial && !across ? 1 : lanesOf(loop, reducedLast ? reducedAxes : rowAxes, sizes);
  const fit = bucketOf(loop, reducedAxes, sizes);
  const step = threads * budget.step;

  let [rowBlock, reducedBlock] = [threads * lanes, 1];
  if (reducedLast) {
    reducedBlock = fit <= threads * budget.kept ? fit : step;
    // Few rows of many loads, such as a split product's shares, would leave most units idle while the others wait.
    const isHeavy = loop.body.filter(({ op }) => op === "load").length > MANY_LOADS && rowCount <= budget.programs;
    const perThread = isHeavy ? lanes : budget.step;
    const threadsOfRow = clamp(reducedBlock / perThread, Math.min(reducedBlock / lanes, 32), threads);
    rowBlock = threads / Math.max(1, threadsOfRow);
  } else if (!serial) {
    rowBlock = Math.min(bucketOf(loop, rowAxes, sizes), 16 * lanes);
    reducedBlock = clamp(fit, (threads * lanes) / rowBlock, step / rowBlock);
  }

  const steps = Math.ceil(length / reducedBlock);
  const wanted = Math.min(steps / 2, budget.programs / Math.ceil(rowCount / rowBlock));
  // A second dispatch costs about as much as a dozen steps. Powers of 4 keep the variants few.
  const splits = maySplit && !serial && steps > 12 && wanted > 2 ? 4 ** Math.round(Math.log2(wanted) / 2) : 1;
  const nested = !serial && steps / splits > 2 * STEPS_PER_TOTAL;
  return {
    threads,
    lanes,
    rows: { axes: rowAxes, block: rowAxes.length === 0 ? 1 : rowBlock },
    reduced: { axes: reducedAxes, block: reducedBlock },
    reducedLast,
    loops: steps === 1 && !(serial && reducedAxes.length > 0) ? "none" : nested ? "nested" : "single",
    splits,
  };
}

export interface WindowTiling extends Threading {
  /** A thread takes `rows` neighbours along this axis. */
  readonly rowAxis: number;
  readonly rows: number;
}

/** For a reduction over a sliding window. Gives nothing where unrolling it would not pay for a pipeline of its own. */
export function tileWindow(
  loop: Loop,
  sizes: readonly number[],
  dtypes: readonly DType[],
  capabilities: GpuCapabilities,
): WindowTiling | undefined {
  const { threads, programs, unrolled } = budgetOf(capabilities);
  const axes = axesOf(loop, false);
  const count = pointsOf(loop, axes, sizes);
  if (axes.length < 2 || count < threads * 64) return undefined;
  // Threads that store parts of one word would need atomics.
  const packs = loop.body.some((store) => store.op === "store" && ELEMENT_BYTES[dtypes[store.buffer]] < 4);
  const lanes = packs ? lanesOf(loop, axes, sizes) : 1;
  const rowAxis = axes[axes.length - 2];
  const most = Math.min(
    unrolled / (loop.body.length * pointsOf(loop, axesOf(loop, true), sizes) * lanes),
    Math.max(1, count / (2 * programs * threads * lanes)),
  );
  const rows = [8, 7, 4, 2, 1].find((own) => own <= most && pointsOf(loop, [rowAxis], sizes) % own === 0);
  return rows === undefined ? undefined : { threads, lanes, rowAxis, rows };
}
