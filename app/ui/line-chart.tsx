import { type PointerEvent, type ReactNode, useMemo, useState } from "react";
import type { ChartOptions } from "../../engine/protocol/index.ts";
import { unique } from "../analysis/collections.ts";
import { thin } from "../analysis/series.ts";
import type { Series } from "../share/document.ts";
import { clip, digitsFor, formatNumber } from "./format.ts";
import { useSize } from "./hooks.ts";
import { makeScale, type Scale } from "./scale.ts";

export interface Trace extends Series {
  readonly color: number;
  /** Someone else's results, or a reference line. */
  readonly dashed?: boolean;
  readonly scatter?: boolean;
  /** The spread around each point. */
  readonly band?: readonly (readonly [number, number])[];
  readonly emphasized?: readonly boolean[];
  onPick?(index: number): void;
}

interface Props {
  readonly title: string;
  readonly traces: readonly Trace[];
  readonly options: ChartOptions;
  readonly fromZero?: boolean;
  /** Stands above the plot, in place of the legend. */
  readonly heading?: (width: number) => { readonly height: number; readonly content: ReactNode; readonly text: string };
}

export const seriesColor = (index: number): string => `var(--series-${index % 8})`;

/** The baseline is blue and the first contender orange, as eager and compiled are everywhere. */
export const variantColor = (place: number): number => [1, 0][place] ?? place;

/** One series gets another colour for each person. There are eight colours, so a step of four would soon come round. */
export const personalColor = (color: number, person: number, series: number): number =>
  color + person * (series % 4 === 0 ? series + 1 : series);

const MARGIN = { right: 10, bottom: 32 };
const LEAST_PLOT_HEIGHT = 60;
const LEGEND_ROW = 16;
const LETTER_WIDTH = 6.2;
const DIGIT_WIDTH = 7;
const FEW_POINTS = 24;

function pathOf(series: Series, x: Scale, y: Scale): string {
  let pen = "M";
  const steps = series.x.map((value, index) => {
    const [left, top] = [x(value), y(series.y[index] ?? NaN)];
    const step = Number.isFinite(left + top) ? `${pen}${left.toFixed(1)},${top.toFixed(1)}` : "";
    pen = step ? "L" : "M";
    return step;
  });
  return steps.join("");
}

function nearest(trace: Trace, x: Scale, pixel: number): number {
  let best = 0;
  for (const [index, value] of trace.x.entries()) {
    if (Math.abs(x(value) - pixel) < Math.abs(x(trace.x[best]) - pixel)) best = index;
  }
  return best;
}

function placeLegend(traces: readonly Trace[], width: number): { left: number; top: number }[] {
  let [left, top] = [0, 10];
  return traces.map(({ name, scatter }) => {
    const room = (scatter ? 24 : 70) + Math.min(name.length, 40) * LETTER_WIDTH;
    if (left > 0 && left + room > width) [left, top] = [0, top + LEGEND_ROW];
    left += room;
    return { left: left - room, top };
  });
}

function Marks({ trace, x, y, limit }: { trace: Trace; x: Scale; y: Scale; limit: number }): ReactNode {
  const color = seriesColor(trace.color);
  const shown = trace.onPick ? trace : thin(trace, limit, trace.scatter);
  // A point between two gaps is on no line, so it gets a dot in any case.
  const dots = trace.scatter || (shown.x.length <= FEW_POINTS && (!trace.dashed || trace.band));
  const isDrawn = (index: number): boolean => Number.isFinite(x(shown.x[index]) + y(shown.y[index] ?? NaN));
  return (
    <g data-series={trace.name} data-points={trace.x.length}>
      {!trace.scatter && (
        <path
          d={pathOf(shown, x, y)}
          fill="none"
          stroke={color}
          strokeWidth={1.6}
          strokeLinejoin="round"
          strokeDasharray={trace.dashed ? "5 3" : undefined}
        />
      )}
      {trace.band?.map(([low, high], index) => (
        <path
          key={index}
          d={pathOf({ name: "", x: [trace.x[index], trace.x[index]], y: [low, high] }, x, y)}
          stroke={color}
        />
      ))}
      {shown.x.map((value, index) => {
        if (!isDrawn(index) || (!dots && (isDrawn(index - 1) || isDrawn(index + 1)))) return null;
        const [left, top] = [x(value), y(shown.y[index] ?? NaN)];
        const strong = trace.emphasized?.[index];
        return (
          <circle
            key={index}
            cx={left}
            cy={top}
            r={strong ? 6 : trace.scatter ? 3.5 : 2.4}
            fill={color}
            fillOpacity={trace.scatter && !strong ? 0.65 : 1}
            stroke={strong ? "var(--text)" : "none"}
            cursor={trace.onPick && "pointer"}
            onClick={() => trace.onPick?.(index)}
          />
        );
      })}
    </g>
  );
}

