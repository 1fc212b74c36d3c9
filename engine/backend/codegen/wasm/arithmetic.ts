import { type BinaryOp, type Combiner, type ScalarType, type UnaryOp, unaryResult } from "../../../ir/loop.ts";
import type { FunctionBuilder } from "./builder.ts";
import { constant, type Expr, op, select } from "./expression.ts";
import { errorFunction, floatRemainder, hostMath, power } from "./scalar-math.ts";
import {
  apply,
  constantValue,
  isFloatType,
  isWide,
  knownNumber,
  machineType,
  shapeOf,
  type Value,
  valueOf,
  varies,
  vectorOf,
} from "./value.ts";
import { blend, VectorMath } from "./vector-math.ts";

/** Applies instructions that exist for scalars and, under `vectorName`, for vectors. */
function direct(f: FunctionBuilder, type: ScalarType, operands: Value[], name: string, vectorName?: string): Value {
  const from = operands[0].type;
  return apply(f, type, operands, {
    scalar: (...args) => op(`${machineType(from)}.${name}`, ...args),
    vector: (...args) => op(vectorName ?? `${shapeOf(from)}.${name}`, ...args),
  });
}

export function unary(f: FunctionBuilder, fn: UnaryOp, x: Value): Value {
  const { type } = x;
  const owner = machineType(type);
  const zero = constantValue(type, 0);
  switch (fn) {
    case "neg":
      return isFloatType(type) ? direct(f, type, [x], fn) : binary(f, "sub", zero, x);
    case "abs":
      return isFloatType(type) ? direct(f, type, [x], fn) : binary(f, "max", x, unary(f, "neg", x));
    case "not":
      return binary(f, "xor", x, constantValue(type, -1));
    case "signbit": {
      const integer = type === "f32" ? "i32" : "i64";
      return apply(f, "bool", [x], {
        scalar: (a) => op(`${integer}.lt_s`, op(`${integer}.reinterpret_${owner}`, a), constant(integer, 0)),
        vector: (a) => op("i32x4.shr_s", a, 31),
      });
    }
    case "reinterpret": {
      const result = unaryResult(fn, type);
      return apply(f, result, [x], { scalar: (a) => op(`${result}.reinterpret_${owner}`, a), vector: (a) => a });
    }
    case "sqrt":
    case "floor":
    case "ceil":
    case "trunc":
      return direct(f, type, [x], fn);
    case "round":
      return direct(f, type, [x], "nearest");
    case "rsqrt":
      return binary(f, "div", constantValue(type, 1), unary(f, "sqrt", x));
    default:
      if (type === "f32") return apply(f, type, [x], { vector: (a) => new VectorMath(f)[fn](a) });
      return apply(f, type, [x], { scalar: (a) => (fn === "erf" ? errorFunction(f, a) : hostMath(f, fn, a)) });
  }
}

/** WebAssembly traps on a zero divisor, and on the lowest integer divided by -1. */
function integerDivision(f: FunctionBuilder, fn: "div" | "rem", x: Value, y: Value): Value {
  const owner = machineType(x.type);
  const number = (value: number): Expr => constant(owner, value);
  const divisor = knownNumber(y) ?? 0;
  const scalar = (a: Expr, b: Expr): Expr => {
    if (divisor > 0) return op(`${owner}.${fn}_s`, a, b);
    const trivial = f.let(op(`${owner}.le_u`, op(`${owner}.add`, b, number(1)), number(1)));
    const result = op(`${owner}.${fn}_s`, a, select(trivial, number(1), b));
    return fn === "rem" ? result : select(trivial, op(`${owner}.mul`, a, b), result);
  };
  const shift = Math.log2(divisor);
  const byShift = (a: Expr): Expr => {
    const biased = op("i32x4.add", a, op("v128.and", op("i32x4.shr_s", a, 31), f.vector("i32", divisor - 1)));
    if (fn === "div") return op("i32x4.shr_s", biased, shift);
    return op("i32x4.sub", a, op("v128.and", biased, f.vector("i32", -divisor)));
  };
  return apply(f, x.type, [x, y], { scalar, vector: Number.isInteger(shift) ? byShift : undefined });
}

