import {
  type Expr,
  type Facts,
  type LaneType,
  type Operator,
  type ThreadType,
  isVectorType,
  laneTypeOf,
  typeWithLanes,
} from "./thread.ts";

/**
 * Constructors of the thread IR's expressions. They spread a scalar over the lanes of a vector operand, fold
 * constants, and keep a `ramp` a ramp for as long as they can: that is how aligned accesses are found.
 * They have WGSL's meaning; PyTorch's is in the code generator's `operations.ts`.
 */

/** A plain number takes the type of the other operand, or else `i32`. */
export type Term = Expr | number;

export const LANES = [0, 1, 2, 3] as const;

/** An int64 beyond the range stands for the nearest end of it. */
export function literal(type: LaneType, value: number): Expr {
  if (type === "int64") return { op: "literal", type, value: Math.trunc(value) || 0 };
  if (type === "bool") return { op: "literal", type, value: value === 0 ? 0 : 1 };
  return { op: "literal", type, value: type === "i32" ? value | 0 : type === "u32" ? value >>> 0 : Math.fround(value) };
}

export const int = (value: number): Expr => literal("i32", value);
export const float = (value: number): Expr => literal("f32", value);
export const TRUE = literal("bool", 1);
export const FALSE = literal("bool", 0);

export const isVector = (x: Expr): boolean => isVectorType(x.type);
export const isLiteral = (x: Expr, value: number): boolean => x.op === "literal" && x.value === value;
export const toExpr = (x: Term, like: ThreadType = "i32"): Expr =>
  typeof x === "number" ? literal(laneTypeOf(like), x) : x;

export const call = (fn: string, type: ThreadType, ...args: Expr[]): Expr => ({ op: "call", type, fn, args });
export const ramp = (x: Term): Expr => ({ op: "ramp", type: "vec4i", x: toExpr(x) });
export const splat = (x: Expr): Expr =>
  isVector(x) ? x : { op: "splat", type: typeWithLanes(laneTypeOf(x.type), true), x };
export const addressOf = (x: Expr): Expr => ({ op: "unary", type: x.type, operator: "&", x });

const isInt64 = (x: Expr): boolean => laneTypeOf(x.type) === "int64";

/** An int64 as an `i32`, if it is known to fit. What such values decide is worked out in 32 bits. */
export function narrowed(x: Expr): Expr | undefined {
  if (!isInt64(x)) return undefined;
  if (x.op === "splat") return narrowed(x.x);
  if (x.op === "literal") return (x.value | 0) === x.value ? int(x.value) : undefined;
  return x.op === "widen" ? x.x : undefined;
}

export function zero(type: ThreadType): Expr {
  if (type.startsWith("subgroup_matrix")) return call(type, type);
  return isVectorType(type) ? splat(literal(laneTypeOf(type), 0)) : literal(laneTypeOf(type), 0);
}

/** A vector of four scalars. */
export function vector(lanes: readonly Expr[]): Expr {
  const type = typeWithLanes(laneTypeOf(lanes[0].type), true);
  return call(type, type, ...lanes);
}

/** One lane of a vector. A scalar is the same in every lane. */
export function lane(x: Expr, index: Term): Expr {
  if (!isVector(x)) return x;
  if (x.op === "splat") return x.x;
  if (x.op === "ramp") return add(x.x, index);
  if (x.op === "widen") return convert(lane(x.x, index), "int64");
  if (x.op === "call" && x.fn === x.type && x.args.length === 4 && typeof index === "number") return x.args[index];
  return { op: "lane", type: laneTypeOf(x.type), x, index: toExpr(index) };
}

export const NO_FACTS: Facts = { multipleOf: 1, nonNegative: false };
export const factsOfNumber = (value: number): Facts => ({
  multipleOf: value % 4 === 0 ? 4 : value % 2 === 0 ? 2 : 1,
  nonNegative: value >= 0,
});

/** The facts that hold of a value that is one of the two, or their sum. */
export const commonFacts = (a: Facts, b: Facts): Facts => ({
  multipleOf: a.multipleOf < b.multipleOf ? a.multipleOf : b.multipleOf,
  nonNegative: a.nonNegative && b.nonNegative,
});

export function factsOf(expr: Expr): Facts {
  if (expr.type !== "i32") return NO_FACTS;
  if (expr.op === "literal") return factsOfNumber(expr.value);
  if (expr.op === "name") return expr.facts ?? NO_FACTS;
  if (expr.op === "call" && ["min", "max", "select"].includes(expr.fn)) {
    return commonFacts(factsOf(expr.args[0]), factsOf(expr.args[1]));
  }
  if (expr.op !== "binary") return NO_FACTS;
  const x = factsOf(expr.x);
  const y = factsOf(expr.y);
  const both = commonFacts(x, y);
  switch (expr.operator) {
    case "+":
    case "%":
      return both;
    case "-":
      return { ...both, nonNegative: false };
    case "*":
      return { ...both, multipleOf: factsOfNumber(x.multipleOf * y.multipleOf).multipleOf };
    case "/":
      return { ...both, multipleOf: 1 };
    case ">>":
      return { ...x, multipleOf: 1 };
    case "&":
      return { multipleOf: x.multipleOf > y.multipleOf ? x.multipleOf : y.multipleOf, nonNegative: y.nonNegative };
    default:
      return NO_FACTS;
  }
}

