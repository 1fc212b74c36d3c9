import type { ScalarType } from "../../../ir/loop.ts";
import type { Block, FunctionBuilder } from "./builder.ts";
import { constant, type Expr, type Int, laneOp, op, toExpr } from "./expression.ts";

export const LANES = 4;
export const LANE_INDICES = [0, 1, 2, 3] as const;

/**
 * A value of the loop IR at one point, or at four neighbours. Four 32-bit values are one `v128`, in which true is
 * all ones; four 64-bit values are four scalars. A scalar bool is 0 or 1. Parts are locals or constants.
 */
export interface Value {
  readonly type: ScalarType;
  readonly parts: readonly Expr[];
  /** The block that defines a scalar which never changes. Its broadcast is made there, once. */
  home?: Block;
  broadcast?: Expr;
}

export const isWide = (type: ScalarType): boolean => type === "i64" || type === "f64";
export const isFloatType = (type: ScalarType): boolean => type === "f32" || type === "f64";
export const machineType = (type: ScalarType): Exclude<ScalarType, "bool"> => (type === "bool" ? "i32" : type);
export const shapeOf = (type: ScalarType): string => (type === "f32" ? "f32x4" : "i32x4");
export const varies = (value: Value): boolean => value.parts.length > 1 || value.parts[0].type === "v128";

export function valueOf(f: FunctionBuilder, type: ScalarType, expr: Int): Value {
  return { type, parts: [f.let(toExpr(expr))] };
}

export function constantValue(type: ScalarType, value: number): Value {
  if (isFloatType(type)) return { type, parts: [constant(machineType(type), value)] };
  if (type === "bool") return { type, parts: [constant("i32", value === 0 ? 0 : 1)] };
  const limit = type === "i64" ? 2n ** 63n : 2n ** 31n;
  const whole = value >= limit ? limit - 1n : value <= -limit ? -limit : BigInt(Math.trunc(value) || 0);
  return { type, parts: [constant(machineType(type), whole)] };
}

/** The number that a value is known to be. */
export function knownNumber({ parts: [part] }: Value): number | undefined {
  return part.op.endsWith(".const") ? Number(part.immediate) : undefined;
}

/** A 32-bit value as a `v128`. */
export function vectorOf(f: FunctionBuilder, value: Value): Expr {
  const { type, parts } = value;
  if (varies(value)) return parts[0];
  const known = knownNumber(value);
  if (known !== undefined) return f.vector(type === "f32" ? "f32" : "i32", type === "bool" ? -known : known);
  const splat = op(`${shapeOf(type)}.splat`, type === "bool" ? op("i32.sub", 0, parts[0]) : parts[0]);
  return value.home ? (value.broadcast ??= f.into(value.home, () => f.let(splat))) : f.let(splat);
}

export function laneOf(f: FunctionBuilder, value: Value, lane: number): Value {
  const { type, parts } = value;
  if (!varies(value)) return value;
  if (isWide(type)) return { type, parts: [parts[lane]] };
  const extracted = laneOp(`${shapeOf(type)}.extract_lane`, lane, parts[0]);
  return valueOf(f, type, type === "bool" ? op("i32.and", extracted, 1) : extracted);
}

export function fromLanes(f: FunctionBuilder, lanes: readonly Value[]): Value {
  const { type } = lanes[0];
  const scalars = lanes.map((lane) => lane.parts[0]);
  if (isWide(type)) return { type, parts: scalars };
  let vector = op(`${shapeOf(type)}.splat`, scalars[0]);
  for (let lane = 1; lane < LANES; lane++)
    vector = laneOp(`${shapeOf(type)}.replace_lane`, lane, vector, scalars[lane]);
  return valueOf(f, type, type === "bool" ? op("i32x4.neg", vector) : vector);
}

type Form = (...operands: Expr[]) => Expr;

/** Applies an operation in its vector form where that serves, and else lane by lane. It needs one of the two. */
export function apply(
  f: FunctionBuilder,
  type: ScalarType,
  operands: readonly Value[],
  forms: { readonly scalar?: Form; readonly vector?: Form },
): Value {
  const { scalar, vector } = forms;
  const varying = operands.some(varies);
  const narrow = !isWide(type) && !operands.some((operand) => isWide(operand.type));
  if (!scalar || (vector && varying && narrow)) {
    const result = valueOf(f, type, vector!(...operands.map((operand) => vectorOf(f, operand))));
    return varying ? result : laneOf(f, result, 0);
  }
  const atLane = (lane: number): Value =>
    valueOf(f, type, scalar(...operands.map((operand) => laneOf(f, operand, lane).parts[0])));
  return varying ? fromLanes(f, LANE_INDICES.map(atLane)) : atLane(0);
}

function partsOf(f: FunctionBuilder, value: Value, varying: boolean): readonly Expr[] {
  if (!varying || varies(value)) return value.parts;
  return isWide(value.type) ? LANE_INDICES.map(() => value.parts[0]) : [vectorOf(f, value)];
}

/** A value that `assign` can change. */
export function variableOf(f: FunctionBuilder, initial: Value, varying: boolean): Value {
  return { type: initial.type, parts: partsOf(f, initial, varying).map((part) => f.variable(part)) };
}

export function assign(f: FunctionBuilder, variable: Value, value: Value): void {
  partsOf(f, value, varies(variable)).forEach((part, position) => f.set(variable.parts[position], part));
}
