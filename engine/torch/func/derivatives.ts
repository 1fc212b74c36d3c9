/** `grad`, `vjp` and `jvp`. */
import { check } from "../../core/errors.ts";
import { childrenOf, isPlainObject } from "../../core/tree.ts";
import { asReal, type Transform } from "../../host/index.ts";
import { drive } from "../tensor/calls.ts";
import { checkGiven, describeValue, keywords, Tensor } from "../tensor/index.ts";
import {
  type AnyFunction,
  asTemporaries,
  checkFunction,
  freeingTemporaries,
  keepingTemporaries,
  likeKind,
  mapTensors,
  runTransform,
  splitAux,
  tensorLeaves,
  unwrapAll,
  withLeaves,
} from "./transform.ts";

export type Argnums = number | readonly number[];

export interface GradOptions<N extends Argnums = Argnums, H extends boolean = boolean> {
  /** The arguments to differentiate in. With an array, the derivatives come as an array too. */
  argnums?: N;
  /** The function returns `[output, aux]`, and `aux` is passed on as it is. */
  has_aux?: H;
}

/** The user's function, of the arguments that are differentiated. */
type Focused = (primals: unknown) => unknown;

export function floatLeaves(name: string, role: string, tree: unknown): Tensor[] {
  const leaves = tensorLeaves(name, role, tree);
  check(leaves.length > 0, () => `${name}: ${role} must hold at least one tensor`);
  for (const leaf of leaves)
    checkGiven(
      leaf.is_floating_point() || (leaf.is_complex() && !/^(jac|hess)/.test(name)),
      `${name}: ${role} must be floating point`,
      leaf,
    );
  return leaves;
}

/** The chosen arguments, and `fn` as a function of those alone. */
export function chooseArguments(
  name: string,
  fn: AnyFunction,
  args: readonly unknown[],
  argnums: Argnums = 0,
): [primals: unknown, call: Focused] {
  const given = [argnums].flat();
  const places = given.map((place) => (place < 0 ? place + args.length : place));
  check(
    places.length > 0 &&
      new Set(places).size === places.length &&
      places.every((place) => Number.isInteger(place) && place >= 0 && place < args.length),
    () =>
      `${name}: argnums is ${JSON.stringify(argnums)}, but must name different ones of the ${args.length} arguments`,
  );
  const isList = Array.isArray(argnums);
  const call = (primals: unknown): unknown => {
    const chosen = isList ? (primals as unknown[]) : [primals];
    return fn(...(args.map((arg, place) => (places.includes(place) ? chosen[places.indexOf(place)] : arg)) as never[]));
  };
  return [isList ? places.map((place) => args[place]) : args[places[0]], call];
}

export interface Recording {
  readonly output: unknown;
  readonly aux: unknown;
  /** From one gradient for each leaf of the output to a tree like the primals. */
  pull(grads: readonly Tensor[]): unknown;
}

export function recordCall(name: string, call: Focused, primals: unknown, hasAux?: boolean): Recording {
  const sources = floatLeaves(name, "the inputs", primals);
  const run = (transform: Transform): unknown => call(mapTensors(primals, (source) => transform.wrap(source)));
  return runTransform({ name, kind: "reverse" }, run, (result, transform) => {
    const [output, aux] = splitAux(name, result, hasAux);
    const pullback = transform.pullback(floatLeaves(name, "the results", output).map(asReal));
    const gradientOf = (found: Tensor | null, at: number): Tensor =>
      found ? likeKind(sources[at], found) : sources[at].new_zeros(sources[at].shape);
    const pull = (grads: readonly Tensor[]): unknown =>
      withLeaves(primals, drive(pullback(grads.map(asReal))).map(gradientOf));
    return { output: unwrapAll(output, transform), aux: unwrapAll(aux, transform), pull };
  });
}

/** The leaves of `given`, which must have the structure, shapes and dtypes of `like`. Names may come in any order. */
function matchingLeaves(name: string, role: string, given: unknown, like: unknown): Tensor[] {
  const mismatch = (): string =>
    `${name}: ${role} must be like ${describeValue(like)}, but got ${describeValue(given)}`;
  if (like instanceof Tensor) {
    check(given instanceof Tensor && given.dtype === like.dtype && given.shape.join() === like.shape.join(), mismatch);
    return [given];
  }
  const [own, expected] = [new Map(childrenOf(given)), new Map(childrenOf(like))];
  check(own.size === expected.size, mismatch);
  return [...expected].flatMap(([key, child]) => matchingLeaves(name, role, own.get(key), child));
}

export type First<R> = R extends readonly [infer O, unknown] ? O : R extends readonly (infer O)[] ? O : never;
export type Aux<R> = R extends readonly [unknown, infer X] ? X : R extends readonly (infer X)[] ? X : never;
export type Chosen<A extends unknown[], N extends Argnums> = N extends number
  ? A[N]
  : { -readonly [K in keyof N]: A[N[K] & number] };

