import type { ReactNode } from "react";
import { speedupOf } from "../analysis/speedup.ts";
import { AgreementBadge, SpeedupFigure, Timing } from "../ui/agreement.tsx";
import { formatBytes, formatTime } from "../ui/format.ts";
import { bestOf, type Ladder, longestBar, type Rung } from "./ladder.ts";
import "./speedup.css";

function Verdict({ rung, isFirst, isCurrent }: { rung: Rung; isFirst: boolean; isCurrent: boolean }): ReactNode {
  if (rung.failure) return <span className="badge bad">failed</span>;
  if (isCurrent) return <span className="muted">timing…</span>;
  if (rung.agreement) return <AgreementBadge agreement={rung.agreement} />;
  return <span className="muted">{!rung.time ? "not run" : isFirst ? "baseline" : "not checked"}</span>;
}

interface Props {
  readonly ladder: Ladder;
  /** The rung that is being timed. */
  readonly current: number;
  readonly chosen: Rung;
  onChoose(rung: Rung): void;
}

export function LadderTable({ ladder, current, chosen, onChoose }: Props): ReactNode {
  const { rungs, kind } = ladder;
  const [first] = rungs;
  const best = bestOf(ladder);
  const slowest = longestBar(rungs.map(({ time }) => time?.median ?? 0));
  return (
    <table className="table rungs" aria-label="Ladder">
      <thead>
        <tr>
          <th>Variant</th>
          <th className="number">Step</th>
          <th className="number">Speedup</th>
          <th className="number roomy" title="The most that the device held while steps were timed">
            Memory
          </th>
          <th className="number roomy" title="What the first steps took beyond later ones, mostly to compile">
            First call
          </th>
          <th>{kind === "training" ? "Losses" : "Outputs"}</th>
        </tr>
      </thead>
      <tbody>
        {rungs.map((rung, index) => {
          const { name, time, peakBytes, firstCall } = rung;
          const speedup = index > 0 && speedupOf(time, first.time);
          const tone = index === 0 ? "first" : rung === best ? "best" : "other";
          return (
            <tr key={index} className={rung === chosen ? "chosen" : undefined} onClick={() => onChoose(rung)}>
              <td>
                <button type="button" aria-pressed={rung === chosen}>
                  {name}
                </button>
                <span className="rung-bar">
                  {time && (
                    <i
                      data-tone={tone}
                      data-cut={time.median > slowest}
                      style={{ width: `${Math.min(100, (100 * time.median) / slowest)}%` }}
                    />
                  )}
                </span>
              </td>
              <td className="number">{time && <Timing time={time} />}</td>
              <td className="number">{speedup && <SpeedupFigure speedup={speedup} />}</td>
              <td className="number roomy">{peakBytes !== null && formatBytes(peakBytes)}</td>
              <td className="number roomy">{firstCall !== null && (firstCall > 0 ? formatTime(firstCall) : "–")}</td>
              <td>
                <Verdict rung={rung} isFirst={index === 0} isCurrent={index === current} />
              </td>
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}
