import { spreadOf, Stopwatch, takeTurns, timeBatch } from "../core/timing.ts";
import { type KernelProfile, profileKernels } from "./profile.ts";
import type { Contender, Job, Peer, Variants, Workload } from "./workload.ts";

/** In milliseconds for one call, or for one operation where a call holds several. */
export interface Timing {
  readonly median: number;
  readonly lowest: number;
  readonly highest: number;
  /** The part spent before a call returns: capture, autograd and dispatch, and on the CPU the kernels too. */
  readonly host: number;
  readonly batches: number;
  readonly callsPerBatch: number;
}

export interface Measurement {
  readonly workload: string;
  readonly detail: string;
  readonly plain?: string;
  readonly variant: string;
  readonly peer: boolean;
  readonly flops?: number;
  readonly bytes?: number;
  /** In milliseconds, with all compiling. `host` is the part before the call returned. */
  firstCall?: { readonly total: number; readonly host: number };
  timing?: Timing;
  /** It threw, or its result was wrong. A peer with a wrong result is timed all the same; we are not. */
  failure?: string;
  note?: string;
  profile?: KernelProfile;
}

export interface MeasureOptions {
  readonly peers?: readonly Peer[];
  /** Keeps only those of our variants whose name starts with this. */
  readonly variant?: string;
  readonly batches?: number;
  readonly batchMilliseconds?: number;
  readonly profile?: boolean;
  /** Runs before each batch but the first call. */
  readonly wake?: () => Promise<void>;
}

interface Entry {
  readonly measurement: Measurement;
  contender?: Contender;
  /** Only while it is in the running. */
  watch?: Stopwatch;
}

const MOST_CALLS = 2000;
const WARM_BATCHES = 6;

/** Makes the first call, checks it, warms up, and finds how many calls fill a batch. */
async function warmUp(entry: Entry, make: Variants[string], job: Job, options: MeasureOptions): Promise<void> {
  const { batchMilliseconds = 150, wake } = options;
  const { measurement } = entry;
  const contender = (entry.contender = await make());
  await contender.finish();
  // Finalizers run between tasks, and not in the middle of a batch.
  const pause = (): Promise<void> => new Promise((resume) => setTimeout(resume));
  const work = { run: () => contender.run(), finish: () => contender.finish(), prepare: () => pause().then(wake) };
  measurement.firstCall = await timeBatch({ ...work, prepare: pause }, 1);
  const result = await contender.result?.();
  try {
    if (result) await job.check(result);
  } catch (error) {
    measurement.failure = `wrong result: ${(error as Error).message}`;
    if (!measurement.peer) return;
  }
  const watch = new Stopwatch(work, batchMilliseconds, MOST_CALLS);
  await watch.warmUp();
  // V8 optimizes code that runs once in a step only after some tens of steps, and until then the host is twice as slow.
  for (const end = performance.now() + WARM_BATCHES * batchMilliseconds; performance.now() < end;) {
    const { total, host } = await timeBatch(work, watch.calls);
    if (host < total / 4 || total > batchMilliseconds) break;
  }
  entry.watch = watch;
}

function summarize({ batches, calls }: Stopwatch, operations: number): Timing {
  const totals = batches.map(({ total }) => total / operations);
  return {
    median: spreadOf(totals).median,
    lowest: Math.min(...totals),
    highest: Math.max(...totals),
    host: spreadOf(batches.map(({ host }) => host / operations)).median,
    batches: batches.length,
    callsPerBatch: calls,
  };
}

function fail(entry: Entry, error: unknown): void {
  entry.measurement.failure = String(error);
  entry.watch = undefined;
}

async function attempt(entry: Entry, step: () => Promise<unknown>): Promise<void> {
  await step().catch((error: unknown) => fail(entry, error));
}

/** Times a workload on the default device. Contenders take turns, so that a change in load falls on all alike. */
export async function measure(workload: Workload, options: MeasureOptions = {}): Promise<Measurement[]> {
  const { peers = [], variant = "", batches = 7 } = options;
  const { name, detail, plain } = workload;
  const job = await workload.prepare();
  const { shared, text, flops, bytes } = job;
  const ours = Object.entries(job.variants).filter(([label]) => label.startsWith(variant));
  const theirs = peers.flatMap((peer) =>
    Object.entries({
      ...(shared && peer.variants?.(shared.problem, shared.inputs)),
      ...(text && peer.writers?.(text)),
    }),
  );

  const entries: Entry[] = [];
  for (const [label, make] of [...ours, ...theirs]) {
    const measurement = {
      workload: name,
      detail,
      plain,
      variant: label,
      peer: entries.length >= ours.length,
      flops,
      bytes,
    };
    const entry: Entry = { measurement };
    entries.push(entry);
    await attempt(entry, () => warmUp(entry, make, job, options));
  }
  const running = new Map(entries.flatMap((entry) => (entry.watch ? [[entry.watch, entry]] : [])));
  const onFailure = (watch: Stopwatch, error: unknown): void => fail(running.get(watch) as Entry, error);
  await takeTurns([...running.keys()], { rounds: batches, onFailure });
  for (const entry of entries) {
    const { contender, measurement, watch } = entry;
    if (watch) measurement.timing = summarize(watch, job.operations ?? 1);
    if (measurement.timing)
      measurement.note = job.unit
        ? `${Math.round(1000 / measurement.timing.median)} ${job.unit} a second`
        : contender?.note?.();
    if (contender && watch && options.profile && !measurement.peer) {
      await attempt(entry, async () => (measurement.profile = await profileKernels(contender)));
    }
    await attempt(entry, async () => contender?.dispose());
  }
  return entries.map(({ measurement }) => measurement);
}
