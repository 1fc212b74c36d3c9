import { OutOfMemoryError } from "../../../core/errors.ts";
import type { DeviceBuffer } from "../backend.ts";
import { alignedSize, type Allocator } from "./allocator.ts";

/** An activation may feed a few products. What is read more often with no change is a weight. */
const USES_BEFORE_KEEPING = 4;
const BUDGET_BYTES = 2 ** 29;

export interface PackedCopy {
  /** Describes the part of the source that is copied, and the copy's layout. */
  readonly key: string;
  uses: number;
  address: number;
  bytes: number;
  /** The launch that fills it sets this. */
  ready: boolean;
}

/** Rearranged copies of buffers that do not change. All that writes or releases a buffer must call `forget`. */
export class PackedCache {
  bytes = 0;
  private readonly allocator: Allocator;
  private readonly copies = new Map<DeviceBuffer, PackedCopy>();

  constructor(allocator: Allocator) {
    this.allocator = allocator;
  }

  /** Counts a use, and gives the copy if the source has earned one and there is room. */
  use(source: DeviceBuffer, key: string, bytes: number): PackedCopy | undefined {
    let copy = this.copies.get(source);
    if (copy?.key !== key) {
      this.forget(source);
      this.copies.set(source, (copy = { key, uses: 0, address: 0, bytes: 0, ready: false }));
    }
    if (copy.bytes > 0) return copy;
    if (++copy.uses < USES_BEFORE_KEEPING || this.bytes + bytes > BUDGET_BYTES) return undefined;
    try {
      copy.address = this.allocator.allocate(alignedSize(bytes));
    } catch (error) {
      if (error instanceof OutOfMemoryError) return undefined;
      throw error;
    }
    this.bytes += copy.bytes = alignedSize(bytes);
    return copy;
  }

  forget(source: DeviceBuffer): void {
    const copy = this.copies.size > 0 ? this.copies.get(source) : undefined;
    if (!copy) return;
    this.copies.delete(source);
    if (copy.bytes > 0) this.allocator.free(copy.address, copy.bytes);
    this.bytes -= copy.bytes;
  }

  clear(): void {
    for (const source of this.copies.keys()) this.forget(source);
  }
}
