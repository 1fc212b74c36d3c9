import { check } from "../core/errors.ts";

export interface RemovableHandle {
  remove(): void;
}

/** A function that is added twice is called twice, and each handle removes one. */
export function addHook<T extends (...args: never[]) => unknown>(hooks: Set<T>, hook: T): RemovableHandle {
  check(typeof hook === "function", "a hook must be a function");
  const entry = ((...args) => hook(...args)) as T;
  hooks.add(entry);
  return { remove: () => void hooks.delete(entry) };
}
