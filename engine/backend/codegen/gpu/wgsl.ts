import {
  BUILTINS,
  type Expr,
  type Operator,
  type Statement,
  type ThreadProgram,
  childrenOf,
  expressionsOf,
  isVectorType,
  laneTypeOf,
  visitExpressions,
  visitStatements,
} from "../../../ir/thread.ts";
import { splat } from "../../../ir/thread-expressions.ts";
import { ledgerName } from "./phases.ts";
import { type Accessors, Binding, type BufferUse } from "./wgsl-bindings.ts";
import { INT64_TYPES } from "./wgsl-int64.ts";
import { Int64Binding } from "./wgsl-int64-binding.ts";
import { LIBRARY, withCallees } from "./wgsl-library.ts";

export interface WgslModule {
  readonly code: string;
  /** For each line of `code`, the origin of its statement, or -1. */
  readonly lineInstructions: readonly number[];
  /** Whether it binds the error record. */
  readonly reportsErrors: boolean;
}

/** The shortest decimal that gives the same float32. */
export function formatFloat(value: number): string {
  if (Object.is(value, -0)) return "-0.0";
  let digits = 1;
  // A decimal above the largest float32 is an error, even if it would round to it.
  const fits = (decimal: number): boolean => Math.fround(decimal) === value && Math.abs(decimal) <= FLOAT_MAX;
  while (digits < 17 && !fits(Number(value.toPrecision(digits)))) digits++;
  const text = String(Number(value.toPrecision(digits)));
  return /[.e]/.test(text) ? text : `${text}.0`;
}

const FLOAT_MAX = 3.4028234663852886e38;
const PRECEDENCE: Partial<Record<Operator, number>> = { "*": 2, "/": 2, "%": 2, "+": 1, "-": 1 };
const COMPARISON = /^[=!<]=?$/;
const UNUSED: BufferUse = { scalarStores: false, scalarLoads: false, vectors: false, combines: false, phased: false };

const INT64_FUNCTIONS: Readonly<Record<Operator, string>> = {
  "+": "add",
  "-": "sub",
  "*": "mul",
  "/": "div",
  "%": "rem",
  "&": "and",
  "|": "or",
  "^": "xor",
  "<<": "shl",
  ">>": "shr",
  "==": "eq",
  "!=": "ne",
  "<": "lt",
  "<=": "le",
};

/** The library call that stands for an operation on int64s. Any other expression stays as it is. */
function withoutInt64Operator(expr: Expr): Expr {
  const call = (name: string, ...args: Expr[]): Expr => ({ op: "call", type: expr.type, fn: `int64_${name}`, args });
  if (expr.op === "widen") return call("from_int", expr.x);
  if (laneTypeOf(expr.op === "binary" ? expr.x.type : expr.type) !== "int64") return expr;
  if (expr.op === "binary") return call(INT64_FUNCTIONS[expr.operator], expr.x, expr.y);
  if (expr.op === "unary") return call(expr.operator === "-" ? "neg" : "not", expr.x);
  if (expr.op === "splat") return call("splat", expr.x);
  if (expr.op === "call" && expr.fn === "dot") return call("dot", ...expr.args);
  const selects = expr.op === "call" && expr.fn === "select" && isVectorType(expr.type);
  return selects ? call("select", ...expr.args.map(splat)) : expr;
}

function int64Literal(value: number): string {
  const exact = value >= 2 ** 63 ? 2n ** 63n - 1n : BigInt(Math.max(value, -(2 ** 63)));
  const words = [exact, exact >> 32n].map((word) => BigInt.asUintN(32, word));
  return `int64(${words.map((word) => (word < 2 ** 16 ? `${word}u` : `0x${word.toString(16)}u`)).join(", ")})`;
}

function usesOf(program: ThreadProgram): Map<number, BufferUse> {
  const uses = new Map<number, BufferUse>();
  const note = (buffer: number, kind: keyof BufferUse): void => {
    uses.set(buffer, { ...(uses.get(buffer) ?? UNUSED), [kind]: true });
  };
  visitStatements(program.body, (statement) => {
    if (statement.op === "store") {
      const plain = isVectorType(statement.value.type) ? "vectors" : "scalarStores";
      note(statement.buffer, statement.phased ? "phased" : statement.combiner ? "combines" : plain);
    }
    for (const root of expressionsOf(statement)) {
      visitExpressions(root, (expr) => {
        if (expr.op === "load") note(expr.buffer, isVectorType(expr.type) ? "vectors" : "scalarLoads");
        if (expr.op === "atomic") note(expr.buffer, "combines");
      });
    }
  });
  for (const buffer of uses.keys()) if (program.buffers[buffer].coherent) note(buffer, "combines");
  return uses;
}

class BodyPrinter {
  readonly lines: string[] = [];
  readonly origins: number[] = [];
  /** Accessors of buffers, by name. */
  readonly functions = new Map<string, string>();
  readonly called = new Set<string>();
  readonly builtins = new Set<string>();
  readonly bindings = new Map<number, Accessors>();
  reportsErrors = false;

