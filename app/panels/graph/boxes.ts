/** Turns a graph into what is drawn: a box for each node, each fused kernel or each collapsed module. */
import type { GraphArtifact, KernelArtifact, NodeArtifact, ProgramArtifact } from "../../../engine/protocol/index.ts";
import { append, groupBy, unique } from "../../analysis/collections.ts";
import { VIEWS } from "../../analysis/kernel-names.ts";
import { plural, shortType } from "../../ui/format.ts";

export interface Box {
  readonly key: string;
  readonly kind: "input" | "output" | "node" | "kernel" | "module";
  readonly title: string;
  readonly subtitle: string;
  /** The path of the module that it is in, or that it is. */
  readonly module: string;
  readonly nodes: readonly NodeArtifact[];
  /** The nodes that are listed inside it. */
  readonly rows: readonly NodeArtifact[];
  readonly kernel?: KernelArtifact;
}

export interface Diagram {
  readonly boxes: readonly Box[];
  /** For each box, the indices of those that it reads. */
  readonly inputs: readonly (readonly number[])[];
}

const MAX_ROWS = 8;

export const moduleOf = (program: ProgramArtifact, node: NodeArtifact): string =>
  program.calls[node.calls[0]]?.origin.module ?? "";
export const typeOf = (node: NodeArtifact): string => shortType(node.types.join(", "));
export const isEnd = (node: NodeArtifact): boolean => node.op === "input" || node.op === "output";

function nodeBox(program: ProgramArtifact, node: NodeArtifact): Box {
  const kind = node.op === "input" || node.op === "output" ? node.op : "node";
  return {
    key: `node ${node.id}`,
    kind,
    title: kind === "node" ? node.op : `${node.op} ${node.detail.replace("index=", "")}`,
    subtitle: typeOf(node),
    module: kind === "node" ? moduleOf(program, node) : "",
    nodes: [node],
    rows: [],
  };
}

/** In a fused graph, a node in no kernel is a view or a constant, and edges pass through it. */
function fusedBoxes(program: ProgramArtifact, graph: GraphArtifact): Box[] {
  const members = new Map<number, NodeArtifact[]>();
  for (const node of graph.nodes) if (!isEnd(node)) for (const id of node.kernels ?? []) append(members, id, node);
  const kernels = program.kernels.flatMap((kernel): Box[] => {
    const nodes = members.get(kernel.id);
    if (!nodes) return [];
    const module = nodes.map((node) => moduleOf(program, node)).findLast(Boolean) ?? "";
    const work = nodes.some(({ op }) => !VIEWS.has(op)) ? nodes.filter(({ op }) => !VIEWS.has(op)) : nodes;
    const rest = work.length > MAX_ROWS ? `and ${work.length - MAX_ROWS + 1} more` : "";
    const rows = rest ? work.slice(0, MAX_ROWS - 1) : work;
    return [
      { key: `kernel ${kernel.id}`, kind: "kernel", title: kernel.name, subtitle: rest, module, nodes, rows, kernel },
    ];
  });
  return [...graph.nodes.filter(isEnd).map((node) => nodeBox(program, node)), ...kernels];
}

function connect(graph: GraphArtifact, boxes: readonly Box[]): number[][] {
  const owner = new Map<number, number>();
  for (const [index, box] of boxes.entries()) for (const { id } of box.nodes) if (!owner.has(id)) owner.set(id, index);
  const sources = new Map<number, number[]>();
  for (const { id, inputs } of graph.nodes) {
    const box = owner.get(id);
    sources.set(id, box === undefined ? unique(inputs.flatMap((input) => sources.get(input) ?? [])) : [box]);
  }
  return boxes.map(({ nodes }, index) => {
    const own = new Set(nodes.map(({ id }) => id));
    const read = nodes.flatMap(({ inputs }) => inputs.filter((input) => !own.has(input)));
    return unique(read.flatMap((input) => sources.get(input) ?? [])).filter((source) => source !== index);
  });
}

