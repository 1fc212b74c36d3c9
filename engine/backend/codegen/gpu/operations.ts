import type { DType } from "../../../core/dtype.ts";
import type { BinaryOp, Combiner, ScalarType, UnaryOp } from "../../../ir/loop.ts";
import { type Expr, LANE_TYPE_OF, type LaneType, type Operator, laneTypeOf } from "../../../ir/thread.ts";
import type { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";

/** The loop IR's operations, with its meaning, as thread expressions. Operands are scalars or vectors in any mix. */

const INT_MIN = -(2 ** 31);
const INT_MAX = 2 ** 31 - 1;
const saturate = (value: number): number => Math.max(INT_MIN, Math.min(INT_MAX, Math.trunc(value)));

export function constantOf(type: ScalarType, value: number): Expr {
  const lane = LANE_TYPE_OF[type];
  return e.literal(lane, lane === "i32" ? saturate(value) : value);
}

const GUARDED_UNARY: Partial<Record<UnaryOp, string>> = {
  exp: "exponential",
  expm1: "exp_minus_one",
  log: "logarithm",
  log1p: "log_one_plus",
  sqrt: "square_root",
  rsqrt: "inverse_root",
  sin: "sine",
  cos: "cosine",
  tanh: "hyperbolic_tangent",
  erf: "error_function",
};

function reinterpreted(x: Expr): Expr {
  if (laneTypeOf(x.type) === "f32") return e.bitcast(x, "i32");
  // WGSL refuses a constant that is NaN or infinite, unless it is written as the printer writes those.
  return x.op === "literal" ? e.float(new Float32Array(Int32Array.of(x.value).buffer)[0]) : e.bitcast(x, "f32");
}

export function unaryOperation(fn: UnaryOp, x: Expr): Expr {
  if (fn === "neg") return e.neg(x);
  if (fn === "not") return e.not(x);
  if (fn === "signbit") return e.lanewise("sign_bit", [x], "bool");
  if (fn === "reinterpret") return reinterpreted(x);
  if (laneTypeOf(x.type) === "int64") return e.lanewise(`int64_${fn}`, [x]);
  if (fn === "abs" && x.op === "literal") return e.toExpr(Math.abs(x.value), x.type);
  if (fn === "abs" && laneTypeOf(x.type) === "i32") return e.lanewise("int_abs", [x]);
  return e.lanewise(GUARDED_UNARY[fn] ?? fn, [x]);
}

const OPERATORS: Partial<Record<BinaryOp, Operator>> = {
  add: "+",
  sub: "-",
  mul: "*",
  and: "&",
  or: "|",
  xor: "^",
  eq: "==",
  ne: "!=",
  lt: "<",
  le: "<=",
};

const GUARDED_BINARY: Partial<Record<BinaryOp, string>> = {
  div: "divide",
  rem: "float_remainder",
  pow: "power",
  atan2: "arc_tangent",
  min: "minimum",
  max: "maximum",
};

const GUARDED_COMPARISONS: Partial<Record<BinaryOp, string>> = { eq: "equal", lt: "less", le: "less_equal" };

function floatOperation(fn: BinaryOp, x: Expr, y: Expr): Expr {
  if (fn === "ne") return x === y ? e.lanewise("is_nan", [x], "bool") : e.not(floatOperation("eq", x, y));
  const comparison = GUARDED_COMPARISONS[fn];
  if (comparison) return e.lanewise(comparison, [x, y], "bool");
  if (fn === "div" && y.op === "literal" && Math.abs(Math.log2(Math.abs(y.value))) < 100) {
    if (Number.isInteger(Math.log2(Math.abs(y.value)))) return e.mul(x, 1 / y.value);
  }
  if (fn === "pow" && e.isLiteral(y, 2)) return e.mul(x, x);
  if (fn === "pow" && e.isLiteral(y, 3)) return e.mul(x, x, x);
  // A driver folds x / x to 1.
  if (fn === "div" && x === y) {
    const isOrdinary = e.and(e.lanewise("is_finite", [x], "bool"), e.not(floatOperation("eq", x, e.zero("f32"))));
    return e.select(isOrdinary, e.literal("f32", 1), NaN);
  }
  const guarded = GUARDED_BINARY[fn];
  if (guarded) return e.lanewise(guarded, [x, y]);
  // A driver folds x * 0 and x - x to 0, which loses NaN. It cannot see through a select on the bits.
  if ((fn === "mul" && (e.isLiteral(x, 0) || e.isLiteral(y, 0))) || (fn === "sub" && x === y)) {
    const result = e.binary(fn === "mul" ? "*" : "-", x, y);
    return e.select(e.lanewise("is_finite", [e.isLiteral(x, 0) ? y : x], "bool"), result, NaN);
  }
  return e.binary(OPERATORS[fn] as Operator, x, y);
}

function integerOperation(fn: BinaryOp, x: Expr, y: Expr): Expr {
  switch (fn) {
    case "min":
    case "max":
      // The built-in keeps what is known of an index, and is safe where no operand can be a negation.
      return e.factsOf(x).nonNegative && e.factsOf(y).nonNegative ? e[fn](x, y) : e.lanewise(`int_${fn}`, [x, y]);
    case "div":
    case "rem": {
      if (e.isLiteral(y, 0)) return e.int(0);
      const natural = e.factsOf(x.op === "ramp" ? x.x : x).nonNegative && e.factsOf(y).nonNegative;
      // WGSL's remainder by zero is 0 already, and its quotient is the dividend.
      if (fn === "rem" && natural) return e.rem(x, y);
      if (fn === "div" && y.op === "literal" && y.value > 0) return e.div(x, y);
      if (fn === "div" && natural) return e.select(e.eq(y, 0), 0, e.div(x, y));
      return e.lanewise(fn === "div" ? "int_divide" : "int_remainder", [x, y]);
    }
    case "shl":
      if (y.op !== "literal" || x.op === "literal") return e.lanewise("shift_left", [x, y]);
      return y.value > 31 ? e.int(0) : e.shl(x, y.value & 31);
    case "shr":
      return e.shr(x, y.op === "literal" ? Math.min(y.value, 31) & 31 : e.min(y, 31));
    default:
      return e.binary(OPERATORS[fn] as Operator, x, y);
  }
}

const INT64_OPERATORS: Partial<Record<BinaryOp, Operator>> = { ...OPERATORS, div: "/", rem: "%", shl: "<<", shr: ">>" };

function int64Operation(fn: BinaryOp, x: Expr, y: Expr): Expr {
  const [left, right] = [e.narrowed(x), e.narrowed(y)];
  // The one quotient that outgrows its operands is that of the least integer and -1.
  const staysNarrow = ["min", "max", "rem"].includes(fn) || (fn === "div" && right && e.factsOf(right).nonNegative);
  if (left && right && staysNarrow) return e.convert(integerOperation(fn, left, right), "int64");
  const operator = INT64_OPERATORS[fn];
  return operator ? e.binary(operator, x, y) : e.lanewise(`int64_${fn}`, [x, y]);
}

export function binaryOperation(fn: BinaryOp, x: Expr, y: Expr): Expr {
  const type = laneTypeOf(x.type);
  if (type === "bool") return fn === "xor" ? e.ne(x, y) : e.binary(OPERATORS[fn] as Operator, x, y);
  if (type === "int64") return int64Operation(fn, x, y);
  return type === "f32" ? floatOperation(fn, x, y) : integerOperation(fn, x, y);
}

export function castOperation(x: Expr, type: ScalarType): Expr {
  const to = LANE_TYPE_OF[type];
  if (laneTypeOf(x.type) !== "f32" || to === "f32") return e.convert(x, to);
  if (to !== "bool") return e.lanewise(to === "i32" ? "float_to_int" : "float_to_int64", [x], to);
  return e.ne(e.lanewise("magnitude_bits", [x], "u32"), 0);
}

export function narrowOperation(x: Expr, dtype: DType): Expr {
  if (dtype === "float16" || dtype === "bfloat16") return e.lanewise(`round_to_${dtype}`, [x]);
  if (dtype === "uint8") return e.and(x, 255);
  if (dtype !== "int8" && dtype !== "int16") return x;
  const unused = dtype === "int8" ? 24 : 16;
  return e.shr(e.shl(x, unused), unused);
}

export function boundOperation(x: Expr, limit: Expr, mask: Expr): Expr {
  const index = e.narrowed(x) ?? x;
  const end =
    laneTypeOf(limit.type) === "i32" ? limit : (e.narrowed(limit) ?? e.lanewise("int64_to_limit", [limit], "i32"));
  return e.lanewise(
    laneTypeOf(index.type) === "i32" ? "checked_index" : "int64_checked_index",
    [index, end, mask],
    "i32",
  );
}

/** Four aligned lanes are the four words of one call. */
export function randomOperation(builder: ThreadBuilder, index: Expr, key: { readonly [K in KeyPart]: Expr }): Expr {
  const words = (position: Expr): Expr =>
    e.call("philox", "vec4i", e.shr(position, 2), key.offset, key.seedLow, key.seedHigh);
  if (e.isAlignedRamp(index)) return words(index.x);
  const named = builder.let("position", index);
  const word = (position: Expr): Expr => e.lane(words(position), e.and(position, 3));
  return e.isVector(named) ? e.vector(e.LANES.map((lane) => word(e.lane(named, lane)))) : word(named);
}

type KeyPart = "seedLow" | "seedHigh" | "offset";

export const COMBINING_OPS = { sum: "add", prod: "mul", min: "min", max: "max" } as const;

export const combine = (combiner: Combiner, x: Expr, y: Expr): Expr => binaryOperation(COMBINING_OPS[combiner], x, y);

export function identityOf(combiner: Combiner, type: LaneType): Expr {
  if (combiner === "sum" || combiner === "prod") return e.literal(type, combiner === "sum" ? 0 : 1);
  if (type !== "i32") return e.literal(type, combiner === "min" ? Infinity : -Infinity);
  return e.int(combiner === "min" ? INT_MAX : INT_MIN);
}
