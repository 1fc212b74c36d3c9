import { extent } from "../analysis/collections.ts";

export interface Scale {
  (value: number): number;
  readonly ticks: readonly number[];
}

function linearTicks(low: number, high: number, count: number): number[] {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= 0.75 * rough) ?? 10);
  const first = Math.ceil(low / step);
  const length = Math.min(50, Math.floor(high / step) - first + 1);
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

/** From the exponents of the ends. */
function logTicks(low: number, high: number, count: number): number[] {
  const factors = high - low < count / 3 ? [1, 2, 5] : [1];
  const stride = Math.max(1, Math.floor((high - low) / count));
  const ticks: number[] = [];
  for (let power = Math.floor(low); power <= high; power += stride) ticks.push(...factors.map((f) => f * 10 ** power));
  const inside = ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
  return inside.length >= 2 ? inside : linearTicks(10 ** low, 10 ** high, count);
}

/** Maps the values onto pixels from `from` to `to`, with about one tick for each `spacing`. */
export function makeScale(values: readonly number[], from: number, to: number, log: boolean, spacing: number): Scale {
  const warp = log ? Math.log10 : (value: number): number => value;
  let [low, high] = extent(values.map((value) => warp(value)));
  if (low > high) [low, high] = [0, 1];
  const margin = (high - low) * 0.04 || Math.abs(low) * 0.1 || 1;
  [low, high] = [low === 0 && !log ? 0 : low - margin, high + margin];
  const count = Math.max(2, Math.abs(to - from) / spacing);
  const scale = (value: number): number => from + ((warp(value) - low) / (high - low)) * (to - from);
  return Object.assign(scale, { ticks: (log ? logTicks : linearTicks)(low, high, count) });
}
