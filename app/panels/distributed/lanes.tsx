import type { ReactNode } from "react";
import { COLLECTIVE_KINDS, type MeshDimension, type PlanStep } from "../../../engine/protocol/index.ts";
import { clip, formatBytes, formatTime } from "../../ui/format.ts";
import { useSize } from "../../ui/hooks.ts";
import { seriesColor } from "../../ui/line-chart.tsx";

export interface TimedStep {
  readonly index: number;
  readonly step: PlanStep;
  /** Seconds. */
  readonly start: number;
  readonly seconds: number;
}

const LANE = 20;
const MARGIN = 58;

export const colorOf = ({ kind }: PlanStep): string =>
  seriesColor(kind === "compute" ? 7 : COLLECTIVE_KINDS.indexOf(kind));
export const describeStep = (step: PlanStep): string =>
  step.kind === "compute" ? "matrix products" : `${step.kind} on ${step.mesh_dim}`;

interface Props {
  readonly mesh: readonly MeshDimension[];
  readonly steps: readonly TimedStep[];
  readonly current: number;
  onPick(step: TimedStep): void;
}

/** One rank's step, with a lane for its products and one for each link. The table below has the same for the keyboard. */
export function Lanes({ mesh, steps, current, onPick }: Props): ReactNode {
  const [attach, { width }] = useSize<HTMLDivElement>();
  const lanes = ["compute", ...mesh.map(({ name }) => name)];
  const last = steps.at(-1);
  const total = last ? last.start + last.seconds : 0;
  const room = Math.max(width - MARGIN, 0);
  const xOf = (seconds: number): number => MARGIN + (seconds / (total || 1)) * room;
  const turn = steps.find(({ step }) => step.phase === "backward");
  const bottom = lanes.length * LANE;
  return (
    <div ref={attach} className="sharding-lanes" role="img" aria-label="Timeline of one step">
      <svg width={width} height={bottom + 16} fontSize={11}>
        {lanes.map((name, lane) => (
          <g key={lane} transform={`translate(0 ${lane * LANE})`}>
            <text y={13} fill="var(--muted)">
              {clip(name, 8)}
            </text>
            <rect x={MARGIN} width={room} height={LANE - 3} fill="var(--grid)" />
          </g>
        ))}
        {steps.map((timed) => {
          const { index, step, start, seconds } = timed;
          const length = xOf(seconds) - MARGIN;
          const y = (step.kind === "compute" ? 0 : lanes.indexOf(step.mesh_dim, 1)) * LANE;
          const size = step.kind === "compute" ? "" : formatBytes(step.bytes);
          return (
            <g key={index} transform={`translate(${xOf(start)} ${y})`} cursor="pointer" onClick={() => onPick(timed)}>
              <title>{`${describeStep(step)} ${size}: ${formatTime(seconds * 1000)}`}</title>
              <rect
                width={Math.max(length > 3 ? length - 1 : length, 0.5)}
                height={LANE - 3}
                fill={colorOf(step)}
                stroke={index === current ? "var(--text)" : undefined}
                strokeWidth={2}
              />
              {length > size.length * 6.5 + 6 && (
                <text x={3} y={12.5} fill="var(--surface)">
                  {size}
                </text>
              )}
            </g>
          );
        })}
        {turn && <rect x={xOf(turn.start)} width={1} height={bottom + 13} fill="var(--muted)" />}
        <g fill="var(--muted)" transform={`translate(0 ${bottom + 11})`}>
          <text x={MARGIN}>forward</text>
          {turn && <text x={Math.max(xOf(turn.start) + 4, MARGIN + 48)}>backward</text>}
          <text x={width} textAnchor="end">
            {formatTime(total * 1000)}
          </text>
        </g>
      </svg>
    </div>
  );
}
