/** The autograd graph: nodes, edges and saved tensors. */
import type { DType } from "../../core/dtype.ts";
import { StateError } from "../../core/errors.ts";
import { nameOfSite, position } from "../../core/events.ts";
import type { Geometry } from "../../core/geometry.ts";
import type { Device } from "./devices.ts";
import { type Claim, Loan } from "../dispatch/loan.ts";
import type { Located, Storage } from "./storage.ts";
import { aliasOf, type Tensor } from "./tensor.ts";

/** Where a tensor's gradient goes: to one output of a node. */
export interface Edge {
  readonly node: GradNode;
  readonly output: number;
}

export type TensorHook = (grad: Tensor) => Tensor | null | undefined | void;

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

export abstract class GradNode {
  /** Later nodes run first. */
  readonly sequence = sequence++;
  readonly site = position.site;
  hooks?: Map<number, Set<TensorHook>>;
  /** Called just before its backward pass. */
  observers?: (() => void)[];
  /** The tensors that asked for `retain_grad`, by output. */
  retains?: Map<number, WeakRef<Tensor>>;
  /** Whether `backward` hands its gradients to nobody else, and returns handles that nobody else holds. */
  readonly isPrivate: boolean = false;

  constructor(
    private readonly label: string,
    /** One for each input; null where no gradient is wanted. */
    readonly next: readonly (Edge | null)[],
    readonly outputs: readonly GradientType[],
  ) {}

  name(): string {
    return this.label;
  }

  get next_functions(): [GradNode | null, number][] {
    return this.next.map((edge) => [edge?.node ?? null, edge?.output ?? 0]);
  }

  /** Takes a gradient or null for each output, and gives the same for each input. Grad mode is on under `create_graph`. */
  abstract backward(grads: readonly (Tensor | null)[]): readonly (Tensor | null | undefined)[];

  /** The outputs that were computed from this one inside the node. */
  dependentsOf?(output: number): readonly number[];

  /** Drops what it saved. */
  release(): void {}
}

export const hiddenGradient = (): StateError =>
  new StateError(
    "the gradient of this tensor cannot be watched, since the compiled graph that made it also used it: " +
      "call retain_grad() or register_hook() on it inside the compiled function, as soon as it is made",
  );

/** The end of the graph at a leaf. The engine adds what arrives here to the tensor's `grad`. */
export class AccumulateGrad extends GradNode {
  /** Called once the tensor's `grad` has been updated. */
  afterHooks = new Set<(tensor: Tensor) => void>();

  constructor(readonly variable: Tensor) {
    super("AccumulateGrad", [], [gradientTypeOf(variable)]);
  }

  backward(): never[] {
    return [];
  }
}

let collected: SavedTensor[] | undefined;

/** Runs `body`, and also gives all that was saved meanwhile, but for what an inner call of this collected. */
export function collectSaved<T>(body: () => T): [T, SavedTensor[]] {
  const [outer, own]: [typeof collected, SavedTensor[]] = [collected, []];
  collected = own;
  try {
    return [body(), own];
  } finally {
    collected = outer;
  }
}

/** Elements that a backward pass needs, as they were. */
export class SavedTensor implements Located {
  storage: Storage;
  geometry: Geometry;
  offset: number;
  private version: number;
  /** Set while the elements are evicted. */
  private recompute: ((node: GradNode) => void) | undefined;
  private released = false;
  private borrowed: { readonly loan: Loan; readonly claim: Claim } | undefined;

  constructor({ storage, geometry, offset }: Located, version = storage.version) {
    this.storage = storage.retain();
    this.geometry = geometry;
    this.offset = offset;
    this.version = version;
    collected?.push(this);
  }

  /** Lets it survive a write, where `claim` holds. */
  borrow(claim: Claim | undefined): this {
    if (claim) this.borrowed = { loan: Loan.take(this.storage, claim), claim };
    return this;
  }

  /** Lets go of the elements. `recompute` must `restore` them when they are needed. */
  evict(recompute: (node: GradNode) => void): void {
    if (this.released) return;
    this.letGo();
    this.recompute = recompute;
  }

  /** Takes over the elements of `other`. */
  restore(other: SavedTensor): void {
    if (!this.recompute) return other.release();
    ({ storage: this.storage, geometry: this.geometry, offset: this.offset, version: this.version } = other);
    this.recompute = undefined;
  }

  /** Throws unless the elements are still there, and unchanged if they are read. */
  verify(node: GradNode, isRead = true): this {
    this.recompute?.(node);
    // FSDP frees gathered parameters after the forward pass, and gathers them again on demand.
    if (!this.released && !this.storage.buffer) this.storage.pending?.materialize(this.storage, "it was saved");
    const copy = this.borrowed?.loan.copy?.storage;
    if (copy && this.borrowed?.claim()) {
      copy.retain();
      this.letGo();
      [this.storage, this.version] = [copy, copy.version];
    }
    if (!this.released && (!isRead || this.storage.version === this.version)) return this;
    const owner = node.site === 0 ? node.name() : `${node.name()} (${nameOfSite(node.site)})`;
    throw new StateError(
      this.released
        ? `trying to backward through the graph a second time, but the tensors that ${owner} saved have been freed: ` +
            "pass { retain_graph: true } to the first backward, or detach() what is carried from one step to the next"
        : "one of the variables needed for gradient computation has been modified by an inplace operation: " +
            `a ${this.storage.dtype} tensor of shape [${this.geometry.sizes.join(", ")}], saved by ${owner}, ` +
            `is at version ${this.storage.version}; expected version ${this.version}`,
    );
  }

  private letGo(): void {
    this.storage.release();
    this.borrowed?.loan.release();
    this.borrowed = undefined;
  }

  /** A tensor of the elements, whose gradient goes to `edge`. */
  unpack(node: GradNode, edge: Edge | null, isRead = true): Tensor {
    const tensor = aliasOf(this.verify(node, isRead));
    tensor.edge = edge;
    tensor.needsGrad = tensor.interior = edge !== null;
    return tensor;
  }

  release(): void {
    if (!this.released && !this.recompute) this.letGo();
    this.recompute = undefined;
    this.released = true;
  }
}
