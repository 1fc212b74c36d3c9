/** Whether a legal fusion is also allowed by the device, and likely to pay. */
import * as S from "../core/size.ts";
import { areTwinDots, axisMasks, momentsOf, roleMask, sweepsBefore } from "../ir/loop.ts";
import { operandReductions } from "../ir/operand-reductions.ts";
import type { Target } from "../backend/runtime/backend.ts";
import type { Refusal } from "./merge-loops.ts";
import { accessesOf, extentOf, type LoopStage } from "./stage.ts";

/** Past this, shaders build slowly and run out of registers. An epilogue is repeated for each output of a thread. */
const MAX_INSTRUCTIONS = { pointwise: 400, reduction: 300, matmul: 120 };

/** A reduction that sweeps its rows more than once cannot be split, so it needs enough rows to fill a GPU. */
export function starvesGpu(stage: LoopStage): boolean {
  const [masks, sweeps, reduced] = [axisMasks(stage), sweepsBefore(stage), roleMask(stage, "reduce")];
  const sweepsTwice = sweeps.some((count, ref) => count > 1 || (count === 1 && (masks[ref] & reduced) !== 0));
  if (!sweepsTwice) return false;
  const count = (isReduced: boolean): number =>
    S.hint(S.product(stage.axes.filter(({ role }) => (role === "reduce") === isReduced).map(({ extent }) => extent)));
  const [rows, length] = [count(false), count(true)];
  const readsRows = accessesOf(stage.body, "load").some(({ index }) =>
    index.strides.some((stride, axis) => stride === 1 && stage.axes[axis].role === "reduce"),
  );
  return readsRows ? length > 8192 && rows < 256 : length > 256 && rows < 16384;
}

/** Each workgroup computes the norm again, and keeps the vector in its memory. */
const NORM = { depth: 3072, results: 16384 };
/** A thinner product has no tiles in which to add up an operand. */
const LEAST_SIDE = 16;

function objectionToSums(stage: LoopStage, target: Target): Refusal | undefined {
  const reductions = operandReductions(stage);
  if (reductions === undefined) return undefined;
  const [rows, columns, depth] = (["row", "column", "reduce"] as const).map((role) => extentOf(stage, role));
  if (target.kind === "cpu") return "on the CPU, a product takes in no reduction";
  if (!reductions) return "a product takes in only the norm of a vector, or the sum of an operand";
  if (reductions.use === "total")
    return Math.min(S.hint(rows), S.hint(columns)) < LEAST_SIDE
      ? "the product is too thin to add up an operand"
      : undefined;
  const isSmall = typeof depth === "number" && depth % 4 === 0 && depth <= NORM.depth;
  return isSmall && S.hint(S.mul(rows, columns)) <= NORM.results ? undefined : "the norm would be repeated too often";
}

function objectionToMoments(stage: LoopStage): Refusal | undefined {
  const moments = momentsOf(stage);
  if (moments.length === 0) return undefined;
  const { strides } = moments[0].index;
  const isChannel = (side: string): boolean =>
    stage.axes.every(({ role }, axis) => (strides[axis] !== 0) === (role === side || role === "parallel"));
  const sides = ["row", "column"] as const;
  const isWide = sides.every((side) => S.hint(extentOf(stage, side)) >= LEAST_SIDE);
  const isPlain = stage.body.every((dot) => dot.op !== "dot" || (dot.type === "f32" && dot.mask === undefined));
  const fits =
    moments.length === 2 && operandReductions(stage) === undefined && isWide && isPlain && sides.some(isChannel);
  return fits ? undefined : "a product takes in only the moments of its rows or columns";
}

/** A convolution that reads its channels in vectors cannot also write a filter's taps side by side. */
function objectionToOrder({ axes, body }: LoopStage): Refusal | undefined {
  const [{ index }] = accessesOf(body, "store");
  const last = axes.findLastIndex(({ role }) => role === "column");
  const isCrossed = axes.some(({ role }, axis) => role === "column" && axis < last && index.strides[axis] === 1);
  const depth = [...axes.keys()].filter((axis) => axes[axis].role === "reduce");
  const readsVectors = accessesOf(body, "load").some(
    ({ index: { strides } }) => strides[last] === 1 && depth.length > 1 && strides[depth[0]] !== 0,
  );
  return isCrossed && readsVectors && S.hint(axes[last].extent) % 8 === 0
    ? "the product would store its result in another order than it reads"
    : undefined;
}

/** Two products in one loop cannot be split along their depth, so they must be wide enough to fill a GPU. */
const TWINS = { leastDepth: 32, depthPerColumn: 2 };

function objectionToTwins(stage: LoopStage, target: Target): Refusal | undefined {
  if (!areTwinDots(stage)) return undefined;
  if (target.kind === "cpu") return "on the CPU, a kernel holds one product";
  const [columns, depth] = (["column", "reduce"] as const).map((role) => extentOf(stage, role));
  const areKnown = typeof columns === "number" && typeof depth === "number";
  const pays = areKnown && depth >= TWINS.leastDepth && depth <= TWINS.depthPerColumn * columns && columns > LEAST_SIDE;
  return pays ? undefined : "the two products are too narrow to share a loop";
}

export function objectionTo(stage: LoopStage, target: Target): Refusal | undefined {
  const buffers = new Set([...stage.reads, ...stage.writes]).size;
  if (buffers > target.maxBuffers)
    return `the kernel would need ${buffers} buffers, and the device allows ${target.maxBuffers}`;
  if (stage.body.length > MAX_INSTRUCTIONS[stage.kind])
    return `the kernel would grow to ${stage.body.length} instructions`;
  if (target.kind === "gpu" && stage.kind === "reduction" && starvesGpu(stage)) {
    return "there are too few rows to fill the GPU, and only a separate reduction can be split";
  }
  if (stage.kind !== "matmul") return undefined;
  return (
    objectionToTwins(stage, target) ??
    objectionToSums(stage, target) ??
    objectionToMoments(stage) ??
    (target.prefersChannelsLast ? objectionToOrder(stage) : undefined)
  );
}
