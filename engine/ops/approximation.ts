/** Polynomial approximations, fitted on the host to slow but accurate definitions when they are first needed. */
import { range } from "../core/layout.ts";
import type { Value } from "./prims/index.ts";

const NODES = 96;

function chebyshevCoefficients(exact: (x: number) => number, low: number, high: number): number[] {
  const angles = range(NODES).map((node) => (Math.PI * (node + 0.5)) / NODES);
  const samples = angles.map((angle) => exact(low + ((high - low) * (Math.cos(angle) + 1)) / 2));
  return range(NODES).map((degree) => {
    const total = samples.reduce((sum, sample, node) => sum + sample * Math.cos(degree * angles[node]), 0);
    return (total * (degree === 0 ? 1 : 2)) / NODES;
  });
}

/** A function that is smooth on [low, high], as a Chebyshev series with as many terms as the dtype can show. */
export function approximate(exact: (x: number) => number, low: number, high: number): (x: Value) => Value {
  let fitted: number[] | undefined;
  return (x) => {
    const all = (fitted ??= chebyshevCoefficients(exact, low, high));
    const negligible = (value: number): boolean => Math.abs(value / all[0]) < (x.dtype === "float64" ? 1e-14 : 1e-8);
    const count = all.findIndex((_, degree) => all.slice(degree, degree + 3).every(negligible));
    const [constant, ...rest] = count < 0 ? all : all.slice(0, count);
    // Clenshaw's recurrence.
    const twice = x.sub((low + high) / 2).mul(4 / (high - low));
    let current = twice.mul(rest[rest.length - 1]).add(rest[rest.length - 2]);
    let previous: Value | number = rest[rest.length - 1];
    for (const coefficient of rest.slice(0, -2).toReversed()) {
      [current, previous] = [twice.mul(current).sub(previous).add(coefficient), current];
    }
    return twice.mul(current).mul(0.5).sub(previous).add(constant);
  };
}

/** The same for a function on [0, ∞] that has a limit. `scale` is where the mapped interval has its middle. */
export function approximateOnRay(exact: (x: number) => number, scale: number): (x: Value) => Value {
  const series = approximate((share) => exact(scale / share - scale), 0, 1);
  return (x) => series(x.add(scale).rdiv(scale));
}

/** The sum of `first` and the terms that follow from it by `ratio`, until they no longer count. */
export function sumSeries(first: number, ratio: (index: number) => number): number {
  let total = first;
  for (let index = 1, term = first; Math.abs(term) > 1e-18 * Math.abs(total); index++) total += term *= ratio(index);
  return total;
}

/** `coefficients` run from the constant term up; there are at least two. */
export function polynomial(x: Value, coefficients: readonly number[]): Value {
  const [last, next, ...rest] = coefficients.toReversed();
  return rest.reduce((sum, coefficient) => sum.mul(x).add(coefficient), x.mul(last).add(next));
}
