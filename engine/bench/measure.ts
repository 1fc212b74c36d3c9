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
}

interface Batch {
  readonly total: number;
  readonly host: number;
}

interface Entry {
  readonly measurement: Measurement;
  contender?: Contender;
  /** How many calls make a batch. 0 once it is out of the running. */
  calls: number;
  readonly batches: Batch[];
}

const MOST_CALLS = 2000;

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** The time of one call, out of `calls` in a row that end with a wait for the device. */
async function timeBatch(contender: Contender, calls: number): Promise<Batch> {
  // Finalizers run between tasks, and not in the middle of a batch.
  await new Promise((resume) => setTimeout(resume));
  const start = performance.now();
  let host = 0;
  for (let i = 0; i < calls; i++) {
    const before = performance.now();
    const waiting = contender.run();
    host += performance.now() - before;
    if (waiting) await waiting;
  }
  await contender.finish();
  return { total: (performance.now() - start) / calls, host: host / calls };
}

/** Makes the first call, checks it, warms up, and finds how many calls fill a batch. */
async function warmUp(entry: Entry, make: Variants[string], job: Job, batchMilliseconds: number): Promise<void> {
  const { measurement } = entry;
  const contender = (entry.contender = await make());
  await contender.finish();
  measurement.firstCall = await timeBatch(contender, 1);
  const result = await contender.result();
  try {
    job.check(result);
  } catch (error) {
    measurement.failure = `wrong result: ${(error as Error).message}`;
    if (!measurement.peer) return;
  }
  let calls = 1;
  for (let round = 0; round < 3; round++) {
    const { total } = await timeBatch(contender, calls);
    calls = Math.min(MOST_CALLS, Math.ceil(batchMilliseconds / Math.max(total, 1e-3)));
    if (total > 5 * batchMilliseconds) break;
  }
  entry.calls = calls;
}

function summarize({ batches, calls }: Entry, operations: number): Timing {
  const totals = batches.map(({ total }) => total / operations);
  return {
    median: median(totals),
    lowest: Math.min(...totals),
    highest: Math.max(...totals),
    host: median(batches.map(({ host }) => host / operations)),
    batches: batches.length,
    callsPerBatch: calls,
  };
}

async function attempt(entry: Entry, step: () => Promise<unknown>): Promise<void> {
  await step().catch((error: unknown) => {
    entry.measurement.failure = String(error);
    entry.calls = 0;
  });
}

/** Times a workload on the default device. Contenders take turns, so that a change in load falls on all alike. */
export async function measure(workload: Workload, options: MeasureOptions = {}): Promise<Measurement[]> {
  const { peers = [], variant = "", batches = 7, batchMilliseconds = 150 } = options;
  const { name, detail, plain } = workload;
  const job = await workload.prepare();
  const { shared, flops, bytes } = job;
  const ours = Object.entries(job.variants).filter(([label]) => label.startsWith(variant));
  const theirs = shared ? peers.flatMap((peer) => Object.entries(peer.variants(shared.problem, shared.inputs))) : [];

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
    const entry: Entry = { measurement, calls: 0, batches: [] };
    entries.push(entry);
    await attempt(entry, () => warmUp(entry, make, job, batchMilliseconds));
  }
  for (let round = 0; round < batches; round++) {
    for (const entry of entries) {
      const { contender, calls } = entry;
      if (contender && calls > 0)
        await attempt(entry, async () => entry.batches.push(await timeBatch(contender, calls)));
    }
  }
  for (const entry of entries) {
    const { contender, measurement, calls } = entry;
    if (calls > 0) measurement.timing = summarize(entry, job.operations ?? 1);
    if (measurement.timing)
      measurement.note = job.unit
        ? `${Math.round(1000 / measurement.timing.median)} ${job.unit} a second`
        : contender?.note?.();
    if (contender && calls > 0 && options.profile && !measurement.peer) {
      await attempt(entry, async () => (measurement.profile = await profileKernels(contender)));
    }
    await attempt(entry, async () => contender?.dispose());
  }
  return entries.map(({ measurement }) => measurement);
}
