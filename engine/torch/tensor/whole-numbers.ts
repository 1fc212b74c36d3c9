/**
 * JavaScript cannot tell 2.0 from 2, and a whole number is taken for an int. Where that guess would decide the values
 * of a result, the call throws.
 */
import { isFloat, isInteger, rangeOf } from "../../core/dtype.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { REQUIREMENTS } from "../../core/faults.ts";
import { type Arguments, placeArguments } from "../../core/signature.ts";
import {
  type BoundCall,
  callOperator,
  dispatch,
  type Form,
  modes,
  operatorNamed,
  pairsOf,
  release,
  retain,
  type ScalarValue,
  signatureOf,
  type Storage,
  Tensor,
} from "../../host/index.ts";
import { defineOp } from "../../ops/define.ts";
import { isNodeOf, requiring, scalarPrimitive, where } from "../../ops/prims/index.ts";
import { compositeOf } from "./composite.ts";
import * as p from "../../ops/parameters.ts";

defineOp({
  name: "_unambiguous",
  doc: "Gives its first tensor, whose elements must be those of the second, but for its rounding.",
  only: "internal",
  params: { asInt: p.rawTensor, asFloat: p.rawTensor, rounding: p.float },
  keepsOrder: true,
  decompose({ asInt, asFloat, rounding }) {
    const exact = asFloat.to("float32");
    const allowed = where(exact.abs().lt(0.75), 0, exact.abs().mul(rounding));
    return requiring(asInt, asInt.to("float32").sub(exact).abs().gt(allowed).not(), "wholeNumber");
  },
});

/** The integer tensors that would be floats, had a plain whole number been meant as one. */
const guessed = new WeakSet<Storage>();

const isWhole = (value: unknown): boolean => typeof value === "number" && Number.isInteger(value);
const isNarrow = ({ dtype }: Tensor): boolean => dtype === "uint8" || dtype === "int8" || dtype === "int16";
const isGuessed = ({ storage }: Tensor): boolean => guessed.has(storage);
const WRITERS = new Set(["copy_", "index_assign_"]);
const call = (name: string, ...args: unknown[]): Tensor => callOperator(operatorNamed(name), [args]) as Tensor;

/** Whether the tensors' values may be looked at by further operators. */
const canCompare = (tensors: readonly Tensor[]): boolean =>
  !modes().capture?.shapesOnly && !tensors.some(compositeOf) && !tensors.some(pairsOf);

/** A guessed tensor must not cut off a fraction that is written into it. Gives the source to write instead, if any. */
function checkFractions(bound: BoundCall): Tensor | undefined {
  const { form, tensors, scalars } = bound;
  const [target, source] = [tensors[0], tensors[tensors.length - 1]];
  if (WRITERS.has(form.record.name) && isFloat(source.dtype) && canCompare(tensors)) {
    const whole = call("type", source, target.dtype);
    tensors[tensors.length - 1] = call("_unambiguous", whole, source, 0);
    release(whole);
    return tensors[tensors.length - 1];
  }
  const isFraction = (value: ScalarValue): boolean => !Number.isInteger(Number(value));
  if (!scalars.some(isFraction) || form.record.measure) return undefined;
  const cuts = signatureOf(bound, target.storage.device, []).program.graph.nodes.some(
    (node) => isNodeOf(node, scalarPrimitive) && isInteger(node.attrs.dtype) && isFraction(scalars[node.attrs.slot]),
  );
  check(!cuts, () => `${form.record.name}: a fraction would be cut off, since ${REQUIREMENTS.wholeNumber}`);
  return undefined;
}

/** `result`, checked against what the call gives where its numbers are floats: for values that wrap, and negative powers. */
function checkAgainstFloats(result: Tensor, form: Form, given: Arguments): Tensor {
  let asFloat: Tensor;
  try {
    asFloat = callOperator([form], given) as Tensor;
  } catch (error) {
    // Such as a shift, which has only one meaning.
    if (error instanceof ArgumentError) return result;
    throw error;
  }
  const checked = isInteger(asFloat.dtype) ? retain(result) : call("_unambiguous", result, asFloat, 1e-3);
  [result, asFloat].forEach(release);
  return checked;
}

/** Dispatches a call whose first tensor, if it has one, is no float. `given` are its arguments before they were tagged. */
export function dispatchGuessing(bound: BoundCall, given: Arguments): unknown {
  const { form } = bound;
  const { record, parameters } = form;
  const tensors = [...bound.tensors];
  const hasDtype = parameters.some(({ kind }, at) => kind === "dtype" && bound.args[at] !== undefined);
  const inherits = !hasDtype && tensors.length > 0 && isGuessed(tensors[0]);
  const source = inherits ? checkFractions(bound) : undefined;
  let result = dispatch(bound);
  if (source) release(source);
  if (!(result instanceof Tensor) || isFloat(result.dtype) || hasDtype || tensors.includes(result)) return result;

  const found = placeArguments(form.names, given, form.positions);
  const placed = typeof found === "string" ? [] : found;
  const isRange = record.name === "arange" && !placed.some((value) => typeof value === "bigint");
  const numbers = placed.filter((value, at) => parameters[at]?.kind === "operand" && isWhole(value)) as number[];
  const narrow = tensors.find(isNarrow);
  const fits = (value: number): boolean =>
    !narrow || (value >= rangeOf(narrow.dtype)[0] && value <= rangeOf(narrow.dtype)[1]);
  const mayDiffer =
    result.dtype === "bool"
      ? !numbers.every(fits)
      : numbers.length > 0 && (narrow !== undefined || record.name === "pow");
  if (mayDiffer && canCompare(tensors)) result = checkAgainstFloats(result, form, given);
  const { dtype, storage } = result as Tensor;
  const promotes = numbers.length > 0 && record.promotion !== undefined;
  if (isInteger(dtype) && (isRange || promotes || (inherits && dtype === tensors[0].dtype))) guessed.add(storage);
  return result;
}
