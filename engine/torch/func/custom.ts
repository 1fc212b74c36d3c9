/** `autograd.Function` under the transforms. Its own `backward` is always the derivative. */
import { isFloat } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { withModes } from "../../core/modes.ts";
import { applyFunction, FunctionCtx, type FunctionDefinition } from "../autograd/custom-function.ts";
import { Tensor } from "../../host/tensor/tensor.ts";
import { tensorOf, tracerOf } from "../../host/transforms/cells.ts";
import { interpret, type Operation, type Saved } from "../../host/transforms/interpreter.ts";
import {
  type BatchLevel,
  isAt,
  newLevel,
  type Optional,
  peel,
  type ReverseLevel,
  type Tracer,
  withLevel,
} from "../../host/transforms/levels.ts";
import { walkBack } from "../../host/transforms/tape.ts";

type Grads = readonly (Tensor | null)[];
type Callable = (...args: unknown[]) => unknown;

/** A function in tensor code. Its derivatives get the call's inputs followed by its outputs. */
interface Rules {
  readonly name: string;
  /** Known once `forward` has run. */
  readonly varying: boolean[];
  forward(inputs: readonly Tensor[]): Tensor[];
  backward(values: readonly Tensor[], grads: Grads, wanted: readonly boolean[]): Grads;
  jvp?(values: readonly Tensor[], tangents: Grads): Grads;
  /** A forward pass for a whole batch, where the user wrote one. */
  batchedForward?(inputs: readonly Tensor[], mapped: readonly boolean[], level: BatchLevel): Tensor[];
}

const tensorsOf = (tracers: Optional): Grads => tracers.map((tracer) => tracer && tensorOf(tracer));
const tracersOf = (tensors: Grads): Optional => tensors.map((tensor) => tensor && tracerOf(tensor));
const valuesOf = (saved: Saved): Tensor[] => range(saved.count).map((index) => tensorOf(saved.at(index)));
const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : [value]);

/** The tensor for the whole batch, with the batch first. */
export function unbatch(tensor: Tensor, level: BatchLevel): Tensor {
  const tracer = tracerOf(tensor);
  return isAt(tracer, level) ? tensorOf(tracer.inner) : tensor.expand([level.size, ...tensor.shape]);
}

function batchRules(rules: Rules, mapped: readonly boolean[], level: BatchLevel): Rules {
  // Outputs, which follow the inputs, always have a batch.
  const examples = <T extends Tensor | null>(tensors: readonly T[], at: BatchLevel, all = false): T[] =>
    tensors.map((tensor, index) =>
      tensor && (all || mapped[index] !== false) ? (tensorOf({ level: at, inner: tracerOf(tensor) }) as T) : tensor,
    );
  const again = (body: (at: BatchLevel) => Grads): Grads => {
    const at = { ...level, ...newLevel(level.name) };
    return withLevel(at, () => body(at).map((result) => result && unbatch(result, at)));
  };
  const { jvp } = rules;
  return {
    name: rules.name,
    varying: rules.varying,
    forward: (inputs) =>
      rules.batchedForward?.(inputs, mapped, level) ??
      rules.forward(examples(inputs, level)).map((output) => unbatch(output, level)),
    backward: (values, grads, wanted) =>
      again((at) => rules.backward(examples(values, at), examples(grads, at, true), wanted)).map((grad, index) =>
        mapped[index] ? grad : (grad?.sum(0) ?? null),
      ),
    jvp: jvp && ((values, tangents) => again((at) => jvp(examples(values, at), examples(tangents, at)))),
  };
}

/** Without a rule for forward mode, it is the transpose of the backward pass, which is linear in the gradients. */
function transposeBackward(rules: Rules, values: readonly Tensor[], tangents: Optional): Optional {
  const level: ReverseLevel = { ...newLevel("jvp"), kind: "reverse", tape: [], outerGrad: true };
  const seeds = values
    .slice(tangents.length)
    .map((output, index) => (rules.varying[index] ? { level, inner: tracerOf(output.new_zeros(output.shape)) } : null));
  const wanted = tangents.map((tangent) => tangent !== null);
  const grads = withLevel(level, () =>
    withModes({ grad: true }, () => tracersOf(rules.backward(values, tensorsOf(seeds), wanted))),
  );
  const reached = range(grads.length).filter((index) => grads[index] && wanted[index]);
  const results = walkBack(
    level,
    reached.map((index) => grads[index] as Tracer),
    reached.map((index) => tangents[index]),
    seeds.map((seed) => seed ?? values[0]),
  );
  return results.map((result) => result && peel(result, level));
}

