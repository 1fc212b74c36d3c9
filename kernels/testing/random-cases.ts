import { type DType, isFloat } from "../../engine/core/dtype.ts";
import { type Ref, SCALAR_TYPES, type ScalarType } from "../../engine/ir/loop.ts";
import { type Domain, type Fill, integers, KernelBuilder, type KernelCase, type LoopBuilder } from "./builder.ts";
import { Random } from "./random.ts";

const DTYPES: readonly DType[] = [
  "float32",
  "float32",
  "float32",
  "float16",
  "bfloat16",
  "int32",
  "int64",
  "int16",
  "int8",
  "uint8",
  "bool",
];
const EXTENTS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33];
const QUARTERS: Fill = (_, random) => random.integer(-12, 12) / 4;

/**
 * Grows a body in which every value is a small multiple of a quarter. All its arithmetic is then exact in any
 * order, so comparisons and roundings of it agree between devices. Inexact functions come only before a store.
 */
class BodyGenerator {
  readonly #loop: LoopBuilder;
  readonly #random: Random;

  constructor(loop: LoopBuilder, random: Random) {
    this.#loop = loop;
    this.#random = random;
  }

  /** Dense, permuted or padded strides over `axes`. */
  strides(axes: readonly number[]): number[] {
    const random = this.#random;
    const dense = this.#loop.over(...(random.chance(0.25) ? random.shuffled(axes) : axes));
    return random.chance(0.12) ? dense.map((stride) => stride * 2) : dense;
  }

