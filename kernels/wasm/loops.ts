import { ENTRY } from "../../engine/backend/codegen/wasm/abi.ts";
import { axesOf, totalCost } from "../../engine/backend/codegen/wasm/analysis.ts";
import { bindSizes, BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import { integers } from "../../engine/backend/codegen/wasm/builder.ts";
import { subtract } from "../../engine/backend/codegen/wasm/expression.ts";
import {
  emitLoop,
  paddingOf,
  planSweeps,
  type Schedule,
  SUM_BLOCK,
} from "../../engine/backend/codegen/wasm/loop-nest.ts";
import { LANES } from "../../engine/backend/codegen/wasm/value.ts";
import { memoize } from "../../engine/core/cache.ts";
import { resolveExtent } from "../../engine/ir/kernel.ts";
import { axisMasks, type Index, type Loop, mapInstruction, type Ref, roleMask } from "../../engine/ir/loop.ts";
import { type Dispatch, divideWork, padTo, productOf } from "./template.ts";

/** Beyond this, a row no longer stays in the cache, and computing again costs no more than reading back. */
const LONGEST_KEPT_ROW = 2 ** 17;

/** How badly the loads and stores among `refs` suit vectors along an axis: 1 for each that goes lane by lane. */
export function scatterCost(
  loop: Loop,
  masks: readonly number[],
  refs: Iterable<Ref>,
  axis: number,
  sizes: readonly number[],
): number {
  let cost = 0;
  for (const ref of refs) {
    const instruction = loop.body[ref];
    if (instruction.op !== "load" && instruction.op !== "store") continue;
    const { strides, dynamic } = instruction.index;
    const stride = resolveExtent(strides[axis], sizes);
    if (dynamic !== undefined && masks[dynamic] & (1 << axis)) cost += 1;
    else if (stride !== 0 && stride !== 1) cost += stride === 2 && instruction.op === "load" ? 0.25 : 1;
  }
  return cost;
}

/** How much longer vectors take on short runs, for their empty lanes and the start of each run. */
export const idleFactor = (extent: number): number => (padTo(extent, LANES) + 2) / extent;

/** Threads would race, or win in no fixed order, where several points can store to one element. */
export const storesMayCollide = (loop: Loop): boolean =>
  loop.body.some(
    (store) => store.op === "store" && (store.combiner !== undefined || store.index.dynamic !== undefined),
  );

export type LoopPlanner = (sizes: readonly number[]) => Dispatch;

function straightPlanner(loop: Loop, title: string, inStrips: boolean, originOf?: (ref: Ref) => number): LoopPlanner {
  const [parallel, reduce] = [axesOf(loop, "parallel"), axesOf(loop, "reduce")];
  const [parallelExtents, reduceExtents] = [parallel, reduce].map((axes) => axes.map((axis) => loop.axes[axis].extent));
  const masks = axisMasks(loop);
  const reduceMask = roleMask(loop, "reduce");
  const swept = [...masks.keys()].filter((ref) => masks[ref] & reduceMask);
  const { sweeps, kept } = planSweeps(loop, true);
  const cost = totalCost(loop) + 2 * sweeps.length + 1;
  const collides = storesMayCollide(loop);

  function vectorRole(sizes: readonly number[], width: number, length: number): Schedule["vector"] {
    if (reduce.length === 0) return parallelExtents.length > 0 && parallelExtents.at(-1) !== 1 ? "parallel" : "none";
    if (width === 1) return "reduce";
    const costAlong = (axis: number, extent: number): number =>
      (scatterCost(loop, masks, swept, axis, sizes) + 0.5) * idleFactor(extent);
    // Only vectors along a row end in a combination across lanes.
    const folding = (2 * LANES) / productOf(reduceExtents, sizes);
    return costAlong(parallel.at(-1)!, width) < costAlong(reduce.at(-1)!, length) + folding ? "parallel" : "reduce";
  }

  return (sizes) => {
    const width = productOf(parallelExtents.slice(-1), sizes);
    const length = productOf(reduceExtents.slice(-1), sizes);
    const depth = productOf(reduceExtents, sizes);
    const vector = inStrips ? "parallel" : vectorRole(sizes, width, length);
    const schedule: Schedule = {
      vector,
      // Four vectors use a whole cache line of each row that a column reduction passes.
      unroll: vector === "parallel" && reduce.length > 0 && width >= 4 * LANES && cost <= 64 ? 4 : 1,
      blocked: depth > SUM_BLOCK * (vector === "reduce" ? 2 * LANES : 1),
      keepRows: vector === "reduce" && kept.length > 0 && depth <= LONGEST_KEPT_ROW,
    };
    const padding = paddingOf(schedule);
    const work = divideWork(
      productOf(parallelExtents.slice(0, -1), sizes) * padTo(width, padding),
      cost * depth,
      padding,
    );
    return {
      ...work,
      title,
      variant: Object.values(schedule).join(),
      parallel: work.parallel && !collides,
      scratchBytes: schedule.keepRows ? 4 * kept.length * (depth / length) * padTo(length, LANES) : 0,
      build: ({ module, argumentsOf }) =>
        module.export(ENTRY, integers(3), (f, begin, end, scratch) => {
          const args = argumentsOf(f);
          emitLoop(new BodyEmitter(f, bindSizes(loop, args), args, originOf), schedule, {
            begin,
            count: subtract(end, begin),
            scratch,
          });
        }),
    };
  };
}

/** From this stride on, a row of strided loads evicts its cache lines before the next row can use them. */
const FAR_STRIDE = 64;
/** A smaller loop is not worth a kernel of its own. */
const MANY_POINTS = 4096;

/** The axis along which a far-strided load of a pointwise loop is contiguous. */
function transposedAxis(loop: Loop, sizes: readonly number[]): number | undefined {
  const last = loop.axes.length - 1;
  const isLong = (axis: number): boolean => resolveExtent(loop.axes[axis].extent, sizes) >= 16 * LANES;
  if (last < 1 || loop.axes[last].role !== "parallel" || !isLong(last)) return undefined;
  for (const load of loop.body) {
    if (load.op !== "load" || Math.abs(resolveExtent(load.index.strides[last], sizes)) < FAR_STRIDE) continue;
    const axis = load.index.strides.findIndex((stride) => resolveExtent(stride, sizes) === 1);
    if (axis >= 0 && isLong(axis)) return axis;
  }
  return undefined;
}

/** A long parallel axis to vectorise in place of a last one that cannot fill a vector, such as a window's phase. */
function longerAxis(loop: Loop, sizes: readonly number[]): number | undefined {
  const parallel = axesOf(loop, "parallel");
  const extentOf = (axis: number): number => resolveExtent(loop.axes[axis].extent, sizes);
  if (parallel.length < 2 || extentOf(parallel.at(-1)!) >= LANES) return undefined;
  if (
    productOf(
      loop.axes.map(({ extent }) => extent),
      sizes,
    ) < MANY_POINTS
  )
    return undefined;
  const masks = axisMasks(loop);
  const costAlong = (axis: number): number =>
    (totalCost(loop) + LANES * scatterCost(loop, masks, masks.keys(), axis, sizes)) * idleFactor(extentOf(axis));
  const longer = parallel.findLast((axis) => extentOf(axis) >= 2 * LANES);
  return longer !== undefined && costAlong(longer) < costAlong(parallel.at(-1)!) ? longer : undefined;
}

function withLastParallel(loop: Loop, axis: number): Loop {
  const last = axesOf(loop, "parallel").at(-1)!;
  const move = <T>(list: readonly T[]): T[] => list.toSpliced(axis, 1).toSpliced(last, 0, list[axis]);
  const moveIndex = ({ offset, strides }: Index): Index => ({ offset, strides: move(strides) });
  return {
    axes: move(loop.axes),
    body: loop.body.map((instruction) => mapInstruction(instruction, (ref) => ref, moveIndex)),
  };
}

/**
 * Plans a pointwise or reduction loop. `originOf` numbers its instructions for listings. A transposing loop is swept
 * as a column reduction would be, a cache line wide.
 */
export function loopPlanner(loop: Loop, kind: string, originOf?: (ref: Ref) => number): LoopPlanner {
  const planners = new Map<string, LoopPlanner>();
  const plannerOf = (title: string, arrange: () => Loop, inStrips = false): LoopPlanner =>
    memoize(planners, title, () => straightPlanner(arrange(), title, inStrips, originOf));
  const keepsOrder = storesMayCollide(loop);
  return (sizes) => {
    const swept = keepsOrder ? undefined : transposedAxis(loop, sizes);
    if (swept !== undefined) {
      const arrange = (): Loop => ({ ...loop, axes: loop.axes.with(swept, { ...loop.axes[swept], role: "reduce" }) });
      return plannerOf(`${kind}, in strips along axis ${swept}`, arrange, true)(sizes);
    }
    const longer = keepsOrder ? undefined : longerAxis(loop, sizes);
    if (longer === undefined) return plannerOf(kind, () => loop)(sizes);
    return plannerOf(`${kind}, with axis ${longer} innermost`, () => withLastParallel(loop, longer))(sizes);
  };
}
