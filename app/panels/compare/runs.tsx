import { History } from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";
import { useShallow } from "zustand/react/shallow";
import { groupBy } from "../../analysis/collections.ts";
import { DiffView } from "../../editor/diff-view.tsx";
import { usePreviousRun, useRun } from "../../store/run.ts";
import { select } from "../../store/selection.ts";
import { Empty } from "../../ui/controls.tsx";
import { type Column, DataTable } from "../../ui/data-table.tsx";
import { formatKernelTime } from "../../ui/format.ts";
import { LANGUAGES, machineLanguage } from "../../ui/kernel-code.tsx";
import { KernelName } from "../../ui/kernel-name.tsx";
import { type Change, diffRuns, type Version } from "./run-diff.ts";

const TONES = { added: "good", removed: "bad", changed: "warn", same: "" };
const timeOf = (version?: Version): string =>
  version?.milliseconds === undefined ? "–" : formatKernelTime(version.milliseconds);

const COLUMNS: readonly Column<Change>[] = [
  { title: "Kernel", cell: ({ before, after = before }) => after && <KernelName entry={after} /> },
  { title: "Code", width: 76, cell: ({ status }) => <span className={`badge ${TONES[status]}`}>{status}</span> },
  { title: "Before", width: 64, className: "number", cell: ({ before }) => timeOf(before) },
  { title: "Now", width: 64, className: "number", cell: ({ after }) => timeOf(after) },
];

function textOf(version: Version | undefined): string {
  const language = version && machineLanguage(version.kernel);
  const listings = version?.kernel.listings.filter((listing) => listing.language === language) ?? [];
  return listings.map(({ text }) => text).join("\n");
}

export function RunComparison(): ReactNode {
  const previous = usePreviousRun();
  const run = useRun(useShallow(({ programs, profiles, sites, files }) => ({ programs, profiles, sites, files })));
  const changes = useMemo(() => diffRuns(previous, run), [previous, run]);
  const [current, setCurrent] = useState(0);
  if (previous.status === "idle") {
    return (
      <Empty icon={History} title="One run so far">
        Change the script and run it again, to see which kernels changed and how their times moved.
      </Empty>
    );
  }
  const { before, after } = changes[current] ?? {};
  const shown = after ?? before;
  const pick = (change: Change): void => {
    setCurrent(changes.indexOf(change));
    if (change.after) select({ kind: "kernel", kernel: change.after.kernel.id }, "compare");
  };
  return (
    <>
      <div className="bar muted">
        {[...groupBy(changes, ({ status }) => status)].map(([status, group]) => `${group.length} ${status}`).join(", ")}
      </div>
      <div className="split">
        <DataTable label="Changed kernels" rows={changes} columns={COLUMNS} current={current} onPick={pick} />
        <div className="stack">
          {shown && (
            <DiffView
              before={textOf(before)}
              after={textOf(after)}
              language={LANGUAGES[machineLanguage(shown.kernel)].syntax}
            />
          )}
        </div>
      </div>
    </>
  );
}
