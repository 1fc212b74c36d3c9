/** The head of a chart of `timed`: a row for each variant, with its median, its speedup and its verdict. */
import type { ReactNode } from "react";
import type { Measurement } from "../../../engine/protocol/index.ts";
import { extent } from "../../analysis/collections.ts";
import { speedupOf } from "../../analysis/speedup.ts";
import { AGREEMENT_HINT, describeAgreement, SPEEDUP_HINT } from "../../ui/agreement.tsx";
import { clip, formatTime } from "../../ui/format.ts";
import { seriesColor } from "../../ui/line-chart.tsx";

export interface Rung {
  readonly name: string;
  readonly color: number;
  /** Someone else's. */
  readonly dashed: boolean;
  readonly measurement: Measurement;
  readonly baseline: Measurement;
}

const ROW = 20;
const LETTER = 6.2;
const ROOM = { time: 56, speedup: 92, verdict: 92, leastBar: 14 };

function textsOf({ measurement, baseline }: Rung): { time: string; ratio: string; spread: string; verdict: string } {
  const { time, agreement } = measurement;
  const speedup = measurement === baseline ? undefined : speedupOf(time, baseline.time);
  return {
    time: time ? formatTime(time.median) : "…",
    ratio: speedup ? `${speedup.ratio.toFixed(2)}×` : "",
    spread: speedup ? ` ± ${speedup.spread.toFixed(2)}` : measurement === baseline ? "baseline" : "",
    verdict: agreement ? describeAgreement(agreement) : "",
  };
}

export function ladderHeading(
  rungs: readonly Rung[],
  width: number,
): { height: number; content: ReactNode; text: string } {
  const verdictAt = width - (rungs.some(({ measurement }) => measurement.agreement) ? ROOM.verdict : 0);
  const speedupAt = verdictAt - ROOM.speedup;
  const barEnd = speedupAt - ROOM.time - 12;
  const longestName = extent(rungs.map(({ name }) => name.length))[1];
  const letters = Math.max(4, Math.min(longestName, Math.floor((barEnd - ROOM.leastBar - 6) / LETTER)));
  const barAt = letters * LETTER + 6;
  const slowest = extent([0, ...rungs.map(({ measurement }) => measurement.time?.high ?? 0)])[1] || 1;
  const length = (milliseconds: number): number => Math.max(1, (milliseconds / slowest) * (barEnd - barAt));

  const content = rungs.map((rung, index) => {
    const { time, agreement } = rung.measurement;
    const texts = textsOf(rung);
    return (
      <g key={index} transform={`translate(0 ${ROW * (index + 0.5) + 4})`} data-rung={rung.name}>
        <text dy={4} fill="var(--text)">
          {clip(rung.name, letters)}
        </text>
        {time && (
          <g transform={`translate(${barAt} 0)`}>
            <rect
              y={-6}
              height={12}
              rx={2}
              width={length(time.median)}
              fill={seriesColor(rung.color)}
              fillOpacity={rung.dashed ? 0.45 : 0.9}
            />
            <path d={`M${length(time.low)},-3v6m0,-3H${length(time.high)}m0,-3v6`} stroke="var(--text)" fill="none" />
          </g>
        )}
        <text x={speedupAt - 12} dy={4} textAnchor="end" fill="var(--text)">
          {texts.time}
        </text>
        <text x={speedupAt} dy={4} fill="var(--muted)">
          {texts.ratio && <title>{SPEEDUP_HINT}</title>}
          <tspan fill="var(--text)" fontWeight={700} fontSize={13}>
            {texts.ratio}
          </tspan>
          {texts.spread}
        </text>
        {agreement && (
          <text x={verdictAt} dy={4} fill={agreement.agrees ? "var(--good)" : "var(--bad)"}>
            <title>{`What each step returned, against the baseline's. ${AGREEMENT_HINT}`}</title>
            {agreement.error === null ? "differ" : texts.verdict}
          </text>
        )}
      </g>
    );
  });
  const text = rungs.map((rung) => [rung.name, ...Object.values(textsOf(rung))].join(" ").replace(/\s+/g, " ").trim());
  return { height: ROW * rungs.length + 4, content, text: text.join(", ") };
}
