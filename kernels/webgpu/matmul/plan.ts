import type { GpuCapabilities } from "../../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile, Rated } from "../profiles.ts";
import { matrixUnitOf } from "../subgroup-matrix.ts";
import { roundUp } from "../template.ts";
import { type Tile, threadsOf } from "../tile.ts";
import { type MatrixTile, matrixTileBytes, subgroupsOf } from "./matrix-tiles.ts";
import type { Factor, Problem } from "./problem.ts";
import { registerTileBytes } from "./register-tiles.ts";

export interface TileChoice {
  readonly tile: Tile | MatrixTile;
  readonly threads: number;
  /** How many workgroups share the depth of one tile. */
  readonly splits: number;
  /** An estimate, in the time that one unit takes for one multiply-add at a rate of 1. */
  readonly cost: number;
}

const SPLITS = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 44, 64, 88, 128, 256];
const LEAST_SHARE = 64;
const MOST_PARTIAL_SUMS = 2 ** 24;
/**
 * With few rows, as in inference, the weights come from memory and not from the cache, which the fitted timings do not show.
 * Many small tiles hide that wait better than a few large ones.
 */
const COLD = { rows: 256, columns: 4096, tileRows: 64 };

export const tileCount = ({ batch, rows, columns }: Problem, tile: Pick<Tile, "rows" | "columns">): number =>
  batch * Math.ceil(rows / tile.rows) * Math.ceil(columns / tile.columns);

export const shareOf = (problem: Problem, { tile, splits }: Pick<TileChoice, "tile" | "splits">): number =>
  roundUp(Math.ceil(problem.depth / splits), tile.depth);

export const partialSumCount = ({ batch, rows, columns }: Problem, splits: number): number =>
  splits * batch * rows * roundUp(columns, 4);

/** Each product in a shader has its own copy of the unrolled multiply-adds. A driver takes half a second for this many. */
const MOST_UNROLLED = 2048;

export const buildsSoon = (tile: TileChoice["tile"], products: number): boolean =>
  "subgroupRows" in tile || products * tile.threadRows * tile.threadColumns * tile.depth <= MOST_UNROLLED;

/** Operands that are read one element at a time, such as a convolution's windows. */
const isGathered = ({ run, adjacent, half }: Factor): boolean => run === 1 && !(adjacent && half);

/**
 * Whether threads round an operand as they read it, which the fitted timings lack too. With few rows, small and shallow
 * register tiles then run ViT 11% faster on an H100. That was timed only with weights of over 512 a side.
 */
const roundsWideWeights = ({ loop, form, batch, columns, depth }: Problem): boolean =>
  Math.min(columns, batch * depth) > 512 && [form.left, form.right].some(({ ref }) => loop.body[ref].op === "narrow");

/** The terms and their weights are fitted to some 1,300 timings of 170 shapes on an H100. */
function costOf(
  problems: readonly Problem[],
  profile: Profile,
  plan: Omit<TileChoice, "cost">,
  rated: Rated<unknown>,
): number {
  const { tile, threads, splits } = plan;
  const { storeCost, latency } = profile;
  const [problem] = problems;
  const total = (count: (each: Problem) => number): number => problems.reduce((sum, each) => sum + count(each), 0);
  const { left, right } = problem.form;
  const { rate, resident } = rated;
  const [area, share] = [tile.rows * tile.columns, shareOf(problem, plan)];
  const gathered = (isGathered(left) ? tile.rows : 0) + (isGathered(right) ? tile.columns : 0);
  const work = area * (share / rate + storeCost) + 0.8 * share * gathered * storeCost;
  // A workgroup also waits: for each element that a thread moves, and at each slab.
  const moved = share * (tile.rows + tile.columns + 3.2 * gathered) + 4.6 * area;
  const waiting = (moved / threads + (40 * share) / tile.depth) * latency;
  const wave = (workgroups: number): number => (workgroups > 0 ? Math.hypot(workgroups * work, waiting) : 0);
  const load = (total((each) => tileCount(each, tile)) * splits) / profile.units;
  const [waves, rest] = [Math.floor(load / resident), load % resident];
  // Those left over go to the units that finish first, and so are not spread evenly.
  const last = waves > 0 && rest > 0 ? Math.min(resident, rest + 0.76) : Math.ceil(rest);
  const partials = total((each) => partialSumCount(each, splits));
  const summing = profile.dispatchCost + (0.26 * partials * storeCost) / profile.units;
  return waves * wave(resident) + wave(last) + (splits > 1 ? summing : 0);
}

/** The ways in which the device can run products of one depth in one dispatch, the most promising first. */
export function plansFor(problems: readonly Problem[], capabilities: GpuCapabilities, profile: Profile): TileChoice[] {
  const [problem] = problems;
  const factors = problems.flatMap(({ form }) => [form.left, form.right]);
  const unit = factors.every(({ half }) => half) ? matrixUnitOf(capabilities) : undefined;
  const isPlain = problem.form.depthAxes.length === 1 && !factors.some(isGathered);
  const isCold = isPlain && problem.rows <= COLD.rows && problem.columns < COLD.columns;
  const small = profile.matrixMatmul.filter(({ tile }) => tile.rows <= COLD.tileRows);
  const matrixTiles = isCold && small.length > 0 ? small : profile.matrixMatmul;
  const shallow = profile.matmul.filter(({ tile }) => tile.rows <= COLD.tileRows && tile.depth < 32);
  const registerTiles = isCold && roundsWideWeights(problem) && shallow.length > 0 ? shallow : profile.matmul;
  const choices: (Rated<TileChoice["tile"]> & { threads: number; bytes: number })[] = [
    ...registerTiles.map((rated) => ({
      ...rated,
      threads: threadsOf(rated.tile),
      bytes: Math.max(...problems.map(({ form }) => registerTileBytes(form, rated.tile))),
    })),
    ...(unit ? matrixTiles : []).map((rated) => ({
      ...rated,
      threads: subgroupsOf(rated.tile) * unit!.subgroupSize,
      bytes: Math.max(...problems.map(({ form }) => matrixTileBytes(form, rated.tile, unit!))),
    })),
  ];
  const plans: TileChoice[] = [];
  for (const rated of choices) {
    const { tile, threads, bytes } = rated;
    if (rated.needs && !factors.every((factor) => isGathered(factor) === (rated.needs === "elements"))) continue;
    if (rated.isForOne && (problems.length > 1 || factors.some(({ half }) => half))) continue;
    if (threads > capabilities.maxThreads || bytes > capabilities.maxWorkgroupBytes) continue;
    for (const splits of SPLITS) {
      const share = shareOf(problem, { tile, splits });
      const partials = problems.reduce((count, each) => count + partialSumCount(each, splits), 0);
      if (splits > 1 && (share < LEAST_SHARE || partials > MOST_PARTIAL_SUMS)) break;
      // Rounding the share up must leave the last workgroup something to do.
      if ((splits - 1) * share >= problem.depth) continue;
      plans.push({ tile, threads, splits, cost: costOf(problems, profile, { tile, threads, splits }, rated) });
    }
  }
  return plans.sort((a, b) => a.cost - b.cost);
}
