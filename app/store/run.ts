/** The artifacts of a run. Each batch of reports gives a new value. */
import { create } from "zustand";
import type {
  DeviceName,
  DeviceReport,
  Failure,
  KernelArtifact,
  KernelEdit,
  Measurement,
  NoticeArtifact,
  Picture,
  Profile,
  ProgramArtifact,
  ShardingPlan,
  Site,
  Size,
} from "../../engine/protocol/index.ts";
import { buildCatalog, type Catalog, defaultProfile } from "../analysis/catalog.ts";
import { memoizeLast } from "../analysis/memoize.ts";
import type { Chart, Results } from "../share/document.ts";
import type { ConsoleLine, Preview } from "./console-lines.ts";

export interface Run {
  readonly status: "idle" | "running" | "finished" | "failed" | "stopped";
  readonly started: number;
  readonly ended: number;
  readonly device: DeviceReport | null;
  /** The device that it was offered. Python uses a GPU only if its code says so. */
  readonly picked: DeviceName;
  readonly size: Size;
  /** The sources as they ran. */
  readonly files: Readonly<Record<string, string>>;
  readonly sites: readonly Site[];
  readonly failure: Failure | null;
  readonly progress: { readonly fraction: number; readonly label: string } | null;
  readonly lines: readonly ConsoleLine[];
  /** Output that waits for a tensor to be read, as far as it is known. It follows `lines`. */
  readonly previews: readonly Preview[];
  readonly charts: readonly Chart[];
  readonly memory: readonly Chart[];
  readonly pictures: readonly Picture[];
  readonly measurements: readonly Measurement[];
  readonly tables: Results["tables"];
  readonly programs: readonly ProgramArtifact[];
  readonly notices: readonly NoticeArtifact[];
  readonly profiles: readonly Profile[];
  /** For how long the GPU works in one step of a profile. */
  readonly busy: readonly { readonly label: string; readonly milliseconds: number }[];
  /** The kept kernels that it was given, and the indices of those that took the place of a generated one. */
  readonly kernels: readonly KernelEdit[];
  readonly replaced: readonly number[];
  readonly plans: readonly ShardingPlan[];
  /** The label of the profile that the user chose to look at. */
  readonly chosenProfile: string | null;
}

export const EMPTY_RUN: Run = {
  status: "idle",
  started: 0,
  ended: 0,
  device: null,
  picked: "cpu",
  size: "small",
  files: {},
  sites: [],
  failure: null,
  progress: null,
  lines: [],
  previews: [],
  charts: [],
  memory: [],
  pictures: [],
  measurements: [],
  tables: [],
  programs: [],
  notices: [],
  profiles: [],
  busy: [],
  kernels: [],
  replaced: [],
  plans: [],
  chosenProfile: null,
};

export const useRun = create<Run>(() => EMPTY_RUN);
export const usePreviousRun = create<Run>(() => EMPTY_RUN);

const cachedCatalog = memoizeLast(buildCatalog);

export function useCatalog(): Catalog {
  return useRun((run) => cachedCatalog(run.programs, run.sites));
}

const cachedDefault = memoizeLast(defaultProfile);

/** The profile behind the times in the kernel table, the timeline and the editor. */
export function useProfile(): Profile | undefined {
  const catalog = useCatalog();
  return useRun(
    (run) => run.profiles.find(({ label }) => label === run.chosenProfile) ?? cachedDefault(run.profiles, catalog),
  );
}

const isEditOf = ({ original, replaces }: KernelEdit, kernel: KernelArtifact): boolean =>
  replaces
    ? replaces.key === kernel.interface?.key
    : kernel.listings.some(({ text }) => text.trim() === original.trim());

/** The user's edit that ran in the place of this kernel. */
export const useReplacement = (kernel: KernelArtifact): KernelEdit | undefined =>
  useRun(({ kernels, replaced }) => kernels.find((edit, index) => replaced.includes(index) && isEditOf(edit, kernel)));
