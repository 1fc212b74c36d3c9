/** From plain tensors to DTensors. */
import { check } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { Parameter } from "../nn/parameter.ts";
import { describeValue } from "../../host/dispatch/bind.ts";
import { keywords, no_grad, Tensor } from "../tensor/index.ts";
import { Storage } from "../../host/tensor/storage.ts";
import { coveringMesh, DTensor, type FromLocalOptions, hold, laidOutLike, parameterPrototype } from "./dtensor.ts";
import { checkMesh, type DeviceMesh } from "./mesh.ts";
import { type Placement, REPLICATE } from "./placement.ts";
import { isPlanning, tidily } from "./redistribute.ts";
import { placeOnRoot } from "./spec.ts";

/** Deals out a module's parameter or buffer in place, so that ties and optimizers go on holding it. */
export function distributeInPlace(
  tensor: Tensor,
  mesh: DeviceMesh,
  placements: readonly Placement[],
  cause: string,
): void {
  const old = tensor instanceof DTensor ? tensor : undefined;
  check(
    !isPlanning() || !(old?.shards.locals[0] ?? tensor).storage.buffer,
    () => `${cause}: inside torch.distributed.plan, only a model that was also built there can be sharded`,
  );
  check(
    !old || old.device_mesh.key === mesh.key,
    () => `${cause}: a parameter already lies on ${old?.device_mesh.toString()}`,
  );
  const target = {
    mesh: mesh.root,
    placements: placeOnRoot(cause, mesh, placements, tensor.ndim, old?.shards.placements),
  };
  const { requires_grad, grad } = tensor;
  const shards = tidily(() =>
    laidOutLike(
      no_grad(() => tensor.to(mesh.device_type)),
      target,
      cause,
    ),
  );
  for (const local of old?.shards.locals ?? []) local.dispose();
  tensor.storage.release();
  const storage = new Storage(shards.locals[0].storage.device, tensor.dtype).retain();
  Object.assign(tensor, { storage, geometry: denseGeometry(tensor.shape), offset: 0, edge: null, origin: null });
  Object.setPrototypeOf(tensor, tensor instanceof Parameter ? parameterPrototype : DTensor.prototype);
  hold(tensor, shards, coveringMesh(old ? [mesh, old.device_mesh] : [mesh]));
  tensor.requires_grad = requires_grad;
  tensor.grad = grad?.to(mesh.device_type) ?? null;
}

/** A copy of `tensor`, dealt out over the mesh. It is a leaf. By default every rank gets all of it. */
export function distribute_tensor(
  tensor: Tensor,
  options: { device_mesh: DeviceMesh; placements?: readonly Placement[] },
): DTensor;
export function distribute_tensor(tensor: Tensor, device_mesh: DeviceMesh, placements?: readonly Placement[]): DTensor;
export function distribute_tensor(tensor: Tensor, ...rest: unknown[]): DTensor {
  const { device_mesh: mesh, placements } = keywords<FromLocalOptions>(
    "distribute_tensor",
    ["device_mesh", "placements"],
    rest,
  );
  check(tensor instanceof Tensor, () => `distribute_tensor: expected a tensor, but got ${describeValue(tensor)}`);
  checkMesh("distribute_tensor", mesh);
  const old = tensor instanceof DTensor && tensor.device_mesh.key === mesh.key ? tensor : undefined;
  const wanted = placeOnRoot(
    "distribute_tensor",
    mesh,
    placements ?? mesh.dims.map(() => REPLICATE),
    tensor.ndim,
    old?.shards.placements,
  );
  return tidily(() => {
    const shards = laidOutLike(
      no_grad(() => tensor.to(mesh.device_type)),
      { mesh: mesh.root, placements: wanted },
      "distribute_tensor",
    );
    return new DTensor(shards, coveringMesh(old ? [mesh, old.device_mesh] : [mesh])).requires_grad_(
      tensor.requires_grad,
    );
  });
}
