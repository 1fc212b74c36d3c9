import { isThenable } from "../core/tasks.ts";
import { scope, synchronize } from "../index.ts";
import type { DeviceName, DeviceReport, Spread } from "../protocol/index.ts";
import { deviceInfo, yieldToHost } from "../torch/api/inspect.ts";
import { spreadOf } from "./statistics.ts";

export function describeDevice(name: DeviceName): DeviceReport {
  const { description, software } = deviceInfo(name);
  return { name, description, software };
}

/** Frees all that a call makes. Left to the collector, a batch's results would pile up, and allocating would be timed. */
export const discarding = (call: () => unknown): unknown =>
  scope(() => {
    const result = call();
    return isThenable(result) ? Promise.resolve(result).then(() => undefined) : undefined;
  });

/** Milliseconds for each of `count` calls, with the device idle before and after. */
export async function timeCalls(call: () => unknown, count: number, device: DeviceName): Promise<number> {
  await yieldToHost();
  await synchronize(device);
  const start = performance.now();
  for (let index = 0; index < count; index++) {
    const result = call();
    // Each await submits the GPU's batch, which costs more than a short kernel takes.
    if (isThenable(result)) await result;
  }
  await synchronize(device);
  return (performance.now() - start) / count;
}

/** The worker's clock has steps of 0.1 ms and a wait for the GPU costs up to 1 ms, so short calls go in batches. */
const BATCH_MILLISECONDS = 20;
const MAX_BATCH = 4096;

/**
 * Times batches of each call in turn, so that drift hits all alike, for about `milliseconds` and at least
 * `rounds` rounds. `onRound` sees the spreads so far.
 */
export async function sampleAlternately(
  calls: readonly (() => unknown)[],
  device: DeviceName,
  milliseconds: number,
  { rounds = 3, onRound }: { rounds?: number; onRound?: (spreads: Spread[]) => void } = {},
): Promise<Spread[]> {
  const counts = calls.map(() => 1);
  const samples = calls.map((): number[] => []);
  /** A batch that turns out short grows, and earlier samples go: one pause must not fix its length for good. */
  const sample = async (index: number): Promise<void> => {
    for (;;) {
      const time = await timeCalls(calls[index], counts[index], device);
      if (counts[index] >= MAX_BATCH || time * counts[index] >= BATCH_MILLISECONDS / 2)
        return void samples[index].push(time);
      counts[index] *= 2;
      samples[index] = [];
    }
  };
  const end = performance.now() + milliseconds;
  while (samples.some(({ length }) => length < rounds) || performance.now() < end) {
    for (const index of calls.keys()) await sample(index);
    onRound?.(samples.map(spreadOf));
  }
  return samples.map(spreadOf);
}
