import type { CallSite, Failure, KernelInterface, RunJob, Site } from "../protocol/index.ts";
import type { Watcher } from "./steps/index.ts";

export interface LoadedScript {
  /** Runs it to its end. */
  execute(): Promise<void>;
  /** Launches the `kernel` of a file on its `grid`, with its `sizes`, and with stand-ins on the CPU for the rest. */
  launchKernel(file: string, replaces: KernelInterface): Promise<void>;
}

/** What the worker needs of a front end. Each language has a bundle of its own. */
export interface Language<S extends { readonly sites: readonly CallSite[] }> {
  /** Is called once the devices are known, while the worker is a spare. */
  warmUp?(): void;
  load(job: RunJob<S>, watcher: Watcher | undefined): Promise<LoadedScript>;
  describeFailure(error: unknown, lastSite: Site | undefined): Failure;
}
