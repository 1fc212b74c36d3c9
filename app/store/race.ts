import { create } from "zustand";
import type { KernelEdit, RaceResult } from "../../engine/protocol.ts";

export interface RaceState {
  /** The shader that is open in the race panel. */
  readonly subject: Pick<KernelEdit, "name" | "original"> | null;
  readonly running: boolean;
  /** The last race: what ran, and what came of it. */
  readonly last: { readonly edit: KernelEdit; readonly result: RaceResult | string } | null;
}

export const IDLE_RACE: RaceState = { subject: null, running: false, last: null };
export const useRace = create<RaceState>(() => IDLE_RACE);
