/** `torch.autograd.Function`: an operator with a backward pass written in tensor code. */
import { isFloat } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { modes, withModes } from "../../core/modes.ts";
import { leavesOf } from "../../core/tree.ts";
import { activeCapture, withoutCapture } from "../../host/dispatch/apply.ts";
import { checkWritable, gradientEdge, rebaseHistory, setHistory } from "../../host/dispatch/history.ts";
import { type Edge, gradientTypeOf, GradNode, SavedTensor } from "../../host/tensor/tape.ts";
import { aliasOf, realize, requiresGrad, Tensor } from "../../host/tensor/tensor.ts";
import { isTraced, transforms } from "../../host/dispatch/transforms.ts";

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
    return (this.unpack?.() ?? this.marks.toSave) as Tensor[];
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

type Callable = (...args: unknown[]) => unknown;

function callBackward(
  definition: FunctionDefinition,
  ctx: FunctionCtx,
  grads: readonly (Tensor | null)[],
  count: number,
): (Tensor | null)[] {
  if (!definition.backward) throw new StateError(`${definition.name} has no static backward method`);
  const returned = (definition.backward as Callable)(ctx, ...grads);
  const results = (Array.isArray(returned) ? returned : [returned]) as (Tensor | null)[];
  if (results.length < count || results.slice(count).some(Boolean)) {
    throw new StateError(
      `${definition.name}Backward returned ${results.length} gradients, but forward took ${count} arguments`,
    );
  }
  return results;
}

/** Records the backward pass into the graph that is being captured, for a function of one fresh result. */
function joinCapture(
  definition: FunctionDefinition,
  ctx: FunctionCtx,
  args: readonly unknown[],
  result: unknown,
): Tensor | undefined {
  const { dirty, constant } = ctx.marks;
  if (!(result instanceof Tensor) || !isFloat(result.dtype) || dirty.length + constant.length > 0) return undefined;
  const places = args.flatMap((_, place) => (ctx.needs_input_grad[place] ? [place] : []));
  const tensors = places.map((place) => args[place] as Tensor);
  // Only the function's own backward pass leads from its result to its arguments.
  const own = result.origin || requiresGrad(result) ? result.detach() : result;
  return activeCapture()?.joinFunction?.(definition, own, tensors, (grad) => {
    ctx.unpack = () => ctx.marks.toSave.map((saved) => (saved === result && !args.includes(saved) ? own : saved));
    const gradients = callBackward(definition, ctx, [grad], args.length);
    return places.map((place, index) => (gradients[place] ? gradients[place].sum_to_size(tensors[index].shape) : null));
  });
}

class FunctionNode extends GradNode {
  saved: ({ readonly tensor: SavedTensor; readonly edge: Edge | null } | null)[] = [];

  constructor(
    private readonly definition: FunctionDefinition,
    private readonly ctx: FunctionCtx,
    next: readonly (Edge | null)[],
    /** Each result of `forward`; only tensors are outputs of the node. */
    private readonly isOutput: readonly boolean[],
    tensors: readonly Tensor[],
  ) {
    super(`${definition.name}Backward`, next, tensors.map(gradientTypeOf));
    ctx.unpack = () => this.saved.map((saved) => saved && saved.tensor.unpack(this, saved.edge));
  }

  backward(grads: readonly (Tensor | null)[]): (Tensor | null)[] {
    const { definition, ctx, next } = this;
    const device = grads.find((grad) => grad !== null) as Tensor;
    let output = 0;
    const filled = this.isOutput.map((isTensor) => {
      if (!isTensor) return null;
      const { shape, dtype } = this.outputs[output];
      return grads[output++] ?? (ctx.marks.materialize ? device.new_zeros([...shape], { dtype }) : null);
    });
    return callBackward(definition, ctx, filled, next.length);
  }

  override release(): void {
    for (const saved of this.saved) saved?.tensor.release();
  }
}

export const withoutBackward = <T>(name: string, args: readonly unknown[], returned: T): T =>
  activeCapture()?.skipBackward?.(name, args, returned) ?? returned;

export function applyFunction(definition: FunctionDefinition, args: readonly unknown[]): unknown {
  if (transforms && args.some((arg) => arg instanceof Tensor && isTraced(arg)))
    return transforms.applyFunction(definition, args);
  const needs = args.map((arg) => modes().grad && arg instanceof Tensor && requiresGrad(arg));
  const ctx = new FunctionCtx(needs);
  const forward = (): unknown =>
    withModes({ grad: false }, () => {
      if (!definition.setup_context) return (definition.forward as Callable)(ctx, ...args);
      const output = (definition.forward as Callable)(...args);
      (definition.setup_context as Callable)(ctx, args, output);
      return output;
    });
  if (!needs.includes(true)) return withoutBackward(definition.name, args, forward());
  if (modes().capture?.ignoresSharding) activeCapture()?.flush(`${definition.name} has a backward pass of its own`);
  for (const arg of args)
    if (arg instanceof Tensor && arg.storage.sharded) realize(arg, `it was passed to ${definition.name}`);

  const returned = forward();
  const results: unknown[] = Array.isArray(returned) ? returned : [returned];
  if (activeCapture()) {
    const joined = joinCapture(definition, ctx, args, returned);
    const skipped = args.filter((_, index) => !needs[index]);
    if (joined) return withoutBackward(definition.name, skipped, joined);
    for (const leaf of leavesOf([args, results, Object.values(ctx)]))
      if (leaf instanceof Tensor) leaf.storage.pending?.keep(leaf.storage);
  }
  const reason = `${definition.name} has several results, writes in place, or has a backward pass that cannot be recorded`;
  return withoutCapture(reason, () => {
    for (const arg of args) if (arg instanceof Tensor) realize(arg, `it was passed to ${definition.name}`);
    const next = args.map((arg, index) => (needs[index] ? gradientEdge(arg as Tensor) : null));
    const { toSave, dirty, constant } = ctx.marks;
    const tensors = results.filter((result) => result instanceof Tensor);
    const node = new FunctionNode(
      definition,
      ctx,
      next,
      results.map((result) => result instanceof Tensor),
      tensors,
    );
    const edges = new Map<Tensor, Edge | null>(
      args.flatMap((arg, index) => (arg instanceof Tensor ? [[arg, next[index]]] : [])),
    );
    let outputs = 0;
    const connected = results.map((result) => {
      if (!(result instanceof Tensor)) return result;
      const edge = { node, output: outputs++ };
      if (constant.includes(result) || !isFloat(result.dtype)) return aliasOf(result);
      if (dirty.includes(result) || !edges.has(result)) edges.set(result, edge);
      // A fresh handle, since the result may be an input, or a view that was made under no_grad.
      const handle = dirty.includes(result) ? result : aliasOf(result);
      if (handle === result) checkWritable(result);
      (handle === result ? rebaseHistory : setHistory)(handle, edge);
      return handle;
    });
    node.saved = toSave.map((tensor) => tensor && { tensor: new SavedTensor(tensor), edge: edges.get(tensor) ?? null });
    ctx.marks.toSave = [];
    return Array.isArray(returned) ? connected : connected[0];
  });
}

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
