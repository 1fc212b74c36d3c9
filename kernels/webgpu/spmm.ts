import { combine, identityOf } from "../../engine/backend/codegen/gpu/operations.ts";
import { type KernelOfKind, SPMM_CHUNK } from "../../engine/ir/kernel.ts";
import type { Expr } from "../../engine/ir/thread.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities, Recipe } from "../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "./profiles.ts";
import { ALIGNED, range, RecipeBuilder, type TemplateBuilder } from "./template.ts";

type SpmmKernel = KernelOfKind<"spmm">;

/** Entries whose loads are in flight together. Each is a chain of two trips to memory. */
const UNROLL = 4;

/** A thread takes `lanes` features of one row, and its neighbours the next ones, so that loads coalesce. */
function buildRows(builder: TemplateBuilder, kernel: SpmmKernel, lanes: 1 | 4): void {
  const { combiner, partials } = kernel;
  const [rows, groups] = [builder.extent(kernel.output.sizes[0]), builder.parameter("groups")];
  const position = builder.let("position", e.add(e.mul(builder.linearGroup, builder.threads), builder.thread));
  builder.if(e.ge(position, e.mul(rows, groups)), () => builder.jump("return"));
  const [row, group] = builder.unravel(position, [rows, groups]);
  const feature = lanes === 1 ? group : e.ramp(builder.let("feature", e.mul(group, 4), ALIGNED));
  const [start, end] = [kernel.starts, kernel.ends].map((operand) => builder.let("edge", builder.read(operand, [row])));
  const identity = identityOf(combiner, "f32");
  const total = builder.var("total", lanes === 1 ? identity : e.splat(identity));

  const gatherIn = (from: Expr, to: Expr, termAt: (position: Expr) => Expr): void => {
    const [first, last] = [builder.let("first", from), builder.let("last", to)];
    const whole = builder.let("whole", e.sub(last, e.rem(e.max(e.sub(last, first), 0), UNROLL)));
    const add = (term: Expr): void => builder.assign(total, combine(combiner, total, term));
    builder.for("next", first, whole, UNROLL, (next) =>
      range(UNROLL)
        .map((step) => builder.let("term", termAt(e.add(next, step))))
        .forEach(add),
    );
    builder.for("next", e.max(whole, first), last, 1, (next) => add(builder.let("term", termAt(next))));
  };
  const product = (entry: Expr): Expr => {
    const column = builder.let("column", builder.read(kernel.columns, [entry]));
    return e.mul(builder.read(kernel.values, [entry]), builder.read(kernel.dense, [column, feature]));
  };

  if (partials) {
    const firstChunk = builder.let("first_chunk", e.ceilDiv(start, SPMM_CHUNK));
    const lastChunk = builder.let("last_chunk", e.max(e.div(end, SPMM_CHUNK), firstChunk));
    gatherIn(start, e.min(e.mul(firstChunk, SPMM_CHUNK), end), product);
    gatherIn(firstChunk, lastChunk, (chunk) => builder.read(partials, [chunk, feature]));
    gatherIn(e.mul(lastChunk, SPMM_CHUNK), end, product);
  } else gatherIn(start, end, product);
  builder.write(kernel.output, [row, feature], e.select(e.lt(start, end), total, 0));
}

export function spmmRecipe(
  kernel: SpmmKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  profile: Profile,
): Recipe {
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  const [rows, width] = recipe.shapeOf(kernel.output);
  const lanes = width % 4 === 0 ? 4 : 1;
  // A workgroup lasts as long as its longest row, so it is kept small.
  const threads = Math.min(profile.threads, 64);
  recipe.add({
    label: "spmm",
    variant: lanes,
    threads,
    workgroups: Math.ceil((rows * width) / lanes / threads),
    parameters: { groups: width / lanes },
    build: (builder) => buildRows(builder, kernel, lanes),
  });
  return recipe.finish();
}
