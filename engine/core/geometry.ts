import { denseLayout, isDense, type Layout } from "./layout.ts";

/** A shape with its strides. Interned, so that `id` can stand for both in a cache key. */
export interface Geometry {
  readonly id: number;
  readonly sizes: readonly number[];
  readonly strides: readonly number[];
  readonly numel: number;
  readonly contiguous: boolean;
  /** How many elements lie from the first to the last. */
  readonly span: number;
}

const MAX_INTERNED = 100_000;
const interned = new Map<string, Geometry>();
let nextId = 0;

export function geometryOf({ sizes, strides }: Pick<Layout<number>, "sizes" | "strides">): Geometry {
  const key = `${sizes.join()}/${strides.join()}`;
  let geometry = interned.get(key);
  if (!geometry) {
    // Ids are never reused, so forgetting costs only cache misses.
    if (interned.size >= MAX_INTERNED) interned.clear();
    const numel = sizes.reduce((count, size) => count * size, 1);
    geometry = {
      id: nextId++,
      sizes: Object.freeze([...sizes]),
      strides: Object.freeze([...strides]),
      numel,
      contiguous: isDense({ sizes, strides }),
      span: numel === 0 ? 0 : sizes.reduce((span, size, axis) => span + (size - 1) * strides[axis], 1),
    };
    interned.set(key, geometry);
  }
  return geometry;
}

export const denseGeometry = (sizes: readonly number[], order?: readonly number[]): Geometry =>
  geometryOf(denseLayout(sizes, order));
