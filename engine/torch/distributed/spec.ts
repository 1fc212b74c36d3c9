/** Which elements of a tensor each rank holds. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { describeValue, type Tensor } from "../tensor/index.ts";
import type { DeviceMesh } from "./mesh.ts";
import { Partial, Placement, REPLICATE, Shard } from "./placement.ts";

export interface Spec {
  /** A root. */
  readonly mesh: DeviceMesh;
  /** One for each of its dimensions. */
  readonly placements: readonly Placement[];
  readonly shape: readonly number[];
}

export interface Shards extends Spec {
  /** One for each position in the mesh. The planner follows only the first, whose shards are the largest. */
  readonly locals: readonly Tensor[];
}

export interface Cut {
  readonly meshDim: number;
  readonly shard: Shard;
}

/** The cuts of one tensor dimension, or of all, in the order in which they are made. */
export function cutsOf(placements: readonly Placement[], dim?: number): Cut[] {
  const cuts = placements.flatMap((shard, meshDim) =>
    shard.is_shard(dim) ? [{ meshDim, shard: shard as Shard }] : [],
  );
  return cuts.sort((a, b) => Number(a.shard.late) - Number(b.shard.late));
}

/** The run that part `index` gets of `size` positions. */
export function chunkOf(size: number, parts: number, index: number): { start: number; length: number } {
  const step = Math.ceil(size / parts);
  const start = Math.min(size, step * index);
  return { start, length: Math.min(size - start, step) };
}

export function localShape({ mesh, placements, shape }: Spec, position: number): number[] {
  const sizes = [...shape];
  for (const { meshDim, shard } of cutsOf(placements)) {
    const { dim, split_factor: blocks } = shard;
    sizes[dim] = blocks * chunkOf(sizes[dim] / blocks, mesh.shape[meshDim], mesh.coordinate(position, meshDim)).length;
  }
  return sizes;
}

/** The positions along `dim` that a rank holds, as runs of `[start, length]`. */
export function localRuns({ mesh, placements, shape }: Spec, position: number, dim: number): [number, number][] {
  let runs: [number, number][] = [[0, shape[dim]]];
  for (const { meshDim, shard } of cutsOf(placements, dim)) {
    const block = runs.reduce((sum, [, length]) => sum + length, 0) / shard.split_factor;
    const { start, length } = chunkOf(block, mesh.shape[meshDim], mesh.coordinate(position, meshDim));
    const before = runs;
    runs = range(shard.split_factor).flatMap((index) => {
      let skip = index * block + start;
      return before.flatMap(([first, count]): [number, number][] => {
        const [from, to] = [Math.max(skip, 0), Math.min(skip + length, count)];
        skip -= count;
        return to > from ? [[first + from, to - from]] : [];
      });
    });
  }
  return runs;
}

/** Checks a user's placements on `mesh`, and gives those for all of its root: `others` along the rest. */
export function placeOnRoot(
  caller: string,
  mesh: DeviceMesh,
  given: readonly Placement[],
  ndim: number,
  others: readonly Placement[] = mesh.root.dims.map(() => REPLICATE),
): Placement[] {
  check(
    Array.isArray(given) && given.length === mesh.ndim && given.every((placement) => placement instanceof Placement),
    () =>
      `${caller}: ${mesh.toString()} needs an array of ${mesh.ndim} placements, such as new Shard(0), but got ${describeValue(given)}`,
  );
  const placements = others.map((other, meshDim) => {
    const placement: Placement = given[mesh.dims.indexOf(meshDim)] ?? other;
    if (!(placement instanceof Shard)) return placement;
    check(
      -ndim <= placement.dim && placement.dim < ndim,
      () => `${caller}: ${placement.toString()} does not fit a tensor of ${ndim} dimensions`,
    );
    return placement.dim < 0 ? placement.on(placement.dim + ndim) : placement;
  });
  const reductions = new Set(placements.flatMap((each) => (each instanceof Partial ? [each.reduce_op] : [])));
  check(
    reductions.size < 2 || !(reductions.has("max") || reductions.has("min")),
    () => `${caller}: the pending reductions ${[...reductions].join(" and ")} do not commute`,
  );
  return placements;
}
