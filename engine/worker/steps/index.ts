import { manual_seed } from "../../index.ts";
import type { Watch } from "../../protocol/index.ts";
import { Finder } from "./finder.ts";
import { TrialWatcher } from "./trial.ts";
import { Interruption, type Watcher } from "./watcher.ts";

export { Interruption, type Watcher };

export const watcherFor = (watch: Watch): Watcher =>
  watch.task === "find" ? new Finder(watch.mayTrain) : new TrialWatcher(watch);

/** Runs the script from a fixed seed until the watcher has seen enough. */
export async function runWatched(watcher: Watcher, execute: () => Promise<void>): Promise<void> {
  manual_seed(0);
  let state = 0;
  // Mulberry32.
  Math.random = () => {
    let bits = Math.imul((state = (state + 0x6d2b79f5) | 0) ^ (state >>> 15), state | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  };
  const script = execute().catch((error: unknown) => {
    if (watcher.isDone || error instanceof Interruption) return watcher.done;
    throw error;
  });
  await Promise.race([watcher.done, script]);
  await watcher.finish();
}
