import { ENTRY } from "../../engine/codegen/wasm/abi.ts";
import { axesOf, totalCost } from "../../engine/codegen/wasm/analysis.ts";
import { bindSizes, BodyEmitter } from "../../engine/codegen/wasm/body.ts";
import { integers } from "../../engine/codegen/wasm/builder.ts";
import { subtract } from "../../engine/codegen/wasm/expression.ts";
import { emitLoop, paddingOf, planSweeps, type Schedule, SUM_BLOCK } from "../../engine/codegen/wasm/loop-nest.ts";
import { LANES } from "../../engine/codegen/wasm/value.ts";
import { resolveExtent } from "../../engine/ir/kernel.ts";
import { axisMasks, type Loop, type Ref, roleMask } from "../../engine/ir/loop.ts";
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
    else if (stride !== 0 && stride !== 1) cost += strides[axis] === 2 ? 0.25 : 1;
  }
  return cost;
}

/** Threads would race, or win in no fixed order, where several points can store to one element. */
export const storesMayCollide = (loop: Loop): boolean =>
  loop.body.some(
    (store) => store.op === "store" && (store.combiner !== undefined || store.index.dynamic !== undefined),
  );

/** Plans a pointwise or reduction loop. `originOf` numbers its instructions for listings. */
export function loopPlanner(
  loop: Loop,
  title: string,
  originOf?: (ref: Ref) => number,
): (sizes: readonly number[]) => Dispatch {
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
      (scatterCost(loop, masks, swept, axis, sizes) + 0.5) * (extent < 2 * LANES ? (2 * LANES) / extent : 1);
    return costAlong(parallel.at(-1)!, 2 * width) < costAlong(reduce.at(-1)!, length) ? "parallel" : "reduce";
  }

  return (sizes) => {
    const width = productOf(parallelExtents.slice(-1), sizes);
    const length = productOf(reduceExtents.slice(-1), sizes);
    const depth = productOf(reduceExtents, sizes);
    const vector = vectorRole(sizes, width, length);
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
