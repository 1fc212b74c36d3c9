import { check } from "../../core/errors.ts";
import { describeValue } from "../../host/dispatch/bind.ts";
import { keep, Tensor } from "../tensor/index.ts";
import { isSharded, sharding } from "../../host/dispatch/sharding.ts";
import { realize } from "../../host/tensor/tensor.ts";

/** A tensor that a module trains. It shares its elements with `data`. */
export class Parameter extends Tensor {
  constructor(data: Tensor, requires_grad: boolean | { requires_grad?: boolean } = true) {
    check(data instanceof Tensor, () => `Parameter: data must be a tensor, but got ${describeValue(data)}`);
    const wanted = typeof requires_grad === "object" ? requires_grad.requires_grad : requires_grad;
    if (isSharded(data)) return sharding.parameter(data).requires_grad_(wanted);
    realize(data, "a Parameter was made");
    super(data.storage, data.geometry, data.offset);
    keep(this).requires_grad_(wanted);
  }

  override toString(): string {
    return `Parameter containing:\n${super.toString()}`;
  }
}
