/** Sets one call of a compiled graph against the eager kernels of the same operator calls. */
import {
  type CallArtifact,
  type KernelArtifact,
  type Profile,
  type ProgramArtifact,
  steadyMean,
} from "../../../engine/protocol/index.ts";
import type { Catalog, KernelEntry } from "../../analysis/catalog.ts";
import { groupBy, sum } from "../../analysis/collections.ts";
import { VIEWS } from "../../analysis/kernel-names.ts";

export interface Row extends KernelEntry {
  /** In one call of the graph. */
  readonly launches: number;
  readonly milliseconds: number | undefined;
}

export interface SameWork {
  readonly eager: readonly Row[];
  readonly compiled: readonly Row[];
  /** The graph's operators that no eager call matches. With any, the two sides cannot be set against each other. */
  readonly unmatched: readonly string[];
}

/** The launches of each kernel in one profile. */
type Usage = ReadonlyMap<number, Profile["timings"]>;
type Usages = readonly Usage[];
export const usagesOf = (profiles: readonly Profile[]): Usages =>
  profiles.map(({ timings }) => groupBy(timings, ({ kernel }) => kernel));

/** The place of the last profile that saw the program, or -1. */
export const lastSeen = ({ kernels }: ProgramArtifact, usages: Usages): number =>
  usages.findLastIndex((usage) => kernels.some(({ id }) => usage.has(id)));

/** A program has a plan for each layout of its inputs. This gives, for each phase, the one that ran most. */
function kernelsOfOneCall(program: ProgramArtifact, usage?: Usage): KernelArtifact[] {
  const starts = program.graphs
    .filter(({ stage }) => stage === "fused")
    .map(({ nodes }) => nodes.reduce((least, node) => Math.min(least, ...(node.kernels ?? [])), Infinity));
  const runs = (plan: readonly KernelArtifact[]): number => usage?.get(plan[0].id)?.length ?? 0;
  return [...groupBy(program.kernels, ({ phase }) => phase).values()].flatMap((kernels) => {
    const plans = groupBy(kernels, ({ id }) => starts.findLastIndex((start) => start <= id));
    const [most] = [...plans.values()].sort((a, b) => runs(b) - runs(a));
    return usage ? most.filter(({ id }) => usage.has(id)) : most;
  });
}

function rowsOf(program: ProgramArtifact, catalog: Catalog, usages: Usages): Row[] {
  const usage = usages[lastSeen(program, usages)];
  return kernelsOfOneCall(program, usage).map(({ id }) => {
    const used = usage?.get(id);
    return {
      ...(catalog.kernels.get(id) as KernelEntry),
      launches: 1,
      milliseconds: used && steadyMean(used.map(({ duration }) => duration)),
    };
  });
}

/** A symbolic size fits any number. */
function hasTypes(eager: CallArtifact, compiled: CallArtifact): boolean {
  const partsOf = ({ types }: CallArtifact): string[] => types.flatMap((type) => type.split(/\[|, |\]/));
  const [known, wanted] = [partsOf(eager), partsOf(compiled)];
  return known.length === wanted.length && wanted.every((part, index) => part === known[index] || /\bs\d/.test(part));
}

const worksOn = ({ kernel, program }: KernelEntry): number[] =>
  kernel.calls.filter((call) => !VIEWS.has(program.calls[call]?.op));

/** The kernels of these lines, and all that share an operator with them: a part of an operator has no eager time. */
function around(rows: readonly Row[], sites: ReadonlySet<number>): Row[] {
  const chosen = new Set(rows.filter((row) => sites.size === 0 || row.sites.some((site) => sites.has(site))));
  const parts = rows.flatMap((row) => worksOn(row).map((call) => ({ row, key: `${row.kernel.phase} ${call}` })));
  const sharing = groupBy(parts, ({ key }) => key);
  for (const row of chosen) {
    for (const call of worksOn(row))
      sharing.get(`${row.kernel.phase} ${call}`)?.forEach((part) => chosen.add(part.row));
  }
  return rows.filter((row) => chosen.has(row));
}

export function sameWork(
  graph: ProgramArtifact,
  sites: ReadonlySet<number>,
  catalog: Catalog,
  usages: Usages,
): SameWork {
  const all = rowsOf(graph, catalog, usages);
  const compiled = around(all, sites);
  const placeOf = ({ op, origin }: CallArtifact): string => `${origin.site} ${op}`;
  const operators = [...catalog.programs.values()].filter(({ mode, calls }) => mode === "eager" && calls.length > 0);
  const byPlace = groupBy(operators, ({ calls }) => placeOf(calls[0]));
  const eager = new Map<number, Row>();
  const unmatched = new Set<string>();
  for (const [phase, rows] of groupBy(compiled, ({ kernel }) => kernel.phase)) {
    const computed = new Set(rows.flatMap(worksOn));
    const touched = compiled.length === all.length ? graph.calls.keys() : rows.flatMap(({ kernel }) => kernel.calls);
    for (const index of new Set(touched)) {
      const call = graph.calls[index];
      if (!call) continue;
      const rank = (program: ProgramArtifact): number =>
        2 * lastSeen(program, usages) + Number(program.calls[0].origin.module === call.origin.module);
      const fitting = byPlace.get(placeOf(call))?.filter(({ calls }) => hasTypes(calls[0], call)) ?? [];
      const match = fitting.sort((a, b) => rank(a) - rank(b)).at(-1);
      if (!match && computed.has(index)) unmatched.add(call.op);
      for (const row of match ? rowsOf(match, catalog, usages) : []) {
        if (row.kernel.phase !== phase) continue;
        const launches = (eager.get(row.kernel.id)?.launches ?? 0) + 1;
        eager.set(row.kernel.id, { ...row, launches, milliseconds: row.milliseconds && row.milliseconds * launches });
      }
    }
    const hasPhase = [...eager.values()].some(({ kernel }) => kernel.phase === phase);
    if (!hasPhase && phase === "backward") unmatched.add("the backward pass");
  }
  return { eager: [...eager.values()], compiled, unmatched: [...unmatched] };
}

/** Undefined unless every kernel was timed. */
export const totalOf = (rows: readonly Row[]): number | undefined =>
  rows.every(({ milliseconds }) => milliseconds !== undefined)
    ? sum(rows.map(({ milliseconds = 0 }) => milliseconds))
    : undefined;
