import { check } from "./errors.ts";
import * as S from "./size.ts";
import type { Size } from "./size.ts";

/** Where the elements of a tensor lie in its storage, counted in elements. */
export interface Layout<T extends Size = Size> {
  readonly sizes: readonly T[];
  readonly strides: readonly T[];
  readonly offset: T;
}

export const range = (count: number, start = 0): number[] => Array.from({ length: count }, (_, i) => start + i);

export function invertPermutation(order: readonly number[]): number[] {
  const inverse = new Array<number>(order.length);
  order.forEach((axis, position) => (inverse[axis] = position));
  return inverse;
}

/** A layout with no gaps. `order` lists the axes from the outermost in memory to the innermost. */
export function denseLayout<T extends Size>(sizes: readonly T[], order?: readonly number[]): Layout<T> {
  const strides = new Array<Size>(sizes.length);
  let stride: Size = 1;
  for (let position = sizes.length - 1; position >= 0; position--) {
    const axis = order ? order[position] : position;
    strides[axis] = stride;
    if (sizes[axis] !== 0) stride = S.mul(stride, sizes[axis]);
  }
  return { sizes, strides: strides as T[], offset: 0 as T };
}

/** The axes from the largest stride to the smallest. Those that say nothing (size 1, stride 0) keep their places. */
export function memoryOrder({ sizes, strides }: Pick<Layout, "sizes" | "strides">): number[] {
  const moves = (axis: number): boolean => S.hint(sizes[axis]) > 1 && strides[axis] !== 0;
  const axes = range(sizes.length);
  const sorted = axes.filter(moves).sort((a, b) => Math.abs(S.hint(strides[b])) - Math.abs(S.hint(strides[a])));
  let next = 0;
  return axes.map((axis) => (moves(axis) ? sorted[next++] : axis));
}

export function isDense({ sizes, strides }: Pick<Layout, "sizes" | "strides">, order?: readonly number[]): boolean {
  if (sizes.includes(0)) return true;
  const expected = denseLayout(sizes, order).strides;
  return sizes.every((size, axis) => size === 1 || strides[axis] === expected[axis]);
}

/** The same elements under other sizes, or null if that takes a copy. Records no guard. */
export function reshapeLayout(layout: Layout, sizes: readonly Size[]): Layout | null {
  if (isDense(layout)) return { ...denseLayout(sizes), offset: layout.offset };
  // Runs of axes that are contiguous with each other, innermost first; a new axis must not straddle two.
  const runs: { length: Size; stride: Size }[] = [];
  for (let axis = layout.sizes.length - 1; axis >= 0; axis--) {
    const [size, stride, run] = [layout.sizes[axis], layout.strides[axis], runs.at(-1)];
    if (size === 1) continue;
    if (run && stride === S.mul(run.length, run.stride)) run.length = S.mul(run.length, size);
    else runs.push({ length: size, stride });
  }
  const strides = new Array<Size>(sizes.length);
  let [current, covered]: [number, Size] = [0, 1];
  for (let axis = sizes.length - 1; axis >= 0; axis--) {
    if (sizes[axis] !== 1 && covered === runs[current].length) [current, covered] = [current + 1, 1];
    if (current === runs.length) return null;
    strides[axis] = S.mul(covered, runs[current].stride);
    covered = S.mul(covered, sizes[axis]);
    if (S.exactDiv(runs[current].length, covered) === undefined) return null;
  }
  return current === runs.length - 1 && covered === runs[current].length
    ? { sizes, strides, offset: layout.offset }
    : null;
}

export function broadcastSizes(...shapes: readonly (readonly Size[])[]): readonly Size[] {
  return shapes.reduce((a, b) => {
    if (b.length === 0 || a === b) return a;
    const rank = Math.max(a.length, b.length);
    return range(rank).map((axis) => {
      const [x, y] = [a[axis - rank + a.length] ?? 1, b[axis - rank + b.length] ?? 1];
      if (x === y || S.equal(y, 1)) return x;
      if (S.equal(x, 1)) return y;
      check(
        S.equal(x, y),
        () =>
          `shapes ${S.show(a)} and ${S.show(b)} cannot be broadcast together: ` +
          `${S.hint(x)} does not match ${S.hint(y)} at dimension ${axis}`,
      );
      return typeof y === "number" ? y : x;
    });
  }, []);
}

/** Resolves a negative dimension. As in PyTorch, a 0-dim tensor accepts 0 and -1. */
export function wrapDim(dim: number, rank: number): number {
  const count = Math.max(rank, 1);
  check(
    dim >= -count && dim < count,
    () => `dimension out of range (expected to be in range of [${-count}, ${count - 1}], but got ${dim})`,
    "IndexError",
  );
  return dim < 0 ? dim + count : dim;
}

export function wrapDims(dims: readonly number[], rank: number): number[] {
  const wrapped = dims.map((dim) => wrapDim(dim, rank));
  check(new Set(wrapped).size === wrapped.length, () => `a dimension appears more than once in [${dims.join(", ")}]`);
  return wrapped;
}
