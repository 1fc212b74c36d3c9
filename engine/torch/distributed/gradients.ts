/** The gradients of DTensors. */
import { check, StateError } from "../../core/errors.ts";
import { assignGrad, type BackwardRequest, release } from "../../host/index.ts";
import { runBackward } from "../autograd/autograd.ts";
import { describeValue, keep, Tensor } from "../tensor/index.ts";
import type { DTensor } from "./dtensor.ts";
import { Fanned, gradientPlacement, REPLICATE } from "./placement.ts";
import { moved, movedBy } from "./redistribute.ts";
import { isDTensor, laidOutLike, type Sharded, shardedOf, shardsOf, shardsOn } from "./sharded.ts";

/** The gradient of `tensor` that these local ones make up. A rank that no gradient reached has zeros. */
function gradientOf(tensor: DTensor, grads: readonly (Tensor | null)[]): DTensor | null {
  if (grads.every((grad) => !grad)) return null;
  const { shards, device_mesh } = tensor;
  const locals = grads.map((grad, at) => grad ?? shards.locals[at].new_zeros(shards.locals[at].shape));
  const placements = shards.placements.map(gradientPlacement);
  return shardedOf(tensor).wrap({ ...shards, placements, locals }, device_mesh);
}

function remember(sharded: Sharded, grad: DTensor | null): DTensor | null {
  if (sharded.grad) release(sharded.grad);
  return (sharded.grad = grad && keep(grad));
}

export function wholeGrad(tensor: DTensor): DTensor | null {
  const sharded = shardedOf(tensor);
  const { locals } = sharded.shards;
  const grads = locals.map((local) => local.accumulated);
  if (sharded.grad?.shards.locals.every((grad, at) => grad === grads[at])) return sharded.grad;
  const grad = gradientOf(tensor, grads);
  locals.forEach((local, at) => grad && !grads[at] && assignGrad(local, grad.shards.locals[at]));
  return remember(sharded, grad);
}

export function setWholeGrad(tensor: DTensor, grad: Tensor | null): void {
  check(
    !grad || (grad instanceof Tensor && grad.shape.join() === tensor.shape.join()),
    () => `the grad of ${describeValue(tensor)} cannot be ${describeValue(grad)}`,
  );
  const { mesh, placements, locals } = tensor.shards;
  const given = grad && laidOutLike(grad, { mesh, placements: placements.map(gradientPlacement) }, "grad");
  locals.forEach((local, at) => assignGrad(local, given?.locals[at] ?? null));
  for (const local of given?.locals ?? []) local.dispose();
  remember(shardedOf(tensor), null);
}

/** Each shard of a root, with the gradient that it starts from. */
function seedsOf(root: Tensor, grad: Tensor | null | undefined): [Tensor, Tensor | null | undefined][] {
  if (!isDTensor(root)) return [[root, isDTensor(grad) ? grad.full_tensor() : grad]];
  if (!grad && root.numel() !== 1)
    throw new StateError(
      `grad can be implicitly created only for scalar outputs, but got shape [${root.shape.join(", ")}]`,
    );
  check(
    !grad || grad.shape.join() === root.shape.join(),
    () => `a gradient of shape [${grad?.shape.join(", ")}] does not fit an output of shape [${root.shape.join(", ")}]`,
  );
  const { locals, placements } = movedBy(
    shardsOf(root),
    (each) => (each instanceof Fanned ? REPLICATE : each),
    "backward",
  );
  const given =
    grad && moved(shardsOn(root.device_mesh, grad, "backward"), placements.map(gradientPlacement), "backward");
  const ones = (local: Tensor): Tensor | null => (local.numel() === 1 ? null : local.new_ones(local.shape));
  return locals.map((local, at) => [local, given?.locals[at] ?? ones(local)]);
}

/** The shards have the history, and the collectives between them are part of it. */
export function shardedBackward(request: BackwardRequest): (Tensor | null)[] {
  const seeds = request.roots.flatMap((root, at) => seedsOf(root, request.grads[at]));
  const localsOf = (tensor: Tensor): readonly Tensor[] => (isDTensor(tensor) ? shardsOf(tensor).locals : [tensor]);
  const results = runBackward({
    ...request,
    roots: seeds.map(([root]) => root),
    grads: seeds.map(([, grad]) => grad),
    inputs: request.inputs?.flatMap(localsOf),
  });
  return (request.inputs ?? []).map((input) => {
    const own = results.splice(0, localsOf(input).length);
    if (!isDTensor(input)) return own[0];
    const whole = gradientOf(input, own);
    for (const local of own) local?.dispose();
    return whole;
  });
}
