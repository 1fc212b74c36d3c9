import { add, type Expr, type Int, op, toExpr } from "./expression.ts";
import type { ValueType } from "./opcodes.ts";

/** What the host's WebAssembly was seen to compute correctly. */
export interface Features {
  /** Relaxed SIMD's multiply-add and lane select. */
  readonly relaxed: boolean;
  /** Relaxed SIMD's dot product of 8-bit by 7-bit integers: whether the processor adds four products at once, or two. */
  readonly byteDot?: "quads" | "pairs";
  /** Whether the imported memory is shared between threads. */
  readonly sharedMemory: boolean;
}

export type Block = Statement[];

/** `origin` is the loop instruction that a statement serves, or -1. A branch names the body of its target. */
export type Statement = { readonly origin: number } & (
  | { readonly kind: "do"; readonly expr: Expr }
  | { readonly kind: "block" | "loop"; readonly body: Block }
  | { readonly kind: "if"; readonly condition: Expr; readonly body: Block; readonly otherwise: Block }
  | { readonly kind: "branch"; readonly target: Block; readonly condition?: Expr }
);

export interface Signature {
  readonly params: readonly ValueType[];
  readonly result?: ValueType;
}

export interface Import extends Signature {
  readonly from: string;
  readonly name: string;
}

export const integers = (count: number): Signature => ({ params: new Array<ValueType>(count).fill("i32") });

/** Collects functions. Every module imports its memory as `env.memory`. See `encode` and `print`. */
export class ModuleBuilder {
  readonly features: Features;
  readonly imports = new Map<string, Import>();
  readonly functions = new Map<string, FunctionBuilder>();
  readonly exports: string[] = [];

  constructor(features: Features) {
    this.features = features;
  }

  /** Builds the function unless one has its name, and returns what makes a call to it. */
  define(name: string, signature: Signature, build: (f: FunctionBuilder, ...params: Expr[]) => void): Callee {
    if (!this.functions.has(name)) {
      const f = new FunctionBuilder(this, signature);
      this.functions.set(name, f);
      build(f, ...signature.params.map((type, position) => localGet(type, position)));
    }
    return callee(name, signature);
  }

  export(name: string, signature: Signature, build: (f: FunctionBuilder, ...params: Expr[]) => void): void {
    this.define(name, signature, build);
    this.exports.push(name);
  }

  import(from: string, name: string, signature: Signature): Callee {
    this.imports.set(`${from}.${name}`, { from, name, ...signature });
    return callee(`${from}.${name}`, signature);
  }
}

export type Callee = (...args: Int[]) => Expr;

function callee(name: string, signature: Signature): Callee {
  return (...args) => ({ op: "call", type: signature.result ?? "none", args: args.map(toExpr), immediate: name });
}

const localGet = (type: ValueType, local: number): Expr => ({ op: "local.get", type, args: [], immediate: local });

const constantWords = new Int32Array(4);
const constantFloats = new Float32Array(constantWords.buffer);
const constantDoubles = new Float64Array(constantWords.buffer);
const constantBytes = new Uint8Array(constantWords.buffer);

/**
 * Appends statements to the current block. A compound statement joins its parent only when its body is complete,
 * so code that is put `into` an enclosing block meanwhile runs before it: that is how invariants are hoisted.
 */
export class FunctionBuilder {
  readonly module: ModuleBuilder;
  readonly signature: Signature;
  /** Parameters come first. */
  readonly locals: ValueType[];
  readonly body: Block = [];
  current: Block = this.body;
  origin = -1;
  private readonly vectors = new Map<string, Expr>();

  constructor(module: ModuleBuilder, signature: Signature) {
    this.module = module;
    this.signature = signature;
    this.locals = [...signature.params];
  }

  do(expr: Expr): void {
    this.current.push({ kind: "do", expr, origin: this.origin });
  }

  /** A new local, for `set`. */
  variable(initial: Int): Expr {
    const type = toExpr(initial).type as ValueType;
    const local = localGet(type, this.locals.push(type) - 1);
    this.set(local, initial);
    return local;
  }

  set(variable: Expr, value: Int): void {
    this.do({ op: "local.set", type: "none", args: [toExpr(value)], immediate: variable.immediate });
  }

  increase(variable: Expr, step: Int): void {
    this.set(variable, add(variable, step));
  }

  /** Evaluates once, here. Constants and locals pass through, so use `variable` to copy a local that changes. */
  let<T extends Int>(value: T): T {
    return typeof value === "number" || value.args.length === 0 ? value : (this.variable(value) as T);
  }

  into<T>(block: Block, build: () => T): T {
    const outer = this.current;
    this.current = block;
    const result = build();
    this.current = outer;
    return result;
  }

  /** A branch to `label` leaves the block. */
  block(build: (label: Block) => void): void {
    this.current.push({ kind: "block", body: this.collect(build), origin: this.origin });
  }

  /** A branch to `label` starts the body again. */
  loop(build: (label: Block) => void): void {
    this.current.push({ kind: "loop", body: this.collect(build), origin: this.origin });
  }

  branch(target: Block, condition?: Expr): void {
    this.current.push({ kind: "branch", target, condition, origin: this.origin });
  }

  if(condition: Expr, build: () => void, buildOtherwise?: () => void): void {
    const body = this.collect(build);
    const otherwise = buildOtherwise ? this.collect(buildOtherwise) : [];
    this.current.push({ kind: "if", condition, body, otherwise, origin: this.origin });
  }

  doWhile(condition: Expr, build: () => void): void {
    this.loop((again) => {
      build();
      this.branch(again, condition);
    });
  }

  while(condition: Expr, build: () => void): void {
    this.if(condition, () => this.doWhile(condition, build));
  }

  /** Counts from `from` while below `to`, as signed numbers. */
  for(from: Int, to: Int, step: Int, build: (counter: Expr) => void): void {
    const counter = this.variable(from);
    this.while(op("i32.lt_s", counter, this.let(to)), () => {
      build(counter);
      this.increase(counter, step);
    });
  }

  return(value?: Int): void {
    this.do(value === undefined ? op("return") : op("return", value));
  }

  /** A vector constant, made once at the function's start: V8 spends several instructions on each. */
  vector(type: "i32" | "f32" | "f64", lanes: number | readonly number[]): Expr {
    const view = type === "i32" ? constantWords : type === "f32" ? constantFloats : constantDoubles;
    if (typeof lanes === "number") view.fill(lanes);
    else view.set(lanes);
    const key = constantWords.join();
    let local = this.vectors.get(key);
    if (!local) {
      const expr: Expr = { op: "v128.const", type: "v128", args: [], immediate: type, bytes: [...constantBytes] };
      local = this.into(this.body, () => this.variable(expr));
      this.vectors.set(key, local);
    }
    return local;
  }

  private collect(build: (label: Block) => void): Block {
    const body: Block = [];
    this.into(body, () => build(body));
    return body;
  }
}
