import { steadyMean } from "../core/timing.ts";
import type { KernelTiming } from "../protocol/index.ts";

/** One profile from several of the same launches. */
export function averageTimings(repeats: readonly (readonly KernelTiming[])[]): KernelTiming[] {
  const gapBefore = (timings: readonly KernelTiming[], index: number): number =>
    index && Math.max(0, timings[index].start - timings[index - 1].start - timings[index - 1].duration);
  let clock = 0;
  return repeats[0].map((launch, index) => {
    const start = clock + steadyMean(repeats.map((timings) => gapBefore(timings, index)));
    const duration = steadyMean(repeats.map((timings) => timings[index].duration));
    clock = start + duration;
    return { ...launch, start, duration };
  });
}
