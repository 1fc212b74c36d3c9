import type { NodeArtifact, ProgramArtifact } from "../../engine/protocol/index.ts";
import type { Selection } from "../share/document.ts";
import { type Catalog, siteOf, sitesOf } from "./catalog.ts";

/** What a selection stands for in each view. */
export interface Focus {
  readonly sites: ReadonlySet<number>;
  readonly kernels: ReadonlySet<number>;
  /** Whether any of these calls of a program is selected. */
  hasCalls(program: ProgramArtifact, calls: readonly number[]): boolean;
  hasNode(program: ProgramArtifact, graph: number, node: NodeArtifact): boolean;
}

const NOTHING: Focus = { sites: new Set(), kernels: new Set(), hasCalls: () => false, hasNode: () => false };

function focusOnCalls(owner: ProgramArtifact, calls: readonly number[], kernels: readonly number[]): Focus {
  const chosen = new Set(calls);
  const hasCalls: Focus["hasCalls"] = (program, others) =>
    program.program === owner.program && others.some((call) => chosen.has(call));
  return {
    sites: new Set(sitesOf(owner, calls)),
    kernels: new Set(kernels),
    hasCalls,
    hasNode: (program, _graph, node) => hasCalls(program, node.calls),
  };
}

export function focusOf(catalog: Catalog, selection: Selection | null): Focus {
  if (selection?.kind === "line") {
    const site = catalog.sites.findIndex(({ file, line }) => file === selection.file && line === selection.line);
    if (site <= 0) return NOTHING;
    const hasCalls: Focus["hasCalls"] = (program, calls) => calls.some((call) => siteOf(program, call) === site);
    // A line of a user's kernel has no time of its own, and so is known only to the listings.
    const written = [...catalog.kernels.values()].filter(
      ({ kernel, program }) =>
        kernel.kind === "block" && kernel.listings.some(({ lineCalls }) => hasCalls(program, lineCalls.flat())),
    );
    return {
      sites: new Set([site]),
      kernels: new Set([...(catalog.kernelsAtSite.get(site) ?? []), ...written.map(({ kernel }) => kernel.id)]),
      hasCalls,
      hasNode: (program, _graph, node) => hasCalls(program, node.calls),
    };
  }

  if (selection?.kind === "kernel") {
    const entry = catalog.kernels.get(selection.kernel);
    if (!entry) return NOTHING;
    const focus = focusOnCalls(entry.program, selection.calls ?? entry.kernel.calls, [selection.kernel]);
    return {
      ...focus,
      // One call can have nodes in several kernels.
      hasNode: (program, graph, node) =>
        (node.kernels?.includes(selection.kernel) ?? true) && focus.hasNode(program, graph, node),
    };
  }

  const owner = selection ? catalog.programs.get(selection.program) : undefined;
  const graph = selection ? owner?.graphs[selection.graph] : undefined;
  if (!selection || !owner || !graph) return NOTHING;
  const ids = new Set(selection.nodes);
  const nodes = graph.nodes.filter((node) => ids.has(node.id));
  const calls = new Set(nodes.flatMap((node) => node.calls));
  const kernels = nodes.some((node) => node.kernels?.length)
    ? nodes.flatMap((node) => node.kernels ?? [])
    : owner.kernels
        .filter((kernel) => [kernel.phase, "joint"].includes(graph.phase))
        .filter((kernel) => kernel.calls.some((call) => calls.has(call)))
        .map((kernel) => kernel.id);
  const focus = focusOnCalls(owner, [...calls], kernels);
  return {
    ...focus,
    hasNode: (program, index, node) =>
      program.program === owner.program && index === selection.graph
        ? ids.has(node.id)
        : focus.hasNode(program, index, node),
  };
}
