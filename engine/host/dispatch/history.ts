/** Keeps each tensor's edge into the autograd graph right, through views and writes in place. */
import { followView, writeThroughView } from "../../compiler/functionalize.ts";
import { type Gradient, Program } from "../../compiler/program.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import { isFloat } from "../../core/dtype.ts";
import { check, invariant, StateError } from "../../core/errors.ts";
import { type Graph, graphInput, trace, type Value } from "../../ops/prims/index.ts";
import { flushInterrupted } from "../tensor/call.ts";
import { modes } from "../tensor/modes.ts";
import { AccumulateGrad, type Edge, gradientTypeOf } from "../tensor/tape.ts";
import { realize, requiresGrad, setEdge, setOrigin, type Tensor } from "../tensor/tensor.ts";
import { aboutToChange } from "../tensor/transaction.ts";
import { ProgramNode } from "./program-node.ts";

const viewPrograms = new BoundedCache<string, Program>(1024);
const inputLike = ({ dtype, geometry }: Tensor): Value => graphInput({ dtype, sizes: geometry.sizes });

/** An edge through a program that is never run forward, since its result is in memory already. */
function edgeThrough(
  label: string,
  key: string,
  build: () => Graph,
  next: readonly (Edge | null)[],
  result: Tensor,
): Edge {
  const program = memoize(
    viewPrograms,
    key,
    () => new Program(build(), [{ kind: "view" }], { mode: "eager", phase: "forward", fuse: true, chain: true }),
  );
  const gradient = program.gradient(next.map((edge) => edge !== null)) as Gradient;
  const invocation = { device: result.storage.device, scalars: [], symbols: [] };
  const saveNothing = (): never => invariant(false, "the derivative of a view needs no values") as never;
  return { node: new ProgramNode(label, gradient, invocation, next, [gradientTypeOf(result)], saveNothing), output: 0 };
}

/** Null if the tensor does not require grad. */
export function gradientEdge(tensor: Tensor): Edge | null {
  if (!requiresGrad(tensor)) return null;
  const { origin, storage } = tensor;
  if (!storage.provider?.shard && !storage.provider?.transform)
    storage.provider?.materialize(storage, "its autograd history was needed");
  if (origin?.tracked && origin.history !== origin.base.history) {
    const { base, steps, key } = origin;
    const build = (): Graph => trace(() => [followView(inputLike(base), steps)]);
    setEdge(tensor, edgeThrough("ViewBackward", key, build, [gradientEdge(base)], tensor));
    origin.history = base.history;
  }
  if (!tensor.edge) setEdge(tensor, { node: new AccumulateGrad(tensor), output: 0 });
  return tensor.edge;
}

export const isLeaf = (tensor: Tensor): boolean =>
  !requiresGrad(tensor) || !(tensor.interior || tensor.origin?.tracked);

/** For a tensor that an operator has just made. */
export function setHistory(tensor: Tensor, edge: Edge | null): void {
  setEdge(tensor, edge);
  tensor.needsGrad = tensor.interior = true;
  tensor.history++;
  if (tensor.origin) tensor.origin.history = edge ? tensor.origin.base.history : -1;
}

/** For a tensor that an operator has overwritten. A view passes the change on to its base. */
export function rebaseHistory(tensor: Tensor, edge: Edge): void {
  const old = tensor.edge;
  if (tensor.origin) {
    const { base, steps, key } = tensor.origin;
    const build = (): Graph => trace(() => [writeThroughView(inputLike(base), steps, inputLike(tensor))]);
    rebaseHistory(base, edgeThrough("CopySlices", `write ${key}`, build, [gradientEdge(base), edge], base));
    return;
  }
  const retained = old?.node.retains?.get(old.output);
  if (retained) {
    old?.node.retains?.delete(old.output);
    (edge.node.retains ??= new Map()).set(edge.output, retained);
  }
  setHistory(tensor, edge);
}

/** Throws unless autograd can follow a write to the tensor. */
export function checkWritable(tensor: Tensor): void {
  const { origin } = tensor;
  if (origin && !origin.tracked) {
    throw new StateError(
      "a view that was made under no_grad is being modified in place with grad mode on: make the view, and write to it, in the same mode",
    );
  }
  const base = origin?.base ?? tensor;
  if (base.needsGrad && !base.interior) {
    throw new StateError(
      `${origin ? "a view of " : ""}a leaf tensor that requires grad is being used in an in-place operation: ` +
        "do it inside torch.no_grad(() => …), or use the operator that returns a new tensor",
    );
  }
}

export function setRequiresGrad(tensor: Tensor, wanted: boolean): void {
  check(typeof wanted === "boolean", "requires_grad must be true or false");
  if (wanted === requiresGrad(tensor)) return;
  if (!isLeaf(tensor)) throw new StateError("requires_grad can be changed only on a leaf tensor: use detach()");
  if (wanted && !isFloat(tensor.dtype))
    throw new StateError(`only floating point tensors can require grad, not ${tensor.dtype}`);
  realize(tensor, "requires_grad was set on a tensor of the graph");
  // The calls that a capture has recorded took the flag as it was.
  modes().capture?.flush("requires_grad was set on a tensor of the graph", tensor.storage);
  flushInterrupted(tensor.storage);
  aboutToChange(tensor);
  setOrigin(tensor, null);
  tensor.needsGrad = wanted;
  tensor.history++;
}