function extremum(f: FunctionBuilder, fn: "min" | "max", x: Value, y: Value): Value {
  const { type } = x;
  const owner = machineType(type);
  if (!isFloatType(type)) {
    return apply(f, type, [x, y], {
      scalar: (a, b) => select(op(`${owner}.${fn === "min" ? "lt_s" : "gt_s"}`, a, b), a, b),
      vector: (a, b) => op(`i32x4.${fn}_s`, a, b),
    });
  }
  // `f32x4.max` takes eight instructions on x86. `pmax` takes one, and passes on a NaN in its first operand.
  const ordered = !Number.isNaN(knownNumber(y) ?? NaN);
  const vector = (a: Expr, b: Expr): Expr => {
    const picked = op(`f32x4.p${fn}`, a, b);
    return ordered ? picked : op("v128.or", picked, op("f32x4.ne", b, b));
  };
  return apply(f, type, [x, y], type === "f32" ? { vector } : { scalar: (a, b) => op(`f64.${fn}`, a, b) });
}

function inDoubles(f: FunctionBuilder, x: Value, y: Value, scalar: (a: Expr, b: Expr) => Expr): Value {
  return cast(f, x.type, apply(f, "f64", [cast(f, "f64", x), cast(f, "f64", y)], { scalar }));
}

export function binary(f: FunctionBuilder, fn: BinaryOp, x: Value, y: Value): Value {
  const { type } = x;
  const float = isFloatType(type);
  switch (fn) {
    case "add":
    case "sub":
    case "mul":
      return direct(f, type, [x, y], fn);
    case "div":
      return float ? direct(f, type, [x, y], fn) : integerDivision(f, fn, x, y);
    case "rem":
      return float ? inDoubles(f, x, y, (a, b) => floatRemainder(f, a, b)) : integerDivision(f, fn, x, y);
    case "pow":
      if (type === "f32") return apply(f, type, [x, y], { vector: (a, b) => new VectorMath(f).pow(a, b) });
      return apply(f, type, [x, y], { scalar: (a, b) => power(f, a, b) });
    case "atan2":
      return inDoubles(f, x, y, (a, b) => hostMath(f, fn, a, b));
    case "min":
    case "max":
      return extremum(f, fn, x, y);
    case "and":
    case "or":
    case "xor":
      return direct(f, type, [x, y], fn, `v128.${fn}`);
    case "shl":
    case "shr": {
      const name = fn === "shl" ? fn : "shr_s";
      // A vector shift takes one count for all lanes.
      if (type === "i32" && varies(x) && !varies(y))
        return valueOf(f, type, op(`i32x4.${name}`, vectorOf(f, x), y.parts[0]));
      return apply(f, type, [x, y], { scalar: (a, b) => op(`${machineType(type)}.${name}`, a, b) });
    }
    case "eq":
    case "ne":
      return direct(f, "bool", [x, y], fn);
    case "lt":
    case "le":
      return direct(f, "bool", [x, y], float ? fn : `${fn}_s`);
  }
}

export function choose(f: FunctionBuilder, condition: Value, x: Value, y: Value): Value {
  const vector = (mask: Expr, a: Expr, b: Expr): Expr => {
    if (Object.is(knownNumber(y), 0)) return op("v128.and", a, mask);
    return Object.is(knownNumber(x), 0) ? op("v128.andnot", b, mask) : blend(f, mask, a, b);
  };
  return apply(f, x.type, [condition, x, y], { scalar: select, vector });
}

function conversion(from: ScalarType, to: ScalarType): string {
  if (isFloatType(to)) return !isFloatType(from) ? `convert_${from}_s` : isWide(to) ? "promote_f32" : "demote_f64";
  return isFloatType(from) ? `trunc_sat_${from}_s` : isWide(to) ? "extend_i32_s" : "wrap_i64";
}

export function cast(f: FunctionBuilder, type: ScalarType, x: Value): Value {
  if (x.type === type) return x;
  if (type === "bool") return binary(f, "ne", x, constantValue(x.type, 0));
  if (x.type === "bool") return choose(f, x, constantValue(type, 1), constantValue(type, 0));
  return apply(f, type, [x], {
    scalar: (a) => op(`${type}.${conversion(x.type, type)}`, a),
    vector: (a) => op(type === "f32" ? "f32x4.convert_i32x4_s" : "i32x4.trunc_sat_f32x4_s", a),
  });
}

const COMBINERS = {
  sum: { fn: "add", identity: 0 },
  prod: { fn: "mul", identity: 1 },
  min: { fn: "min", identity: Infinity },
  max: { fn: "max", identity: -Infinity },
} as const;

export const combine = (f: FunctionBuilder, combiner: Combiner, x: Value, y: Value): Value =>
  binary(f, COMBINERS[combiner].fn, x, y);

export const identityOf = (combiner: Combiner, type: ScalarType): Value =>
  constantValue(type, COMBINERS[combiner].identity);

/** The conjunction of the masks that are present. */
export function bothOf(f: FunctionBuilder, x: Value | undefined, y: Value | undefined): Value | undefined {
  return x && y ? binary(f, "and", x, y) : (x ?? y);
}
