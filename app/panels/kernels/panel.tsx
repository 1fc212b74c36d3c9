import { Cpu } from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";
import { latestUsage, usageOf } from "../../analysis/catalog.ts";
import { attainment } from "../../analysis/roofline.ts";
import { useCeilings } from "../../store/devices.ts";
import { useCatalog, useProfile, useRun } from "../../store/run.ts";
import { select, useFocus } from "../../store/selection.ts";
import { Check, Empty, Search } from "../../ui/controls.tsx";
import { DataTable, type Sorting, sortRows } from "../../ui/data-table.tsx";
import { matches } from "../../ui/format.ts";
import { KernelCode } from "../../ui/kernel-code.tsx";
import { ProfilePicker } from "../../ui/profile-picker.tsx";
import { KernelActions } from "./actions.tsx";
import { COLUMNS, type KernelRow } from "./columns.tsx";

/** The kernels of the chosen profile, and those of the selection if it has none among them. */
function useRows(everything: boolean): KernelRow[] {
  const catalog = useCatalog();
  const profile = useProfile();
  const focus = useFocus();
  const profiles = useRun((run) => run.profiles);
  const ceilings = useCeilings();
  const [chosen, latest] = useMemo(() => [usageOf(profile), latestUsage(profiles)], [profile, profiles]);
  return useMemo(() => {
    const covered = [...focus.kernels].some((id) => chosen.has(id));
    return [...catalog.kernels].flatMap(([id, entry]) => {
      if (!(everything || !profile || chosen.has(id) || (!covered && focus.kernels.has(id)))) return [];
      const usage = chosen.get(id) ?? latest.get(id);
      return [{ ...entry, usage, attained: attainment(entry.kernel, usage, ceilings) }];
    });
  }, [catalog, profile, focus, chosen, latest, ceilings, everything]);
}

export default function KernelsPanel(): ReactNode {
  const [query, setQuery] = useState("");
  const [everything, setEverything] = useState(false);
  const [sorting, setSorting] = useState<Sorting>({ title: "Time", descending: true });
  const all = useRows(everything);
  const focus = useFocus();
  const rows = useMemo(() => {
    const found = all.filter(({ kernel, program, place }) =>
      matches(query, `${kernel.name} ${place} ${kernel.kind} ${kernel.phase} ${program.mode}`),
    );
    return sortRows(found, COLUMNS, sorting);
  }, [all, query, sorting]);
  if (all.length === 0) {
    return (
      <Empty icon={Cpu} title="No kernels yet">
        Each kernel that a run generates shows here, with its time and its code.
      </Empty>
    );
  }
  const isLinked = ({ kernel }: KernelRow): boolean => focus.kernels.has(kernel.id);
  // The first to run is the one that the graph shows too.
  const [first] = rows.filter(isLinked).sort((a, b) => a.kernel.id - b.kernel.id);
  const current = Math.max(0, rows.indexOf(first));
  const open: KernelRow | undefined = rows[current];
  return (
    <>
      <div className="bar">
        <ProfilePicker />
        <Search label="Filter kernels" value={query} onChange={setQuery} />
        <Check label="All" value={everything} onChange={setEverything} />
      </div>
      <div className="split">
        <DataTable
          label="Kernel table"
          rows={rows}
          isTall
          columns={COLUMNS}
          current={current}
          sorting={sorting}
          onSort={setSorting}
          isLinked={isLinked}
          onPick={({ kernel }) => select({ kind: "kernel", kernel: kernel.id }, "kernels")}
        />
        <div className="stack">
          {open ? (
            <KernelCode
              entry={open}
              panel="kernels"
              actions={(listing) => <KernelActions kernel={open.kernel} listing={listing} />}
            />
          ) : (
            <p className="empty muted">No kernel matches the filter.</p>
          )}
        </div>
      </div>
    </>
  );
}
