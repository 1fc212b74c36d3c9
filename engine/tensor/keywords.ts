import { check } from "../core/errors.ts";
import { isPlainObject } from "../core/tree.ts";

/** Each parameter by position, or by name in a trailing object. Only the keys of `T` are accepted. */
export function keywords<T extends object>(
  caller: string,
  names: readonly (keyof T & string)[],
  args: readonly unknown[],
): Partial<T> {
  const last = args[args.length - 1];
  const options = isPlainObject(last) ? last : undefined;
  const positional = options ? args.slice(0, -1) : args;
  check(
    positional.length <= names.length,
    () => `${caller}: takes at most ${names.length} arguments (${names.join(", ")}), but got ${positional.length}`,
  );
  const bound: Record<string, unknown> = Object.fromEntries(
    positional.map((value, index) => [names[index], value ?? undefined]),
  );
  for (const [name, value] of Object.entries(options ?? {})) {
    check(
      (names as readonly string[]).includes(name),
      () => `${caller}: unknown argument "${name}"; the parameters are ${names.join(", ")}`,
    );
    check(bound[name] === undefined, () => `${caller}: ${name} was given both by position and by name`);
    bound[name] = value ?? undefined;
  }
  return bound as Partial<T>;
}
