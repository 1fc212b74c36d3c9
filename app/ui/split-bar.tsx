import type { ReactNode } from "react";
import { sum } from "../analysis/collections.ts";
import type { Part } from "../analysis/time-split.ts";
import { formatShare, formatTime } from "./format.ts";

/** Kernels have the colours that they have in the timeline. */
const COLORS = new Map([
  ["host", "var(--series-7)"],
  ["idle device", "var(--edge)"],
  ["matrix products", "var(--series-0)"],
  ["elementwise", "var(--series-1)"],
  ["attention", "var(--series-2)"],
  ["reductions", "var(--series-3)"],
  ["between kernels", "var(--series-4)"],
]);
const colorOf = (name: string): string => COLORS.get(name) ?? "var(--series-5)";

/** Less would read as 0.0%. */
const LEAST_SHARE = 0.0005;

/** The parts of a step's time. */
export function SplitBar({ parts }: { parts: readonly Part[] }): ReactNode {
  const total = sum(parts.map(({ milliseconds }) => milliseconds));
  return (
    <>
      <div className="split-bar" aria-hidden>
        {parts.map(({ name, milliseconds }) => (
          <i key={name} title={name} style={{ flexGrow: milliseconds / total, background: colorOf(name) }} />
        ))}
      </div>
      <ul className="split-legend">
        {parts
          .filter(({ milliseconds }) => milliseconds >= LEAST_SHARE * total)
          .map(({ name, milliseconds }) => (
            <li key={name} title={formatTime(milliseconds)}>
              <i className="dot" style={{ background: colorOf(name) }} />
              {name} <strong>{formatShare(milliseconds / total)}</strong>
            </li>
          ))}
      </ul>
    </>
  );
}