  /** A load over some of `axes`: plain, flipped, masked or gathered. */
  input(axes: readonly number[]): Ref {
    const [loop, random] = [this.#loop, this.#random];
    const dtype = random.pick(DTYPES);
    const fill = isFloat(dtype) ? QUARTERS : undefined;
    const strides = this.strides(axes.filter(() => random.chance(0.85)));
    const span = strides.reduce((last, stride, axis) => last + stride * (loop.shape[axis] - 1), 0);
    const kind = random.next();
    if (kind < 0.1)
      return loop.input(
        dtype,
        strides.map((stride) => 0 - stride),
        { offset: span, fill },
      );
    if (kind < 0.25) {
      const mask = loop.within(loop.index(strides, { offset: -2 }), span + 1);
      return loop.load(loop.kernel.buffer(dtype, "read", span + 1, fill), strides, { offset: -2, mask });
    }
    if (kind < 0.4) {
      const dynamic = loop.bound(
        loop.binaryWith("rem", loop.index(this.strides(axes.filter(() => random.chance(0.5)))), 5),
        5,
      );
      return loop.load(loop.kernel.buffer(dtype, "read", span + 5, fill), strides, { dynamic });
    }
    return loop.input(dtype, strides, { offset: random.pick([0, 0, 0, 1, 4]), fill });
  }

  /** A value of `type`, computed from `pool` and from the positions along `axes`. */
  expression(type: ScalarType, pool: readonly Ref[], axes: readonly number[], depth: number): Ref {
    const [loop, random] = [this.#loop, this.#random];
    const operand = (of = type): Ref => this.expression(of, pool, axes, depth - 1);
    const numeric = (): ScalarType => random.pick(["f32", "i32", "i64"]);
    if (depth === 0) {
      const kind = random.next();
      const value = type === "bool" ? random.integer(0, 1) : random.integer(-5, 5);
      if (kind < 0.75) return loop.cast(type, random.pick(pool));
      if (kind < 0.9) return kind < 0.83 ? loop.constant(type, value) : loop.scalar(type, value);
      const word = kind < 0.97 ? loop.index(this.strides(axes)) : loop.random(this.strides(axes));
      return loop.cast(type, loop.binaryWith("and", word, 7));
    }
    if (random.chance(0.15)) return loop.select(operand("bool"), operand(), operand());
    if (type === "bool") {
      if (random.chance(0.15)) return loop.unary("not", operand());
      const compared = random.chance(0.7) ? numeric() : type;
      const fn = random.pick(
        compared === "bool" ? (["and", "or", "xor", "eq"] as const) : (["eq", "ne", "lt", "le"] as const),
      );
      return loop.binary(fn, operand(compared), operand(compared));
    }
    if (random.chance(0.15)) return loop.cast(type, operand(numeric()));
    if (random.chance(0.2))
      return loop.binary("mul", operand(), loop.cast(type, loop.binaryWith("rem", operand("i32"), 3)));
    if (type === "f32") {
      if (random.chance(0.3))
        return loop.unary(random.pick(["neg", "abs", "floor", "ceil", "trunc", "round"]), operand());
      if (random.chance(0.1)) return loop.narrow(random.pick(["float16", "bfloat16"]), operand());
      return loop.binary(random.pick(["add", "sub", "min", "max"]), operand(), operand());
    }
    if (random.chance(0.2)) return loop.unary(random.pick(["neg", "abs", "not"]), operand());
    if (random.chance(0.1)) return loop.binaryWith(random.pick(["shl", "shr"]), operand(), 1);
    return loop.binary(
      random.pick(["add", "sub", "div", "rem", "min", "max", "and", "or", "xor"]),
      operand(),
      operand(),
    );
  }

  /** Keeps sums of a value, and products of two, exact. */
  clamped(x: Ref): Ref {
    return this.#loop.binaryWith("max", this.#loop.binaryWith("min", x, 9), -9);
  }

  /** Stores a value that uses the last of `pool`, once for each point of `axes`. */
  output(pool: readonly Ref[], axes: readonly number[]): void {
    const [loop, random] = [this.#loop, this.#random];
    const dtype = random.pick(DTYPES);
    const type = SCALAR_TYPES[dtype];
    const last = loop.cast(type, pool[pool.length - 1]);
    let x = loop.binary(type === "bool" ? "xor" : "add", last, this.expression(type, pool, axes, random.integer(0, 3)));
    if (dtype === "float32" && random.chance(0.4)) {
      x = loop.unary(
        random.pick(["exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf"]),
        this.clamped(x),
      );
    }
    const mask = random.chance(0.15) ? this.expression("bool", pool, axes, 1) : undefined;
    loop.output(dtype, x, this.strides(axes), { mask, offset: random.pick([0, 0, 0, 3]) });
  }

  scatter(pool: readonly Ref[], axes: readonly number[]): void {
    const [loop, random] = [this.#loop, this.#random];
    const dtype = random.pick(["float32", "int32", "int64"] as const);
    const dynamic = loop.bound(loop.input("int64", this.strides(axes), { fill: integers(0, 8) }), 9);
    const x = this.clamped(this.expression(SCALAR_TYPES[dtype], pool, axes, 2));
    const buffer = loop.kernel.buffer(dtype, "readwrite", 9, integers(-3, 3));
    loop.store(buffer, x, loop.over(), { dynamic, combiner: random.pick(["sum", "min", "max"]) });
  }
}

export const RANDOM_KINDS = ["pointwise", "reduction", "matmul", "bundle"] as const;
export type RandomKind = (typeof RANDOM_KINDS)[number];

function randomDomain(kind: RandomKind, random: Random): Domain {
  const extents = (least: number, most: number): number[] =>
    Array.from({ length: random.integer(least, most) }, () => random.pick(EXTENTS));
  for (;;) {
    const domain: Domain =
      kind === "matmul"
        ? { parallel: extents(0, 1), row: extents(1, 2), column: extents(1, 2), reduce: extents(1, 2) }
        : kind === "reduction"
          ? { parallel: extents(0, 2), reduce: random.chance(0.25) ? [random.pick([128, 257, 1100])] : extents(1, 2) }
          : { parallel: extents(1, 4) };
    const points = Object.values(domain)
      .flat()
      .reduce((product, size) => product * size, 1);
    if (points <= (kind === "matmul" ? 12_000 : 3000)) return domain;
  }
}

function writeLoop(kind: RandomKind, loop: LoopBuilder, random: Random, isBundled: boolean): void {
  const body = new BodyGenerator(loop, random);
  const axesOf = (...roles: string[]): number[] =>
    loop.axes.flatMap(({ role }, axis) => (roles.includes(role) ? [axis] : []));
  const [all, outer] = [axesOf("parallel", "row", "column", "reduce"), axesOf("parallel", "row", "column")];
  if (kind === "matmul") {
    const [x, y] = ["row", "column"].map((role) => {
      const axes = axesOf("parallel", role, "reduce");
      if (random.chance(0.6)) return loop.input("float32", body.strides(axes), { fill: QUARTERS });
      return body.clamped(body.expression("f32", [body.input(axes)], axes, 1));
    });
    // Rounding brings the product's sixteenths back to whole numbers.
    const product = loop.dot(x, y);
    loop.output("float32", product, body.strides(outer));
    if (random.chance(0.6)) body.output([body.input(outer), body.clamped(loop.unary("round", product))], outer);
    return;
  }
  const pool = Array.from({ length: isBundled ? 1 : random.integer(1, 3) }, () => body.input(all));
  if (kind !== "reduction") {
    body.output(pool, all);
    if (kind === "pointwise" && random.chance(0.5)) body[random.pick(["output", "scatter"] as const)](pool, all);
    return;
  }
  const totals: Ref[] = [];
  for (let count = random.integer(1, 3); count > 0; count--) {
    const x = body.clamped(body.expression(random.pick(["f32", "f32", "i32", "i64"]), [...pool, ...totals], all, 2));
    totals.push(loop.reduce(random.pick(["sum", "sum", "min", "max"]), x));
  }
  body.output(totals, outer);
  if (random.chance(0.6)) body.output([...pool, ...totals], all);
}

const BUNDLES: readonly (readonly RandomKind[])[] = [
  ["bundle", "bundle"],
  ["bundle", "bundle", "bundle"],
  ["bundle", "reduction"],
  ["reduction", "reduction"],
];

/** The same kernel for the same seed. It names at most six buffers, and runs on any device. */
export function randomCase(seed: number, kind: RandomKind = RANDOM_KINDS[seed % RANDOM_KINDS.length]): KernelCase {
  const random = new Random(seed);
  const kernel = new KernelBuilder({ slots: random.chance(0.5) });
  const kinds = kind === "bundle" ? random.pick(BUNDLES) : [kind];
  for (const own of kinds) writeLoop(own, kernel.loop(randomDomain(own, random)), random, kind === "bundle");
  return kernel.finish(`random ${kind} ${seed}`);
}

export const randomCases = (count: number, kind?: RandomKind, firstSeed = 0): KernelCase[] =>
  Array.from({ length: count }, (_, i) => randomCase(firstSeed + i, kind));
