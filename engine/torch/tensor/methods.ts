/// <reference lib="esnext.disposable" preserve="true" />
/** The members of Tensor that are not operators, and the installing of both kinds. */
import { complex128, complex64, type DType, isComplex, isFloat, bytesPerElement } from "../../core/dtype.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { decodeElements, type HostArray } from "../../core/host-array.ts";
import { isDense, range, wrapDim } from "../../core/layout.ts";
import { MAX_LISTED, MAX_RANK } from "../../core/limits.ts";
import { keywords } from "../../core/signature.ts";
import {
  accumulationHooks,
  asReal,
  assignData,
  assignGrad,
  checkAlive,
  complexViewOf,
  describeValue,
  detachInPlace,
  type DeviceLike,
  deviceNamed,
  gradientEdge,
  gradientHooks,
  type GradNode,
  isAvailable,
  isLeaf,
  moveToScope,
  operatorTable,
  pairsOf,
  realize,
  refreshComplex,
  release,
  requiresGrad,
  reshapeInPlace,
  retainGrad,
  setRequiresGrad,
  Tensor,
  tracedState,
} from "../../host/index.ts";
import { backward, type GraphOptions } from "../autograd/autograd.ts";
import { callForms, operator } from "./calls.ts";
import { complexBehavior, type ComplexNumber } from "./complex.ts";
import { type Behavior, compositeOf } from "./composite.ts";
import { convert, type MemoryFormat, parseTo, type ToOptions } from "./convert.ts";
import { formatTensorNow } from "./format.ts";
import { addHook, isReplacement, type RemovableHandle } from "./hooks.ts";
import { getItem, setItem, type TensorIndex } from "./indexing.ts";
import { move, readElements } from "./reads.ts";
import { own } from "./scope.ts";
import { tensor as fromData, type TensorData, type TensorOptions } from "./from-data.ts";
import type { OperatorMethods } from "./generated/methods.ts";

declare module "../../host/index.ts" {
  interface Tensor extends OperatorMethods, Members {}
}

export type TensorHook = (grad: Tensor) => Tensor | null | undefined | void;

export type NestedList = number | boolean | ComplexNumber | NestedList[];
export interface Members extends Iterable<Tensor>, Disposable {
  /** The sizes. As in Python, `shape[-1]` is the last. */
  readonly shape: number[];
  /** @internal */
  readonly disposed: boolean;
  /** Frees the memory now, unless a view or autograd still needs it. Using the tensor afterwards is an error. */
  dispose(): void;
  [Symbol.toPrimitive](hint: string): string;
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
  /** The same two, conjugated. */
  readonly H: Tensor;
  readonly mH: Tensor;
  /** Views of the parts of complex numbers. Assigning to one copies into it. */
  real: Tensor;
  imag: Tensor;
  readonly is_cuda: boolean;
  readonly is_cpu: boolean;
  readonly is_mps: boolean;
  readonly is_meta: boolean;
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
  /** Always false: `conj` computes its result at once. */
  is_conj(): boolean;
  is_signed(): boolean;
  cfloat(): Tensor;
  cdouble(): Tensor;
  /** Reads the one element. It is a boolean for a bool tensor, and `{ real, imag }` for a complex one. */
  item<T extends number | boolean = number>(): Promise<T>;
  item<T extends ComplexNumber>(): Promise<T>;
  /** Reads the elements as nested arrays. */
  tolist<T extends NestedList = number[]>(): Promise<T>;
  /** Reads the elements in row-major order: BigInt64Array for int64, Uint8Array for bool, Float32Array for half floats. Complex parts take turns. */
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
  copy_(src: Tensor | number | bigint, non_blocking?: boolean): this;
  new_tensor(data: TensorData, options?: TensorOptions): Tensor;
  /** Python's `t[…]`: `t.get(":", -1, "1:5:2", null, "...", indices)`. Through a boolean mask it gives a promise. */
  get(...indices: TensorIndex[]): Tensor;
  /** Python's `t[…] = value`. */
  set(indices: readonly TensorIndex[], value: Tensor | number | bigint | boolean): void;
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
    if (isComplex(dtype)) return { real: Number(value), imag: Number(values[next++]) };
    if (typeof value === "bigint" && !Number.isSafeInteger(Number(value)) && BigInt(Number(value)) !== value) {
      throw new ArgumentError(`the int64 value ${value} is not exact as a JavaScript number: read it with array()`);
    }
    return dtype === "bool" ? value !== 0 : Number(value);
  };
  return build(0);
}

const NEGATIVE = Array.from({ length: MAX_RANK + 1 }, (_, back) => String(-back));

