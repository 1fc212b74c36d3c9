import { resolveExtent } from "../../../engine/ir/kernel.ts";
import type { GpuCapabilities, Recipe } from "../../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "../profiles.ts";
import { matrixUnitOf } from "../subgroup-matrix.ts";
import { RecipeBuilder, type Stage } from "../template.ts";
import { packedDotStage, suitsPackedDot } from "./int8.ts";
import { buildMatrixTiles } from "./matrix-tiles.ts";
import { type TileChoice, partialSumCount, plansFor, shareOf, tileCount } from "./plan.ts";
import { type MatmulKernel, type Problem, problemOf } from "./problem.ts";
import { Product, buildSplitSum } from "./product.ts";
import { buildRegisterTiles } from "./register-tiles.ts";
import { type ThinPlan, buildThin, isThin, thinPlanFor } from "./thin.ts";

const SUM_THREADS = 64;

/** `stage` makes the product's own dispatch. If that is split, the sum of its parts follows it. */
function addProduct(recipe: RecipeBuilder, kernel: MatmulKernel, problem: Problem, splits: number, stage: Stage): void {
  if (splits === 1) return recipe.add(stage);
  const scratch = { partial_sums: recipe.temporary(partialSumCount(problem, splits) * (problem.form.int64 ? 2 : 1)) };
  recipe.add({ ...stage, parameters: { ...stage.parameters, splits }, scratch });
  recipe.add({
    label: "matmul: sum of splits",
    variant: problem.form,
    threads: SUM_THREADS,
    workgroups: Math.ceil(partialSumCount(problem, 1) / 4 / SUM_THREADS),
    parameters: { splits },
    scratch,
    build: (builder) => buildSplitSum(new Product(builder, kernel.loop, problem.form)),
  });
}

export function addPlan(recipe: RecipeBuilder, kernel: MatmulKernel, problem: Problem, plan: TileChoice): void {
  const { capabilities } = recipe;
  const { form } = problem;
  const { tile, threads, splits } = plan;
  const slicing = {
    split: splits > 1,
    ragged: problem.depth % tile.depth !== 0,
    rowsFirst: problem.columns > 8 * problem.rows,
  };
  const unit = matrixUnitOf(capabilities);
  // Two views of the operands come on top of the partial sums and the error record.
  const spareBindings = kernel.buffers.length + 4 <= capabilities.maxStorageBuffers;
  addProduct(recipe, kernel, problem, splits, {
    label: `matmul ${tile.rows}×${tile.columns}${"subgroupRows" in tile ? " on subgroup matrices" : ""}`,
    variant: [form, tile, slicing, unit, spareBindings],
    threads,
    workgroups: tileCount(problem, tile) * splits,
    parameters: { share: shareOf(problem, plan) },
    build(builder) {
      const product = new Product(builder, kernel.loop, form);
      if ("subgroupRows" in tile) buildMatrixTiles(product, { tile, unit: unit!, spareBindings }, slicing);
      else buildRegisterTiles(product, tile, slicing);
    },
  });
}

export function addThinPlan(recipe: RecipeBuilder, kernel: MatmulKernel, problem: Problem, plan: ThinPlan): void {
  const { block, threads, splits, share, lanes } = plan;
  const { form } = problem;
  const axes = kernel.loop.axes.map((axis, position) =>
    block.fixedAxes.includes(position) ? { ...axis, extent: resolveExtent(axis.extent, recipe.sizes) } : axis,
  );
  addProduct(recipe, kernel, problem, splits, {
    label: "thin matmul",
    variant: [form, block, lanes, axes, splits > 1],
    threads,
    workgroups: Math.ceil((tileCount(problem, block) * lanes) / threads) * splits,
    parameters: { share },
    build: (builder) => buildThin(new Product(builder, { ...kernel.loop, axes }, form), plan),
  });
}

export function matmulRecipe(
  kernel: MatmulKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  profile: Profile,
  plan?: TileChoice,
): Recipe {
  const problem = problemOf(kernel, sizes);
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  if (isThin(problem)) addThinPlan(recipe, kernel, problem, thinPlanFor(problem, profile));
  else if (suitsPackedDot(kernel, problem, capabilities))
    addProduct(recipe, kernel, problem, ...packedDotStage(kernel, problem, capabilities, profile));
  else addPlan(recipe, kernel, problem, plan ?? plansFor(problem, capabilities, profile)[0]);
  return recipe.finish();
}
