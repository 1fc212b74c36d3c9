/** From plain tensors to DTensors. */
import { check } from "../../core/errors.ts";
import { checkGiven, keywords, no_grad, Tensor } from "../tensor/index.ts";
import { DTensor, type FromLocalOptions, shardInPlace } from "./dtensor.ts";
import { checkMesh, type DeviceMesh } from "./mesh.ts";
import type { Placement } from "./placement.ts";
import { isPlanning, replicated, tidily } from "./redistribute.ts";
import { coveringMesh, laidOutLike } from "./sharded.ts";
import { placeOnRoot, type Shards } from "./spec.ts";

/** Fresh shards of `tensor`, and the mesh that they lie on. Along the rest of the root, a DTensor stays cut as it is. */
function dealOut(tensor: Tensor, mesh: DeviceMesh, given: readonly Placement[], cause: string): [Shards, DeviceMesh] {
  const old = tensor instanceof DTensor && tensor.device_mesh.key === mesh.key ? tensor : undefined;
  const placements = placeOnRoot(cause, mesh, given, tensor.ndim, old?.shards.placements);
  const source = no_grad(() => tensor.to(mesh.device_type));
  const shards = laidOutLike(source, { mesh: mesh.root, placements }, cause);
  return [shards, coveringMesh(old ? [mesh, old.device_mesh] : [mesh])];
}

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
  const { requires_grad, grad } = tensor;
  const [shards, covering] = tidily(() => dealOut(tensor, mesh, placements, cause));
  shardInPlace(tensor, shards, covering);
  for (const local of shards.locals) local.dispose();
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
  const caller = "distribute_tensor";
  const { device_mesh: mesh, placements } = keywords<FromLocalOptions>(caller, ["device_mesh", "placements"], rest);
  checkGiven(tensor instanceof Tensor, `${caller}: expected a tensor`, tensor);
  checkMesh(caller, mesh);
  return tidily(() => {
    const [shards, covering] = dealOut(tensor, mesh, placements ?? replicated(mesh), caller);
    return new DTensor(shards, covering).requires_grad_(tensor.requires_grad);
  });
}
