/** Lets a backward pass that is written in tensor code join a compiled graph, with no graph break. */
import { functionalize, type SegmentCall } from "../../compiler/functionalize.ts";
import { inline } from "../../compiler/rewrite.ts";
import { memoize } from "../../core/cache.ts";
import { StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import type { Size } from "../../core/size.ts";
import type { OperatorRecord } from "../../ops/define.ts";
import { bind, definePrimitive, isNodeOf, scalarPrimitive, type Value } from "../../ops/prims/index.ts";
import { targetsOf } from "../dispatch/apply.ts";
import { formOf } from "../dispatch/bind.ts";
import { call, callOperator } from "../dispatch/dispatcher.ts";
import type { Application } from "../tensor/call.ts";
import { type Modes, withModes } from "../tensor/modes.ts";
import { blankTensor, release, type Tensor } from "../tensor/tensor.ts";
import { type RecordedCall, Segment } from "./segment.ts";
import { Trace } from "./trace.ts";
import { skeletonOf, TrieNode } from "./trie.ts";
import * as p from "../../ops/parameters.ts";

/** One sequence of calls that a backward pass has made. It serves all sizes. */
interface Rule {
  readonly name: string;
  readonly calls: readonly (SegmentCall & Pick<RecordedCall, "firstInteger">)[];
  /** The tensors that it reads, in the order of the primitive's inputs, and which of them is the incoming gradient. */
  readonly externals: readonly number[];
  readonly grad: number;
  /** Which of them is the result, in a rule that can be differentiated again. Null in any other. */
  readonly own: number | null;
  /** For each argument of the forward pass, its gradient. */
  readonly results: readonly (number | null)[];
}

const rules: Rule[] = [];
const ruleNumbers = new WeakMap<TrieNode, Map<string, number>>();

export const notTwiceDifferentiable = (name: string): StateError =>
  new StateError(`${name} has a backward pass of its own, which cannot be differentiated again`);

/** Its first input. The others are what that depends on, so that a second derivative always reaches it. */
const finalGradientPrimitive = definePrimitive<{ name: string }>({
  name: "final_gradient",
  infer: ([gradient]) => [gradient],
  decompose: ([gradient]) => [gradient],
  vjp: ({ attrs }) => {
    throw notTwiceDifferentiable(attrs.name);
  },
});

/** Its inputs are the result, the arguments, what the rule reads but for the gradient, and the rule's scalars. */
const customBackwardPrimitive = definePrimitive<{ rule: number; integers: readonly Size[] }>({
  name: "custom_backward",
  infer: ([result]) => [result],
  decompose: ([result]) => [result],
  vjp({ inputs, attrs: { rule, integers }, grad, output }) {
    const { name, calls, externals, results, own, grad: gradPosition } = rules[rule];
    const rest = inputs.slice(1 + results.length);
    const sources = externals.map((_, position) => (position === gradPosition ? grad : (rest.shift() as Value)));
    if (own !== null && own >= 0) sources[own] = output;
    const graph = functionalize({
      calls,
      externals: externals.map((id, position) => ({
        id,
        dtype: sources[position].dtype,
        sizes: sources[position].sizes,
      })),
      sizeArguments: calls.map(({ signature, firstInteger }) =>
        integers.slice(firstInteger, firstInteger + skeletonOf(signature).integers.length),
      ),
      results: results.filter((id) => id !== null),
    });
    const computed = inline(graph, sources, (node) => {
      if (!isNodeOf(node, scalarPrimitive)) return undefined;
      const { slot, dtype, weak } = node.attrs;
      return [weak ? rest[slot] : rest[slot].to(dtype)];
    });
    const gradients = results.map((id, position) =>
      id === null
        ? null
        : own !== null
          ? (computed.shift() as Value)
          : bind(finalGradientPrimitive, [computed.shift() as Value, grad, inputs[1 + position]], { name }),
    );
    return inputs.map((_, position) => gradients[position - 1] ?? null);
  },
});

const record: OperatorRecord = {
  name: "custom_backward",
  doc: "Gives its first tensor, with the gradient of a recorded backward pass.",
  only: "internal",
  keepsOrder: true,
  params: { tensors: p.tensors, rule: p.int, integers: p.sizes, scalars: p.operands },
  decompose: ({ tensors, scalars, rule, integers }) =>
    bind(customBackwardPrimitive, [...(tensors as Value[]), ...(scalars as Value[])], {
      rule: rule as number,
      integers: integers as Size[],
    }),
};
const form = formOf(record);

/** Ends a recording that needs real values. */
export class NotRecordable extends StateError {}

const roots = new WeakMap<object, TrieNode>();

/**
 * Records one backward pass: call it with `grad` under `modes`, then `attach`. As with `compile`, the code runs on
 * every call, so it never goes stale.
 */
export class BackwardTrace extends Trace {
  readonly grad: Tensor;
  override readonly modes: Partial<Modes>;

  /** `owner` is the same for all calls of one function. With `isTwiceDifferentiable`, autograd follows the recorded calls. */
  constructor(
    private readonly owner: { readonly name: string },
    private readonly result: Tensor,
    private readonly isTwiceDifferentiable: boolean,
  ) {
    super(
      false,
      memoize(roots, owner, () => new TrieNode()),
    );
    this.modes = { capture: this, grad: isTwiceDifferentiable, settings: {} };
    this.grad = blankTensor(result.storage.device, result.dtype, denseGeometry(result.geometry.sizes));
    this.grad.storage.provider = this;
  }

  protected refuse(): never {
    throw new NotRecordable(
      "a tensor from a backward pass that torch.compile only recorded has no values: wrap the call in torch.compiler.disable",
    );
  }

  /** Tensors of the forward pass that are only recorded stay so. */
  protected override admit(): void {}

  override record(application: Application): boolean {
    if (targetsOf(application).some(({ storage }) => !this.segment?.made.has(storage))) this.refuse();
    return super.record(application);
  }

  /** The result, connected to `args` by the calls that gave their `gradients`. */
  attach(args: readonly Tensor[], gradients: readonly (Tensor | null)[]): Tensor {
    const { grad, result, isTwiceDifferentiable } = this;
    // A copy is never a view or an external, which a graph's result may not be. Compiling removes it.
    const copies = withModes(this.modes, () => gradients.map((each) => each && call("clone", each)));
    const segment = this.segment ?? new Segment(grad.storage.device, this.root);
    const { inputs } = segment;
    const rule: Rule = {
      name: this.owner.name,
      calls: segment.calls,
      externals: segment.externals.map(({ id }) => id),
      grad: inputs.indexOf(grad),
      own: isTwiceDifferentiable ? inputs.indexOf(result) : null,
      results: copies.map((each) => each && segment.tensors.indexOf(each)),
    };
    const numbers = memoize(ruleNumbers, segment.node, () => new Map<string, number>());
    const number = memoize(numbers, `${rule.grad} ${rule.own} ${rule.results.join()}`, () => rules.push(rule) - 1);
    const read = inputs
      .filter((tensor) => tensor !== grad)
      .map((tensor) => (isTwiceDifferentiable ? tensor : call("detach", tensor)));
    const joined = callOperator([form], [[[result, ...args, ...read], number, segment.integers, segment.scalars]]);
    for (const tensor of [...copies, ...(isTwiceDifferentiable ? [] : read)]) if (tensor) release(tensor);
    return joined as Tensor;
  }

  override end(): void {
    this.segment?.close();
  }
}
