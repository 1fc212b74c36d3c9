import { useMemo } from "react";
import { engineVersion } from "virtual:brazier/engine";
import { useShallow } from "zustand/react/shallow";
import { type KernelEdit, LIMITS } from "../../engine/protocol/index.ts";
import { hashFiles, type Results } from "../share/document.ts";
import { useProject } from "./project.ts";
import { raceMeasurements, type RaceState, useRace } from "./race.ts";
import { type Run, useRun } from "./run.ts";

export interface AttributedResults extends Results {
  /** "Author", "Reader 1" or "You". It comes from the order, never from a link's own text. */
  readonly who: string;
  readonly own: boolean;
  /** They were measured with other code than is open now. */
  readonly outdated: boolean;
}

/** What the last run and the last race measured. A link's reader may race without a run. */
export function ownResults(
  run: Pick<Run, "device" | "started" | "files" | "charts" | "measurements" | "tables">,
  race: RaceState,
  edits: readonly KernelEdit[],
): Results | undefined {
  const { device, started, files } = run.device ? run : (race.venue ?? run);
  const measurements = [...raceMeasurements(race, edits), ...run.measurements].slice(0, LIMITS.measurements);
  if (!device || run.charts.length + measurements.length + run.tables.length === 0) return undefined;
  return {
    device,
    engine: engineVersion,
    date: new Date(started).toISOString().slice(0, 10),
    code: hashFiles(files),
    charts: [...run.charts],
    measurements,
    tables: run.tables,
  };
}

/** The results that came with the project, then this run's. */
export function useResults(): AttributedResults[] {
  const shared = useProject((state) => state.document.results);
  const code = useProject((state) => (shared.length > 0 ? hashFiles(state.document.files) : ""));
  const edits = useProject((state) => state.document.edits);
  const race = useRace();
  const run = useRun(
    useShallow(({ device, started, files, charts, measurements, tables }) => ({
      device,
      started,
      files,
      charts,
      measurements,
      tables,
    })),
  );
  return useMemo(() => {
    const own = ownResults(run, race, edits);
    const others = shared.map((results, index) => ({
      ...results,
      who: index === 0 ? "Author" : `Reader ${index}`,
      own: false,
      outdated: results.code !== code,
    }));
    return own ? [...others, { ...own, who: "You", own: true, outdated: false }] : others;
  }, [shared, code, run, race, edits]);
}
