/** `torch.autograd.Function`. */
import { check } from "../../core/errors.ts";
import { tracedState } from "../../host/index.ts";
import { Tensor } from "../tensor/index.ts";
import { applyPlainFunction, type FunctionCtx, type FunctionDefinition } from "./custom-function.ts";
import { applyTracedFunction } from "./traced-function.ts";

export const applyFunction = (definition: FunctionDefinition, args: readonly unknown[]): unknown =>
  args.some((arg) => arg instanceof Tensor && tracedState(arg))
    ? applyTracedFunction(definition, args)
    : applyPlainFunction(definition, args);

type WithoutContext<F> = F extends { setup_context: unknown; forward(...args: infer A): unknown }
  ? A
  : F extends { forward(ctx: FunctionCtx, ...args: infer A): unknown }
    ? A
    : never;

/** Extend it with static `forward(ctx, …inputs)` and `backward(ctx, …grads)` methods, and call `apply`. */
export class AutogradFunction {
  static apply<F extends FunctionDefinition>(this: F, ...args: WithoutContext<F>): ReturnType<F["forward"]> {
    check(typeof this.forward === "function", () => `${this.name} has no static forward method`);
    return applyFunction(this, args) as ReturnType<F["forward"]>;
  }
}
