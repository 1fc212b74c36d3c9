/** What all transforms share: running the user's function at a level of its own. */
import { check } from "../../core/errors.ts";
import { isThenable } from "../../core/modes.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { describeValue } from "../../host/dispatch/bind.ts";
import { Tensor } from "../tensor/index.ts";
import { installTransforms } from "../../host/dispatch/transforms.ts";
import { applyTraced, tensorOf, tracerOf } from "../../host/transforms/cells.ts";
import { applyTracedFunction } from "./custom.ts";
import { type Level, openLevels, peel, type Tracer, withLevel, type Wrapper } from "../../host/transforms/levels.ts";

installTransforms({
  applyOperator: applyTraced,
  applyFunction: applyTracedFunction,
  isBatching: () => openLevels().some(({ kind }) => kind === "batch"),
});

/** Tensors, alone or in arrays, Maps and plain objects. */
export type Tree = Tensor | readonly Tree[] | ReadonlyMap<string, Tree> | { readonly [name: string]: Tree };
export type AnyFunction = (...args: never[]) => unknown;

export function checkFunction(name: string, fn: unknown): void {
  check(typeof fn === "function", () => `${name}: expected a function, but got ${describeValue(fn)}`);
}

export function tensorLeaves(name: string, role: string, tree: unknown): Tensor[] {
  const leaves = leavesOf(tree);
  for (const leaf of leaves)
    check(leaf instanceof Tensor, () => `${name}: ${role} must be tensors, but got ${describeValue(leaf)}`);
  return leaves as Tensor[];
}

/** The tree with other leaves, depth first. */
export function withLeaves(tree: unknown, leaves: readonly unknown[]): unknown {
  let next = 0;
  return mapLeaves(tree, () => leaves[next++]);
}

/** A tensor on its way into a level. */
export interface Entry {
  readonly source: Tensor;
  readonly wrapper: Wrapper;
  /** What the function gets. */
  readonly tensor: Tensor;
}

export function enter(level: Level, source: Tensor, tangent?: Tracer): Entry {
  const wrapper = { level, inner: tracerOf(source), tangent };
  return { source, wrapper, tensor: tensorOf(wrapper) };
}

/** Calls `fn` and then `leave` at the level. What it wrote into its arguments reaches the caller's tensors. */
export function runAt<T>(level: Level, entries: readonly Entry[], fn: () => unknown, leave: (output: unknown) => T): T {
  const result = withLevel(level, () => {
    const output = fn();
    check(!isThenable(output), () => `${level.name}: the function must not be async`);
    return leave(output);
  });
  for (const { source, wrapper, tensor } of entries) {
    const now = tracerOf(tensor);
    if (now !== wrapper) source.copy_(tensorOf(peel(now, level)));
  }
  return result;
}

/** The tree as the code outside the level sees it, with no derivative. */
export const withoutLevel = (tree: unknown, level: Level): unknown =>
  mapLeaves(tree, (leaf) => (leaf instanceof Tensor ? tensorOf(peel(tracerOf(leaf), level)) : leaf));

export function splitAux(name: string, result: unknown, hasAux: boolean | undefined): [output: unknown, aux: unknown] {
  if (!hasAux) return [result, undefined];
  check(
    Array.isArray(result) && result.length === 2,
    () => `${name}: with has_aux the function must return [output, aux], not ${describeValue(result)}`,
  );
  return [result[0], result[1]];
}
