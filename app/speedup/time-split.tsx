import type { ReactNode } from "react";
import type { Site } from "../../engine/protocol/index.ts";
import { sum } from "../analysis/collections.ts";
import { formatShare, formatTime } from "../ui/format.ts";
import type { Finding, Ladder } from "./ladder.ts";

const TITLES: Record<Finding["kind"], string> = {
  read: "A read in the loop",
  break: "A graph break",
  recompile: "Recompiles",
  attention: "Attention by hand",
  ceiling: "A kernel far from its ceiling",
  width: "A width that is not a multiple of 4",
};

/** Kernels have the colours that they have in the timeline. */
const COLORS = new Map([
  ["host", "var(--series-7)"],
  ["idle device", "var(--edge)"],
  ["matrix products", "var(--series-0)"],
  ["elementwise", "var(--series-1)"],
  ["attention", "var(--series-2)"],
  ["reductions", "var(--series-3)"],
]);
const colorOf = (name: string): string => COLORS.get(name) ?? "var(--series-5)";

export function TimeSplit({ ladder, link }: { ladder: Ladder; link(site: Site): ReactNode }): ReactNode {
  const { parts, findings } = ladder;
  const total = sum(parts.map(({ milliseconds }) => milliseconds));
  if (total === 0) return null;
  return (
    <section className="time-split" aria-label="Where the time goes">
      <h3>Where the time goes, as written</h3>
      <div className="split-bar" aria-hidden>
        {parts.map(({ name, milliseconds }) => (
          <i key={name} title={name} style={{ flexGrow: milliseconds / total, background: colorOf(name) }} />
        ))}
      </div>
      <ul className="split-legend">
        {parts.map(({ name, milliseconds }) => (
          <li key={name} title={formatTime(milliseconds)}>
            <i className="dot" style={{ background: colorOf(name) }} />
            {name} <strong>{formatShare(milliseconds / total)}</strong>
          </li>
        ))}
      </ul>
      <ul className="findings" aria-label="Findings">
        {findings.map(({ kind, site, milliseconds, text }, index) => (
          <li key={index}>
            <strong>{TITLES[kind]}</strong> {link(site)}
            <span className="badge warn">
              {formatTime(milliseconds)} {kind === "recompile" ? "in all" : "a step"}
            </span>
            <p className="muted">{text}</p>
          </li>
        ))}
      </ul>
    </section>
  );
}
