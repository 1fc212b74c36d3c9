import { ChartLine } from "lucide-react";
import { type ReactNode, useMemo } from "react";
import { groupBy, sum, unique } from "../../analysis/collections.ts";
import type { Cell } from "../../share/csv.ts";
import type { Chart } from "../../share/document.ts";
import { describeDevice } from "../../store/devices.ts";
import { type AttributedResults, titleAtSize, useOwnPictures, useResults } from "../../store/results.ts";
import { Attribution } from "../../ui/attribution.tsx";
import { Empty, Scroller } from "../../ui/controls.tsx";
import { Figure } from "../../ui/figure.tsx";
import { LineChart, personalColor, type Trace } from "../../ui/line-chart.tsx";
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
    // The user's own keep their usual colours, and each other person gets the next ones.
    const people = parts.toSorted((a, b) => Number(b.results.own) - Number(a.results.own));
    return parts.flatMap(({ chart, results }, part) =>
      chart.series.map((series): Trace => ({
        ...series,
        name: labelled ? `${results.who}: ${series.name}` : series.name,
        color: personalColor(names.indexOf(series.name), people.indexOf(parts[part]), names.length),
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
  const series = parts.flatMap(({ chart }) => chart.series);
  const [held, plotted] = [sum(series.map(({ x }) => x.length)), sum(series.map(({ x, total }) => total ?? x.length))];
  const notes = [
    software && "on a software adapter",
    held < plotted && `${held.toLocaleString("en")} of ${plotted.toLocaleString("en")} points`,
  ];
  return (
    <Figure title={title} note={notes.filter(Boolean).join(" · ")} rows={rows}>
      <LineChart title={title} traces={traces} options={options} fromZero={options.yLabel === "ms" && !options.logY} />
    </Figure>
  );
}

export default function ChartsPanel(): ReactNode {
  const all = useResults();
  const pictures = useOwnPictures();
  const charts = useMemo(() => {
    const parts = all.flatMap((results) => results.charts.map((chart) => ({ chart, results })));
    const titleOf = titleAtSize(all);
    return [...groupBy(parts, ({ chart, results }) => titleOf(chart.title, results))];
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
