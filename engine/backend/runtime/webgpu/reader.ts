import { DeviceError } from "../../../core/errors.ts";
import type { Batch } from "./batch.ts";
import type { Faults } from "./faults.ts";
import { MAP_READ, USAGE } from "./flags.ts";

/** Larger staging buffers are destroyed after one use. */
const KEPT_BYTES = 1 << 22;
const KEPT_COUNT = 8;

const isBrowser = (name: string): boolean =>
  typeof navigator !== "undefined" && navigator.userAgent.includes(`${name}/`);

/** Firefox looks for finished work only every 100 ms, or at a submit. */
const pollsSlowly = isBrowser("Firefox");

/** Chromium does every 1 or 2 ms, which is finer than a timer. So a short wait is spent on empty submits, in milliseconds. */
const PROMPTING = { every: 0.15, most: 8 };

/** Copies to a staging buffer and maps that, so that later work on the source goes on meanwhile. */
export class Reader {
  private readonly idle = new Map<number, GPUBuffer[]>();
  private turns: MessageChannel | undefined;
  private waits = 0;

  constructor(
    private readonly device: GPUDevice,
    private readonly batch: Batch,
    private readonly faults: Faults,
    /** A software adapter needs the core for itself. */
    private readonly isHardware: boolean,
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
    this.waits++;
    if (this.isHardware && isBrowser("Chrome")) this.prompt();
    try {
      await work;
    } catch (cause) {
      throw this.faults.fatal ?? new DeviceError(`Reading from the GPU failed: ${(cause as Error).message}`, { cause });
    } finally {
      this.waits--;
      clearInterval(timer);
    }
  }

  /** It stops once other work has been submitted: the device is then busy, and the delay costs nothing. */
  private prompt(): void {
    const { port1, port2 } = (this.turns ??= new MessageChannel());
    const [start, { number }] = [performance.now(), this.batch];
    let last = start;
    if (!port1.onmessage) port2.postMessage(null);
    port1.onmessage = () => {
      const now = performance.now();
      if (this.waits === 0 || this.batch.number !== number || now - start > PROMPTING.most)
        return void (port1.onmessage = null);
      if (now - last >= PROMPTING.every) {
        last = now;
        this.device.queue.submit([]);
      }
      port2.postMessage(null);
    };
  }

  private keep(staging: GPUBuffer, size: number): void {
    const list = this.idle.get(size) ?? [];
    if (size > KEPT_BYTES || list.length >= KEPT_COUNT) staging.destroy();
    else this.idle.set(size, [...list, staging]);
  }
}
