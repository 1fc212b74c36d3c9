/** `autograd.Function` under the transforms. Its own `backward` is always the derivative. */
import { isFloat } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { listOf } from "../../core/tree.ts";
import { applyCustomRules, type Randomness, type Rules, tracedState } from "../../host/index.ts";
import { drive } from "../tensor/calls.ts";
import { isTensor, Tensor } from "../tensor/index.ts";
import {
  applyPlainFunction,
  type Callable,
  callBackward,
  FunctionCtx,
  type FunctionDefinition,
} from "./custom-function.ts";

type Grads = readonly (Tensor | null)[];
type Batch = { size: number; randomness: Randomness };

/** Connects the rules to ordinary autograd. */
function definitionOf(rules: Rules): FunctionDefinition {
  return {
    name: rules.name,
    forward: (ctx: FunctionCtx, ...inputs: Tensor[]): Tensor[] => {
      const outputs = drive(rules.forward(inputs));
      if (outputs.some(tracedState)) {
        throw new StateError(
          `${rules.name}.forward used a tensor of a torch.func transform that it was not given: pass it to apply`,
        );
      }
      ctx.save_for_backward(...inputs, ...outputs);
      ctx.mark_non_differentiable(...outputs.filter((_, index) => !rules.varying[index]));
      ctx.set_materialize_grads(false);
      return outputs;
    },
    backward: (ctx: FunctionCtx, ...grads: (Tensor | null)[]): Grads =>
      drive(rules.backward(ctx.saved_tensors, grads, ctx.needs_input_grad)),
  };
}

/** The list with its tensors replaced, in order. With `other`, all else is replaced by that. */
function refill(list: readonly unknown[], tensors: readonly unknown[], other?: null | false): unknown[] {
  let next = 0;
  return list.map((entry) => (entry instanceof Tensor ? tensors[next++] : other === undefined ? entry : other));
}

/** One call of a user's Function. What `forward` saves beyond its inputs and results travels as extra outputs. */
class UserCall {
  readonly name: string;
  readonly varying: boolean[] = [];
  private returned: unknown;
  /** Without `setup_context`: the context that `forward` filled, and the values that its tensors are. */
  private filled?: { readonly ctx: FunctionCtx; readonly values: readonly Tensor[] };

  constructor(
    private readonly definition: FunctionDefinition,
    private readonly args: readonly unknown[],
  ) {
    this.name = definition.name;
  }

  /** What `apply` returns, given the outputs. */
  result(outputs: readonly Tensor[]): unknown {
    const results = refill(listOf(this.returned), outputs);
    return Array.isArray(this.returned) ? results : results[0];
  }

  private finish(inputs: readonly Tensor[], returned: unknown, filled?: FunctionCtx): Tensor[] {
    this.returned = returned;
    const results = listOf(returned).filter(isTensor);
    const wanted = inputs.map(() => true);
    const ctx = filled ?? this.context([...inputs, ...results], wanted);
    check(
      ctx.marks.dirty.length === 0,
      () => `${this.name} overwrites an input, which a torch.func transform cannot follow`,
    );
    const kept = filled ? [...ctx.marks.toSave, ...(ctx.marks.forForward ?? []), ...Object.values(ctx)] : [];
    const extras = [...new Set(kept.filter(isTensor))].filter(
      (tensor) => !inputs.includes(tensor) && !results.includes(tensor),
    );
    if (filled) this.filled = { ctx, values: [...inputs, ...results, ...extras] };
    this.varying.push(
      ...results.map((result) => isFloat(result.dtype) && !ctx.marks.constant.includes(result)),
      ...extras.map(() => false),
    );
    return [...results, ...extras];
  }

  forward(inputs: readonly Tensor[]): Tensor[] {
    const { definition } = this;
    const args = refill(this.args, inputs);
    if (definition.setup_context) return this.finish(inputs, (definition.forward as Callable)(...args));
    const ctx = new FunctionCtx(args.map((arg) => arg instanceof Tensor && isFloat(arg.dtype)));
    return this.finish(inputs, (definition.forward as Callable)(ctx, ...args), ctx);
  }

