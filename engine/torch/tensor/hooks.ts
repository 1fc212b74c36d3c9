import { check } from "../../core/errors.ts";

export interface RemovableHandle {
  remove(): void;
}

/** A function that is added twice is called twice, and each handle removes one. `entry` is what stands for it. */
export function addHook<T>(hooks: Set<T>, hook: unknown, entry: T, prepend = false): RemovableHandle {
  check(typeof hook === "function", "a hook must be a function");
  const later = prepend ? [...hooks] : [];
  for (const other of later) hooks.delete(other);
  for (const each of [entry, ...later]) hooks.add(each);
  return { remove: () => void hooks.delete(entry) };
}

/** A hook may return things without meaning to: `push`'s count, the Map of `set`, or an async function's promise. */
export const isReplacement = (returned: unknown, value: unknown): boolean =>
  typeof returned === "object" &&
  returned !== null &&
  [Map, Set, Promise].every((Class) => !(returned instanceof Class) || value instanceof Class);
