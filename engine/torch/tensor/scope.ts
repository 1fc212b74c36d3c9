/** JavaScript has no reference counts, so scopes free what they have collected. */
import { isThenable } from "../../core/tasks.ts";
import { leavesOf } from "../../core/tree.ts";
import { type Modes, modes, moveToScope, release, retain, store, Tensor } from "../../host/index.ts";
import { openScope, saveModes, withBlock, withModes } from "./blocks.ts";

export class Scope extends Set<Tensor> {
  /** Present once it has ended. */
  declare successor: Modes["scope"];
  readonly outer = modes().scope;

  /** A library's scope has only what the library's own code makes. */
  constructor(readonly isLibrary = false) {
    super();
  }

  /** What is in `result` goes to the scope around it, and so does all else unless it `frees`. */
  end<T>(result: T, frees = true): T {
    const outer = (this.successor = openScope(this.outer));
    for (const leaf of leavesOf(result)) if (leaf instanceof Tensor && leaf.scope === this) moveToScope(leaf, outer);
    for (const tensor of this) {
      tensor.scope = frees ? undefined : outer?.add(tensor);
      if (frees) release(tensor);
    }
    this.clear();
    return result;
  }
}

/** Lets a tensor outlive every scope, and every compiled call, that it was made in. */
export function keep<T extends Tensor>(tensor: T): T {
  store(moveToScope(tensor, undefined));
  return tensor;
}

const owned = new WeakSet<Tensor>();

/** Gives the program its one handle on a tensor that the engine holds, such as a gradient. `has` says that it has one. */
export function own<T extends Tensor>(tensor: T, has = false): T {
  if (!has && !owned.has(tensor) && tensor.handles > 0) retain(tensor);
  owned.add(tensor);
  return tensor;
}

function within<T>(made: Scope, body: () => T): T {
  const fail = (error: unknown): never => {
    made.end(null);
    throw error;
  };
  try {
    const result = body();
    return isThenable(result)
      ? (Promise.resolve(result).then((value) => made.end(value), fail) as T)
      : made.end(result);
  } catch (error) {
    return fail(error);
  }
}

/**
 * Runs `body`, and frees the tensors that it made, but for those that it returns (alone, or in arrays, Maps and plain
 * objects) and those passed to `keep`. Parameters, buffers, gradients and optimizer state are always kept.
 */
export function scope<T>(body: () => T): T {
  const made = new Scope();
  return withBlock("scope", { scope: made }, () => within(made, body), "own");
}

/** The same for a synchronous step of the library's. It never frees what a user's module or hook makes or sees. */
export function temporaries<T>(step: () => T): T {
  const made = new Scope(true);
  return withModes({ scope: made }, () => within(made, step));
}

/** The same, with no gradients recorded. */
export const unrecorded = <T>(step: () => T): T => withModes({ grad: false }, () => temporaries(step));

export const isLibraryScope = (scope: Modes["scope"]): scope is Scope => scope instanceof Scope && scope.isLibrary;
const programScope = (scope: Modes["scope"]): Modes["scope"] =>
  isLibraryScope(scope) ? programScope(scope.outer) : openScope(scope);

/** Runs code that may hold on to what it makes, and to `args`, outside the library's scopes. */
export function asUserCode<T>(args: unknown, body: () => T): T {
  const { scope: inner } = modes();
  if (!isLibraryScope(inner)) return body();
  const outer = programScope(inner);
  for (const leaf of leavesOf(args)) if (leaf instanceof Tensor && isLibraryScope(leaf.scope)) moveToScope(leaf, outer);
  return withModes({ scope: outer }, body);
}

const builtIns = new WeakSet<object>();

/** Vouches for classes and functions of the library's: they keep no tensor, unless by `keep`. */
export function builtIn(...definitions: readonly unknown[]): void {
  for (const definition of definitions) {
    if (typeof definition !== "function") continue;
    builtIns.add(definition);
    // A model with an encoder has a second way in.
    for (const method of [definition.prototype?.forward, definition.prototype?.encode])
      if (method) builtIns.add(method as object);
  }
}

export const isBuiltIn = (definition: object): boolean => builtIns.has(definition);

/** Runs one synchronous step of the library's async work. */
export type RunStep = <T>(step: () => T) => T;

/** For async work: each step runs under the caller's modes, and what the steps make is freed when the work settles. */
export function withSteps<T>(change: Partial<Modes>, work: (step: RunStep) => Promise<T>): Promise<T> {
  const [asCaller, made] = [saveModes(), new Scope(true)];
  return work((step) => asCaller(() => withModes({ ...change, scope: made }, step))).finally(() => made.end(null));
}
