import { check, StateError } from "../../core/errors.ts";
import { BackwardTrace, modes, notTwiceDifferentiable, store, tracedState } from "../../host/index.ts";
import { type FunctionCtx, recordBackward, withoutBackward } from "../autograd/custom-function.ts";
import { applyFunction } from "../autograd/function.ts";
import { withModes } from "../tensor/blocks.ts";
import { checkGiven, Tensor } from "../tensor/index.ts";

export interface Differentiable<Args extends readonly Tensor[]> {
  /** Runs with autograd off. `saved` is what `backward` needs. */
  forward(...args: Args): { readonly output: Tensor; readonly saved?: readonly Tensor[] };
  /** One gradient for each argument of `forward`, or null. Under `torch.compile` it is recorded right after `forward`. */
  backward(grad: Tensor, saved: Tensor[]): readonly (Tensor | null)[];
}

/**
 * A function of tensors with its own gradient, for kernels, whose stores autograd does not see. Inside
 * `torch.compile`, both passes join the compiled graphs.
 */
export function differentiable<Args extends readonly Tensor[]>(
  name: string,
  passes: Differentiable<Args>,
): (...args: Args) => Tensor {
  check(
    typeof name === "string" && typeof passes?.forward === "function" && typeof passes.backward === "function",
    "tl.differentiable takes a name, then { forward, backward }",
  );
  const owner = { name };

  function forward(args: Args): { output: Tensor; saved: Tensor[] } {
    const { output, saved = [] } = withModes({ grad: false }, () => passes.forward(...args)) ?? {};
    check(
      output instanceof Tensor && Array.isArray(saved) && saved.every((tensor) => tensor instanceof Tensor),
      `${name}: forward must return { output, saved }, a tensor and an array of tensors`,
    );
    return { output, saved: [...saved] };
  }

  function backward(grad: Tensor, saved: Tensor[], shapes: readonly string[]): readonly (Tensor | null)[] {
    const gradients = passes.backward(grad, saved);
    checkGiven(
      gradients instanceof Array && gradients.length === shapes.length,
      `${name}: backward must return an array of ${shapes.length} gradients`,
      gradients,
    );
    gradients.forEach((gradient, i) =>
      checkGiven(
        gradient === null || (gradient instanceof Tensor && gradient.shape.join(", ") === shapes[i]),
        `${name}: gradient ${i} must be null or have the shape [${shapes[i]}]`,
        gradient,
      ),
    );
    return gradients;
  }

  const shapesOf = (args: Args): string[] => args.map(({ shape }) => shape.join(", "));

  /** A transform of `torch.func` has to call `forward` itself, on the tensors behind its own. */
  function applyTraced(args: Args): Tensor {
    const shapes = shapesOf(args);
    // The gradients are a function of the arguments too, so that a second derivative throws and is not zero.
    const gradient = {
      name,
      forward: (_: FunctionCtx, grad: Tensor, ...kept: Tensor[]) => backward(grad, kept.slice(args.length), shapes),
      backward(): never {
        throw notTwiceDifferentiable(name);
      },
      jvp(): never {
        throw notTwiceDifferentiable(name);
      },
    };
    const definition = {
      name,
      forward(ctx: FunctionCtx, ...inputs: Args): Tensor {
        const { output, saved } = forward(inputs);
        ctx.save_for_backward(...inputs, ...saved);
        return output;
      },
      backward: (ctx: FunctionCtx, grad: Tensor): unknown => applyFunction(gradient, [grad, ...ctx.saved_tensors]),
      jvp(): never {
        throw new StateError(`${name} has only a backward pass, and so no forward mode: use grad or vjp`);
      },
    };
    return applyFunction(definition, args) as Tensor;
  }

  const apply = (...args: Args): Tensor => {
    args.forEach((arg, i) => checkGiven(arg instanceof Tensor, `${name}: argument ${i} must be a tensor`, arg));
    if (args.some(tracedState)) return applyTraced(args);
    const { output, saved } = forward(args);
    if (!modes().grad || !args.some((arg) => arg.requires_grad)) return withoutBackward(name, args, output);
    const shapes = shapesOf(args);
    const joined =
      modes().capture &&
      recordBackward(new BackwardTrace(owner, output, false), args, (grad) => backward(grad, saved, shapes));
    if (joined) return joined;
    [output, ...saved].forEach(store);
    const eager = {
      name,
      forward: (ctx: FunctionCtx): Tensor => (ctx.save_for_backward(...saved), output),
      backward(ctx: FunctionCtx, grad: Tensor): unknown {
        if (modes().grad) throw notTwiceDifferentiable(name);
        return backward(grad, ctx.saved_tensors, shapes);
      },
    };
    return applyFunction(eager, args) as Tensor;
  };
  return Object.defineProperty(apply, "name", { value: name });
}
