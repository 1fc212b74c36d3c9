import type { ReactNode } from "react";
import type { Site } from "../../engine/protocol/index.ts";
import { formatTime } from "../ui/format.ts";
import { SplitBar } from "../ui/split-bar.tsx";
import type { Finding, Ladder } from "./ladder.ts";

const TITLES: Record<Finding["kind"], string> = {
  read: "A read in the loop",
  break: "A graph break",
  recompile: "Recompiles",
  attention: "Attention by hand",
  ceiling: "A kernel far from its ceiling",
  width: "A width that is not a multiple of 4",
};

export function TimeSplit({ ladder, link }: { ladder: Ladder; link(site: Site): ReactNode }): ReactNode {
  const { parts, findings } = ladder;
  if (parts.length === 0) return null;
  return (
    <section className="time-split" aria-label="Where the time goes">
      <h3>Where the time goes, as written</h3>
      <SplitBar parts={parts} />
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
