import type { DType } from "../core/dtype.ts";
import { invariant } from "../core/errors.ts";
import type { Size } from "../core/size.ts";

/** The graph IR: a functional program over whole tensors, with no strides and no mutation. */
export interface TensorType {
  readonly dtype: DType;
  readonly sizes: readonly Size[];
}

export interface GraphValue extends TensorType {
  /** Unique within its graph. */
  readonly id: number;
}

export interface GraphNode<V extends GraphValue = GraphValue, A = unknown> {
  /** Its position in the graph. */
  readonly id: number;
  /** The name of a primitive. */
  readonly op: string;
  readonly inputs: readonly V[];
  readonly attrs: A;
  readonly outputs: readonly V[];
  /** The operator calls that it came from. A backward node has those of its forward node. */
  origins: readonly number[];
}

export interface GraphOf<V extends GraphValue = GraphValue> {
  /** Results of `input` nodes. */
  readonly inputs: readonly V[];
  /** In an order that can run. */
  readonly nodes: readonly GraphNode<V>[];
  readonly outputs: readonly V[];
}

export const printType = ({ dtype, sizes }: TensorType): string => `${dtype}[${sizes.join(", ")}]`;

function printAttribute(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(printAttribute).join(", ")}]`;
  if (Object.is(value, -0)) return "-0";
  const isRecord = typeof value === "object" && value !== null && value.toString === Object.prototype.toString;
  return isRecord ? `{${printAttributes(value)}}` : String(value);
}

/** Equal attributes print alike and unequal ones do not, so this also serves as a key. */
export function printAttributes(attrs: unknown): string {
  return Object.entries(attrs ?? {})
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name}=${printAttribute(value)}`)
    .join(", ");
}

export function printGraph(graph: GraphOf): string {
  const name = (value: GraphValue): string => `%${value.id}`;
  const typed = (value: GraphValue): string => `${name(value)}: ${printType(value)}`;
  const lines = graph.nodes
    .filter((node) => node.op !== "input")
    .map(({ op, inputs, attrs, outputs }) => {
      const args = [...inputs.map(name), printAttributes(attrs)].filter((text) => text !== "");
      return `  ${outputs.map(typed).join(", ")} = ${op}(${args.join(", ")})`;
    });
  const head = `graph(${graph.inputs.map(typed).join(", ")}):`;
  return [head, ...lines, `  return ${graph.outputs.map(name).join(", ")}`].join("\n");
}

export function verifyGraph(graph: GraphOf): void {
  const defined = new Set<GraphValue>();
  graph.nodes.forEach((node, position) => {
    invariant(node.id === position, `node ${node.id} stands at position ${position}`);
    for (const input of node.inputs) invariant(defined.has(input), `${node.op} reads %${input.id} before it exists`);
    for (const output of node.outputs) defined.add(output);
  });
  for (const end of [...graph.inputs, ...graph.outputs]) invariant(defined.has(end), `%${end.id} is not in the graph`);
}
