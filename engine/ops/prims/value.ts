import { type DType, isFloat, isHalf, promoteTypes } from "../../core/dtype.ts";
import { check, invariant } from "../../core/errors.ts";
import { range, wrapDim } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import type { Size } from "../../core/size.ts";
import type { GraphValue, TensorType } from "../../ir/graph.ts";
import { type Graph, type Node, type Primitive, primitiveNamed } from "./primitive.ts";

export type Operand = Value | number;

/**
 * A tensor in the graph that is being traced. Its methods add primitives: they broadcast and promote, take
 * dimensions that are already wrapped unless stated, and leave PyTorch's argument checks to the operators.
 */
export class Value implements GraphValue {
  constructor(
    readonly id: number,
    readonly dtype: DType,
    readonly sizes: readonly Size[],
    readonly node: Node,
  ) {}

  get ndim(): number {
    return this.sizes.length;
  }

  /** Plain numbers, which pins every symbolic size. Prefer `sizes` where it is as easy. */
  get shape(): number[] {
    return this.sizes.map(S.concrete);
  }

  /** One size as a plain number, which pins it. `dim` may be negative. */
  size(dim: number): number {
    return S.concrete(this.sizes.at(dim) ?? 1);
  }

  get numel(): Size {
    return S.product(this.sizes);
  }

  get isEmpty(): boolean {
    return this.sizes.some((size) => S.equal(size, 0));
  }

  /** Whether it stands for a plain number, which takes little part in type promotion. */
  get weak(): boolean {
    return (this.node.attrs as { weak?: boolean } | undefined)?.weak === true;
  }

  /** The number, if it is known while tracing. */
  get known(): number | undefined {
    return this.node.op === "constant" ? (this.node.attrs as { value: number }).value : undefined;
  }

  to(dtype: DType): Value {
    if (dtype === this.dtype && !this.weak) return this;
    if (!this.weak) return bindNamed("cast", [this], { dtype });
    // A plain number is converted on the host, where it has its full range.
    const wide = isHalf(dtype) ? "float32" : dtype;
    if (this.known !== undefined) return constant(this.known, wide).to(dtype);
    return bindNamed("scalar", [], { ...(this.node.attrs as object), dtype: wide, weak: undefined }).to(dtype);
  }

  neg(): Value {
    return bindNamed("neg", [this]);
  }
  abs(): Value {
    return bindNamed("abs", [this]);
  }
  /** Logical on bool, bitwise on integers. */
  not(): Value {
    return bindNamed("not", [this]);
  }
  signbit(): Value {
    return bindNamed("signbit", [this]);
  }
  /** The same bits: between float32 and int32, or float64 and int64. */
  reinterpret(): Value {
    return bindNamed("reinterpret", [this]);
  }
  exp(): Value {
    return bindNamed("exp", [this]);
  }
  expm1(): Value {
    return bindNamed("expm1", [this]);
  }
  log(): Value {
    return bindNamed("log", [this]);
  }
  log1p(): Value {
    return bindNamed("log1p", [this]);
  }
  sqrt(): Value {
    return bindNamed("sqrt", [this]);
  }
  rsqrt(): Value {
    return bindNamed("rsqrt", [this]);
  }
  sin(): Value {
    return bindNamed("sin", [this]);
  }
  cos(): Value {
    return bindNamed("cos", [this]);
  }
  tanh(): Value {
    return bindNamed("tanh", [this]);
  }
  erf(): Value {
    return bindNamed("erf", [this]);
  }
  floor(): Value {
    return bindNamed("floor", [this]);
  }
  ceil(): Value {
    return bindNamed("ceil", [this]);
  }
  trunc(): Value {
    return bindNamed("trunc", [this]);
  }
  /** Ties go to even. */
  round(): Value {
    return bindNamed("round", [this]);
  }
  /** The same value, as a constant to autograd. */
  detach(): Value {
    return bindNamed("detach", [this]);
  }
  add(other: Operand): Value {
    return bindNamed("add", unify(this, other));
  }
  sub(other: Operand): Value {
    return bindNamed("sub", unify(this, other));
  }
  mul(other: Operand): Value {
    return bindNamed("mul", unify(this, other));
  }
  /** Integers truncate toward zero. */
  div(other: Operand): Value {
    return bindNamed("div", unify(this, other));
  }
  /** Takes the sign of the dividend, as C's `fmod` does. */
  rem(other: Operand): Value {
    return bindNamed("rem", unify(this, other));
  }
  pow(other: Operand): Value {
    return bindNamed("pow", unify(this, other));
  }
  atan2(other: Operand): Value {
    return bindNamed("atan2", unify(this, other));
  }
  /** NaN wins; at a tie each side gets half the gradient. */
  minimum(other: Operand): Value {
    return bindNamed("minimum", unify(this, other));
  }
  maximum(other: Operand): Value {
    return bindNamed("maximum", unify(this, other));
  }
  and(other: Operand): Value {
    return bindNamed("and", unify(this, other));
  }
  or(other: Operand): Value {
    return bindNamed("or", unify(this, other));
  }
  xor(other: Operand): Value {
    return bindNamed("xor", unify(this, other));
  }
  shl(other: Operand): Value {
    return bindNamed("shl", unify(this, other));
  }
  /** Keeps the sign. The count must be less than the width. */
  shr(other: Operand): Value {
    return bindNamed("shr", unify(this, other));
  }
  eq(other: Operand): Value {
    return bindNamed("eq", unify(this, other));
  }
  ne(other: Operand): Value {
    return bindNamed("ne", unify(this, other));
  }
  lt(other: Operand): Value {
    return bindNamed("lt", unify(this, other));
  }
  le(other: Operand): Value {
    return bindNamed("le", unify(this, other));
  }
  gt(other: Operand): Value {
    return bindNamed("lt", unify(other, this));
  }
  ge(other: Operand): Value {
    return bindNamed("le", unify(other, this));
  }
  /** `other - this`. */
  rsub(other: Operand): Value {
    return bindNamed("sub", unify(other, this));
  }
  /** `other / this`. */
  rdiv(other: Operand): Value {
    return bindNamed("div", unify(other, this));
  }
  square(): Value {
    return this.mul(this);
  }
  isnan(): Value {
    return this.ne(this);
  }

