import type { ReactNode } from "react";
import { describeDevice } from "../store/devices.ts";
import { updateProject } from "../store/project.ts";
import type { AttributedResults } from "../store/results.ts";

/** Says whose results a panel shows, when some came with a link. */
export function Attribution({ results }: { results: readonly AttributedResults[] }): ReactNode {
  if (results.every(({ own }) => own)) return null;
  return (
    <ul className="attribution" aria-label="Whose results">
      {results.map(({ who, device, engine, date, outdated }) => (
        <li key={who}>
          <strong>{who}</strong> {describeDevice(device)} · Brazier {engine} · {date}{" "}
          {outdated && <span className="badge warn">measured with other code</span>}
        </li>
      ))}
      <li>
        <button type="button" className="link" onClick={() => updateProject({ results: [] })}>
          Remove the others' results
        </button>
      </li>
    </ul>
  );
}
