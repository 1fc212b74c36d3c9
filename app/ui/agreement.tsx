import type { ReactNode } from "react";
import type { Agreement, Spread } from "../../engine/protocol/index.ts";
import { formatNumber, formatTime } from "./format.ts";

export function AgreementBadge({ agreement }: { agreement: Agreement }): ReactNode {
  const { agrees, error, trial } = agreement;
  const detail =
    error === null
      ? "in shape or in NaNs"
      : error === 0
        ? "exactly"
        : `${agrees ? "to" : "by"} ${formatNumber(Number(error.toPrecision(1)))}`;
  return (
    <span
      className={`badge ${agrees ? "good" : "bad"}`}
      title="The largest difference of an element, as a share of its own size plus the typical size. Integers must be equal"
    >
      {agrees ? "agree" : "differ"} {detail}
      {trial && ` on ${trial}`}
    </span>
  );
}

/** A median with half the distance between its quartiles. */
export function Timing({ time }: { time: Spread }): ReactNode {
  const quartiles = `Quartiles ${formatTime(time.low)} and ${formatTime(time.high)}, of ${time.samples} samples`;
  return (
    <span title={quartiles}>
      {formatTime(time.median)} <span className="muted">± {formatTime((time.high - time.low) / 2)}</span>
    </span>
  );
}