  reshape(sizes: readonly Size[]): Value {
    return S.identical(sizes, this.sizes) ? this : bindNamed("reshape", [this], { sizes });
  }

  permute(order: readonly number[]): Value {
    return order.every((axis, position) => axis === position) ? this : bindNamed("permute", [this], { order });
  }

  /** The dimensions may be negative. */
  transpose(a: number, b: number): Value {
    const [first, second] = [wrapDim(a, this.ndim), wrapDim(b, this.ndim)];
    return this.permute(range(this.ndim).map((axis) => (axis === first ? second : axis === second ? first : axis)));
  }

  /** The dimensions may be negative. */
  movedim(from: number, to: number): Value {
    const source = wrapDim(from, this.ndim);
    if (this.ndim === 0) return this;
    const others = range(this.ndim).filter((axis) => axis !== source);
    return this.permute(others.toSpliced(wrapDim(to, this.ndim), 0, source));
  }

  /** `dim` may be negative. */
  unsqueeze(dim: number): Value {
    return this.reshape(this.sizes.toSpliced(wrapDim(dim, this.ndim + 1), 0, 1));
  }

  /** Drops axes that have size 1. */
  squeeze(dims: readonly number[]): Value {
    return this.reshape(this.sizes.filter((_, axis) => !dims.includes(axis)));
  }

  expand(sizes: readonly Size[]): Value {
    return S.identical(sizes, this.sizes) ? this : bindNamed("expand", [this], { sizes });
  }

  /** `length` elements along `dim`, from `start` on. */
  slice(dim: number, start: Size, length: Size, step = 1): Value {
    if (start === 0 && length === this.sizes[dim]) return this;
    return bindNamed("slice", [this], { dim, start, length, step });
  }

  select(dim: number, index: Size): Value {
    return this.slice(dim, index, 1).squeeze([dim]);
  }

  flip(dims: readonly number[]): Value {
    return dims.length === 0 ? this : bindNamed("flip", [this], { dims });
  }

  /** Over all axes unless `dims` lists some; an empty list reduces nothing. The dtype is kept. */
  sum(dims?: readonly number[], keepdim = false): Value {
    return reduce("sum", this, dims, keepdim);
  }
  prod(dims?: readonly number[], keepdim = false): Value {
    return reduce("prod", this, dims, keepdim);
  }
  /** NaN wins, and ties share the gradient. On bool it is "any", and `amin` is "all". */
  amax(dims?: readonly number[], keepdim = false): Value {
    return reduce("amax", this, dims, keepdim);
  }
  amin(dims?: readonly number[], keepdim = false): Value {
    return reduce("amin", this, dims, keepdim);
  }
  mean(dims: readonly number[] = range(this.ndim), keepdim = false): Value {
    return this.sum(dims, keepdim).div(sizeValue(S.product(dims.map((dim) => this.sizes[dim])), this.dtype));
  }

