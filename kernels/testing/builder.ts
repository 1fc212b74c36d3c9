import { type DType, isFloat } from "../../engine/core/dtype.ts";
import { encodeElements, type HostArray } from "../../engine/core/host-array.ts";
import type { Computation, Kernel, KernelBuffer, Operand } from "../../engine/ir/kernel.ts";
import type { AxisRole, BinaryOp, Combiner, Extent, Index, Instruction, Loop } from "../../engine/ir/loop.ts";
import { AXIS_ROLES, type Ref, SCALAR_TYPES, type ScalarType, type UnaryOp } from "../../engine/ir/loop.ts";
import { Random } from "./random.ts";

export interface Expectation {
  /** For float32 outputs. Half floats get one more unit in the last place, and float64 is held tighter. */
  readonly rtol?: number;
  readonly atol?: number;
  /** It needs float64. */
  readonly cpuOnly?: boolean;
  /** It must end in an `IndexError` whose message has these numbers. */
  readonly indexError?: readonly [index: number, limit: number];
}

/** A kernel with all that one launch needs. */
export interface KernelCase extends Expectation {
  readonly name: string;
  readonly kernel: Kernel;
  readonly sizes: readonly number[];
  readonly scalars: readonly (number | bigint)[];
  /** What each buffer holds before the launch. */
  data(): HostArray[];
}

/** A list is repeated to the buffer's length. */
export type Fill = readonly (number | bigint)[] | ((position: number, random: Random) => number | bigint);

export const uniform =
  (low: number, high: number): Fill =>
  (_, random) =>
    low + (high - low) * random.next();
export const integers =
  (low: number, high: number): Fill =>
  (_, random) =>
    random.integer(low, high);

function defaultFill(dtype: DType): Fill {
  if (isFloat(dtype)) return uniform(-2, 2);
  return dtype === "bool" ? integers(0, 1) : integers(dtype === "uint8" ? 0 : -9, 9);
}