export const isMultipleOfFour = (x: Expr): boolean => factsOf(x).multipleOf === 4;
/** Whether the lanes are four consecutive integers that start at a multiple of 4. */
export const isAlignedRamp = (x: Expr): x is Expr & { op: "ramp" } => x.op === "ramp" && isMultipleOfFour(x.x);

const FOLDS: Partial<Record<Operator, (x: number, y: number) => number | boolean>> = {
  "+": (x, y) => x + y,
  "-": (x, y) => x - y,
  "*": (x, y) => x * y,
  "/": (x, y) => x / y,
  "%": (x, y) => x % y,
  "&": (x, y) => x & y,
  "|": (x, y) => x | y,
  "^": (x, y) => x ^ y,
  "==": (x, y) => x === y,
  "!=": (x, y) => x !== y,
  "<": (x, y) => x < y,
  "<=": (x, y) => x <= y,
};
const COMPARISONS: readonly Operator[] = ["==", "!=", "<", "<="];
const unsplat = (x: Expr): Expr => (x.op === "splat" ? x.x : x);

function foldLiterals(operator: Operator, type: LaneType, x: number, y: number): Expr | undefined {
  if (operator === "<<") return literal(type, x << y);
  if (operator === ">>") return literal(type, type === "u32" ? x >>> y : x >> y);
  if (operator === "*" && (type === "i32" || type === "u32")) return literal(type, Math.imul(x, y));
  const result = FOLDS[operator]?.(x, y);
  return result === undefined ? undefined : literal(typeof result === "boolean" ? "bool" : type, Number(result));
}

/** On operands that fit 32 bits, these give the same in any width. */
const WIDTHLESS: readonly Operator[] = [...COMPARISONS, "&", "|", "^"];

function simplifyInt64(operator: Operator, x: Expr, y: Expr): Expr | undefined {
  const [left, right] = [narrowed(x), narrowed(y)];
  if (!left || !right || !WIDTHLESS.includes(operator)) return dropNeutral(operator, x, y);
  const result = binary(operator, left, right);
  return COMPARISONS.includes(operator) ? result : convert(result, "int64");
}

function dropNeutral(operator: Operator, x: Expr, y: Expr): Expr | undefined {
  if (isLiteral(y, 0) && ["+", "-", "<<", ">>"].includes(operator)) return x;
  if (isLiteral(y, 1) && (operator === "*" || operator === "/")) return x;
  if (isLiteral(x, operator === "+" ? 0 : 1) && (operator === "+" || operator === "*")) return y;
  if (operator === "*" && (isLiteral(x, 0) || isLiteral(y, 0))) return toExpr(0, x.type);
  return operator === "%" && isLiteral(y, 1) ? toExpr(0, x.type) : undefined;
}

function simplifyIntegers(operator: Operator, x: Expr, y: Expr): Expr | undefined {
  const plain = dropNeutral(operator, x, y);
  if (plain) return plain;
  if (operator === "+" && y.op === "literal" && x.op === "binary" && x.operator === "+" && x.y.op === "literal") {
    return add(x.x, add(x.y, y));
  }
  if (x.op === "ramp" && !isVector(y)) {
    if (operator === "+" || operator === "-") return ramp(binary(operator, x.x, y));
    if (isAlignedRamp(x) && isMultipleOfFour(y)) {
      if (operator === "<") return binary("<", x.x, y);
      const positive = factsOf(x.x).nonNegative && factsOf(y).nonNegative && !isLiteral(y, 0);
      if (positive && operator === "/") return binary("/", x.x, y);
      if (positive && operator === "%") return ramp(binary("%", x.x, y));
    }
  }
  if (y.op === "ramp" && !isVector(x)) {
    if (operator === "+") return ramp(add(x, y.x));
    if (operator === "<=" && isAlignedRamp(y) && isMultipleOfFour(x)) return binary("<=", x, y.x);
  }
  return undefined;
}

