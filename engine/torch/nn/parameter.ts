import { check } from "../../core/errors.ts";
import { realize } from "../../host/index.ts";
import { compositeOf } from "../tensor/composite.ts";
import { describeValue, keep, Tensor } from "../tensor/index.ts";

/** A tensor that a module trains. It shares its elements with `data`. */
export class Parameter extends Tensor {
  constructor(data: Tensor, requires_grad: boolean | { requires_grad?: boolean } = true) {
    check(data instanceof Tensor, () => `Parameter: data must be a tensor, but got ${describeValue(data)}`);
    const wanted = typeof requires_grad === "object" ? requires_grad.requires_grad : requires_grad;
    // A DTensor's shards have its history, so the parameter needs shards of its own.
    const source = compositeOf(data)?.behavior ? data.detach() : (realize(data, "a Parameter was made"), data);
    super(source.storage, source.geometry, source.offset);
    if (source !== data) source.dispose();
    keep(this).requires_grad_(wanted);
  }

  override toString(): string {
    return `Parameter containing:\n${super.toString()}`;
  }
}
