/** `max-autotune`: times a device's candidate kernels for each step of a plan, and remembers the winners. */
import { memoize } from "../core/cache.ts";
import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { emit } from "../core/events.ts";
import { encodeElements, HOST_ARRAYS } from "../core/host-array.ts";
import { evaluate } from "../core/size.ts";
import { kernelKey } from "../ir/kernel.ts";
import type { PlanStep } from "../ir/plan.ts";
import type { Candidate, DeviceBuffer, Runtime } from "../runtime/backend.ts";
import type { BoundPlan } from "./executor.ts";

const FORMAT_VERSION = 1;
const ROUNDS = 3;
const RUNS = 8;

/** The winner's label, by adapter, kernel and sizes. */
const choices = new Map<string, string>();
const tunings = new WeakMap<BoundPlan, Promise<void>>();
/** Timings must not overlap. */
let queue: Promise<unknown> = Promise.resolve();

/** The choices so far, as text to keep between visits. */
export const saveChoices = (): string => JSON.stringify({ version: FORMAT_VERSION, choices: Object.fromEntries(choices) });

export function loadChoices(saved: string): void {
  let parsed: { version?: unknown; choices?: unknown } | undefined;
  try {
    parsed = JSON.parse(saved);
  } catch {
    parsed = undefined;
  }
  check(typeof parsed?.choices === "object" && parsed.choices, "load_cache_artifacts: this is not what save_cache_artifacts returned");
  check(parsed.version === FORMAT_VERSION, () => `load_cache_artifacts: format version ${parsed.version} is newer than this engine`);
  for (const [key, label] of Object.entries(parsed.choices)) if (typeof label === "string") choices.set(key, label);
}

/** FNV-1a. A collision would only pick a slower kernel. */
function digest(text: string): string {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return (hash >>> 0).toString(36);
}

/** Floats get a pattern, since a GPU multiplies zeros faster; integers get zeros, which are valid indices. */
function scratchFor(runtime: Runtime, { kernel, buffers }: PlanStep, counts: readonly number[]): DeviceBuffer[] {
  return kernel.buffers.map(({ dtype }, position) => {
    const data = new HOST_ARRAYS[dtype](counts[buffers[position]]);
    const pattern = encodeElements(Array.from({ length: Math.min(data.length, 1021) }, (_, index) => (isFloat(dtype) ? Math.sin(index) : 0)), dtype);
    for (let start = 0; start < data.length; start += pattern.length) data.set(pattern.subarray(0, data.length - start) as never, start);
    const buffer = runtime.allocate(data.length, dtype);
    runtime.upload(buffer, dtype, data);
    return buffer;
  });
}

async function fastest(runtime: Runtime, step: PlanStep, counts: readonly number[], candidates: readonly Candidate[]): Promise<Candidate> {
  const launches = candidates.map((candidate) => candidate.prepare());
  await Promise.all(launches.map(({ ready }) => ready));
  const [buffers, scalars] = [scratchFor(runtime, step, counts), step.scalars.map(() => 0)];
  const best = candidates.map(() => Infinity);
  try {
    for (let round = 0; round < ROUNDS; round++) {
      for (const [index, launch] of launches.entries()) {
        await runtime.synchronize();
        const start = performance.now();
        for (let run = 0; run < RUNS; run++) launch.run(buffers, scalars, 0);
        await runtime.synchronize();
        best[index] = Math.min(best[index], performance.now() - start);
      }
    }
  } finally {
    for (const buffer of buffers) runtime.release(buffer);
  }
  return candidates[best.indexOf(Math.min(...best))];
}

async function tune({ plan, device, values, launches, counts }: BoundPlan): Promise<void> {
  const { backend } = device;
  const open = plan.steps.flatMap((step, index) => {
    const sizes = step.sizes.map((size) => evaluate(size, values));
    const candidates = launches[index] ? (backend.candidates?.(step.kernel, sizes) ?? []) : [];
    const key = `${backend.runtime.info.description} ${digest(kernelKey(step.kernel))} ${sizes}`;
    return candidates.length > 1 ? [{ step, index, candidates, key }] : [];
  });
  for (const [done, { step, index, candidates, key }] of open.entries()) {
    const winner = candidates.find(({ label }) => label === choices.get(key)) ?? (await fastest(backend.runtime, step, counts, candidates));
    choices.set(key, winner.label);
    launches[index] = winner.prepare();
    emit({ type: "autotune", done: done + 1, total: open.length, kernel: step.name, choice: winner.label });
  }
}

/** Until it ends, the plan runs with the default kernels. */
export function autotune(bound: BoundPlan): Promise<void> {
  return memoize(tunings, bound, () => {
    const tuning = queue.then(() => tune(bound));
    // Waiting for the device may collect an error of the user's own work, which the next read must still report.
    queue = tuning.catch((error: unknown) => (bound.device.fault ??= { error }));
    return queue.then(() => undefined);
  });
}
