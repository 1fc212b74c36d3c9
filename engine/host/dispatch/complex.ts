/** Turns a call with complex tensors into a call of the operator's complex form, on their pairs. */
import { memoize } from "../../core/cache.ts";
import { type DType, isComplex, partType } from "../../core/dtype.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { mapLeaves } from "../../core/tree.ts";
import { complexFormOf } from "../../ops/complex/define.ts";
import type { OperatorRecord } from "../../ops/define.ts";
import type { BoundCall, Form } from "../tensor/call.ts";
import { asReal, complexOf, pairsOf } from "../tensor/complex.ts";
import { checkCurrent, Tensor } from "../tensor/tensor.ts";
import { UnfinishedCall } from "./apply.ts";
import { bindOperator, formOf } from "./bind.ts";
import { operatorNamed } from "./operators.ts";

const forms = new Map<OperatorRecord, Form>();

/** As in PyTorch, the steps of training take a complex number for two real ones. */
const takesPairs = ({ form: { record, names }, args }: BoundCall): boolean =>
  record.only === "internal" &&
  (record.name.endsWith("_step") || record.name === "amp_unscale" || args[names.indexOf("norm_type")] === 2);

export function callComplex(call: BoundCall, next: (call: BoundCall) => unknown): unknown {
  const { record, parameters } = call.form;
  const tensors = call.tensors.map(asReal);
  tensors.forEach(checkCurrent);
  check(
    tensors.every(({ storage }) => !storage.provider?.shard),
    `${record.name}: complex numbers need plain tensors, not distributed, sparse or quantized ones`,
  );
  // As in PyTorch, a resolved conjugate is a tensor of its own.
  if (record.name === "resolve_conj" && tensors[0].storage.readOnly)
    return callComplex(bindOperator(operatorNamed("clone"), [call.tensors]), next);
  if (takesPairs(call)) return next({ ...call, tensors });
  const rule = complexFormOf(record);
  check(rule, `${record.name}: complex tensors are not supported`);

  const form = memoize(forms, rule, () => formOf(rule));
  const pairs = call.tensors.flatMap((tensor, index) => (pairsOf(tensor) ? [index] : []));
  const isDtype = (arg: unknown, index: number): boolean => parameters[index].kind === "dtype" && isComplex(arg);
  const args = call.args.map((arg, index) => (isDtype(arg, index) ? partType(arg as DType) : arg));
  const lowered: BoundCall = {
    ...call,
    form,
    args: [...args, pairs, call.args.some(isDtype), call.inplace],
    tensors: [...tensors],
    key: `${form.id}/${pairs.join()}/${call.key}`,
    inplace: false,
    movable: [
      ...(call.movable ?? []),
      ...pairs.filter((index) => call.tensors[index].ndim === 0 && !(index === 0 && call.inplace)),
    ],
  };

  const finish = (outcome: unknown): unknown => {
    if (outcome instanceof UnfinishedCall)
      return new UnfinishedCall(call, outcome.measure, (measured) => finish(outcome.resume(measured)));
    const [real, kinds] = outcome as [unknown, boolean[]];
    let count = 0;
    const result = mapLeaves(real, (leaf) => {
      if (!(leaf instanceof Tensor) || !kinds[count++]) return leaf;
      return call.tensors[tensors.indexOf(leaf)] ?? complexOf(leaf);
    });
    if (Array.isArray(record.returns))
      record.returns.forEach((field: string, index) =>
        Reflect.set(result as unknown[], field, (result as unknown[])[index]),
      );
    return result;
  };
  try {
    return finish(next(lowered));
  } catch (error) {
    if (error instanceof ArgumentError) error.message = error.message.replace("_complex.", "");
    throw error;
  }
}
