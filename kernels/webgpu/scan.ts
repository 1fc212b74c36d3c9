import { loadLanes } from "../../engine/backend/codegen/gpu/memory.ts";
import { combine, identityOf } from "../../engine/backend/codegen/gpu/operations.ts";
import type { KernelOfKind } from "../../engine/ir/kernel.ts";
import { SCALAR_TYPES } from "../../engine/ir/loop.ts";
import { type Expr, LANE_TYPE_OF } from "../../engine/ir/thread.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities, Recipe } from "../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "./profiles.ts";
import { RecipeBuilder, type TemplateBuilder, nextPowerOfTwo, range, wordsOf } from "./template.ts";

type ScanKernel = KernelOfKind<"scan">;

/** Consecutive elements that one thread scans by itself. */
const RUN = 8;

interface Step {
  /** It works on the totals of another level's blocks, and not on the kernel's operands. */
  readonly nested: boolean;
  /** `totals` only reduces each block; `carry` scans each from the total of those before it; `whole` has one block. */
  readonly mode: "totals" | "carry" | "whole";
}

/** A workgroup takes one block of each of several lines, with `lanes` threads along each block. */
function buildStep(builder: TemplateBuilder, kernel: ScanKernel, { nested, mode }: Step): void {
  const { thread, threads } = builder;
  const { dtype } = kernel.buffers[kernel.input.buffer];
  const type = LANE_TYPE_OF[SCALAR_TYPES[dtype]];
  const identity = identityOf(kernel.combiner, type);
  const join = (x: Expr, y: Expr): Expr => combine(kernel.combiner, x, y);
  const [lines, length, lanes, blocks, spacing] = ["lines", "length", "lanes", "blocks", "spacing"].map((name) =>
    builder.parameter(name),
  );
  const across = builder.let("across", e.div(threads, lanes));
  const [lineGroup, block] = builder.locate([builder.let("line_groups", e.ceilDiv(lines, across)), blocks]);
  // Neighbouring threads are `spacing` lines of one block, which is 1 where a line is contiguous.
  const [outerLine, lane, innerLine] = builder.unravel(thread, [across, lanes, spacing]);
  const line = builder.let("line", e.add(e.mul(lineGroup, across), e.mul(outerLine, spacing), innerLine));
  const live = builder.let("live", e.lt(line, lines));
  const [outer, inner] = nested
    ? []
    : builder.unravel(line, [builder.extent(kernel.input.sizes[0]), builder.extent(kernel.input.sizes[2])]);
  const first = builder.let("first", e.mul(e.add(e.mul(block, lanes), lane), RUN));
  const level = nested ? builder.scratch("level", dtype, mode === "totals" ? "read" : "write") : -1;
  const cells = range(RUN).map((step) => {
    const at = e.add(first, step);
    return { at, flat: e.add(e.mul(line, length), at), mask: builder.let("inside", e.and(live, e.lt(at, length))) };
  });

  const prefixes: Expr[] = [];
  for (const { at, flat, mask } of cells) {
    const read = nested ? loadLanes(builder, level, flat, mask) : builder.read(kernel.input, [outer, at, inner], mask);
    const value = e.select(mask, read, identity);
    prefixes.push(builder.let("prefix", prefixes.length === 0 ? value : join(prefixes[prefixes.length - 1], value)));
  }

  const shared = builder.shared("runs", type, threads);
  const running = builder.var("running", prefixes[RUN - 1]);
  const before = (distance: e.Term): Expr =>
    e.select(e.ge(lane, distance), shared.at(e.max(e.sub(thread, e.mul(spacing, distance)), 0)), identity);
  builder.assign(shared.at(thread), running);
  builder.barrier();
  builder.for("round", 0, builder.parameter("rounds"), 1, (round) => {
    builder.assign(running, join(before(builder.let("distance", e.shl(1, round))), running));
    builder.barrier();
    builder.assign(shared.at(thread), running);
    builder.barrier();
  });

  const total = e.add(e.mul(line, blocks), block);
  if (mode === "totals") {
    const totals = builder.scratch("totals", dtype, "write");
    builder.if(e.and(live, e.eq(lane, e.sub(lanes, 1))), () => builder.store(totals, total, running));
    return;
  }
  let start = before(1);
  if (mode === "carry") {
    const carries = builder.let("carries", e.and(live, e.gt(block, 0)));
    const carry = loadLanes(builder, builder.scratch("totals", dtype, "read"), e.sub(total, 1), carries);
    start = join(e.select(carries, carry, identity), start);
  }
  start = builder.let("start", start);
  cells.forEach(({ at, flat, mask }, step) => {
    const value = join(start, prefixes[step]);
    if (nested) builder.if(mask, () => builder.store(level, flat, value));
    else builder.write(kernel.output, [outer, at, inner], value, mask);
  });
}

/** Reduces blocks, scans their totals in the same way, then scans each block from its carry: linear work in all. */
export function scanRecipe(
  kernel: ScanKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  { threads }: Profile,
): Recipe {
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  const [outer, fullLength, inner] = recipe.shapeOf(kernel.input);
  const lines = outer * inner;

  const addLevel = (length: number, level?: number): void => {
    const neighbours = level === undefined ? Math.min(nextPowerOfTwo(inner), 16) : 1;
    const lanes = Math.min(nextPowerOfTwo(Math.ceil(length / RUN)), threads / neighbours);
    const blocks = Math.ceil(length / (lanes * RUN));
    const totals =
      blocks > 1 ? recipe.temporary(lines * blocks * wordsOf(kernel.buffers[kernel.input.buffer].dtype)) : -1;
    const add = (mode: Step["mode"]): void => {
      const step: Step = { nested: level !== undefined, mode };
      recipe.add({
        label: `scan${step.nested ? " of totals" : ""}${mode === "totals" ? ": block totals" : ""}`,
        variant: step,
        threads,
        workgroups: Math.ceil((lines * lanes) / threads) * blocks,
        parameters: { lines, length, lanes, blocks, spacing: neighbours, rounds: Math.log2(lanes) },
        scratch: { level: level ?? -1, totals },
        build: (builder) => buildStep(builder, kernel, step),
      });
    };
    if (blocks === 1) return add("whole");
    add("totals");
    addLevel(blocks, totals);
    add("carry");
  };
  addLevel(fullLength);
  return recipe.finish();
}