/** Strides for `shape`, with the axes in `order` from outermost to innermost. Axes left out get 0. */
export function stridesOf(shape: readonly number[], order: readonly number[] = shape.map((_, a) => a)): number[] {
  const strides = shape.map(() => 0);
  let step = 1;
  for (const axis of order.toReversed()) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

const spanOf = (shape: readonly number[], strides: readonly number[], offset: number): number =>
  shape.reduce((last, size, axis) => last + Math.max(0, (size - 1) * strides[axis]), offset) + 1;

/** Outputs end in spare elements, which a kernel must leave alone. */
const GUARD_ELEMENTS = 5;

export interface Access {
  readonly offset?: number;
  readonly dynamic?: Ref;
  readonly mask?: Ref;
  readonly combiner?: Combiner;
  readonly fill?: Fill;
}

export type Domain = Partial<Record<AxisRole, readonly number[]>>;

export class KernelBuilder {
  readonly #buffers: (KernelBuffer & { count: number; fill: Fill })[] = [];
  readonly #scalars: { type: ScalarType; value: number | bigint }[] = [];
  readonly #sizes: number[] = [];
  readonly #loops: LoopBuilder[] = [];
  readonly #slots: boolean;

  /** With `slots`, every extent, stride and offset but 0 and 1 is passed at `prepare`, as in eager mode. */
  constructor({ slots = false } = {}) {
    this.#slots = slots;
  }

  extent(value: number): Extent {
    if (!this.#slots || value === 0 || value === 1) return value;
    if (!this.#sizes.includes(value)) this.#sizes.push(value);
    return { slot: this.#sizes.indexOf(value) };
  }

  buffer(dtype: DType, access: KernelBuffer["access"], count: number, fill = defaultFill(dtype)): number {
    return this.#buffers.push({ dtype, access, count: count + (access === "read" ? 0 : GUARD_ELEMENTS), fill }) - 1;
  }

  dtypeOf(buffer: number): DType {
    return this.#buffers[buffer].dtype;
  }

  scalarSlot(type: ScalarType, value: number | bigint): number {
    return this.#scalars.push({ type, value }) - 1;
  }

  view(buffer: number, shape: readonly number[], strides = stridesOf(shape), offset = 0): Operand {
    const [sizes, steps] = [shape, strides].map((list) => list.map((value) => this.extent(value)));
    return { buffer, offset: this.extent(offset), sizes, strides: steps };
  }

  /** A template's operand, in a buffer of its own. */
  operand(
    dtype: DType,
    access: KernelBuffer["access"],
    shape: readonly number[],
    strides = stridesOf(shape),
    { offset = 0, fill }: Access = {},
  ): Operand {
    return this.view(this.buffer(dtype, access, spanOf(shape, strides, offset), fill), shape, strides, offset);
  }

  loop(domain: Domain): LoopBuilder {
    this.#loops.push(new LoopBuilder(this, domain));
    return this.#loops[this.#loops.length - 1];
  }

  /** Without a `computation`, the kind follows from the loops. */
  finish(name: string, expectation: Expectation = {}, computation = this.#computation()): KernelCase {
    const buffers = this.#buffers.map(({ dtype, access }) => ({ dtype, access }));
    const data = (): HostArray[] =>
      this.#buffers.map(({ dtype, count, fill }, buffer) => {
        const random = new Random(buffer * 7919 + count);
        const at = (i: number): number | bigint =>
          typeof fill === "function" ? fill(i, random) : fill[i % fill.length];
        return encodeElements(
          Array.from({ length: count }, (_, i) => at(i)),
          dtype,
        );
      });
    return {
      name,
      kernel: { ...computation, buffers, scalars: this.#scalars.map(({ type }) => type) },
      sizes: this.#sizes,
      scalars: this.#scalars.map(({ value }) => value),
      data,
      ...expectation,
      cpuOnly: expectation.cpuOnly || buffers.some(({ dtype }) => dtype === "float64"),
    };
  }

  #computation(): Computation {
    const loops = this.#loops.map(({ axes, body }): Loop => ({ axes, body }));
    const has = (op: string): boolean => loops[0].body.some((instruction) => instruction.op === op);
    if (loops.length > 1) return { kind: has("dot") ? "matmul_bundle" : "bundle", loops };
    return { kind: has("dot") ? "matmul" : has("reduce") ? "reduction" : "pointwise", loop: loops[0] };
  }
}

export class LoopBuilder implements Loop {
  readonly kernel: KernelBuilder;
  readonly shape: readonly number[];
  readonly axes: Loop["axes"];
  readonly body: Instruction[] = [];

  constructor(kernel: KernelBuilder, domain: Domain) {
    this.kernel = kernel;
    this.shape = AXIS_ROLES.flatMap((role) => domain[role] ?? []);
    this.axes = AXIS_ROLES.flatMap((role) =>
      (domain[role] ?? []).map((size) => ({ role, extent: kernel.extent(size) })),
    );
  }

  /** Dense strides over the given axes, outermost first. */
  over(...order: number[]): number[] {
    return stridesOf(this.shape, order);
  }

  typeOf(ref: Ref): ScalarType {
    return (this.body[ref] as { type: ScalarType }).type;
  }

  constant(type: ScalarType, value: number): Ref {
    return this.#add({ op: "constant", type, value });
  }

  scalar(type: ScalarType, value: number | bigint): Ref {
    return this.#add({ op: "scalar", type, slot: this.kernel.scalarSlot(type, value) });
  }

  index(strides: readonly number[], access: Access = {}): Ref {
    return this.#add({ op: "index", type: "i32", index: this.#index(strides, access) });
  }

  load(buffer: number, strides = stridesOf(this.shape), access: Access = {}): Ref {
    const type = SCALAR_TYPES[this.kernel.dtypeOf(buffer)];
    return this.#add({ op: "load", type, buffer, index: this.#index(strides, access), mask: access.mask });
  }

  store(buffer: number, x: Ref, strides = stridesOf(this.shape), access: Access = {}): void {
    const { mask, combiner } = access;
    this.#add({ op: "store", buffer, index: this.#index(strides, access), x, mask, combiner });
  }

  /** Loads from a new buffer that just fits the index. */
  input(dtype: DType, strides = stridesOf(this.shape), access: Access = {}): Ref {
    const count = spanOf(this.shape, strides, access.offset ?? 0);
    return this.load(this.kernel.buffer(dtype, "read", count, access.fill), strides, access);
  }

  /** Stores to a new buffer that fits the index. */
  output(dtype: DType, x: Ref, strides = stridesOf(this.shape), access: Access = {}): void {
    const count = spanOf(this.shape, strides, access.offset ?? 0);
    this.store(this.kernel.buffer(dtype, "write", count, access.fill), x, strides, access);
  }

  unary(fn: UnaryOp, x: Ref): Ref {
    return this.#add({ op: "unary", type: fn === "signbit" ? "bool" : this.typeOf(x), fn, x });
  }

  binary(fn: BinaryOp, x: Ref, y: Ref): Ref {
    const type = ["eq", "ne", "lt", "le"].includes(fn) ? "bool" : this.typeOf(x);
    return this.#add({ op: "binary", type, fn, x, y });
  }

  /** A binary operation whose second operand is a constant. */
  binaryWith(fn: BinaryOp, x: Ref, value: number): Ref {
    return this.binary(fn, x, this.constant(this.typeOf(x), value));
  }

  /** Whether `0 <= x < limit`. */
  within(x: Ref, limit: number): Ref {
    return this.binary("and", this.binary("le", this.constant(this.typeOf(x), 0), x), this.binaryWith("lt", x, limit));
  }

  select(condition: Ref, x: Ref, y: Ref): Ref {
    return this.#add({ op: "select", type: this.typeOf(x), condition, x, y });
  }

  cast(type: ScalarType, x: Ref): Ref {
    return type === this.typeOf(x) ? x : this.#add({ op: "cast", type, x });
  }

  narrow(dtype: DType, x: Ref): Ref {
    return this.#add({ op: "narrow", type: this.typeOf(x), dtype, x });
  }

  random(strides = stridesOf(this.shape), access: Access = {}): Ref {
    const [seedLow, seedHigh, offset] = [-1234567891, 987654321, 7].map((value) => this.scalar("i32", value));
    return this.#add({ op: "random", type: "i32", seedLow, seedHigh, offset, index: this.#index(strides, access) });
  }

  bound(x: Ref, limit: number, mask?: Ref): Ref {
    const size = this.index(this.over(), { offset: limit });
    return this.#add({ op: "bound", type: "i32", x, limit: size, mask });
  }

  reduce(combiner: Combiner, x: Ref): Ref {
    return this.#add({ op: "reduce", type: this.typeOf(x), combiner, x });
  }

  moment(order: number, x: Ref, strides: readonly number[]): Ref {
    return this.#add({ op: "moment", type: "f32", order, x, index: this.#index(strides, {}) });
  }

  dot(x: Ref, y: Ref): Ref {
    return this.#add({ op: "dot", type: this.typeOf(x), x, y });
  }

  #index(strides: readonly number[], { offset = 0, dynamic }: Access): Index {
    const index = { offset: this.kernel.extent(offset), strides: strides.map((stride) => this.kernel.extent(stride)) };
    return dynamic === undefined ? index : { ...index, dynamic };
  }

  #add(instruction: Instruction): Ref {
    const present = Object.entries(instruction).filter(([, value]) => value !== undefined);
    return this.body.push(Object.fromEntries(present) as Instruction) - 1;
  }
}

/** A case of one loop. */
export function loopCase(
  name: string,
  domain: Domain,
  write: (loop: LoopBuilder) => void,
  { slots, ...expectation }: Expectation & { readonly slots?: boolean } = {},
): KernelCase {
  const kernel = new KernelBuilder({ slots });
  write(kernel.loop(domain));
  return kernel.finish(slots ? `${name}, in slots` : name, expectation);
}
