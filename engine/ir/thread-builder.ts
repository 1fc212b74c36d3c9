import type { DType } from "../core/dtype.ts";
import { SCALAR_TYPES } from "./loop.ts";
import {
  type BUILTINS,
  type Expr,
  type Facts,
  LANE_TYPE_OF,
  type Statement,
  type ThreadBuffer,
  type ThreadProgram,
  type ThreadType,
  type Uniform,
  type UniformSource,
  type WorkgroupArray,
  childrenOf,
  isVectorType,
  typeWithLanes,
} from "./thread.ts";
import {
  NO_FACTS,
  type Term,
  add,
  call,
  commonFacts,
  convert,
  factsOf,
  isLiteral,
  mul,
  ne,
  splat,
  toExpr,
} from "./thread-expressions.ts";

type WithoutOrigin<T> = T extends unknown ? Omit<T, "origin"> : never;

interface Scope {
  readonly statements: Statement[];
  /** Pure expressions that already have a name here. */
  readonly named: Map<string, Expr>;
}

export interface SharedView {
  /** An element, to read or to assign to. */
  at(index: Term): Expr;
  /** The whole array, for `addressOf`. */
  readonly whole: Expr;
}

export interface SharedArray extends WorkgroupArray, SharedView {
  /** One of the arrays of an array that has `parts`. */
  part(index: Term): SharedView;
}

const NON_NEGATIVE: Facts = { multipleOf: 1, nonNegative: true };
const EFFECTFUL_CALL = /^(subgroup|workgroup|atomic)/;

/** Equal for expressions that always have equal values; undefined for one that reads something that may change. */
function structureOf(expr: Expr, buffers: readonly ThreadBuffer[]): string | undefined {
  if (expr.op === "literal") return `${Object.is(expr.value, -0) ? "-0" : expr.value}${expr.type}`;
  if (expr.op === "name") return expr.mutable ? undefined : expr.name;
  if (expr.op === "element" || expr.op === "atomic" || (expr.op === "call" && EFFECTFUL_CALL.test(expr.fn)))
    return undefined;
  if (expr.op === "load" && buffers[expr.buffer].writable) return undefined;
  const label = "operator" in expr ? expr.operator : "fn" in expr ? expr.fn : "buffer" in expr ? expr.buffer : expr.op;
  let key = `${label}${expr.type}(`;
  for (const child of childrenOf(expr)) {
    const part = structureOf(child, buffers);
    if (part === undefined) return undefined;
    key += `${part},`;
  }
  return `${key})`;
}

/** Builds a `ThreadProgram` statement by statement. Bodies are callbacks, and JavaScript loops unroll. */
export class ThreadBuilder {
  /** Stamped on each statement that is added. */
  origin = -1;
  readonly buffers: ThreadBuffer[] = [];
  readonly directives: string[] = [];
  private readonly uniforms: Uniform[] = [];
  private readonly arrays: WorkgroupArray[] = [];
  private readonly nameCounts = new Map<string, number>();
  private scopes: Scope[] = [{ statements: [], named: new Map() }];

  constructor(readonly threads: number) {}

  /** How many bodies enclose the next statement. */
  get depth(): number {
    return this.scopes.length - 1;
  }

  /** The thread's position in its workgroup. */
  get thread(): Expr {
    return this.atDepth(0, () => this.let("thread", convert(this.builtin("local_index"), "i32"), NON_NEGATIVE));
  }

  /** The workgroup's position in a grid that was folded over two axes. It may be past the end of the work. */
  get linearGroup(): Expr {
    const width: Expr = { op: "name", type: "u32", name: "group_count.x" };
    const [x, y] = ["x", "y"].map((axis): Expr => ({ op: "name", type: "u32", name: `group_id.${axis}` }));
    return this.atDepth(0, () => this.let("group", convert(add(x, mul(y, width)), "i32"), NON_NEGATIVE));
  }

  builtin(name: Exclude<keyof typeof BUILTINS, "group_id" | "group_count">): Expr {
    return { op: "name", type: "u32", name };
  }

  /** Declares the next binding and gives its number. */
  buffer(name: string, dtype: DType, writable: boolean, coherent?: boolean): number {
    return this.buffers.push({ name: this.uniqueName(name), dtype, writable, coherent }) - 1;
  }

  uniform(name: string, source: UniformSource, facts: Facts = NO_FACTS): Expr {
    const wanted = source.kind === "scalar" ? LANE_TYPE_OF[source.type] : "i32";
    const type = wanted === "f32" ? "f32" : "i32";
    const word = (own: string, from: UniformSource): Expr => {
      if (!this.uniforms.some((uniform) => uniform.name === own)) this.uniforms.push({ name: own, type, source: from });
      return { op: "name", type, name: `uniforms.${own}`, facts };
    };
    const value = word(name, source);
    if (wanted === "int64") return call("int64_from_words", wanted, value, word(`${name}_high`, { kind: "high" }));
    return wanted === "bool" ? ne(value, 0) : value;
  }

  /** An integer that is given by name when the dispatch is planned. */
  parameter(name: string, facts: Facts = NON_NEGATIVE): Expr {
    return this.uniform(name, { kind: "parameter", name }, facts);
  }

  shared(hint: string, type: ThreadType, count: number, parts?: number): SharedArray {
    const name = this.uniqueName(hint);
    this.arrays.push({ name, type, count, parts });
    const view = (part?: Expr): SharedView => ({
      at: (index) => ({ op: "element", type, array: name, part, index: toExpr(index) }),
      whole: { op: "element", type, array: name, part },
    });
    return { name, type, count, parts, ...view(), part: (index) => view(toExpr(index)) };
  }

