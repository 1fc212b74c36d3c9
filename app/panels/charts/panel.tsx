import { ChartLine } from "lucide-react";
import { type ReactNode, useMemo } from "react";
import { groupBy, unique } from "../../analysis/collections.ts";
import type { Cell } from "../../share/csv.ts";
import type { Chart } from "../../share/document.ts";
import { describeDevice } from "../../store/devices.ts";
import { type AttributedResults, useResults } from "../../store/results.ts";
import { useRun } from "../../store/run.ts";
import { Attribution } from "../../ui/attribution.tsx";
import { Empty, Scroller } from "../../ui/controls.tsx";
import { Figure } from "../../ui/figure.tsx";
import { LineChart, type Trace } from "../../ui/line-chart.tsx";
import { PictureView } from "./picture.tsx";

interface Part {
  readonly chart: Chart;
  readonly results: AttributedResults;
}

function JointChart({
  title,
  parts,
  labelled,
}: {
  title: string;
  parts: readonly Part[];
  labelled: boolean;
}): ReactNode {
  const { options } = parts[0].chart;
  const traces = useMemo(() => {
    const names = unique(parts.flatMap(({ chart }) => chart.series.map(({ name }) => name))).sort();
    return parts.flatMap(({ chart, results }, part) =>
      chart.series.map((series): Trace => ({
        ...series,
        name: labelled ? `${results.who}: ${series.name}` : series.name,
        color: names.indexOf(series.name) + (results.own ? 0 : (part + 1) * names.length * Number(parts.length > 1)),
        dashed: !results.own,
        scatter: chart.options.scatter,
      })),
    );
  }, [parts, labelled]);
  const rows = (): Cell[][] => [
    ["who", "device", "series", options.xLabel ?? "x", options.yLabel ?? "y"],
    ...parts.flatMap(({ chart, results: { who, device } }) =>
      chart.series.flatMap(({ name, x, y }) => x.map((at, index) => [who, describeDevice(device), name, at, y[index]])),
    ),
  ];
  const software = parts.some(({ results }) => results.device.software);
  return (
    <Figure title={title} note={software ? "on a software adapter" : ""} rows={rows}>
      <LineChart title={title} traces={traces} options={options} fromZero={options.yLabel === "ms" && !options.logY} />
    </Figure>
  );
}

export default function ChartsPanel(): ReactNode {
  const all = useResults();
  const pictures = useRun((run) => run.pictures);
  const charts = useMemo(() => {
    const parts = all.flatMap((results) => results.charts.map((chart) => ({ chart, results })));
    return [...groupBy(parts, ({ chart }) => chart.title)];
  }, [all]);
  if (charts.length + pictures.length === 0) {
    return (
      <Empty icon={ChartLine} title="No charts yet">
        Press Run. What a script draws with <code>plot</code>, <code>image</code> and <code>heatmap</code> shows here as
        it goes.
      </Empty>
    );
  }
  return (
    <Scroller label="Charts and pictures">
      <Attribution results={all} />
      <div className="figures">
        {charts.map(([title, parts]) => (
          <JointChart key={title} title={title} parts={parts} labelled={all.some(({ own }) => !own)} />
        ))}
        {pictures.map((picture) => (
          <PictureView key={picture.title} picture={picture} />
        ))}
      </div>
    </Scroller>
  );
}
