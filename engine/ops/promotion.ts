import { type DType, isFloat, isHalf, mathType, resultType, defaultFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { mapLeaves } from "../core/tree.ts";
import { Value } from "./prims/index.ts";
import { promoted } from "./context.ts";
import type { Parameter } from "./parameters.ts";

/**
 * How the dtype of a result follows from the tensors and operands that are not `raw`. They are cast to it, with half
 * floats widened to float32 and the results rounded back once. A `dtype` argument overrides `float` and `accumulate`.
 *
 * - `common`: PyTorch's promotion.
 * - `exact`: the same with no widening, for comparing and for moving elements.
 * - `float`: integers and bools become float32.
 * - `floatOnly`: integers and bools are an error.
 * - `same`: the tensors must have one dtype.
 * - `accumulate`: integers and bools become int64.
 */
export type Promotion = "common" | "exact" | "float" | "floatOnly" | "same" | "accumulate";

type Arguments = Record<string, unknown>;
type Parameters = Readonly<Record<string, Parameter>>;

const TENSOR_KINDS = new Set(["tensor", "tensors", "operand", "operands"]);
const isPromoted = ({ kind, raw }: Parameter): boolean => !raw && TENSOR_KINDS.has(kind);

/** Casts the arguments that take part in promotion. */
export function castArguments(
  parameters: Parameters,
  args: Arguments,
  cast: (value: Value) => Value,
  scalars = false,
): Arguments {
  const result = { ...args };
  const castOne = (value: unknown): unknown => {
    if (!(value instanceof Value)) return value;
    const converted = cast(value);
    if (converted !== value) promoted.add(converted);
    return converted;
  };
  for (const [name, parameter] of Object.entries(parameters)) {
    if (isPromoted(parameter) || (scalars && parameter.kind === "scalar"))
      result[name] = mapLeaves(args[name], castOne);
  }
  return result;
}

function promotedType(rule: Promotion, values: readonly Value[], requested: DType | null): DType {
  if (rule === "same") {
    const dtypes = [...new Set(values.filter((value) => !value.weak).map((value) => value.dtype))];
    check(dtypes.length === 1, () => `expected all tensors to have one dtype, but got ${dtypes.join(" and ")}`);
    return dtypes[0];
  }
  const dtype = requested ?? resultType(values);
  if (rule === "floatOnly") check(isFloat(dtype), () => `expected a floating point tensor, but got ${dtype}`);
  if (isFloat(dtype) || requested) return dtype;
  return rule === "float" ? defaultFloat() : rule === "accumulate" ? "int64" : dtype;
}

export function withPromotion<R>(
  rule: Promotion,
  parameters: Parameters,
  args: Arguments,
  run: (args: Arguments) => R,
): R {
  const names = Object.keys(parameters).filter((name) => isPromoted(parameters[name]));
  const values = names.flatMap((name) => args[name]).filter((value) => value instanceof Value);
  check(values.length > 0, "expected at least one tensor");
  const requested = parameters.dtype?.kind === "dtype" ? (args.dtype as DType | null) : null;
  const dtype = promotedType(rule, values, requested);
  const math = rule === "exact" ? dtype : mathType(dtype);
  const cast = (value: Value): Value => (requested && !value.weak ? value.to(dtype) : value).to(math);
  for (const [name, { kind }] of Object.entries(parameters)) {
    const value = args[name];
    const truncates = kind === "scalar" && value instanceof Value && isFloat(value.dtype) && !isFloat(dtype);
    check(!truncates, () => `for ${dtype} tensors, ${name} must be a whole number`);
  }
  const result = run(castArguments(parameters, args, cast, true));
  if (!isHalf(dtype) || math === dtype) return result;
  return mapLeaves(result, (leaf) => (leaf instanceof Value && leaf.dtype === math ? leaf.to(dtype) : leaf)) as R;
}