  /** Undoes broadcasting from `sizes`. */
  sumTo(sizes: readonly Size[]): Value {
    const extra = this.ndim - sizes.length;
    if (extra < 0) return this.expand(sizes);
    const isBroadcast = (axis: number): boolean =>
      axis < extra || (sizes[axis - extra] !== this.sizes[axis] && S.equal(sizes[axis - extra], 1));
    const summed = this.sum(range(this.ndim).filter(isBroadcast), true);
    return summed.reshape(summed.sizes.slice(extra)).expand(sizes);
  }
}

function reduce(op: string, x: Value, dims: readonly number[] = range(x.ndim), keepdim: boolean): Value {
  // A 0-dim tensor accepts dimension 0, and has nothing to reduce.
  const axes = dims.filter((dim) => dim < x.ndim && x.sizes[dim] !== 1).sort((a, b) => a - b);
  const reduced = axes.length === 0 ? x : bindNamed(op, [x], { dims: axes });
  return keepdim ? reduced : reduced.squeeze(dims);
}

/** Casts operands to one dtype. A number takes that of the tensors, unless it needs a float and they have none. */
export function unify(...operands: readonly Operand[]): Value[] {
  const dtypes = operands.flatMap((operand) => (typeof operand === "number" ? [] : [operand.dtype]));
  let dtype = dtypes.length > 0 ? dtypes.reduce(promoteTypes) : "float32";
  if (!isFloat(dtype) && operands.some((x) => typeof x === "number" && !Number.isInteger(x))) dtype = "float32";
  return operands.map((operand) => (typeof operand === "number" ? constant(operand, dtype) : operand.to(dtype)));
}

/** A 0-dim constant. */
export function constant(value: number, dtype: DType): Value {
  const held = isFloat(dtype) ? value : dtype === "bool" ? Number(value !== 0) : Math.trunc(value) || 0;
  return bindNamed("constant", [], { value: held, dtype });
}

/** A size as a 0-dim tensor. Unlike a constant, it does not tie an eager kernel to one shape. */
export function sizeValue(size: Size, dtype: DType): Value {
  const fits = Number.isInteger(S.hint(size)) && Math.abs(S.hint(size)) < 2 ** 31;
  return fits ? bindNamed("size", [], { size }).to(dtype) : constant(S.concrete(size), dtype);
}

interface Trace {
  readonly nodes: Node[];
  readonly inputs: Value[];
  values: number;
  origins: readonly number[];
}

let active: Trace | undefined;

function activeTrace(): Trace {
  invariant(active, "a primitive was used outside a trace");
  return active;
}

/** Records the primitives that `build` uses. It makes the inputs with `graphInput`, and returns the outputs. */
export function trace(build: () => readonly Value[]): Graph {
  const outer = active;
  const own: Trace = { nodes: [], inputs: [], values: 0, origins: [0] };
  active = own;
  try {
    return { outputs: build(), inputs: own.inputs, nodes: own.nodes };
  } finally {
    active = outer;
  }
}

/** Sets the origins of the nodes that follow. */
export function setOrigins(origins: readonly number[]): void {
  activeTrace().origins = origins;
}

export function addNode(op: string, inputs: readonly Value[], attrs: unknown, types: readonly TensorType[]): Value[] {
  const current = activeTrace();
  for (const input of inputs) {
    check(current.nodes[input.node.id] === input.node, "a traced value was used outside the function that made it");
  }
  const outputs: Value[] = [];
  const node: Node = { id: current.nodes.length, op, inputs, attrs, outputs, origins: current.origins };
  for (const { dtype, sizes } of types) outputs.push(new Value(current.values++, dtype, sizes, node));
  current.nodes.push(node);
  return outputs;
}

export function graphInput(type: TensorType): Value {
  const { inputs } = activeTrace();
  const [input] = addNode("input", [], { index: inputs.length }, [type]);
  input.node.origins = [];
  inputs.push(input);
  return input;
}

export function bindAll<A>(primitive: Primitive<A>, inputs: readonly Value[], attrs: A): Value[] {
  return addNode(primitive.name, inputs, attrs, primitive.infer(inputs, attrs));
}

export const bind = <A>(primitive: Primitive<A>, inputs: readonly Value[], attrs: A): Value =>
  bindAll(primitive, inputs, attrs)[0];

// By name, because the primitives' own rules are written with Value's methods.
const bindNamed = (name: string, inputs: readonly Value[], attrs?: unknown): Value =>
  bind(primitiveNamed(name), inputs, attrs);
