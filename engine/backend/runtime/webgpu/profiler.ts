import type { KernelTiming } from "../../../core/artifacts.ts";
import type { Batch } from "./batch.ts";
import { SCOPES } from "./faults.ts";
import { USAGE } from "./flags.ts";
import type { Reader } from "./reader.ts";

export interface Profiler {
  readonly method: string;
  /** Times the dispatches that `encode` makes. Later work must wait for the promise, if there is one. */
  time(tag: number, encode: () => void): Promise<void> | void;
  finish(): Promise<KernelTiming[]>;
}

const LAUNCHES_PER_SET = 2048;

/** Null where the device refuses another set: Metal allows 32 for a whole process. */
export async function openQuerySet(device: GPUDevice): Promise<GPUQuerySet | null> {
  for (const filter of SCOPES) device.pushErrorScope(filter);
  const set = device.createQuerySet({ type: "timestamp", count: 2 * LAUNCHES_PER_SET });
  const errors = await Promise.all(SCOPES.map(() => device.popErrorScope().catch(() => true)));
  return errors.some(Boolean) ? null : set;
}

/** Gives each launch a pass of its own, since timestamps can be taken only at the ends of one. */
export class TimestampProfiler implements Profiler {
  readonly method = "GPU timestamp queries (a browser may round them to 0.1 ms)";
  private readonly resolved: GPUBuffer[] = [];
  private readonly tags: number[] = [];

  /** The set is emptied and used again whenever it is full. */
  constructor(
    private readonly device: GPUDevice,
    private readonly querySet: GPUQuerySet,
    private readonly batch: Batch,
    private readonly reader: Reader,
  ) {}

  time(tag: number, encode: () => void): void {
    const { querySet, batch, tags } = this;
    const index = 2 * (tags.length % LAUNCHES_PER_SET);
    batch.beginPass({
      timestampWrites: { querySet, beginningOfPassWriteIndex: index, endOfPassWriteIndex: index + 1 },
    });
    encode();
    batch.endPass();
    if (tags.push(tag) % LAUNCHES_PER_SET === 0) this.resolve(LAUNCHES_PER_SET);
    batch.submitIfFull();
  }

  private resolve(launches: number): void {
    const buffer = this.device.createBuffer({ size: 16 * launches, usage: USAGE.queryResolve | USAGE.copySource });
    this.batch.commands().resolveQuerySet(this.querySet, 0, 2 * launches, buffer, 0);
    this.resolved.push(buffer);
  }

  async finish(): Promise<KernelTiming[]> {
    const { tags, resolved } = this;
    if (tags.length % LAUNCHES_PER_SET > 0) this.resolve(tags.length % LAUNCHES_PER_SET);
    const reads = resolved.map((buffer) =>
      this.reader.stage(buffer, 0, buffer.size, (mapped) => [...new BigInt64Array(mapped)]),
    );
    this.batch.submitLast();
    const stamps = (await Promise.all(reads.map((read) => read()))).flat();
    for (const buffer of resolved) buffer.destroy();
    const between = (from: number, to: number): number => Math.max(0, Number(stamps[to] - stamps[from]) / 1e6);
    return tags.map((kernel, i) => ({ kernel, start: between(0, 2 * i), duration: between(2 * i, 2 * i + 1) }));
  }
}

/** For a device without timestamps. */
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
