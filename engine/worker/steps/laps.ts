/** The arithmetic of timing a loop: how many steps to take between two looks at the clock, and when to stop. */
import { type Spread, spreadOf } from "../../core/timing.ts";

/** Steps between two looks at the clock. */
export interface Lap {
  readonly steps: number;
  readonly milliseconds: number;
  /** Kernels were built or tuned in it. */
  readonly isCold: boolean;
}

const LEAST_LAPS = 3;
const STEADY = { laps: 9, milliseconds: 700, error: 0.01, gain: 0.02 };
/** After this long a noisy figure stands, with its spread. So does one of a loop that never stops compiling. */
const ENOUGH = { milliseconds: 3000, cold: 20_000 };

const totalOf = (laps: readonly Lap[]): number => laps.reduce((sum, { milliseconds }) => sum + milliseconds, 0);
const stepTimeOf = ({ milliseconds, steps }: Lap): number => milliseconds / steps;
const warmOf = (laps: readonly Lap[]): readonly Lap[] => laps.slice(laps.findLastIndex(({ isCold }) => isCold) + 1);

/** A script may end before its laps are warm, or long enough to hide the wait at their end. Then all count. */
export function timeOf(laps: readonly Lap[], lapMilliseconds: number): Spread {
  const warm = warmOf(laps).length >= LEAST_LAPS ? warmOf(laps) : laps;
  const long = warm.filter(({ milliseconds }) => milliseconds >= lapMilliseconds / 2);
  const counted = long.length >= LEAST_LAPS ? long : warm;
  // The first third still has a JavaScript engine that is learning the loop.
  const late = counted.slice(counted.length >= STEADY.laps ? Math.floor(counted.length / 3) : 0);
  return spreadOf(late.map(stepTimeOf));
}

export function isSteady(laps: readonly Lap[], lapMilliseconds: number): boolean {
  const warm = warmOf(laps);
  if (totalOf(laps) > ENOUGH.cold && laps.length >= LEAST_LAPS) return true;
  if (totalOf(warm) > ENOUGH.milliseconds && warm.length >= LEAST_LAPS) return true;
  if (totalOf(warm) < STEADY.milliseconds || warm.length < STEADY.laps) return false;
  const { median, low, high, samples } = timeOf(laps, lapMilliseconds);
  // A JavaScript engine speeds a loop up in stages, and each stage can look steady.
  const latest = spreadOf(warm.slice(-LEAST_LAPS).map(stepTimeOf));
  if (latest.median < (1 - STEADY.gain) * median) return false;
  // The standard error of a median, from the quartiles.
  return (0.93 * (high - low)) / Math.sqrt(samples) < STEADY.error * median;
}

export interface LapPlan {
  readonly steps: number;
  /**
   * The lap ends when the device has done the one before it, and so stays fed, as it is when nobody times the loop. A
   * wait for the lap's own work would add a fill and a drain of the queue, which take some milliseconds. A lap's time
   * may then be that of the one before, so both must have as many steps.
   */
  readonly flows: boolean;
}

/** A lap at most doubles, so that a short loop still gives several. Once it is long enough, the next ones flow. */
export function nextPlan(plan: LapPlan, { steps, milliseconds, isCold }: Lap, lapMilliseconds: number): LapPlan {
  if (!isCold && steps > 1 && milliseconds >= lapMilliseconds * (plan.flows ? 0.5 : 0.8)) return { steps, flows: true };
  const needed = Math.ceil((steps * lapMilliseconds) / Math.max(milliseconds, 0.1));
  return { steps: Math.max(1, Math.min(2 * steps, needed)), flows: false };
}
