import { deviceInfo, yieldToHost } from "../api/inspect.ts";
import { synchronize } from "../index.ts";
import type { DeviceName, DeviceReport, Spread } from "../protocol.ts";
import { spreadOf } from "./statistics.ts";

export function describeDevice(name: DeviceName): DeviceReport {
  const { description, software } = deviceInfo(name);
  return { name, description, software };
}

/** Milliseconds for each of `count` calls, with the device idle before and after. */
export async function timeCalls(call: () => unknown, count: number, device: DeviceName): Promise<number> {
  await yieldToHost();
  await synchronize(device);
  const start = performance.now();
  for (let index = 0; index < count; index++) await call();
  await synchronize(device);
  return (performance.now() - start) / count;
}

/** The worker's clock has steps of 0.1 ms and a wait for the GPU costs up to 1 ms, so short calls go in batches. */
const BATCH_MILLISECONDS = 20;
const MAX_BATCH = 256;

/**
 * Times batches of each call in turn, so that drift hits all alike, for about `milliseconds` and at least three
 * rounds. `onRound` sees the spreads so far.
 */
export async function sampleAlternately(
  calls: readonly (() => unknown)[],
  device: DeviceName,
  milliseconds: number,
  onRound?: (spreads: Spread[]) => void,
): Promise<Spread[]> {
  const counts: number[] = [];
  for (const call of calls) {
    let count = 1;
    while (count < MAX_BATCH && (await timeCalls(call, count, device)) * count < BATCH_MILLISECONDS / 2) count *= 2;
    counts.push(count);
  }
  const samples = calls.map((): number[] => []);
  const end = performance.now() + milliseconds;
  while (samples[0].length < 3 || performance.now() < end) {
    for (const [index, call] of calls.entries()) samples[index].push(await timeCalls(call, counts[index], device));
    onRound?.(samples.map(spreadOf));
  }
  return samples.map(spreadOf);
}
