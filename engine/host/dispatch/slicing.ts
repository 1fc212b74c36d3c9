/** Rows and ranges, at positions that are seldom the same twice, as a data set's are. Each would need a signature. */
import { geometryOf } from "../../core/geometry.ts";
import { modes } from "../tensor/modes.ts";
import { checkAlive, requiresGrad, setOrigin, Tensor } from "../tensor/tensor.ts";
import { ViewOrigin } from "../tensor/view-origin.ts";
import { bindOperator } from "./bind.ts";
import { dispatch } from "./dispatcher.ts";
import { operatorNamed } from "./operators.ts";
import { signatureOf } from "./signatures.ts";

/** `count` elements of a dimension, or with null the one at `start` and no such dimension. All must be within it. */
export function sliceOf(source: Tensor, dim: number, start: number, count: number | null, step: number): Tensor {
  const { storage, geometry } = source;
  const bind = (input: Tensor): ReturnType<typeof bindOperator> =>
    count === null
      ? bindOperator(operatorNamed("select"), [[input, dim, start]])
      : bindOperator(operatorNamed("slice"), [[input, dim, start, start + count * step, step]]);
  const { grad, capture, region, observer } = modes();
  if (storage.provider || capture || region || observer || (grad && requiresGrad(source)))
    return dispatch(bind(source)) as Tensor;

  checkAlive(source);
  const [sizes, strides] = [[...geometry.sizes], [...geometry.strides]];
  if (count === null) [sizes, strides].forEach((list) => list.splice(dim, 1));
  else [sizes[dim], strides[dim]] = [count, strides[dim] * step];
  const view = new Tensor(storage, geometryOf({ sizes, strides }), source.offset + start * geometry.strides[dim]);
  view.hidesWrites = source.hidesWrites;
  // Only a view that comes to have a gradient is asked how it was made.
  const describe = (): ReturnType<typeof signatureOf> =>
    signatureOf(bind(Object.assign(Object.create(source) as Tensor, { geometry })), storage.device, []);
  setOrigin(view, new ViewOrigin(source, grad, describe, 0));
  return view;
}
