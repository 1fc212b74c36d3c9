import { type DType, isDType, isFloat } from "../../core/dtype.ts";
import { type BlockInstruction, type BlockShape, broadcastBlocks, elementCount, sameShape } from "../../ir/block.ts";
import { type BinaryOp, DTYPE_OF_TYPE, type Ref, SCALAR_TYPES, type ScalarType } from "../../ir/loop.ts";
import { type Trace, currentBuilder, currentTrace, demand, describe } from "./trace.ts";

/** A plain number takes the type of the block that it meets, unless that would lose its fraction. A bigint is an int64. */
export type BlockLike = Block | number | bigint | boolean;

const PROMOTION: readonly ScalarType[] = ["bool", "i32", "i64", "f32", "f64"];
const INT32_MAX = 2 ** 31 - 1;
/** It bounds the registers and the code of one thread. */
export const MAX_BLOCK_ELEMENTS = 2 ** 16;

export const printShape = (shape: BlockShape): string => `[${shape.join(", ")}]`;
export const isFloatType = (type: ScalarType): boolean => isFloat(DTYPE_OF_TYPE[type]);

export function checkOperand(fn: string, value: unknown): asserts value is BlockLike {
  const hint = value instanceof Pointer ? ": read it with tl.load" : "";
  const fits = value instanceof Block || ["number", "bigint", "boolean"].includes(typeof value);
  demand(fits, () => `${fn} takes blocks and numbers, but got ${describe(value)}${hint}`);
}

/** The type that operands are computed in: at least `lowest`. */
export function commonType(fn: string, operands: readonly BlockLike[], lowest: ScalarType = "bool"): ScalarType {
  // JavaScript cannot tell 1e30 from a whole number, and here no block says what is meant.
  const arePlain = !operands.some((operand) => operand instanceof Block);
  const ranks = operands.map((operand) => {
    checkOperand(fn, operand);
    if (operand instanceof Block) return PROMOTION.indexOf(operand.type);
    if (typeof operand !== "number") return PROMOTION.indexOf(typeof operand === "bigint" ? "i64" : "bool");
    return PROMOTION.indexOf((arePlain ? (operand | 0) === operand : Number.isInteger(operand)) ? "i32" : "f32");
  });
  return PROMOTION[Math.max(PROMOTION.indexOf(lowest), ...ranks)];
}

export function refOf(value: BlockLike, type: ScalarType): Ref {
  const builder = currentBuilder();
  if (value instanceof Block) return builder.cast(value.ref, type);
  const number = Number(value);
  if (typeof value === "bigint" && !Number.isSafeInteger(number)) {
    // A constant of the IR is a double. As with int32, an unsigned one wraps.
    demand(value >= -(2n ** 63n) && value < 2n ** 64n, () => `${value} does not fit in int64`);
    const [high, low] = [BigInt.asIntN(32, value >> 32n), BigInt.asUintN(32, value)];
    return refOf(binary("shl", high, 32).or(low), type);
  }
  if (type === "bool") return builder.constant(type, Number(number !== 0));
  if (isFloatType(type)) return builder.constant(type, number);
  // Hashes are written with unsigned constants, which wrap.
  const fits = type === "i64" ? Number.isFinite(number) : number >= -(2 ** 31) && number < 2 ** 32;
  demand(fits, () => `${number} does not fit in ${DTYPE_OF_TYPE[type]}`);
  return builder.constant(type, type === "i32" ? number | 0 : Math.trunc(number));
}

export function integerRef(what: string, value: BlockLike): Ref {
  const type = Number.isInteger(value) ? "i32" : commonType(what, [value]);
  demand(type === "i32" || type === "i64", () => `${what} must be an integer, but is ${DTYPE_OF_TYPE[type]}`);
  // An int32 that was only widened keeps what is known of its alignment, which the clamp would hide.
  const { body } = currentBuilder();
  const made = type === "i64" ? body[refOf(value, type)] : undefined;
  if (made?.op === "cast" && body[made.x].type === "i32") return made.x;
  // Converting would wrap an offset that is far outside its tensor back into it.
  return refOf(type === "i64" ? binary("max", binary("min", value, INT32_MAX), -INT32_MAX) : value, "i32");
}

export function boolRef(what: string, value: BlockLike): Ref {
  const type = commonType(what, [value]);
  demand(type === "bool", () => `${what} must be bool, but is ${DTYPE_OF_TYPE[type]}: compare it, as in x.ne(0)`);
  return refOf(value, "bool");
}

export function checkBroadcast(fn: string, refs: readonly Ref[]): BlockShape {
  const shapes = refs.map((ref) => currentBuilder().shapeOf(ref));
  const shape = broadcastBlocks(shapes);
  demand(shape, () => `${fn} cannot broadcast the shapes ${shapes.map(printShape).join(" and ")}`);
  checkElementCount(shape);
  return shape;
}

