import { Flag, Square, Undo2 } from "lucide-react";
import type { ReactNode } from "react";
import { areTied, type RaceResult, type ShaderProblem } from "../../../engine/protocol/index.ts";
import { KERNEL_LANGUAGES } from "../../analysis/own-kernel.ts";
import { race, stop } from "../../sandbox/runner.ts";
import { isSameKernel } from "../../share/document.ts";
import { useLanguage, useProject, writeKernelEdit } from "../../store/project.ts";
import { useRace } from "../../store/race.ts";
import { AgreementBadge, Timing } from "../../ui/agreement.tsx";
import { Button, Check, Empty, Select } from "../../ui/controls.tsx";
import { formatTime } from "../../ui/format.ts";
import { LANGUAGES } from "../../ui/kernel-code.tsx";
import { KernelEditor } from "./kernel-editor.tsx";

const NO_PROBLEMS: readonly ShaderProblem[] = [];

const isNoSlower = ({ edited, original }: Extract<RaceResult, { outcome: "timed" }>): boolean =>
  edited.median < original.median || areTied(edited, original);

function Verdict({ result }: { result: RaceResult | string }): ReactNode {
  const software = useRace(({ venue }) => venue?.device.software);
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
  const language = useLanguage();
  const subject = opened ?? edits.at(0);
  if (!subject) {
    return (
      <Empty icon={Flag} title="Can you beat the compiler?">
        Open a kernel and choose Edit and race. Your version, in WGSL, Triton or the block language, is checked and
        timed against the original on the script's own inputs.
      </Empty>
    );
  }
  const { name, original, replaces } = subject;
  const edit: (typeof edits)[number] = edits.find((item) => isSameKernel(item, subject)) ?? {
    name,
    original,
    replaces,
    edited: original,
  };
  const choices = edits.includes(edit) ? edits : [...edits, edit];
  const result = last && isSameKernel(last.edit, subject) ? last.result : undefined;
  const fresh = last?.edit.edited === edit.edited;
  const problems = fresh && typeof result === "object" && result.outcome === "invalid" ? result.problems : NO_PROBLEMS;
  const change = (edited: string): void => {
    useRace.setState({ subject });
    writeKernelEdit({ name, original, replaces, edited });
  };
  const timed = fresh && typeof result === "object" && result.outcome === "timed" ? result : undefined;
  const mayKeep = timed?.agreement.agrees && edit.edited !== original && (replaces || isNoSlower(timed));
  const { title, syntax } = LANGUAGES[replaces ? KERNEL_LANGUAGES[language] : "wgsl"];
  const hint = running
    ? "Running the script up to this kernel…"
    : edit.kept
      ? "It runs in the place of the generated kernel, until you change it."
      : replaces
        ? `${title}: keep the names of the tensors and scalars. The body, the grid and the sizes are yours.`
        : "Keep the bindings as they are. The grid stays the same.";
  return (
    <>
      <div className="bar wraps">
        <Select
          label="Edited kernel"
          value={edit}
          options={choices.map((item) => [item, item.name])}
          onChange={(item) => useRace.setState({ subject: item })}
        />
        <span className="spacer" />
        {(mayKeep || edit.kept) && (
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
      <KernelEditor key={original} syntax={syntax} text={edit.edited} problems={problems} onChange={change} />
      <div className="details" role="status" aria-label="Race result" tabIndex={0}>
        {result ? <Verdict result={result} /> : <span className="muted">{hint}</span>}
        {result && !fresh && <span className="muted"> You have edited it since.</span>}
      </div>
    </>
  );
}