/** A copy. Python's `shape[-1]` would pass the type checker, and be undefined: a NaN in arithmetic, or a default. */
function withNegativeIndices(sizes: readonly number[]): number[] {
  const shape = [...sizes];
  for (let back = 1; back <= sizes.length; back++)
    Object.defineProperty(shape, NEGATIVE[back], { value: sizes[sizes.length - back] });
  return shape;
}

const PLAIN: Behavior = {
  setRequiresGrad,
  grad: (tensor) => tensor.accumulated,
  setGrad: (tensor, grad) => assignGrad(tensor, grad instanceof Tensor ? own(grad, true) : grad),
  gradFn: (tensor) =>
    isLeaf(tensor) ? null : (realize(tensor, "grad_fn was called"), gradientEdge(tensor)?.node ?? null),
  setData: assignData,
  retainGrad,
  to: convert,
  cpu: (tensor) => move(tensor, deviceNamed("cpu")),
  format: formatTensorNow,
};
const COMPLEX = complexBehavior(PLAIN);
const behaviorOf = (tensor: Tensor): Behavior => (pairsOf(tensor) ? COMPLEX : (compositeOf(tensor)?.behavior ?? PLAIN));

function reshaped(tensor: Tensor, name: string, ...args: unknown[]): Tensor {
  const pairs = pairsOf(tensor);
  if (pairs) {
    // The same view of the pairs, whose last axis stays.
    const dims = (args[0] === undefined ? (name === "t" ? [0, -1] : range(tensor.ndim)) : args.flat()) as number[];
    const wrapped = dims.map((dim) => wrapDim(dim, tensor.ndim + Number(name === "unsqueeze")));
    reshapeInPlace(pairs, name === "t" ? "transpose" : name, name === "squeeze" ? [wrapped] : wrapped);
    refreshComplex(tensor);
  } else reshapeInPlace(tensor, name, args);
  return tensor;
}

const copyInto = operator<(target: Tensor, source: Tensor | number) => Tensor>("copy_");
const [realPart, imaginaryPart] = ["real", "imag"].map(operator<(input: Tensor) => Tensor>);
const along = (values: readonly number[], given?: number | { dim?: number } | null): number | number[] => {
  const dim = typeof given === "object" ? given?.dim : given;
  if (dim === undefined) return values.slice();
  check(values.length > 0, "a 0-dim tensor has no dimensions");
  return values[wrapDim(dim, values.length)];
};

