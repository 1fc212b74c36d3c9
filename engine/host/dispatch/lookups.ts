/** Gradients are dense, so the rows that a sparse one would hold are counted beside it. */
import type { BoundCall } from "../tensor/call.ts";
import { release, requiresGrad, setGrad, type Tensor } from "../tensor/tensor.ts";
import { bindOperator } from "./bind.ts";
import { operatorNamed } from "./operators.ts";

/** Makes a call that has a table with `Storage.lookups`, or its gradient, among its tensors. */
export function countLookups(call: BoundCall, counter: Tensor, next: (call: BoundCall) => unknown): unknown {
  const { form, args, tensors } = call;
  const result = next(call) as Tensor;
  const argument = (name: string): unknown => args[form.names.indexOf(name)];
  if (form.record.name === "zero_") setGrad(counter, null);
  if (!argument("sparse") || !requiresGrad(result)) return result;
  const counted = next(
    bindOperator(operatorNamed("_count_lookups"), [[result, counter, tensors[0], argument("padding_idx")]]),
  );
  release(result);
  return counted;
}
