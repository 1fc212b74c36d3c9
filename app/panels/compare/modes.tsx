import { type ReactNode, useMemo, useState } from "react";
import { sum, unique } from "../../analysis/collections.ts";
import { useCatalog, useRun } from "../../store/run.ts";
import { useFocus, useSelection } from "../../store/selection.ts";
import { Select } from "../../ui/controls.tsx";
import { type Column, DataTable } from "../../ui/data-table.tsx";
import { formatKernelTime, formatTime, plural, shortType } from "../../ui/format.ts";
import { KernelCode } from "../../ui/kernel-code.tsx";
import { KernelName } from "../../ui/kernel-name.tsx";
import { lastSeen, type Row, sameWork, totalOf, usagesOf } from "./same-work.ts";

const COLUMNS: readonly Column<Row>[] = [
  { title: "Kernel", cell: (row) => <KernelName entry={row} /> },
  {
    title: "Time",
    hint: "In one call of the graph",
    width: 62,
    className: "number",
    cell: ({ milliseconds }) => (milliseconds === undefined ? "–" : formatKernelTime(milliseconds)),
  },
];

function Side({ title, rows, total }: { title: string; rows: readonly Row[]; total?: number }): ReactNode {
  const [picked, setPicked] = useState(-1);
  const current = Math.max(
    0,
    rows.findIndex(({ kernel }) => kernel.id === picked),
  );
  return (
    <section className="stack" aria-label={`${title} kernels`}>
      <div className="bar">
        <strong>{title}</strong>
        <span className="muted">
          {plural(sum(rows.map(({ launches }) => launches)), "launch", "launches")}
          {total ? `, ${formatTime(total)} a call` : ""}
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

/** One call of a compiled graph, or of its selected lines, beside the same work in eager mode. */
export function ModeComparison(): ReactNode {
  const catalog = useCatalog();
  const focus = useFocus();
  const profiles = useRun((run) => run.profiles);
  const source = useSelection((state) => state.source);
  // A click in one of these listings must not change which listings are shown.
  const [sites, setSites] = useState(focus.sites);
  if (source !== "compare" && sites !== focus.sites) setSites(focus.sites);

  const [picked, setPicked] = useState(-1);
  const usages = useMemo(() => usagesOf(profiles), [profiles]);
  const graphs = useMemo(() => {
    const atLines = [...catalog.kernels.values()].filter(
      (entry) => entry.program.mode === "compiled" && (sites.size === 0 || entry.sites.some((site) => sites.has(site))),
    );
    return unique(atLines.map(({ program }) => program));
  }, [catalog, sites]);
  const graph = useMemo(
    () =>
      graphs.find(({ program }) => program === picked) ??
      graphs.toSorted((a, b) => lastSeen(a, usages) - lastSeen(b, usages)).at(-1),
    [graphs, picked, usages],
  );
  const work = useMemo(() => graph && sameWork(graph, sites, catalog, usages), [graph, sites, catalog, usages]);
  if (!graph || !work) {
    return (
      <p className="empty muted">
        Nothing {sites.size > 0 && "on these lines "}was compiled. Run a function both as it is and through
        torch.compile.
      </p>
    );
  }
  const { eager, compiled, unmatched } = work;
  const before = unmatched.length > 0 ? undefined : totalOf(eager);
  const after = totalOf(compiled);
  const missing = `No eager time: ${unmatched.slice(0, 3).join(", ")} did not run eagerly with these types`;
  return (
    <>
      <div className="bar">
        <Select
          label="Compiled graph"
          value={graph}
          options={graphs.map((each) => [
            each,
            `${each.name} → ${shortType(each.calls.at(-1)?.types.join(", ") ?? "")}`,
          ])}
          onChange={({ program }) => setPicked(program)}
        />
        <span className="muted spacer bar-note" role="status" aria-label="Gain in kernel time">
          {unmatched.length > 0 && missing}
          {before && after ? (
            <>
              <strong>{(before / after).toFixed(2)}×</strong> in kernel time, for the same operator calls
            </>
          ) : null}
        </span>
      </div>
      <div className="sides">
        <Side title="Eager" rows={eager} total={before} />
        <Side title="Compiled" rows={compiled} total={after} />
      </div>
    </>
  );
}
