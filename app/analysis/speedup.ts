import type { Spread } from "../../engine/protocol/index.ts";

export interface Speedup {
  readonly ratio: number;
  /** Half the distance between its quartiles, if the two times vary independently. */
  readonly spread: number;
}

const relativeSpread = ({ median, low, high }: Spread): number => (high - low) / (2 * median);

export function speedupOf(time: Spread | null, baseline: Spread | null): Speedup | undefined {
  if (!time?.median || !baseline?.median) return undefined;
  const ratio = baseline.median / time.median;
  return { ratio, spread: ratio * Math.hypot(relativeSpread(time), relativeSpread(baseline)) };
}
