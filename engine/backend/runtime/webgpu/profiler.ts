import type { KernelTiming } from "../../../core/artifacts.ts";
import { steadyMean } from "../../../core/timing.ts";
import type { Batch } from "./batch.ts";
import { SCOPES } from "./faults.ts";
import { USAGE } from "./flags.ts";
import type { Reader } from "./reader.ts";

export interface Profiler {
  readonly method: string;
  /** Times the dispatches that `encode` makes, and may make them `repeats` more times. Later work must wait for a promise. */
  time(tag: number, encode: () => void, repeats: number): Promise<void> | void;
  finish(): Promise<KernelTiming[]>;
}

const PASSES_PER_SET = 2048;

/** Null where the device refuses another set: Metal allows 32 for a whole process. */
export async function openQuerySet(device: GPUDevice): Promise<GPUQuerySet | null> {
  for (const filter of SCOPES) device.pushErrorScope(filter);
  const set = device.createQuerySet({ type: "timestamp", count: 2 * PASSES_PER_SET });
  const errors = await Promise.all(SCOPES.map(() => device.popErrorScope().catch(() => true)));
  return errors.some(Boolean) ? null : set;
}

export interface TimedPass {
  readonly kernel: number;
  /** 0 for a launch itself. Otherwise the pass ran the launch before it this many times again. */
  readonly repeats: number;
  readonly start: number;
  readonly end: number;
}

/**
 * A pass takes some microseconds of its own, which can be several times its kernel's. Repeats tell the two apart, and
 * that overhead is taken from every launch. What the profile added is cut out of the timeline.
 */
export function withoutOverhead(passes: readonly TimedPass[]): KernelTiming[] {
  const length = ({ start, end }: TimedPass): number => Math.max(0, end - start);
  const pairs = passes.flatMap((pass, index) => (pass.repeats > 1 ? [[passes[index - 1], pass]] : []));
  // A long kernel's first run also differs from its repeats by its cold cache.
  const shortest = pairs.sort(([a], [b]) => length(a) - length(b)).slice(0, Math.ceil(pairs.length / 3));
  const estimates = shortest.map(([first, pass]) => (pass.repeats * length(first) - length(pass)) / (pass.repeats - 1));
  const overhead = estimates.length > 0 ? Math.max(0, steadyMean(estimates)) : 0;
  let [added, earliest] = [passes[0]?.start ?? 0, 0];
  return passes.flatMap((pass, index) => {
    if (pass.repeats > 0) return [];
    const last = passes[index + 1]?.repeats ? passes[index + 1] : pass;
    const duration = Math.max(0, (length(last) - overhead) / Math.max(last.repeats, 1));
    const start = Math.max(pass.start - added, earliest);
    added += Math.max(0, last.end - pass.start) - duration;
    earliest = start + duration;
    return [{ kernel: pass.kernel, start, duration }];
  });
}

/** Gives each launch a pass of its own, since timestamps can be taken only at the ends of one. */
export class TimestampProfiler implements Profiler {
  readonly method = "GPU timestamp queries (a browser may round them to 0.1 ms)";
  private readonly resolved: GPUBuffer[] = [];
  private readonly passes: Pick<TimedPass, "kernel" | "repeats">[] = [];

  /** The set is emptied and used again whenever it is full. */
  constructor(
    private readonly device: GPUDevice,
    private readonly querySet: GPUQuerySet,
    private readonly batch: Batch,
    private readonly reader: Reader,
    private readonly isCoarse: boolean,
  ) {}

  time(kernel: number, encode: () => void, repeats: number): void {
    if (!this.isCoarse || !this.batch.isInPass || this.passes.length === 0) this.beginPass(kernel, 0);
    encode();
    if (!this.isCoarse) {
      if (repeats > 1) this.beginPass(kernel, repeats);
      for (let run = 0; repeats > 1 && run < repeats; run++) encode();
      this.batch.endPass();
    }
    this.batch.submitIfFull();
  }

  private beginPass(kernel: number, repeats: number): void {
    const { querySet, batch, passes } = this;
    const index = 2 * (passes.length % PASSES_PER_SET);
    if (index === 0 && passes.length > 0) this.resolve(PASSES_PER_SET);
    batch.beginTimedPass({ querySet, beginningOfPassWriteIndex: index, endOfPassWriteIndex: index + 1 });
    passes.push({ kernel, repeats });
  }

  private resolve(count: number): void {
    const buffer = this.device.createBuffer({ size: 16 * count, usage: USAGE.queryResolve | USAGE.copySource });
    this.batch.commands().resolveQuerySet(this.querySet, 0, 2 * count, buffer, 0);
    this.resolved.push(buffer);
  }

  async finish(): Promise<KernelTiming[]> {
    const { passes, resolved } = this;
    if (passes.length > 0) this.resolve(passes.length % PASSES_PER_SET || PASSES_PER_SET);
    const reads = resolved.map((buffer) =>
      this.reader.stage(buffer, 0, buffer.size, (mapped) => [...new BigInt64Array(mapped)]),
    );
    this.batch.submit();
    const stamps = (await Promise.all(reads.map((read) => read()))).flat();
    for (const buffer of resolved) buffer.destroy();
    const at = (index: number): number => Number(stamps[index] - stamps[0]) / 1e6;
    return withoutOverhead(passes.map((pass, i) => ({ ...pass, start: at(2 * i), end: at(2 * i + 1) })));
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
