import { Flag, Square, Undo2 } from "lucide-react";
import type { ReactNode } from "react";
import { areTied, type RaceResult, type ShaderProblem } from "../../../engine/protocol/index.ts";
import { race, stop } from "../../sandbox/runner.ts";
import { useDevices } from "../../store/devices.ts";
import { useProject, writeKernelEdit } from "../../store/project.ts";
import { useRace } from "../../store/race.ts";
import { AgreementBadge, Timing } from "../../ui/agreement.tsx";
import { Button, Check, Empty, Select } from "../../ui/controls.tsx";
import { formatTime } from "../../ui/format.ts";
import { ShaderEditor } from "./shader-editor.tsx";

const NO_PROBLEMS: readonly ShaderProblem[] = [];

/** It is right, and no slower. */
const isWin = ({ agreement, edited, original }: Extract<RaceResult, { outcome: "timed" }>): boolean =>
  agreement.agrees && (edited.median < original.median || areTied(edited, original));

function Verdict({ result }: { result: RaceResult | string }): ReactNode {
  const software = useDevices(({ devices }) => devices?.some((device) => device.software));
  if (typeof result === "string") return <span className="error">{result}</span>;
  if (result.outcome === "invalid") {
    const [problem] = result.problems;
    return (
      <span className="error">
        It does not compile. Line {problem?.line}: {problem?.message}
      </span>
    );
  }
  const { original, edited, agreement, compileMilliseconds, method } = result;
  const tied = areTied(original, edited);
  return (
    <dl className="facts" title={`Timed as ${method}`}>
      <div>
        <dt>Original</dt>
        <dd>
          <Timing time={original} />
        </dd>
      </div>
      <div>
        <dt>Yours</dt>
        <dd>
          <Timing time={edited} />
        </dd>
      </div>
      <div>
        <dt>Speedup</dt>
        <dd>
          <strong>{(original.median / edited.median).toFixed(2)}×</strong>{" "}
          {tied && <span className="muted">within the noise</span>}
        </dd>
      </div>
      <div>
        <dt>Outputs</dt>
        <dd>
          <AgreementBadge agreement={agreement} />
        </dd>
      </div>
      <div>
        <dt>Compile</dt>
        <dd>{formatTime(compileMilliseconds)}</dd>
      </div>
      {software && (
        <div>
          <dt>Adapter</dt>
          <dd>
            <span className="badge warn">software</span>
          </dd>
        </div>
      )}
    </dl>
  );
}

export default function RacePanel(): ReactNode {
  const edits = useProject((state) => state.document.edits);
  const { subject: opened, running, last } = useRace();
  const subject = opened ?? edits.at(0);
  if (!subject) {
    return (
      <Empty icon={Flag} title="Can you beat the compiler?">
        Run on WebGPU, open a kernel's WGSL and choose Edit and race. Your version is checked and timed against the
        original, on the script's own inputs.
      </Empty>
    );
  }
  const { name, original } = subject;
  const edit: (typeof edits)[number] = edits.find((item) => item.original === original) ?? {
    name,
    original,
    edited: original,
  };
  const choices = edits.includes(edit) ? edits : [...edits, edit];
  const result = last?.edit.original === original ? last.result : undefined;
  const fresh = last?.edit.edited === edit.edited;
  const problems = fresh && typeof result === "object" && result.outcome === "invalid" ? result.problems : NO_PROBLEMS;
  const change = (edited: string): void => {
    useRace.setState({ subject });
    writeKernelEdit({ name, original, edited });
  };
  const hasWon = fresh && typeof result === "object" && result.outcome === "timed" && isWin(result);
  const hint = running
    ? "Running the script up to this kernel…"
    : edit.kept
      ? "It runs in the place of the generated kernel, until you change it."
      : "Keep the bindings as they are. The grid stays the same.";
  return (
    <>
      <div className="bar">
        <Select
          label="Edited kernel"
          value={edit}
          options={choices.map((item) => [item, item.name])}
          onChange={(item) => useRace.setState({ subject: item })}
        />
        <span className="spacer" />
        {(hasWon || edit.kept) && (
          <Check
            label="Use it in runs"
            value={edit.kept ?? false}
            onChange={(kept) => writeKernelEdit({ ...edit, kept })}
          />
        )}
        <Button label="Revert" icon={Undo2} disabled={edit.edited === original} onClick={() => change(original)} />
        {running ? (
          <Button label="Stop the race" icon={Square} onClick={stop} />
        ) : (
          <Button label="Race" icon={Flag} look="primary" onClick={() => void race(edit)} />
        )}
      </div>
      <ShaderEditor key={original} text={edit.edited} problems={problems} onChange={change} />
      <div className="details" role="status" aria-label="Race result" tabIndex={0}>
        {result ? <Verdict result={result} /> : <span className="muted">{hint}</span>}
        {result && !fresh && <span className="muted"> You have edited it since.</span>}
      </div>
    </>
  );
}