  /** Lengthens a workgroup array that several users share, if it has fewer than `count` elements. */
  reserve(array: SharedArray, count: number): void {
    const position = this.arrays.findIndex(({ name }) => name === array.name);
    if (this.arrays[position].count < count) this.arrays[position] = { ...this.arrays[position], count };
  }

  /** Names the value that an expression has now. A pure expression that is named already is not computed again. */
  let(hint: string, term: Term, facts?: Facts): Expr {
    const value = toExpr(term);
    if (value.op === "name" && !value.mutable) return facts ? { ...value, facts } : value;
    if (value.op === "literal") return value;
    if (value.op === "ramp" || value.op === "splat" || value.op === "widen")
      return { ...value, x: this.let(hint, value.x, facts) };
    const key = structureOf(value, this.buffers);
    const known = key === undefined ? undefined : this.scopes.findLast(({ named }) => named.has(key))?.named.get(key);
    if (known) return facts && known.op === "name" ? { ...known, facts } : known;
    const name = this.uniqueName(hint);
    this.add({ op: "let", name, value });
    const named: Expr = { op: "name", type: value.type, name, facts: facts ?? factsOf(value) };
    if (key !== undefined) this.scopes[this.depth].named.set(key, named);
    return named;
  }

  var(hint: string, initial: Term): Expr {
    const value = toExpr(initial);
    const name = this.uniqueName(hint);
    this.add({ op: "var", name, value });
    return { op: "name", type: value.type, name, mutable: true };
  }

  /** `target` is a `var`, a lane of one, or an element of a workgroup array. */
  assign(target: Expr, term: Term): void {
    const value = toExpr(term, target.type);
    this.add({ op: "assign", target, value: isVectorType(target.type) ? splat(value) : value });
  }

  /** One element, or four from a multiple of 4. The code generator's `loadLanes` takes any index and a mask. */
  load(buffer: number, index: Term, lanes: 1 | 4 = 1): Expr {
    const type = typeWithLanes(LANE_TYPE_OF[SCALAR_TYPES[this.buffers[buffer].dtype]], lanes === 4);
    return { op: "load", type, buffer, index: toExpr(index) };
  }

  /** One element, or a vector at a multiple of 4. The code generator's `storeLanes` takes any index and a mask. */
  store(buffer: number, index: Term, value: Expr): void {
    this.add({ op: "store", buffer, index: toExpr(index), value });
  }

  call(fn: string, ...args: Expr[]): void {
    this.add({ op: "call", fn, args });
  }

  barrier(): void {
    const last = this.scopes[this.depth].statements.at(-1);
    if (last?.op !== "call" || last.fn !== "workgroupBarrier") this.call("workgroupBarrier");
  }

  comment(text: string): void {
    this.add({ op: "comment", text });
  }

  if(condition: Expr, body: () => void, otherwise?: () => void): void {
    if (condition.op === "literal") return isLiteral(condition, 1) ? body() : otherwise?.();
    this.add({ op: "if", condition, body: this.nested(body), otherwise: otherwise ? this.nested(otherwise) : [] });
  }

  for(hint: string, from: Term, to: Term, by: Term, body: (counter: Expr) => void): void {
    const [start, end, step] = [from, to, by].map((term) => toExpr(term));
    const name = this.uniqueName(hint);
    const counter: Expr = { op: "name", type: "i32", name, facts: commonFacts(factsOf(start), factsOf(step)) };
    this.add({ op: "for", name, start, end, step, body: this.nested(() => body(counter)) });
  }

  jump(op: "break" | "continue" | "return"): void {
    this.add({ op });
  }

  add(statement: WithoutOrigin<Statement>): void {
    this.scopes[this.depth].statements.push({ ...statement, origin: this.origin } as Statement);
  }

  /** Adds statements to an enclosing body, ahead of the loop or branch that is being built. */
  atDepth<T>(depth: number, build: () => T): T {
    const { scopes, origin } = this;
    this.scopes = scopes.slice(0, depth + 1);
    const result = build();
    this.scopes = scopes;
    this.origin = origin;
    return result;
  }

  withOrigin<T>(origin: number, build: () => T): T {
    const outer = this.origin;
    this.origin = origin;
    const result = build();
    this.origin = outer;
    return result;
  }

  finish(): ThreadProgram {
    const { threads, buffers, uniforms, arrays, directives } = this;
    return { threads, buffers, uniforms, arrays, directives, body: this.scopes[0].statements };
  }

  private nested(build: () => void): Statement[] {
    const scope: Scope = { statements: [], named: new Map() };
    this.scopes.push(scope);
    this.withOrigin(this.origin, build);
    this.scopes.pop();
    return scope.statements;
  }

  private uniqueName(hint: string): string {
    for (let count = this.nameCounts.get(hint) ?? 0; ; count++) {
      const name = count === 0 && !RESERVED.has(hint) ? hint : `${hint}_${count}`;
      if (name !== hint && this.nameCounts.has(name)) continue;
      this.nameCounts.set(name, 1).set(hint, count + 1);
      return name;
    }
  }
}

/** WGSL's keywords, reserved words and built-ins that are likely names for a value. */
const RESERVED = new Set(
  `abs active all any array as auto bool break case cast ceil clamp class common const continue cos default do dot else
  enum errors exp exp2 export external false filter final floor fma fn for from get if import layout length let log log2
  loop macro main match max meta min mod module move mut new of operator pass patch pow precision ptr ref register
  resource return round select self set shared sign sin smooth sqrt static std step struct switch target template this
  true trunc type uniforms union use using var where while with`.split(/\s+/),
);
