import { spreadOf } from "../core/timing.ts";
import type { KernelTiming } from "../protocol/index.ts";

/** The step of the clocks that time kernels. */
const TICK_MILLISECONDS = 0.1;

/**
 * One profile from several of the same launches. The clock is coarser than most kernels, so only a mean resolves them;
 * a launch that was interrupted, and took far longer than its median, is left out of it.
 */
export function averageTimings(repeats: readonly (readonly KernelTiming[])[]): KernelTiming[] {
  const mean = (values: number[]): number => {
    const limit = 2 * spreadOf(values).median + 2 * TICK_MILLISECONDS;
    const kept = values.filter((value) => value <= limit);
    return kept.reduce((total, value) => total + value, 0) / kept.length;
  };
  const gapBefore = (timings: readonly KernelTiming[], index: number): number =>
    index && Math.max(0, timings[index].start - timings[index - 1].start - timings[index - 1].duration);
  let clock = 0;
  return repeats[0].map(({ kernel }, index) => {
    const start = clock + mean(repeats.map((timings) => gapBefore(timings, index)));
    const duration = mean(repeats.map((timings) => timings[index].duration));
    clock = start + duration;
    return { kernel, start, duration };
  });
}
