import { type AxisRole, type Instruction, type Loop, operandsOf, type Ref } from "../../../ir/loop.ts";

export function axesOf<S>(loop: Loop<S>, ...roles: AxisRole[]): number[] {
  return loop.axes.flatMap(({ role }, axis) => (roles.includes(role) ? [axis] : []));
}

export function refsOf<S>(loop: Loop<S>, kind: Instruction["op"]): Ref[] {
  return loop.body.flatMap(({ op }, ref) => (op === kind ? [ref] : []));
}

/** The instructions that `roots` need, themselves included. It does not look behind one for which `stop` holds. */
export function coneOf<S>(loop: Loop<S>, roots: readonly Ref[], stop?: (ref: Ref) => boolean): Set<Ref> {
  const cone = new Set(roots);
  for (const ref of cone) if (!stop?.(ref)) for (const operand of operandsOf(loop.body[ref])) cone.add(operand);
  return cone;
}

const CHEAP_FUNCTIONS = new Set([
  "neg",
  "abs",
  "not",
  "signbit",
  "reinterpret",
  "floor",
  "ceil",
  "trunc",
  "round",
  "sqrt",
  "rsqrt",
]);
export const EXPENSIVE = 20;

/** Roughly how many machine instructions it takes. */
export function costOf<S>(instruction: Instruction<S>): number {
  if (instruction.op === "constant" || instruction.op === "scalar") return 0;
  if (instruction.op === "random") return 4 * EXPENSIVE;
  if (instruction.op === "unary" && !CHEAP_FUNCTIONS.has(instruction.fn)) return EXPENSIVE;
  if (instruction.op === "binary" && (instruction.fn === "pow" || instruction.fn === "atan2")) return 8 * EXPENSIVE;
  return 1;
}

export function totalCost<S>(loop: Loop<S>, refs: Iterable<Ref> = loop.body.keys()): number {
  let total = 0;
  for (const ref of refs) total += costOf(loop.body[ref]);
  return total;
}
