/** What a complex tensor does with its pairs, where a real one uses its own storage and history. */
import { check } from "../../core/errors.ts";
import {
  asReal,
  assignGrad,
  complexOf,
  complexViewOf,
  describeValue,
  pairsOf,
  refreshComplex,
} from "../../host/index.ts";
import { afterwards } from "./blocks.ts";
import type { Behavior } from "./composite.ts";
import { formatTensorNow } from "./format.ts";

/** One element of a complex tensor. */
export interface ComplexNumber {
  readonly real: number;
  readonly imag: number;
}

export const complexBehavior = (plain: Behavior): Behavior => ({
  setRequiresGrad: (tensor, wanted) => plain.setRequiresGrad(asReal(tensor), wanted),
  grad(tensor) {
    const grad = asReal(tensor).grad;
    return grad && complexViewOf(grad);
  },
  setGrad(tensor, grad) {
    check(!grad || pairsOf(grad), () => `the grad of ${describeValue(tensor)} cannot be ${describeValue(grad)}`);
    assignGrad(asReal(tensor), asReal(grad));
  },
  gradFn: (tensor) => plain.gradFn(asReal(tensor)),
  setData(tensor, source) {
    check(pairsOf(source), () => `a complex tensor cannot hold ${source.dtype}`);
    plain.setData(asReal(tensor), asReal(source));
    refreshComplex(tensor);
  },
  retainGrad: (tensor) => plain.retainGrad(asReal(tensor)),
  to: plain.to,
  cpu: (tensor) =>
    afterwards(plain.cpu(asReal(tensor)), (moved) => (moved === asReal(tensor) ? tensor : complexOf(moved))),
  format: formatTensorNow,
});