/** `a.b.c` gives `a`, `a.b` and `a.b.c`. */
export const ancestorsOf = (module: string): string[] =>
  module ? module.split(".").map((_, depth, parts) => parts.slice(0, depth + 1).join(".")) : [];

function collapse(graph: GraphArtifact, boxes: readonly Box[], isCollapsed: (module: string) => boolean): Box[] {
  const homes = boxes.map((box) => ancestorsOf(box.module).find(isCollapsed));
  // An input that only one collapsed module reads, such as its weight, goes inside it.
  const readers = new Map<number, (string | undefined)[]>();
  connect(graph, boxes).forEach((inputs, index) => {
    if (boxes[index].kind !== "output") for (const input of inputs) append(readers, input, homes[index]);
  });
  const homeOf = (index: number): string | undefined => {
    const places = boxes[index].kind === "input" ? unique(readers.get(index) ?? []) : [homes[index]];
    return places.length === 1 ? places[0] : undefined;
  };
  // A whole step has both passes in one graph. As one box, a module would come both before and after the loss.
  const hasPhases = unique(boxes.flatMap(({ kernel }) => kernel?.phase ?? [])).length > 1;
  const titleOf = (index: number): string | number => {
    const home = homeOf(index);
    return home === undefined
      ? index
      : hasPhases && boxes[index].kernel?.phase === "backward"
        ? `${home}, backward`
        : home;
  };
  return [...groupBy(boxes.keys(), titleOf)].map(([title, members]) => {
    if (typeof title === "number") return boxes[title];
    const module = homeOf(members[0]) as string;
    const inner = members.map((index) => boxes[index]);
    const nodes = unique(inner.flatMap((box) => box.nodes));
    const kernels = inner.filter((box) => box.kernel).length;
    const subtitle = kernels > 0 ? plural(kernels, "kernel") : plural(nodes.length, "node");
    return { key: `module ${title}`, kind: "module", title, subtitle, module, nodes, rows: [] };
  });
}

export function buildDiagram(
  program: ProgramArtifact,
  graph: GraphArtifact,
  isCollapsed: (module: string) => boolean,
  withEnds: boolean,
  isBrief: (module: string) => boolean = () => false,
): Diagram {
  const fused = graph.nodes.some((node) => node.kernels?.length);
  const units = fused ? fusedBoxes(program, graph) : graph.nodes.map((node) => nodeBox(program, node));
  const shown = withEnds ? units : units.filter(({ kind }) => kind !== "input" && kind !== "output");
  const boxes = collapse(graph, shown, isCollapsed).map((box) =>
    box.kernel && isBrief(box.module)
      ? { ...box, rows: [], subtitle: box.module || plural(box.nodes.length, "node") }
      : box,
  );
  return { boxes, inputs: connect(graph, boxes) };
}

export const isAtDepth = (module: string, depth: number): boolean => depth > 0 && module.split(".").length >= depth;

/** About two screens of boxes. */
const OVERVIEW_BOXES = 24;
const OVERVIEW_MODULES = 16;

/** The depth at which a graph opens: 0 for a small one, and else the deepest that still gives an overview of modules. */
export function overviewDepth(program: ProgramArtifact, graph: GraphArtifact): number {
  const { boxes } = buildDiagram(program, graph, () => false, false);
  if (boxes.length <= OVERVIEW_BOXES) return 0;
  const forward = boxes.filter(
    ({ module, kernel }) => module && (graph.phase === "backward" || kernel?.phase !== "backward"),
  );
  const isOverview = (depth: number): boolean => {
    const shown = unique(
      forward.map((box) => ancestorsOf(box.module).find((module) => isAtDepth(module, depth)) ?? box),
    );
    return (
      shown.length <= OVERVIEW_MODULES && shown.filter((item) => typeof item === "string").length >= shown.length / 2
    );
  };
  const deepest = boxes.reduce((most, { module }) => Math.max(most, ancestorsOf(module).length), 0);
  let depth = Math.min(1, deepest);
  while (depth < deepest && isOverview(depth + 1)) depth++;
  return depth;
}
