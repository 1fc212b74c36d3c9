import type { GpuCapabilities } from "../../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile, Rated } from "../profiles.ts";
import { matrixUnitOf } from "../subgroup-matrix.ts";
import { roundUp } from "../template.ts";
import { type Tile, threadsOf } from "../tile.ts";
import { type MatrixTile, matrixTileBytes, subgroupsOf } from "./matrix-tiles.ts";
import type { Problem } from "./problem.ts";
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

export const tileCount = ({ batch, rows, columns }: Problem, tile: Pick<Tile, "rows" | "columns">): number =>
  batch * Math.ceil(rows / tile.rows) * Math.ceil(columns / tile.columns);

export const shareOf = (problem: Problem, { tile, splits }: Pick<TileChoice, "tile" | "splits">): number =>
  roundUp(Math.ceil(problem.depth / splits), tile.depth);

export const partialSumCount = ({ batch, rows, columns }: Problem, splits: number): number =>
  splits * batch * rows * roundUp(columns, 4);

/** The terms and their weights are fitted to timings of some fifty shapes on an H100. */
function costOf(
  problem: Problem,
  profile: Profile,
  { tile, threads, splits }: Omit<TileChoice, "cost">,
  rate: number,
): number {
  const { storeCost, latency } = profile;
  const { left, right } = problem.form;
  const rounds = Math.ceil((tileCount(problem, tile) * splits) / profile.units);
  const [area, share] = [tile.rows * tile.columns, shareOf(problem, { tile, splits })];
  // Operands that are read one element at a time, such as a convolution's windows.
  const gathered = (left.run === 1 ? tile.rows : 0) + (right.run === 1 ? tile.columns : 0);
  const work = rounds * (area * (share / rate + storeCost) + 0.6 * share * gathered * storeCost);
  // With too few workgroups to fill the device, what counts is how much each thread does in sequence.
  const serial = ((share * (tile.rows + tile.columns + 4 * gathered) + 2 * area) * latency) / threads;
  const summing = profile.dispatchCost + (0.25 * partialSumCount(problem, splits) * storeCost) / profile.units;
  return Math.hypot(work, serial) + (splits > 1 ? summing : 0);
}

/** The ways in which the device can run a product, the most promising first. */
export function plansFor(problem: Problem, capabilities: GpuCapabilities, profile: Profile): TileChoice[] {
  const { form } = problem;
  const unit = form.left.half && form.right.half ? matrixUnitOf(capabilities) : undefined;
  const choices: (Rated<TileChoice["tile"]> & { threads: number; bytes: number })[] = [
    ...profile.matmul.map((rated) => ({
      ...rated,
      threads: threadsOf(rated.tile),
      bytes: registerTileBytes(form, rated.tile),
    })),
    ...(unit ? profile.matrixMatmul : []).map((rated) => ({
      ...rated,
      threads: subgroupsOf(rated.tile) * unit!.subgroupSize,
      bytes: matrixTileBytes(form, rated.tile, unit!),
    })),
  ];
  const plans: TileChoice[] = [];
  for (const { tile, rate, threads, bytes, leastDepth = 0 } of choices) {
    if (threads > capabilities.maxThreads || bytes > capabilities.maxWorkgroupBytes) continue;
    for (const splits of SPLITS) {
      const share = shareOf(problem, { tile, splits });
      if (share < leastDepth) break;
      if (splits > 1 && (share < LEAST_SHARE || partialSumCount(problem, splits) > MOST_PARTIAL_SUMS)) break;
      // Rounding the share up must leave the last workgroup something to do.
      if ((splits - 1) * share >= problem.depth) continue;
      plans.push({ tile, threads, splits, cost: costOf(problem, profile, { tile, threads, splits }, rate) });
    }
  }
  return plans.sort((a, b) => a.cost - b.cost);
}
