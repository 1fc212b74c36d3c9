import type { GpuCapabilities, Recipe } from "../../../engine/runtime/webgpu/shader.ts";
import type { Profile } from "../profiles.ts";
import { matrixUnitOf } from "../subgroup-matrix.ts";
import { RecipeBuilder } from "../template.ts";
import { buildMatrixTiles } from "./matrix-tiles.ts";
import { type Plan, partialSumCount, plansFor, shareOf, tileCount } from "./plan.ts";
import { type MatmulKernel, type Problem, problemOf } from "./problem.ts";
import { Product, buildSplitSum } from "./product.ts";
import { buildRegisterTiles } from "./register-tiles.ts";

const SUM_THREADS = 64;

export function addPlan(recipe: RecipeBuilder, kernel: MatmulKernel, problem: Problem, plan: Plan): void {
  const { capabilities } = recipe;
  const { form } = problem;
  const { tile, threads, splits } = plan;
  const slicing = { split: splits > 1, ragged: problem.depth % tile.depth !== 0 };
  const scratch = slicing.split ? { partial_sums: recipe.temporary(partialSumCount(problem, splits)) } : undefined;
  const unit = matrixUnitOf(capabilities);
  // Two views of the operands come on top of the partial sums and the error record.
  const spareBindings = kernel.buffers.length + 4 <= capabilities.maxStorageBuffers;
  recipe.add({
    label: `matmul ${tile.rows}×${tile.columns}${"subgroupRows" in tile ? " on subgroup matrices" : ""}`,
    variant: [form, tile, slicing, unit, spareBindings],
    threads,
    workgroups: tileCount(problem, tile) * splits,
    parameters: { splits, share: shareOf(problem, plan) },
    scratch,
    build(builder) {
      const product = new Product(builder, kernel.loop, form);
      if ("subgroupRows" in tile) buildMatrixTiles(product, { tile, unit: unit!, spareBindings }, slicing);
      else buildRegisterTiles(product, tile, slicing);
    },
  });
  if (!slicing.split) return;
  recipe.add({
    label: "matmul: sum of splits",
    variant: form,
    threads: SUM_THREADS,
    workgroups: Math.ceil(partialSumCount(problem, 1) / 4 / SUM_THREADS),
    parameters: { splits },
    scratch,
    build: (builder) => buildSplitSum(new Product(builder, kernel.loop, form)),
  });
}

export function matmulRecipe(
  kernel: MatmulKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  profile: Profile,
): Recipe {
  const problem = problemOf(kernel, sizes);
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  addPlan(recipe, kernel, problem, plansFor(problem, capabilities, profile)[0]);
  return recipe.finish();
}
