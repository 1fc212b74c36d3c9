/** What "Speed it up" asks of a worker, and what it gets. */
import type { Output } from "../core/compare.ts";
import type { Spread } from "../core/timing.ts";

/** Where a script's loop comes round: at a `backward()`, or at a call of its model. */
export interface Step {
  readonly kind: "training" | "inference";
  readonly file: string;
  readonly line: number;
  /** The script calls its model too seldom, so the worker repeats that call. */
  readonly repeats: boolean;
}

export interface FoundStep extends Pick<Step, "kind" | "repeats"> {
  readonly site: number;
  /** The calls of outermost modules that have parameters, with their classes. */
  readonly calls: readonly { readonly site: number; readonly name: string }[];
  readonly backwards: readonly number[];
}

export type Watch =
  | { readonly task: "find"; readonly mayTrain: boolean }
  /** With `tunes`, steps count only once `max-autotune` has chosen. */
  | { readonly task: "profile" | "time"; readonly step: Step; readonly tunes?: boolean };

/** A line at which a step stands still. Both figures are for one step. */
export interface Stall {
  readonly kind: "read" | "break";
  readonly site: number;
  readonly count: number;
  readonly milliseconds: number;
}

export interface Trial {
  /** Milliseconds for one step. */
  readonly time: Spread;
  /** What the first steps took beyond later ones. */
  readonly firstCall: number;
  readonly peakBytes: number;
  /** The loss, or a sample of the outputs, of each of the first steps. It comes with the last report. */
  readonly outputs: readonly (readonly Output[])[];
  /** Those that the profile `STEP_PROFILE` holds. */
  readonly profiledSteps: number;
  readonly stalls: readonly Stall[];
}

export const STEP_PROFILE = "Steps of the loop";
