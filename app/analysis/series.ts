import type { Series } from "../share/document.ts";

/** Each stretch keeps its lowest and its highest point, so spikes stay. */
function extremes(y: Series["y"], limit: number): number[] {
  const kept = new Set([0]);
  const stride = Math.ceil((2 * y.length) / limit);
  for (let start = 0; start < y.length; start += stride) {
    let [low, high] = [start, start];
    for (let index = start; index < Math.min(start + stride, y.length); index++) {
      if ((y[index] ?? Infinity) < (y[low] ?? Infinity)) low = index;
      if ((y[index] ?? Infinity) > (y[high] ?? Infinity)) high = index;
    }
    kept.add(Math.min(low, high)).add(Math.max(low, high));
  }
  return [...kept.add(y.length - 1)];
}

/** One point of each stretch, whatever its value. Its place varies, or data that takes turns would lose a class. */
function sample(count: number, limit: number): number[] {
  const stride = count / limit;
  return Array.from({ length: limit }, (_, index) => {
    const [start, end] = [Math.floor(index * stride), Math.min(count, Math.floor((index + 1) * stride))];
    const mixed = Math.imul(index + 1, 0x9e3779b1);
    return start + ((Math.imul(mixed ^ (mixed >>> 15), 0x85ebca6b) >>> 8) % (end - start));
  });
}

/** About `limit` of the points: a curve's outline, or a fair sample of a scatter's cloud. */
export function thin(series: Series, limit: number, scatter = false): Series {
  const { name, x, y, total = x.length } = series;
  if (x.length <= limit) return series;
  const indices = scatter ? sample(x.length, limit) : extremes(y, limit);
  return { name, x: indices.map((index) => x[index]), y: indices.map((index) => y[index] ?? null), total };
}
