import { manual_seed } from "../../index.ts";
import type { Site, Watch } from "../../protocol/index.ts";
import { Finder } from "./finder.ts";
import { TrialWatcher } from "./trial.ts";
import { Interruption, type Watcher } from "./watcher.ts";

export { Interruption, type Watcher };

export function watcherFor(watch: Watch, sites: readonly Site[]): Watcher {
  if (watch.task === "find") return new Finder(watch.mayTrain);
  const { file, line } = watch.step;
  return new TrialWatcher(
    watch,
    sites.findIndex((site) => site.file === file && site.line === line),
  );
}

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
