/** Connects DTensors to the dispatcher, the autograd engine and the host. */
import { check, StateError } from "../../core/errors.ts";
import { type BackwardRequest, runBackward } from "../../host/autograd/backward.ts";
import type { Tensor } from "../tensor/index.ts";
import { installSharding } from "../../host/dispatch/sharding.ts";
import { dispatchSharded } from "./dispatch.ts";
import { asParameter, DTensor, gradientOf, shardsOf, shardsOn } from "./dtensor.ts";
import { Fanned, gradientPlacement, REPLICATE } from "./placement.ts";
import { collect, moved } from "./redistribute.ts";

/** Each shard of a root, with the gradient that it starts from. */
function seedsOf(root: Tensor, grad: Tensor | null | undefined): [Tensor, Tensor | null | undefined][] {
  if (!(root instanceof DTensor)) return [[root, grad instanceof DTensor ? grad.full_tensor() : grad]];
  if (!grad && root.numel() !== 1)
    throw new StateError(
      `grad can be implicitly created only for scalar outputs, but got shape [${root.shape.join(", ")}]`,
    );
  check(
    !grad || grad.shape.join() === root.shape.join(),
    () => `a gradient of shape [${grad?.shape.join(", ")}] does not fit an output of shape [${root.shape.join(", ")}]`,
  );
  const own = shardsOf(root);
  const { locals, placements } = moved(
    own,
    own.placements.map((each) => (each instanceof Fanned ? REPLICATE : each)),
    "backward",
  );
  const given =
    grad && moved(shardsOn(root.device_mesh, grad, "backward"), placements.map(gradientPlacement), "backward");
  return locals.map((local, at) => [
    local,
    given?.locals[at] ?? (local.numel() === 1 ? null : local.new_ones(local.shape)),
  ]);
}

/** The shards have the history, and the collectives between them are part of it. */
function backward(request: BackwardRequest): (Tensor | null)[] {
  const seeds = request.roots.flatMap((root, at) => seedsOf(root, request.grads[at]));
  const localsOf = (tensor: Tensor): readonly Tensor[] =>
    tensor instanceof DTensor ? shardsOf(tensor).locals : [tensor];
  const results = runBackward({
    ...request,
    roots: seeds.map(([root]) => root),
    grads: seeds.map(([, grad]) => grad),
    inputs: request.inputs?.flatMap(localsOf),
  });
  return (request.inputs ?? []).map((input) => {
    const own = results.splice(0, localsOf(input).length);
    return input instanceof DTensor ? gradientOf(input, own) : own[0];
  });
}

installSharding({
  dispatch: dispatchSharded,
  backward,
  gather: (tensor) => collect(shardsOf(tensor as DTensor), "a read"),
  parameter: (data) => asParameter(data.detach() as DTensor),
});
