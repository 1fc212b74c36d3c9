/** Times calls that queue work on a device. A clock's steps and a wait for the GPU are long, so calls go in batches. */

export interface Timed {
  /** Queues one call. It gives a promise only if the call itself must wait, since each await submits the GPU's work. */
  run(): unknown;
  /** Waits for the device to finish all calls so far. */
  finish(): Promise<unknown>;
  /** Runs before each batch, off the clock. */
  prepare?(): Promise<unknown>;
}

/** Milliseconds for one call. */
export interface Batch {
  readonly total: number;
  /** The part spent before the call returned. */
  readonly host: number;
}

export interface Spread {
  readonly median: number;
  /** The quartiles. */
  readonly low: number;
  readonly high: number;
  readonly samples: number;
}

export function spreadOf(samples: readonly number[]): Spread {
  const sorted = samples.toSorted((a, b) => a - b);
  const quantile = (share: number): number => {
    const place = share * (sorted.length - 1);
    const below = sorted[Math.floor(place)];
    return below + (sorted[Math.ceil(place)] - below) * (place % 1);
  };
  return { median: quantile(0.5), low: quantile(0.25), high: quantile(0.75), samples: sorted.length };
}

/** The step of the clocks that time kernels. */
const TICK_MILLISECONDS = 0.1;

/**
 * The time of a kernel from several launches. The clock is coarser than most kernels, so only a mean resolves them; a
 * launch that was interrupted, and took far longer than the median, is left out of it.
 */
export function steadyMean(samples: readonly number[]): number {
  const { median } = spreadOf(samples);
  const limit = median + Math.abs(median) + 2 * TICK_MILLISECONDS;
  const kept = samples.filter((sample) => sample <= limit);
  return kept.reduce((total, sample) => total + sample, 0) / kept.length;
}

export async function timeBatch(work: Timed, calls: number): Promise<Batch> {
  await work.prepare?.();
  const start = performance.now();
  let waited = 0;
  for (let call = 0; call < calls; call++) {
    const result = work.run() as PromiseLike<unknown> | undefined;
    if (typeof result?.then !== "function") continue;
    const returned = performance.now();
    await result;
    waited += performance.now() - returned;
  }
  const queued = performance.now();
  await work.finish();
  return { total: (performance.now() - start) / calls, host: (queued - start - waited) / calls };
}

/** Collects batches of one piece of work, each of about `batchMilliseconds` and at most `mostCalls` calls. */
export class Stopwatch {
  calls = 1;
  batches: Batch[] = [];
  private fixed = false;

  constructor(
    private readonly work: Timed,
    private readonly batchMilliseconds: number,
    private readonly mostCalls: number,
  ) {}

  get totals(): number[] {
    return this.batches.map(({ total }) => total);
  }

  /** Runs up to three batches that do not count, and fixes the length of those that will. */
  async warmUp(): Promise<void> {
    for (let round = 0; round < 3; round++) {
      const { total } = await timeBatch(this.work, this.calls);
      this.calls = Math.min(this.mostCalls, Math.ceil(this.batchMilliseconds / Math.max(total, 1e-3)));
      if (total > 5 * this.batchMilliseconds) break;
    }
    this.fixed = true;
  }

  /** Adds a batch. One that turns out short grows, and earlier ones go: one pause must not set its length for good. */
  async sample(): Promise<void> {
    for (;;) {
      const batch = await timeBatch(this.work, this.calls);
      const shortfall = this.batchMilliseconds / (batch.total * this.calls);
      if (this.fixed || this.calls >= this.mostCalls || shortfall <= 2) return void this.batches.push(batch);
      this.restart(this.calls * (shortfall > 8 ? 4 : 2));
    }
  }

  /** A batch's last wait is spread over its calls, so rivals of like speed must have as many, or it would decide. */
  keepUpWith({ calls }: Stopwatch): void {
    const last = this.batches.at(-1);
    if (!this.fixed && last && calls > this.calls && last.total * calls <= 3 * this.batchMilliseconds)
      this.restart(calls);
  }

  private restart(calls: number): void {
    this.calls = Math.min(calls, this.mostCalls);
    this.batches = [];
  }
}

export interface TurnOptions {
  /** The least number of batches for each. */
  readonly rounds: number;
  /** Goes on for at least this long. */
  readonly milliseconds?: number;
  onRound?(): void;
  /** With this, work that throws drops out and the rest go on. */
  onFailure?(watch: Stopwatch, error: unknown): void;
}

/** Samples each in turn, so that a change in load falls on all alike. */
export async function takeTurns(watches: readonly Stopwatch[], options: TurnOptions): Promise<void> {
  const { rounds, milliseconds = 0, onRound, onFailure } = options;
  const end = performance.now() + milliseconds;
  const running = new Set(watches);
  const isShort = (): boolean => [...running].some(({ batches }) => batches.length < rounds);
  while (running.size > 0 && (isShort() || performance.now() < end)) {
    for (const watch of running) {
      try {
        await watch.sample();
      } catch (error) {
        if (!onFailure) throw error;
        running.delete(watch);
        onFailure(watch, error);
      }
    }
    onRound?.();
    for (const watch of running) for (const rival of running) watch.keepUpWith(rival);
  }
}

/** The least time of one call of each, over three batches: what a tuner chooses by. */
export async function leastTimes(works: readonly Timed[], batchMilliseconds: number): Promise<number[]> {
  const watches = works.map((work) => new Stopwatch(work, batchMilliseconds, 256));
  // A first call may build its kernel.
  for (const work of works) await timeBatch(work, 1);
  await takeTurns(watches, { rounds: 3 });
  return watches.map(({ totals }) => Math.min(...totals));
}

/** A steady device has quartiles closer together than the clock can tell. */
const LEAST_GAIN = 1.01;

/** Whether the difference between two times is within the noise. */
export const areTied = (a: Spread, b: Spread): boolean => a.low <= LEAST_GAIN * b.high && b.low <= LEAST_GAIN * a.high;
