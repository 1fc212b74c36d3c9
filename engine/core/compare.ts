/** The one comparison of results, and the inputs and poison that make a wrong result show. */
import { type DType, isFloat } from "./dtype.ts";

export type Values = ArrayLike<number | bigint>;

export interface Output {
  readonly dtype: DType;
  readonly values: Values;
  /**
   * What the expected output held before it was updated in place. A small step on a large value would pass for
   * rounding, so then the steps are compared.
   */
  readonly before?: Values;
}

export interface Agreement {
  readonly agrees: boolean;
  /**
   * The largest difference of an element, as a share of its own size plus the typical size. It is null where shapes,
   * NaNs or infinities differ.
   */
  readonly error: number | null;
  /** Where it differed, if the first call on the given inputs did not. */
  readonly trial?: Trial;
}

export type Trial = "a later call" | "perturbed inputs";

export function toleranceFor(dtypes: readonly DType[], float32 = 1e-3): number {
  if (dtypes.includes("bfloat16")) return 5e-2;
  return dtypes.includes("float16") ? 1e-2 : float32;
}

/** The step from 1 to the next number. */
const EPSILONS: Partial<Record<DType, number>> = { float16: 2 ** -10, bfloat16: 2 ** -7, float32: 2 ** -23 };
/** Below this, float16 loses digits. */
const LEAST_FLOAT16 = 2 ** -14;
/** Masks fill with -1e4 or beyond, far from any of the data. */
const MASK = { least: 5e3, gap: 30 };

/** The root mean square, without the values of a mask, beside which all others would look alike. */
function typicalSize({ values, before }: Output): number {
  const small = { count: 0, squares: 0, most: 0 };
  const large = { count: 0, squares: 0, least: Infinity };
  for (let index = 0; index < values.length; index++) {
    const size = Math.abs(Number(values[index]) - (before ? Number(before[index]) : 0));
    if (!Number.isFinite(size)) continue;
    const part = size < MASK.least ? small : large;
    part.count++;
    part.squares += size * size;
    if (part === small) small.most = Math.max(small.most, size);
    else large.least = Math.min(large.least, size);
  }
  const isMasked = small.count > 0 && large.least > MASK.gap * small.most;
  const meanSquare = isMasked
    ? small.squares / small.count
    : (small.squares + large.squares) / (small.count + large.count);
  return Number.isFinite(meanSquare) ? Math.sqrt(meanSquare) : 0;
}

export interface Difference {
  /** Infinite where a NaN or an infinity is not met. */
  readonly error: number;
  readonly index: number;
}

/** The element that differs most, of two outputs of one length. Undefined if all are equal. */
export function largestDifference(expected: Output, actual: Output): Difference | undefined {
  const { values, before, dtype } = expected;
  const floor = dtype === "float16" || actual.dtype === "float16" ? LEAST_FLOAT16 : 0;
  const rounding = before ? 2 * (EPSILONS[dtype] ?? 0) : 0;
  let typical: number | undefined;
  let worst: Difference | undefined;
  for (let index = 0; index < values.length; index++) {
    if (values[index] === actual.values[index]) continue;
    const want = Number(values[index]);
    const got = Number(actual.values[index]);
    if (want === got && typeof values[index] !== typeof actual.values[index]) continue;
    if (Number.isNaN(want) && Number.isNaN(got)) continue;
    if (!Number.isFinite(want - got)) return { error: Infinity, index };
    typical ??= typicalSize(expected) + floor;
    const step = want - (before ? Number(before[index]) : 0);
    const scale = (Number.isFinite(step) ? Math.abs(step) : 0) + typical;
    const excess = Math.abs(want - got) - rounding * Math.abs(want);
    // What rounding explains, or what a double cannot hold of two integers, is still a difference.
    const error = excess > 0 ? excess / (scale || excess) : Number.EPSILON;
    if (!worst || error > worst.error) worst = { error, index };
  }
  return worst;
}

/** Integers must be equal, and floats within `tolerance`. */
export function compareOutputs(expected: readonly Output[], actual: readonly Output[], tolerance: number): Agreement {
  const fits = ({ values }: Output, index: number): boolean => values.length === actual[index].values.length;
  if (expected.length !== actual.length || !expected.every(fits)) return { agrees: false, error: null };
  let agrees = true;
  let error = 0;
  for (const [index, output] of expected.entries()) {
    const worst = largestDifference(output, actual[index]);
    if (!worst) continue;
    agrees &&= isFloat(output.dtype) && worst.error <= tolerance;
    error = Math.max(error, worst.error);
  }
  return { agrees, error: Number.isFinite(error) ? error : null };
}

/** The verdict so far, after one more trial. */
export function withTrial(before: Agreement, trial: Trial, next: Agreement): Agreement {
  if (!before.agrees) return before;
  return next.agrees ? { agrees: true, error: Math.max(before.error ?? 0, next.error ?? 0) } : { ...next, trial };
}

/** What an output is filled with, so that a missing store shows. A byte's may be right by chance, so there are two. */
export function poisonFor(dtype: DType, round: number): number {
  if (isFloat(dtype)) return round % 2 ? 24576 : -28672;
  return dtype === "int32" || dtype === "int64" ? (round % 2 ? 1515870810 : -1515870811) : round % 2 ? 90 : 107;
}

function noise(seed: number, index: number): number {
  let bits = Math.imul(index + 1, 0x9e3779b1) ^ Math.imul(seed + 1, 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 15), 0xc2b2ae35);
  return ((bits ^ (bits >>> 13)) >>> 0) / 2 ** 32;
}

/**
 * Other inputs that are as valid as these. Floats shrink by up to a half, which keeps their signs and their bounds.
 * All zeros, such as an optimizer's first state, become small and positive. Integers may be indices, so they are
 * shuffled, unless they are in order, as offsets must be.
 */
export function perturb<T extends { [index: number]: number | bigint; length: number }>(
  values: T,
  dtype: DType,
  seed: number,
): T {
  const { length } = values;
  const holds = (test: (index: number) => boolean): boolean => {
    for (let index = 0; index < length; index++) if (!test(index)) return false;
    return true;
  };
  if (isFloat(dtype)) {
    const isBlank = holds((index) => values[index] === 0);
    for (let index = 0; index < length; index++) {
      values[index] = (isBlank ? 0.1 : Number(values[index])) * (1 - noise(seed, index) / 2);
    }
  } else if (!holds((index) => index === 0 || values[index - 1] <= values[index])) {
    for (let index = length - 1; index > 0; index--) {
      const other = Math.floor(noise(seed, index) * (index + 1));
      [values[index], values[other]] = [values[other], values[index]];
    }
  }
  return values;
}
