/** One running transform. The front end wraps the arguments, calls the user's function, reads its results and ends it. */
import { position } from "../../core/events.ts";
import { BackwardPass } from "../autograd/backward.ts";
import { call } from "../dispatch/dispatcher.ts";
import { enterModes, leaveModes, type Modes, modes } from "../tensor/modes.ts";
import { type Steps, stepsUnder } from "../tensor/steps.ts";
import { Storage } from "../tensor/storage.ts";
import { release, type Tensor } from "../tensor/tensor.ts";
import { BATCHING, tensorOf, tracerOf } from "./cells.ts";
import { LevelNode } from "./interpreter.ts";
import {
  type BatchLevel,
  isAt,
  type Level,
  openLevels,
  peel,
  type Randomness,
  temporaryModes,
  type Wrapper,
} from "./levels.ts";

export type TransformOptions = { readonly name: string } & (
  | { readonly kind: "batch"; readonly size: number; readonly randomness: Randomness }
  | { readonly kind: "forward" | "reverse" }
);

/** All of its gradients are temporaries, which live as long as the transform. */
class LevelPass extends BackwardPass {
  protected override drop(): void {}
}

let ranks = 0;

export class Transform {
  readonly level: Level;
  private readonly entries: { source: Tensor; wrapper: Wrapper; tensor: Tensor }[] = [];
  private readonly outer: Modes | undefined;

  constructor(options: TransformOptions) {
    const own = { rank: ranks++, firstStorage: Storage.count, outerGrad: modes().grad, tensorOf, tracerOf };
    this.level = { ...options, ...own };
    openLevels.push(this.level);
    this.outer = enterModes({ batch: { batching: BATCHING }, reverse: { grad: true }, forward: {} }[options.kind]);
  }

  /** What the function gets for `source`, whose first axis is the batch under `vmap`. */
  wrap(source: Tensor, tangent?: Tensor): Tensor {
    const { level } = this;
    const inner = tracerOf(source);
    const edge = level.kind === "reverse" ? { node: new LevelNode("input", [], [inner]), output: 0 } : undefined;
    const wrapper = { level, inner, tangent: tangent && tracerOf(tangent), edge };
    const tensor = tensorOf(wrapper);
    this.entries.push({ source, wrapper, tensor });
    return tensor;
  }

  /** Whether the tensor depends on what was wrapped. */
  has(tensor: Tensor): boolean {
    return isAt(tracerOf(tensor), this.level);
  }

  /** The tensor as the code outside sees it: with no derivative, or with the batch first if it has one. */
  unwrap(tensor: Tensor): Tensor {
    return tensorOf(peel(tracerOf(tensor), this.level));
  }

  /** Under `vmap`: the same, with a batch even if all examples agree. */
  unbatch(tensor: Tensor): Tensor {
    return unbatch(tensor, this.level as BatchLevel);
  }

  tangentOf(tensor: Tensor): Tensor | null {
    const tracer = tracerOf(tensor);
    return isAt(tracer, this.level) && tracer.tangent ? tensorOf(tracer.tangent) : null;
  }

  /** From gradients of `outputs` to those of what was wrapped, null where none arrives. It works after `end`, too. */
  pullback(outputs: readonly Tensor[]): (grads: readonly (Tensor | null)[]) => Steps<(Tensor | null)[]> {
    const { level, entries } = this;
    const edges = outputs.map(tracerOf).map((tracer) => (isAt(tracer, level) && tracer.edge) || null);
    function* walk(grads: readonly (Tensor | null)[]): Steps<(Tensor | null)[]> {
      const pass = new LevelPass({ retainGraph: true, createGraph: true, accumulate: false });
      const { site } = position;
      edges.forEach((edge, index) => edge && grads[index] && pass.send(edge, grads[index]));
      const found = yield* pass.run(
        edges.filter((edge) => edge !== null),
        entries.map(({ wrapper }) => wrapper.edge ?? null),
      );
      position.site = site;
      for (const grad of found) if (grad) release(grad);
      return found.map((grad) => grad && tensorOf(tracerOf(grad)));
    }
    return (grads) => stepsUnder(temporaryModes(), walk(grads));
  }

  end(): void {
    openLevels.pop();
    leaveModes(this.outer);
  }

  /** After `end`: what the function wrote into its arguments reaches the caller's tensors. */
  writeBack(): void {
    for (const { source, wrapper, tensor } of this.entries)
      if (tracerOf(tensor) !== wrapper) call("copy_", source, this.unwrap(tensor));
  }
}

/** The tensor for the whole batch, with the batch first. */
export function unbatch(tensor: Tensor, level: BatchLevel): Tensor {
  const tracer = tracerOf(tensor);
  return isAt(tracer, level) ? tensorOf(tracer.inner) : call("expand", tensor, [level.size, ...tensor.geometry.sizes]);
}