  vmap(inputs: readonly Tensor[], mapped: readonly boolean[], { size, randomness }: Batch): Tensor[] {
    const dims = mapped.map((has) => (has ? 0 : null));
    const info = { batch_size: size, randomness };
    const pair = (this.definition.vmap as Callable)(info, refill(this.args, dims, null), ...refill(this.args, inputs));
    check(Array.isArray(pair) && pair.length === 2, () => `${this.name}.vmap must return [output, out_dims]`);
    const moved = listOf(pair[0]).map((output, index) => {
      const dim = (Array.isArray(pair[1]) ? pair[1][index] : pair[1]) as number | null;
      if (!(output instanceof Tensor)) return output;
      return dim === null ? output.expand([size, ...output.shape]) : output.movedim(dim, 0);
    });
    return this.finish(inputs, Array.isArray(pair[0]) ? moved : moved[0]);
  }

  /** The context as the level that has these values would have filled it. */
  private context(values: readonly Tensor[], wanted: readonly boolean[]): FunctionCtx {
    const needs = refill(this.args, wanted, false) as boolean[];
    const ctx = new FunctionCtx(needs);
    if (!this.filled) {
      const result = this.result(values.slice(wanted.length));
      (this.definition.setup_context as Callable)(ctx, refill(this.args, values), result);
      return ctx;
    }
    const { ctx: original, values: old } = this.filled;
    const renew = <T>(value: T): T => (value instanceof Tensor ? (values[old.indexOf(value)] as T) : value);
    const fields = Object.fromEntries(Object.entries(original).map(([name, value]) => [name, renew(value)]));
    const { marks } = original;
    const saved = { toSave: marks.toSave.map(renew), forForward: marks.forForward?.map(renew) };
    return Object.assign(ctx, fields, { needs_input_grad: needs, marks: { ...marks, ...saved } });
  }

  private orZeros(ctx: FunctionCtx, given: Grads, like: readonly Tensor[]): Grads {
    return given.map(
      (value, index) => value ?? (ctx.marks.materialize ? like[index].new_zeros(like[index].shape) : null),
    );
  }

  backward(values: readonly Tensor[], grads: Grads, wanted: readonly boolean[]): Grads {
    const { definition, args } = this;
    const ctx = this.context(values, wanted);
    const given = refill(listOf(this.returned), this.orZeros(ctx, grads, values.slice(wanted.length)), null);
    const own = callBackward(definition, ctx, given, args.length).filter((_, index) => args[index] instanceof Tensor);
    return own.map((grad, index) =>
      grad && wanted[index] ? grad.sum_to_size(values[index].shape).type(values[index].dtype) : null,
    );
  }

  jvp(values: readonly Tensor[], tangents: Grads): Grads {
    const ctx = this.context(values, tangents.map(Boolean));
    ctx.marks.toSave = ctx.marks.forForward ?? ctx.marks.toSave;
    const given = refill(this.args, this.orZeros(ctx, tangents, values), null);
    const results = listOf((this.definition.jvp as Callable)(ctx, ...given)) as Grads;
    const own = results.filter((_, index) => listOf(this.returned)[index] instanceof Tensor);
    return this.varying.map((varies, index) => (varies ? (own[index] ?? null) : null));
  }
}

export function applyTracedFunction(definition: FunctionDefinition, args: readonly unknown[]): unknown {
  const call = new UserCall(definition, args);
  const rules = {
    name: call.name,
    varying: call.varying,
    forward: call.forward.bind(call),
    backward: call.backward.bind(call),
    jvp: definition.jvp && call.jvp.bind(call),
    batchedForward: definition.vmap && definition.setup_context && call.vmap.bind(call),
    applyPlain: (own: Rules, inputs: Tensor[]) => applyPlainFunction(definitionOf(own), inputs),
  };
  return call.result(drive(applyCustomRules(rules, args.filter(isTensor))));
}
