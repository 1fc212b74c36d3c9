import { create } from "zustand";
import type { Ladder } from "../speedup/ladder.ts";
import type { RaceState } from "./race.ts";
import type { Run } from "./run.ts";

export interface SpeedupState {
  /** What "Speed it up" is doing, while it runs. */
  readonly activity: string | null;
  /** The rung that is being timed. */
  readonly current: number;
  /** Why it could not go on. */
  readonly problem: string | null;
  readonly ladder: Ladder | undefined;
  readonly venue: RaceState["venue"];
  /** Of all its runs together. */
  readonly ending: Pick<Run, "status" | "started" | "ended"> | null;
}

export const IDLE_SPEEDUP: SpeedupState = {
  activity: null,
  current: -1,
  problem: null,
  ladder: undefined,
  venue: null,
  ending: null,
};
export const useSpeedup = create<SpeedupState>(() => IDLE_SPEEDUP);
