/** As in Node, a run outlasts its last line: `main();` needs no await, and a timer gets to fire. */
import { bindContext } from "../torch/tensor/context.ts";

const startTimer = setTimeout.bind(globalThis);
const unfinished = new Set<unknown>();
let wake: (() => void) | undefined;

function finish(work: unknown): void {
  if (unfinished.delete(work) && unfinished.size === 0) wake?.();
}

/** For a promise that is about to be awaited, so that its failure is heard in any case. */
export function noteAwaited<T>(promise: Promise<T>): Promise<T> {
  const end = (): void => finish(promise);
  unfinished.add(promise);
  promise.then(end, end);
  return promise;
}

/** For one that nothing may await. Its failure passes to the result, where it can go unhandled. */
export const noteStarted = <T>(promise: Promise<T>): Promise<T> => noteAwaited(promise).then();

export function noteTimers(): void {
  const [repeat, clear] = [setInterval.bind(globalThis), clearTimeout.bind(globalThis)];
  const enqueue = queueMicrotask.bind(globalThis);
  type Callback = (...values: unknown[]) => void;
  const note = <T>(timer: T): T => (unfinished.add(timer), timer);
  const cancel = (timer: number): void => (clear(timer), finish(timer));
  Object.assign(globalThis, {
    setTimeout(callback: Callback, delay?: number, ...values: unknown[]) {
      const timer: unknown = startTimer(
        bindContext(() => (finish(timer), callback(...values))),
        delay,
      );
      return note(timer);
    },
    setInterval: (callback: Callback, delay?: number, ...values: unknown[]) =>
      note(repeat(bindContext(callback), delay, ...values)),
    queueMicrotask: (callback: () => void) => enqueue(bindContext(callback)),
    clearTimeout: cancel,
    clearInterval: cancel,
  });
}

/** `settle` waits for the engine's side, which may wake the script again. */
export async function untilFinished(settle: () => Promise<void>): Promise<void> {
  do {
    if (unfinished.size > 0) await new Promise<void>((resolve) => (wake = resolve));
    await settle();
    // What was waiting goes on in microtasks, and may start more.
    await new Promise((resolve) => startTimer(resolve));
  } while (unfinished.size > 0);
}
