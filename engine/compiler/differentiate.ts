/** Reverse-mode differentiation of a graph. */
import { isFloat } from "../core/dtype.ts";
import {
  expandPrimitive,
  fullLike,
  type Graph,
  graphInput,
  isNodeOf,
  type Node,
  primitiveNamed,
  setOrigins,
  trace,
  type Value,
} from "../ops/prims/index.ts";
import { keepingOrigins, replay, rewrite } from "./rewrite.ts";

/** The values whose gradient reaches one of the inputs that `wanted` marks. */
export function activeValues(graph: Graph, wanted: readonly boolean[]): Set<Value> {
  return valuesReachedFrom(
    graph,
    graph.inputs.filter((input, index) => wanted[index] && isFloat(input.dtype)),
  );
}

/** The values whose gradient reaches one of `sources`. */
export function valuesReachedFrom(graph: Graph, sources: readonly Value[]): Set<Value> {
  const active = new Set(sources);
  for (const node of graph.nodes) {
    const { vjp, fallback } = primitiveNamed(node.op);
    if (!(vjp ?? fallback) || !node.inputs.some((input) => active.has(input))) continue;
    for (const output of node.outputs) if (isFloat(output.dtype)) active.add(output);
  }
  return active;
}

const isZeros = (value: Value): boolean =>
  isNodeOf(value.node, expandPrimitive) ? isZeros(value.node.inputs[0]) : value.known === 0;

function withFallbacks(graph: Graph, wanted: readonly boolean[]): Graph {
  const active = activeValues(graph, wanted);
  const lacksRule = (node: Node): boolean =>
    !primitiveNamed(node.op).vjp && node.op !== "input" && node.outputs.some((output) => active.has(output));
  if (!graph.nodes.some(lacksRule)) return graph;
  return rewrite(graph, (node, inputs) =>
    lacksRule(node) ? primitiveNamed(node.op).fallback?.(inputs, node.attrs) : undefined,
  );
}

export interface Pullback {
  readonly outputs: readonly Value[];
  /** Takes a gradient or null for each output, and gives the same for each input. */
  backward(cotangents: readonly (Value | null)[]): (Value | null)[];
}

/** Calls `graph` inside the active trace, and returns the function that adds its gradient to that trace. */
export function pullback(
  source: Graph,
  inputs: readonly Value[],
  wanted: readonly boolean[],
  ownOrigins = false,
): Pullback {
  const graph = withFallbacks(source, wanted);
  const active = activeValues(graph, wanted);
  const mapping = new Map(graph.inputs.map((input, index) => [input, inputs[index]]));
  const outputs = replay(graph, mapping, graph.outputs, ownOrigins ? keepingOrigins() : undefined);
  const mapped = (value: Value): Value => mapping.get(value) as Value;

  const backward: Pullback["backward"] = (cotangents) => {
    const gradients = new Map<Value, Value>();
    const accumulate = (value: Value, gradient: Value | null | undefined): void => {
      if (!gradient || !active.has(value)) return;
      const earlier = gradients.get(value);
      if (earlier && isZeros(gradient)) return;
      const fitted = isZeros(gradient) ? fullLike(value, 0) : gradient.sumTo(value.sizes).to(value.dtype);
      gradients.set(value, earlier && !isZeros(earlier) ? earlier.add(fitted) : fitted);
    };
    graph.outputs.forEach((output, index) => accumulate(output, cotangents[index]));
    for (const node of graph.nodes.toReversed()) {
      const { vjp } = primitiveNamed(node.op);
      const grads = node.outputs.map((output) => gradients.get(output) ?? null);
      if (!vjp || grads.every((grad) => grad === null)) continue;
      if (ownOrigins) setOrigins(node.origins);
      const results = node.outputs.map(mapped);
      const contributions = vjp({
        inputs: node.inputs.map(mapped),
        attrs: node.attrs,
        outputs: results,
        grads,
        output: results[0],
        grad: grads[0] ?? fullLike(results[0], 0),
        needs: node.inputs.map((input) => active.has(input)),
      });
      node.inputs.forEach((input, index) => accumulate(input, contributions[index]));
    }
    return graph.inputs.map((input) => gradients.get(input) ?? null);
  };
  return { outputs, backward };
}

export interface Joint {
  /** (inputs…, cotangents…) to (outputs…, gradients…). */
  readonly graph: Graph;
  /** The outputs that take a cotangent, and the inputs that get a gradient. */
  readonly seeded: readonly number[];
  readonly reached: readonly number[];
}

/** The forward and the backward pass in one graph. */
export function differentiate(graph: Graph, wanted: readonly boolean[], seeded: readonly number[]): Joint {
  let reached: number[] = [];
  const joint = trace(() => {
    const inputs = graph.inputs.map(graphInput);
    const cotangents = new Map(seeded.map((index) => [index, graphInput(graph.outputs[index])]));
    const { outputs, backward } = pullback(graph, inputs, wanted, true);
    const gradients = backward(outputs.map((_, index) => cotangents.get(index) ?? null));
    reached = gradients.flatMap((gradient, index) => (gradient ? [index] : []));
    return [...outputs, ...gradients.filter((gradient) => gradient !== null)];
  });
  return { graph: joint, seeded, reached };
}

/**
 * A backward graph for the case that only some of its cotangents, which are its last inputs, arrive. It is linear
 * in them, so all that depends on missing ones alone is zero. `kept` lists the outputs that remain of those asked for.
 */
export function withoutCotangents(
  graph: Graph,
  arrived: readonly boolean[],
  isAsked: readonly boolean[],
): { graph: Graph; kept: number[] } {
  const first = graph.inputs.length - arrived.length;
  const [MISSING, ARRIVED] = [1, 2];
  const sources = new Map(arrived.map((has, index) => [graph.inputs[first + index], has ? ARRIVED : MISSING]));
  for (const { inputs, outputs } of graph.nodes) {
    const union = inputs.reduce((bits, input) => bits | (sources.get(input) ?? 0), 0);
    if (union) for (const output of outputs) sources.set(output, union);
  }
  const isZero = (value: Value): boolean => sources.get(value) === MISSING;
  const kept = graph.outputs.flatMap((output, index) => (isZero(output) || !isAsked[index] ? [] : [index]));
  const pruned = trace(() => {
    const mapping = new Map(graph.inputs.filter((input) => !isZero(input)).map((input) => [input, graphInput(input)]));
    for (const value of sources.keys()) if (isZero(value)) mapping.set(value, fullLike(value, 0));
    const dropZeroTerm = keepingOrigins((node, inputs) => {
      const zero = node.op === "add" ? node.inputs.findIndex(isZero) : -1;
      return zero < 0 ? undefined : [inputs[1 - zero].expand(node.outputs[0].sizes)];
    });
    return replay(
      graph,
      mapping,
      kept.map((index) => graph.outputs[index]),
      dropZeroTerm,
    );
  });
  return { graph: rewrite(pruned), kept };
}