/** The app's one chart. It is plain SVG, legend included, so what is exported is what is seen. */
export function LineChart({ title, traces, options, fromZero, heading }: Props): ReactNode {
  const [attach, { width, height }] = useSize<HTMLDivElement>();
  const [hover, setHover] = useState<number | null>(null);
  const legend = useMemo(() => placeLegend(traces, width), [traces, width]);
  const head = heading?.(width);
  const top = head ? head.height + 10 : (legend.at(-1)?.top ?? 0) + 15;
  const [bottom, right] = [height - MARGIN.bottom, width - MARGIN.right];
  const { x, y, xTicks, yDigits, left } = useMemo(() => {
    const xs = traces.flatMap((trace) => trace.x);
    const ys = traces.flatMap((trace) => [...trace.y.map((value) => value ?? NaN), ...(trace.band?.flat() ?? [])]);
    const up = makeScale(fromZero ? [0, ...ys] : ys, bottom, top, options.logY ?? false, 30);
    const digits = digitsFor(up.ticks);
    const letters = Math.max(4, ...up.ticks.map((tick) => formatNumber(tick, digits).length));
    const margin = 20 + letters * DIGIT_WIDTH;
    const across = makeScale(xs, margin, right, options.logX ?? false, 70);
    const sweep = traces.some((trace) => trace.band) && unique(xs).length <= 8;
    const whole = xs.every(Number.isInteger);
    const ticks = sweep ? unique(xs) : across.ticks.filter((tick) => !whole || Number.isInteger(tick));
    return { x: across, y: up, xTicks: ticks, yDigits: digits, left: margin };
  }, [traces, options, fromZero, top, bottom, right]);
  // A sweep's ticks are its sizes, which are not round.
  const xDigits = digitsFor(x.ticks);

  const valueOf = (trace: Trace): string => {
    const value = hover === null ? trace.y.at(-1) : trace.y[nearest(trace, x, hover)];
    return trace.scatter || value === undefined ? "" : formatNumber(value ?? NaN, yDigits);
  };
  const onMove = (event: PointerEvent): void => {
    const pixel = event.clientX - event.currentTarget.getBoundingClientRect().left;
    setHover(pixel >= left && pixel <= right ? pixel : null);
  };
  const summary = head?.text ?? traces.map((trace) => `${trace.name} ${valueOf(trace)}`).join(", ");

  return (
    <div ref={attach} className="chart">
      {/* A long legend makes the chart taller, and never squeezes the plot away. */}
      <div style={{ height: top + LEAST_PLOT_HEIGHT + MARGIN.bottom }} />
      {width > 0 && (
        <svg
          width={width}
          height={height}
          role="img"
          aria-label={`${title}: ${summary}`}
          fontSize={11}
          onPointerMove={onMove}
          onPointerLeave={() => setHover(null)}
        >
          <g fill="var(--muted)">
            {y.ticks.map((tick, index) => (
              <g key={index} transform={`translate(0 ${y(tick)})`}>
                <line x1={left} x2={right} stroke="var(--grid)" />
                <text x={left - 6} dy={4} textAnchor="end">
                  {formatNumber(tick, yDigits)}
                </text>
              </g>
            ))}
            {xTicks
              .filter((tick) => Number.isFinite(x(tick)))
              .map((tick, index) => (
                <text key={index} x={x(tick)} y={bottom + 15} textAnchor="middle">
                  {formatNumber(tick, xDigits)}
                </text>
              ))}
            <line x1={left} x2={right} y1={bottom} y2={bottom} stroke="var(--border)" />
            <text x={(left + right) / 2} y={height - 4} textAnchor="middle">
              {options.xLabel}
            </text>
            <text transform={`translate(10 ${(top + bottom) / 2}) rotate(-90)`} textAnchor="middle">
              {options.yLabel}
            </text>
          </g>
          {hover !== null && <line x1={hover} x2={hover} y1={top} y2={bottom} stroke="var(--border)" />}
          {traces.map((trace, index) => (
            <Marks key={index} trace={trace} x={x} y={y} limit={trace.scatter ? 2000 : width} />
          ))}
          {head?.content ??
            traces.map((trace, index) => (
              <g key={index} transform={`translate(${legend[index].left} ${legend[index].top})`}>
                <line
                  x2={trace.scatter ? 6 : 14}
                  stroke={seriesColor(trace.color)}
                  strokeWidth={trace.scatter ? 6 : 2.5}
                  strokeDasharray={trace.dashed ? "4 2" : undefined}
                />
                <text x={trace.scatter ? 10 : 19} dy={4} fill="var(--muted)">
                  {clip(trace.name, 40)}{" "}
                  <tspan fill="var(--text)" fontWeight={600}>
                    {valueOf(trace)}
                  </tspan>
                </text>
              </g>
            ))}
        </svg>
      )}
    </div>
  );
}