export function checkElementCount(shape: BlockShape): void {
  const fits = elementCount(shape) <= MAX_BLOCK_ELEMENTS;
  demand(fits, () => `a block of shape ${printShape(shape)} has more than ${MAX_BLOCK_ELEMENTS} elements: use a loop`);
}

export function checkFits(what: string, ref: Ref, shape: BlockShape): void {
  const own = currentBuilder().shapeOf(ref);
  const fits = sameShape(broadcastBlocks([own, shape]) ?? [0], shape);
  demand(fits, () => `${what} has the shape ${printShape(own)}, which does not broadcast to ${printShape(shape)}`);
}

export function checkDType(fn: string, dtype: unknown): asserts dtype is DType {
  demand(isDType(dtype), () => `${fn} takes a dtype such as tl.float32, but got ${describe(dtype)}`);
}

const BITWISE: readonly BinaryOp[] = ["and", "or", "xor", "shl", "shr"];
const ON_BOOLS: readonly BinaryOp[] = ["and", "or", "xor", "eq", "ne"];

/** For these, a constant past its signed type does not mean the same once it has wrapped. */
const ORDERED: readonly BinaryOp[] = ["lt", "le", "min", "max", "div", "rem"];

export function binary(fn: BinaryOp, left: BlockLike, right: BlockLike): Block {
  const lowest = fn === "pow" || fn === "atan2" ? "f32" : ON_BOOLS.includes(fn) ? "bool" : "i32";
  const type = commonType(fn, [left, right], lowest);
  demand(
    !(BITWISE.includes(fn) && isFloatType(type)),
    () => `${fn} takes bools or integers, but got ${DTYPE_OF_TYPE[type]}`,
  );
  for (const operand of ORDERED.includes(fn) ? [left, right] : []) {
    const wraps =
      typeof operand === "bigint"
        ? operand >= 2n ** 63n
        : typeof operand === "number" && type === "i32" && operand > INT32_MAX;
    demand(!wraps, () => `${operand} does not fit in ${typeof operand === "bigint" ? "int64" : "int32"}`);
  }
  const [x, y] = [refOf(left, type), refOf(right, type)];
  checkBroadcast(fn, [x, y]);
  return resultOf(currentBuilder().binary(fn, x, y), ...(BITWISE.includes(fn) ? [] : [left, right]));
}

/** A block whose type would be another, if a plain number among its operands were a float. */
export function resultOf(ref: Ref, ...operands: BlockLike[]): Block {
  if (operands.some((operand) => typeof operand === "number")) currentTrace().noteResult?.("guessed", ref);
  return new Block(ref);
}

/** A scalar or a block, inside a kernel's body. Its methods record operations and compute nothing. */
export class Block {
  /** Sizes are powers of two, and known while the body runs. */
  readonly shape: BlockShape;
  /** @internal */
  readonly type: ScalarType;
  /** @internal */
  readonly isKernelValue = true;
  readonly #trace: Trace = currentTrace();
  readonly #ref: Ref;
  /** Tells it from a later block that got the same `Ref`. */
  readonly #instruction: BlockInstruction;

  /** @internal */
  constructor(ref: Ref) {
    this.#ref = ref;
    this.#instruction = this.#trace.builder.body[ref];
    this.shape = this.#trace.builder.shapeOf(ref);
    this.type = this.#trace.builder.typeOf(ref);
    if (this.type === "bool") this.#trace.noteCondition?.(this);
  }

  /** What it is computed in: half floats are widened to float32, and small integers to int32. */
  get dtype(): DType {
    return DTYPE_OF_TYPE[this.type];
  }

  /** @internal */
  get ref(): Ref {
    this.#trace.noteUse?.(this);
    return this.checkedRef;
  }

