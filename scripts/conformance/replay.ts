import { subscribe } from "../../engine/core/events.ts";
import type { Settings, Suite } from "./suite.ts";

export interface Outcome {
  readonly suite: string;
  readonly id: string;
  /** What the case threw, if it failed. */
  failure?: Error;
  /** Why `compile` ran it eagerly, if it did. */
  fallback?: string;
}

/** How many cases may wait for their reads at once. Pipelines build in parallel meanwhile. */
const IN_FLIGHT = 48;

const asError = (thrown: unknown): Error => (thrown instanceof Error ? thrown : new Error(String(thrown)));

/** Runs the suites in order, and hands each one's outcomes to `onSuite` as soon as they are all known. */
export async function replaySuites(
  suites: readonly Suite[],
  settings: Settings,
  onSuite: (outcomes: Outcome[]) => void = () => {},
): Promise<Outcome[]> {
  const all: Outcome[] = [];
  const waiting: Promise<unknown>[] = [];
  let reported: Promise<void> = Promise.resolve();
  let current: Outcome | undefined;
  const unsubscribe = settings.compile
    ? subscribe((event) => {
        if (current && event.type === "notice" && event.notice.kind === "fallback")
          current.fallback = event.notice.reason;
      })
    : undefined;

  for (const suite of suites) {
    const cases = await suite.load().catch((error: unknown) => [{ id: suite.name, run: () => Promise.reject(error) }]);
    const outcomes: Outcome[] = [];
    for (const { id, run } of cases) {
      const outcome: Outcome = (current = { suite: suite.name, id });
      outcomes.push(outcome);
      await new Promise<void>((queued) => {
        const finished = run(settings, queued).catch((thrown: unknown) => (outcome.failure = asError(thrown)));
        waiting.push(finished.finally(queued));
      });
      if (waiting.length > IN_FLIGHT) await waiting.shift();
    }
    all.push(...outcomes);
    reported = Promise.all([reported, ...waiting]).then(() => onSuite(outcomes));
  }
  await reported;
  unsubscribe?.();
  return all;
}