/** Connects the rules to ordinary autograd. */
function definitionOf(rules: Rules): FunctionDefinition {
  return {
    name: rules.name,
    forward: (ctx: FunctionCtx, ...inputs: Tensor[]): Tensor[] => {
      const outputs = rules.forward(inputs);
      if (outputs.some(({ storage }) => storage.traced)) {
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
      rules.backward(ctx.saved_tensors, grads, ctx.needs_input_grad),
  };
}

function operationOf(rules: Rules): Operation {
  return {
    name: rules.name,
    run: (inputs) => applyFunction(definitionOf(rules), inputs) as Tensor[],
    batch: (mapped, level) => ({ operation: operationOf(batchRules(rules, mapped, level)), isMapped: () => true }),
    varies: (_, output) => rules.varying[output],
    pullback: (saved, grads, wanted) => tracersOf(rules.backward(valuesOf(saved), tensorsOf(grads), wanted)),
    pushforward: (saved, tangents) =>
      rules.jvp
        ? tracersOf(rules.jvp(valuesOf(saved), tensorsOf(tangents)))
        : transposeBackward(rules, valuesOf(saved), tangents),
  };
}

/** The list with its tensors replaced, in order. */
function refill(
  list: readonly unknown[],
  tensors: readonly unknown[],
  other: (value: unknown) => unknown = (value) => value,
): unknown[] {
  let next = 0;
  return list.map((entry) => (entry instanceof Tensor ? tensors[next++] : other(entry)));
}

const onlyTensors = (list: readonly unknown[]): Tensor[] => list.filter((entry) => entry instanceof Tensor);

/** One call of a user's Function. What `forward` saves beyond its inputs and results travels as extra outputs. */
class UserCall implements Rules {
  readonly name: string;
  readonly varying: boolean[] = [];
  readonly jvp: Rules["jvp"];
  readonly batchedForward: Rules["batchedForward"];
  private returned: unknown;
  /** Without `setup_context`: the context that `forward` filled, and the values that its tensors are. */
  private filled?: { readonly ctx: FunctionCtx; readonly values: readonly Tensor[] };

  constructor(
    private readonly definition: FunctionDefinition,
    private readonly args: readonly unknown[],
  ) {
    this.name = definition.name;
    if (definition.jvp) this.jvp = (values, tangents) => this.userJvp(values, tangents);
    if (definition.vmap && definition.setup_context) this.batchedForward = (...given) => this.userVmap(...given);
  }

  /** What `apply` returns, given the outputs. */
  result(outputs: readonly Tensor[]): unknown {
    const results = refill(listOf(this.returned), outputs);
    return Array.isArray(this.returned) ? results : results[0];
  }

  private finish(inputs: readonly Tensor[], returned: unknown, filled?: FunctionCtx): Tensor[] {
    this.returned = returned;
    const results = onlyTensors(listOf(returned));
    const ctx =
      filled ??
      this.context(
        [...inputs, ...results],
        inputs.map(() => true),
      );
    check(
      ctx.marks.dirty.length === 0,
      () => `${this.name} overwrites an input, which a torch.func transform cannot follow`,
    );
    const kept = filled
      ? onlyTensors([...ctx.marks.toSave, ...(ctx.marks.forForward ?? []), ...Object.values(ctx)])
      : [];
    const extras = [...new Set(kept)].filter((tensor) => !inputs.includes(tensor) && !results.includes(tensor));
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

  private userVmap(inputs: readonly Tensor[], mapped: readonly boolean[], { size, randomness }: BatchLevel): Tensor[] {
    const dims = refill(
      this.args,
      mapped.map((has) => (has ? 0 : null)),
      () => null,
    );
    const pair = (this.definition.vmap as Callable)(
      { batch_size: size, randomness },
      dims,
      ...refill(this.args, inputs),
    );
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
    const needs = refill(this.args, wanted, () => false) as boolean[];
    const ctx = new FunctionCtx(needs);
    if (!this.filled) {
      (this.definition.setup_context as Callable)(
        ctx,
        refill(this.args, values),
        this.result(values.slice(wanted.length)),
      );
      return ctx;
    }
    const { ctx: original, values: old } = this.filled;
    const renew = <T>(value: T): T => (value instanceof Tensor ? (values[old.indexOf(value)] as T) : value);
    const fields = Object.fromEntries(Object.entries(original).map(([name, value]) => [name, renew(value)]));
    return Object.assign(ctx, fields, {
      needs_input_grad: needs,
      marks: {
        ...original.marks,
        toSave: original.marks.toSave.map(renew),
        forForward: original.marks.forForward?.map(renew),
      },
    });
  }

  private orZeros(ctx: FunctionCtx, given: Grads, like: readonly Tensor[]): Grads {
    return given.map(
      (value, index) => value ?? (ctx.marks.materialize ? like[index].new_zeros(like[index].shape) : null),
    );
  }

  backward(values: readonly Tensor[], grads: Grads, wanted: readonly boolean[]): Grads {
    const { definition, args } = this;
    if (!definition.backward) throw new StateError(`${this.name} has no static backward method`);
    const ctx = this.context(values, wanted);
    const given = refill(listOf(this.returned), this.orZeros(ctx, grads, values.slice(wanted.length)), () => null);
    const results = listOf((definition.backward as Callable)(ctx, ...given)) as Grads;
    if (results.length < args.length) {
      throw new StateError(
        `${this.name}Backward returned ${results.length} gradients, but forward took ${args.length} arguments`,
      );
    }
    const own = results.filter((_, index) => args[index] instanceof Tensor);
    return own.map((grad, index) =>
      grad && wanted[index] ? grad.sum_to_size(values[index].shape).type(values[index].dtype) : null,
    );
  }

  private userJvp(values: readonly Tensor[], tangents: Grads): Grads {
    const ctx = this.context(
      values,
      tangents.map((tangent) => tangent !== null),
    );
    ctx.marks.toSave = ctx.marks.forForward ?? ctx.marks.toSave;
    const given = refill(this.args, this.orZeros(ctx, tangents, values), () => null);
    const results = listOf((this.definition.jvp as Callable)(ctx, ...given)) as Grads;
    const own = results.filter((_, index) => listOf(this.returned)[index] instanceof Tensor);
    return this.varying.map((varies, index) => (varies ? (own[index] ?? null) : null));
  }
}

export function applyTracedFunction(definition: FunctionDefinition, args: readonly unknown[]): unknown {
  const call = new UserCall(definition, args);
  return call.result(interpret(operationOf(call), onlyTensors(args).map(tracerOf)).map(tensorOf));
}
