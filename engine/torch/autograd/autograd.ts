/** `torch.autograd`'s entry points, and the grad modes. */
import { check, StateError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { keywords } from "../../core/signature.ts";
import { listOf } from "../../core/tree.ts";
import { asReal, backward as hostBackward, type BackwardRequest, modes, ofKind, pairsOf } from "../../host/index.ts";
import { setModes, withBlock, withModes } from "../tensor/blocks.ts";
import { drive, operator } from "../tensor/calls.ts";
import { compositeOf } from "../tensor/composite.ts";
import type { Tensor } from "../tensor/index.ts";
import { stepListener } from "../tensor/step-listener.ts";

type Tensors = Tensor | readonly Tensor[];
type Gradients = Tensor | readonly (Tensor | null)[] | null;

declare module "../../host/index.ts" {
  interface Observer {
    callBackward(roots: readonly Tensor[], grads: readonly (Tensor | null)[], run: () => unknown): unknown;
  }
}

function backwardOfPairs(request: BackwardRequest): (Tensor | null)[] {
  const { roots, grads, inputs } = request;
  roots.forEach((root, index) => {
    if (pairsOf(root) && !grads[index])
      throw new StateError("grad can be implicitly created only for real scalar outputs");
    check(
      !grads[index] || !pairsOf(root) === !pairsOf(grads[index]),
      `output ${index} and its gradient must both be complex, or neither`,
    );
  });
  const pairs = { roots: roots.map(asReal), grads: grads.map(asReal), inputs: inputs?.map(asReal) };
  const found = runBackward({ ...request, ...pairs });
  return found.map((grad, index) => grad && ofKind(inputs?.[index], grad));
}

export function runBackward(request: BackwardRequest): (Tensor | null)[] {
  const ends = [...request.roots, ...request.grads, ...(request.inputs ?? [])];
  if (ends.some(pairsOf)) return backwardOfPairs(request);
  const own = ends.map((tensor) => compositeOf(tensor)?.behavior?.backward).find(Boolean);
  return own ? own(request) : drive(hostBackward(request));
}

export interface GraphOptions {
  /** Keeps the saved tensors for another pass. By default, as `create_graph`. */
  retain_graph?: boolean | null;
  /** Records the backward pass, so that it can be differentiated too. */
  create_graph?: boolean;
}

const requestOf = (
  roots: Tensors | undefined,
  grads: Gradients | undefined,
  options: GraphOptions,
): Omit<BackwardRequest, "accumulate"> & { grads: (Tensor | null)[] } => ({
  roots: listOf(roots ?? []),
  grads: listOf(grads ?? []),
  retainGraph: options.retain_graph ?? options.create_graph ?? false,
  createGraph: options.create_graph ?? false,
});

export interface BackwardOptions extends GraphOptions {
  grad_tensors?: Gradients;
  /** Only these tensors get a gradient. */
  inputs?: Tensors;
}

/** Adds the gradients of `tensors` to the `grad` of every leaf that they depend on. */
export function backward(tensors: Tensors, options?: BackwardOptions): void;
export function backward(tensors: Tensors, grad_tensors: Gradients, options?: BackwardOptions): void;
export function backward(
  tensors: Tensors,
  grad_tensors: Gradients,
  retain_graph?: boolean | null,
  create_graph?: boolean,
): void;
export function backward(tensors: Tensors, ...rest: unknown[]): void {
  const args = keywords<BackwardOptions>(
    "backward",
    ["grad_tensors", "retain_graph", "create_graph", "inputs"],
    rest.filter((arg, index) => arg !== undefined || index < rest.length - 1),
  );
  const request = {
    ...requestOf(tensors, args.grad_tensors, args),
    inputs: args.inputs && listOf(args.inputs),
    accumulate: true,
  };
  const { observer } = modes();
  if (observer) observer.callBackward(request.roots, request.grads, () => runBackward(request));
  else if (stepListener.backward) stepListener.backward(request.roots, () => runBackward(request));
  else runBackward(request);
}

export interface GradOptions extends GraphOptions {
  grad_outputs?: Gradients;
  /** Gives null for an input that the outputs do not depend on. */
  allow_unused?: boolean;
  /** Gives zeros for such an input. */
  materialize_grads?: boolean;
  /** Has no effect, as in PyTorch. */
  only_inputs?: boolean;
  /** Each of `grad_outputs` has one more dimension in front, and so has each result. */
  is_grads_batched?: boolean;
}

/** One pass for each row of the gradients. */
function runBatched(request: BackwardRequest): (Tensor | null)[] {
  const counts = request.roots.map((_, at) => request.grads[at]?.shape[0] ?? 0);
  check(
    counts.every((count) => count > 0 && count === counts[0]),
    "grad: with is_grads_batched, each output needs a gradient, and all of those one first size",
  );
  const rows = range(counts[0]).map((row) => {
    const grads = request.grads.map((grad) => grad?.select(0, row));
    return runBackward({ ...request, grads, retainGraph: request.retainGraph || row < counts[0] - 1 });
  });
  const join = (at: number): Tensor => stack(rows.map((row) => row[at] as Tensor));
  return rows[0].map((first, at) => first && withModes({ grad: request.createGraph }, () => join(at)));
}

const stack = operator<(tensors: Tensor[]) => Tensor>("stack");

interface Ends {
  outputs: Tensors;
  inputs: Tensors;
}

/** Returns the gradients of `outputs` with respect to `inputs`, and changes no `grad`. */
export function grad(
  outputs: Tensors,
  inputs: Tensors,
  options: GradOptions & { allow_unused: true },
): (Tensor | null)[];
export function grad(outputs: Tensors, inputs: Tensors, options?: GradOptions): Tensor[];
export function grad(outputs: Tensors, inputs: Tensors, grad_outputs: Gradients, options?: GradOptions): Tensor[];
export function grad(
  outputs: Tensors,
  inputs: Tensors,
  grad_outputs: Gradients,
  retain_graph?: boolean | null,
  create_graph?: boolean,
): Tensor[];
export function grad(options: GradOptions & Ends): Tensor[];
export function grad(outputs: Tensors, options: GradOptions & Pick<Ends, "inputs">): Tensor[];
export function grad(...given: unknown[]): (Tensor | null)[] {
  const passes = ["outputs", "inputs", "grad_outputs", "retain_graph", "create_graph"] as const;
  const results = ["only_inputs", "allow_unused", "is_grads_batched", "materialize_grads"] as const;
  const args = keywords<GradOptions & Ends>("grad", [...passes, ...results], given);
  const [request, targets] = [requestOf(args.outputs, args.grad_outputs, args), listOf(args.inputs ?? [])];
  check(request.roots.length > 0, "grad: outputs must hold at least one tensor");
  check(targets.length > 0, "grad: inputs must hold at least one tensor");
  const run = args.is_grads_batched ? runBatched : runBackward;
  const batch = args.is_grads_batched ? (request.grads[0]?.shape.slice(0, 1) ?? []) : [];
  return run({ ...request, inputs: targets, accumulate: false }).map((result, index) => {
    if (result) return result;
    if (args.materialize_grads) return targets[index].new_zeros([...batch, ...targets[index].shape]);
    if (args.allow_unused) return null;
    throw new StateError(
      `grad: input ${index} was not used to compute the outputs; pass { allow_unused: true } if that is intended`,
    );
  });
}

const gradBlock = <T>(name: string, grad: boolean, body: () => T): T => withBlock(name, { grad }, body);

/** Runs `body` without recording gradients. */
export const no_grad = <T>(body: () => T): T => gradBlock("no_grad", false, body);
export const enable_grad = <T>(body: () => T): T => gradBlock("enable_grad", true, body);

/** The same as `no_grad`. */
export function inference_mode<T>(body: () => T): T;
export function inference_mode<T>(mode: boolean, body: () => T): T;
export function inference_mode<T>(first: boolean | (() => T), body?: () => T): T {
  return gradBlock("inference_mode", first === false && modes().grad, body ?? (first as () => T));
}

/** With a block, for that block; without one, from here on. */
export function set_grad_enabled(mode: boolean): void;
export function set_grad_enabled<T>(mode: boolean, body: () => T): T;
export function set_grad_enabled<T>(mode: boolean, body?: () => T): T | void {
  check(typeof mode === "boolean", "set_grad_enabled: mode must be true or false");
  return body ? gradBlock("set_grad_enabled", mode, body) : setModes({ grad: mode });
}

export const is_grad_enabled = (): boolean => modes().grad;
