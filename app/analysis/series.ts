import type { Series } from "../share/document.ts";

/** About `limit` of the points. Each stretch keeps its lowest and its highest, so spikes stay. */
export function thin(series: Series, limit: number): Series {
  const { x, y } = series;
  if (x.length <= limit) return series;
  const kept = new Set([0]);
  const stride = Math.ceil((2 * x.length) / limit);
  for (let start = 0; start < x.length; start += stride) {
    let [low, high] = [start, start];
    for (let index = start; index < Math.min(start + stride, x.length); index++) {
      if ((y[index] ?? Infinity) < (y[low] ?? Infinity)) low = index;
      if ((y[index] ?? Infinity) > (y[high] ?? Infinity)) high = index;
    }
    kept.add(Math.min(low, high)).add(Math.max(low, high));
  }
  const indices = [...kept.add(x.length - 1)];
  return { name: series.name, x: indices.map((index) => x[index]), y: indices.map((index) => y[index] ?? null) };
}
