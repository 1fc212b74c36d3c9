import { type ReactNode, useCallback, useMemo, useState } from "react";
import type { NodeArtifact, ProgramArtifact } from "../../../engine/protocol/index.ts";
import { unique } from "../../analysis/collections.ts";
import { select, useFocus, useSelection } from "../../store/selection.ts";
import { Check, Search, Select } from "../../ui/controls.tsx";
import { matches } from "../../ui/format.ts";
import type { Classify } from "./box-view.tsx";
import { ancestorsOf, type Box, buildDiagram, isAtDepth, isEnd, moduleOf, overviewDepth } from "./boxes.ts";
import { Canvas } from "./canvas.tsx";
import { BoxDetails, DiffSummary, GraphSummary, Guards } from "./details.tsx";
import { diffStage } from "./stage-diff.ts";

interface Folding {
  /** Modules this deep are collapsed; 0 collapses none. Until the user picks one, it fits the graph. */
  readonly depth?: number;
  readonly exceptions: Readonly<Record<string, boolean>>;
}

/** A model has an input for each weight and an output for each saved tensor, and they would crowd out the rest. */
const FEW_ENDS = 8;

function depthOptions(program: ProgramArtifact): [number, string][] {
  const depths = unique(program.calls.flatMap(({ origin }) => ancestorsOf(origin.module).map((_, index) => index + 1)));
  return [[0, "Expanded"], ...depths.map((depth): [number, string] => [depth, `Depth ${depth}`])];
}

export function GraphView({ program, index }: { program: ProgramArtifact; index: number }): ReactNode {
  const graph = program.graphs[index];
  const [folding, setFolding] = useState<Folding>({ exceptions: {} });
  const [query, setQuery] = useState("");
  const [diffing, setDiffing] = useState(false);
  const [picked, setPicked] = useState<string>();
  const [wantsEnds, setWantsEnds] = useState<boolean>();
  const withEnds = useMemo(() => wantsEnds ?? graph.nodes.filter(isEnd).length <= FEW_ENDS, [wantsEnds, graph]);
  const focus = useFocus();
  const { selection, source } = useSelection();

  const fitting = useMemo(() => overviewDepth(program, graph), [program, graph]);
  const depth = folding.depth ?? (query.trim() ? 0 : fitting);
  const { exceptions } = folding;

  // What is selected elsewhere must not stay hidden in a module that only the overview has folded.
  const [followed, setFollowed] = useState<typeof selection>(null);
  if (followed !== selection) {
    setFollowed(selection);
    const hidden = graph.nodes.find((node) => !isEnd(node) && focus.hasNode(program, index, node));
    if (hidden && folding.depth === undefined && (source !== "graph" || query.trim())) {
      const modules = graph.nodes
        .filter((node) => node === hidden || node.kernels?.some((kernel) => hidden.kernels?.includes(kernel)))
        .flatMap((node) => [moduleOf(program, node), ...ancestorsOf(moduleOf(program, node))]);
      setFolding({ exceptions: { ...exceptions, ...Object.fromEntries(modules.map((module) => [module, false])) } });
    }
  }

  const diagram = useMemo(() => {
    const isCollapsed = (module: string): boolean =>
      Object.hasOwn(exceptions, module) ? exceptions[module] : isAtDepth(module, depth);
    // Among folded modules, a kernel that lists its nodes would take all the room.
    const isBrief = (module: string): boolean => depth > 0 && !Object.hasOwn(exceptions, module);
    return buildDiagram(program, graph, isCollapsed, withEnds, isBrief);
  }, [program, graph, depth, exceptions, withEnds]);
  const diff = useMemo(() => (diffing ? diffStage(program.graphs, index) : undefined), [diffing, program, index]);
  const found = useMemo(() => {
    const textOf = ({ title, module, nodes }: Box): string =>
      [title, module, ...nodes.flatMap(({ op, types }) => [op, ...types])].join(" ");
    return new Set(query.trim() ? diagram.boxes.filter((box) => matches(query, textOf(box))) : []);
  }, [diagram, query]);

  const isLinked = useCallback(
    (nodes: readonly NodeArtifact[], box: Box) =>
      (!box.kernel || focus.kernels.has(box.kernel.id)) && nodes.some((node) => focus.hasNode(program, index, node)),
    [focus, program, index],
  );
  const classify = useMemo((): Classify => {
    const added = new Set(diff?.added);
    return (nodes, box) =>
      [isLinked(nodes, box) && "linked", found.has(box) && "found", nodes.some((node) => added.has(node)) && "added"]
        .filter(Boolean)
        .join(" ");
  }, [diff, found, isLinked]);
  const onPick = useCallback(
    (box: Box, node?: NodeArtifact) => {
      setPicked(box.key);
      const nodes = (node ? [node] : box.nodes).map(({ id }) => id);
      select(
        box.kernel && !node
          ? { kind: "kernel", kernel: box.kernel.id }
          : { kind: "nodes", program: program.program, graph: index, nodes },
        "graph",
      );
    },
    [program.program, index],
  );
  const onToggle = useCallback(({ module, kind }: Box) => {
    if (module) setFolding((old) => ({ ...old, exceptions: { ...old.exceptions, [module]: kind !== "module" } }));
  }, []);

  const current = useMemo(() => {
    const linked = diagram.boxes.filter((box) => isLinked(box.nodes, box));
    const own = source === "graph" ? linked.find(({ key }) => key === picked) : undefined;
    return own ?? linked.find(({ kind }) => kind !== "input" && kind !== "output") ?? linked.at(0);
  }, [diagram, isLinked, source, picked]);
  const single =
    selection?.kind === "nodes" && selection.graph === index && selection.nodes.length === 1
      ? selection.nodes[0]
      : undefined;
  const findNext = (): void => {
    const hits = [...found];
    if (hits.length > 0) onPick(hits[(hits.findIndex((box) => box === current) + 1) % hits.length]);
  };
  const depths = depthOptions(program);

  return (
    <>
      <div className="bar">
        <Search label="Find nodes" value={query} onChange={setQuery} onEnter={findNext} />
        {query && (
          <span className="muted" role="status">
            {found.size} found
          </span>
        )}
        {depths.length > 1 && (
          <Select
            label="Collapse modules"
            value={depth}
            options={depths}
            onChange={(next) => setFolding({ depth: next, exceptions: {} })}
          />
        )}
        <Check label="I/O" value={withEnds} onChange={setWantsEnds} />
        <Check label="Diff" value={diffing} onChange={setDiffing} />
      </div>
      <Canvas diagram={diagram} current={current} classify={classify} onPick={onPick} onToggle={onToggle} />
      <div className="details" role="status" aria-label="Graph details" tabIndex={0}>
        {current ? (
          <BoxDetails
            program={program}
            graph={graph}
            box={current}
            node={current.nodes.find(({ id }) => id === single)}
            onToggle={onToggle}
          />
        ) : (
          <GraphSummary program={program} graph={graph} />
        )}
        <Guards program={program} />
        {diffing && <DiffSummary diff={diff} />}
      </div>
    </>
  );
}
