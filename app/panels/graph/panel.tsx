import { Network } from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";
import type { GraphArtifact, ProgramArtifact } from "../../../engine/protocol/index.ts";
import { type Catalog, describeSite } from "../../analysis/catalog.ts";
import { sum } from "../../analysis/collections.ts";
import { useCatalog } from "../../store/run.ts";
import { useFocus, useSelection } from "../../store/selection.ts";
import { Empty, Select } from "../../ui/controls.tsx";
import { GraphView } from "./graph-view.tsx";

/** A backward pass is built again where the gradients that it adds to change. */
const namesakesOf = (graphs: readonly GraphArtifact[], { phase, stage }: GraphArtifact): GraphArtifact[] =>
  graphs.filter((other) => other.phase === phase && other.stage === stage);

function stageName(graph: GraphArtifact, all: readonly GraphArtifact[]): string {
  const { phase, stage } = graph;
  const copy = namesakesOf(all, graph).indexOf(graph);
  return (stage === "captured" || stage === phase ? stage : `${phase} · ${stage}`) + (copy > 0 ? ` (${copy + 1})` : "");
}

function programName(program: ProgramArtifact, all: readonly ProgramArtifact[], catalog: Catalog): string {
  if (program.mode === "eager")
    return `${program.name} (eager, ${describeSite(catalog.sites[program.calls[0]?.origin.site])})`;
  const namesakes = all.filter(({ name }) => name === program.name);
  return namesakes.length > 1 ? `${program.name} (${namesakes.indexOf(program) + 1})` : program.name;
}

/** Among eager operators the first is only a parameter's `empty`, so the one with the most work is shown. */
function firstToShow(programs: readonly ProgramArtifact[]): ProgramArtifact | undefined {
  const work = ({ mode, kernels }: ProgramArtifact): number =>
    mode === "eager" ? sum(kernels.map(({ flops }) => flops)) : 0;
  return programs.reduce((most, item) => (work(item) > work(most) ? item : most), programs[0]);
}

export default function GraphPanel(): ReactNode {
  const catalog = useCatalog();
  const focus = useFocus();
  const { selection, source } = useSelection();
  const [choice, setChoice] = useState({ program: -1, stage: "fused", phase: "forward", copy: 0 });
  // Eager operators have graphs too, but there are hundreds: they are listed only when nothing was compiled.
  const programs = useMemo(() => {
    const all = [...catalog.programs.values()].filter(({ graphs }) => graphs.length > 0);
    return all.some(({ mode }) => mode === "compiled") ? all.filter(({ mode }) => mode === "compiled") : all;
  }, [catalog]);
  let program = programs.find((item) => item.program === choice.program) ?? firstToShow(programs);

  // Follow a selection made elsewhere to its program and its phase, once.
  const [followed, setFollowed] = useState<typeof selection>(null);
  if (program && followed !== selection) {
    setFollowed(selection);
    const holds = (item: ProgramArtifact): boolean => focus.hasCalls(item, [...item.calls.keys()]);
    if (source !== "graph") {
      if (!holds(program)) program = firstToShow(programs.filter(holds)) ?? program;
      const kernel =
        selection?.kind === "kernel" ? program.kernels.find(({ id }) => id === selection.kernel) : undefined;
      const { stage, phase } = (selection?.kind === "nodes" && program.graphs[selection.graph]) || choice;
      const drawn = program.graphs.filter((graph) => graph.stage === stage && graph.phase === kernel?.phase);
      const copy = drawn.findIndex(({ nodes }) => nodes.some(({ kernels }) => kernel && kernels?.includes(kernel.id)));
      setChoice({ program: program.program, stage, phase: kernel?.phase ?? phase, copy: Math.max(0, copy) });
    }
  }

  if (!program) {
    return (
      <Empty icon={Network} title="No graph yet">
        What <code>torch.compile</code> captures shows here, pass by pass, down to its fused kernels.
      </Empty>
    );
  }
  const { graphs, program: number } = program;
  const staged = graphs.filter(({ stage }) => stage === choice.stage);
  const phased = staged.filter(({ phase }) => phase === choice.phase);
  const index = Math.max(0, graphs.indexOf(phased[choice.copy] ?? phased[0] ?? staged[0]));
  return (
    <>
      <div className="bar">
        <Select
          label="Program"
          value={number}
          options={programs.map((item) => [item.program, programName(item, programs, catalog)])}
          onChange={(next) => setChoice({ ...choice, program: next })}
        />
        <Select
          label="Stage"
          value={graphs[index]}
          options={graphs.map((graph) => [graph, stageName(graph, graphs)])}
          onChange={(graph) =>
            setChoice({
              program: number,
              stage: graph.stage,
              phase: graph.phase,
              copy: namesakesOf(graphs, graph).indexOf(graph),
            })
          }
        />
      </div>
      <GraphView key={number} program={program} index={index} />
    </>
  );
}