/** Calls `fn`, and also returns the function that takes a gradient of its output to those of `primals`. */
export function vjp<A extends unknown[], R>(
  fn: (...args: A) => R,
  ...args: [...A, { has_aux: true }]
): [First<R>, (cotangents: First<R>) => A, Aux<R>];
export function vjp<A extends unknown[], R>(fn: (...args: A) => R, ...primals: A): [R, (cotangents: R) => A];
export function vjp(fn: AnyFunction, ...args: unknown[]): unknown[] {
  checkFunction("vjp", fn);
  const last = args.at(-1);
  const hasAux = isPlainObject(last) && typeof last.has_aux === "boolean" ? last.has_aux : undefined;
  const primals = hasAux === undefined ? args : args.slice(0, -1);
  const { output, aux, pull } = keepingTemporaries(() =>
    recordCall("vjp", (given) => fn(...(given as never[])), primals, hasAux),
  );
  const pullback = (cotangents: unknown): unknown =>
    freeingTemporaries(() => pull(matchingLeaves("vjp", "the cotangents", cotangents, output)));
  return hasAux ? [output, pullback, aux] : [output, pullback];
}

function differentiate(
  name: string,
  fn: AnyFunction,
  rest: unknown[],
  pack: (gradient: unknown, value: Tensor, aux: unknown[]) => unknown,
): AnyFunction {
  checkFunction(name, fn);
  const { argnums, has_aux } = keywords<GradOptions>(name, ["argnums", "has_aux"], rest);
  return (...args) =>
    freeingTemporaries(() => {
      const [primals, call] = chooseArguments(name, fn, args, argnums);
      const { output, aux, pull } = recordCall(name, call, primals, has_aux);
      check(
        output instanceof Tensor && output.ndim === 0 && !output.is_complex(),
        () =>
          `${name}: the function must return a 0-dim tensor of a real number, not ${describeValue(output)}: use vjp or jacrev`,
      );
      return pack(pull([asTemporaries(() => output.new_ones([]))]), output, has_aux ? [aux] : []);
    });
}

/** Turns a function with a scalar result into the function that gives its gradient. */
export function grad<A extends unknown[], R, const N extends Argnums = 0, H extends boolean = false>(
  fn: (...args: A) => R,
  options?: GradOptions<N, H>,
): (...args: A) => H extends true ? [Chosen<A, N>, Aux<R>] : Chosen<A, N>;
export function grad<A extends unknown[], const N extends Argnums>(
  fn: (...args: A) => Tensor,
  argnums: N,
): (...args: A) => Chosen<A, N>;
export function grad(fn: AnyFunction, ...rest: unknown[]): AnyFunction {
  return differentiate("grad", fn, rest, (gradient, _, aux) => (aux.length > 0 ? [gradient, ...aux] : gradient));
}

/** Like `grad`, but gives `[gradient, value]`. */
export function grad_and_value<A extends unknown[], R, const N extends Argnums = 0>(
  fn: (...args: A) => R,
  options?: N | GradOptions<N>,
): (...args: A) => [Chosen<A, N>, R];
export function grad_and_value(fn: AnyFunction, ...rest: unknown[]): AnyFunction {
  return differentiate("grad_and_value", fn, rest, (gradient, value, aux) => [
    gradient,
    aux.length > 0 ? [value, ...aux] : value,
  ]);
}

export interface JvpOptions<H extends boolean = boolean> {
  /** Throws if a result does not depend on the primals, in place of giving zeros. */
  strict?: boolean;
  has_aux?: H;
}

/** Gives the output, its tangent and, with `has_aux`, the aux. `tangents` has one tensor for each leaf of `primals`. */
export function pushCall(
  name: string,
  call: Focused,
  primals: unknown,
  tangents: readonly Tensor[],
  { strict, has_aux }: JvpOptions,
): unknown[] {
  const run = (transform: Transform): unknown =>
    call(mapTensors(primals, (source, at) => transform.wrap(source, tangents[at])));
  return runTransform({ name, kind: "forward" }, run, (result, transform) => {
    const [output, aux] = splitAux(name, result, has_aux);
    const found = tensorLeaves(name, "the results", output).map((leaf) => {
      const tangent = transform.tangentOf(leaf);
      check(
        tangent || !strict,
        () => `${name}: a result does not depend on the primals; pass { strict: false } to get zeros`,
      );
      return tangent ?? leaf.new_zeros(leaf.shape);
    });
    return [unwrapAll(output, transform), withLeaves(output, found), ...(has_aux ? [unwrapAll(aux, transform)] : [])];
  });
}

/** Calls `fn`, and also returns how its output changes as `primals` move along `tangents`. */
export function jvp<A extends unknown[], R, H extends boolean = false>(
  fn: (...args: A) => R,
  primals: NoInfer<A>,
  tangents: NoInfer<A>,
  options?: JvpOptions<H>,
): H extends true ? [First<R>, First<R>, Aux<R>] : [R, R];
export function jvp(fn: AnyFunction, primals: unknown[], tangents: unknown[], ...rest: unknown[]): unknown[] {
  checkFunction("jvp", fn);
  checkGiven(Array.isArray(primals), "jvp: primals must be an array of the arguments", primals);
  floatLeaves("jvp", "the inputs", primals);
  const options = keywords<JvpOptions>("jvp", ["strict", "has_aux"], rest);
  const leaves = matchingLeaves("jvp", "the tangents", tangents, primals);
  return freeingTemporaries(() => pushCall("jvp", (given) => fn(...(given as never[])), primals, leaves, options));
}
