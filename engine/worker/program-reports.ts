import { LIMITS, type ProgramArtifact, type Report } from "../protocol/index.ts";

/** Leaves out the stages that are too large for the page to draw, and says so. */
export function programReports(program: ProgramArtifact): Report[] {
  const graphs = program.graphs.filter(({ nodes }) => nodes.length <= LIMITS.graphNodes);
  const shown: Report = { type: "program", program: { ...program, graphs } };
  if (graphs.length === program.graphs.length) return [shown];
  const text = `${program.name} ran, but its graphs of more than ${LIMITS.graphNodes.toLocaleString("en")} nodes are not shown. Compile a part of it to see them.\n`;
  return [shown, { type: "console", level: "warn", text, site: 0 }];
}
