/** How a tensor lies along one dimension of a mesh. */
import { check } from "../../core/errors.ts";
import { checkChoice, checkCount, keywords } from "../tensor/index.ts";

export abstract class Placement {
  is_shard(dim?: number): boolean {
    return this instanceof Shard && (dim === undefined || dim === this.dim);
  }

  is_replicate(): boolean {
    return this instanceof Replicate;
  }

  is_partial(reduce_op?: PartialOp): boolean {
    return this instanceof Partial && (reduce_op === undefined || reduce_op === this.reduce_op);
  }

  equals(other: Placement): boolean {
    return this.toString() === other.toString();
  }

  abstract toString(): string;

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

/** Each rank has a run of positions along `dim`, as `torch.chunk` deals them. The last ranks may have fewer, or none. */
export class Shard extends Placement {
  /** The dimension is this many equal blocks, and each is cut on its own: 3 for a fused query, key and value. */
  readonly split_factor: number;
  /** @internal Whether it cuts what the other mesh dimensions have left, as FSDP does after tensor parallelism. */
  late = false;

  constructor(
    readonly dim: number,
    options: { split_factor?: number } = {},
  ) {
    super();
    const { split_factor = 1 } = keywords<typeof options>("Shard", ["split_factor"], [options]);
    check(Number.isInteger(dim), () => `Shard: dim must be a whole number, but is ${dim}`);
    checkCount("Shard: split_factor", split_factor);
    this.split_factor = split_factor;
  }

  /** @internal The same cut, of another dimension. */
  on(dim: number, split_factor = this.split_factor): Shard {
    return Object.assign(new Shard(dim, { split_factor }), { late: this.late });
  }

  toString(): string {
    return `Shard(${this.dim}${this.split_factor > 1 ? `, split_factor=${this.split_factor}` : ""})`;
  }
}

/** Each rank has a copy. */
export class Replicate extends Placement {
  toString(): string {
    return "Replicate()";
  }
}

/** Copies that each rank uses for other work, so that their gradients are yet to be summed. */
export class Fanned extends Replicate {}

const PARTIAL_OPS = ["sum", "avg", "max", "min"] as const;
export type PartialOp = (typeof PARTIAL_OPS)[number];

/** The value is the reduction of what the ranks have, which has not been carried out yet. */
export class Partial extends Placement {
  constructor(readonly reduce_op: PartialOp = "sum") {
    super();
    checkChoice("Partial: reduce_op", reduce_op, PARTIAL_OPS);
  }

  toString(): string {
    return `Partial(${this.reduce_op})`;
  }
}

export const REPLICATE = new Replicate();
export const FANNED = new Fanned();
export const SUM = new Partial();

/** How the gradient of a tensor with this placement lies. */
export const gradientPlacement = (placement: Placement): Placement =>
  placement instanceof Fanned ? SUM : placement instanceof Partial ? REPLICATE : placement;
