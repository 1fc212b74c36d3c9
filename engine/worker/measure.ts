import { isThenable } from "../core/tasks.ts";
import { type Spread, spreadOf, Stopwatch, takeTurns, timeBatch, type Timed } from "../core/timing.ts";
import { scope, synchronize } from "../index.ts";
import type { DeviceName, DeviceReport } from "../protocol/index.ts";
import { deviceInfo, yieldToHost } from "../torch/api/inspect.ts";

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

function onDevice(run: () => unknown, device: DeviceName): Timed {
  const finish = (): Promise<void> => synchronize(device);
  return { run, finish, prepare: () => yieldToHost().then(finish) };
}

/** The milliseconds of one call, with the device idle before and after. */
export const timeCall = async (call: () => unknown, device: DeviceName): Promise<number> =>
  (await timeBatch(onDevice(call, device), 1)).total;

/** The worker's clock has steps of 0.1 ms and a wait for the GPU costs up to 1 ms, so short calls go in batches. */
const BATCH_MILLISECONDS = 20;
const MAX_BATCH = 4096;

/** Times the calls in turn, for about `milliseconds` and at least `rounds` rounds. `onRound` sees the spreads so far. */
export async function sampleAlternately(
  calls: readonly (() => unknown)[],
  device: DeviceName,
  milliseconds: number,
  { rounds = 3, onRound }: { rounds?: number; onRound?: (spreads: Spread[]) => void } = {},
): Promise<Spread[]> {
  const watches = calls.map((call) => new Stopwatch(onDevice(call, device), BATCH_MILLISECONDS, MAX_BATCH));
  const spreads = (): Spread[] => watches.map(({ totals }) => spreadOf(totals));
  await takeTurns(watches, { rounds, milliseconds, onRound: () => onRound?.(spreads()) });
  return spreads();
}
