import type { ReactNode } from "react";
import type { GraphArtifact, NodeArtifact, ProgramArtifact } from "../../../engine/protocol/index.ts";
import { sitesOf } from "../../analysis/catalog.ts";
import { groupBy, unique } from "../../analysis/collections.ts";
import { useCatalog } from "../../store/run.ts";
import { select } from "../../store/selection.ts";
import { formatTime, plural } from "../../ui/format.ts";
import { SiteLink } from "../../ui/site-link.tsx";
import type { Box } from "./boxes.ts";
import { countOperators, type StageDiff } from "./stage-diff.ts";

interface GraphProps {
  readonly program: ProgramArtifact;
  readonly graph: GraphArtifact;
}

export function GraphSummary({ program, graph }: GraphProps): ReactNode {
  const kernels = program.kernels.filter(({ phase }) => [phase, "joint"].includes(graph.phase));
  return (
    <p className="muted">
      {plural(graph.nodes.length, "node")}, {plural(kernels.length, "kernel")}, compiled in{" "}
      {formatTime(program.compileMilliseconds)}
    </p>
  );
}

/** The conditions on symbolic sizes under which the graph is reused. */
export function Guards({ program }: { program: ProgramArtifact }): ReactNode {
  if (program.guards.length === 0) return null;
  return (
    <p>
      <span className="badge">guards</span> <code>{program.guards.join(", ")}</code>
    </p>
  );
}

export function DiffSummary({ diff }: { diff: StageDiff | undefined }): ReactNode {
  if (!diff) return <p className="muted">This is the first stage.</p>;
  return (
    <>
      <p className="muted">
        Since {diff.previous.phase} · {diff.previous.stage}:
      </p>
      <p>
        <span className="badge good">added</span> {countOperators(diff.added)}
      </p>
      <p>
        <span className="badge bad">removed</span> {countOperators(diff.removed)}
      </p>
    </>
  );
}

interface BoxProps extends GraphProps {
  readonly box: Box;
  /** The one node that was picked, if it was one. */
  readonly node: NodeArtifact | undefined;
  onToggle(box: Box): void;
}

export function BoxDetails({ program, graph, box, node, onToggle }: BoxProps): ReactNode {
  const catalog = useCatalog();
  const calls = unique((node ? [node] : box.nodes).flatMap((item) => item.calls));
  const sites = sitesOf(program, calls);
  const id = box.kernel?.id ?? -1;
  const refusals = graph.refusals?.filter(({ kernels }) => kernels.includes(id)) ?? [];
  return (
    <>
      <p>
        <code>
          <strong>{node?.op ?? box.title}</strong> {node?.detail} {node?.types.join(", ")}
        </code>{" "}
        {sites.slice(0, 6).map((site) => (
          <SiteLink key={site} site={catalog.sites[site]} />
        ))}
        {box.module && (
          <button type="button" className="link" onClick={() => onToggle(box)}>
            {box.kind === "module" ? "Expand" : "Collapse"} {box.module}
          </button>
        )}
      </p>
      {unique(calls.flatMap((call) => program.calls[call]?.remarks ?? [])).map((remark) => (
        <p key={remark}>{remark}</p>
      ))}
      {[...groupBy(refusals.slice(0, 20), ({ reason }) => reason)].map(([reason, group]) => (
        <p key={reason}>
          <span className="muted">Not fused with</span>
          {group.map(({ kernels }, index) => {
            const kernel = kernels[0] === id ? kernels[1] : kernels[0];
            return (
              <span key={kernel}>
                {index > 0 ? ", " : " "}
                <button type="button" className="link inline" onClick={() => select({ kind: "kernel", kernel })}>
                  {catalog.kernels.get(kernel)?.kernel.name}
                </button>
              </span>
            );
          })}
          : {reason}
        </p>
      ))}
    </>
  );
}
