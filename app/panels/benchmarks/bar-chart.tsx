import type { ReactNode } from "react";
import type { Spread } from "../../../engine/protocol/index.ts";
import { extent } from "../../analysis/collections.ts";
import { clip, formatTime } from "../../ui/format.ts";
import { useSize } from "../../ui/hooks.ts";
import { seriesColor } from "../../ui/line-chart.tsx";

export interface Bar {
  readonly name: string;
  readonly time: Spread;
  readonly color: number;
  readonly faded: boolean;
}

const ROW = 24;
const VALUE_ROOM = 64;

/** Medians as bars from zero, with the quartiles as a whisker. */
export function BarChart({ title, bars }: { title: string; bars: readonly Bar[] }): ReactNode {
  const [attach, { width }] = useSize<HTMLDivElement>();
  const letters = Math.min(Math.floor(width / 16), extent([0, ...bars.map(({ name }) => name.length)])[1]);
  const left = 12 + letters * 6.4;
  const longest = extent(bars.map(({ time }) => time.high))[1] || 1;
  const length = (value: number): number => Math.max(0, (value / longest) * (width - left - VALUE_ROOM));
  const height = ROW * bars.length + 4;
  return (
    <div ref={attach} className="chart bars" style={{ height }}>
      <svg width={width} height={height} role="img" aria-label={`${title}: median times`} fontSize={11}>
        {bars.map(({ name, time, color, faded }, index) => (
          <g key={index} transform={`translate(${left} ${ROW * (index + 0.5) + 2})`} data-series={name}>
            <text x={-8} dy={4} textAnchor="end" fill="var(--muted)">
              {clip(name, letters)}
            </text>
            <rect
              y={-8}
              height={16}
              rx={3}
              width={Math.max(1, length(time.median))}
              fill={seriesColor(color)}
              fillOpacity={faded ? 0.45 : 0.9}
            />
            <path d={`M${length(time.low)},-3v6m0,-3H${length(time.high)}m0,-3v6`} stroke="var(--text)" fill="none" />
            <text x={length(time.high) + 6} dy={4} fill="var(--text)" fontWeight={600}>
              {formatTime(time.median)}
            </text>
          </g>
        ))}
      </svg>
    </div>
  );
}
