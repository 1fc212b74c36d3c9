/** Indexes of a run's artifacts. */
import type { CallSite, KernelArtifact, Profile, ProgramArtifact, Site } from "../../engine/protocol/index.ts";
import { append, unique } from "./collections.ts";

export const HEAVY_OPERATORS = /linear|matmul|mm$|conv|attention|einsum/;

export interface KernelEntry {
  readonly kernel: KernelArtifact;
  readonly program: ProgramArtifact;
  /** The source lines that it computes. */
  readonly sites: readonly number[];
  /** The module, or else the line, that tells it from kernels of the same name. */
  readonly place: string;
}

export interface Catalog {
  readonly sites: readonly CallSite[];
  readonly programs: ReadonlyMap<number, ProgramArtifact>;
  readonly kernels: ReadonlyMap<number, KernelEntry>;
  readonly kernelsAtSite: ReadonlyMap<number, readonly number[]>;
}

export const siteOf = (program: ProgramArtifact, call: number): number =>
  call < 0 ? -call : (program.calls[call]?.origin.site ?? 0);

export function sitesOf(program: ProgramArtifact, calls: readonly number[]): number[] {
  return unique(calls.map((call) => siteOf(program, call))).filter((site) => site > 0);
}

function placeOf(kernel: KernelArtifact, program: ProgramArtifact, sites: readonly CallSite[]): string {
  const calls = kernel.calls.flatMap((call) => program.calls[call] ?? []);
  const main = calls.find(({ op }) => HEAVY_OPERATORS.test(op)) ?? calls.findLast(({ origin }) => origin.module);
  const { origin } = main ?? calls[0] ?? {};
  // `transformer.h.0.mlp` as `h.0.mlp`.
  const module = origin?.module.replace(/^([a-z_]\w*\.)+(?=[a-z_]\w*\.\d)/i, "");
  return origin ? module || describeSite(sites[origin.site]) : "";
}

export function buildCatalog(programs: readonly ProgramArtifact[], sites: readonly CallSite[]): Catalog {
  const kernels = new Map<number, KernelEntry>();
  const kernelsAtSite = new Map<number, number[]>();
  for (const program of programs) {
    for (const kernel of program.kernels) {
      const own = sitesOf(program, kernel.calls).filter((site) => site < sites.length);
      const entry = { kernel, program, sites: own, place: placeOf(kernel, program, sites) };
      kernels.set(kernel.id, entry);
      for (const site of entry.sites) append(kernelsAtSite, site, kernel.id);
    }
  }
  return { sites, programs: new Map(programs.map((program) => [program.program, program])), kernels, kernelsAtSite };
}

/** People come to see compiled code, so the last profile that has some wins. */
export function defaultProfile(profiles: readonly Profile[], catalog: Catalog): Profile | undefined {
  const compiled = ({ timings }: Profile): boolean =>
    timings.some(({ kernel }) => catalog.kernels.get(kernel)?.program.mode === "compiled");
  return profiles.findLast(compiled) ?? profiles.at(-1);
}

export interface Usage {
  calls: number;
  milliseconds: number;
  /** Summed over the launches, for a kernel that serves many sizes. */
  bytes?: number;
  flops?: number;
}

/** Of one launch: the mean of those that were profiled. */
export const workOf = (kernel: KernelArtifact, usage?: Usage): { bytes: number; flops: number } =>
  usage?.bytes === undefined ? kernel : { bytes: usage.bytes / usage.calls, flops: (usage.flops ?? 0) / usage.calls };

export function usageOf(profile: Profile | undefined): Map<number, Usage> {
  const usage = new Map<number, Usage>();
  for (const { kernel, duration, bytes, flops = 0 } of profile?.timings ?? []) {
    const total = usage.get(kernel) ?? { calls: 0, milliseconds: 0 };
    const work = bytes !== undefined && { bytes: (total.bytes ?? 0) + bytes, flops: (total.flops ?? 0) + flops };
    usage.set(kernel, { calls: total.calls + 1, milliseconds: total.milliseconds + duration, ...work });
  }
  return usage;
}

/** Each kernel's usage in the last profile that saw it. */
export function latestUsage(profiles: readonly Profile[]): Map<number, Usage> {
  return new Map(profiles.flatMap((profile) => [...usageOf(profile)]));
}

export const describeSite = (site: Site | undefined): string => (site?.line ? `${site.file}:${site.line}` : "");
