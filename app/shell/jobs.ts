/** The layouts for each job, as they come. */
import { Orientation, type SerializedDockview } from "dockview-react";
import { PANELS } from "../panels/index.ts";

/** The share of the dock's width or height that a panel's group takes while it has a neighbour. */
export type Shares = Readonly<Record<string, { readonly width?: number; readonly height?: number }>>;

interface Job {
  readonly title: string;
  /** Columns of groups of tabs. */
  readonly columns: readonly (readonly (readonly string[])[])[];
  /** From the left. */
  readonly shares: Shares;
  /** While all of these are empty, choosing the job shows the first, which says how to fill it. */
  readonly leads: readonly string[];
}

type Grid = SerializedDockview["grid"];

const OUTPUT = ["console", "files"];

export const JOBS = {
  train: {
    title: "Train",
    columns: [[["editor"]], [["charts", "distributed"], OUTPUT]],
    shares: { editor: { width: 0.46 }, console: { height: 0.34 } },
    leads: ["charts", "distributed", "console"],
  },
  inspect: {
    title: "Inspect",
    columns: [[["editor"], OUTPUT], [["graph", "profile"]], [["kernels", "compare", "race"]]],
    shares: { editor: { width: 0.385 }, graph: { width: 0.345 }, console: { height: 0.18 } },
    leads: ["graph"],
  },
  benchmark: {
    title: "Benchmark",
    columns: [[["editor"], OUTPUT], [["speedup", "benchmarks"]]],
    shares: { editor: { width: 0.433 }, console: { height: 0.18 } },
    leads: ["speedup", "benchmarks"],
  },
} as const satisfies Record<string, Job>;

export type JobName = keyof typeof JOBS;
export const JOB_NAMES = Object.keys(JOBS) as JobName[];

/** A window of under 1,400 pixels has no room for Inspect's three columns. */
export const NARROW_INSPECT: Job = {
  ...JOBS.inspect,
  columns: [[["editor"], OUTPUT], [["graph", "kernels", "profile", "compare", "race"]]],
  shares: { editor: { width: 0.46 }, console: { height: 0.18 } },
};
export const NARROW_WINDOW = "(width < 1400px)";

export const panelsOf = (job: JobName): readonly string[] => (JOBS[job] as Job).columns.flat(2);

export function defaultDock({ columns }: Job): SerializedDockview {
  const size = 100;
  const leaf = (views: readonly string[]): Grid["root"] => ({
    type: "leaf",
    size,
    data: { id: views[0], views: [...views], activeView: views[0] },
  });
  const data = columns.map((groups) =>
    groups.length === 1 ? leaf(groups[0]) : ({ type: "branch", size, data: groups.map(leaf) } as const),
  );
  const panels = PANELS.filter(({ id }) => columns.flat(2).includes(id));
  return {
    grid: {
      root: { type: "branch", data },
      width: size * data.length,
      height: size,
      orientation: Orientation.HORIZONTAL,
    },
    panels: Object.fromEntries(panels.map(({ id, title }) => [id, { id, title, contentComponent: "panel" }])),
    activeGroup: "editor",
  };
}
