import { Gauge } from "lucide-react";
import { type ReactNode, useMemo } from "react";
import { groupBy, unique } from "../../analysis/collections.ts";
import { speedupOf } from "../../analysis/speedup.ts";
import { describeDevice } from "../../store/devices.ts";
import { useResults } from "../../store/results.ts";
import { AgreementBadge, SpeedupFigure, Timing } from "../../ui/agreement.tsx";
import { Attribution } from "../../ui/attribution.tsx";
import { Empty, Scroller } from "../../ui/controls.tsx";
import { Figure } from "../../ui/figure.tsx";
import { formatTime } from "../../ui/format.ts";
import { LineChart, personalColor, type Trace, variantColor } from "../../ui/line-chart.tsx";
import { ScriptTables } from "../../ui/script-tables.tsx";
import { BarChart } from "./bar-chart.tsx";
import { benchmarkRows, compileTimeOf, csvRows, isBaseline, type Row } from "./rows.ts";

interface Props {
  readonly title: string;
  readonly rows: readonly Row[];
  /** Several people's results are shown. */
  readonly labelled: boolean;
}

const nameOf = (row: Row, labelled: boolean): string => (labelled ? `${row.who}: ${row.variant}` : row.variant);

function Picture({ title, rows, labelled }: Props): ReactNode {
  const variants = unique(rows.map(({ variant }) => variant));
  const timed = rows.flatMap((row) => (row.time ? [{ ...row, time: row.time }] : []));
  const people = unique(rows.toSorted((a, b) => Number(b.own) - Number(a.own)).map(({ who }) => who));
  const colorOf = ({ variant }: Row): number => variantColor(variants.indexOf(variant));
  if (unique(rows.map(({ size }) => size)).length < 2) {
    const bars = timed.map((row) => ({
      name: nameOf(row, labelled),
      time: row.time,
      color: colorOf(row),
      faded: !row.own,
    }));
    return <BarChart title={title} bars={bars} />;
  }
  const traces = [...groupBy(timed, (row) => nameOf(row, labelled))].map(([name, points]): Trace => ({
    name,
    x: points.map(({ size }) => size ?? 0),
    y: points.map(({ time }) => time.median),
    band: points.map(({ time }) => [time.low, time.high]),
    color: personalColor(colorOf(points[0]), people.indexOf(points[0].who), variants.length),
    dashed: !points[0].own,
  }));
  const logX = rows.every(({ size }) => (size ?? 0) > 0);
  return (
    <LineChart title={title} traces={traces} options={{ xLabel: rows[0].sizeLabel, yLabel: "ms", logX, logY: true }} />
  );
}

function Outputs({ row }: { row: Row }): ReactNode {
  if (row.failure) return <span className="error">{row.failure}</span>;
  if (row.agreement) return <AgreementBadge agreement={row.agreement} />;
  return <span className="muted">{isBaseline(row) ? "baseline" : "not checked"}</span>;
}

function Table({ title, rows, labelled }: Props): ReactNode {
  const swept = rows.some(({ size }) => size !== null);
  const mixed = unique(rows.map(({ device }) => describeDevice(device))).length > 1;
  return (
    <Scroller label={`${title}, as a table`}>
      <table className="table">
        <thead>
          <tr>
            {swept && <th className="number">{rows[0].sizeLabel}</th>}
            <th>Variant</th>
            <th className="number">Time</th>
            <th className="number">Speedup</th>
            <th className="number" title="What the first call took beyond a later one">
              Compile
            </th>
            <th>Outputs</th>
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => {
            const speedup = speedupOf(row.time, row.baseline.time);
            const compile = compileTimeOf(row);
            return (
              <tr key={index} className={isBaseline(row) ? "group-start" : undefined}>
                {swept && <td className="number">{isBaseline(row) && row.size}</td>}
                <td title={describeDevice(row.device)}>
                  {nameOf(row, labelled)} {mixed && <span className="badge">{row.device.name}</span>}{" "}
                  {mixed && row.device.software && <span className="badge warn">software</span>}
                </td>
                <td className="number">{row.time && <Timing time={row.time} />}</td>
                <td className="number">{speedup && !isBaseline(row) && <SpeedupFigure speedup={speedup} />}</td>
                <td className="number">{compile !== undefined && formatTime(compile)}</td>
                <td className="wrap">
                  <Outputs row={row} />
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
    </Scroller>
  );
}

export default function BenchmarksPanel(): ReactNode {
  const all = useResults();
  const benchmarks = useMemo(() => [...benchmarkRows(all)], [all]);
  if (benchmarks.length === 0 && all.every(({ tables }) => tables.length === 0)) {
    return (
      <Empty icon={Gauge} title="No benchmarks yet">
        <code>benchmark</code> checks and times variants of a function over sizes, and <code>timed</code> the steps of a
        loop.
      </Empty>
    );
  }
  const labelled = all.some(({ own }) => !own);
  return (
    <Scroller label="Benchmark results">
      <Attribution results={all} />
      <ScriptTables results={all} />
      {benchmarks.map(([title, rows]) => (
        <Figure
          key={title}
          title={title}
          className="benchmark"
          note={labelled ? "" : unique(rows.map(({ device }) => describeDevice(device))).join(" · ")}
          rows={() => csvRows(rows)}
        >
          <div className="benchmark-body">
            <Picture title={title} rows={rows} labelled={labelled} />
            <Table title={title} rows={rows} labelled={labelled} />
          </div>
        </Figure>
      ))}
    </Scroller>
  );
}
