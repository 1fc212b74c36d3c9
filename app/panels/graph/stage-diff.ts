import type { GraphArtifact, NodeArtifact } from "../../../engine/protocol/index.ts";
import { groupBy } from "../../analysis/collections.ts";

export interface StageDiff {
  readonly previous: GraphArtifact;
  readonly added: readonly NodeArtifact[];
  readonly removed: readonly NodeArtifact[];
}

/** Passes renumber nodes, so a node is known by its operator, its type and the first call that it came from. */
const signature = ({ op, types, calls }: NodeArtifact): string => `${op} ${types.join()} ${calls[0]}`;

function without(nodes: readonly NodeArtifact[], others: readonly NodeArtifact[]): NodeArtifact[] {
  const unmatched = groupBy(others, signature);
  return nodes.filter((node) => node.op !== "output" && !unmatched.get(signature(node))?.pop());
}

/** What a pass changed. Both halves of a partition are set against the joint graph that they were cut from. */
export function diffStage(graphs: readonly GraphArtifact[], index: number): StageDiff | undefined {
  const graph = graphs[index];
  const earlier = graphs.slice(0, index);
  const before = graph.stage === "partitioned" ? earlier.findLast(({ phase }) => phase === "joint") : earlier.at(-1);
  // A fused graph ends a list of passes, and what follows it starts another.
  const previous = before?.stage === "fused" ? undefined : before;
  return (
    previous && { previous, added: without(graph.nodes, previous.nodes), removed: without(previous.nodes, graph.nodes) }
  );
}

/** Such as "3 add, 1 mul". */
export function countOperators(nodes: readonly NodeArtifact[]): string {
  const groups = [...groupBy(nodes, ({ op }) => op)].sort(([, a], [, b]) => b.length - a.length);
  return groups.map(([op, group]) => `${group.length} ${op}`).join(", ") || "nothing";
}
