import type { DType } from "../core/dtype.ts";

/**
 * The loop IR: a body in SSA form, evaluated at each point of a rectangular domain. Both devices share it.
 *
 * It is generic in its sizes. The compiler fuses loops whose sizes are symbolic; a finished kernel has
 * `Extent`s, which are constants or slots that are filled when the kernel is prepared.
 */
export type Extent = number | { readonly slot: number };

/** The types that a body computes in. A GPU has no `f64`. */
export type ScalarType = "bool" | "i32" | "i64" | "f32" | "f64";

export const SCALAR_TYPES: Readonly<Record<DType, ScalarType>> = {
  bool: "bool",
  uint8: "i32",
  int8: "i32",
  int16: "i32",
  int32: "i32",
  int64: "i64",
  float16: "f32",
  bfloat16: "f32",
  float32: "f32",
  float64: "f64",
};

/** The dtype that holds a scalar type without loss. */
export const DTYPE_OF_TYPE: Readonly<Record<ScalarType, DType>> = {
  bool: "bool",
  i32: "int32",
  i64: "int64",
  f32: "float32",
  f64: "float64",
};

/** The position of an instruction in its body. An instruction refers only to earlier ones. */
export type Ref = number;

/** `offset + Σ strides[a] · axis a + dynamic`, counted in elements. Strides and the offset may be negative. */
export interface Index<S = Extent> {
  readonly offset: S;
  /** One for each axis of the loop. */
  readonly strides: readonly S[];
  /** An `i32` for all that is not affine, such as a gathered row. */
  readonly dynamic?: Ref;
}

/** These take and give floats, with C's results at NaN, the infinities and signed zeros. `round` ties to even. */
export const FLOAT_UNARY_OPS = [
  "exp",
  "expm1",
  "log",
  "log1p",
  "sqrt",
  "rsqrt",
  "sin",
  "cos",
  "tanh",
  "erf",
  "floor",
  "ceil",
  "trunc",
  "round",
] as const;

/**
 * `neg` and `abs` take any number; `not` is logical on bool and bitwise on integers; `signbit` takes a float.
 * `reinterpret` keeps the bits, and turns a float into the integer of its width, or back.
 */
export type UnaryOp = (typeof FLOAT_UNARY_OPS)[number] | "neg" | "abs" | "not" | "signbit" | "reinterpret";

const TWINS = { bool: "bool", i32: "f32", f32: "i32", i64: "f64", f64: "i64" } as const;

export const unaryResult = (fn: UnaryOp, operand: ScalarType): ScalarType =>
  fn === "signbit" ? "bool" : fn === "reinterpret" ? TWINS[operand] : operand;

/**
 * Both operands have one type. Integers wrap. Integer `div` and every `rem` truncate toward zero; by an integer
 * zero they give 0 and never trap. `pow` and `atan2` take floats. `min` and `max` pass NaN on. `and`, `or` and
 * `xor` take bool or integers. `shr` keeps the sign, and a shift count is less than the width. Bool takes
 * only those three, `eq` and `ne`.
 */
export type BinaryOp =
  | "add"
  | "sub"
  | "mul"
  | "div"
  | "rem"
  | "pow"
  | "atan2"
  | "min"
  | "max"
  | "and"
  | "or"
  | "xor"
  | "shl"
  | "shr"
  | CompareOp;

/** These give bool, and follow IEEE 754 at NaN: `ne(x, x)` is the test for it. */
export type CompareOp = "eq" | "ne" | "lt" | "le";

/** Never on bool. `min` and `max` pass NaN on. Float sums are blocked or pairwise, not one running total. */
export type Combiner = "sum" | "prod" | "min" | "max";

