import type { OutputType, Signature } from "../../compiler/signature.ts";
import type { Node } from "../../ops/prims/index.ts";
import type { Tensor } from "./tensor.ts";

/**
 * How a view follows from the tensor that owns its history. Few views are ever asked, so that is worked out late.
 *
 * As an object literal it would be slow: V8 sees those outlive the first compile, allocates them as old objects from
 * then on, and so keeps each call's dead tensors until a full collection.
 */
export class ViewOrigin {
  /** The base's `history` when the view's own edge was last right. */
  history = -1;
  readonly base: Tensor;
  private readonly earlier: ViewOrigin | null;
  /** False for a view that was made under `no_grad`. */
  tracked: boolean;

  /** The view is an `output` of a call on `parent`. */
  constructor(
    parent: Tensor,
    grad: boolean,
    private readonly call: Signature | (() => Signature),
    private readonly output: number,
  ) {
    const earlier = (this.earlier = parent.origin);
    this.base = earlier?.base ?? parent;
    this.tracked = grad && (earlier?.tracked ?? true);
  }

  get steps(): Node[] {
    return this.path().flatMap(([{ outputs }, output]) => (outputs[output] as OutputType & { kind: "view" }).steps);
  }

  /** Equal for equal steps. */
  get key(): string {
    return this.path().reduce((key, [{ id }, output]) => `${key}/${id}.${output}`, "");
  }

  private path(): [Signature, number][] {
    const origins: ViewOrigin[] = [this];
    for (const { earlier } of origins) if (earlier) origins.push(earlier);
    return origins.reverse().map(({ call, output }) => [typeof call === "function" ? call() : call, output]);
  }
}
