/** The passes from a graph to a graph, in the order in which they run. */
import type { Phase } from "../core/artifacts.ts";
import type { Graph } from "../ops/prims/index.ts";
import { recognizeAttention } from "./recognize-attention.ts";
import { recognizeHead } from "./recognize-head.ts";
import { decompose } from "./rewrite.ts";
import { simplify } from "./simplify.ts";

/** A graph on its way through the passes, kept for the user to look at. */
export interface GraphStage {
  readonly stage: string;
  readonly phase: Phase | "joint";
  readonly graph: Graph;
}

interface PassOptions {
  readonly mode: "eager" | "compiled";
}

interface Pass {
  readonly stage: string;
  /** "patterns" see a captured graph's composites whole. "lowering" comes after differentiating, and before partitioning. */
  readonly group: "patterns" | "lowering";
  run(graph: Graph, options: PassOptions): Graph;
}

const PASSES: readonly Pass[] = [
  { stage: "attention recognized", group: "patterns", run: (graph) => recognizeAttention(graph) },
  { stage: "head recognized", group: "patterns", run: (graph) => recognizeHead(graph) },
  { stage: "decomposed", group: "lowering", run: (graph) => decompose(graph) },
  { stage: "simplified", group: "lowering", run: (graph, { mode }) => simplify(graph, mode === "compiled") },
];

/** The graph after each pass of a group. A pattern that finds nothing leaves no stage. */
export function runPasses(
  group: Pass["group"],
  graph: Graph,
  phase: GraphStage["phase"],
  options: PassOptions,
): GraphStage[] {
  const stages: GraphStage[] = [];
  for (const { stage, run } of PASSES.filter((pass) => pass.group === group)) {
    const before = stages.at(-1)?.graph ?? graph;
    const after = run(before, options);
    if (after !== before || group === "lowering") stages.push({ stage, phase, graph: after });
  }
  return stages;
}
