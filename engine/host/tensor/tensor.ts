import type { DType } from "../../core/dtype.ts";
import { ArgumentError, StateError } from "../../core/errors.ts";
import type { Geometry } from "../../core/geometry.ts";
import type { DeviceName } from "../../core/settings.ts";
import { show } from "../../core/size.ts";
import { isThenable } from "../../core/tasks.ts";
import { isPlainObject } from "../../core/tree.ts";
import type { Device } from "./devices.ts";
import { modes } from "./modes.ts";
import { type Located, Storage } from "./storage.ts";
import type { Edge } from "./tape.ts";
import type { ViewOrigin } from "./view-origin.ts";

/** A strided array on a device, with its place in the autograd graph. Make one with `torch.tensor` or a factory. */
export class Tensor implements Located {
  /** @internal */
  storage: Storage;
  /** @internal */
  geometry: Geometry;
  /** @internal */
  offset: number;
  /** @internal Its elements are freed with its last handle. */
  handles = 1;
  /** @internal Views and recordings, which need its history but not its elements. Negative once that is gone too. */
  holders = 0;
  /** @internal */
  needsGrad = false;
  /** @internal Whether an operator made it from tensors that require grad. */
  interior = false;
  /** @internal Read it through `gradientEdge`, and write it through `setEdge`. */
  edge: Edge | null = null;
  /** @internal Counts the changes of `edge`, which its views must follow. */
  history = 0;
  /** @internal Write it through `setOrigin`. */
  origin: ViewOrigin | null = null;
  /** @internal Write it through `setGrad`. */
  accumulated: Tensor | null = null;
  /** @internal Whether autograd overlooks writes through it, as through PyTorch's `data`. */
  hidesWrites = false;
  /** @internal Whether the graph that made it also used it, and passes that gradient along unseen. */
  hidesGradient = false;
  /** @internal Its position in the captured segment that made it. */
  recordedAs = 0;
  /** @internal The scope that has it. */
  scope = modes().scope?.add(this);

  /** @internal */
  constructor(storage: Storage, geometry: Geometry, offset = 0) {
    if (!geometry?.strides) throw new ArgumentError("make a tensor with torch.tensor(data), not with `new`");
    this.storage = storage.retain();
    this.geometry = geometry;
    this.offset = offset;
  }

  get ndim(): number {
    return this.geometry.sizes.length;
  }

  get dtype(): DType {
    return this.storage.dtype;
  }

  get device(): DeviceName {
    return this.storage.device.name;
  }
}

export const isTensor = (value: unknown): value is Tensor => value instanceof Tensor;

/** Counts one more handle. A new tensor comes with one; a tensor that a call only hands back gets none. */
export function retain(tensor: Tensor): Tensor {
  checkAlive(tensor);
  tensor.handles++;
  return tensor;
}

/** With the last handle go the elements, the gradient and the graph behind it, as far as nothing else needs them. */
export function release(tensor: Tensor): void {
  if (tensor.handles === 0 || --tensor.handles > 0) return;
  tensor.storage.release();
  hold(tensor, 0);
}

/** Changes the count of those that need the tensor's history. */
export function hold(tensor: Tensor, change: number): void {
  if (tensor.holders < 0 || (tensor.holders += change) > 0 || tensor.handles > 0) return;
  setEdge(tensor, null);
  setGrad(tensor, null);
  tensor.holders = -1;
  if (tensor.origin) hold(tensor.origin.base, -1);
}

export function setEdge(tensor: Tensor, edge: Edge | null): void {
  if (tensor.holders < 0) return;
  const old = tensor.edge;
  tensor.edge = edge;
  edge?.node.retain();
  old?.node.release();
}

export function setOrigin(tensor: Tensor, origin: ViewOrigin | null): void {
  const old = tensor.origin;
  tensor.origin = origin;
  if (tensor.holders < 0) return;
  if (origin) hold(origin.base, 1);
  if (old) hold(old.base, -1);
}

/** The tensor takes a handle of its own on `grad`. */
export function setGrad(tensor: Tensor, grad: Tensor | null): void {
  const old = tensor.accumulated;
  tensor.accumulated = grad && moveToScope(retain(grad), undefined);
  const { lookups } = tensor.storage;
  if (lookups && grad) grad.storage.lookups = lookups;
  else if (lookups && old) setGrad(lookups, null);
  if (old) release(old);
}

export function moveToScope<T extends Tensor>(tensor: T, scope: Set<Tensor> | undefined): T {
  tensor.scope?.delete(tensor);
  tensor.scope = scope?.add(tensor);
  return tensor;
}

export function checkAlive(tensor: Tensor): void {
  if (tensor.handles > 0) return;
  throw new StateError(
    `a tensor of shape ${show(tensor.geometry.sizes)} was used after dispose(), or after the torch.scope that made it: ` +
      "return it from the scope, or pass it to torch.keep",
  );
}

/** For a tensor whose elements are about to be read. */
export function checkCurrent(tensor: Tensor): void {
  checkAlive(tensor);
  if (tensor.storage.agreement?.isBroken)
    throw new StateError(
      "view(dtype) and a complex conj() give copies, and this one's source has been written since: " +
        "take the view again, or clone() it to keep the old values",
    );
}

/** For a copy that is handed out where a program expects shared memory: a write to it throws `reason`. */
export function refuseWrites(copy: Tensor, reason: string): Tensor {
  copy.storage.readOnly = reason;
  return copy;
}

/** Makes sure that its elements and its history exist. `reason` explains the graph break, if this causes one. */
export function realize(tensor: Tensor, reason: string): void {
  checkCurrent(tensor);
  tensor.storage.provider?.materialize(tensor.storage, reason);
}

export function countWrite({ storage, hidesWrites }: Tensor): void {
  storage.version++;
  if (!hidesWrites) storage.autogradVersion++;
}

/** Asks a capture to store it. */
export const store = ({ storage }: Tensor): void => storage.provider?.keep?.(storage);

export const requiresGrad = ({ needsGrad, origin }: Tensor): boolean =>
  origin?.tracked ? origin.base.needsGrad : needsGrad;

/** Another tensor over the same elements, with no history. */
export const aliasOf = ({ storage, geometry, offset }: Located): Tensor => new Tensor(storage, geometry, offset);

/** A tensor that has no elements yet. */
export const blankTensor = (device: Device, dtype: DType, geometry: Geometry): Tensor =>
  new Tensor(new Storage(device, dtype), geometry);

/** For messages. */
export function describeValue(value: unknown): string {
  if (value instanceof Tensor) return `a ${value.dtype} tensor of shape ${show(value.geometry.sizes)}`;
  if (isThenable(value)) return "a promise (missing await?)";
  if (Array.isArray(value))
    return `[${value.slice(0, 6).map(describeValue).join(", ")}${value.length > 6 ? ", …" : ""}]`;
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  return isPlainObject(value) ? "an object" : `an instance of ${value.constructor?.name}`;
}
