import type { DType } from "../../core/dtype.ts";
import { ArgumentError, StateError } from "../../core/errors.ts";
import type { Geometry } from "../../core/geometry.ts";
import { MAX_RANK } from "../../core/limits.ts";
import { type DeviceName, modes } from "../../core/modes.ts";
import type { Node } from "../../ops/prims/index.ts";
import type { OperatorMethods } from "../../torch/tensor/generated/methods.ts";
import type { HostMethods } from "../../torch/tensor/methods.ts";
import type { Located, Storage } from "./storage.ts";
import type { Edge } from "./tape.ts";

/** How a view follows from the tensor that owns its history. */
export interface ViewOrigin {
  readonly base: Tensor;
  readonly steps: readonly Node[];
  /** Equal for equal steps. */
  readonly key: string;
  /** False for a view that was made under `no_grad`. */
  readonly tracked: boolean;
  /** The base's `history` when the view's own edge was last right. */
  history: number;
}

/** A copy. Python's `shape[-1]` would pass the type checker, and be undefined: a NaN in arithmetic, or a default. */
function withNegativeIndices(sizes: readonly number[]): number[] {
  const shape = sizes.slice();
  for (let back = 1; back <= sizes.length; back++)
    Object.defineProperty(shape, NEGATIVE[back], { value: sizes[sizes.length - back] });
  return shape;
}
const NEGATIVE = Array.from({ length: MAX_RANK + 1 }, (_, back) => String(-back));

export interface Tensor extends OperatorMethods, HostMethods {}

/** A strided array on a device, with its place in the autograd graph. Make one with `torch.tensor` or a factory. */
export class Tensor implements Located {
  /** @internal */
  storage: Storage;
  /** @internal */
  geometry: Geometry;
  /** @internal */
  offset: number;
  /** @internal */
  needsGrad = false;
  /** @internal Whether an operator made it from tensors that require grad. */
  interior = false;
  /** @internal Read it through `gradientEdge`. */
  edge: Edge | null = null;
  /** @internal Counts the changes of `edge`, which its views must follow. */
  history = 0;
  /** @internal */
  origin: ViewOrigin | null = null;
  /** @internal */
  accumulated: Tensor | null = null;
  /** @internal Whether no program has a handle on `accumulated`. The libraries read that field, and leave this true. */
  gradIsPrivate = false;
  /** @internal Its position in the captured segment that made it. */
  recordedAs = 0;
  /** @internal */
  disposed = false;

  /** @internal */
  constructor(storage: Storage, geometry: Geometry, offset = 0) {
    if (!geometry?.strides) throw new ArgumentError("make a tensor with torch.tensor(data), not with `new`");
    this.storage = storage.retain();
    this.geometry = geometry;
    this.offset = offset;
    modes().scope?.add(this);
  }

  /** The sizes. As in Python, `shape[-1]` is the last. */
  get shape(): number[] {
    return withNegativeIndices(this.geometry.sizes);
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

  /** Frees the memory now, unless a view or autograd still needs it. Using the tensor afterwards is an error. */
  dispose(): void {
    if (this.disposed) return;
    this.disposed = true;
    this.storage.release();
  }

  [Symbol.toPrimitive](hint: string): string {
    if (hint === "string") return this.toString();
    throw new ArgumentError(
      "JavaScript has no operators on tensors: use x.mul(2), x.add(y), x.sub(y), x.div(y) or x.gt(y), " +
        "or read a number with `await x.item()`",
    );
  }
}

// Where the platform has no `using` yet, compilers that lower it fall back on this symbol.
Object.defineProperty(Tensor.prototype, Symbol.dispose ?? Symbol.for("Symbol.dispose"), {
  value: Tensor.prototype.dispose,
});

export const isTensor = (value: unknown): value is Tensor => value instanceof Tensor;

export function checkAlive(tensor: Tensor): void {
  if (!tensor.disposed) return;
  throw new StateError(
    `a tensor of shape [${tensor.shape.join(", ")}] was used after dispose(), or after the torch.scope that made it: ` +
      "return it from the scope, or pass it to torch.keep",
  );
}

/** Makes sure that its elements and its history exist. `reason` explains the graph break, if this causes one. */
export function realize(tensor: Tensor, reason: string): void {
  checkAlive(tensor);
  if (tensor.storage.traced)
    throw new StateError(`${reason}, which a tensor from inside a torch.func transform does not allow`);
  if (tensor.storage.sharded)
    throw new StateError(`${reason}, which a DTensor does not allow: use its full_tensor() or to_local()`);
  tensor.storage.pending?.materialize(tensor.storage, reason);
}

export const requiresGrad = ({ needsGrad, origin }: Tensor): boolean =>
  origin?.tracked ? origin.base.needsGrad : needsGrad;

/** Another handle on the same elements, with no history. */
export const aliasOf = ({ storage, geometry, offset }: Located): Tensor => new Tensor(storage, geometry, offset);
