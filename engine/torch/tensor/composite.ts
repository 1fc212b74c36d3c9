/** Tensors that are made of other tensors: distributed, sparse and quantized ones. Their own storage has no elements. */
import { StateError } from "../../core/errors.ts";
import type { Geometry } from "../../core/geometry.ts";
import {
  type BackwardRequest,
  type BoundCall,
  complexViewOf,
  type GradNode,
  pairsOf,
  type Provider,
  release,
  retain,
  Storage,
  store,
  Tensor,
} from "../../host/index.ts";
import { afterwards } from "./blocks.ts";
import type { ToOptions } from "./convert.ts";

/** The members of Tensor that touch its storage or its history. */
export interface Behavior {
  setRequiresGrad(tensor: Tensor, wanted: boolean): void;
  /** The library reads this, which leaves the gradient free to be freed. */
  grad(tensor: Tensor): Tensor | null;
  setGrad(tensor: Tensor, grad: Tensor | null): void;
  gradFn(tensor: Tensor): GradNode | null;
  setData(tensor: Tensor, source: Tensor): void;
  retainGrad(tensor: Tensor): void;
  to(tensor: Tensor, options: ToOptions): Tensor;
  cpu(tensor: Tensor): Promise<Tensor>;
  format(tensor: Tensor): string;
  /** Runs a backward pass that has such a tensor at one of its ends. */
  backward?(request: BackwardRequest): (Tensor | null)[];
}

export abstract class Composite implements Provider {
  /** For a kind that a plain tensor can become in place, which a subclass of Tensor could not serve. */
  readonly behavior?: Behavior;

  /** It takes a handle on each part. `refusal` ends the message for what it cannot do. */
  constructor(
    readonly parts: readonly Tensor[],
    protected readonly refusal: string,
  ) {
    parts.forEach(retain);
  }

  abstract shard(call: BoundCall, next: (call: BoundCall) => unknown): unknown;

  materialize(_: Storage, reason: string): never {
    throw new StateError(`${reason}, which ${this.refusal}`);
  }

  keep(): void {
    this.parts.forEach(store);
  }

  release(): void {
    this.parts.forEach(release);
  }
}

export const compositeOf = (tensor: Tensor | null | undefined): Composite | undefined =>
  tensor?.storage?.provider instanceof Composite ? tensor.storage.provider : undefined;

/** What the constructor of such a tensor passes on to Tensor's. */
export function composed(provider: Composite, like: Tensor, geometry: Geometry): [Storage, Geometry] {
  return [Object.assign(new Storage(like.storage.device, like.dtype), { provider }), geometry];
}

export function gradOf(tensor: Tensor): Tensor | null {
  const ofPairs = pairsOf(tensor)?.accumulated;
  return ofPairs ? complexViewOf(ofPairs) : (compositeOf(tensor)?.behavior?.grad(tensor) ?? tensor.accumulated);
}

/** What `compose` makes of copies of the parts on the CPU. It takes its own handles on them. */
export function withPartsOnCpu<T>(parts: readonly (Tensor | undefined)[], compose: (moved: Tensor[]) => T): Promise<T> {
  return afterwards(Promise.all(parts.map((part) => part?.cpu())), (moved) => {
    const result = compose(moved as Tensor[]);
    moved.forEach((part, at) => part !== parts[at] && part?.dispose());
    return result;
  });
}

/** Tensor, for a subclass that few operators take: the type checker offers only what it has. */
export const CompositeTensor = Tensor as unknown as new (
  ...args: ReturnType<typeof composed>
) => Pick<Tensor, "shape" | "ndim" | "device" | "size" | "dim" | "numel" | "dispose">;
