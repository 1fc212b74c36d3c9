export const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as { then?: unknown } | null | undefined)?.then === "function";

/** Calls `end` when `body` is over: at once, or when the promise that it gives settles. */
export function untilSettled<T>(body: () => T, end: () => unknown): T {
  let result: T | undefined;
  try {
    result = body();
    return isThenable(result) ? (Promise.resolve(result).finally(end) as T) : result;
  } finally {
    if (!isThenable(result)) end();
  }
}

/**
 * Calls these in a later task. The microtasks of each run before the next, and nothing else comes between them. Timers
 * would be slowed to 4 ms, and far more in a hidden tab.
 */
export function inNextTask(...callbacks: (() => void)[]): void {
  if (typeof setImmediate === "function") return callbacks.forEach((callback) => setImmediate(callback));
  const { port1, port2 } = new MessageChannel();
  for (const callback of [...callbacks, () => port1.close()]) port1.addEventListener("message", () => callback());
  port1.start();
  port2.postMessage(null);
}

/** Gives the event loop a turn. */
export const nextTask = (): Promise<void> => new Promise((resolve) => inNextTask(resolve));
