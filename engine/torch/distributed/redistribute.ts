/** Takes shards from one set of placements to another, a mesh dimension at a time. */
import { check } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { range } from "../../core/layout.ts";
import { aliasOf, blankTensor, modes, requiresGrad, setHistory } from "../../host/index.ts";
import type { CollectiveKind } from "../../protocol/sharding-plan.ts";
import { temporaries, type Tensor } from "../tensor/index.ts";
import { announcer, onBackward, type Traffic } from "./log.ts";
import { type DeviceMesh, product } from "./mesh.ts";
import { Fanned, gradientPlacement, Partial, type Placement, REPLICATE, Shard } from "./placement.ts";
import { cutsOf, localShape, type Shards } from "./spec.ts";
import { transfer } from "./transfer.ts";

/** Whether only shapes are followed, and so only the first rank. */
export const isPlanning = (): boolean => modes().capture?.shapesOnly === true;
export const positionsOf = (mesh: DeviceMesh): number[] => range(isPlanning() ? 1 : mesh.size());
export const isTracked = (locals: readonly Tensor[]): boolean => modes().grad && locals.some(requiresGrad);

/** Frees the temporaries of `body` at once, unless a compiled function may need them again. */
export const tidily = <T>(body: () => T): T => (modes().capture ? body() : temporaries(body));

/** Collects the traffic of one or more redistributions, which count as one collective of each kind. */
export class Bucket {
  readonly forward: Traffic[] = [];
  readonly backward: Traffic[] = [];
  private readonly results: Tensor[] = [];

  constructor(
    private readonly cause: string,
    private readonly implicit = false,
  ) {}

  add(before: Shards, after: Shards, meshDim: number): void {
    const [from, to] = [before, after].map(({ placements }) => placements[meshDim]);
    const { mesh, locals } = before;
    const whole = { ...before, placements: before.placements.with(meshDim, REPLICATE) };
    const bytes = product(localShape(whole, 0)) * locals[0].element_size();
    const [mesh_dim, ranks] = [mesh.nameOf(meshDim), mesh.shape[meshDim]];
    const note = (list: Traffic[], kind: CollectiveKind | undefined): void => {
      if (!kind || ranks === 1) return;
      const at = list.findIndex((entry) => entry.kind === kind && entry.mesh_dim === mesh_dim);
      if (at < 0) list.push({ kind, mesh_dim, ranks, bytes, cause: this.cause, implicit: this.implicit });
      else list[at] = { ...list[at], bytes: list[at].bytes + bytes };
    };
    note(this.forward, collectiveBetween(from, to));
    if (!isTracked(locals)) return;
    note(this.backward, collectiveBetween(gradientPlacement(to), gradientPlacement(from)));
    this.results.push(...after.locals);
  }

  report(): void {
    announcer(this.forward, "forward")();
    if (this.backward.length > 0) onBackward(this.results, announcer(this.backward.toReversed(), "backward"));
  }
}

/** Undefined where each rank has all that it needs. */
function collectiveBetween(from: Placement, to: Placement): CollectiveKind | undefined {
  if (from.is_replicate() || to.is_partial()) return undefined;
  if (from.is_partial()) return to.is_shard() ? "reduce_scatter" : "all_reduce";
  return to.is_shard() ? "all_to_all" : "all_gather";
}

/** What the planner has in the place of a collective's result. A rank's own copy takes no more memory. */
function standIn(like: Tensor, shape: readonly number[], isSame: boolean): Tensor {
  const result = isSame ? aliasOf(like) : blankTensor(like.storage.device, like.dtype, denseGeometry(shape));
  if (isTracked([like])) setHistory(result, null);
  return result;
}

const isExtreme = (placement: Placement): boolean => placement.is_partial("max") || placement.is_partial("min");

