import { buildCatalog, type KernelEntry, latestUsage } from "../../analysis/catalog.ts";
import { groupBy, unique } from "../../analysis/collections.ts";
import type { Run } from "../../store/run.ts";

export interface Version extends KernelEntry {
  /** Of one launch. */
  readonly milliseconds: number | undefined;
}

export interface Change {
  readonly status: "added" | "removed" | "changed" | "same";
  readonly before: Version | undefined;
  readonly after: Version | undefined;
}

type Artifacts = Pick<Run, "programs" | "profiles">;

function versionsOf({ programs, profiles }: Artifacts): Map<string, Version[]> {
  const usage = latestUsage(profiles);
  const versions = [...buildCatalog(programs, []).kernels].map(([id, entry]) => {
    const used = usage.get(id);
    return { ...entry, milliseconds: used && used.milliseconds / used.calls };
  });
  // Ids and serial numbers shift when code is edited, so kernels are paired by what they compute.
  return groupBy(
    versions,
    ({ kernel, program }) => `${program.mode} ${kernel.phase} ${kernel.name.replace(/_\d+$/, "")}`,
  );
}

const codeOf = ({ kernel }: Version): string => kernel.listings.map(({ text }) => text).join();
const ORDER = ["changed", "added", "removed", "same"];

export function diffRuns(previous: Artifacts, current: Artifacts): Change[] {
  const [old, now] = [versionsOf(previous), versionsOf(current)];
  const changes = unique([...now.keys(), ...old.keys()]).flatMap((key) => {
    const [befores, afters] = [old.get(key) ?? [], now.get(key) ?? []];
    return Array.from({ length: Math.max(befores.length, afters.length) }, (_, index): Change => {
      const [before, after] = [befores.at(index), afters.at(index)];
      if (!before || !after) return { status: after ? "added" : "removed", before, after };
      return { status: codeOf(before) === codeOf(after) ? "same" : "changed", before, after };
    });
  });
  return changes.sort((a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status));
}