export type Instruction<S = Extent> =
  /** May be NaN or infinite. An integer constant beyond its type's range saturates. */
  | { readonly op: "constant"; readonly type: ScalarType; readonly value: number }
  /** A number that is passed at each launch. */
  | { readonly op: "scalar"; readonly type: ScalarType; readonly slot: number }
  | { readonly op: "index"; readonly type: "i32"; readonly index: Index<S> }
  /** Widens to the buffer's scalar type. Where `mask` is false it gives 0, and the index may be out of range. */
  | {
      readonly op: "load";
      readonly type: ScalarType;
      readonly buffer: number;
      readonly index: Index<S>;
      readonly mask?: Ref;
    }
  | { readonly op: "unary"; readonly type: ScalarType; readonly fn: UnaryOp; readonly x: Ref }
  | { readonly op: "binary"; readonly type: ScalarType; readonly fn: BinaryOp; readonly x: Ref; readonly y: Ref }
  | { readonly op: "select"; readonly type: ScalarType; readonly condition: Ref; readonly x: Ref; readonly y: Ref }
  /** Float to integer truncates and saturates; to bool is `x != 0`; `i64` to `i32` wraps. */
  | { readonly op: "cast"; readonly type: ScalarType; readonly x: Ref }
  /** Rounds (to even) or wraps as storing to `dtype` and loading again would. */
  | { readonly op: "narrow"; readonly type: ScalarType; readonly dtype: DType; readonly x: Ref }
  /**
   * Word `i & 3` of Philox4x32-10 with the key (`seedLow`, `seedHigh`) and the counter (`i >> 2`, 0, `offset`, 0),
   * where `i` is the index. The three are `i32`s that depend on no axis.
   */
  | {
      readonly op: "random";
      readonly type: "i32";
      readonly seedLow: Ref;
      readonly seedHigh: Ref;
      readonly offset: Ref;
      readonly index: Index<S>;
    }
  /**
   * Gives `x` if `0 <= x < limit`, as an `i32`. Otherwise it gives 0 and, unless `mask` is false, the device
   * reports an `IndexError` that names `x` and `limit`: at once on the CPU, at the next read on a GPU. A negative
   * `limit` stands for one of the other errors of `core/faults.ts`.
   */
  | { readonly op: "bound"; readonly type: "i32"; readonly x: Ref; readonly limit: Ref; readonly mask?: Ref }
  /** Combines `x` over all `reduce` axes. Later instructions may use the result at any point of those axes. */
  | { readonly op: "reduce"; readonly type: ScalarType; readonly combiner: Combiner; readonly x: Ref }
  /**
   * The sum of `x · y` over the `reduce` axes. `x` depends on no `column` axis, and `y` on no `row` axis. A `mask`
   * holds for the first positions of one axis, and says that nothing stored past them is used: a template may skip it.
   * A loop has one, or the two of `areTwinDots`.
   */
  | { readonly op: "dot"; readonly type: ScalarType; readonly x: Ref; readonly y: Ref; readonly mask?: Ref }
  | Moment<S>
  | Store<S>;

/**
 * Gathers a product's `x` over all its rows, or all its columns: the axes that `index` lacks. Order 1 is the sum, and
 * order 2 the sum of squared deviations from the mean. A loop has both or neither, and only on a GPU. What follows from
 * them varies along `index` alone.
 */
export interface Moment<S = Extent> {
  readonly op: "moment";
  readonly type: "f32";
  readonly order: number;
  readonly x: Ref;
  readonly index: Index<S>;
}

/**
 * Narrows `x` to the buffer's dtype and writes it. If its index depends on no `reduce` axis, it runs once for
 * each point of the other axes. Stores take effect after all loads of the same point, so a buffer that is
 * both read and written is read as it was. Only a store with a `dynamic` index can hit one element from
 * several points; then a `combiner` merges `x` with the element atomically, and without one any of them wins.
 * A buffer that is combined into is never loaded, and its dtype is 32 or 64 bits wide.
 */
export interface Store<S = Extent> {
  readonly op: "store";
  readonly buffer: number;
  readonly index: Index<S>;
  readonly x: Ref;
  readonly mask?: Ref;
  readonly combiner?: Combiner;
}

/**
 * Axes come in this order, and any role may have none or several. `parallel` axes are the batch of a matrix
 * product, and only that has `row` and `column` axes. Within a role, the last axis is the one to vectorise.
 */
export const AXIS_ROLES = ["parallel", "row", "column", "reduce"] as const;
export type AxisRole = (typeof AXIS_ROLES)[number];

/** A reduction down columns of up to this length may join a bundle. */
export const SHORT_COLUMN = 16;

export interface Axis<S = Extent> {
  /** At least 1. */
  readonly extent: S;
  readonly role: AxisRole;
}

export interface Loop<S = Extent> {
  readonly axes: readonly Axis<S>[];
  readonly body: readonly Instruction<S>[];
}