function step(shards: Shards, meshDim: number, to: Placement, bucket: Bucket): Shards {
  const { mesh, placements } = shards;
  const [from, ranks] = [placements[meshDim], mesh.shape[meshDim]];
  const spec = { ...shards, placements: placements.with(meshDim, to) };
  if (from.is_replicate() && to.is_replicate() && !isTracked(shards.locals)) return spec;
  check(
    !(isExtreme(from) || isExtreme(to)) || !isTracked(shards.locals),
    "a pending max or min cannot be differentiated: detach it, or reduce the whole tensor",
  );
  const locals = [...shards.locals];
  if (isPlanning()) locals[0] = standIn(locals[0], localShape(spec, 0), from.is_replicate() && !to.is_shard());
  for (const group of isPlanning() ? [] : mesh.groups(meshDim)) {
    const given = group.map((at) => (from.is_partial("avg") ? locals[at].div(ranks) : locals[at]));
    for (const [rank, local] of transfer(given, ranks, from, to).entries())
      locals[group[rank]] = to.is_partial("avg") ? local.mul(ranks) : local;
  }
  const result = { ...spec, locals };
  bucket.add(shards, result, meshDim);
  return result;
}

const isSame = (a: Placement, b: Placement): boolean => a.equals(b) && a instanceof Fanned === b instanceof Fanned;

/** Where nothing has to move, the result has the same local tensors. */
export function redistribute(start: Shards, target: readonly Placement[], bucket: Bucket): Shards {
  let shards = start;
  const now = (meshDim: number): Placement => shards.placements[meshDim];
  const go = (meshDim: number, to: Placement): void => {
    if (!isSame(now(meshDim), to)) shards = step(shards, meshDim, to, bucket);
  };
  const { dims } = start.mesh;
  // The sum of these gradients is cheapest while the tensor is still cut.
  for (const meshDim of dims)
    if (now(meshDim).is_replicate() && target[meshDim] instanceof Fanned) go(meshDim, target[meshDim]);

  // Cuts of one dimension nest, so only those that both sides begin with can stay.
  for (const dim of range(start.shape.length)) {
    const [have, want] = [cutsOf(start.placements, dim), cutsOf(target, dim)];
    const differs = have.findIndex(
      ({ meshDim, shard }, at) => want[at]?.meshDim !== meshDim || !want[at].shard.equals(shard),
    );
    for (const { meshDim } of differs < 0 ? [] : have.slice(differs).reverse()) {
      const to = target[meshDim];
      const isAlone =
        to instanceof Shard && cutsOf(start.placements, to.dim).length === 0 && cutsOf(target, to.dim).length === 1;
      go(meshDim, isAlone || to.is_replicate() ? to : REPLICATE);
    }
  }
  for (const { meshDim, shard } of cutsOf(target)) go(meshDim, shard);
  // Every reduction that is due comes before any new one is opened.
  for (const meshDim of dims)
    if (now(meshDim) instanceof Partial && !now(meshDim).equals(target[meshDim]))
      go(meshDim, target[meshDim].is_partial() ? REPLICATE : target[meshDim]);
  for (const meshDim of dims) go(meshDim, target[meshDim]);
  return { ...shards, placements: target };
}

/** A redistribution that is reported on its own. */
export function moved(shards: Shards, target: readonly Placement[], cause: string, implicit = false): Shards {
  const bucket = new Bucket(cause, implicit);
  const result = redistribute(shards, target, bucket);
  bucket.report();
  return result;
}

/** The same, to the placements that `change` makes of the present ones. */
export const movedBy = (shards: Shards, change: (placement: Placement) => Placement, cause: string): Shards =>
  moved(shards, shards.placements.map(change), cause);

export const replicated = (mesh: DeviceMesh): Placement[] => mesh.dims.map(() => REPLICATE);

/** A plain tensor as one that every rank has. Unless `copies` is set, ranks that only read it share its memory. */
export function spread(tensor: Tensor, mesh: DeviceMesh, copies = false): Shards {
  const spec = { mesh, placements: replicated(mesh), shape: tensor.shape };
  if (isPlanning()) return { ...spec, locals: [copies ? standIn(tensor, tensor.shape, false) : tensor] };
  const shares = !copies && !isTracked([tensor]);
  return { ...spec, locals: shares ? mesh.ranks.map(() => tensor) : transfer([tensor], mesh.size(), null, REPLICATE) };
}

/** All of the elements, as a fresh plain tensor. */
export function collect(shards: Shards, cause: string, implicit = false): Tensor {
  return tidily(() => {
    const { locals, shape } = moved(shards, replicated(shards.mesh), cause, implicit);
    return isPlanning() ? standIn(locals[0], shape, false) : transfer(locals, locals.length, REPLICATE, null)[0];
  });
}
