import { DeviceError } from "../../../core/errors.ts";
import type { Batch } from "./batch.ts";
import type { Faults } from "./faults.ts";
import { MAP_READ, USAGE } from "./flags.ts";

/** Larger staging buffers are destroyed after one use. */
const KEPT_BYTES = 1 << 22;
const KEPT_COUNT = 8;

/** Firefox looks for finished work only every 100 ms, or at a submit. */
const pollsSlowly = typeof navigator !== "undefined" && /Firefox\//.test(navigator.userAgent);

/** Copies to a staging buffer and maps that, so that later work on the source goes on meanwhile. */
export class Reader {
  private readonly idle = new Map<number, GPUBuffer[]>();

  constructor(
    private readonly device: GPUDevice,
    private readonly batch: Batch,
    private readonly faults: Faults,
  ) {}

  /** Encodes the copy. Submit the batch, then call the result. `decode` must copy what it keeps. */
  stage<T>(source: GPUBuffer, offset: number, bytes: number, decode: (mapped: ArrayBuffer) => T): () => Promise<T> {
    const size = bytes > KEPT_BYTES ? bytes : Math.max(256, 2 ** Math.ceil(Math.log2(bytes)));
    const staging =
      this.idle.get(size)?.pop() ?? this.device.createBuffer({ size, usage: USAGE.mapRead | USAGE.copyTarget });
    this.batch.commands().copyBufferToBuffer(source, offset, staging, 0, bytes);
    return async () => {
      await this.wait(staging.mapAsync(MAP_READ, 0, bytes));
      try {
        return decode(staging.getMappedRange(0, bytes));
      } finally {
        staging.unmap();
        this.keep(staging, size);
      }
    };
  }

  async wait(work: Promise<unknown>): Promise<void> {
    const timer = pollsSlowly ? setInterval(() => this.device.queue.submit([]), 1) : undefined;
    try {
      await work;
    } catch (cause) {
      throw this.faults.fatal ?? new DeviceError(`Reading from the GPU failed: ${(cause as Error).message}`, { cause });
    } finally {
      clearInterval(timer);
    }
  }

  private keep(staging: GPUBuffer, size: number): void {
    const list = this.idle.get(size) ?? [];
    if (size > KEPT_BYTES || list.length >= KEPT_COUNT) staging.destroy();
    else this.idle.set(size, [...list, staging]);
  }
}
