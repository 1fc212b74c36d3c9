import type { DType } from "../core/dtype.ts";
import type { AtomicOp } from "./block.ts";
import type { Combiner, ScalarType } from "./loop.ts";

/**
 * The thread IR: what one GPU thread runs, as structured statements over typed expression trees. It is close to
 * WGSL, which is its printed form, but knows nothing of bindings or of how a dtype is stored.
 */
export type LaneType = "bool" | "i32" | "u32" | "f32" | "f16" | "int64";

const VECTOR_TYPES = {
  bool: "vec4<bool>",
  i32: "vec4i",
  u32: "vec4u",
  f32: "vec4f",
  f16: "vec4h",
  int64: "int64x4",
} as const;

/** Spelled as in WGSL. The printer declares the two 64-bit types, and turns their operators into calls. */
export type ThreadType = LaneType | (typeof VECTOR_TYPES)[LaneType] | `subgroup_matrix_${string}`;

const LANE_TYPES = new Map<ThreadType, LaneType>(
  Object.entries(VECTOR_TYPES).map(([lane, vector]) => [vector, lane as LaneType]),
);

export const isVectorType = (type: ThreadType): boolean => LANE_TYPES.has(type);
export const laneTypeOf = (type: ThreadType): LaneType => LANE_TYPES.get(type) ?? (type as LaneType);
export const typeWithLanes = (lane: LaneType, vector: boolean): ThreadType => (vector ? VECTOR_TYPES[lane] : lane);

/** A GPU has no 64-bit floats. */
export const LANE_TYPE_OF: Readonly<Record<ScalarType, LaneType>> = {
  bool: "bool",
  i32: "i32",
  i64: "int64",
  f32: "f32",
  f64: "f32",
};

/** What is known of an integer. It decides whether four lanes are one aligned access. */
export interface Facts {
  readonly multipleOf: 1 | 2 | 4;
  readonly nonNegative: boolean;
}

export type Operator = "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^" | "<<" | ">>" | "==" | "!=" | "<" | "<=";

export type Expr = { readonly type: ThreadType } & (
  | { readonly op: "literal"; readonly value: number }
  | { readonly op: "name"; readonly name: string; readonly mutable?: boolean; readonly facts?: Facts }
  | { readonly op: "unary"; readonly operator: "-" | "!" | "~" | "&"; readonly x: Expr }
  | { readonly op: "binary"; readonly operator: Operator; readonly x: Expr; readonly y: Expr }
  /** A WGSL built-in or constructor, or a function of the code generator's library. */
  | { readonly op: "call"; readonly fn: string; readonly args: readonly Expr[] }
  /** Four lanes of `x`. */
  | { readonly op: "splat"; readonly x: Expr }
  /** `x`, `x + 1`, `x + 2`, `x + 3`. */
  | { readonly op: "ramp"; readonly x: Expr }
  /** The `i32`s of `x` as int64s. */
  | { readonly op: "widen"; readonly x: Expr }
  | { readonly op: "lane"; readonly x: Expr; readonly index: Expr }
  | { readonly op: "element"; readonly array: string; readonly part?: Expr; readonly index?: Expr }
  /** Widens. `index` counts elements; with a vector type it is a multiple of 4, and four elements are read. */
  | { readonly op: "load"; readonly buffer: number; readonly index: Expr }
  /** The block IR's `atomic`, on one element of 32 bits. `y` matters only to "cas". */
  | {
      readonly op: "atomic";
      readonly fn: AtomicOp;
      readonly buffer: number;
      readonly index: Expr;
      readonly x: Expr;
      readonly y: Expr;
    }
);

export type Statement = {
  /** The loop instruction that it came from, or -1. */
  readonly origin: number;
} & (
  | { readonly op: "let" | "var"; readonly name: string; readonly value: Expr }
  | { readonly op: "assign"; readonly target: Expr; readonly value: Expr }
  /** Narrows; indexed as a `load` is. `contended`: other threads may write the same element. */
  | {
      readonly op: "store";
      readonly buffer: number;
      readonly index: Expr;
      readonly value: Expr;
      readonly combiner?: Combiner;
      readonly contended?: boolean;
      /** It takes several runs of the program. */
      readonly phased?: boolean;
    }
  | { readonly op: "call"; readonly fn: string; readonly args: readonly Expr[] }
  | {
      readonly op: "if";
      readonly condition: Expr;
      readonly body: readonly Statement[];
      readonly otherwise: readonly Statement[];
    }
  /** Counts up from `start` while less than `end`. */
  | {
      readonly op: "for";
      readonly name: string;
      readonly start: Expr;
      readonly end: Expr;
      readonly step: Expr;
      readonly body: readonly Statement[];
    }
  | { readonly op: "break" | "continue" | "return" }
  | { readonly op: "comment"; readonly text: string }
);

