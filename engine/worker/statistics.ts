import type { Agreement, Spread } from "../protocol.ts";

export function spreadOf(samples: readonly number[]): Spread {
  const sorted = samples.toSorted((a, b) => a - b);
  const quantile = (share: number): number => {
    const place = share * (sorted.length - 1);
    const below = sorted[Math.floor(place)];
    return below + (sorted[Math.ceil(place)] - below) * (place % 1);
  };
  return { median: quantile(0.5), low: quantile(0.25), high: quantile(0.75), samples: sorted.length };
}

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
