/// <reference lib="esnext.disposable" preserve="true" />
/** The members of Tensor that are not operators, and the installing of both kinds. */
import { type DType, ELEMENT_BYTES, isFloat } from "../../core/dtype.ts";
import { ArgumentError, check, StateError } from "../../core/errors.ts";
import { decodeElements, type HostArray } from "../../core/host-array.ts";
import { isDense, range, wrapDim } from "../../core/layout.ts";
import { MAX_LISTED } from "../../core/limits.ts";
import { memoize } from "../../core/cache.ts";
import { adopt, reshapeInPlace } from "../../host/autograd/adopt.ts";
import { watchGradient } from "../../host/dispatch/apply.ts";
import { backward, type GraphOptions } from "../autograd/autograd.ts";
import { describeValue } from "../../host/dispatch/bind.ts";
import { convert, type MemoryFormat, parseTo, type ToOptions } from "./convert.ts";
import { type DeviceLike, deviceNamed } from "../../host/tensor/devices.ts";
import { callForms } from "../../host/dispatch/dispatch.ts";
import { formatTensorNow } from "./format.ts";
import { tensor as fromData, type TensorData, type TensorOptions } from "./from-data.ts";
import "../../host/dispatch/graph-operator.ts";
import { gradientEdge, isLeaf, setRequiresGrad } from "../../host/dispatch/history.ts";
import { addHook, type RemovableHandle } from "./hooks.ts";
import { getItem, setItem, type TensorIndex } from "./indexing.ts";
import { keywords } from "../../core/signature.ts";
import { operator, operatorTable } from "../../host/dispatch/operators.ts";
import { activeRehearsal } from "../../host/dispatch/rehearsal.ts";
import { keep } from "./scope.ts";
import { AccumulateGrad, type Edge, type GradNode, type TensorHook } from "../../host/tensor/tape.ts";
import { realize, requiresGrad, Tensor } from "../../host/tensor/tensor.ts";
import { move, readElements } from "../../host/dispatch/transfer.ts";

export { parseTo, type RemovableHandle, type ToOptions };

