/** A function with a backward pass that is written in tensor code, in eager mode and under a capture. */
import { type DType, isComplex, isFloat } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { leavesOf, listOf } from "../../core/tree.ts";
import {
  asReal,
  BackwardTrace,
  complexOf,
  complexViewOf,
  FunctionNode,
  modes,
  NotRecordable,
  ofKind,
  pairsOf,
  realize,
  requiresGrad,
  store,
} from "../../host/index.ts";
import { withModes, withoutCapture } from "../tensor/blocks.ts";
import { compositeOf } from "../tensor/composite.ts";
import { isTensor, Tensor } from "../tensor/index.ts";
import { own } from "../tensor/scope.ts";

/** Carries values from `forward` to `backward`. Other values may be kept on it as fields. */
export class FunctionCtx {
  [field: string]: unknown;
  /** @internal */
  readonly marks = {
    toSave: [] as (Tensor | null)[],
    forForward: undefined as (Tensor | null)[] | undefined,
    dirty: [] as Tensor[],
    constant: [] as Tensor[],
    materialize: true,
    node: undefined as FunctionNode | undefined,
    /** For each tensor that the node has saved, whether it stands for a complex one. */
    arePairs: [] as boolean[],
  };
  /** @internal */
  unpack: (() => (Tensor | null)[]) | undefined;

  constructor(readonly needs_input_grad: readonly boolean[]) {}

  save_for_backward(...tensors: (Tensor | null)[]): void {
    check(
      tensors.every((tensor) => tensor === null || tensor instanceof Tensor),
      "save_for_backward takes tensors: keep other values as fields of ctx",
    );
    this.marks.toSave = tensors;
  }

  /** Chooses the `saved_tensors` of `jvp`. */
  save_for_forward(...tensors: (Tensor | null)[]): void {
    this.marks.forForward = tensors;
  }

  get saved_tensors(): Tensor[] {
    const { node, arePairs, toSave } = this.marks;
    const saved = node?.unpack().map((tensor, at) => (tensor && arePairs[at] ? complexOf(tensor) : tensor));
    return (saved ?? this.unpack?.() ?? toSave) as Tensor[];
  }

  /** Names the inputs that `forward` overwrote. They must be returned. */
  mark_dirty(...tensors: Tensor[]): void {
    this.marks.dirty = tensors;
  }

  mark_non_differentiable(...tensors: Tensor[]): void {
    this.marks.constant = tensors;
  }

  /** By default an output that got no gradient gets zeros; with false, null. */
  set_materialize_grads(value: boolean): void {
    this.marks.materialize = value;
  }
}

/** The static methods of a subclass. With `setup_context`, `forward` gets no `ctx`. */
export interface FunctionDefinition {
  readonly name: string;
  forward(...args: never[]): unknown;
  setup_context?(ctx: FunctionCtx, inputs: never, output: never): void;
  backward?(ctx: FunctionCtx, ...grads: never[]): unknown;
  /** Forward mode. Without it, `torch.func` transposes `backward`. */
  jvp?(ctx: FunctionCtx, ...tangents: never[]): unknown;
  /** `forward` for a batch, giving `[output, out_dims]`. Without it, `vmap` batches the operators in `forward`. */
  vmap?(info: never, in_dims: never, ...args: never[]): unknown;
}

export type Callable = (...args: unknown[]) => unknown;

export function callBackward(
  definition: FunctionDefinition,
  ctx: FunctionCtx,
  grads: readonly unknown[],
  count: number,
): (Tensor | null)[] {
  if (!definition.backward) throw new StateError(`${definition.name} has no static backward method`);
  const results = listOf((definition.backward as Callable)(ctx, ...grads)) as (Tensor | null)[];
  if (results.length < count || results.slice(count).some(Boolean)) {
    throw new StateError(
      `${definition.name}Backward returned ${results.length} gradients, but forward took ${count} arguments`,
    );
  }
  return results;
}

/**
 * `result`, connected to `args` by what `backward` does with its gradient, inside the graph that is being captured.
 * Undefined if `backward` reads a value or changes a tensor from outside: then it has to run eagerly.
 */
export function recordBackward(
  trace: BackwardTrace,
  args: readonly Tensor[],
  backward: (grad: Tensor) => readonly (Tensor | null)[],
): Tensor | undefined {
  try {
    const gradients = withModes(trace.modes, () => backward(trace.grad));
    return trace.attach(args, gradients);
  } catch (error) {
    if (error instanceof NotRecordable) return undefined;
    throw error;
  } finally {
    trace.end();
  }
}

/** Those whose backward pass could not be recorded once, and always runs eagerly since. */
const unrecordable = new WeakSet<FunctionDefinition>();

/** One call of a Function, whose forward pass has run. */
interface Applied {
  readonly definition: FunctionDefinition;
  readonly ctx: FunctionCtx;
  readonly args: readonly unknown[];
}

