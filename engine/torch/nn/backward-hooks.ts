/** Hooks on the gradients of a module's inputs and outputs. */
import { check } from "../../core/errors.ts";
import { modes } from "../../host/index.ts";
import type { FunctionCtx } from "../autograd/custom-function.ts";
import { applyFunction } from "../autograd/function.ts";
import { isTensor, type Tensor } from "../tensor/index.ts";

/** One for each argument or result; null where there is none. */
export type Gradients = (Tensor | null)[];

const needsGrad = (value: unknown): value is Tensor => isTensor(value) && value.requires_grad;

function replacing(grads: Gradients, returned: unknown): Gradients {
  if (!Array.isArray(returned) && !isTensor(returned)) return grads;
  check(
    Array.isArray(returned) && returned.length === grads.length,
    () => `a backward hook must return nothing, or an array of ${grads.length} gradients`,
  );
  return returned;
}

/** The same values, whose gradients all pass through `onGradients` at once. */
function tap(values: readonly unknown[], onGradients: (grads: Gradients) => Gradients): unknown[] {
  const places = values.flatMap((value, place) => (needsGrad(value) ? [place] : []));
  if (places.length === 0) return [...values];
  const definition = {
    name: "BackwardHookFunction",
    forward: (ctx: FunctionCtx, ...tensors: Tensor[]) => (ctx.set_materialize_grads(false), tensors),
    backward(_ctx: FunctionCtx, ...grads: Gradients): Gradients {
      const all = onGradients(values.map((_, place) => grads[places.indexOf(place)] ?? null));
      return places.map((place) => all[place]);
    },
  };
  const tapped = applyFunction(definition, values.filter(needsGrad)) as Tensor[];
  return values.map((value, place) => tapped[places.indexOf(place)] ?? value);
}

export function withBackwardHooks<M>(
  module: M,
  before: readonly ((module: M, grad_output: Gradients) => unknown)[],
  after: readonly ((module: M, grad_input: Gradients, grad_output: Gradients) => unknown)[],
  args: unknown[],
  forward: (args: unknown[]) => unknown,
): unknown {
  if (before.length + after.length === 0 || !modes().grad) return forward(args);
  let gradOutput: Gradients = [];
  const onInputs = (grads: Gradients): Gradients =>
    after.reduce((current, hook) => replacing(current, hook(module, current, gradOutput)), grads);
  const output = forward(tap(args, onInputs));
  const results = tap(Array.isArray(output) ? output : [output], (grads) => {
    gradOutput = before.reduce((current, hook) => replacing(current, hook(module, current)), grads);
    if (!args.some(needsGrad)) onInputs(args.map(() => null));
    return gradOutput;
  });
  return Array.isArray(output) ? results : results[0];
}
