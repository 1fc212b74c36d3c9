/** Buffers whose elements are still on their way from another device. Work that names one waits for it, and the rest goes on. */
import type { DeviceBuffer } from "./backend.ts";

/** For each such buffer, the last work that names it. None of them rejects. */
const latest = new Map<DeviceBuffer, Promise<unknown>>();

export const isLate = (buffer: DeviceBuffer | undefined): boolean =>
  latest.size > 0 && latest.has(buffer as DeviceBuffer);

export const anyLate = (buffers: readonly DeviceBuffer[]): boolean => latest.size > 0 && buffers.some(isLate);

/** Runs `work` after `ready` and all earlier work on the buffers, which are late until then. */
export function later<T, R>(
  buffers: readonly DeviceBuffer[],
  work: (value: T) => R,
  ready?: Promise<T>,
): Promise<Awaited<R>> {
  const earlier = Promise.all(buffers.map((buffer) => latest.get(buffer)));
  const started = Promise.allSettled([ready, earlier]).then(([arrived]) => {
    for (const buffer of buffers) if (latest.get(buffer) === done) latest.delete(buffer);
    if (arrived.status === "rejected") throw arrived.reason;
    // In a list, so that a download holds up no later work.
    return [work(arrived.value as T)];
  });
  const done: Promise<unknown> = started.catch(() => undefined);
  for (const buffer of buffers) latest.set(buffer, done);
  return started.then(([result]) => result) as Promise<Awaited<R>>;
}

/** Settles when no work that is now waiting still waits. */
export const allArrived = (): Promise<unknown> | undefined =>
  latest.size > 0 ? Promise.all(latest.values()) : undefined;

export function releaseInTurn(runtime: { release(buffer: DeviceBuffer): void }, buffer: DeviceBuffer): void {
  if (isLate(buffer)) void later([buffer], () => runtime.release(buffer));
  else runtime.release(buffer);
}
