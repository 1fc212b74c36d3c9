import type { DeviceBuffer } from "../../backend/runtime/backend.ts";
import type { DType } from "../../core/dtype.ts";
import type { Geometry } from "../../core/geometry.ts";
import type { Provider } from "./call.ts";
import type { Device } from "./devices.ts";
import { frontEnd } from "./modes.ts";
import type { Tensor } from "./tensor.ts";

export interface Allocation {
  readonly buffer: DeviceBuffer;
  moveTo(owner: object): void;
  free(): void;
}

/** A storage's part in a training step that has not run yet. */
export interface Postponed {
  readonly step: { flush(): void };
  readonly isWritten: boolean;
}

/** Counted, versioned device memory that tensors share. */
export class Storage {
  static count = 0;
  /** Tells which of two storages was made first. */
  readonly serial = Storage.count++;
  /** Counts writes. */
  version = 0;
  /** Counts those that make a backward pass refuse a tensor that it saved. */
  autogradVersion = 0;
  references = 0;
  /** How many elements its buffer holds. */
  count = 0;
  provider: Provider | undefined = undefined;
  /** Why nothing may write to it. */
  declare readOnly?: string;
  /** Shared by a storage and the copies that stand for views of it, until it is written to. */
  declare agreement?: { isBroken: boolean };
  /** Present where an optimizer trains it: its elements in half precision, and the dtype that autocast last asked for. */
  declare half?: { copy?: Storage; wanted?: DType };
  /** Present on a table that is looked up with `sparse`, and on its gradient: a leaf whose own gradient counts each row's lookups. */
  declare lookups?: Tensor;
  /** Frees that leaf with its table. */
  declare onRelease?: () => void;
  postponed: Postponed | undefined = undefined;
  /** Scratch for the executor, which numbers or counts the storages of a call. */
  stamp = 0;
  number = 0;
  private allocation: Allocation | undefined = undefined;

  constructor(
    readonly device: Device,
    readonly dtype: DType,
  ) {}

  /** Up to date with all calls so far. */
  get buffer(): DeviceBuffer | undefined {
    if (this.postponed?.isWritten) this.postponed.step.flush();
    return this.allocation?.buffer;
  }

  /** The same as having a buffer, but it runs nothing. */
  get hasElements(): boolean {
    return this.allocation !== undefined || this.postponed !== undefined;
  }

  /** Takes ownership. */
  fill(buffer: DeviceBuffer, count: number): this {
    this.count = count;
    this.allocation = frontEnd.track(this, this.device.backend.runtime, buffer);
    return this;
  }

  allocate(count: number): DeviceBuffer {
    try {
      return this.fill(this.device.backend.runtime.allocate(count, this.dtype), count).buffer as DeviceBuffer;
    } catch (error) {
      throw frontEnd.explainShortage(error);
    }
  }

  /** Moves another storage's buffer here. */
  takeOver(other: Storage): void {
    other.postponed?.step.flush();
    this.dropHalfCopy();
    [this.allocation, this.count] = [other.allocation, other.count];
    this.allocation?.moveTo(this);
    other.allocation = undefined;
  }

  /** Frees the buffer, which `provider` must bring back when it is needed. */
  evict(provider: Provider | undefined): void {
    if (this.references > 0) this.postponed?.step.flush();
    this.dropHalfCopy();
    this.allocation?.free();
    this.allocation = undefined;
    this.provider = provider;
  }

  /** Call it wherever the elements change. */
  dropHalfCopy(): void {
    const { half } = this;
    if (!half?.copy) return;
    half.copy.release();
    half.copy = undefined;
  }

  retain(): this {
    this.references++;
    return this;
  }

  release(): void {
    if (--this.references > 0) return;
    this.evict(this.provider);
    this.provider?.release?.(this);
    this.onRelease?.();
  }
}

/** Elements in a storage: a tensor without its history. */
export interface Located {
  readonly storage: Storage;
  readonly geometry: Geometry;
  readonly offset: number;
}