export type NestedList = number | boolean | NestedList[];
export interface HostMethods extends Iterable<Tensor>, Disposable {
  requires_grad: boolean;
  /** What `backward()` has added up, or null. */
  grad: Tensor | null;
  readonly grad_fn: GradNode | null;
  readonly is_leaf: boolean;
  /** The same elements, hidden from autograd. Assigning to it swaps this tensor's storage. */
  data: Tensor;
  /** The dimensions reversed. */
  readonly T: Tensor;
  /** The last two dimensions swapped. */
  readonly mT: Tensor;
  readonly is_cuda: boolean;
  readonly is_cpu: boolean;
  readonly is_mps: boolean;
  readonly itemsize: number;
  readonly nbytes: number;
  size(): number[];
  size(dim: number | { dim: number }): number;
  stride(): number[];
  stride(dim: number | { dim: number }): number;
  storage_offset(): number;
  dim(): number;
  ndimension(): number;
  numel(): number;
  nelement(): number;
  element_size(): number;
  is_contiguous(options?: { memory_format?: MemoryFormat }): boolean;
  is_floating_point(): boolean;
  is_complex(): boolean;
  is_signed(): boolean;
  /** Reads the one element. It is a boolean for a bool tensor. */
  item<T extends number | boolean = number>(): Promise<T>;
  /** Reads the elements as nested arrays. */
  tolist<T extends NestedList = number[]>(): Promise<T>;
  /** Reads the elements in row-major order: BigInt64Array for int64, Uint8Array for bool, Float32Array for half floats. */
  array<T extends Exclude<HostArray, Uint16Array> = Float32Array>(): Promise<T>;
  /** Converts the dtype, or moves from the CPU to a GPU. For the way back, use `await t.cpu()`. */
  to(target: DeviceLike | DType | Tensor | ToOptions, options?: ToOptions): Tensor;
  to(device: DeviceLike, dtype: DType, options?: ToOptions): Tensor;
  to(target: DeviceLike | DType | Tensor, non_blocking: boolean, copy?: boolean): Tensor;
  to(device: DeviceLike, dtype: DType, non_blocking: boolean, copy?: boolean): Tensor;
  type_as(other: Tensor): Tensor;
  cpu(): Promise<Tensor>;
  cuda(): Tensor;
  /** The tensor itself: uploads need no pinned memory. */
  pin_memory(): this;
  /** Overwrites the elements with those of `src`, broadcast and converted. */
  copy_(src: Tensor | number, non_blocking?: boolean): this;
  new_tensor(data: TensorData, options?: TensorOptions): Tensor;
  /** Python's `t[…]`: `t.get(":", -1, "1:5:2", null, "...", indices)`. Through a boolean mask it gives a promise. */
  get(...indices: TensorIndex[]): Tensor;
  /** Python's `t[…] = value`. */
  set(indices: readonly TensorIndex[], value: Tensor | number | boolean): void;
  requires_grad_(requires_grad?: boolean | { requires_grad?: boolean }): this;
  detach_(): this;
  squeeze_(dim?: number | readonly number[]): this;
  unsqueeze_(dim: number): this;
  transpose_(dim0: number, dim1: number): this;
  t_(): this;
  /** Adds this tensor's gradient to the `grad` of every leaf that it depends on. */
  backward(options?: GraphOptions & { gradient?: Tensor | null; inputs?: Tensor | readonly Tensor[] }): void;
  backward(gradient: Tensor | null, options?: GraphOptions): void;
  backward(gradient: Tensor | null, retain_graph?: boolean | null, create_graph?: boolean): void;
  /** Calls `hook` with the tensor's gradient. If it returns a tensor, that replaces the gradient. */
  register_hook(hook: TensorHook): RemovableHandle;
  /** Calls `hook` with this leaf each time that `backward()` has updated its `grad`. */
  register_post_accumulate_grad_hook(hook: (tensor: Tensor) => unknown): RemovableHandle;
  /** Makes `backward()` fill the `grad` of a tensor that is no leaf. */
  retain_grad(): void;
  toString(): string;
}

function nest(elements: HostArray, dtype: DType, shape: readonly number[]): NestedList {
  const values = decodeElements(elements, dtype);
  let next = 0;
  const build = (depth: number): NestedList => {
    if (depth < shape.length) return Array.from({ length: shape[depth] }, () => build(depth + 1));
    const value = values[next++];
    if (typeof value === "bigint" && !Number.isSafeInteger(Number(value)) && BigInt(Number(value)) !== value) {
      throw new ArgumentError(`the int64 value ${value} is not exact as a JavaScript number: read it with array()`);
    }
    return dtype === "bool" ? value !== 0 : Number(value);
  };
  return build(0);
}

function edgeOf(tensor: Tensor, action: string): Edge {
  realize(tensor, `${action} was called`);
  const edge = gradientEdge(tensor);
  if (!edge) throw new StateError(`${action} needs a tensor that requires grad`);
  return edge;
}

const copyInto = operator<(target: Tensor, source: Tensor | number) => Tensor>("copy_");
const along = (values: readonly number[], given?: number | { dim?: number } | null): number | number[] => {
  const dim = typeof given === "object" ? given?.dim : given;
  if (dim === undefined) return values.slice();
  check(values.length > 0, "a 0-dim tensor has no dimensions");
  return values[wrapDim(dim, values.length)];
};

