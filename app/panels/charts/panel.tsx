import { ChartLine } from "lucide-react";
import { type ReactNode, useMemo } from "react";
import type { Measurement } from "../../../engine/protocol/index.ts";
import { groupBy, sum, unique } from "../../analysis/collections.ts";
import type { Cell } from "../../share/csv.ts";
import type { Chart } from "../../share/document.ts";
import { describeDevice } from "../../store/devices.ts";
import { type AttributedResults, titleAtSize, useOwnPictures, useResults } from "../../store/results.ts";
import { Attribution } from "../../ui/attribution.tsx";
import { Empty, Scroller } from "../../ui/controls.tsx";
import { Figure } from "../../ui/figure.tsx";
import { LineChart, personalColor, type Trace, variantColor } from "../../ui/line-chart.tsx";
import { ladderHeading, type Rung } from "./ladder.tsx";
import { PictureView } from "./picture.tsx";

interface Part {
  readonly chart: Chart;
  readonly results: AttributedResults;
}

/** `timed` reports each variant's median under the title of its chart. */
const timingsOf = ({ chart, results }: Part): Measurement[] =>
  results.measurements.filter(({ benchmark, size }) => benchmark === chart.title && size === null);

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
  const { traces, rungs } = useMemo(() => {
    const variants = unique(parts.flatMap((part) => timingsOf(part).map(({ variant }) => variant)));
    const plotted = unique(parts.flatMap(({ chart }) => chart.series.map(({ name }) => name))).sort();
    const names = unique([...variants, ...plotted]);
    // The user's own keep their usual colours, and each other person gets the next ones.
    const people = parts.toSorted((a, b) => Number(b.results.own) - Number(a.results.own));
    const styleOf = (name: string, part: Part): { name: string; color: number; dashed: boolean } => {
      const color = variants.length > 0 ? variantColor(names.indexOf(name)) : names.indexOf(name);
      return {
        name: labelled ? `${part.results.who}: ${name}` : name,
        color: personalColor(color, people.indexOf(part), names.length),
        dashed: !part.results.own,
      };
    };
    return {
      traces: parts.flatMap((part) =>
        part.chart.series.map((series): Trace => ({
          ...series,
          ...styleOf(series.name, part),
          scatter: part.chart.options.scatter,
        })),
      ),
      // A series that `plot` added to the chart has no rung, and needs the legend.
      rungs:
        names.length > variants.length
          ? []
          : parts.flatMap((part) =>
              timingsOf(part).map((measurement, _, [baseline]): Rung => ({
                ...styleOf(measurement.variant, part),
                measurement,
                baseline,
              })),
            ),
    };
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
    <Figure
      title={title}
      className={rungs.length > 0 ? "ladder" : undefined}
      note={notes.filter(Boolean).join(" · ")}
      rows={rows}
    >
      <LineChart
        title={title}
        traces={traces}
        options={options}
        fromZero={options.yLabel === "ms" && !options.logY}
        heading={rungs.length > 0 ? (width) => ladderHeading(rungs, width) : undefined}
      />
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