/** Records the backward pass into the graph that is being captured, for a function of one fresh result. */
function joinCapture({ definition, ctx, args }: Applied, result: unknown): Tensor | undefined {
  const { dirty, constant } = ctx.marks;
  if (!(result instanceof Tensor) || !isFloat(result.dtype) || dirty.length + constant.length > 0) return undefined;
  const { capture } = modes();
  if (args.some(pairsOf) || unrecordable.has(definition) || capture?.shapesOnly || capture instanceof BackwardTrace)
    return undefined;
  const places = args.flatMap((_, place) => (ctx.needs_input_grad[place] ? [place] : []));
  const tensors = places.map((place) => args[place] as Tensor);
  // Only the function's own backward pass leads from its result to its arguments.
  const own = result.origin || requiresGrad(result) ? result.detach() : result;
  let joined: Tensor | undefined;
  try {
    joined = recordBackward(new BackwardTrace(definition, own, true), tensors, (grad) => {
      ctx.unpack = () => ctx.marks.toSave.map((saved) => (saved === result && !args.includes(saved) ? own : saved));
      const gradients = callBackward(definition, ctx, [grad], args.length);
      return places.map((place, index) => gradients[place]?.sum_to_size(tensors[index].shape) ?? null);
    });
  } catch {
    // Eager mode raises it at backward(), which may never be called.
  }
  if (!joined) unrecordable.add(definition);
  return joined;
}

/** Outside `connect`, so that the closure holds none of the call's tensors. `layout` has the dtypes of the results that are tensors. */
function backwardOf(
  definition: FunctionDefinition,
  ctx: FunctionCtx,
  layout: readonly (DType | null)[],
  areComplex: readonly boolean[],
): unknown {
  return (...grads: (Tensor | null)[]): (Tensor | null)[] => {
    const { outputs, next } = ctx.marks.node as FunctionNode;
    const some = grads.find((grad) => grad !== null) as Tensor;
    let output = 0;
    const filled = layout.map((kind) => {
      if (!kind) return null;
      const [{ shape, dtype }, grad] = [outputs[output], grads[output++]];
      const real = grad ? own(grad) : ctx.marks.materialize ? some.new_zeros([...shape], { dtype }) : null;
      return real && isComplex(kind) ? complexViewOf(real) : real;
    });
    return callBackward(definition, ctx, filled, next.length).map((grad, at) => {
      const isMismatched = grad instanceof Tensor && next[at] && grad.is_complex() !== areComplex[at];
      check(
        !isMismatched,
        `gradient ${at} of ${definition.name}Backward must be ${areComplex[at] ? "complex" : "real"}, as its input is`,
      );
      return asReal(grad);
    });
  };
}

const hasPairs = (value: unknown): boolean => pairsOf(value) !== undefined;

function connect({ definition, ctx, args }: Applied, results: readonly unknown[]): unknown[] {
  for (const arg of args) if (arg instanceof Tensor) realize(asReal(arg), `it was passed to ${definition.name}`);
  const { toSave: saved, dirty, constant } = ctx.marks;
  const layout = results.map((result) => (isTensor(result) ? result.dtype : null));
  const [node, connected] = FunctionNode.attach({
    name: definition.name,
    backward: backwardOf(definition, ctx, layout, args.map(hasPairs)),
    inputs: args.map((arg, index) => (ctx.needs_input_grad[index] ? asReal(arg as Tensor) : null)),
    outputs: results.filter(isTensor).map(asReal),
    saved: saved.map(asReal),
    dirty: dirty.map(asReal),
    constant: constant.map(asReal),
  });
  const arePairs = saved.map(hasPairs);
  Object.assign(ctx.marks, { toSave: [], forForward: undefined, dirty: [], constant: [], node, arePairs });
  ctx.unpack = undefined;
  return results.map((result) => {
    const real = result instanceof Tensor ? connected.shift() : undefined;
    return real && real !== asReal(result) ? ofKind(result, real) : result;
  });
}

/** What a function with a backward pass of its own gives, where `args` do not require grad now but may later. */
export const withoutBackward = <T>(name: string, args: readonly unknown[], returned: T): T =>
  modes().capture?.skipBackward?.(name, args, returned) ?? returned;

/** For tensors from outside any transform. */
export function applyPlainFunction(definition: FunctionDefinition, args: readonly unknown[]): unknown {
  const needs = args.map((arg) => modes().grad && arg instanceof Tensor && requiresGrad(asReal(arg)));
  const ctx = new FunctionCtx(needs);
  const forward = (): unknown =>
    withModes({ grad: false }, () => {
      if (!definition.setup_context) return (definition.forward as Callable)(ctx, ...args);
      const output = (definition.forward as Callable)(...args);
      (definition.setup_context as Callable)(ctx, args, output);
      return output;
    });
  if (!needs.includes(true)) return withoutBackward(definition.name, args, forward());
  const { capture } = modes();
  if (capture?.ignoresSharding) capture.flush(`${definition.name} has a backward pass of its own`);
  for (const arg of args)
    if (arg instanceof Tensor && compositeOf(arg)) realize(arg, `it was passed to ${definition.name}`);

  const returned = forward();
  const results = listOf(returned);
  if (capture) {
    const joined = joinCapture({ definition, ctx, args }, returned);
    const skipped = args.filter((_, index) => !needs[index]);
    if (joined) return withoutBackward(definition.name, skipped, joined);
    for (const leaf of leavesOf([args, results, Object.values(ctx)])) if (isTensor(leaf)) store(leaf);
  }
  const reason = `${definition.name} has several results, writes in place, or has a backward pass that cannot be recorded`;
  const connected = withoutCapture(reason, () => connect({ definition, ctx, args }, results));
  return Array.isArray(returned) ? connected : connected[0];
}
