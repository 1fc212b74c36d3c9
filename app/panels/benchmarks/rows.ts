import type { Measurement } from "../../../engine/protocol/index.ts";
import { groupBy } from "../../analysis/collections.ts";
import { speedupOf } from "../../analysis/speedup.ts";
import type { Cell } from "../../share/csv.ts";
import { describeDevice } from "../../store/devices.ts";
import { type AttributedResults, titleAtSize } from "../../store/results.ts";

export interface Row extends Measurement {
  readonly who: string;
  readonly own: boolean;
  readonly results: AttributedResults;
  /** The same person's first variant at the same size. */
  readonly baseline: Measurement;
}

/** The rows of each benchmark, by its title. */
export function benchmarkRows(all: readonly AttributedResults[]): Map<string, Row[]> {
  const rows = all.flatMap((results) =>
    [...groupBy(results.measurements, (item) => JSON.stringify([item.benchmark, item.size])).values()].flatMap(
      (group) => group.map((item) => ({ ...item, who: results.who, own: results.own, results, baseline: group[0] })),
    ),
  );
  // Everyone's results at one size stand together.
  const bySize = (group: Row[]): Row[] => group.toSorted((a, b) => (a.size ?? 0) - (b.size ?? 0));
  const titleOf = titleAtSize(all);
  return new Map(
    [...groupBy(rows, (row) => titleOf(row.benchmark, row.results))].map(([title, group]) => [title, bySize(group)]),
  );
}

export const isBaseline = (row: Row): boolean => row.variant === row.baseline.variant;

/** What the first call took beyond a later one. */
export function compileTimeOf({ firstCall, time }: Measurement): number | undefined {
  return firstCall !== null && time ? Math.max(0, firstCall - time.median) : undefined;
}

const COLUMNS: Readonly<Record<string, (row: Row) => Cell>> = {
  benchmark: (row) => row.benchmark,
  who: (row) => row.who,
  device: (row) => describeDevice(row.device),
  variant: (row) => row.variant,
  size: (row) => row.size,
  median_ms: (row) => row.time?.median,
  lower_quartile_ms: (row) => row.time?.low,
  upper_quartile_ms: (row) => row.time?.high,
  samples: (row) => row.time?.samples,
  baseline_ms: (row) => row.baseline.time?.median,
  speedup: (row) => speedupOf(row.time, row.baseline.time)?.ratio,
  speedup_spread: (row) => speedupOf(row.time, row.baseline.time)?.spread,
  compile_ms: compileTimeOf,
  outputs_agree: (row) => row.agreement?.agrees,
  relative_error: (row) => row.agreement?.error,
  failure: (row) => row.failure,
  size_setting: (row) => row.results.size,
  unfinished: (row) => row.results.unfinished,
};

export const csvRows = (rows: readonly Row[]): Cell[][] => [
  Object.keys(COLUMNS),
  ...rows.map((row) => Object.values(COLUMNS).map((cell) => cell(row))),
];
