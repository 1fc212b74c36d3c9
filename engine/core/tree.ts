/** Trees of values: arrays, plain objects and Maps are branches, and all else is a leaf. */

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

/** A branch's children with their keys. Undefined for a leaf. */
export const childrenOf = (tree: unknown): [key: unknown, child: unknown][] | undefined =>
  Array.isArray(tree) || tree instanceof Map
    ? [...tree.entries()]
    : isPlainObject(tree)
      ? Object.entries(tree)
      : undefined;

/** One value, or a list of them, as a list. */
export const listOf = <T>(value: T | readonly T[]): T[] => (Array.isArray(value) ? value : [value]) as T[];

/** The entry at one place of each row. */
export const columnOf = <T>(rows: readonly (readonly T[])[], at: number): T[] => rows.map((row) => row[at]);

/** Copies a tree with other leaves. The field names of a tuple, such as `values`, follow their elements. */
export function mapLeaves(tree: unknown, map: (leaf: unknown) => unknown): unknown {
  if (Array.isArray(tree)) {
    const copy = tree.map((child) => mapLeaves(child, map));
    for (const field of Object.keys(tree).slice(tree.length)) {
      Reflect.set(copy, field, copy[tree.indexOf(Reflect.get(tree, field))]);
    }
    return copy;
  }
  if (tree instanceof Map) return new Map([...tree].map(([key, child]) => [key, mapLeaves(child, map)]));
  if (!isPlainObject(tree)) return map(tree);
  return Object.fromEntries(Object.entries(tree).map(([key, child]) => [key, mapLeaves(child, map)]));
}

/** The leaves, depth first. A branch that is reached again is not entered twice, so cycles are safe. */
export function leavesOf(tree: unknown, leaves: unknown[] = [], seen = new Set<unknown>()): unknown[] {
  if (!Array.isArray(tree) && !(tree instanceof Map) && !isPlainObject(tree)) leaves.push(tree);
  else if (!seen.has(tree)) {
    seen.add(tree);
    const children = Array.isArray(tree) ? tree : tree instanceof Map ? tree.values() : Object.values(tree);
    for (const child of children) leavesOf(child, leaves, seen);
    seen.delete(tree);
  }
  return leaves;
}
