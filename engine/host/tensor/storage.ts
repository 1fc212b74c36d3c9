import type { DType } from "../../core/dtype.ts";
import type { Geometry } from "../../core/geometry.ts";
import type { DeviceBuffer } from "../../backend/runtime/backend.ts";
import type { Device } from "./devices.ts";
import { type Allocation, explainShortage, track, transfer, untrack } from "./memory.ts";
import type { Tensor } from "./tensor.ts";

/** Work that `compile` has recorded and not run. */
export interface Pending {
  /** Brings the storage, and the history of its tensors, up to date. */
  materialize(storage: Storage, reason: string): void;
  /** Asks that it be computed when the segment ends. */
  keep(storage: Storage): void;
  /** Throws if the gradient of the storage's tensors can no longer be watched. */
  checkWatchable?(storage: Storage): void;
}

/** What a tensor inside a `torch.func` transform has in the place of elements. */
export interface Traced {
  /** A plain tensor with the same values, to be read. */
  elementsOf(tensor: Tensor, reason: string): Tensor;
  isReadable(tensor: Tensor): boolean;
  requiresGrad(tensor: Tensor): boolean;
}

/** Counted, versioned device memory that tensors share. */
export class Storage {
  static count = 0;
  /** Tells which of two storages was made first. */
  readonly serial = Storage.count++;
  /** Counts writes, so that autograd can tell that a saved tensor has changed. */
  version = 0;
  references = 0;
  /** How many elements its buffer holds. */
  count = 0;
  pending: Pending | undefined;
  traced: Traced | undefined;
  /** Whether it stands for the shards of a DTensor. */
  sharded = false;
  /** Scratch for the executor, which numbers the storages of a call. */
  stamp = 0;
  number = 0;
  private allocation: Allocation | undefined;

  constructor(
    readonly device: Device,
    readonly dtype: DType,
  ) {}

  get buffer(): DeviceBuffer | undefined {
    return this.allocation?.buffer;
  }

  /** Takes ownership. */
  fill(buffer: DeviceBuffer, count: number): this {
    this.count = count;
    this.allocation = track(this, this.device.backend.runtime, buffer);
    return this;
  }

  allocate(count: number): DeviceBuffer {
    try {
      return this.fill(this.device.backend.runtime.allocate(count, this.dtype), count).buffer as DeviceBuffer;
    } catch (error) {
      throw explainShortage(error);
    }
  }

  /** Moves another storage's buffer here. */
  takeOver(other: Storage): void {
    if (other.allocation) this.allocation = transfer(other.allocation, this);
    this.count = other.count;
    other.allocation = undefined;
  }

  retain(): this {
    this.references++;
    return this;
  }

  release(): void {
    if (--this.references > 0 || !this.allocation) return;
    untrack(this.allocation);
    this.allocation = undefined;
  }
}

/** Elements in a storage: a tensor without its history. */
export interface Located {
  readonly storage: Storage;
  readonly geometry: Geometry;
  readonly offset: number;
}
