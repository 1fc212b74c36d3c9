import type { DType } from "../../core/dtype.ts";
import { type BlockShape, isPowerOfTwo, nextPowerOfTwo } from "../../ir/block.ts";
import { type Combiner, type Ref, SCALAR_TYPES, type UnaryOp } from "../../ir/loop.ts";
import { Block, type BlockLike, axisOf, binary, boolRef, checkBroadcast, checkDType } from "./block.ts";
import { checkElementCount, checkFits, checkOperand, commonType, integerRef, refOf, resultOf } from "./block.ts";
import { currentBuilder, demand, describe, optionsOf } from "./trace.ts";

export function checkShape(fn: string, shape: BlockShape): void {
  demand(
    Array.isArray(shape) && shape.every((size) => typeof size === "number" && isPowerOfTwo(size)),
    () => `${fn} takes a list of sizes, each a power of two and a tl.constexpr or a number, but got ${describe(shape)}`,
  );
  checkElementCount(shape);
}

export function blockOf(fn: string, value: BlockLike): Block {
  return resultOf(refOf(value, commonType(fn, [value])), value);
}

/** `start`, `start + 1` and so on, up to `end`. Both are known while the body runs; the length is a power of two. */
export function arange(start: number, end: number): Block {
  demand(
    Number.isInteger(start) && Number.isInteger(end),
    () => `arange takes whole numbers or tl.constexpr arguments, but got ${describe(start)} and ${describe(end)}`,
  );
  demand(
    isPowerOfTwo(end - start),
    () => `arange's length must be a power of two, but is ${end - start}: use tl.next_power_of_2 and a mask`,
  );
  checkElementCount([end - start]);
  return new Block(currentBuilder().arange(end - start)).add(new Block(refOf(start, "i32")));
}

export function full(shape: BlockShape, value: BlockLike, dtype: DType = "float32"): Block {
  checkDType("full", dtype);
  checkOperand("full", value);
  return broadcast_to(new Block(refOf(value, SCALAR_TYPES[dtype])).to(dtype), shape);
}

export const zeros = (shape: BlockShape, dtype: DType = "float32"): Block => full(shape, 0, dtype);

export function broadcast_to(x: BlockLike, shape: BlockShape): Block {
  checkShape("a block's shape", shape);
  const { ref } = blockOf("broadcast_to", x);
  checkFits("the block", ref, shape);
  return new Block(currentBuilder().broadcast(ref, [...shape]));
}

export const expand_dims = (x: BlockLike, axis: number): Block => blockOf("expand_dims", x).unsqueeze(axis);

const unary =
  (fn: UnaryOp) =>
  (x: BlockLike): Block =>
    new Block(currentBuilder().unary(fn, refOf(x, commonType(fn, [x], fn === "abs" ? "i32" : "f32"))));

export const abs = unary("abs");
export const exp = unary("exp");
export const expm1 = unary("expm1");
export const log = unary("log");
export const log1p = unary("log1p");
export const sqrt = unary("sqrt");
export const rsqrt = unary("rsqrt");
export const sin = unary("sin");
export const cos = unary("cos");
export const tanh = unary("tanh");
export const erf = unary("erf");
export const floor = unary("floor");
export const ceil = unary("ceil");
export const trunc = unary("trunc");
/** Ties go to the even neighbour. */
export const round = unary("round");
export const signbit = unary("signbit");
/** Keeps the bits: between float32 and int32, or float64 and int64. */
export const reinterpret = (x: BlockLike): Block =>
  new Block(currentBuilder().unary("reinterpret", refOf(x, commonType("reinterpret", [x], "i32"))));
export const exp2 = (x: BlockLike): Block => exp(binary("mul", x, Math.LN2));
export const log2 = (x: BlockLike): Block => log(x).mul(Math.LOG2E);
export const fma = (x: BlockLike, y: BlockLike, z: BlockLike): Block => binary("mul", x, y).add(z);
export const clamp = (x: BlockLike, low: BlockLike, high: BlockLike): Block =>
  binary("min", binary("max", x, low), high);
export const sigmoid = (x: BlockLike): Block => binary("div", 1, exp(blockOf("sigmoid", x).neg()).add(1));

