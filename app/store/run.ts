/** The artifacts of a run. Each batch of reports gives a new value. */
import { engineVersion } from "virtual:brazier/engine";
import { create } from "zustand";
import {
  type DeviceReport,
  type Failure,
  LIMITS,
  type Measurement,
  type NoticeArtifact,
  type Picture,
  type Profile,
  type ProgramArtifact,
  type Report,
  type ShardingPlan,
  type Site,
} from "../../engine/protocol.ts";
import { buildCatalog, type Catalog, defaultProfile } from "../analysis/catalog.ts";
import { withOperatorNames } from "../analysis/kernel-names.ts";
import { memoizeLast } from "../analysis/memoize.ts";
import { thin } from "../analysis/series.ts";
import { type Chart, hashFiles, type Results } from "../share/document.ts";
import { appendText, type ConsoleLine } from "./console-lines.ts";

const MAX_POINTS = 20_000;
const MAX_NOTICES = 500;

export interface Run {
  readonly status: "idle" | "running" | "finished" | "failed" | "stopped";
  readonly started: number;
  readonly ended: number;
  readonly device: DeviceReport | null;
  /** The sources as they ran. */
  readonly files: Readonly<Record<string, string>>;
  readonly sites: readonly Site[];
  readonly failure: Failure | null;
  readonly progress: { readonly fraction: number; readonly label: string } | null;
  readonly lines: readonly ConsoleLine[];
  readonly charts: readonly Chart[];
  readonly memory: readonly Chart[];
  readonly pictures: readonly Picture[];
  readonly measurements: readonly Measurement[];
  readonly tables: Results["tables"];
  readonly programs: readonly ProgramArtifact[];
  readonly notices: readonly NoticeArtifact[];
  readonly profiles: readonly Profile[];
  readonly plans: readonly ShardingPlan[];
  /** The label of the profile that the user chose to look at. */
  readonly chosenProfile: string | null;
}

export const EMPTY_RUN: Run = {
  status: "idle",
  started: 0,
  ended: 0,
  device: null,
  files: {},
  sites: [],
  failure: null,
  progress: null,
  lines: [],
  charts: [],
  memory: [],
  pictures: [],
  measurements: [],
  tables: [],
  programs: [],
  notices: [],
  profiles: [],
  plans: [],
  chosenProfile: null,
};

export const useRun = create<Run>(() => EMPTY_RUN);
export const usePreviousRun = create<Run>(() => EMPTY_RUN);

/** Replaces the item that matches, or appends one while there is room. */
function upsert<T>(items: readonly T[], limit: number, matches: (item: T) => boolean, make: (old?: T) => T): T[] {
  const index = items.findIndex(matches);
  if (index >= 0) return items.with(index, make(items[index]));
  return items.length < limit ? [...items, make()] : [...items];
}

function addPoints(charts: readonly Chart[], points: Omit<Extract<Report, { type: "points" }>, "type">): Chart[] {
  return upsert(
    charts,
    LIMITS.charts,
    (chart) => chart.title === points.chart,
    (chart) => ({
      title: points.chart,
      options: { ...chart?.options, ...points.options },
      series: upsert(
        chart?.series ?? [],
        LIMITS.seriesPerChart,
        (series) => series.name === points.series,
        (old) => {
          const series = {
            name: points.series,
            x: (old?.x ?? []).concat(points.x),
            y: (old?.y ?? []).concat(points.y),
          };
          return series.x.length > MAX_POINTS ? thin(series, MAX_POINTS / 2) : series;
        },
      ),
    }),
  );
}

function mergeProgram(old: ProgramArtifact | undefined, part: ProgramArtifact): ProgramArtifact {
  if (!old) return part;
  return {
    ...old,
    graphs: [...old.graphs, ...part.graphs],
    kernels: [...old.kernels, ...part.kernels],
    compileMilliseconds: old.compileMilliseconds + part.compileMilliseconds,
  };
}

function changeFor(run: Run, report: Report): Partial<Run> {
  switch (report.type) {
    case "points":
      return { charts: addPoints(run.charts, report) };
    case "memory": {
      const add = (charts: readonly Chart[], series: string, bytes: number): Chart[] =>
        addPoints(charts, { chart: "Memory", series, x: [report.seconds], y: [bytes / 2 ** 20], options: {} });
      return { memory: add(add(run.memory, "in use", report.bytes), "peak", report.peak) };
    }
    case "picture": {
      const same = (item: Picture): boolean => item.title === report.picture.title;
      return { pictures: upsert(run.pictures, LIMITS.pictures, same, () => report.picture) };
    }
    case "table": {
      const { title, columns, rows } = report.table;
      const table = { title, columns: [...columns], rows: rows.map((row) => [...row]) };
      return {
        tables: upsert(
          run.tables,
          LIMITS.tables,
          (item) => item.title === title,
          () => table,
        ),
      };
    }
    case "progress":
      return { progress: { fraction: report.fraction, label: report.label } };
    case "program": {
      const same = (item: ProgramArtifact): boolean => item.program === report.program.program;
      return {
        programs: upsert(run.programs, LIMITS.programs, same, (old) =>
          mergeProgram(old, withOperatorNames(report.program)),
        ),
      };
    }
    case "notice":
      return run.notices.length < MAX_NOTICES ? { notices: [...run.notices, report.notice] } : {};
    case "profile": {
      const same = (item: Profile): boolean => item.label === report.profile.label;
      return { profiles: upsert(run.profiles, LIMITS.profiles, same, () => report.profile) };
    }
    case "sharding": {
      const same = (item: ShardingPlan): boolean => item.name === report.plan.name;
      return { plans: upsert(run.plans, LIMITS.plans, same, () => report.plan) };
    }
    case "measurement": {
      const { benchmark, variant, size } = report.measurement;
      const same = (item: Measurement): boolean =>
        item.benchmark === benchmark && item.variant === variant && item.size === size;
      return { measurements: upsert(run.measurements, LIMITS.measurements, same, () => report.measurement) };
    }
    case "finished":
      return { status: report.failure ? "failed" : "finished", failure: report.failure, ended: Date.now() };
    default:
      return {};
  }
}

export function applyReports(before: Run, reports: readonly Report[]): Run {
  const run = { ...before };
  let lines: ConsoleLine[] | undefined;
  for (const report of reports) {
    if (report.type === "console") appendText((lines ??= [...run.lines]), report);
    else Object.assign(run, changeFor(run, report));
  }
  return lines ? { ...run, lines } : run;
}

export function ownResults(
  run: Pick<Run, "device" | "started" | "files" | "charts" | "measurements" | "tables">,
): Results | undefined {
  if (!run.device || run.charts.length + run.measurements.length + run.tables.length === 0) return undefined;
  return {
    device: run.device,
    engine: engineVersion,
    date: new Date(run.started).toISOString().slice(0, 10),
    code: hashFiles(run.files),
    charts: [...run.charts],
    measurements: [...run.measurements],
    tables: run.tables,
  };
}

const cachedCatalog = memoizeLast(buildCatalog);

export function useCatalog(): Catalog {
  return useRun((run) => cachedCatalog(run.programs, run.sites));
}

const cachedDefault = memoizeLast(defaultProfile);

/** The profile behind the times in the kernel table, the timeline and the editor. */
export function useProfile(): Profile | undefined {
  const catalog = useCatalog();
  return useRun(
    (run) => run.profiles.find(({ label }) => label === run.chosenProfile) ?? cachedDefault(run.profiles, catalog),
  );
}
