import { type ReactNode, useMemo, useState } from "react";
import { type KernelEntry, latestUsage, type Usage } from "../../analysis/catalog.ts";
import { sum } from "../../analysis/collections.ts";
import { useCatalog, useRun } from "../../store/run.ts";
import { useFocus, useSelection } from "../../store/selection.ts";
import { type Column, DataTable } from "../../ui/data-table.tsx";
import { formatKernelTime, formatTime, plural } from "../../ui/format.ts";
import { KernelCode } from "../../ui/kernel-code.tsx";
import { KernelName } from "../../ui/kernel-name.tsx";

interface Row extends KernelEntry {
  readonly usage: Usage | undefined;
}

const COLUMNS: readonly Column<Row>[] = [
  { title: "Kernel", cell: (row) => <KernelName entry={row} /> },
  {
    title: "Time",
    width: 62,
    className: "number",
    cell: ({ usage }) => (usage ? formatKernelTime(usage.milliseconds) : "–"),
  },
];

function Side({ title, rows }: { title: string; rows: readonly Row[] }): ReactNode {
  const [picked, setPicked] = useState(-1);
  const current = Math.max(
    0,
    rows.findIndex(({ kernel }) => kernel.id === picked),
  );
  const total = sum(rows.map(({ usage }) => usage?.milliseconds ?? 0));
  return (
    <section className="stack" aria-label={`${title} kernels`}>
      <div className="bar">
        <strong>{title}</strong>
        <span className="muted">
          {plural(rows.length, "kernel")}
          {total > 0 && `, ${formatTime(total)}`}
        </span>
      </div>
      <DataTable
        label={`${title} kernel table`}
        rows={rows}
        columns={COLUMNS}
        current={current}
        onPick={({ kernel }) => setPicked(kernel.id)}
      />
      {rows[current] ? (
        <KernelCode entry={rows[current]} panel="compare" />
      ) : (
        <p className="empty muted">No kernel of these lines ran in {title.toLowerCase()} mode.</p>
      )}
    </section>
  );
}

/** The eager and the compiled kernels of the selected lines, or of the whole script. */
export function ModeComparison(): ReactNode {
  const catalog = useCatalog();
  const focus = useFocus();
  const profiles = useRun((run) => run.profiles);
  const source = useSelection((state) => state.source);
  // A click in one of these listings must not change which listings are shown.
  const [sites, setSites] = useState(focus.sites);
  if (source !== "compare" && sites !== focus.sites) setSites(focus.sites);

  const [eager, compiled] = useMemo(() => {
    const usage = latestUsage(profiles);
    const all = [...catalog.kernels].map(([id, entry]) => ({ ...entry, usage: usage.get(id) }));
    const side = (mode: string, lines: ReadonlySet<number>): Row[] => {
      const rows = all.filter(
        (row) => row.program.mode === mode && (lines.size === 0 || row.sites.some((site) => lines.has(site))),
      );
      return rows.some((row) => row.usage) ? rows.filter((row) => row.usage) : rows;
    };
    const fused = side("compiled", sites);
    // A fused kernel does the work of other lines too, and a fair comparison counts their eager kernels.
    return [side("eager", sites.size > 0 ? new Set([...sites, ...fused.flatMap((row) => row.sites)]) : sites), fused];
  }, [catalog, profiles, sites]);

  return (
    <div className="sides">
      <Side title="Eager" rows={eager} />
      <Side title="Compiled" rows={compiled} />
    </div>
  );
}
