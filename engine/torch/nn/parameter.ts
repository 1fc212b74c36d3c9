import { keywords } from "../../core/signature.ts";
import { realize } from "../../host/index.ts";
import { compositeOf } from "../tensor/composite.ts";
import { checkGiven, keep, Tensor } from "../tensor/index.ts";

/** What has the elements to share. A DTensor's shards and a complex tensor's pairs have its history, so a new leaf needs its own. */
function sourceOf(kind: string, data: Tensor): Tensor {
  checkGiven(data instanceof Tensor, `${kind}: data must be a tensor`, data);
  if (compositeOf(data)?.behavior || data.is_complex()) return data.detach();
  realize(data, `a ${kind} was made`);
  return data;
}

/** A tensor that a module trains. It shares its elements with `data`. */
export class Parameter extends Tensor {
  constructor(data: Tensor, requires_grad: boolean | { requires_grad?: boolean } = true) {
    const wanted = typeof requires_grad === "object" ? requires_grad.requires_grad : requires_grad;
    const source = sourceOf("Parameter", data);
    super(source.storage, source.geometry, source.offset);
    if (source !== data) source.dispose();
    keep(this).requires_grad_(wanted);
  }

  override toString(): string {
    return `Parameter containing:\n${super.toString()}`;
  }
}

/** A tensor that becomes a buffer of the module whose field it is assigned to. It shares its elements with `data`. */
export class Buffer extends Tensor {
  readonly persistent: boolean;

  constructor(data: Tensor, options: { persistent?: boolean } = {}) {
    const { persistent = true } = keywords<typeof options>("Buffer", ["persistent"], [options]);
    const source = sourceOf("Buffer", data);
    super(source.storage, source.geometry, source.offset);
    if (source !== data) source.dispose();
    this.persistent = persistent;
    keep(this).requires_grad_(data.requires_grad);
  }
}
