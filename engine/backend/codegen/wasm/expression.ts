import { opcodeOf, type ValueType } from "./opcodes.ts";

/** A tree of instructions, named as in the text format. It is evaluated where a statement uses it, each time. */
export interface Expr {
  readonly op: string;
  readonly type: ValueType | "none";
  readonly args: readonly Expr[];
  /** A scalar constant, a local's number, a memory offset or a callee's name. */
  readonly immediate?: number | bigint | string;
  /** A lane, a shuffle's pattern, or a vector constant's bytes. */
  readonly bytes?: readonly number[];
}

/** An `i32` that may be known while generating code. The arithmetic below folds what is known. */
export type Int = Expr | number;

const NO_ARGS: readonly Expr[] = [];

export function constant(type: Exclude<ValueType, "v128">, value: number | bigint): Expr {
  return { op: `${type}.const`, type, args: NO_ARGS, immediate: type === "i32" ? Number(value) | 0 : value };
}

export const toExpr = (value: Int): Expr => (typeof value === "number" ? constant("i32", value) : value);

/** Any instruction without immediates. Plain numbers are `i32` constants. */
export function op(name: string, ...args: Int[]): Expr {
  return { op: name, type: opcodeOf(name).result, args: args.map(toExpr) };
}

export function laneOp(name: string, lane: number, ...args: Int[]): Expr {
  return { op: name, type: opcodeOf(name).result, args: args.map(toExpr), bytes: [lane] };
}

/** A load or a store. `offset` is added without wrapping, so it and `address` must not be negative. */
export function access(name: string, address: Int, offset = 0, value?: Int, lane?: number): Expr {
  const args = value === undefined ? [toExpr(address)] : [toExpr(address), toExpr(value)];
  return { op: name, type: opcodeOf(name).result, args, immediate: offset, bytes: lane === undefined ? lane : [lane] };
}

/** Evaluates both sides. */
export function select(condition: Int, x: Int, y: Int): Expr {
  return { op: "select", type: toExpr(x).type, args: [toExpr(x), toExpr(y), toExpr(condition)] };
}

export function shuffleBytes(x: Expr, y: Expr, bytes: readonly number[]): Expr {
  return { op: "i8x16.shuffle", type: "v128", args: [x, y], bytes };
}

/** Picks four 32-bit lanes: 0 to 3 are `x`'s and 4 to 7 are `y`'s. */
export function shuffle(x: Expr, y: Expr, lanes: readonly number[]): Expr {
  const bytes = lanes.flatMap((lane) => [4 * lane, 4 * lane + 1, 4 * lane + 2, 4 * lane + 3]);
  return shuffleBytes(x, y, bytes);
}

export function add(x: Int, y: Int): Int {
  if (typeof x === "number" && typeof y === "number") return (x + y) | 0;
  return x === 0 ? y : y === 0 ? x : op("i32.add", x, y);
}

export function subtract(x: Int, y: Int): Int {
  return typeof y === "number" ? add(x, -y | 0) : op("i32.sub", x, y);
}

export function multiply(x: Int, y: Int): Int {
  if (typeof x === "number" && typeof y === "number") return Math.imul(x, y);
  return x === 0 || y === 0 ? 0 : x === 1 ? y : y === 1 ? x : op("i32.mul", x, y);
}

/** Unsigned. */
export function divide(x: Int, y: Int): Int {
  if (typeof x === "number" && typeof y === "number") return Math.floor(x / y);
  return y === 1 || x === 0 ? x : op("i32.div_u", x, y);
}

/** Unsigned. */
export function remainder(x: Int, y: Int): Int {
  if (typeof x === "number" && typeof y === "number") return x % y;
  return y === 1 || x === 0 ? 0 : op("i32.rem_u", x, y);
}

export function minimum(x: Int, y: Int): Int {
  return typeof x === "number" && typeof y === "number" ? Math.min(x, y) : select(op("i32.lt_s", x, y), x, y);
}

export const divideUp = (x: Int, y: Int): Int => divide(add(x, subtract(y, 1)), y);
export const roundUp = (x: Int, multiple: number): Int => multiply(divideUp(x, multiple), multiple);
