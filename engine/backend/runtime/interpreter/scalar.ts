import type { DType } from "../../../core/dtype.ts";
import { decodeElements, encodeElements } from "../../../core/host-array.ts";
import type { BinaryOp, Combiner, ScalarType, UnaryOp } from "../../../ir/loop.ts";

/** An `i64` is a bigint. Every other type is a number, and a bool is 0 or 1. */
export type Value = number | bigint;

/** A series of positive terms, so nothing cancels. */
function erf(x: number): number {
  if (Math.abs(x) > 6) return Math.sign(x);
  let sum = x;
  for (let n = 1, term = x; Math.abs(term) > 1e-18 * Math.abs(sum); n++) {
    term *= (2 * x * x) / (2 * n + 1);
    sum += term;
  }
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

const FLOAT_UNARY: Record<Exclude<UnaryOp, "not" | "signbit" | "reinterpret">, (x: number) => number> = {
  exp: Math.exp,
  expm1: Math.expm1,
  log: Math.log,
  log1p: Math.log1p,
  sqrt: Math.sqrt,
  rsqrt: (x) => 1 / Math.sqrt(x),
  sin: Math.sin,
  cos: Math.cos,
  tanh: Math.tanh,
  erf,
  floor: Math.floor,
  ceil: Math.ceil,
  trunc: Math.trunc,
  round: (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x)),
  neg: (x) => -x,
  abs: Math.abs,
};

const FLOAT_BINARY: Partial<Record<BinaryOp, (x: number, y: number) => number>> = {
  add: (x, y) => x + y,
  sub: (x, y) => x - y,
  mul: (x, y) => x * y,
  div: (x, y) => x / y,
  rem: (x, y) => x % y,
  // JavaScript gives NaN in these two cases, and C gives 1.
  pow: (x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y),
  atan2: Math.atan2,
  min: Math.min,
  max: Math.max,
};

const INTEGER_BINARY: Partial<Record<BinaryOp, (x: bigint, y: bigint) => bigint>> = {
  add: (x, y) => x + y,
  sub: (x, y) => x - y,
  mul: (x, y) => x * y,
  div: (x, y) => (y === 0n ? 0n : x / y),
  rem: (x, y) => (y === 0n ? 0n : x % y),
  min: (x, y) => (x < y ? x : y),
  max: (x, y) => (x > y ? x : y),
  and: (x, y) => x & y,
  or: (x, y) => x | y,
  xor: (x, y) => x ^ y,
  shl: (x, y) => x << (y & 63n),
  shr: (x, y) => x >> (y & 63n),
};

const COMPARISONS: Partial<Record<BinaryOp, (x: Value, y: Value) => boolean>> = {
  eq: (x, y) => x === y,
  ne: (x, y) => x !== y,
  lt: (x, y) => x < y,
  le: (x, y) => x <= y,
};

const isFloatType = (type: ScalarType): boolean => type === "f32" || type === "f64";

/** Rounds a float to its type's precision. */
export const rounded = (type: ScalarType, x: Value): Value => (type === "f32" ? Math.fround(Number(x)) : x);

const wrapped = (type: ScalarType, x: bigint): Value =>
  type === "i64" ? BigInt.asIntN(64, x) : Number(BigInt.asIntN(32, x));

function reinterpreted(type: ScalarType, x: Value): Value {
  if (type === "i64") return new Float64Array(BigInt64Array.of(BigInt(x)).buffer)[0];
  if (type === "f64") return new BigInt64Array(Float64Array.of(Number(x)).buffer)[0];
  const [From, To] = type === "f32" ? [Float32Array, Int32Array] : [Int32Array, Float32Array];
  return new To(new From([Number(x)]).buffer)[0];
}

/** `type` is the operand's. */
export function applyUnary(fn: UnaryOp, type: ScalarType, x: Value): Value {
  if (fn === "reinterpret") return reinterpreted(type, x);
  if (fn === "signbit") return Number(x < 0 || Object.is(x, -0));
  if (fn === "not") return type === "bool" ? 1 - Number(x) : wrapped(type, ~BigInt(x));
  if (isFloatType(type)) return rounded(type, FLOAT_UNARY[fn](Number(x)));
  return wrapped(type, fn === "neg" || x < 0 ? -BigInt(x) : BigInt(x));
}

/** `type` is the operands'. */
export function binaryFunction(fn: BinaryOp, type: ScalarType): (x: Value, y: Value) => Value {
  const compare = COMPARISONS[fn];
  if (compare) return (x, y) => (compare(x, y) ? 1 : 0);
  const [float, integer] = [FLOAT_BINARY[fn], INTEGER_BINARY[fn]];
  if (float && isFloatType(type)) return (x, y) => rounded(type, float(x as number, y as number));
  if (integer && !isFloatType(type)) return (x, y) => wrapped(type, integer(BigInt(x), BigInt(y)));
  throw new Error(`There is no ${fn} on ${type}`);
}

/** A float converted to `type`, as a constant or a cast converts it. */
export function fromNumber(type: ScalarType, x: number): Value {
  if (isFloatType(type)) return rounded(type, x);
  if (type === "bool") return x === 0 ? 0 : 1;
  const limit = type === "i64" ? 2n ** 63n : 2n ** 31n;
  if (Number.isNaN(x)) return wrapped(type, 0n);
  return wrapped(type, x >= limit ? limit - 1n : x <= -limit ? -limit : BigInt(Math.trunc(x)));
}

/** Going through a double would round twice. Bits far below a float's last only need to show that they are there. */
function int64ToFloat(x: bigint): number {
  const isShort = x > -(2n ** 53n) && x < 2n ** 53n;
  return Math.fround(Number(isShort || x % 2048n === 0n ? x : (x & -2048n) | 2048n));
}

export function cast(from: ScalarType, to: ScalarType, x: Value): Value {
  if (from === "i64" && to === "f32") return int64ToFloat(BigInt(x));
  const betweenIntegers = !isFloatType(from) && (to === "i32" || to === "i64");
  return betweenIntegers ? wrapped(to, BigInt(x)) : fromNumber(to, Number(x));
}

/** A launch's scalar. A seed may be passed as an unsigned word. */
export function fromScalar(type: ScalarType, x: Value): Value {
  if (typeof x === "bigint") return cast("i64", type, x);
  return type === "i32" ? x | 0 : fromNumber(type, x);
}

export const narrow = (dtype: DType, x: Value): Value => decodeElements(encodeElements([x], dtype), dtype)[0];

/** Floats are combined in double precision: round the total once, at the end. */
export function combinerFunction(combiner: Combiner, type: ScalarType): (x: Value, y: Value) => Value {
  const fn = combiner === "sum" ? "add" : combiner === "prod" ? "mul" : combiner;
  return binaryFunction(fn, type === "f32" ? "f64" : type);
}
