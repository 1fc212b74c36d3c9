import type { ReactNode } from "react";
import { run } from "../sandbox/runner.ts";
import { describeDevice } from "../store/devices.ts";
import { removeOthersResults, updateSettings } from "../store/project.ts";
import type { AttributedResults } from "../store/results.ts";
import { useRun } from "../store/run.ts";

const UNFINISHED = { running: "shared while it ran", stopped: "stopped early", failed: "the run failed" };

/** Says whose results a panel shows, unless they are just those of the run that the user has watched. */
export function Attribution({ results }: { results: readonly AttributedResults[] }): ReactNode {
  const idle = useRun(({ status }) => status === "idle");
  const theirs = results.find(({ own }) => !own);
  if (results.length === 0 || (!theirs && !idle)) return null;
  const ownSize = results.find(({ own }) => own)?.size;
  const runAtTheirSize = (): void => {
    updateSettings({ size: theirs?.size });
    void run();
  };
  return (
    <ul className="attribution" aria-label="Whose results">
      {results.map(({ who, own, device, size, engine, date, outdated, unfinished }) => (
        <li key={who}>
          <strong>{who}</strong> {describeDevice(device)} {size && `· ${size} size `}· Brazier {engine} · {date}{" "}
          {outdated && <span className="badge warn">measured with other code</span>}{" "}
          {unfinished && !(own && unfinished === "running") && (
            <span className="badge warn">{UNFINISHED[unfinished]}</span>
          )}
        </li>
      ))}
      {theirs?.size && ownSize && theirs.size !== ownSize && (
        <li>
          <button type="button" className="link" onClick={runAtTheirSize}>
            Run at the {theirs.size} size, to compare
          </button>
        </li>
      )}
      {theirs && (
        <li>
          <button type="button" className="link" onClick={removeOthersResults}>
            Remove the others' results
          </button>
        </li>
      )}
    </ul>
  );
}