export function binary(operator: Operator, left: Term, right: Term): Expr {
  const shifts = operator === "<<" || operator === ">>";
  const x = unsplat(toExpr(left, typeof right === "number" || shifts ? "i32" : right.type));
  const y = unsplat(shifts && !isInt64(x) ? convert(toExpr(right, "u32"), "u32") : toExpr(right, x.type));
  const type = laneTypeOf(x.type);
  if (type === "int64") {
    const simpler = simplifyInt64(operator, x, y);
    if (simpler) return simpler;
  } else if (x.op === "literal" && y.op === "literal") {
    const folded = foldLiterals(operator, type, x.value, y.value);
    if (folded) return folded;
  }
  const simpler = type === "i32" || type === "u32" ? simplifyIntegers(operator, x, y) : undefined;
  if (simpler) return simpler;
  if (type === "bool" && (operator === "&" || operator === "|")) {
    const neutral = operator === "&" ? 1 : 0;
    if (x.op === "literal") return x.value === neutral ? y : x;
    if (y.op === "literal") return y.value === neutral ? x : y;
    if (x === y) return x;
  }
  const wide = isVector(x) || isVector(y);
  const result = typeWithLanes(COMPARISONS.includes(operator) ? "bool" : type, wide);
  return { op: "binary", type: result, operator, x: wide ? splat(x) : x, y: wide ? splat(y) : y };
}

const chain =
  (operator: Operator) =>
  (first: Term, ...rest: Term[]): Expr =>
    toExpr(rest.reduce((x, y) => binary(operator, x, y), first));

export const add = chain("+");
export const sub = chain("-");
export const mul = chain("*");
export const div = chain("/");
export const rem = chain("%");
export const and = chain("&");
export const or = chain("|");
export const xor = chain("^");
export const shl = chain("<<");
export const shr = chain(">>");
export const eq = (x: Term, y: Term): Expr => binary("==", x, y);
export const ne = (x: Term, y: Term): Expr => binary("!=", x, y);
export const lt = (x: Term, y: Term): Expr => binary("<", x, y);
export const le = (x: Term, y: Term): Expr => binary("<=", x, y);
export const gt = (x: Term, y: Term): Expr => binary("<", y, x);
export const ge = (x: Term, y: Term): Expr => binary("<=", y, x);
export const ceilDiv = (x: Term, y: Term): Expr => div(add(x, sub(y, 1)), y);

export function neg(x: Expr): Expr {
  if (x.op === "splat") return neg(x.x);
  return x.op === "literal" && !isInt64(x) ? toExpr(-x.value, x.type) : { op: "unary", type: x.type, operator: "-", x };
}

export function not(x: Expr): Expr {
  if (x.op === "splat") return not(x.x);
  const logical = laneTypeOf(x.type) === "bool";
  if (x.op === "literal" && !isInt64(x)) return toExpr(logical ? 1 - x.value : ~x.value, x.type);
  return { op: "unary", type: x.type, operator: logical ? "!" : "~", x };
}

/** Calls a function that works lane by lane. Its result has the first argument's type unless `result` is given. */
export function lanewise(fn: string, terms: readonly Term[], result?: LaneType): Expr {
  const like = terms.find((term) => typeof term !== "number")?.type ?? "i32";
  const args = terms.map((term) => unsplat(toExpr(term, like)));
  const wide = args.some(isVector);
  return call(fn, typeWithLanes(result ?? laneTypeOf(like), wide), ...(wide ? args.map(splat) : args));
}

const extreme =
  (fn: "min" | "max") =>
  (left: Term, right: Term): Expr => {
    const result = lanewise(fn, [left, right]);
    const [x, y] = result.op === "call" ? result.args : [];
    return x.op === "literal" && y.op === "literal" ? toExpr(Math[fn](x.value, y.value), x.type) : result;
  };

export const min = extreme("min");
export const max = extreme("max");
export const fma = (x: Term, y: Term, z: Term): Expr => lanewise("fma", [x, y, z]);

export function select(condition: Expr, whenTrue: Term, whenFalse: Term): Expr {
  const x = unsplat(toExpr(whenTrue, typeof whenFalse === "number" ? "i32" : whenFalse.type));
  const y = unsplat(toExpr(whenFalse, x.type));
  const test = unsplat(condition);
  if (test.op === "literal") return test.value ? x : y;
  const [first, second] = [narrowed(x), narrowed(y)];
  if (first && second) return convert(select(test, first, second), "int64");
  if (!isVector(test) && x.op === "ramp" && y.op === "ramp") return ramp(select(test, x.x, y.x));
  if (!isVector(test) && !isVector(x) && !isVector(y)) return call("select", x.type, y, x, test);
  return call("select", splat(x).type, splat(y), splat(x), test);
}

/** WGSL's conversion of values. No float may become an int64 here. */
export function convert(x: Expr, to: LaneType): Expr {
  if (laneTypeOf(x.type) === to) return x;
  if (x.op === "splat") return splat(convert(x.x, to));
  if (isInt64(x)) {
    const narrow = narrowed(x);
    if (narrow) return convert(narrow, to);
    return to === "bool" ? ne(x, 0) : lanewise(to === "f32" ? "int64_to_float" : "int64_to_int", [x], to);
  }
  if (x.op === "literal") return literal(to, x.value);
  const type = typeWithLanes(to, isVector(x));
  if (to === "int64") return { op: "widen", type, x: convert(x, "i32") };
  return call(type, type, x);
}

export function bitcast(x: Expr, to: LaneType): Expr {
  const type = typeWithLanes(to, isVector(x));
  return call(`bitcast<${type}>`, type, x);
}
