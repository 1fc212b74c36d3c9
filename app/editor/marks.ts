/** What a run adds to the source: shapes, shares of the time, the compiler's notices and the error. */
import type { Failure, NoticeArtifact, Site } from "../../engine/protocol/index.ts";
import type { Catalog } from "../analysis/catalog.ts";
import { groupBy, unique } from "../analysis/collections.ts";
import type { LineMark } from "../analysis/line-marks.ts";
import { clip, formatShare, shortType } from "../ui/format.ts";
import { lineRange, monaco } from "./monaco.ts";

type Decoration = monaco.editor.IModelDeltaDecoration;
/** The line of the open file at which a site is now. */
export type Locate = (site: Site | undefined) => number | undefined;

const END = Number.MAX_SAFE_INTEGER;
const HEAT_STEPS = [0.005, 0.02, 0.05, 0.1];
const NOTICE_NAMES = { "graph-break": "Graph break", recompile: "Recompiled", fallback: "Ran eagerly" };

function after(line: number, content: string, className: string): Decoration {
  const text = { content: ` ${content.replace(/\s+/g, " ")}`, inlineClassName: `mark ${className}` };
  return {
    range: new monaco.Range(line, END, line, END),
    options: { showIfCollapsed: true, after: { ...text, cursorStops: monaco.editor.InjectedTextCursorStops.None } },
  };
}

export function measurementMarks(marks: Map<number, LineMark>, sites: readonly Site[], locate: Locate): Decoration[] {
  return [...marks].flatMap(([site, { type, share = 0 }]) => {
    const line = locate(sites[site]);
    if (line === undefined) return [];
    const decorations = type ? [after(line, clip(shortType(type), 40).replaceAll(" ", ""), "mark-shape")] : [];
    const heat = HEAT_STEPS.filter((step) => share >= step).length;
    if (heat === 0) return decorations;
    const gutter = { range: lineRange(line), options: { linesDecorationsClassName: `heat heat-${heat}` } };
    return [...decorations, after(line, formatShare(share), "mark-time"), gutter];
  });
}

export interface Remark {
  readonly line: number;
  readonly severity: "error" | "warning" | "note";
  readonly message: string;
  /** What stands beside the line, if not the whole message. */
  readonly summary?: string;
}

const describeNotice = ({ kind, name, reason }: NoticeArtifact): string =>
  `${NOTICE_NAMES[kind]} in ${name}: ${reason}`;

export function remarksOf(
  failure: Failure | null,
  notices: readonly NoticeArtifact[],
  sites: readonly Site[],
  locate: Locate,
): Remark[] {
  const remarks: Remark[] = [];
  for (const [site, group] of groupBy(notices, (notice) => notice.origin.site)) {
    const line = locate(sites[site]);
    if (line) remarks.push({ line, severity: "warning", message: unique(group.map(describeNotice)).join("\n") });
  }
  const line = failure?.trace.map(locate).find((found) => found !== undefined);
  if (failure && line) remarks.push({ line, severity: "error", message: `${failure.name}: ${failure.message}` });
  return remarks;
}

/** The choices that operators made, such as which attention ran. The hover says why the others did not. */
export function choiceRemarks(catalog: Catalog, locate: Locate): Remark[] {
  const calls = [...catalog.programs.values()].flatMap((program) =>
    program.calls.filter(({ remarks }) => remarks?.length),
  );
  return [...groupBy(calls, ({ origin }) => origin.site)].flatMap(([site, group]): Remark[] => {
    const line = locate(catalog.sites[site]);
    const message = unique(group.map(({ remarks = [] }) => remarks.join("\n"))).join("\n\n");
    const summary = unique(group.map(({ remarks = [] }) => remarks[0])).join(", ");
    return line ? [{ line, severity: "note", message, summary }] : [];
  });
}

/** A hover is Markdown, and a script's text must stay text. Nothing is markup inside a fence that it cannot close. */
const asPlainText = (text: string): monaco.IMarkdownString => ({
  value: ["```text", text.replace(/[`~]/g, "'"), "```"].join("\n"),
});

export function remarkDecorations(remarks: readonly Remark[]): Decoration[] {
  return remarks.flatMap(({ line, severity, message, summary = message }) => [
    after(line, clip(summary, 240), `mark-${severity}`),
    severity === "note"
      ? { range: new monaco.Range(line, 1, line, END), options: { hoverMessage: asPlainText(message) } }
      : { range: lineRange(line), options: { isWholeLine: true, className: `${severity}-line` } },
  ]);
}

/** Markers give the hover, the scroll bar's tick and F8. */
export function setMarkers(model: monaco.editor.ITextModel, remarks: readonly Remark[]): void {
  const markers = remarks
    .filter(({ line }) => line <= model.getLineCount())
    .map(({ line, severity, message }) => ({
      message,
      severity: severity === "error" ? monaco.MarkerSeverity.Error : monaco.MarkerSeverity.Info,
      startLineNumber: line,
      endLineNumber: line,
      startColumn: model.getLineFirstNonWhitespaceColumn(line),
      endColumn: model.getLineMaxColumn(line),
    }));
  monaco.editor.setModelMarkers(model, "run", markers);
}
