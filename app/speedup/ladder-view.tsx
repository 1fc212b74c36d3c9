/** A ladder with its headline, the changes of the chosen rung, and where the time goes. */
import { type ReactNode, useState } from "react";
import type { Site } from "../../engine/protocol/index.ts";
import { describeSite } from "../analysis/catalog.ts";
import { describeDevice } from "../store/devices.ts";
import { SiteLink } from "../ui/site-link.tsx";
import { bestOf, describeStep, headlineOf, type Ladder } from "./ladder.ts";
import { LadderTable } from "./ladder-table.tsx";
import { RungChanges } from "./rung-changes.tsx";
import { TimeSplit } from "./time-split.tsx";

interface Props {
  readonly ladder: Ladder;
  /** The rung that is being timed. */
  readonly current?: number;
  /** `brief` has only the ladder. */
  readonly look: "editor" | "report" | "brief";
  /** It stands right below the ladder. */
  readonly children?: ReactNode;
}

export function LadderView({ ladder, current = -1, look, children }: Props): ReactNode {
  const [name, setName] = useState<string>();
  const chosen = ladder.rungs.find((rung) => rung.name === name) ?? bestOf(ladder);
  const [{ device, note }] = ladder.rungs;
  const link = (site: Site): ReactNode =>
    look === "editor" ? <SiteLink site={site} /> : <code className="place">{describeSite(site)}</code>;
  return (
    <div className="ladder-view">
      <header>
        <h3>{current < 0 ? headlineOf(ladder) : "Timing each variant…"}</h3>
        <p className="muted">
          {describeStep(ladder)} at {link(ladder.site)}
          {device && ` on ${describeDevice(device)}`}
        </p>
        {note && <p className="caution">{note}</p>}
      </header>
      <LadderTable ladder={ladder} current={current} chosen={chosen} onChoose={(rung) => setName(rung.name)} />
      {children}
      {look !== "brief" && <RungChanges ladder={ladder} rung={chosen} mayApply={look === "editor" && current < 0} />}
      {look !== "brief" && <TimeSplit ladder={ladder} link={link} />}
    </div>
  );
}