const members: Record<Exclude<keyof Members, symbol>, unknown> & ThisType<Tensor> = {
  get shape() {
    return withNegativeIndices(this.geometry.sizes);
  },
  get disposed() {
    return this.handles === 0;
  },
  dispose() {
    release(moveToScope(this, undefined));
  },
  get requires_grad() {
    const real = asReal(this);
    return (real.storage.provider && tracedState(real)?.requiresGrad) ?? requiresGrad(real);
  },
  set requires_grad(wanted: boolean) {
    behaviorOf(this).setRequiresGrad(this, wanted);
  },
  get grad() {
    checkAlive(this);
    const grad = behaviorOf(this).grad(this);
    return grad && own(grad);
  },
  set grad(grad: Tensor | null) {
    behaviorOf(this).setGrad(this, grad ?? null);
  },
  get grad_fn() {
    return behaviorOf(this).gradFn(this);
  },
  get is_leaf() {
    return isLeaf(asReal(this));
  },
  get data() {
    const data = this.detach();
    asReal(data).hidesWrites = true;
    return data;
  },
  set data(source: Tensor) {
    check(source instanceof Tensor, () => `data must be a tensor, but got ${describeValue(source)}`);
    behaviorOf(this).setData(this, source);
  },
  get T() {
    return this.permute(range(this.ndim).reverse());
  },
  get mT() {
    return this.transpose(-2, -1);
  },
  get H() {
    check(this.ndim === 0 || this.ndim === 2, "H needs a matrix: use mH for a batch of them");
    return this.adjoint();
  },
  get mH() {
    return this.adjoint();
  },
  get real() {
    return realPart(this);
  },
  set real(source: Tensor) {
    this.real.copy_(source);
  },
  get imag() {
    return imaginaryPart(this);
  },
  set imag(source: Tensor) {
    this.imag.copy_(source);
  },
  get is_cuda() {
    return this.device === "webgpu";
  },
  get is_cpu() {
    return this.device === "cpu";
  },
  get is_mps() {
    return this.device === "webgpu" && isAvailable("mps");
  },
  get is_meta() {
    return this.device === "meta";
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
  is_complex() {
    return isComplex(this.dtype);
  },
  is_conj: () => false,
  cfloat() {
    return this.to(complex64);
  },
  cdouble() {
    return this.to(complex128);
  },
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
    return bytesPerElement(this.dtype);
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
    // The lists count too: [2 ** 28, 0] has no elements.
    const filled = shape.includes(0) ? shape.slice(0, shape.indexOf(0)) : shape;
    const entries = filled.reduce((count, size) => count * size, 1);
    check(entries <= MAX_LISTED, () => `tolist: ${entries} elements are past the limit of ${MAX_LISTED}: use array()`);
    return readElements(this, "tolist() reads values", (elements) => nest(elements, dtype, shape));
  },
  array() {
    const { dtype } = this;
    return readElements(this, "array() reads values", (elements) => decodeElements(elements, dtype));
  },
  to(...args: unknown[]) {
    return behaviorOf(this).to(this, parseTo(args));
  },
  type_as(other: Tensor) {
    return this.to(other);
  },
  cpu() {
    return behaviorOf(this).cpu(this);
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
    this.requires_grad = typeof wanted === "object" ? (wanted.requires_grad ?? true) : wanted;
    return this;
  },
  detach_() {
    detachInPlace(asReal(this));
    return this;
  },
  squeeze_(dim?: number) {
    return reshaped(this, "squeeze", dim);
  },
  unsqueeze_(dim: number) {
    return reshaped(this, "unsqueeze", dim);
  },
  transpose_(dim0: number, dim1: number) {
    return reshaped(this, "transpose", dim0, dim1);
  },
  t_() {
    return reshaped(this, "t");
  },
  backward(...args: unknown[]) {
    type Arguments = GraphOptions & { gradient: Tensor; inputs: Tensor };
    const names = ["gradient", "retain_graph", "create_graph", "inputs"] as const;
    const { gradient, ...options } = keywords<Arguments>("backward", names, args);
    backward(this, gradient ?? null, options);
  },
  register_hook(hook: TensorHook) {
    const isPairs = this.is_complex();
    const callee = (grad: Tensor): unknown => {
      const shown = isPairs ? complexViewOf(own(grad)) : own(grad);
      const returned: unknown = hook(shown);
      return isReplacement(returned, shown) ? asReal(returned) : null;
    };
    return addHook(gradientHooks(asReal(this)), hook, { callee });
  },
  register_post_accumulate_grad_hook(hook: (tensor: Tensor) => unknown) {
    return addHook(accumulationHooks(asReal(this)), hook, { callee: this.is_complex() ? () => hook(this) : hook });
  },
  retain_grad() {
    behaviorOf(this).retainGrad(this);
  },
  toString() {
    return behaviorOf(this).format(this);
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
// Where the platform has no `using` yet, compilers that lower it fall back on this symbol.
define(Symbol.dispose ?? Symbol.for("Symbol.dispose"), members.dispose);
define(Symbol.toPrimitive, function (this: Tensor, hint: string): string {
  if (hint === "string") return this.toString();
  throw new ArgumentError(
    "JavaScript has no operators on tensors: use x.mul(2), x.add(y), x.sub(y), x.div(y) or x.gt(y), " +
      "or read a number with `await x.item()`",
  );
});
function refuseBrackets(key: string | symbol): void {
  check(key !== "length", "a tensor has no length: use t.size(0) for Python's len(t), or t.numel()");
  if (typeof key === "string" && /^(-?\d|:|\.\.\.)/.test(key)) {
    const index = /^-?\d+(,-?\d+)*$/.test(key) ? key : JSON.stringify(key);
    throw new ArgumentError(
      `JavaScript cannot index a tensor with brackets: use t.get(${index}) and t.set([${index}], value)`,
    );
  }
}
// Otherwise `t[0]` would be undefined, and `t[0] = 1` would make a field. Only names that a tensor lacks get this far.
const BRACKETS: ProxyHandler<object> = {
  get: (root, key, tensor) => (refuseBrackets(key), Reflect.get(root, key, tensor)),
  set: (root, key, value, tensor) => (refuseBrackets(key), Reflect.set(root, key, value, tensor)),
};
Object.setPrototypeOf(Tensor.prototype, new Proxy({}, BRACKETS));
// Otherwise JSON.stringify would walk into the device.
define("toJSON", Tensor.prototype.toString);
define(Symbol.iterator, function (this: Tensor): Iterator<Tensor> {
  check(this.ndim > 0, "a 0-dim tensor cannot be iterated");
  return this.unbind()[Symbol.iterator]();
});
