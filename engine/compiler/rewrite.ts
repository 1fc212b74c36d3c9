/** The tools that every graph pass is written with. */
import { evaluate, SymbolicSize } from "../core/size.ts";
import { mapLeaves } from "../core/tree.ts";
import {
  addNode,
  type Graph,
  graphInput,
  type Node,
  primitiveNamed,
  setOrigins,
  trace,
  type Value,
} from "../ops/prims/index.ts";

/** Gives the values that replace a node's results, or undefined to copy the node. `mapped` gives what an earlier value became. */
export type Visitor = (
  node: Node,
  inputs: readonly Value[],
  mapped: (earlier: Value) => Value,
) => readonly Value[] | undefined;

export const copyNode = (node: Node, inputs: readonly Value[]): Value[] =>
  addNode(node.op, inputs, node.attrs, node.outputs);

/** The nodes that `outputs` depend on, in order, without looking behind `boundary`. */
export function ancestors(graph: Graph, outputs: Iterable<Value>, boundary?: { has(value: Value): boolean }): Node[] {
  const needed = new Uint8Array(graph.nodes.length);
  const need = (value: Value): void => {
    if (!boundary?.has(value)) needed[value.node.id] = 1;
  };
  for (const output of outputs) need(output);
  for (let id = graph.nodes.length - 1; id >= 0; id--) if (needed[id]) graph.nodes[id].inputs.forEach(need);
  return graph.nodes.filter((node) => needed[node.id]);
}

/** Adds to the active trace what `outputs` need, starting from the values that `mapping` already holds. */
export function replay(graph: Graph, mapping: Map<Value, Value>, outputs: readonly Value[], visit?: Visitor): Value[] {
  const mapped = (value: Value): Value => mapping.get(value) as Value;
  for (const node of ancestors(graph, outputs, mapping)) {
    const inputs = node.inputs.map(mapped);
    const results = visit?.(node, inputs, mapped) ?? copyNode(node, inputs);
    node.outputs.forEach((output, index) => mapping.has(output) || mapping.set(output, results[index]));
  }
  return outputs.map(mapped);
}

/** Calls `graph` inside the active trace. Its nodes take the caller's origins. */
export const inline = (graph: Graph, inputs: readonly Value[], visit?: Visitor): Value[] =>
  replay(graph, new Map(graph.inputs.map((input, index) => [input, inputs[index]])), graph.outputs, visit);

export const keepingOrigins =
  (visit?: Visitor): Visitor =>
  (node, inputs, mapped) => {
    setOrigins(node.origins);
    return visit?.(node, inputs, mapped);
  };

/** The part of `graph` that computes `outputs` from `inputs`, which may be any of its values. */
export function extract(graph: Graph, inputs: readonly Value[], outputs: readonly Value[], visit?: Visitor): Graph {
  return trace(() => {
    const mapping = new Map(inputs.map((input) => [input, graphInput(input)]));
    return replay(graph, mapping, outputs, keepingOrigins(visit));
  });
}

/** A new graph with the visitor's replacements, and without the nodes that nothing needed. */
export const rewrite = (graph: Graph, visit?: Visitor): Graph => extract(graph, graph.inputs, graph.outputs, visit);

/** Replaces composites with primitives. */
export function decompose(graph: Graph): Graph {
  const visit: Visitor = (node, inputs) => primitiveNamed(node.op).decompose?.(inputs, node.attrs);
  let result = graph;
  // A composite may be made of others.
  while (result.nodes.some((node) => primitiveNamed(node.op).decompose)) result = rewrite(result, visit);
  return result;
}

/** The graph at given values of its symbols. */
export function specialize(graph: Graph, values: readonly number[]): Graph {
  const fix = <T>(tree: T): T =>
    mapLeaves(tree, (leaf) => (leaf instanceof SymbolicSize ? evaluate(leaf, values) : leaf)) as T;
  const typeOf = ({ dtype, sizes }: Value): Pick<Value, "dtype" | "sizes"> => ({ dtype, sizes: fix(sizes) });
  const visit: Visitor = (node, inputs) => addNode(node.op, inputs, fix(node.attrs), node.outputs.map(typeOf));
  return trace(() => inline(graph, graph.inputs.map(typeOf).map(graphInput), keepingOrigins(visit)));
}

/** For each value, the nodes that read it, each once. */
export function usersOf(nodes: readonly Node[]): (value: Value) => readonly Node[] {
  const users = new Map<Value, Node[]>();
  for (const node of nodes) {
    for (const input of node.inputs) {
      const list = users.get(input);
      if (!list) users.set(input, [node]);
      else if (list.at(-1) !== node) list.push(node);
    }
  }
  return (value) => users.get(value) ?? [];
}
