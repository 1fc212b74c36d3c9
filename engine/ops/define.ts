import type { DType } from "../core/dtype.ts";
import { bind, constantPrimitive, type Value } from "./prims/index.ts";
import type { Parameter } from "./parameters.ts";
import { type Promotion, withPromotion } from "./promotion.ts";

export type Parameters = Readonly<Record<string, Parameter>>;
type Received<P> = P extends Parameter<infer T> ? T : never;
export type Arguments<P extends Parameters> = { readonly [K in keyof P]: Received<P[K]> };

type Given<P> = Value extends Received<P> ? Received<P> | number : Received<P>;
type OptionalKeys<P extends Parameters> = { [K in keyof P]: P[K]["optional"] extends true ? K : never }[keyof P];
type GivenArguments<P extends Parameters> = { [K in Exclude<keyof P, OptionalKeys<P>>]: Given<P[K]> } & {
  [K in OptionalKeys<P>]?: Given<P[K]>;
};

/** Tensors, nested arrays of them, and plain values that follow from shapes alone. */
export type Result = Value | number | boolean | null | readonly Result[];

/** Run in the block's dtype, in float32, or in the widest dtype among the arguments. */
type AutocastRule = "low" | "float32" | "widest";

/** One signature of an operator. Several records with one name are overloads, tried in the order of definition. */
export interface OperatorRecord<P extends Parameters = Parameters, R extends Result = Result> {
  /** Its path under `torch`, such as `add` or `nn.functional.gelu`. */
  readonly name: string;
  /** Other paths of the same operator. */
  readonly aliases?: readonly string[];
  /** One line for the editor's hover and the operator table. */
  readonly doc: string;
  /** PyTorch's names, order and defaults. */
  readonly params: P;
  /** By default, a top-level operator whose first parameter is a tensor is both a function and a method. */
  readonly only?: "function" | "method" | "internal";
  /** The parameter that `this` fills in the method, if not the first. */
  readonly self?: string;
  /** Also makes `name_`, which writes the result into the first tensor. An `inplace` parameter does the same. */
  readonly inplace?: boolean;
  readonly promotion?: Promotion;
  /** PyTorch's rule, which may differ between the CPU and a GPU. Without one, autocast leaves the arguments alone. */
  readonly autocast?: AutocastRule | { readonly cpu?: AutocastRule; readonly gpu?: AutocastRule };
  /**
   * Lets a result share the first tensor's storage, where it comes from that tensor by view primitives alone.
   * `view` demands it; `viewOrCopy` copies otherwise; `self` returns the tensor itself if nothing was done to it.
   */
  readonly aliasing?: "view" | "viewOrCopy" | "self";
  /**
   * For a copy where PyTorch gives a view of the first tensor: why it cannot be written to.
   * Nor can it be read once that tensor has been written to.
   */
  readonly readOnly?: string;
  /** It looks up rows of its second tensor, which the host counts if its argument `sparse` is set. */
  readonly looksUp?: true;
  /** Whether a result keeps the memory order of the first tensor of its rank, as pointwise results do. */
  readonly keepsOrder?: boolean;
  /** The public result: a TypeScript type, or the field names of a tuple of tensors. `Tensor` by default. */
  readonly returns?: string | readonly string[];
  /** Returns a promise of the result's one element, not a tensor. */
  readonly readsResult?: boolean;
  /** Checks the run-time numbers among the arguments, at each call: the decomposition cannot see them. Past 2^53 they are bigints. */
  checkNumbers?(numbers: { readonly [K in keyof P]?: number }): void;
  /**
   * For shapes that depend on data: a tensor whose elements are read and passed to `decompose`, which makes the
   * call return a promise. Null means that these arguments need no read.
   */
  measure?(args: Arguments<P>): Value | null;
  /** Whether it may make a complex tensor of real ones, and so always runs in its complex form. */
  readonly complex?: boolean;
  /** An optional parameter that spares that read when it is given. */
  readonly sizedBy?: string;
  decompose(args: Arguments<P>, measured: readonly number[]): R;
}

/** Calling it inside a decomposition applies its defaults and its promotion. */
export type Operator<P extends Parameters, R extends Result> = (args: GivenArguments<P>) => R;

const records: OperatorRecord[] = [];

export const allOperators = (): readonly OperatorRecord[] => records;

export const dtypeOfNumber = (value: number | boolean): DType =>
  typeof value === "boolean" ? "bool" : Number.isSafeInteger(value) && !Object.is(value, -0) ? "int64" : "float64";

export const weakConstant = (value: number | boolean): Value =>
  bind(constantPrimitive, [], { value: Number(value), dtype: dtypeOfNumber(value), weak: true });

const NUMERIC_KINDS = new Set(["operand", "scalar"]);
const LIST_KINDS = new Set(["ints", "sizes", "floats"]);

/** Runs `step` on promoted arguments. Numbers, which are defaults or come from another operator, become constants. */
export function withArguments<R>(
  record: OperatorRecord,
  given: Record<string, unknown>,
  step: (args: Arguments<Parameters>) => R,
): R {
  const args: Record<string, unknown> = {};
  for (const [name, parameter] of Object.entries(record.params)) {
    const value = given[name] ?? parameter.default ?? null;
    const isNumber = typeof value === "number" || typeof value === "boolean";
    if (isNumber && NUMERIC_KINDS.has(parameter.kind)) args[name] = weakConstant(value);
    else args[name] = isNumber && LIST_KINDS.has(parameter.kind) ? [value] : value;
  }
  return record.promotion ? withPromotion(record.promotion, record.params, args, step) : step(args);
}

export function defineOp<P extends Parameters, R extends Result>(record: OperatorRecord<P, R>): Operator<P, R> {
  const erased = record as OperatorRecord;
  records.push(erased);
  return (given) => withArguments(erased, given, (args) => erased.decompose(args, [])) as R;
}
