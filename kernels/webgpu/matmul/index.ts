import { resolveExtent } from "../../../engine/ir/kernel.ts";
import type { Loop } from "../../../engine/ir/loop.ts";
import { separateSums } from "../../../engine/ir/operand-reductions.ts";
import type { GpuCapabilities, Recipe } from "../../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "../profiles.ts";
import { matrixUnitOf } from "../subgroup-matrix.ts";
import { joinStages, RecipeBuilder, type Stage } from "../template.ts";
import { type Main, withFinishers } from "./finishers.ts";
import { packedDotStage, suitsPackedDot } from "./int8.ts";
import { buildMatrixTiles } from "./matrix-tiles.ts";
import { sharersOf, totalledSide } from "./operand-total.ts";
import { buildsSoon, type TileChoice, plansFor, shareOf, tileCount } from "./plan.ts";
import { type MatmulKernel, type Problem, problemsOf } from "./problem.ts";
import { Product } from "./product.ts";
import { buildRegisterTiles } from "./register-tiles.ts";
import { type ThinPlan, buildThin, isThin, thinPlanFor } from "./thin.ts";

const LONGEST_SIDE = 7;

/** The loop, with the extents of some axes as constants. Each is then part of the shader's identity. */
const withFixedAxes = (
  loop: Loop,
  sizes: readonly number[],
  isFixed: (position: number, extent: number) => boolean,
): Loop => ({
  ...loop,
  axes: loop.axes.map((axis, position) => {
    const extent = resolveExtent(axis.extent, sizes);
    return isFixed(position, extent) ? { ...axis, extent } : axis;
  }),
});

function tiledMain(problem: Problem, plan: TileChoice, sizes: readonly number[], capabilities: GpuCapabilities): Main {
  const { form } = problem;
  const { tile, threads, splits } = plan;
  const sharers = totalledSide(form) < 0 ? 0 : sharersOf(problem, tile);
  const slicing = {
    split: splits > 1,
    ragged: problem.depth % tile.depth !== 0,
    rowsFirst: problem.columns > 8 * problem.rows,
    sharers,
  };
  const unit = matrixUnitOf(capabilities);
  const factors = [form.left, form.right];
  const hasChannels = factors.every(({ run }) => run === 8) && factors.some(({ direction }) => direction === "depth");
  // Each slab divides by the sides of a filter, and by channels that come after them. A constant divisor is far cheaper.
  const isSide = (position: number, extent: number): boolean =>
    form.depthAxes.indexOf(position) > 0 && (extent <= LONGEST_SIDE || hasChannels);
  const loop = withFixedAxes(separateSums(problem.loop)[0], sizes, isSide);
  const named = new Set(loop.body.flatMap((access) => ("buffer" in access ? [access.buffer] : [])));
  // Two views of the operands come on top of the partial sums and the error record.
  const spareBindings = named.size + 4 <= capabilities.maxStorageBuffers;
  const stage: Stage = {
    label: `matmul ${tile.rows}×${tile.columns}${"subgroupRows" in tile ? " on subgroup matrices" : ""}`,
    variant: [form, tile, slicing, unit, spareBindings, loop.axes],
    threads,
    workgroups: tileCount(problem, tile) * splits,
    parameters: { share: shareOf(problem, plan) },
    build(builder) {
      // With 64 sums a thread, loads that start early cost a shallow product 12% on an H100.
      const loadsAhead = "subgroupRows" in tile || tile.threadRows * tile.threadColumns < 64;
      const product = new Product(builder, loop, form, loadsAhead);
      if ("subgroupRows" in tile) buildMatrixTiles(product, { tile, unit: unit!, spareBindings }, slicing);
      else buildRegisterTiles(product, tile, slicing);
    },
  };
  const steps = "subgroupRows" in tile ? tile.subgroupRows / unit!.side : tile.threadRows;
  return { problem, stage, splits, sharers, block: { ...tile, steps } };
}

