/**
 * The complex form of an operator is another operator, over real tensors whose last axis holds the pairs. So autograd,
 * the compiler and the kernels see only real numbers, and a gradient comes out as ∂/∂re + i ∂/∂im, as PyTorch's does.
 */
import { complexType } from "../../core/dtype.ts";
import { check, invariant } from "../../core/errors.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { mutate } from "../context.ts";
import {
  allOperators,
  type Arguments,
  defineOp,
  type OperatorRecord,
  type Parameters,
  type Result,
  withArguments,
} from "../define.ts";
import * as p from "../parameters.ts";
import { Value } from "../prims/index.ts";
import { Complex, type Numeric } from "./number.ts";

/** By name. A tensor is a `Value` or a `Complex`, and a complex `dtype` has become that of its parts. */
export type Given = Readonly<Record<string, unknown>>;

export interface RuleContext {
  readonly record: OperatorRecord;
  /** Whether the `dtype` argument was complex. */
  readonly wantsComplex: boolean;
  /** Applies the operator itself, to real arguments. */
  real(args: Given): Result;
}

export type Rule<A = Given> = (args: A, context: RuleContext) => unknown;

const forms = new Map<OperatorRecord, OperatorRecord>();

/**
 * It has the operator's parameters, and then `pairs` (which of the call's tensors are complex), `to_complex` (whether the
 * dtype is) and `writes` (whether the call is in place). It gives the result, and for each tensor whether it is complex.
 */
export const complexFormOf = (record: OperatorRecord): OperatorRecord | undefined => forms.get(record);

export const isNumeric = (value: unknown): value is Numeric => value instanceof Value || value instanceof Complex;

/** `mutate` for either kind of tensor. */
export function overwrite(target: Numeric, value: Numeric): Numeric {
  if (target instanceof Complex) return (mutate(target.source as Value, Complex.of(value).pairs), target);
  check(
    value instanceof Value,
    () =>
      `result type ${complexType((value as Complex).re.dtype)} can't be cast to the desired output type ${target.dtype}`,
  );
  return mutate(target, value);
}

function defineForm(record: OperatorRecord, rule: Rule, readOnly?: string): void {
  const unpack = ({ pairs, to_complex: _dtype, writes: _writes, ...args }: Given): Given => {
    let tensors = 0;
    const read = (leaf: unknown): unknown =>
      leaf instanceof Value && !leaf.weak && (pairs as number[]).includes(tensors++) ? Complex.ofPairs(leaf) : leaf;
    return mapLeaves(args, read) as Given;
  };
  const checkReal = (args: Given): Given => {
    for (const [name, value] of Object.entries(args))
      check(!leavesOf(value).some((leaf) => leaf instanceof Complex), `${name} cannot be complex`);
    return args;
  };
  const { measure } = record;
  // A shape that depends on data depends only on which elements are zero.
  const truths = (args: Given): Given =>
    mapLeaves(args, (leaf) => (leaf instanceof Complex ? leaf.isZero().not() : leaf)) as Given;
  defineOp({
    name: `_complex.${record.name}`,
    doc: record.doc,
    only: "internal",
    params: {
      ...record.params,
      pairs: p.literal<number[]>("number[]"),
      to_complex: p.flag(false),
      writes: p.flag(false),
    },
    aliasing: record.aliasing,
    readOnly: readOnly ?? record.readOnly,
    keepsOrder: record.aliasing === "self" && record.keepsOrder,
    measure: measure && ((given) => withArguments(record, truths(unpack(given)), measure)),
    decompose(given, measured) {
      const args = unpack(given);
      const real = (own: Given): Result =>
        withArguments(record, checkReal(own), (promoted) => record.decompose(promoted, measured));
      let result = rule(args, { record, wantsComplex: given.to_complex, real });
      if (given.writes) result = overwrite(args[record.self ?? Object.keys(args)[0]] as Numeric, result as Numeric);
      const kinds = leavesOf(result)
        .filter(isNumeric)
        .map((leaf) => leaf instanceof Complex);
      return [mapLeaves(result, (leaf) => (leaf instanceof Complex ? leaf.pairs : leaf)) as Result, kinds];
    },
  });
  forms.set(record, allOperators().at(-1) as OperatorRecord);
}

/** Lets every overload of these operators, whose names are separated by spaces, take complex tensors. */
export function defineRule<A = Given>(names: string, rule: Rule<A>, readOnly?: string): void {
  for (const name of names.trim().split(/\s+/)) {
    const records = allOperators().filter((record) => record.name === name);
    invariant(records.length > 0, `there is no operator named ${name}`);
    for (const record of records) defineForm(record, rule as Rule, readOnly);
  }
}

export type ComplexArguments<P extends Parameters> = {
  readonly [K in keyof P]: Value extends Arguments<P>[K] ? Arguments<P>[K] | Complex : Arguments<P>[K];
};

/** An operator that has only a complex form. */
export function defineComplexOp<P extends Parameters>(
  record: Omit<OperatorRecord<P>, "decompose">,
  rule: Rule<ComplexArguments<P>>,
): void {
  const decompose = (): null => (check(false, "takes only plain tensors"), null);
  defineOp({ ...record, complex: true, decompose });
  defineForm(allOperators().at(-1) as OperatorRecord, rule as Rule);
}
