/** Rewrites a graph for one example into the graph for a batch. */
import { ancestors, copyNode } from "../../compiler/rewrite.ts";
import { check } from "../../core/errors.ts";
import type { Size } from "../../core/size.ts";
import type { TensorType } from "../../ir/graph.ts";
import {
  bindAll,
  definePrimitive,
  type Graph,
  graphInput,
  type Node,
  primitiveNamed,
  trace,
  type Value,
} from "../../ops/prims/index.ts";

/** A value, and whether it has the batch as an extra first axis. */
export interface Lane {
  readonly value: Value;
  readonly mapped: boolean;
}

const exampleType = ({ value: { dtype, sizes }, mapped }: Lane): TensorType => ({
  dtype,
  sizes: mapped ? sizes.slice(1) : sizes,
});

const withBatch = ({ value, mapped }: Lane, size: Size): Value =>
  mapped ? value : value.expand([size, ...value.sizes]);

/** Adds to the active trace what `build` computes for one example, for the whole batch. */
function overBatch(lanes: readonly Lane[], build: (examples: Value[]) => readonly Value[]): Lane[] {
  return batchGraph(
    trace(() => build(lanes.map(exampleType).map(graphInput))),
    lanes,
  );
}

const batchSize = (lanes: readonly Lane[]): Size => (lanes.find(({ mapped }) => mapped) as Lane).value.sizes[0];

interface Batched {
  readonly op: string;
  readonly attrs: unknown;
  readonly mapped: readonly boolean[];
}

const lanesOf = (inputs: readonly Value[], { mapped }: Batched): Lane[] =>
  inputs.map((value, index) => ({ value, mapped: mapped[index] }));

/** A composite for a whole batch. It stays whole until it has been differentiated, and so keeps its own derivative. */
const batchedComposite = definePrimitive<Batched>({
  name: "batched",
  infer: (inputs, batched) => {
    const lanes = lanesOf(inputs, batched);
    const example = trace(() =>
      bindAll(primitiveNamed(batched.op), lanes.map(exampleType).map(graphInput), batched.attrs),
    );
    return example.outputs.map(({ dtype, sizes }) => ({ dtype, sizes: [batchSize(lanes), ...sizes] }));
  },
  decompose: (inputs, batched) => {
    const lanes = lanesOf(inputs, batched);
    const results = overBatch(
      lanes,
      (examples) => primitiveNamed(batched.op).decompose?.(examples, batched.attrs) ?? [],
    );
    return results.map((result) => withBatch(result, batchSize(lanes)));
  },
  vjp: ({ inputs, attrs: batched, outputs, grads, grad, needs }) => {
    const lanes = lanesOf(inputs, batched);
    const incoming = grads.with(0, grad);
    const given = [...outputs, ...incoming.filter((value) => value !== null)].map((value) => ({ value, mapped: true }));
    const reached: number[] = [];
    const gradients = overBatch([...lanes, ...given], (examples) => {
      const [ownInputs, ownOutputs] = [examples.splice(0, inputs.length), examples.splice(0, outputs.length)];
      const ownGrads = incoming.map((value) => value && (examples.shift() as Value));
      const context = { inputs: ownInputs, attrs: batched.attrs, outputs: ownOutputs, grads: ownGrads, needs };
      const results = primitiveNamed(batched.op).vjp?.({
        ...context,
        output: ownOutputs[0],
        grad: ownGrads[0] as Value,
      });
      return (results ?? []).flatMap((result, index) => {
        if (!result || !needs[index]) return [];
        reached.push(index);
        return [result.sumTo(ownInputs[index].sizes)];
      });
    });
    // An input that all examples share gets a batch of gradients, which the caller sums like any broadcast.
    return inputs.map((_, index) =>
      reached.includes(index) ? withBatch(gradients[reached.indexOf(index)], batchSize(lanes)) : null,
    );
  },
});

function batchNode({ op, attrs }: Node, lanes: readonly Lane[]): Lane[] {
  const primitive = primitiveNamed(op);
  const [inputs, mapped] = [lanes.map((lane) => lane.value), lanes.map((lane) => lane.mapped)];
  const rebind = (values: readonly Value[], own: unknown): Value[] => bindAll(primitive, values, own);
  let results = primitive.batch?.({ inputs, mapped, size: batchSize(lanes), attrs, rebind });
  if (!results && primitive.decompose) results = bindAll(batchedComposite, inputs, { op, attrs, mapped });
  if (results) return results.map((value) => ({ value, mapped: true }));
  const { fallback } = primitive;
  check(fallback, () => `vmap: there is no batching rule for ${op}`);
  return overBatch(lanes, (examples) => fallback(examples, attrs));
}

/** Calls `graph` inside the active trace for every example at once. What depends on no batch is computed once. */
export function batchGraph(graph: Graph, inputs: readonly Lane[]): Lane[] {
  const lanes = new Map(graph.inputs.map((input, index) => [input, inputs[index]]));
  const laneOf = (value: Value): Lane => lanes.get(value) as Lane;
  for (const node of ancestors(graph, graph.outputs, lanes)) {
    const given = node.inputs.map(laneOf);
    const results = given.some(({ mapped }) => mapped)
      ? batchNode(node, given)
      : copyNode(
          node,
          given.map(({ value }) => value),
        ).map((value) => ({ value, mapped: false }));
    node.outputs.forEach((output, index) => lanes.set(output, results[index]));
  }
  return graph.outputs.map(laneOf);
}
