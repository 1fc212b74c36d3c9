/** A step length that meets the strong Wolfe conditions, after Nocedal and Wright's algorithms 3.5 and 3.6. */

/** The objective at a distance `t` along the search direction. */
export interface Probe {
  readonly t: number;
  readonly loss: number;
  readonly slope: number;
}

const SUFFICIENT_DECREASE = 1e-4;
const CURVATURE = 0.9;

/** The minimum of the cubic through two probes, within bounds. */
function interpolate(a: Probe, b: Probe, low = Math.min(a.t, b.t), high = Math.max(a.t, b.t)): number {
  const [left, right] = a.t <= b.t ? [a, b] : [b, a];
  const bend = a.slope + b.slope - (3 * (a.loss - b.loss)) / (a.t - b.t);
  const root = Math.sqrt(bend ** 2 - a.slope * b.slope);
  const t = right.t - ((right.t - left.t) * (right.slope + root - bend)) / (right.slope - left.slope + 2 * root);
  return Number.isNaN(t) ? (low + high) / 2 : Math.min(Math.max(t, low), high);
}

/** `resolution` is the least bracket that is worth narrowing. It probes once, and then at most `budget` times. */
export async function strongWolfe<P extends Probe>(
  probe: (t: number) => Promise<P>,
  start: P,
  first: number,
  resolution: number,
  budget: number,
): Promise<P> {
  const isTooHigh = ({ t, loss }: Probe): boolean => loss > start.loss + SUFFICIENT_DECREASE * t * start.slope;
  const isFlat = ({ slope }: Probe): boolean => Math.abs(slope) <= -CURVATURE * start.slope;
  let [previous, current] = [start, await probe(first)];
  let used = 0;
  for (; used < budget; used++) {
    if (isTooHigh(current) || (used > 1 && current.loss >= previous.loss)) break;
    if (isFlat(current)) return current;
    if (current.slope >= 0) break;
    const further = interpolate(previous, current, current.t + 0.01 * (current.t - previous.t), 10 * current.t);
    [previous, current] = [current, await probe(further)];
  }
  if (used >= budget) previous = start;

  let [best, other] = previous.loss <= current.loss ? [previous, current] : [current, previous];
  for (let wasNearEnd = false; used < budget && Math.abs(best.t - other.t) >= resolution; used++) {
    const [low, high] = [Math.min(best.t, other.t), Math.max(best.t, other.t)];
    const margin = 0.1 * (high - low);
    let t = interpolate(best, other);
    // A second try in a row near an end of the bracket is moved off it.
    const isNearEnd = Math.min(high - t, t - low) < margin;
    const moves: boolean = isNearEnd && (wasNearEnd || t >= high || t <= low);
    if (moves) t = high - t < t - low ? high - margin : low + margin;
    wasNearEnd = isNearEnd && !moves;
    const tried = await probe(t);
    if (isTooHigh(tried) || tried.loss >= best.loss)
      [best, other] = tried.loss < best.loss ? [tried, best] : [best, tried];
    else if (isFlat(tried)) return tried;
    else [best, other] = [tried, tried.slope * (other.t - best.t) >= 0 ? best : other];
  }
  return best;
}
