/** Lets a backward pass that is written in tensor code join a compiled graph, with no graph break. */
import { type SegmentCall, functionalize } from "../../compiler/functionalize.ts";
import { inline } from "../../compiler/rewrite.ts";
import { memoize } from "../../core/cache.ts";
import { StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { withModes } from "../../core/modes.ts";
import type { Size } from "../../core/size.ts";
import type { OperatorRecord } from "../../ops/define.ts";
import * as p from "../../ops/parameters.ts";
import { type Value, bind, definePrimitive, isNodeOf, scalarPrimitive } from "../../ops/prims/index.ts";
import type { Application, Capture } from "../dispatch/apply.ts";
import { formOf } from "../dispatch/bind.ts";
import { callForms } from "../dispatch/dispatch.ts";
import { type Pending, Storage } from "../tensor/storage.ts";
import { Tensor } from "../tensor/tensor.ts";
import { type RecordedCall, Segment, TrieNode, skeletonOf } from "./segment.ts";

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
  params: { tensors: p.tensors, rule: p.int, integers: p.sizes, scalars: p.operands },
  decompose: ({ tensors, scalars, rule, integers }) =>
    bind(customBackwardPrimitive, [...(tensors as Value[]), ...(scalars as Value[])], {
      rule: rule as number,
      integers: integers as Size[],
    }),
};
const form = formOf(record);

/** Ends a recording that needs real values. */
class NotRecordable extends StateError {}

/** Notes calls and runs none. */
class Recorder implements Capture, Pending {
  constructor(readonly segment: Segment) {}

  record(application: Application): boolean {
    const { signature, outputs } = application;
    const writesOutside = signature.outputs.some(
      ({ kind }, i) => kind === "write" && !this.segment.made.has(outputs[i].storage),
    );
    if (writesOutside || this.segment.conflict(application)) this.flush();
    this.segment.add(application);
    signature.outputs.forEach(({ kind }, i) => kind === "fresh" && (outputs[i].storage.pending = this));
    return true;
  }

  flush(): never {
    throw new NotRecordable(
      "a tensor from a backward pass that torch.compile only recorded has no values: wrap the call in torch.compiler.disable",
    );
  }

  materialize(): never {
    this.flush();
  }

  keep(): void {}
  watch(): void {}
  suspend(): void {}
}

/** Records the backward passes of one operator. As with `compile`, the code runs on every call, so it never goes stale. */
export class BackwardRecorder {
  private readonly root = new TrieNode();

  /** With `isTwiceDifferentiable`, autograd follows the backward pass's own calls. */
  constructor(
    private readonly name: string,
    private readonly isTwiceDifferentiable = false,
  ) {}

  /**
   * `result`, connected to `args` by what `backward` does with its gradient. Undefined if `backward` reads a value or
   * changes a tensor from outside: then it has to run eagerly.
   */
  attach(
    result: Tensor,
    args: readonly Tensor[],
    backward: (grad: Tensor) => readonly (Tensor | null)[],
  ): Tensor | undefined {
    const { device } = result.storage;
    const recorder = new Recorder(new Segment(device, this.root));
    const { segment } = recorder;
    const grad = new Tensor(new Storage(device, result.dtype), denseGeometry(result.shape));
    const { isTwiceDifferentiable } = this;
    grad.storage.pending = recorder;
    try {
      // A copy is never a view or an external, which a graph's result may not be. Compiling removes it.
      const gradients = withModes({ capture: recorder, grad: isTwiceDifferentiable, settings: {} }, () =>
        backward(grad).map((each) => each && each.clone()),
      );
      const externals = segment.externals.map(({ id }) => segment.tensors[id]);
      const rule: Rule = {
        name: this.name,
        calls: segment.calls,
        externals: segment.externals.map(({ id }) => id),
        grad: externals.indexOf(grad),
        own: isTwiceDifferentiable ? externals.indexOf(result) : null,
        results: gradients.map((each) => each && segment.tensors.indexOf(each)),
      };
      const numbers = memoize(ruleNumbers, segment.node, () => new Map<string, number>());
      const number = memoize(numbers, `${rule.grad} ${rule.own} ${rule.results.join()}`, () => rules.push(rule) - 1);
      const read = externals
        .filter((tensor) => tensor !== grad)
        .map((tensor) => (isTwiceDifferentiable ? tensor : tensor.detach()));
      return callForms([form], [[result, ...args, ...read], number, segment.integers, segment.scalars]) as Tensor;
    } catch (error) {
      if (error instanceof NotRecordable) return undefined;
      throw error;
    } finally {
      for (const storage of segment.borrowed.keys()) storage.release();
    }
  }
}
