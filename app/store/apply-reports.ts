/** Folds a worker's reports into a run, within the limits on what a run may hold. */
import {
  LIMITS,
  type Measurement,
  type Picture,
  type Profile,
  type ProgramArtifact,
  type Report,
  type ShardingPlan,
} from "../../engine/protocol/index.ts";
import { sum } from "../analysis/collections.ts";
import { withOperatorNames } from "../analysis/kernel-names.ts";
import { thin } from "../analysis/series.ts";
import type { Chart } from "../share/document.ts";
import { appendText, type ConsoleLine } from "./console-lines.ts";
import type { Run } from "./run.ts";

/** A run holds all of its points up to this many. Past that, each long series is thinned. */
const MAX_POINTS = 500_000;
const LONG_SERIES = 20_000;
const MAX_NOTICES = 500;

/** Replaces the item that matches, or appends one while there is room. */
function upsert<T>(items: readonly T[], limit: number, matches: (item: T) => boolean, make: (old?: T) => T): T[] {
  const index = items.findIndex(matches);
  if (index >= 0) return items.with(index, make(items[index]));
  return items.length < limit ? [...items, make()] : [...items];
}

function addPoints(charts: readonly Chart[], points: Omit<Extract<Report, { type: "points" }>, "type">): Chart[] {
  const isFull = sum(charts.flatMap(({ series }) => series.map(({ x }) => x.length))) + points.x.length > MAX_POINTS;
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
            ...(old?.total && { total: old.total + points.x.length }),
          };
          const scatter = points.options.scatter ?? chart?.options.scatter;
          return isFull && series.x.length > LONG_SERIES ? thin(series, LONG_SERIES / 2, scatter) : series;
        },
      ),
    }),
  );
}

function mergeProgram(old: ProgramArtifact | undefined, part: ProgramArtifact): ProgramArtifact {
  if (!old) return part;
  return {
    ...old,
    // A training step adds the optimizer's calls.
    calls: part.calls.length > old.calls.length ? part.calls : old.calls,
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
    case "replaced":
      return run.replaced.includes(report.index) || !run.kernels[report.index]
        ? {}
        : { replaced: [...run.replaced, report.index] };
    case "device":
      return { device: report.device };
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
    case "busy":
      return {
        busy: upsert(
          run.busy,
          LIMITS.profiles,
          ({ label }) => label === report.label,
          () => report,
        ),
      };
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
  const previews = [...run.previews];
  let previewed = 0;
  for (const report of reports) {
    if (report.type === "console") appendText((lines ??= [...run.lines]), report);
    else if (report.type === "preview") previews.push(report);
    else if (report.type === "previewed") previewed = report.id;
    else Object.assign(run, changeFor(run, report));
  }
  if (previews.length > 0) run.previews = previews.filter(({ id }) => id > previewed).slice(0, LIMITS.previews);
  return lines ? { ...run, lines } : run;
}
