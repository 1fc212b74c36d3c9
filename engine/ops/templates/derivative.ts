/** Builds formulas, and differentiates them. */
import { copyFormula, type Formula, type FormulaInstruction } from "../../ir/formula.ts";
import { type BinaryOp, operandsOf, type Ref, type ScalarType, type UnaryOp } from "../../ir/loop.ts";

export class FormulaBuilder {
  readonly body: FormulaInstruction[] = [];

  emit(instruction: FormulaInstruction): Ref {
    return this.body.push(instruction) - 1;
  }

  typeOf(ref: Ref): ScalarType {
    return (this.body[ref] as { type: ScalarType }).type;
  }

  constant(value: number, type: ScalarType): Ref {
    return this.emit({ op: "constant", type, value });
  }

  argument(position: number, type: ScalarType): Ref {
    return this.emit({ op: "argument", type, position });
  }

  cast(x: Ref, type: ScalarType): Ref {
    return this.typeOf(x) === type ? x : this.emit({ op: "cast", type, x });
  }

  binary(fn: BinaryOp, x: Ref, y: Ref): Ref {
    return this.emit({ op: "binary", type: fn === "eq" || fn === "lt" ? "bool" : this.typeOf(x), fn, x, y });
  }

  /** The conjunction with a mask that may be absent. */
  both(x: Ref, mask: Ref | undefined): Ref {
    return mask === undefined ? x : this.binary("and", x, mask);
  }
}

/** An expression over an operation's operands `x` and `y` and its `result`. */
type Term = number | "x" | "y" | "result" | readonly [UnaryOp, Term] | readonly [BinaryOp, Term, Term] | Choice;
type Choice = readonly ["select", Term, Term, Term];

const square = (x: Term): Term => ["mul", x, x];
const share = (x: Term, y: Term): Term => ["select", ["eq", x, y], 0.5, ["select", ["lt", x, y], 1, 0]];
const RADIUS: Term = ["add", square("x"), square("y")];

/** The derivative by each operand. A function that is absent has none. */
// prettier-ignore
const PARTIALS: Partial<Record<UnaryOp | BinaryOp, readonly Term[]>> = {
  neg: [-1],
  abs: [["sub", share(0, "x"), share("x", 0)]],
  exp: ["result"],
  expm1: [["add", "result", 1]],
  log: [["div", 1, "x"]],
  log1p: [["div", 1, ["add", "x", 1]]],
  sqrt: [["div", 0.5, "result"]],
  rsqrt: [["mul", ["div", "result", "x"], -0.5]],
  sin: [["cos", "x"]],
  cos: [["neg", ["sin", "x"]]],
  tanh: [["sub", 1, square("result")]],
  erf: [["mul", ["exp", ["neg", square("x")]], 2 / Math.sqrt(Math.PI)]],
  add: [1, 1],
  sub: [1, -1],
  mul: ["y", "x"],
  div: [["div", 1, "y"], ["neg", ["div", "result", "y"]]],
  rem: [1, ["neg", ["trunc", ["div", "x", "y"]]]],
  pow: [
    ["select", ["eq", "y", 0], 0, ["mul", "y", ["pow", "x", ["sub", "y", 1]]]],
    ["select", ["eq", "x", 0], 0, ["mul", "result", ["log", "x"]]],
  ],
  atan2: [["div", "y", RADIUS], ["neg", ["div", "x", RADIUS]]],
  min: [share("x", "y"), share("y", "x")],
  max: [share("y", "x"), share("x", "y")],
};

function emitTerm(builder: FormulaBuilder, term: Term, named: Record<"x" | "y" | "result", Ref>): Ref {
  const type = builder.typeOf(named.result);
  if (typeof term === "number") return builder.constant(term, type);
  if (typeof term === "string") return named[term];
  const [fn, ...terms] = term;
  const [x, y, z] = terms.map((each) => emitTerm(builder, each, named));
  if (fn === "select") return builder.emit({ op: "select", type, condition: x, x: y, y: z });
  if (terms.length === 2) return builder.binary(fn as BinaryOp, x, y);
  return builder.emit({ op: "unary", type, fn: fn as UnaryOp, x });
}

export interface Differentiation {
  /** The type in which gradients come and go. */
  readonly type: ScalarType;
  /** The position of the first result's gradient among the arguments. The others' follow it. */
  readonly firstGradient: number;
  /** The arguments whose gradients are the results. */
  readonly wanted: readonly number[];
  /** For each captured tensor, where its gradient is added, if it is. */
  readonly sinks: readonly ({ readonly buffer: number; readonly offset: number } | undefined)[];
}

/** A cast to the same type stands for `detach`. */
export function derivativeOf(formula: Formula, { type, firstGradient, wanted, sinks }: Differentiation): Formula {
  const builder = new FormulaBuilder();
  copyFormula(formula, (instruction) => builder.emit(instruction));
  const sum = (known: Ref | undefined, grad: Ref): Ref =>
    known === undefined ? grad : builder.binary("add", known, grad);
  const [adjoints, ofArguments] = [new Map<Ref, Ref>(), new Map<number, Ref>()];
  const send = (ref: Ref, grad: Ref): void => {
    const own = builder.typeOf(ref);
    if (own === "f32" || own === "f64") adjoints.set(ref, sum(adjoints.get(ref), builder.cast(grad, own)));
  };
  formula.results.forEach((ref, at) => send(ref, builder.argument(firstGradient + at, type)));
  for (const [ref, instruction] of [...formula.body.entries()].reverse()) {
    const grad = adjoints.get(ref);
    if (grad === undefined) continue;
    if (instruction.op === "argument") {
      ofArguments.set(instruction.position, sum(ofArguments.get(instruction.position), builder.cast(grad, type)));
    } else if (instruction.op === "load") {
      const sink = sinks[instruction.buffer];
      if (!sink) continue;
      const dynamic = builder.binary("add", instruction.index.dynamic as Ref, builder.constant(sink.offset, "i32"));
      const [index, x] = [{ ...instruction.index, dynamic }, builder.cast(grad, type)];
      builder.emit({ op: "store", buffer: sink.buffer, index, x, mask: instruction.mask, combiner: "sum" });
    } else if (instruction.op === "select") {
      const zero = builder.constant(0, instruction.type);
      send(instruction.x, builder.emit({ ...instruction, x: grad, y: zero }));
      send(instruction.y, builder.emit({ ...instruction, x: zero, y: grad }));
    } else if (instruction.op === "narrow" || instruction.op === "cast") {
      if (instruction.op === "narrow" || builder.typeOf(instruction.x) !== instruction.type) send(instruction.x, grad);
    } else if (instruction.op === "unary" || instruction.op === "binary") {
      const operands = operandsOf(instruction);
      const named = { x: operands[0], y: operands[1], result: ref };
      PARTIALS[instruction.fn]?.forEach((term, at) =>
        send(operands[at], term === 1 ? grad : builder.binary("mul", grad, emitTerm(builder, term, named))),
      );
    }
  }
  const results = wanted.map((position) => ofArguments.get(position) ?? builder.constant(0, type));
  return { body: builder.body, results };
}
