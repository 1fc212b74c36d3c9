/** What happens around `forward` when a module is called. */
import { leavesOf } from "../../core/tree.ts";
import { isReplacement } from "../tensor/hooks.ts";
import { keep, Tensor } from "../tensor/index.ts";
import { type Gradients, withBackwardHooks } from "./backward-hooks.ts";
import type { Module } from "./module.ts";

/** Each may return a replacement: for the arguments, for the result, or for the gradients that it is given first. */
export type ForwardPreHook<A = Tensor[]> = (module: Module, args: A) => unknown;
export type ForwardHook<R = Tensor, A = Tensor[]> = (module: Module, args: A, output: R) => unknown;
export type BackwardPreHook = (module: Module, grad_output: Gradients) => unknown;
export type BackwardHook = (module: Module, grad_input: Gradients, grad_output: Gradients) => unknown;

/** A hook may hold on to what it sees, so a compiled call has to store it, and a model's scopes must not free it. */
function shown<T>(tree: T): T {
  for (const leaf of leavesOf(tree)) if (leaf instanceof Tensor) keep(leaf);
  return tree;
}

export class Hooks {
  readonly beforeForward = new Set<ForwardPreHook<never>>();
  readonly afterForward = new Set<ForwardHook<never, never>>();
  readonly beforeBackward = new Set<BackwardPreHook>();
  readonly afterBackward = new Set<BackwardHook>();

  get count(): number {
    return this.beforeForward.size + this.afterForward.size + this.beforeBackward.size + this.afterBackward.size;
  }

  addAll(other: Hooks): void {
    for (const kind of ["beforeForward", "afterForward", "beforeBackward", "afterBackward"] as const)
      for (const hook of other[kind]) (this[kind] as Set<unknown>).add(hook);
  }

  run(module: Module, forward: Module["forward"], given: unknown[]): unknown {
    if (this.count === 0) return forward.apply(module, given);
    let seen = given;
    for (const hook of [...this.beforeForward]) {
      const replaced = hook(module, shown(seen) as never);
      if (replaced instanceof Tensor || Array.isArray(replaced)) seen = Array.isArray(replaced) ? replaced : [replaced];
    }
    return withBackwardHooks(module, [...this.beforeBackward], [...this.afterBackward], seen, (args) => {
      let output = forward.apply(module, args);
      for (const hook of [...this.afterForward]) {
        const returned = hook(module, shown(args) as never, shown(output) as never);
        if (isReplacement(returned, output)) output = returned;
      }
      return output;
    });
  }
}