  constructor(program: ThreadProgram) {
    for (const [buffer, use] of [...usesOf(program)].sort(([a], [b]) => a - b)) {
      const Kind = program.buffers[buffer].dtype === "int64" ? Int64Binding : Binding;
      this.bindings.set(buffer, new Kind(program.buffers[buffer], use, this.functions));
    }
    visitStatements(program.body, (statement) => {
      for (const root of expressionsOf(statement)) {
        visitExpressions(
          root,
          (expr) => (this.reportsErrors ||= expr.op === "call" && expr.fn.endsWith("checked_index")),
        );
      }
    });
    this.body(program.body, "  ");
    if (this.reportsErrors) this.body([{ op: "call", fn: "report_bad_index", args: [], origin: -1 }], "  ");
  }

  private body(statements: readonly Statement[], indent: string): void {
    for (const statement of statements) {
      const line = (text: string): void => {
        this.lines.push(indent + text);
        this.origins.push(statement.origin);
      };
      if (statement.op === "if") {
        const head = `if (${this.expression(statement.condition)}) {`;
        const [only] = statement.body;
        if (statement.body.length === 1 && statement.otherwise.length === 0 && !("body" in only || "text" in only)) {
          line(`${head} ${this.simple(only)}; }`);
          continue;
        }
        line(head);
        this.body(statement.body, `${indent}  `);
        if (statement.otherwise.length > 0) line("} else {");
        this.body(statement.otherwise, `${indent}  `);
        line("}");
      } else if (statement.op === "for") {
        const { name, start, end, step } = statement;
        const test = `${name} < ${this.operand(end)}`;
        line(`for (var ${name} = ${this.expression(start)}; ${test}; ${name} += ${this.expression(step)}) {`);
        this.body(statement.body, `${indent}  `);
        line("}");
      } else {
        line(statement.op === "comment" ? `// ${statement.text}` : `${this.simple(statement)};`);
      }
    }
  }

  private simple(statement: Statement): string {
    switch (statement.op) {
      case "let":
      case "var":
        return `${statement.op} ${statement.name} = ${this.expression(statement.value)}`;
      case "assign":
        return `${this.expression(statement.target)} = ${this.expression(statement.value)}`;
      case "call":
        return this.call(statement.fn, statement.args);
      case "store": {
        const binding = this.bindings.get(statement.buffer) as Accessors;
        const index = this.operand(statement.index);
        const value = this.expression(statement.value);
        if (statement.combiner || statement.phased) return binding.combine(index, value, statement.combiner);
        return binding.store(index, value, isVectorType(statement.value.type), statement.contended ?? false);
      }
      default:
        return statement.op === "return" && this.reportsErrors ? "report_bad_index(); return" : statement.op;
    }
  }

  private call(fn: string, args: readonly Expr[]): string {
    const wide = LIBRARY.has(`${fn}_x4`) && args.some(({ type }) => isVectorType(type));
    const name = wide ? `${fn}_x4` : fn;
    this.called.add(name);
    // In `f(a < b, c >> d)`, WGSL would read a template list.
    const texts = args.map((arg, position) =>
      arg.op === "binary" && arg.operator === "<" && position < args.length - 1
        ? this.operand(arg)
        : this.expression(arg),
    );
    return `${name}(${texts.join(", ")})`;
  }

  private operand(expr: Expr): string {
    return expr.op === "binary" || expr.op === "ramp" ? `(${this.expression(expr)})` : this.expression(expr);
  }

  private binary({ operator, x, y }: Expr & { op: "binary" }): string {
    const precedence = PRECEDENCE[operator];
    const side = (operand: Expr, left: boolean): string => {
      // Arithmetic mixes scalars with vectors as it is.
      const expr = precedence && operand.op === "splat" ? operand.x : operand;
      if (expr.op !== "binary") return this.operand(expr);
      const inner = PRECEDENCE[expr.operator] ?? 0;
      const bare = precedence
        ? inner > precedence || (inner === precedence && left)
        : COMPARISON.test(operator)
          ? inner > 0
          : left && expr.operator === operator && (operator === "&" || operator === "|");
      return bare ? this.expression(expr) : this.operand(expr);
    };
    // Bools are joined by & and |, since && and || become branches, which slow a build down.
    return `${side(x, true)} ${operator} ${side(y, false)}`;
  }

  private literal({ type, value }: Expr & { op: "literal" }): string {
    if (type === "bool") return value ? "true" : "false";
    if (type === "int64") return int64Literal(value);
    if (type === "i32" || type === "u32") return type === "u32" ? `${value}u` : String(value);
    if (Number.isFinite(value)) return formatFloat(value) + (type === "f16" ? "h" : "");
    const text = Number.isNaN(value) ? this.call("not_a_number", []) : this.call("infinity", []);
    return `${value < 0 ? "-" : ""}${type === "f16" ? `f16(${text})` : text}`;
  }

