/** What a DTensor has in the place of elements. */
import { check, StateError } from "../../core/errors.ts";
import type { Geometry } from "../../core/geometry.ts";
import { checkAlive, isLeaf, release, requiresGrad } from "../../host/index.ts";
import { withModes } from "../tensor/blocks.ts";
import { Composite } from "../tensor/composite.ts";
import { Tensor } from "../tensor/index.ts";
import type { DTensor } from "./dtensor.ts";
import type { DeviceMesh } from "./mesh.ts";
import { collect, isPlanning, moved, spread, tidily } from "./redistribute.ts";
import type { Shards } from "./spec.ts";

export abstract class Sharded extends Composite {
  /** The whole that was last made of the shards' gradients. */
  grad: DTensor | null = null;

  constructor(
    readonly shards: Shards,
    readonly mesh: DeviceMesh,
    /** Why a write to it would be lost, if it would. */
    readonly readOnly?: string,
  ) {
    super(shards.locals, "a DTensor does not allow: use its full_tensor() or to_local()");
  }

  /** Makes another DTensor. */
  abstract wrap(shards: Shards, mesh: DeviceMesh, geometry?: Geometry, readOnly?: string): DTensor;

  plain(tensor: Tensor): Tensor {
    return withModes({ grad: false }, () => collect(shardsOf(tensor as DTensor), "a read"));
  }

  override release(): void {
    super.release();
    if (this.grad) release(this.grad);
  }
}

export const isDTensor = (value: unknown): value is DTensor =>
  value instanceof Tensor && value.storage.provider instanceof Sharded;
export const shardedOf = (tensor: Tensor): Sharded => tensor.storage.provider as Sharded;

/** Copies what autograd knows of the shards to the whole, for code that looks at its fields. */
export function followLocals(tensor: DTensor): void {
  const { locals } = tensor.shards;
  Object.assign(tensor, { needsGrad: locals.some(requiresGrad), interior: !locals.every(isLeaf) });
}

export function shardsOf(tensor: DTensor): Shards {
  checkAlive(tensor);
  const { shards } = tensor;
  if (isPlanning()) return { ...shards, locals: shards.locals.slice(0, 1) };
  if (shards.locals.length === shards.mesh.size()) return shards;
  throw new StateError("this DTensor was made inside torch.distributed.plan, and has a shape but no elements");
}

/** The shards of a DTensor on `mesh`, or a plain tensor as replicated. */
export function shardsOn(mesh: DeviceMesh, tensor: Tensor, caller: string, copies = false): Shards {
  if (!isDTensor(tensor)) return spread(tensor, mesh.root, copies);
  check(
    tensor.device_mesh.key === mesh.key,
    () =>
      `${caller}: expected tensors on one mesh, but found ${mesh.root.toString()} and ${tensor.device_mesh.root.toString()}`,
  );
  return shardsOf(tensor);
}

/** The smallest submesh that covers them all. */
export function coveringMesh(meshes: readonly DeviceMesh[]): DeviceMesh {
  const { root } = meshes[0];
  return root.along(root.dims.filter((dim) => meshes.some(({ dims }) => dims.includes(dim))));
}

/** Fresh shards of `source`'s values with no history, laid out as `like` is. */
export function laidOutLike(source: Tensor, like: Pick<Shards, "mesh" | "placements">, cause: string): Shards {
  const copy = (): Shards => {
    const isForeign = isDTensor(source) && source.device_mesh.key !== like.mesh.key;
    const start = shardsOn(like.mesh, isForeign ? collect(shardsOf(source), "full_tensor") : source, cause);
    const result = moved(start, like.placements, cause);
    return result.locals[0] === start.locals[0] ? { ...result, locals: result.locals.map((x) => x.clone()) } : result;
  };
  return withModes({ grad: false }, () => tidily(copy));
}
