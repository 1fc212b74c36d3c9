/** Builds a graph from another, node by node. */
import type { DeviceName } from "../../core/settings.ts";
import { mapLeaves } from "../../core/tree.ts";
import type { TensorType } from "../../ir/graph.ts";
import type { Tensor } from "../tensor/index.ts";
import { type CallNode, type Graph, nameMaker, type Node, NodeValue } from "./graph.ts";

export class GraphRewriter {
  readonly nodes: Node[] = [];
  private readonly replacements = new Map<Node, readonly NodeValue[]>();
  private readonly name: (hint: string) => string;
  private readonly targets: Set<string>;

  constructor(private readonly source: Graph) {
    this.name = nameMaker(source.nodes.map((node) => node.name));
    this.targets = new Set(source.nodes.flatMap((node) => (node.op === "get_attr" ? node.target : [])));
  }

  /** A tree with the new graph's values in place of the old one's. */
  mapped<T>(tree: T): T {
    return mapLeaves(tree, (leaf) =>
      leaf instanceof NodeValue ? (this.replacements.get(leaf.node)?.[leaf.index] ?? leaf) : leaf,
    ) as T;
  }

  /** A call as it would stand in the new graph. */
  moved(node: CallNode): CallNode {
    return { ...node, args: this.mapped(node.args), writes: this.mapped(node.writes) };
  }

  copy(node: Node): void {
    this.replace(node, node.op === "call_function" ? this.moved(node) : node);
  }

  /** Adds `node`, which takes over the uses of `original`. */
  replace(original: Node, node: Node): void {
    this.nodes.push(node);
    const values = node.types.map((_, index) => new NodeValue(node, index));
    this.redirect(original, values);
  }

  redirect(original: Node, values: readonly NodeValue[]): void {
    this.replacements.set(original, values);
  }

  /** Its key is `hint`, with a number if that is taken. */
  addConstant(hint: string, tensor: Tensor): NodeValue {
    let target = hint;
    for (let count = 1; this.targets.has(target); count++) target = `${hint}_${count}`;
    this.targets.add(target);
    const types = [{ dtype: tensor.dtype, sizes: tensor.shape }];
    return this.add({ op: "get_attr", name: this.name(target), target, tensor, types });
  }

  /** Adds a pure call with one result, which has the origin of `neighbour`. */
  addCallBeside(neighbour: CallNode, target: string, args: CallNode["args"], type: TensorType): NodeValue {
    const pure = { returnsList: false, writes: [], aliases: false, random: false, measured: undefined };
    return this.add({ ...neighbour, ...pure, name: this.name(target), target, args, types: [type] });
  }

  finish(): Graph {
    return { nodes: this.nodes, output: this.mapped(this.source.output) };
  }

  private add(node: Node): NodeValue {
    this.nodes.push(node);
    return new NodeValue(node);
  }
}

/** The graph with what `change` makes of each node. */
export function mapNodes(graph: Graph, change: (node: Node) => Node): Graph {
  const rewriter = new GraphRewriter(graph);
  for (const node of graph.nodes)
    rewriter.replace(node, change(node.op === "call_function" ? rewriter.moved(node) : node));
  return rewriter.finish();
}

/** The same graph, with its factories making tensors on `device`. */
export const onDevice = (graph: Graph, device: DeviceName): Graph =>
  mapNodes(graph, (node) =>
    "args" in node && "device" in node.args ? { ...node, args: { ...node.args, device } } : node,
  );
