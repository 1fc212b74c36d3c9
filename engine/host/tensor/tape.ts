/** The autograd graph: nodes and edges. */
import type { DType } from "../../core/dtype.ts";
import { StateError } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import type { Graph } from "../../ops/prims/index.ts";
import type { ScalarValue } from "./call.ts";
import type { Device } from "./devices.ts";
import type { Steps } from "./steps.ts";
import type { Located } from "./storage.ts";
import type { Tensor } from "./tensor.ts";

/** Where a tensor's gradient goes: to one output of a node. */
export interface Edge {
  readonly node: GradNode;
  readonly output: number;
}

export type Gradients = readonly (Tensor | null | undefined)[];

/** Calls a graph as an operator, which autograd can follow. */
export type GraphCaller = (name: string, graph: Graph, tensors: readonly Tensor[], numbers: Numbers) => Tensor[];

/** What a graph runs on beside its tensors. */
export interface Numbers {
  readonly device: Device;
  readonly scalars: readonly ScalarValue[];
  /** The values of its symbolic sizes. */
  readonly symbols: readonly number[];
}

/** The front end's functions, in the order in which they are called back. Each entry is an object of its own. */
export type Hooks = Set<{ readonly callee: unknown }>;

/** What a gradient for an output must look like. */
export interface GradientType {
  readonly shape: readonly number[];
  readonly dtype: DType;
  readonly device: Device;
}

export const gradientTypeOf = ({ storage, geometry }: Located): GradientType => ({
  shape: geometry.sizes,
  dtype: storage.dtype,
  device: storage.device,
});

let sequence = 0;

export const nextSequence = (): number => sequence;

/** While `whereFrom` is set, each node notes the place that it gives, and backward passes look for NaN. */
export const anomalies: { whereFrom?: () => string; checksNan: boolean } = { checksNan: true };

export abstract class GradNode {
  /** Later nodes run first. */
  readonly sequence = sequence++;
  readonly site = position.site;
  /** @internal */
  readonly madeAt = anomalies.whereFrom?.();
  /** @internal */
  hooks?: Map<number, Hooks>;
  /** Called just before its backward pass. */
  observers?: (() => void)[];
  /** The tensors that asked for `retain_grad`, by output. */
  retains?: Map<number, WeakRef<Tensor>>;
  /** Whether `backward` hands its gradients to nobody else, and returns handles that nobody else holds. */
  readonly isPrivate: boolean = false;
  /** The tensors and nodes that lead to it. Negative once it is gone. */
  private references = 0;

  constructor(
    private readonly label: string,
    /** One for each input; null where no gradient is wanted. */
    readonly next: readonly (Edge | null)[],
    readonly outputs: readonly GradientType[],
  ) {
    for (const edge of next) edge?.node.retain();
  }

  name(): string {
    return this.label;
  }

  get next_functions(): [GradNode | null, number][] {
    return this.next.map((edge) => [edge?.node ?? null, edge?.output ?? 0]);
  }

  /** @internal Takes a gradient or null for each output, and gives the same for each input, or for those `asked`. */
  abstract backward(
    grads: readonly (Tensor | null)[],
    callGraph: GraphCaller,
    asked?: readonly boolean[],
  ): Gradients | Steps<Gradients>;

  /** @internal The front end's function that must bring back what the node saved, if one must. */
  recomputer?(): unknown;

  /** @internal The outputs that were computed from this one inside the node. */
  dependentsOf?(output: number): readonly number[];

  /** @internal The outputs whose gradients are hooked or retained. */
  watched(): number[] {
    const hooked = [...(this.hooks ?? [])].flatMap(([output, hooks]) => (hooks.size > 0 ? [output] : []));
    return [...hooked, ...(this.retains?.keys() ?? [])];
  }

  /** @internal For each output, whether its gradient reaches a marked input. */
  outputsReaching(_inputs: readonly boolean[]): boolean[] {
    return this.outputs.map(() => true);
  }

  /** @internal Drops what it saved: after a backward pass, or for good. */
  dropSaved?(isGone: boolean): void;

  /** @internal */
  retain(): void {
    if (this.references >= 0) this.references++;
  }

  /** @internal */
  release(): void {
    // A graph may be far deeper than the stack.
    const due: GradNode[] = [this];
    for (let node = due.pop(); node; node = due.pop()) {
      if (node.references < 0 || --node.references > 0) continue;
      node.references = -1;
      node.dropSaved?.(true);
      for (const edge of node.next) if (edge) due.push(edge.node);
    }
  }
}

export const hiddenGradient = (): StateError =>
  new StateError(
    "the gradient of this tensor cannot be watched, since the compiled graph that made it also used it: " +
      "call retain_grad() or register_hook() on it inside the compiled function, as soon as it is made",
  );

/** The end of the graph at a leaf. The engine adds what arrives here to the tensor's `grad`. */
export class AccumulateGrad extends GradNode {
  /** Called once the tensor's `grad` has been updated. */
  afterHooks: Hooks = new Set();

  constructor(readonly variable: Tensor) {
    super("AccumulateGrad", [], [gradientTypeOf(variable)]);
  }

  backward(): never[] {
    return [];
  }
}