const REF_FIELDS = ["condition", "x", "y", "limit", "seedLow", "seedHigh", "offset", "mask"] as const;
type RefField = (typeof REF_FIELDS)[number];
type RefFields = Partial<Record<RefField, Ref>>;

export function operandsOf<S>(instruction: Instruction<S>): Ref[] {
  // Fusing a step asks this a million times, and named reads are far faster than computed ones.
  const { condition, x, y, limit, seedLow, seedHigh, offset, mask, index } = instruction as RefFields & {
    index?: Index<S>;
  };
  return [condition, x, y, limit, seedLow, seedHigh, offset, mask, index?.dynamic].filter((ref) => ref !== undefined);
}

/** Copies an instruction with other operands and another index. `mapIndex` need not keep `dynamic`. */
export function mapInstruction<S, T>(
  instruction: Instruction<S>,
  mapRef: (ref: Ref) => Ref,
  mapIndex: (index: Index<S>) => Index<T>,
): Instruction<T> {
  const copy: RefFields & { index?: unknown } = { ...(instruction as RefFields) };
  for (const field in copy) {
    const ref = copy[field as RefField];
    if (ref !== undefined && REF_FIELDS.includes(field as RefField)) copy[field as RefField] = mapRef(ref);
  }
  if ("index" in instruction) {
    const { offset, strides } = mapIndex(instruction.index);
    const { dynamic } = instruction.index;
    copy.index = dynamic === undefined ? { offset, strides } : { offset, strides, dynamic: mapRef(dynamic) };
  }
  return copy as Instruction<T>;
}

/** For each instruction, a bit for each axis that it varies along. A loop has at most 31 axes. */
export function axisMasks<S>(loop: Loop<S>): number[] {
  const reduced = roleMask(loop, "reduce");
  const masks: number[] = [];
  for (const instruction of loop.body) {
    let mask = 0;
    if (instruction.op !== "moment") for (const ref of operandsOf(instruction)) mask |= masks[ref];
    if ("index" in instruction) {
      instruction.index.strides.forEach((stride, axis) => (mask |= stride === 0 ? 0 : 1 << axis));
    }
    masks.push(instruction.op === "reduce" || instruction.op === "dot" ? mask & ~reduced : mask);
  }
  return masks;
}

export function roleMask<S>(loop: Loop<S>, role: AxisRole): number {
  return loop.axes.reduce((mask, axis, position) => (axis.role === role ? mask | (1 << position) : mask), 0);
}

/** For each instruction, how many sweeps over the `reduce` axes must end before its value is known. */
export function sweepsBefore<S>(loop: Loop<S>): number[] {
  const sweeps: number[] = [];
  for (const instruction of loop.body) {
    const needed = Math.max(0, ...operandsOf(instruction).map((ref) => sweeps[ref]));
    sweeps.push(instruction.op === "reduce" || instruction.op === "dot" ? needed + 1 : needed);
  }
  return sweeps;
}

/** The mask of a product's `dot`, if a block may be skipped where that fails at the block's start along `axes`. */
export function skipMask<S>(loop: Loop<S>, dot: Ref, axes: readonly number[]): Ref | undefined {
  const { mask } = loop.body[dot] as RefFields;
  return mask !== undefined && axes.length === 1 && axisMasks(loop)[mask] === 1 << axes[0] ? mask : undefined;
}

export const dotsOf = <S>({ body }: Loop<S>): Ref[] => [...body.keys()].filter((ref) => body[ref].op === "dot");

/** Whether a loop multiplies one vector by two matrices, as a gated layer does when it decodes. */
export function areTwinDots<S>(loop: Loop<S>): boolean {
  const dots = loop.body.filter((instruction) => instruction.op === "dot");
  const isPlain = dots.every(({ type, x, mask }) => type === "f32" && x === dots[0].x && mask === undefined);
  if (dots.length !== 2 || !isPlain || roleMask(loop, "parallel") || roleMask(loop, "row")) return false;
  const [sweeps, [first, second]] = [sweepsBefore(loop), dotsOf(loop)];
  return sweeps[first] === sweeps[second];
}

export const momentsOf = <S>({ body }: Loop<S>): Moment<S>[] => body.filter((each) => each.op === "moment");