const members: Record<Exclude<keyof HostMethods, symbol>, unknown> & ThisType<Tensor> = {
  get requires_grad() {
    return this.storage.traced?.requiresGrad(this) ?? requiresGrad(this);
  },
  set requires_grad(wanted: boolean) {
    setRequiresGrad(this, wanted);
  },
  get grad() {
    this.gradIsPrivate = false;
    return this.accumulated;
  },
  set grad(grad: Tensor | null) {
    const fits =
      !grad ||
      (grad instanceof Tensor &&
        grad.dtype === this.dtype &&
        grad.device === this.device &&
        grad.shape.join() === this.shape.join());
    check(fits, () => `the grad of ${describeValue(this)} on ${this.device} cannot be ${describeValue(grad)}`);
    activeRehearsal()?.remember(this);
    if (this.gradIsPrivate) this.accumulated?.dispose();
    this.gradIsPrivate = false;
    this.accumulated = grad ? keep(grad) : null;
  },
  get grad_fn() {
    return isLeaf(this) ? null : edgeOf(this, "grad_fn").node;
  },
  get is_leaf() {
    return isLeaf(this);
  },
  get data() {
    return this.detach();
  },
  set data(source: Tensor) {
    check(source instanceof Tensor, () => `data must be a tensor, but got ${describeValue(source)}`);
    check(!this.needsGrad || isFloat(source.dtype), () => `a tensor that requires grad cannot hold ${source.dtype}`);
    adopt(this, source, "a tensor's data was replaced");
    this.origin = null;
    // The leaf's node describes its shape and dtype, so it is made again; the hooks stay.
    const old = this.edge?.node;
    if (!this.interior) this.edge = null;
    if (old instanceof AccumulateGrad && this.needsGrad)
      Object.assign(edgeOf(this, "data").node, { hooks: old.hooks, afterHooks: old.afterHooks });
  },
  get T() {
    return this.permute(range(this.ndim).reverse());
  },
  get mT() {
    return this.transpose(-2, -1);
  },
  get is_cuda() {
    return this.device === "webgpu";
  },
  get is_cpu() {
    return this.device === "cpu";
  },
  get is_mps() {
    return this.device === "mps";
  },
  get itemsize() {
    return this.element_size();
  },
  get nbytes() {
    return this.numel() * this.element_size();
  },
  ndimension() {
    return this.ndim;
  },
  nelement() {
    return this.numel();
  },
  is_complex: () => false,
  is_signed() {
    return this.dtype !== "uint8" && this.dtype !== "bool";
  },
  pin_memory() {
    return this;
  },
  size(dim?: number) {
    return dim === undefined ? this.shape : along(this.geometry.sizes, dim);
  },
  stride(dim?: number) {
    return along(this.geometry.strides, dim);
  },
  storage_offset() {
    return this.offset;
  },
  dim() {
    return this.ndim;
  },
  numel() {
    return this.geometry.numel;
  },
  element_size() {
    return ELEMENT_BYTES[this.dtype];
  },
  is_contiguous({ memory_format }: { memory_format?: MemoryFormat } = {}) {
    if (!memory_format?.startsWith("channels_last")) return this.geometry.contiguous;
    return (
      this.ndim === (memory_format === "channels_last" ? 4 : 5) &&
      isDense(this.geometry, [0, ...range(this.ndim - 2, 2), 1])
    );
  },
  is_floating_point() {
    return isFloat(this.dtype);
  },
  item() {
    const { dtype, geometry } = this;
    check(
      geometry.numel === 1,
      () => `item: a tensor of shape [${geometry.sizes.join(", ")}] has ${geometry.numel} elements, not one`,
    );
    return readElements(this, "item() reads a value", (elements) => nest(elements, dtype, []));
  },
  tolist() {
    const { dtype, shape } = this;
    check(
      this.numel() <= MAX_LISTED,
      () => `tolist: ${this.numel()} elements are past the limit of ${MAX_LISTED}: use array()`,
    );
    return readElements(this, "tolist() reads values", (elements) => nest(elements, dtype, shape));
  },
  array() {
    const { dtype } = this;
    return readElements(this, "array() reads values", (elements) => decodeElements(elements, dtype));
  },
  to(...args: unknown[]) {
    return convert(this, parseTo(args));
  },
  type_as(other: Tensor) {
    return this.to(other);
  },
  cpu() {
    return move(this, deviceNamed("cpu"));
  },
  cuda() {
    return this.to("webgpu");
  },
  copy_(src: Tensor | number) {
    if (!(src instanceof Tensor) || src.storage.device === this.storage.device) return copyInto(this, src);
    const moved = src.to(this);
    copyInto(this, moved);
    moved.dispose();
    return this;
  },
  new_tensor(data: TensorData, options?: TensorOptions) {
    return fromData(data, { dtype: this.dtype, device: this.device, ...options });
  },
  get(...indices: TensorIndex[]) {
    return getItem(this, indices);
  },
  set(indices: readonly TensorIndex[], value: Tensor | number | boolean) {
    return setItem(this, indices, value);
  },
  requires_grad_(wanted: boolean | { requires_grad?: boolean } = true) {
    setRequiresGrad(this, typeof wanted === "object" ? (wanted.requires_grad ?? true) : wanted);
    return this;
  },
  detach_() {
    if (this.origin) throw new StateError("a view cannot be detached in place: use detach()");
    adopt(this, this, "detach_() was called");
    return Object.assign(this, { needsGrad: false, interior: false, edge: null });
  },
  squeeze_(dim?: number) {
    return reshapeInPlace(this, "squeeze", (source) => source.squeeze(dim));
  },
  unsqueeze_(dim: number) {
    return reshapeInPlace(this, "unsqueeze", (source) => source.unsqueeze(dim));
  },
  transpose_(dim0: number, dim1: number) {
    return reshapeInPlace(this, "transpose", (source) => source.transpose(dim0, dim1));
  },
  t_() {
    return reshapeInPlace(this, "t", (source) => source.t());
  },
  backward(...args: unknown[]) {
    type Arguments = GraphOptions & { gradient: Tensor; inputs: Tensor };
    const { gradient, ...options } = keywords<Arguments>(
      "backward",
      ["gradient", "retain_graph", "create_graph", "inputs"],
      args,
    );
    backward(this, gradient ?? null, options);
  },
  register_hook(hook: TensorHook) {
    watchGradient(this);
    const { node, output } = edgeOf(this, "register_hook");
    return addHook(
      memoize((node.hooks ??= new Map()), output, () => new Set<TensorHook>()),
      hook,
    );
  },
  register_post_accumulate_grad_hook(hook: (tensor: Tensor) => unknown) {
    const { node } = edgeOf(this, "register_post_accumulate_grad_hook");
    if (!(node instanceof AccumulateGrad)) throw new StateError("only a leaf tensor accumulates a gradient");
    return addHook(node.afterHooks, hook);
  },
  retain_grad() {
    watchGradient(this);
    const { node, output } = edgeOf(this, "retain_grad");
    if (!isLeaf(this)) (node.retains ??= new Map()).set(output, new WeakRef(this));
  },
  toString() {
    return formatTensorNow(this);
  },
};

const define = (name: string | symbol, value: unknown): unknown =>
  Object.defineProperty(Tensor.prototype, name, { value, writable: true, configurable: true });

for (const [name, forms] of operatorTable().methods) {
  define(name, function (this: Tensor, ...args: unknown[]): unknown {
    return callForms(forms, [this, ...args]);
  });
}
for (const [name, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(members))) {
  Object.defineProperty(Tensor.prototype, name, { ...descriptor, enumerable: false });
}
define(Symbol.for("nodejs.util.inspect.custom"), function (this: Tensor): string {
  return this.toString();
});
// Without these, `t[0] = 1` would quietly make a field.
for (const index of ["0", "1", "-1"]) {
  Object.defineProperty(Tensor.prototype, index, {
    set() {
      throw new ArgumentError(
        `JavaScript cannot index a tensor with brackets: use t.set([${index}], value) and t.get(${index})`,
      );
    },
  });
}
// Otherwise JSON.stringify would walk into the device.
define("toJSON", Tensor.prototype.toString);
define(Symbol.iterator, function (this: Tensor): Iterator<Tensor> {
  check(this.ndim > 0, "a 0-dim tensor cannot be iterated");
  return this.unbind()[Symbol.iterator]();
});
