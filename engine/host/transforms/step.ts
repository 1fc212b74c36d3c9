/** Operations that are graphs. Each transform of one is another graph, which is built once. */
import { activeValues, pullback } from "../../compiler/differentiate.ts";
import { ancestors, extract, inline, rewrite } from "../../compiler/rewrite.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import { range } from "../../core/layout.ts";
import {
  bind,
  fullLike,
  gather,
  type Graph,
  graphInput,
  isNodeOf,
  primitiveNamed,
  randomPrimitive,
  trace,
  type Value,
} from "../../ops/prims/index.ts";
import { callGraph } from "../dispatch/graph-operator.ts";
import { finish, type Steps } from "../tensor/steps.ts";
import type { Numbers } from "../tensor/tape.ts";
import { batchGraph } from "./batch-graph.ts";
import { interpret, type Operation, type Saved } from "./interpreter.ts";
import type { Optional, Tracer } from "./levels.ts";

/** A derivative of a step. Its inputs are the `needs` among that step's inputs and outputs, and then what is given. */
interface Derivative {
  readonly step: Step;
  readonly needs: readonly number[];
  /** For each result of the derivative, its output, or -1 where it is zero. */
  readonly places: readonly number[];
}

const bits = (mask: readonly boolean[]): string => mask.map(Number).join("");
const present = <T>(values: readonly (T | null)[]): T[] => values.filter((value) => value !== null);

export class Step {
  private readonly derived = new BoundedCache<string, unknown>(32);

  constructor(
    readonly name: string,
    readonly graph: Graph,
    /** Whether its result may share the storage of its input. */
    readonly isView = false,
  ) {}

  private once<T>(key: string, make: () => T): T {
    return memoize(this.derived, key, make) as T;
  }

  batched(mapped: readonly boolean[], size: number): { step: Step; mapped: readonly boolean[] } {
    return this.once(`batch ${bits(mapped)} ${size}`, () => {
      let results: boolean[] = [];
      const graph = trace(() => {
        const lanes = this.graph.inputs.map(({ dtype, sizes }, index) => ({
          value: graphInput({ dtype, sizes: mapped[index] ? [size, ...sizes] : sizes }),
          mapped: mapped[index],
        }));
        const outputs = batchGraph(this.graph, lanes);
        results = outputs.map((lane) => lane.mapped);
        return outputs.map((lane) => lane.value);
      });
      return { step: new Step(`vmap(${this.name})`, graph, this.isView), mapped: results };
    });
  }

  /** Takes one more input, an example's number below `count`, and gives each example random numbers of its own. */
  withExampleNumber(count: number): Step {
    return this.once(`random ${count}`, () => {
      // A template draws its numbers itself, out of reach.
      const plain = rewrite(this.graph, (node, inputs) => primitiveNamed(node.op).fallback?.(inputs, node.attrs));
      const graph = trace(() => {
        const [inputs, example] = [plain.inputs.map(graphInput), graphInput({ dtype: "int32", sizes: [] })];
        return inline(plain, inputs, (node, state) => {
          if (!isNodeOf(node, randomPrimitive)) return undefined;
          const { sizes } = node.attrs;
          return [
            gather(
              bind(randomPrimitive, state, { sizes: [count, ...sizes] }),
              [example, ...range(sizes.length)],
              sizes,
            ),
          ];
        });
      });
      return new Step(this.name, graph);
    });
  }

  varying(wanted: readonly boolean[]): readonly boolean[] {
    return this.once(`varying ${bits(wanted)}`, () => {
      const active = activeValues(this.graph, wanted);
      return this.graph.outputs.map((output) => active.has(output));
    });
  }

  /** Cuts a derivative loose from the forward pass wherever that pass has left an output to start from. */
  private derivative(
    name: string,
    build: (inputs: Value[]) => { outputs: readonly Value[]; results: (Value | null)[] },
  ): Derivative {
    let [known, results]: [Value[], (Value | null)[]] = [[], []];
    const whole = trace(() => {
      const inputs = this.graph.inputs.map(graphInput);
      const built = build(inputs);
      [known, results] = [[...inputs, ...built.outputs], built.results];
      return present(results);
    });
    const read = new Set([
      ...whole.outputs,
      ...ancestors(whole, whole.outputs, new Set(known)).flatMap((node) => node.inputs),
    ]);
    const needs = range(known.length).filter(
      (index) => read.has(known[index]) && known.indexOf(known[index]) === index,
    );
    const given = whole.inputs.slice(this.graph.inputs.length);
    const graph = extract(whole, [...needs.map((index) => known[index]), ...given], whole.outputs);
    let next = 0;
    return {
      step: new Step(`${name}(${this.name})`, graph),
      needs,
      places: results.map((result) => (result ? next++ : -1)),
    };
  }

  reverse(wanted: readonly boolean[], arrived: readonly boolean[]): Derivative {
    return this.once(`reverse ${bits(wanted)} ${bits(arrived)}`, () =>
      this.derivative("vjp", (inputs) => {
        const { outputs, backward } = pullback(this.graph, inputs, wanted);
        return {
          outputs,
          results: backward(outputs.map((output, index) => (arrived[index] ? graphInput(output) : null))),
        };
      }),
    );
  }

  /** The backward pass is linear in the gradients, and forward mode is its transpose: its own backward pass. */
  forward(given: readonly boolean[]): Derivative {
    return this.once(`forward ${bits(given)}`, () =>
      this.derivative("jvp", (inputs) => {
        const varying = this.varying(given);
        const { step, needs, places } = this.reverse(given, varying);
        const outputs = inline(this.graph, inputs);
        const tangents = inputs.map((input, index) => (given[index] ? graphInput(input) : null));
        const zeros = outputs.filter((_, index) => varying[index]).map((output) => fullLike(output, 0));
        const operands = [...needs.map((index) => [...inputs, ...outputs][index]), ...zeros];
        const { backward } = pullback(
          step.graph,
          operands,
          operands.map((_, index) => index >= needs.length),
        );
        const transposed = backward(tangents.filter((_, index) => places[index] >= 0)).slice(needs.length);
        return { outputs, results: varying.map((varies) => (varies ? (transposed.shift() ?? null) : null)) };
      }),
    );
  }
}

/** All that is derived from a step shares its scalar slots. */
function operationOf(step: Step, numbers: Numbers): Operation {
  function* derive({ step: derivative, needs, places }: Derivative, saved: Saved, given: Optional): Steps<Optional> {
    if (derivative.graph.outputs.length === 0) return places.map(() => null);
    const results = yield* interpret(operationOf(derivative, numbers), [...needs.map(saved.at), ...present(given)]);
    return places.map((place) => results[place] ?? null);
  }
  const marks = (values: Optional): boolean[] => values.map((value) => value !== null);
  return {
    name: step.name,
    // eslint-disable-next-line require-yield -- A graph holds no user's function.
    *run(inputs) {
      return callGraph(step.name, step.graph, inputs, numbers, step.isView ? "viewOrCopy" : undefined);
    },
    batch: (mapped, { size }) => {
      const batched = step.batched(mapped, size);
      return { operation: operationOf(batched.step, numbers), isMapped: (output) => batched.mapped[output] };
    },
    varies: (wanted, output) => step.varying(wanted)[output],
    pullback: (saved, grads, wanted) => derive(step.reverse(wanted, marks(grads)), saved, grads),
    pushforward: (saved, tangents) => derive(step.forward(marks(tangents)), saved, tangents),
  };
}

export const runStep = (step: Step, inputs: readonly Tracer[], numbers: Numbers): Tracer[] =>
  finish(interpret(operationOf(step, numbers), inputs));
