import { useMemo } from "react";
import { useDataFiles } from "../store/data-files.ts";
import { useInput } from "../store/input.ts";
import { useProject } from "../store/project.ts";
import { useRace } from "../store/race.ts";
import { useOwnPictures, useResults } from "../store/results.ts";
import { useRun } from "../store/run.ts";
import { useSpeedup } from "../store/speedup.ts";

/** The panels that have something to show. */
export function useFilled(): ReadonlySet<string> {
  const results = useResults();
  const hasPictures = useOwnPictures().length > 0;
  const hasPrograms = useRun(({ programs }) => programs.length > 0);
  const hasEdits = useProject(({ document }) => document.edits.length > 0);
  const isAsking = useInput(({ wanted }) => wanted.length > 0);
  const content = {
    editor: true,
    console:
      useRun(({ lines, previews, failure }) => lines.length + previews.length > 0 || failure !== null) || isAsking,
    charts: hasPictures || results.some(({ charts }) => charts.length > 0),
    graph: hasPrograms,
    kernels: hasPrograms,
    compare: hasPrograms,
    benchmarks: results.some(({ measurements, tables }) => measurements.length + tables.length > 0),
    profile: useRun(({ profiles }) => profiles.length > 0),
    files: useDataFiles(({ files }) => files.length > 0),
    race: useRace(({ subject }) => subject !== null) || hasEdits,
    speedup:
      useSpeedup(({ activity, problem }) => Boolean(activity ?? problem)) || results.some(({ speedup }) => speedup),
    distributed: useRun(({ plans }) => plans.length > 0),
  };
  const names = Object.entries(content).flatMap(([id, has]) => (has ? [id] : []));
  const key = names.join();
  return useMemo(() => new Set(key.split(",")), [key]);
}