  /** @internal */
  protected get checkedRef(): Ref {
    demand(this.#trace === currentTrace(), () => "a block from another run of a kernel's body is used");
    const { builder } = this.#trace;
    demand(
      builder.body[this.#ref] === this.#instruction && builder.isInScope(this.#ref),
      () =>
        "a block is used outside the iteration or branch that made it. A JavaScript assignment cannot carry it " +
        "out: keep it, or a pointer's offsets, in a tl.variable",
    );
    return this.#ref;
  }

  add(other: BlockLike): Block {
    return binary("add", this, other);
  }
  sub(other: BlockLike): Block {
    return binary("sub", this, other);
  }
  mul(other: BlockLike): Block {
    return binary("mul", this, other);
  }
  /** Of two integers it is `idiv`, and throws where a plain whole number decides that they are integers. */
  div(other: BlockLike): Block {
    const result = binary("div", this, other);
    if (!isFloatType(result.type) && result.#ref !== this.#ref) this.#trace.noteResult?.("quotient", result.#ref);
    return result;
  }
  /** Triton's `//`: as in C, the quotient of two integers is truncated. By zero it is 0. */
  idiv(other: BlockLike): Block {
    demand(!isFloatType(commonType("idiv", [this, other])), () => "idiv takes integers: use div");
    const result = binary("div", this, other);
    return result.to(result.dtype);
  }
  /** It has the sign of the dividend. */
  rem(other: BlockLike): Block {
    return binary("rem", this, other);
  }
  pow(other: BlockLike): Block {
    return binary("pow", this, other);
  }
  and(other: BlockLike): Block {
    return binary("and", this, other);
  }
  or(other: BlockLike): Block {
    return binary("or", this, other);
  }
  xor(other: BlockLike): Block {
    return binary("xor", this, other);
  }
  shl(count: BlockLike): Block {
    return binary("shl", this, count);
  }
  /** It keeps the sign. */
  shr(count: BlockLike): Block {
    return binary("shr", this, count);
  }
  eq(other: BlockLike): Block {
    return binary("eq", this, other);
  }
  ne(other: BlockLike): Block {
    return binary("ne", this, other);
  }
  lt(other: BlockLike): Block {
    return binary("lt", this, other);
  }
  le(other: BlockLike): Block {
    return binary("le", this, other);
  }
  gt(other: BlockLike): Block {
    return binary("lt", other, this);
  }
  ge(other: BlockLike): Block {
    return binary("le", other, this);
  }

  neg(): Block {
    return new Block(currentBuilder().unary("neg", refOf(this, commonType("neg", [this], "i32"))));
  }

  /** Logical on bools, and bitwise on integers. */
  not(): Block {
    demand(!isFloatType(this.type), () => `not takes bools or integers, but got ${this.dtype}`);
    return new Block(currentBuilder().unary("not", this.ref));
  }

  /** Converts. A narrow dtype rounds or wraps the value, which is then computed in 32 bits again. */
  to(dtype: DType): Block {
    checkDType("to", dtype);
    const type = SCALAR_TYPES[dtype];
    const converted = refOf(this, type);
    this.#trace.noteResult?.("converted", converted);
    return new Block(DTYPE_OF_TYPE[type] === dtype ? converted : currentBuilder().narrow(converted, dtype));
  }

  /** Inserts an axis of size 1: `unsqueeze(1)` is Triton's `x[:, None]`, and `unsqueeze(0)` its `x[None, :]`. */
  unsqueeze(axis: number): Block {
    const rank = this.shape.length;
    return new Block(currentBuilder().expand(this.ref, axisOf("unsqueeze", axis, rank + 1)));
  }

  [Symbol.toPrimitive](hint: string): string {
    demand(
      hint === "string",
      () => "a block is used as a JavaScript number: write x.add(y), x.mul(y) or x.lt(y), and loop with tl.range",
    );
    return `block of ${this.dtype}${printShape(this.shape)}`;
  }
}

export function axisOf(fn: string, axis: number, rank: number): number {
  const fits = Number.isInteger(axis) && axis >= -rank && axis < rank;
  demand(fits, () => `${fn} takes an axis from ${-rank} to ${rank - 1} here, but got ${describe(axis)}`);
  return axis < 0 ? axis + rank : axis;
}

/** A block that can change, to carry a value through a loop or out of a branch. Each use reads its current value. */
export class Variable extends Block {
  /** @internal */
  override get ref(): Ref {
    return currentBuilder().read(super.ref);
  }

  /** The value that it has now, which a later `set` does not change. */
  get(): Block {
    return new Block(this.ref);
  }

  set(value: BlockLike): void {
    const type = commonType("set", [this, value]);
    demand(
      type === this.type,
      () => `a variable of ${this.dtype} cannot take ${DTYPE_OF_TYPE[type]}: convert it with to()`,
    );
    const x = refOf(value, type);
    checkFits("the value of a variable", x, this.shape);
    currentBuilder().assign(this.checkedRef, x);
  }
}

/** Elements of a tensor, counted in row-major order from its first. */
export class Pointer {
  /** @internal */
  readonly isKernelValue = true;

  /** @internal */
  constructor(
    /** @internal */
    readonly buffer: number,
    /** The tensor's dtype. */
    readonly dtype: DType,
    /** @internal */
    readonly offsets: Block,
  ) {}

  /** A block of offsets gives a block of pointers. */
  add(offsets: BlockLike): Pointer {
    return new Pointer(this.buffer, this.dtype, this.offsets.add(new Block(integerRef("an offset", offsets))));
  }

  [Symbol.toPrimitive](hint: string): string {
    demand(hint === "string", () => "a pointer is used as a JavaScript number: write pointer.add(offsets)");
    return `pointer to ${this.dtype}${printShape(this.offsets.shape)}`;
  }
}
