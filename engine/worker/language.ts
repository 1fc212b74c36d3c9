import type { CallSite, Failure, RunJob, Site } from "../protocol/index.ts";
import type { Watcher } from "./steps/index.ts";

/** What the worker needs of a front end. Each language has a bundle of its own. */
export interface Language<S extends { readonly sites: readonly CallSite[] }> {
  /** Is called once the devices are known, while the worker is a spare. */
  warmUp?(): void;
  /** Gives the function that runs the script to its end. */
  load(job: RunJob<S>, watcher: Watcher | undefined): Promise<() => Promise<void>>;
  describeFailure(error: unknown, lastSite: Site | undefined): Failure;
}