  private expression(given: Expr): string {
    const expr = withoutInt64Operator(given) as Exclude<Expr, { op: "widen" }>;
    switch (expr.op) {
      case "literal":
        return this.literal(expr);
      case "name":
        this.builtins.add(expr.name.split(".")[0]);
        return expr.name;
      case "unary":
        return expr.operator + (expr.x.op === "unary" ? `(${this.expression(expr.x)})` : this.operand(expr.x));
      case "binary":
        return this.binary(expr);
      case "call":
        return this.call(expr.fn, expr.args);
      case "splat":
        return `${expr.type}(${this.expression(expr.x)})`;
      case "ramp":
        return `${this.operand(expr.x)} + vec4i(0, 1, 2, 3)`;
      case "lane": {
        const whole = expr.x.op === "unary" ? `(${this.expression(expr.x)})` : this.operand(expr.x);
        return (
          whole + (expr.index.op === "literal" ? `.${"xyzw"[expr.index.value]}` : `[${this.expression(expr.index)}]`)
        );
      }
      case "element":
        return childrenOf(expr).reduce((text, index) => `${text}[${this.expression(index)}]`, expr.array);
      case "atomic": {
        const [x, y] = [this.expression(expr.x), this.expression(expr.y)];
        return (this.bindings.get(expr.buffer) as Binding).update(this.operand(expr.index), expr.fn, x, y);
      }
      case "load":
        return (this.bindings.get(expr.buffer) as Accessors).load(this.operand(expr.index), isVectorType(expr.type));
    }
  }
}

function directivesOf(program: ThreadProgram, printer: BodyPrinter): string[] {
  const text = printer.lines.join("\n");
  const directives: string[] = [];
  const halves = program.arrays.some(({ type }) => laneTypeOf(type) === "f16") || /\b(f16|vec4h|[\d.]+h)\b/.test(text);
  if (halves) directives.push("enable f16;");
  if (/\bsubgroup(?!Matrix|_matrix)(_lane|_width|_index|[A-Z]\w*\()/.test(text)) directives.push("enable subgroups;");
  if (/\bsubgroup_?[mM]atrix/.test(text)) directives.push("enable chromium_experimental_subgroup_matrix;");
  return [...directives, ...program.directives];
}

/** Buffer `i` is binding `i`; the uniforms and then the error record follow them. */
export function printWgsl(program: ThreadProgram): WgslModule {
  const printer = new BodyPrinter(program);
  const roots = [...printer.functions.keys(), ...printer.called];
  const functions = withCallees(roots, (name) => printer.functions.get(name) ?? LIBRARY.get(name));
  const { reportsErrors } = printer;

  const resources = [...printer.bindings].map(([buffer, binding]) => binding.declaration(buffer));
  program.buffers.forEach(({ name }, binding) => {
    if (!program.buffers.some((other) => ledgerName(other) === name)) return;
    resources.push(`@group(0) @binding(${binding}) var<storage, read_write> ${name}: array<atomic<u32>>;`);
  });
  const next = program.buffers.length;
  const fields = program.uniforms.map(({ name, type }) => `  ${name}: ${type},`);
  if (fields.length > 0) resources.push(`@group(0) @binding(${next}) var<uniform> uniforms: Uniforms;`);
  if (reportsErrors) {
    resources.push(`@group(0) @binding(${next + 1}) var<storage, read_write> errors: array<atomic<i32>, 4>;`);
  }
  for (const { name, type, count, parts } of program.arrays) {
    const array = `array<${type}, ${count}>`;
    resources.push(`var<workgroup> ${name}: ${parts ? `array<${array}, ${parts}>` : array};`);
  }

  const parameters = Object.entries(BUILTINS)
    .filter(([name]) => printer.builtins.has(name))
    .map(([name, { builtin, type }]) => `  @builtin(${builtin}) ${name}: ${type},`);
  const sections = [
    directivesOf(program, printer),
    fields.length > 0 ? ["struct Uniforms {", ...fields, "}"] : [],
    resources,
    [`@compute @workgroup_size(${program.threads})`, "fn main(", ...parameters, ") {"],
  ];
  const head = sections.flatMap((section) => (section.length > 0 ? ["", ...section] : [])).slice(1);
  // The library comes last, so that a reader meets the kernel first.
  const tail = ["}", ...functions.flatMap((text) => ["", ...text.split("\n")])];
  if ([head, printer.lines, tail].some((lines) => lines.some((line) => line.includes("int64"))))
    tail.push("", ...INT64_TYPES);
  return {
    code: [...head, ...printer.lines, ...tail].join("\n"),
    lineInstructions: [...head.map(() => -1), ...printer.origins, ...tail.map(() => -1)],
    reportsErrors,
  };
}
