import { Check } from "lucide-react";
import type { ReactNode } from "react";
import { offerUndo } from "../store/notices.ts";
import { updateProject, useProject } from "../store/project.ts";
import { select } from "../store/selection.ts";
import { showPanel } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";
import { formatBytes, formatTime } from "../ui/format.ts";
import { applyEdits, type Files, hunksOf, measuredFiles } from "./edits.ts";
import type { Ladder, Rung } from "./ladder.ts";

const DEVICES = { cpu: "CPU", webgpu: "WebGPU", mps: "Apple profile" };

function apply(rung: Rung, measured: Files): void {
  const { files, settings } = useProject.getState().document;
  updateProject({
    files: applyEdits(measured, rung.edits),
    settings: { ...settings, device: rung.setting ?? settings.device },
  });
  const [edit] = rung.edits.slice(-1);
  if (edit && Object.hasOwn(files, edit.file)) {
    const { line } = hunksOf(measured, { edits: [edit] })[0];
    useProject.setState({ activeFile: edit.file });
    select({ kind: "line", file: edit.file, line }, "speedup");
  }
  // The button is about to go.
  showPanel("speedup", true);
  offerUndo(
    `The script is now ${rung.edits.length > 0 || rung.setting ? `"${rung.name}"` : "as it was written"}.`,
    () => updateProject({ files, settings }),
  );
}

/** The lines that a rung changes, and the button that changes them. */
export function RungChanges({ ladder, rung, mayApply }: { ladder: Ladder; rung: Rung; mayApply: boolean }): ReactNode {
  const { files, settings } = useProject((state) => state.document);
  const measured = measuredFiles(ladder, files);
  const isSet = !rung.setting || rung.setting === settings.device;
  const isApplied = JSON.stringify(measured?.applied) === JSON.stringify(rung.edits) && isSet;
  if (isApplied && rung === ladder.rungs[0]) return null;
  return (
    <section className="changes" aria-label="Changes">
      <header>
        <strong>{rung.name}</strong>
        <span className="muted spacer">
          {rung.peakBytes !== null && rung.firstCall !== null && (
            <span className="cramped">
              {formatBytes(rung.peakBytes)}, first call {formatTime(rung.firstCall)}
            </span>
          )}
        </span>
        {mayApply && measured && !rung.failure && !isApplied && (
          <Button label="Apply" icon={Check} onClick={() => apply(rung, measured.files)} />
        )}
        {isApplied && <span className="badge">the script as it is now</span>}
      </header>
      {rung.failure && <p className="error">{rung.failure}</p>}
      {rung.note && rung !== ladder.rungs[0] && <p className="caution">{rung.note}</p>}
      {rung.withKernels && <p>Your kept kernels run in the place of the generated ones, as in any run.</p>}
      {rung.setting && <p>The device is set to {DEVICES[rung.setting]}.</p>}
      {!measured && <p className="caution">The code has changed since. Speed it up again to see the lines.</p>}
      {measured &&
        hunksOf(measured.files, rung).map(({ file, line, lines }) => (
          <div key={`${file} ${line}`} className="hunk">
            <span className="muted">
              {file}:{line}
            </span>
            <pre>
              {lines.map(([sign, text], index) => (
                <span key={index} data-sign={sign}>{`${sign} ${text}\n`}</span>
              ))}
            </pre>
          </div>
        ))}
    </section>
  );
}
