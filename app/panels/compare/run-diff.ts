import { buildCatalog, type KernelEntry, latestUsage } from "../../analysis/catalog.ts";
import { groupBy } from "../../analysis/collections.ts";
import { mapLines } from "../../editor/line-map.ts";
import type { Run } from "../../store/run.ts";

export interface Version extends KernelEntry {
  /** Of one launch. */
  readonly milliseconds: number | undefined;
}

export interface Change {
  readonly status: "added" | "removed" | "changed" | "same";
  readonly before: Version | undefined;
  readonly after: Version | undefined;
}

type Artifacts = Pick<Run, "programs" | "profiles" | "sites" | "files">;

function versionsOf({ programs, profiles, sites }: Artifacts): Version[] {
  const usage = latestUsage(profiles);
  return [...buildCatalog(programs, sites).kernels].map(([id, entry]) => {
    const used = usage.get(id);
    return { ...entry, milliseconds: used && used.milliseconds / used.calls };
  });
}

/** The code that runs, without comments, which name lines of the script. */
const codeOf = ({ kernel }: Version): string =>
  kernel.listings.map(({ text }) => text.replace(/\s*(\/\/|;;).*/g, "")).join();
const nameOf = ({ kernel }: Version): string => kernel.name.replace(/_\d+$/, "");
const ORDER = ["changed", "added", "removed", "same"];

/** Where a kernel's first line is in the current text. A line that was edited is known by the unedited one above it. */
function placesOf(run: Artifacts, current: Artifacts, other: Artifacts): (version: Version) => string {
  const maps = new Map(
    Object.entries(run.files).map(([file, text]) => [file, mapLines(text, other.files[file] ?? "")]),
  );
  return ({ sites }) => {
    const site = run.sites[Math.min(...sites)] as Artifacts["sites"][number] | undefined;
    if (!site) return "";
    const map = maps.get(site.file);
    let line = site.line;
    while (line > 0 && map?.forward(line) === undefined) line--;
    return `${site.file}:${run === current ? line : (map?.forward(line) ?? 0)}${line === site.line ? "" : "+"}`;
  };
}

export function diffRuns(previous: Artifacts, current: Artifacts): Change[] {
  const [befores, afters] = [new Set(versionsOf(previous)), new Set(versionsOf(current))];
  const [placeBefore, placeAfter] = [placesOf(previous, current, current), placesOf(current, current, previous)];
  // Ids shift when code is edited, so kernels are paired by what they have kept, the surest signs first.
  const signs: ((version: Version, place: string) => string)[] = [
    (version, place) => place + codeOf(version),
    codeOf,
    (version, place) => place + nameOf(version),
    ({ kernel }, place) => place + kernel.kind,
    nameOf,
  ];
  const changes: Change[] = [];
  for (const sign of signs) {
    const keyOf = (version: Version, place: string): string =>
      `${version.program.mode} ${version.kernel.phase} ${sign(version, place)}`;
    const waiting = groupBy(befores, (version) => keyOf(version, placeBefore(version)));
    for (const after of afters) {
      const before = waiting.get(keyOf(after, placeAfter(after)))?.shift();
      if (!before) continue;
      befores.delete(before);
      afters.delete(after);
      changes.push({ status: codeOf(before) === codeOf(after) ? "same" : "changed", before, after });
    }
  }
  for (const after of afters) changes.push({ status: "added", before: undefined, after });
  for (const before of befores) changes.push({ status: "removed", before, after: undefined });
  return changes.sort((a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status));
}