export interface ThreadBuffer {
  readonly name: string;
  readonly dtype: DType;
  readonly writable: boolean;
  /** Workgroups read what others have written, so no access may stay in a cache of theirs. */
  readonly coherent?: boolean;
}

/** Where the value of a uniform comes from: the kernel's sizes, its scalars, or whoever plans the dispatch. */
export type UniformSource =
  | { readonly kind: "size"; readonly slot: number }
  | { readonly kind: "scalar"; readonly slot: number; readonly type: ScalarType }
  /** The high word of the int64 scalar before it. */
  | { readonly kind: "high" }
  | { readonly kind: "parameter"; readonly name: string };

export interface Uniform {
  readonly name: string;
  readonly type: "i32" | "f32";
  readonly source: UniformSource;
}

export interface WorkgroupArray {
  readonly name: string;
  readonly type: ThreadType;
  readonly count: number;
  /** Makes it an array of this many arrays, each of `count` elements. */
  readonly parts?: number;
}

/** Names that need no declaration, with the WGSL built-in value behind each. */
export const BUILTINS = {
  local_index: { builtin: "local_invocation_index", type: "u32" },
  group_id: { builtin: "workgroup_id", type: "vec3u" },
  group_count: { builtin: "num_workgroups", type: "vec3u" },
  subgroup_lane: { builtin: "subgroup_invocation_id", type: "u32" },
  subgroup_width: { builtin: "subgroup_size", type: "u32" },
  subgroup_index: { builtin: "subgroup_id", type: "u32" },
} as const;

export interface ThreadProgram {
  /** The size of a workgroup, which has one axis. */
  readonly threads: number;
  readonly buffers: readonly ThreadBuffer[];
  /** The body reads each as `uniforms.name`. */
  readonly uniforms: readonly Uniform[];
  readonly arrays: readonly WorkgroupArray[];
  /** Global directives beyond those that the body implies, such as `diagnostic(off, ...)`. */
  readonly directives: readonly string[];
  readonly body: readonly Statement[];
}

export function childrenOf(expr: Expr): readonly Expr[] {
  if (expr.op === "call") return expr.args;
  const children: Expr[] = [];
  if ("x" in expr) children.push(expr.x);
  if ("y" in expr) children.push(expr.y);
  if ("part" in expr && expr.part) children.push(expr.part);
  if ("index" in expr && expr.index) children.push(expr.index);
  return children;
}

/** The expressions of the statement itself, without those of its bodies. */
export function expressionsOf(statement: Statement): readonly Expr[] {
  switch (statement.op) {
    case "let":
    case "var":
      return [statement.value];
    case "assign":
      return [statement.target, statement.value];
    case "store":
      return [statement.index, statement.value];
    case "call":
      return statement.args;
    case "if":
      return [statement.condition];
    case "for":
      return [statement.start, statement.end, statement.step];
    default:
      return [];
  }
}

export function visitStatements(body: readonly Statement[], visit: (statement: Statement) => void): void {
  for (const statement of body) {
    visit(statement);
    if ("body" in statement) visitStatements(statement.body, visit);
    if ("otherwise" in statement) visitStatements(statement.otherwise, visit);
  }
}

export function visitExpressions(expr: Expr, visit: (expr: Expr) => void): void {
  visit(expr);
  for (const child of childrenOf(expr)) visitExpressions(child, visit);
}

export function bytesOf(type: ThreadType): number {
  const lane = laneTypeOf(type);
  return (lane === "f16" ? 2 : lane === "int64" ? 8 : 4) * (isVectorType(type) ? 4 : 1);
}

/** WebGPU counts each array's size rounded up to 16 bytes. */
export function workgroupBytes(program: Pick<ThreadProgram, "arrays">): number {
  return program.arrays.reduce((total, { type, count, parts = 1 }) => {
    const bytes = bytesOf(type) * count * parts;
    return total + Math.ceil(bytes / 16) * 16;
  }, 0);
}
