import { type ReactNode, useMemo, useState } from "react";
import { create } from "zustand";
import {
  bytesSent,
  estimateStep,
  type Hardware,
  type PlanStep,
  secondsOf,
  type ShardingPlan,
} from "../../../engine/protocol/index.ts";
import { sum } from "../../analysis/collections.ts";
import { useRun } from "../../store/run.ts";
import { select } from "../../store/selection.ts";
import { Scroller } from "../../ui/controls.tsx";
import { type Column, DataTable } from "../../ui/data-table.tsx";
import { formatBytes, formatCount, formatShare, formatTime } from "../../ui/format.ts";
import { colorOf, describeStep, Lanes, type TimedStep } from "./lanes.tsx";

interface FigureProps {
  readonly label: string;
  readonly unit: string;
  /** How much one of the unit is. */
  readonly scale: number;
  readonly value: number;
  onChange(value: number): void;
}

/** Keeps the last good figure while the text is not one. Only a latency can be 0. */
function FigureInput({ label, unit, scale, value, onChange }: FigureProps): ReactNode {
  return (
    <label>
      <input
        type="number"
        aria-label={`${label} in ${unit}`}
        min={0}
        step="any"
        defaultValue={Number((value / scale).toPrecision(6))}
        onChange={({ target: { valueAsNumber: given } }) =>
          (given > 0 || (given === 0 && scale < 1)) && onChange(given * scale)
        }
      />
      {unit}
    </label>
  );
}

function Assumptions({ hardware, onChange }: { hardware: Hardware; onChange(hardware: Hardware): void }): ReactNode {
  const { mesh, flops } = hardware;
  return (
    <div className="assumptions" role="group" aria-label="Assumed hardware">
      <span>
        <span className="muted">each rank</span>
        <FigureInput
          label="Each rank's speed"
          unit="TFLOP/s"
          scale={1e12}
          value={flops}
          onChange={(value) => onChange({ mesh, flops: value })}
        />
      </span>
      {mesh.map((link, at) => {
        const change = (part: Partial<typeof link>): void =>
          onChange({ flops, mesh: mesh.with(at, { ...link, ...part }) });
        return (
          <span key={at}>
            <span className="muted">{link.name} link</span>
            <FigureInput
              label={`${link.name} link speed`}
              unit="GB/s"
              scale={1e9}
              value={link.bandwidth}
              onChange={(bandwidth) => change({ bandwidth })}
            />
            <FigureInput
              label={`${link.name} latency`}
              unit="µs"
              scale={1e-6}
              value={link.latency}
              onChange={(latency) => change({ latency })}
            />
          </span>
        );
      })}
    </div>
  );
}

const sizeOf = (step: PlanStep): string =>
  step.kind === "compute" ? `${formatCount(step.flops)}FLOP` : formatBytes(step.bytes);

const COLUMNS: readonly Column<TimedStep>[] = [
  { title: "Pass", width: 76, className: "muted", cell: ({ step }) => step.phase },
  {
    title: "Work",
    width: 170,
    cell: ({ step }) => (
      <>
        <i className="key" style={{ background: colorOf(step) }} />
        {describeStep(step)}
      </>
    ),
  },
  {
    title: "For",
    cell: ({ step }) => (
      <>
        {step.module || "the model"}{" "}
        {step.kind !== "compute" && (
          <span className={step.implicit ? "forced" : "muted"}>
            {step.implicit ? `forced by ${step.cause}` : step.cause}
          </span>
        )}
      </>
    ),
  },
  {
    title: "Size",
    hint: "Of the whole tensor within one group of ranks",
    width: 104,
    className: "number",
    cell: ({ step }) => sizeOf(step),
  },
  {
    title: "Time",
    hint: "An estimate",
    width: 76,
    className: "number",
    cell: ({ seconds }) => (seconds < 1e-8 ? "< 0.01 µs" : formatTime(seconds * 1000)),
  },
];

/** What the user typed, by the figures that the script gave. It holds for every plan on that mesh, and every run. */
const useTypedHardware = create<Readonly<Record<string, Hardware>>>(() => ({}));

/** The collectives and the products of one step, and their time on the assumed hardware. */
export function Step({ plan }: { plan: ShardingPlan }): ReactNode {
  const key = JSON.stringify([plan.mesh, plan.flops]);
  const hardware = useTypedHardware((typed) => typed[key]) ?? plan;
  const setHardware = (typed: Hardware): void => useTypedHardware.setState({ [key]: typed });
  const [current, setCurrent] = useState(-1);
  const sites = useRun((run) => run.sites);
  const timed = useMemo(() => {
    const all: TimedStep[] = [];
    for (const [index, step] of plan.steps.entries()) {
      const start = index === 0 ? 0 : all[index - 1].start + all[index - 1].seconds;
      all.push({ index, step, start, seconds: secondsOf(step, hardware) });
    }
    return all;
  }, [plan, hardware]);
  const { total, compute, communication } = estimateStep(plan.steps, hardware);
  const collectives = plan.steps.filter((step) => step.kind !== "compute");
  const pick = ({ index, step }: TimedStep): void => {
    setCurrent(index);
    const site = step.kind === "compute" ? undefined : sites[step.site];
    if (site?.line) select({ kind: "line", file: site.file, line: site.line }, "distributed");
  };
  const facts = {
    "Estimated step": formatTime(total * 1000),
    Compute: formatTime(compute * 1000),
    Communication: `${formatTime(communication * 1000)} (${formatShare(communication / (total || 1))})`,
    Collectives: collectives.length.toLocaleString("en"),
    "Sent by a rank": formatBytes(sum(collectives.map(bytesSent))),
    Parameters: formatCount(plan.parameter_count),
  };
  return (
    <Scroller label="One step">
      <div className="sharding">
        <dl className="facts" title="Ring collectives and matrix products, with no overlap between them">
          {Object.entries(facts).map(([term, value]) => (
            <div key={term}>
              <dt>{term}</dt>
              <dd>{value}</dd>
            </div>
          ))}
        </dl>
        <Lanes mesh={plan.mesh} steps={timed} current={current} onPick={pick} />
        <Assumptions hardware={hardware} onChange={setHardware} />
      </div>
      <div className="sharding-steps">
        <DataTable label="Collectives and products" rows={timed} columns={COLUMNS} current={current} onPick={pick} />
      </div>
    </Scroller>
  );
}
