import { spreadOf } from "../core/timing.ts";
import type { Agreement, KernelTiming } from "../protocol/index.ts";

export type Values = ArrayLike<number | bigint>;

/** The error of each output is taken against its own largest value. NaN and infinities must match exactly. */
export function compareOutputs(expected: readonly Values[], actual: readonly Values[], tolerance: number): Agreement {
  if (expected.length !== actual.length) return { agrees: false, error: null };
  let error = 0;
  for (const [output, want] of expected.entries()) {
    if (want.length !== actual[output].length) return { agrees: false, error: null };
    let [scale, difference] = [0, 0];
    for (let index = 0; index < want.length; index++) {
      const [a, b] = [Number(want[index]), Number(actual[output][index])];
      if (Number.isFinite(a) && Number.isFinite(b)) {
        scale = Math.max(scale, Math.abs(a));
        difference = Math.max(difference, Math.abs(a - b));
      } else if (!Object.is(a, b)) return { agrees: false, error: null };
    }
    error = Math.max(error, difference / (scale || 1));
  }
  return { agrees: error <= tolerance, error };
}

export function toleranceFor(dtypes: readonly string[]): number {
  if (dtypes.includes("bfloat16")) return 5e-2;
  return dtypes.includes("float16") ? 1e-2 : 1e-3;
}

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