export const minimum = (x: BlockLike, y: BlockLike): Block => binary("min", x, y);
export const maximum = (x: BlockLike, y: BlockLike): Block => binary("max", x, y);
export const atan2 = (y: BlockLike, x: BlockLike): Block => binary("atan2", y, x);

/** Both sides are evaluated. */
export function where(condition: BlockLike, x: BlockLike, y: BlockLike): Block {
  const type = commonType("where", [x, y]);
  const refs = [boolRef("where's condition", condition), refOf(x, type), refOf(y, type)] as const;
  checkBroadcast("where", refs);
  return resultOf(currentBuilder().select(...refs), x, y);
}

/** The quotient rounded up. On two numbers it is a number, and it works outside a kernel. */
export function cdiv(x: number, y: number): number;
export function cdiv(x: BlockLike, y: BlockLike): Block;
export function cdiv(x: BlockLike, y: BlockLike): Block | number {
  if (typeof x === "number" && typeof y === "number") return Math.ceil(x / y);
  const quotient = binary("div", binary("add", x, binary("sub", y, 1)), y);
  return quotient.to(quotient.dtype);
}

export function next_power_of_2(n: number): number {
  demand(Number.isFinite(n), () => `next_power_of_2 takes a number, but got ${describe(n)}`);
  return nextPowerOfTwo(n);
}

export interface ReduceOptions {
  /** Leaves the reduced axis in place, with size 1. */
  readonly keep_dims?: boolean;
}

const reduction =
  (combiner: Combiner) =>
  (x: Block, axis?: number | null, options?: ReduceOptions): Block => {
    const { keep_dims } = optionsOf(combiner, options, ["keep_dims"]);
    const builder = currentBuilder();
    let ref = refOf(x, commonType(combiner, [x], "i32"));
    const shape = builder.shapeOf(ref);
    const axes = axis === undefined || axis === null ? [...shape.keys()] : [axisOf(combiner, axis, shape.length)];
    for (const each of axes.toReversed()) ref = builder.reduce(combiner, ref, each);
    if (keep_dims) for (const each of axes) ref = builder.expand(ref, each);
    return new Block(ref);
  };

/** Along an axis, or over the whole block. */
export const sum = reduction("sum");
export const prod = reduction("prod");
export const min = reduction("min");
export const max = reduction("max");

const isInt64 = (x: BlockLike): boolean => typeof x === "bigint" || (x instanceof Block && x.type === "i64");

/** An int64 gives its low word. */
const wordRef = (what: string, x: BlockLike): Ref =>
  isInt64(x) ? refOf(blockOf(what, x), "i32") : integerRef(what, x);

/** 32 random bits for each index, from Philox4x32-10. The other arguments are scalars, and choose the stream. */
export function philox(seedLow: BlockLike, seedHigh: BlockLike, stream: BlockLike, indices: BlockLike): Block {
  const [low, high, offset] = [seedLow, seedHigh, stream].map((part) => wordRef("a seed", part));
  for (const part of [low, high, offset]) checkFits("a seed", part, []);
  const index = wordRef("an index", indices);
  return new Block(currentBuilder().value({ op: "random", seedLow: low, seedHigh: high, offset, index }, "i32"));
}

/** A uniform float32 in [0, 1) for each index. The same seed and index always give the same number. */
export function rand(seed: BlockLike, indices: BlockLike): Block {
  // A seed that fits in int32 gives the same numbers in either dtype.
  const high = isInt64(seed) ? binary("add", seed, 2 ** 31).shr(32) : 0;
  const bits = philox(seed, high, 0, indices).shr(8).and(0xffffff);
  return bits.to("float32").mul(2 ** -24);
}

/** 32 random bits for each index, as an int32. */
export const randint = (seed: BlockLike, indices: BlockLike): Block =>
  philox(seed, isInt64(seed) ? binary("shr", seed, 32) : 0, 1, indices);

/** A standard normal number for each index, by Box and Muller's method. */
export function randn(seed: BlockLike, indices: BlockLike): Block {
  const angle = randint(seed, indices)
    .to("float32")
    .mul(Math.PI * 2 ** -31);
  return sqrt(log1p(rand(seed, indices).neg()).mul(-2)).mul(cos(angle));
}
