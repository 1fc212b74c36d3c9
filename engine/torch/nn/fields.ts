/** Finds what a module holds by walking its fields, so that nothing has to register. */
import { isPlainObject } from "../../core/tree.ts";

export type Named<T> = [name: string, value: T];

/** A long list that starts with a number or a string is data, such as a vocabulary, and is not searched. */
function entriesIn(value: unknown): Named<unknown>[] {
  if (isPlainObject(value)) return Object.entries(value);
  if (!Array.isArray(value) && !(value instanceof Map) && !(value instanceof Set)) return [];
  const [first] = value.values();
  if ((Array.isArray(value) ? value.length : value.size) > 64 && ["number", "string"].includes(typeof first)) return [];
  return [...(value instanceof Set ? [...value] : value).entries()].map(([key, entry]) => [String(key), entry]);
}

/** The fields that `accepts` takes, also from inside arrays, Maps, Sets and plain objects, so that none goes unregistered. */
export function fieldsOf<T>(
  holder: { fieldEntries(): readonly Named<unknown>[] },
  accepts: (value: unknown) => value is T,
): Named<T>[] {
  const found: Named<T>[] = [];
  const seen = new Set<unknown>();
  const visit = (path: string, value: unknown): void => {
    if (accepts(value)) found.push([path, value]);
    else if (typeof value === "object" && !seen.has(value) && seen.add(value))
      for (const [name, entry] of entriesIn(value)) visit(`${path}.${name}`, entry);
  };
  for (const [name, value] of holder.fieldEntries()) visit(name, value);
  return found;
}

/** One step along a path such as `layers.1.weight`. */
export const memberOf = (holder: object, name: string): unknown =>
  Reflect.get(holder, (holder as { fieldFor?(name: string): string }).fieldFor?.(name) ?? name);

/** Puts any value in a field, even in a parameter's. */
export function overwrite(holder: object, field: string, value: unknown): void {
  const module = holder as { substitute?(field: string, value: unknown): void };
  if (module.substitute) module.substitute(field, value);
  else Reflect.set(holder, field, value);
}

export const joinPath = (prefix: string, name: string): string =>
  prefix && name ? `${prefix}.${name}` : prefix + name;

export function withoutRepeats<T>(entries: readonly Named<T>[]): Named<T>[] {
  const seen = new Set<T>();
  return entries.filter(([, value]) => !seen.has(value) && seen.add(value));
}
