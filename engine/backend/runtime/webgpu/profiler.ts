import type { KernelTiming } from "../../../core/artifacts.ts";
import type { Batch } from "./batch.ts";
import { USAGE } from "./flags.ts";
import type { Reader } from "./reader.ts";

export interface Profiler {
  readonly method: string;
  /** Times the dispatches that `encode` makes. Later work must wait for the promise, if there is one. */
  time(tag: number, encode: () => void): Promise<void> | void;
  finish(): Promise<KernelTiming[]>;
}

const LAUNCHES_PER_SET = 2048;

/** Gives each launch a pass of its own, since timestamps can be taken only at the ends of one. */
export class TimestampProfiler implements Profiler {
  readonly method = "GPU timestamp queries (a browser may round them to 0.1 ms)";
  private readonly sets: GPUQuerySet[] = [];
  private readonly tags: number[] = [];

  constructor(
    private readonly device: GPUDevice,
    private readonly batch: Batch,
    private readonly reader: Reader,
  ) {}

  time(tag: number, encode: () => void): void {
    const index = 2 * (this.tags.length % LAUNCHES_PER_SET);
    if (index === 0) this.sets.push(this.device.createQuerySet({ type: "timestamp", count: 2 * LAUNCHES_PER_SET }));
    this.tags.push(tag);
    const querySet = this.sets[this.sets.length - 1];
    this.batch.beginPass({
      timestampWrites: { querySet, beginningOfPassWriteIndex: index, endOfPassWriteIndex: index + 1 },
    });
    encode();
    this.batch.endPass();
    this.batch.submitIfFull();
  }

  async finish(): Promise<KernelTiming[]> {
    const { batch, tags, sets } = this;
    if (tags.length === 0) return [];
    const size = 16 * tags.length;
    const resolved = this.device.createBuffer({ size, usage: USAGE.queryResolve | USAGE.copySource });
    sets.forEach((set, i) => {
      const first = i * LAUNCHES_PER_SET;
      const count = Math.min(LAUNCHES_PER_SET, tags.length - first);
      batch.commands().resolveQuerySet(set, 0, 2 * count, resolved, 16 * first);
    });
    const read = this.reader.stage(resolved, 0, size, (mapped) => new BigInt64Array(mapped).slice());
    batch.submitLast();
    const stamps = await read();
    for (const resource of [resolved, ...sets]) resource.destroy();
    const between = (from: number, to: number): number => Math.max(0, Number(stamps[to] - stamps[from]) / 1e6);
    return tags.map((kernel, i) => ({ kernel, start: between(0, 2 * i), duration: between(2 * i, 2 * i + 1) }));
  }
}

/** For adapters without `timestamp-query`. */
export class HostClockProfiler implements Profiler {
  readonly method = "the host's clock around each kernel, run alone (each time includes a round trip to the GPU)";
  private readonly timings: KernelTiming[] = [];
  private origin: number | undefined;

  /** `drain` submits all work and waits for it. */
  constructor(private readonly drain: () => Promise<void>) {}

  async time(kernel: number, encode: () => void): Promise<void> {
    await this.drain();
    const start = performance.now();
    this.origin ??= start;
    encode();
    await this.drain();
    this.timings.push({ kernel, start: start - this.origin, duration: performance.now() - start });
  }

  async finish(): Promise<KernelTiming[]> {
    return this.timings;
  }
}
