/** What all transforms share: running the user's function at a level of its own. */
import { check } from "../../core/errors.ts";
import { isThenable } from "../../core/tasks.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { asReal, isTransforming, modes, pairsOf, Transform, type TransformOptions } from "../../host/index.ts";
import { withModes } from "../tensor/blocks.ts";
import { checkGiven, operator, Tensor } from "../tensor/index.ts";
import { Scope } from "../tensor/scope.ts";

export type AnyFunction = (...args: never[]) => unknown;

export function checkFunction(name: string, fn: unknown): void {
  checkGiven(typeof fn === "function", `${name}: expected a function`, fn);
}

export function tensorLeaves(name: string, role: string, tree: unknown): Tensor[] {
  const leaves = leavesOf(tree);
  for (const leaf of leaves) checkGiven(leaf instanceof Tensor, `${name}: ${role} must be tensors`, leaf);
  return leaves as Tensor[];
}

/** The tree with other leaves, depth first. */
export function withLeaves(tree: unknown, leaves: readonly unknown[]): unknown {
  let next = 0;
  return mapLeaves(tree, () => leaves[next++]);
}

/** The tree with what `map` makes of each of its tensors, which it numbers depth first. */
export const mapTensors = (tree: unknown, map: (leaf: Tensor, index: number) => unknown): unknown =>
  withLeaves(tree, (leavesOf(tree) as Tensor[]).map(map));

/** `real` as the same kind of tensor as `model`. The transform keeps its own handle on it. */
export const likeKind = (model: Tensor, real: Tensor): Tensor => (pairsOf(model) ? viewAsComplex(real) : real);

const viewAsComplex = operator<(pairs: Tensor) => Tensor>("view_as_complex");

/** The host's transforms work on the pairs of complex tensors. */
class PairsTransform extends Transform {
  override wrap(source: Tensor, tangent?: Tensor): Tensor {
    return likeKind(source, super.wrap(asReal(source), asReal(tangent)));
  }
  override has(tensor: Tensor): boolean {
    return super.has(asReal(tensor));
  }
  override unwrap(tensor: Tensor): Tensor {
    return likeKind(tensor, super.unwrap(asReal(tensor)));
  }
  override unbatch(tensor: Tensor): Tensor {
    return likeKind(tensor, super.unbatch(asReal(tensor)));
  }
  override tangentOf(tensor: Tensor): Tensor | null {
    const tangent = super.tangentOf(asReal(tensor));
    return tangent && likeKind(tensor, tangent);
  }
}

/**
 * Runs `body`, which wraps the arguments and calls the user's function, and then `leave` on its output. What the
 * function wrote into its arguments reaches the caller's tensors.
 */
export function runTransform<T>(
  options: TransformOptions,
  body: (transform: Transform) => unknown,
  leave: (output: unknown, transform: Transform) => T,
): T {
  const transform = new PairsTransform(options);
  let result: T;
  try {
    const output = body(transform);
    check(!isThenable(output), () => `${options.name}: the function must not be async`);
    result = leave(output, transform);
  } finally {
    transform.end();
  }
  transform.writeBack();
  return result;
}

/** The tree as the code outside the transform sees it, with no derivative. */
export const unwrapAll = (tree: unknown, transform: Transform): unknown =>
  mapLeaves(tree, (leaf) => (leaf instanceof Tensor ? transform.unwrap(leaf) : leaf));

/** The tensors that `step` makes live as long as the outermost transform, whatever scopes the user opens inside it. */
export const asTemporaries = <T>(step: () => T): T => withModes({ scope: modes().temporaries }, step);

/** For a transform whose backward pass may come at any time: its temporaries go to the caller's scope. */
export function keepingTemporaries<T>(body: () => T): T {
  const { scope, temporaries } = modes();
  return withModes({ temporaries: temporaries ?? scope }, body);
}

/** Frees the temporaries of `body` that it does not return, unless an enclosing transform may still need them. */
export function freeingTemporaries<T>(body: () => T): T {
  if (isTransforming()) return body();
  const made = new Scope();
  let result: T | undefined;
  try {
    return (result = withModes({ temporaries: made }, body));
  } finally {
    made.end(result);
  }
}

export function splitAux(name: string, result: unknown, hasAux: boolean | undefined): [output: unknown, aux: unknown] {
  if (!hasAux) return [result, undefined];
  checkGiven(
    Array.isArray(result) && result.length === 2,
    `${name}: with has_aux the function must return [output, aux]`,
    result,
  );
  return [result[0], result[1]];
}
