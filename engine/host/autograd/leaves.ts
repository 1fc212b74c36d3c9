/** Changes to a tensor other than to its elements: its gradient, its hooks, and the storage that it points at. */
import { memoize } from "../../core/cache.ts";
import { isFloat } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { identical } from "../../core/size.ts";
import { call } from "../dispatch/dispatcher.ts";
import { gradientEdge, isLeaf, setHistory } from "../dispatch/history.ts";
import { flushInterrupted } from "../tensor/call.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { AccumulateGrad, type Edge, hiddenGradient, type Hooks } from "../tensor/tape.ts";
import {
  aliasOf,
  describeValue,
  realize,
  release,
  requiresGrad,
  setEdge,
  setGrad,
  setOrigin,
  store,
  Tensor,
} from "../tensor/tensor.ts";
import { aboutToChange } from "../tensor/transaction.ts";

/** Before a tensor's gradient is asked for, hooked or retained. */
export function watchGradient(tensor: Tensor): void {
  if (tensor.hidesGradient && !isLeaf(tensor)) throw hiddenGradient();
  modes().capture?.expose?.(tensor);
}

export function edgeOf(tensor: Tensor, action: string): Edge {
  const reason = `${action} was called`;
  realize(tensor, reason);
  // A view of a tensor from outside has its elements already, but its graph would pass the gradient by it.
  if (tensor.origin) modes().capture?.flush(reason, tensor.storage);
  const edge = gradientEdge(tensor);
  if (!edge) throw new StateError(`${action} needs a tensor that requires grad`);
  return edge;
}

/** Where to add the callbacks that get the tensor's gradient. One that returns a tensor replaces it. */
export function gradientHooks(tensor: Tensor): Hooks {
  watchGradient(tensor);
  const { node, output } = edgeOf(tensor, "register_hook");
  return memoize((node.hooks ??= new Map<number, Hooks>()), output, (): Hooks => new Set());
}

/** Where to add the callbacks that get a leaf once its gradient has been updated. */
export function accumulationHooks(tensor: Tensor): Hooks {
  const { node } = edgeOf(tensor, "register_post_accumulate_grad_hook");
  if (!(node instanceof AccumulateGrad)) throw new StateError("only a leaf tensor accumulates a gradient");
  return node.afterHooks;
}

export function retainGrad(tensor: Tensor): void {
  watchGradient(tensor);
  const { node, output } = edgeOf(tensor, "retain_grad");
  if (!isLeaf(tensor)) (node.retains ??= new Map()).set(output, new WeakRef(tensor));
}

export function assignGrad(tensor: Tensor, grad: Tensor | null): void {
  const fits =
    !grad ||
    (grad instanceof Tensor &&
      grad.dtype === tensor.dtype &&
      grad.device === tensor.device &&
      identical(grad.geometry.sizes, tensor.geometry.sizes));
  check(fits, () => `the grad of ${describeValue(tensor)} on ${tensor.device} cannot be ${describeValue(grad)}`);
  aboutToChange(tensor);
  if (grad) store(grad);
  setGrad(tensor, grad);
}

/** Points a tensor at other elements. A capture would lose track of it, so it is flushed first. */
function adopt(tensor: Tensor, source: Tensor, reason: string): void {
  realize(source, reason);
  realize(tensor, reason);
  modes().capture?.flush(reason);
  flushInterrupted(tensor.storage);
  aboutToChange(tensor);
  const old = tensor.storage;
  Object.assign(tensor, { storage: source.storage.retain(), geometry: source.geometry, offset: source.offset });
  old.release();
  tensor.history++;
}

export function assignData(tensor: Tensor, source: Tensor): void {
  check(!tensor.needsGrad || isFloat(source.dtype), () => `a tensor that requires grad cannot hold ${source.dtype}`);
  adopt(tensor, source, "a tensor's data was replaced");
  setOrigin(tensor, null);
  // The leaf's node describes its shape and dtype, so it is made again; the hooks stay.
  const old = tensor.edge?.node;
  if (!tensor.interior) setEdge(tensor, null);
  if (old instanceof AccumulateGrad && tensor.needsGrad)
    Object.assign(edgeOf(tensor, "data").node, { hooks: old.hooks, afterHooks: old.afterHooks });
}

export function detachInPlace(tensor: Tensor): void {
  if (tensor.origin) throw new StateError("a view cannot be detached in place: use detach()");
  adopt(tensor, tensor, "detach_() was called");
  setEdge(tensor, null);
  tensor.needsGrad = tensor.interior = false;
}

/** Turns a tensor into one of its views: `name` is an operator such as `squeeze`. */
export function reshapeInPlace(tensor: Tensor, name: string, args: readonly unknown[]): void {
  const reason = `${name}_ changes a tensor's shape`;
  realize(tensor, reason);
  const ownsHistory = requiresGrad(tensor) && !tensor.origin;
  modes().capture?.flush(reason);
  if (ownsHistory && (!tensor.interior || tensor.holders > 0))
    throw new StateError(
      `${name}_ is not supported on a tensor that requires grad and is a leaf, or has views: use ${name}`,
    );
  // The history stays with a tensor of the old shape, of which this one becomes a view.
  const source = ownsHistory ? aliasOf(tensor) : tensor;
  if (ownsHistory) setHistory(source, tensor.edge);
  const view = withModes({ grad: modes().grad || ownsHistory }, () => call(name, source, ...args));
  adopt(tensor, view, reason);
  if (tensor.origin || ownsHistory)
    setOrigin(
      tensor,
      view.origin && Object.assign(view.origin, { tracked: tensor.origin?.tracked ?? true, history: -1 }),
    );
  release(view);
  if (ownsHistory) release(source);
}
