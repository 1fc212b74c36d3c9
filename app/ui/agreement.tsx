import type { ReactNode } from "react";
import type { Agreement, Spread } from "../../engine/protocol/index.ts";
import type { Speedup } from "../analysis/speedup.ts";
import { formatNumber, formatTime } from "./format.ts";

export const AGREEMENT_HINT =
  "The largest difference of an element, as a share of its own size plus the typical size. Integers must be equal";
export const SPEEDUP_HINT = "The ratio of the medians, ± the spread that their quartiles give it";

export function describeAgreement({ agrees, error }: Agreement): string {
  const verdict = agrees ? "agree" : "differ";
  if (error === null) return `${verdict} in shape or in NaNs`;
  return `${verdict} ${error === 0 ? "exactly" : `${agrees ? "to" : "by"} ${formatNumber(Number(error.toPrecision(1)))}`}`;
}

export function AgreementBadge({ agreement }: { agreement: Agreement }): ReactNode {
  return (
    <span className={`badge ${agreement.agrees ? "good" : "bad"}`} title={AGREEMENT_HINT}>
      {describeAgreement(agreement)}
      {agreement.trial && ` on ${agreement.trial}`}
    </span>
  );
}

export function SpeedupFigure({ speedup }: { speedup: Speedup }): ReactNode {
  return (
    <span title={SPEEDUP_HINT}>
      <strong>{speedup.ratio.toFixed(2)}×</strong> <span className="muted">± {speedup.spread.toFixed(2)}</span>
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
