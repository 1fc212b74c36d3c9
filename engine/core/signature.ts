/** PyTorch's calling convention for constructors and library functions: by position, or by name in a last object. */
import { check } from "./errors.ts";
import { isPlainObject } from "./tree.ts";

/**
 * A function that returns its parameters under their names and in their order, such as
 * `(size: number, bias = true) => ({ size, bias })`. Those without a default are required.
 */
export type Signature = (...values: never[]) => object;

/** Marks a function as a signature, whose result type is best left to be inferred. */
export const defineSignature = <S extends Signature>(signature: S): S => signature;

/** A long signature is better written as a class whose constructor makes fields, which names each parameter once. */
export const signatureOfFields =
  <P extends unknown[], F extends object>(Fields: new (...values: P) => F): ((...values: P) => F) =>
  (...values) => ({ ...new Fields(...values) });

type Prefixes<T extends unknown[]> = T extends [...infer Head, unknown] ? T | Prefixes<Head> : T;

/** What a caller may pass. `Named` adds parameters that are only given by name. */
export type Call<S extends Signature, Named = unknown> =
  Parameters<S> | [...Prefixes<Required<Parameters<S>>>, options: Partial<ReturnType<S> & Named>];

/** A call's arguments, by position and by name. */
export type Arguments = readonly [positional: readonly unknown[], named?: Readonly<Record<string, unknown>>];

/** A last argument that is a plain object holds those that go by name. */
export function splitArguments(args: readonly unknown[]): Arguments {
  const last = args[args.length - 1];
  return isPlainObject(last) ? [args.slice(0, -1), last] : [args];
}

/**
 * The argument for each of `names`, or why they do not fit. `positions` has the parameter of each positional argument,
 * where the two orders differ.
 */
export function placeArguments(
  names: readonly string[],
  [positional, named]: Arguments,
  positions?: readonly number[],
  synonyms?: Readonly<Record<string, readonly string[]>>,
): unknown[] | string {
  if (positional.length > names.length)
    return `takes at most ${names.length} arguments (${names.join(", ")}), but got ${positional.length}`;
  const placed = new Array<unknown>(names.length).fill(undefined);
  for (let at = 0; at < positional.length; at++) placed[positions ? positions[at] : at] = positional[at];
  for (const name in named) {
    const index = names.includes(name)
      ? names.indexOf(name)
      : names.findIndex((own) => synonyms?.[name]?.includes(own));
    if (index < 0) return `unknown argument "${name}"; the parameters are ${names.join(", ")}`;
    if ((placed[index] ?? null) !== null) return `${name} was given both by position and by name`;
    placed[index] = named[name];
  }
  return placed;
}

/** The arguments that were given, by name. */
function nameArguments(callee: string, names: readonly string[], args: readonly unknown[]): Record<string, unknown> {
  const placed = placeArguments(names, splitArguments(args));
  check(typeof placed !== "string", () => `${callee}: ${placed}`, "TypeError");
  return Object.fromEntries(names.flatMap((name, at) => (placed[at] === undefined ? [] : [[name, placed[at]]])));
}

/** For a function that applies its own defaults: null counts as left out. Only the keys of `T` are accepted. */
export function keywords<T extends object>(
  callee: string,
  names: readonly (keyof T & string)[],
  args: readonly unknown[],
): Partial<T> {
  const given = nameArguments(callee, names, args);
  for (const name in given) given[name] ??= undefined;
  return given as Partial<T>;
}

/** `named` holds the defaults of further parameters, which follow those of the signature. */
export function bindCall<S extends Signature, Named extends object>(
  callee: string,
  signature: S,
  args: readonly unknown[],
  named: Named = {} as Named,
): ReturnType<S> & Named {
  const bound: Record<string, unknown> = { ...signature(), ...(named as object) };
  const given = nameArguments(callee, Object.keys(bound), args);
  for (const name in bound) {
    const value = given[name];
    check(
      typeof bound[name] !== "boolean" || value === undefined || typeof value === "boolean",
      () => `${callee}: ${name} must be true or false`,
    );
    check(
      typeof value !== "string" || !/^-?[\d.]+(e-?\d+)?$/.test(value) || typeof bound[name] === "string",
      () => `${callee}: ${name} is the string "${value}", not a number`,
    );
    if (value !== undefined) bound[name] = value;
    check(bound[name] !== undefined, () => `${callee}: the argument ${name} is missing`);
  }
  return bound as ReturnType<S> & Named;
}

/** A function that binds its arguments by `signature`. */
export const withSignature =
  <S extends Signature, R>(callee: string, signature: S, body: (args: ReturnType<S>) => R): ((...args: Call<S>) => R) =>
  (...args) =>
    body(bindCall(callee, signature, args));