function thinMain(problem: Problem, plan: ThinPlan, sizes: readonly number[]): Main {
  const { block, threads, splits, share, lanes } = plan;
  const { form } = problem;
  const isFixed = (position: number): boolean =>
    block.fixedAxes.includes(position) || (hasNorm(form) && problem.loop.axes[position].role === "reduce");
  const loop = withFixedAxes(problem.loop, sizes, isFixed);
  const stage: Stage = {
    label: "thin matmul",
    variant: [form, block, lanes, loop.axes, splits > 1],
    threads,
    workgroups: Math.ceil((tileCount(problem, block) * lanes) / threads) * splits,
    parameters: { share },
    build: (builder) => buildThin(new Product(builder, loop, form), plan),
  };
  return { problem, stage, splits };
}

const hasNorm = ({ left, right }: Problem["form"]): boolean => (left.reduction ?? right.reduction)?.use === "norm";

/** Only products of one family share a dispatch. */
export function familyOf(kernel: MatmulKernel, problem: Problem, capabilities: GpuCapabilities): string {
  if (isThin(problem)) return problem.form.int64 ? "thin int64" : "thin";
  if (suitsPackedDot(kernel, problem, capabilities)) return "packed";
  return problem.form.left.half && problem.form.right.half ? "tiles of halves" : "tiles";
}

/** See `Target`. */
export function sharesOfDepth(
  kernel: MatmulKernel,
  sizes: readonly number[],
  counts: readonly number[],
  capabilities: GpuCapabilities,
  profile: Profile,
): number {
  const [problem] = problemsOf(kernel, sizes);
  if (!familyOf(kernel, problem, capabilities).startsWith("tiles")) return 1;
  const plans = plansFor([problem], capabilities, profile);
  const split = plans.find(({ splits }) => splits > 1 && counts.includes(splits));
  return split && split.cost - profile.dispatchCost < plans[0].cost ? split.splits : 1;
}

/** `chosen` takes the place of the tile that the profile's tables give. */
export function matmulRecipe(
  kernel: MatmulKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  profile: Profile,
  chosen?: TileChoice,
): Recipe {
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  const bestFor = (problems: readonly Problem[]): TileChoice => plansFor(problems, capabilities, profile)[0];
  const rounds: Stage[][] = [[], []];

  /** Undefined where the products are better apart. */
  const mainsOf = (problems: readonly Problem[]): Main[] | undefined => {
    const [family, ...others] = problems.map((problem) => familyOf(kernel, problem, capabilities));
    if (others.some((other) => other !== family)) return undefined;
    if (family.startsWith("thin"))
      return problems.map((each) => thinMain(each, thinPlanFor(each, profile, problems), sizes));
    if (family === "packed")
      return others.length > 0
        ? undefined
        : [{ problem: problems[0], ...packedDotStage(problems[0], capabilities, profile) }];
    const plan = chosen ?? bestFor(problems);
    const costApart = (): number =>
      problems.reduce((cost, each) => cost + bestFor([each]).cost, others.length * profile.dispatchCost);
    const pays = others.length === 0 || chosen || (buildsSoon(plan.tile, problems.length) && plan.cost <= costApart());
    return pays ? problems.map((problem) => tiledMain(problem, plan, sizes, capabilities)) : undefined;
  };
  const add = (problems: readonly Problem[]): void => {
    const mains = mainsOf(problems);
    const fits = (all: Main[]): boolean =>
      recipe.fits(joinStages(all.map((main) => withFinishers(main, () => 0, profile)[0][0])));
    if (!mains || (mains.length > 1 && !fits(mains))) {
      const half = Math.ceil(problems.length / 2);
      return [problems.slice(0, half), problems.slice(half)].forEach(add);
    }
    const stages = mains.map((main) => withFinishers(main, (words) => recipe.temporary(words), profile));
    recipe.add(joinStages(stages.flatMap(([first]) => first)));
    rounds.forEach((finishers, round) => finishers.push(...stages.flatMap((own) => own[round + 1])));
  };
  add(problemsOf(kernel, sizes));
  for (const finishers of rounds)
    while (finishers.length > 0) {
      let count = 1;
      while (count < finishers.length && recipe.fits(joinStages(finishers.slice(0, count + 1)))) count++;
      recipe.add(joinStages(finishers.splice(0, count)));
    }
  return recipe.finish();
}
