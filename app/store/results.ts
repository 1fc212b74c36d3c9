import { useMemo } from "react";
import { engineVersion } from "virtual:brazier/engine";
import { useShallow } from "zustand/react/shallow";
import { type KernelEdit, LIMITS, type Picture } from "../../engine/protocol/index.ts";
import { hashFiles, type ProjectDocument, type Results } from "../share/document.ts";
import { keepResults, useKeptResults } from "./kept-results.ts";
import { type ProjectState, useProject } from "./project.ts";
import { raceMeasurements, type RaceState, useRace } from "./race.ts";
import { type Run, useRun } from "./run.ts";
import { type SpeedupState, useSpeedup } from "./speedup.ts";

export interface AttributedResults extends Results {
  /** "Author", "Reader 1" or "You". It is never a link's own text. */
  readonly who: string;
  readonly own: boolean;
  /** They were measured with other code than is open now. */
  readonly outdated: boolean;
}

const measuredPart = ({ status, device, size, started, files, charts, measurements, tables }: Run) =>
  ({ status, device, size, started, files, charts, measurements, tables }) as const;
type Measured = ReturnType<typeof measuredPart>;

const UNFINISHED = { running: "running", stopped: "stopped", failed: "failed", idle: undefined, finished: undefined };
/** Only these read the Size setting. Other scripts do the same work at any. */
const READS_SIZE = /\b(bySize|by_size|timeWorkload)\b/;

/** What the last run and the last race measured, or before any run what was kept. A link's reader may only race. */
function combine(
  run: Measured,
  race: RaceState,
  { ladder, venue }: Pick<SpeedupState, "ladder" | "venue">,
  edits: readonly KernelEdit[],
  kept?: Results,
): Results | undefined {
  // A ladder knows its own code, and outlasts the runs after it.
  const speedup = ladder ?? kept?.speedup;
  const raced = raceMeasurements(race, edits);
  const { device, size, started, files } = run.device ? run : (race.venue ?? venue ?? run);
  const code = hashFiles(files);
  if (kept && run.status === "idle" && (raced.length === 0 || kept.code === code)) {
    const others = kept.measurements.filter(({ benchmark }) => benchmark !== raced[0]?.benchmark);
    return { ...kept, speedup, measurements: [...raced, ...others].slice(0, LIMITS.measurements) };
  }
  const measurements = [...raced, ...run.measurements].slice(0, LIMITS.measurements);
  const isEmpty = run.charts.length + measurements.length + run.tables.length === 0;
  if (!device || (isEmpty && !speedup)) return undefined;
  return {
    device,
    engine: engineVersion,
    date: new Date(started).toISOString().slice(0, 10),
    code,
    size: Object.values(files).some((text) => READS_SIZE.test(text)) ? size : undefined,
    unfinished: isEmpty ? undefined : (UNFINISHED[run.status] as Results["unfinished"]),
    charts: [...run.charts],
    measurements,
    tables: run.tables,
    speedup,
  };
}

export function ownResults({ edits, received }: ProjectDocument): Results | undefined {
  const own = combine(
    useRun.getState(),
    useRace.getState(),
    useSpeedup.getState(),
    edits,
    useKeptResults.getState().results,
  );
  return own && own.code === received ? { ...own, byReader: true } : own;
}

export const ownPictures = (): readonly Picture[] =>
  (useRun.getState().status === "idle" ? useKeptResults : useRun).getState().pictures;

export function useOwnPictures(): readonly Picture[] {
  const kept = useKeptResults((state) => state.pictures);
  return useRun((run) => (run.status === "idle" ? kept : run.pictures));
}

/** The stores of the run and the race must still hold what was measured for this project. */
export function keepOwnResults(project: ProjectState): void {
  if (useRun.getState().status === "idle" && !useRace.getState().last) return;
  const results = ownResults(project.document);
  // What is read back was cut short by the tab's closing.
  const ended = results?.unfinished === "running" ? { ...results, unfinished: "stopped" as const } : results;
  keepResults(project, { results: ended, pictures: ownPictures() });
}

/** The results that came with the project, then the user's own. */
export function useResults(): AttributedResults[] {
  const shared = useProject((state) => state.document.results);
  const files = useProject((state) => state.document.files);
  const code = useMemo(() => hashFiles(files), [files]);
  const edits = useProject((state) => state.document.edits);
  const kept = useKeptResults((state) => state.results);
  const race = useRace();
  const speedup = useSpeedup();
  const run = useRun(useShallow(measuredPart));
  return useMemo(() => {
    const own = combine(run, race, speedup, edits, kept);
    const firstReader = shared[0]?.byReader ? 0 : 1;
    const others = shared.map((results, index) => ({
      ...results,
      who: index < firstReader ? "Author" : `Reader ${index - firstReader + 1}`,
      own: false,
      outdated: results.code !== code,
    }));
    const outdated = run.status === "idle" && own?.code !== code;
    return own ? [...others, { ...own, who: "You", own: true, outdated }] : others;
  }, [shared, code, run, race, speedup, edits, kept]);
}

/** Results of one title stand together only if they were measured at one Size. Gives the title of each group. */
export function titleAtSize(all: readonly Results[]): (title: string, results: Results) => string {
  const mixed = new Set(all.flatMap(({ size }) => size ?? [])).size > 1;
  return (title, { size }) => (mixed ? `${title} (${size ?? "unknown"} size)` : title);
}
