/** A user's own forward and backward passes under the transforms. Their `backward` is always the derivative. */
import { range } from "../../core/layout.ts";
import { call } from "../dispatch/dispatcher.ts";
import { enterModes, leaveModes } from "../tensor/modes.ts";
import { callBack, type Steps } from "../tensor/steps.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { tensorOf, tracerOf } from "./cells.ts";
import { interpret, type Operation, type Saved } from "./interpreter.ts";
import type { BatchLevel, Level, Optional } from "./levels.ts";
import { Transform, unbatch } from "./transform.ts";

type Grads = readonly (Tensor | null)[];

/** A function of tensors. Its derivatives get the call's inputs followed by its outputs. */
export interface Rules {
  readonly name: string;
  /** Which outputs have a derivative. Known once `forward` has run. */
  readonly varying: readonly boolean[];
  forward(inputs: readonly Tensor[]): Steps<Tensor[]>;
  backward(values: readonly Tensor[], grads: Grads, wanted: readonly boolean[]): Steps<Grads>;
  jvp?(values: readonly Tensor[], tangents: Grads): Steps<Grads>;
  /** A forward pass for a whole batch, where the user wrote one. */
  batchedForward?(inputs: readonly Tensor[], mapped: readonly boolean[], level: BatchLevel): Steps<Tensor[]>;
}

/** The front end's functions, which take and give what those of `Rules` do. */
export type CustomRules = Pick<Rules, "name" | "varying"> & {
  readonly [Rule in "forward" | "backward" | "jvp" | "batchedForward"]?: unknown;
} & {
  /** Takes `Rules` and plain tensors, and connects the outputs to ordinary autograd. */
  readonly applyPlain: unknown;
};

const tensorsOf = (tracers: Optional): Grads => tracers.map((tracer) => tracer && tensorOf(tracer));
const tracersOf = (tensors: Grads): Optional => tensors.map((tensor) => tensor && tracerOf(tensor));
const valuesOf = (saved: Saved): Tensor[] => range(saved.count).map((index) => tensorOf(saved.at(index)));

function batchRules(rules: Rules, mapped: readonly boolean[], level: BatchLevel): Rules {
  // Outputs, which follow the inputs, always have a batch.
  const examples = <T extends Tensor | null>(tensors: readonly T[], at: Level, all = false): T[] =>
    tensors.map((tensor, index) =>
      tensor && (all || mapped[index] !== false) ? (tensorOf({ level: at, inner: tracerOf(tensor) }) as T) : tensor,
    );
  function* again(derive: (at: Level) => Steps<Grads>): Steps<Grads> {
    const transform = new Transform(level);
    try {
      return (yield* derive(transform.level)).map((result) => result && transform.unbatch(result));
    } finally {
      transform.end();
    }
  }
  const { jvp } = rules;
  return {
    name: rules.name,
    varying: rules.varying,
    *forward(inputs) {
      if (rules.batchedForward) return yield* rules.batchedForward(inputs, mapped, level);
      return (yield* rules.forward(examples(inputs, level))).map((output) => unbatch(output, level));
    },
    *backward(values, grads, wanted) {
      const found = yield* again((at) => rules.backward(examples(values, at), examples(grads, at, true), wanted));
      return found.map((grad, index) => (grad && !mapped[index] ? call("sum", grad, 0) : grad));
    },
    jvp: jvp && ((values, tangents) => again((at) => jvp(examples(values, at), examples(tangents, at)))),
  };
}

/** Without a rule for forward mode, it is the transpose of the backward pass, which is linear in the gradients. */
function* transposeBackward(rules: Rules, values: readonly Tensor[], tangents: Grads): Steps<Grads> {
  const outer = enterModes({ grad: true });
  const transform = new Transform({ name: "jvp", kind: "reverse" });
  let pull: () => Steps<(Tensor | null)[]>;
  try {
    const zeros = (output: Tensor): Tensor => transform.wrap(call("new_zeros", output, output.geometry.sizes));
    const seeds = values.slice(tangents.length).map((output, index) => (rules.varying[index] ? zeros(output) : null));
    const grads = yield* rules.backward(values, seeds, tangents.map(Boolean));
    const reached = range(grads.length).filter((index) => grads[index] && tangents[index]);
    const pullback = transform.pullback(reached.map((index) => grads[index] as Tensor));
    pull = () => pullback(reached.map((index) => tangents[index]));
  } finally {
    transform.end();
    leaveModes(outer);
  }
  const found = yield* pull();
  return rules.varying
    .map((varies) => (varies ? (found.shift() ?? null) : null))
    .map((each) => each && transform.unwrap(each));
}

function operationOf(rules: Rules, applyPlain: unknown): Operation {
  return {
    name: rules.name,
    run: (inputs) => callBack(applyPlain, rules, inputs),
    batch: (mapped, level) => ({
      operation: operationOf(batchRules(rules, mapped, level), applyPlain),
      isMapped: () => true,
    }),
    varies: (_, output) => rules.varying[output],
    *pullback(saved, grads, wanted) {
      return tracersOf(yield* rules.backward(valuesOf(saved), tensorsOf(grads), wanted));
    },
    *pushforward(saved, given) {
      const [values, tangents] = [valuesOf(saved), tensorsOf(given)];
      return tracersOf(yield* rules.jvp ? rules.jvp(values, tangents) : transposeBackward(rules, values, tangents));
    },
  };
}

/** Gives the outputs of a call that has tensors of a transform among its inputs. */
export function* applyCustomRules(custom: CustomRules, inputs: readonly Tensor[]): Steps<Tensor[]> {
  const { name, varying, forward, backward, jvp, batchedForward, applyPlain } = custom;
  const rules: Rules = {
    name,
    varying,
    forward: (...args) => callBack(forward, ...args),
    backward: (...args) => callBack(backward, ...args),
    jvp: jvp ? (...args) => callBack(jvp, ...args) : undefined,
    batchedForward: batchedForward ? (...args) => callBack(batchedForward, ...args) : undefined,
  };
  return (yield* interpret(operationOf(rules, applyPlain), inputs.map(tracerOf))).map(tensorOf);
}
