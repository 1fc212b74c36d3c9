/**
 * A scatter that combines whole rows. Each thread takes a few updates in turn and combines neighbours with one target
 * in a register, so a sorted index needs few atomics, and a node with many edges little waiting.
 */
import { storeLanes } from "../../engine/backend/codegen/gpu/memory.ts";
import { binaryOperation } from "../../engine/backend/codegen/gpu/operations.ts";
import { type KernelOfKind, resolveExtent } from "../../engine/ir/kernel.ts";
import { axisMasks, type Combiner, type Loop, type Ref, type Store } from "../../engine/ir/loop.ts";
import { LANE_TYPE_OF } from "../../engine/ir/thread.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities, Recipe } from "../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "./profiles.ts";
import { RecipeBuilder, type TemplateBuilder } from "./template.ts";

const UPDATES_A_THREAD = 24;
/** Fewer would leave the GPU short of threads. */
const LEAST_UPDATES = 8192;

const OPERATIONS = { sum: "add", prod: "mul", min: "min", max: "max" } as const;

interface Scatter {
  readonly store: Store;
  readonly combiner: Combiner;
  /** The instruction that gives the target's offset. */
  readonly target: Ref;
}

/** The one store of a loop over [updates, features], if an index that follows the updates alone picks its row. */
function scatterOf(loop: Loop): Scatter | undefined {
  const stores = loop.body.filter((instruction) => instruction.op === "store");
  if (loop.axes.length !== 2 || stores.length !== 1) return undefined;
  const [store] = stores;
  const { combiner, index, mask, buffer } = store;
  const readsBack = loop.body.some((load) => load.op === "load" && load.buffer === buffer);
  if (!combiner || index.dynamic === undefined || index.strides[0] !== 0 || mask !== undefined || readsBack)
    return undefined;
  return { store, combiner, target: index.dynamic };
}

function build(builder: TemplateBuilder, loop: Loop, { store, combiner, target }: Scatter): void {
  const [updates, features] = loop.axes.map(({ extent }) => builder.extent(extent));
  const position = builder.let("position", e.add(e.mul(builder.linearGroup, builder.threads), builder.thread));
  const runs = builder.let("runs", e.ceilDiv(updates, UPDATES_A_THREAD));
  const [run, feature] = builder.unravel(position, [runs, features]);
  builder.if(e.ge(run, runs), () => builder.jump("return"));
  const first = builder.let("first", e.mul(run, UPDATES_A_THREAD));
  const term = loop.body[store.x];
  const total = builder.var("total", e.zero("type" in term ? LANE_TYPE_OF[term.type] : "f32"));
  const row = builder.var("row", 0);
  const flush = (): void =>
    storeLanes(
      builder,
      builder.bind(store.buffer),
      e.add(builder.address(store.index, [undefined, feature]), row),
      total,
      {
        combiner,
      },
    );
  builder.for("update", first, e.min(e.add(first, UPDATES_A_THREAD), updates), 1, (update) => {
    const point = builder.point(loop, [update, feature]);
    const [own, value] = [point.value(target), point.value(store.x)];
    const hasTotal = e.gt(update, first);
    builder.if(
      e.and(hasTotal, e.eq(own, row)),
      () => builder.assign(total, binaryOperation(OPERATIONS[combiner], total, value)),
      () => {
        builder.if(hasTotal, flush);
        builder.assign(row, own);
        builder.assign(total, value);
      },
    );
  });
  flush();
}

/** Undefined for any other pointwise kernel. */
export function scatterRunsRecipe(
  kernel: KernelOfKind<"pointwise">,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  { threads }: Profile,
): Recipe | undefined {
  const { loop } = kernel;
  const scatter = scatterOf(loop);
  if (!scatter || axisMasks(loop)[scatter.target] !== 1) return undefined;
  const [updates, features] = loop.axes.map(({ extent }) => resolveExtent(extent, sizes));
  if (updates < LEAST_UPDATES) return undefined;
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  recipe.add({
    label: "scatter in runs",
    variant: [],
    threads,
    workgroups: Math.ceil((Math.ceil(updates / UPDATES_A_THREAD) * features) / threads),
    build: (builder) => build(builder, loop, scatter),
  });
  return recipe.finish();
}
