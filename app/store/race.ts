import { create } from "zustand";
import type { DeviceReport, KernelEdit, Measurement, RaceResult } from "../../engine/protocol/index.ts";
import type { Run } from "./run.ts";

export interface RaceState {
  /** The kernel that is open in the race panel. */
  readonly subject: Omit<KernelEdit, "edited"> | null;
  readonly running: boolean;
  /** The last race: what ran, and what came of it. */
  readonly last: { readonly edit: KernelEdit; readonly result: RaceResult | string } | null;
  /** Where, when and with which sources it ran. */
  readonly venue: (Pick<Run, "started" | "files" | "size"> & { readonly device: DeviceReport }) | null;
}

export const IDLE_RACE: RaceState = { subject: null, running: false, last: null, venue: null };
export const useRace = create<RaceState>(() => IDLE_RACE);

/** The last race as a benchmark, so that it travels in links beside its edit. An edit that has changed since has none. */
export function raceMeasurements({ last, venue }: RaceState, edits: readonly KernelEdit[]): Measurement[] {
  if (!last || !venue || typeof last.result === "string" || last.result.outcome !== "timed") return [];
  const { edit, result } = last;
  if (!edits.some(({ original, edited }) => original === edit.original && edited === edit.edited)) return [];
  const benchmark = `Race: ${edit.name.slice(0, 200)}`;
  const common = { benchmark, device: venue.device, size: null, sizeLabel: "", failure: null };
  const firstCall = result.compileMilliseconds + result.edited.median;
  return [
    { ...common, variant: "original", time: result.original, firstCall: null, agreement: null },
    { ...common, variant: "edited", time: result.edited, firstCall, agreement: result.agreement },
  ];
}
