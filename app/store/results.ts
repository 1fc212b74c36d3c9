import { useMemo } from "react";
import { useShallow } from "zustand/react/shallow";
import { hashFiles, type Results } from "../share/document.ts";
import { useProject } from "./project.ts";
import { ownResults, useRun } from "./run.ts";

export interface AttributedResults extends Results {
  /** "Author", "Reader 1" or "You". It comes from the order, never from a link's own text. */
  readonly who: string;
  readonly own: boolean;
  /** They were measured with other code than is open now. */
  readonly outdated: boolean;
}

/** The results that came with the project, then this run's. */
export function useResults(): AttributedResults[] {
  const shared = useProject((state) => state.document.results);
  const code = useProject((state) => (shared.length > 0 ? hashFiles(state.document.files) : ""));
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
    const own = ownResults(run);
    const others = shared.map((results, index) => ({
      ...results,
      who: index === 0 ? "Author" : `Reader ${index}`,
      own: false,
      outdated: results.code !== code,
    }));
    return own ? [...others, { ...own, who: "You", own: true, outdated: false }] : others;
  }, [shared, code, run]);
}
