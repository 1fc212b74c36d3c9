/** Carries `max-autotune`'s choices from run to run, and shows its progress. */
import type { EngineEvent } from "../core/events.ts";
import { ArgumentError, compiler } from "../index.ts";
import { report } from "./channel.ts";
import { print } from "./console.ts";

let known = "";

export function restoreTuning(saved: string | undefined): void {
  try {
    if (saved) compiler.load_cache_artifacts(saved);
  } catch (error) {
    // Choices that this engine cannot read cost only the time to make them again.
    if (!(error instanceof ArgumentError)) throw error;
  }
  known = compiler.save_cache_artifacts();
}

export function reportTuning({ done, total, kernel, choice }: Extract<EngineEvent, { type: "autotune" }>): void {
  const tuning = compiler.save_cache_artifacts();
  const outcome =
    choice === "default" ? "has nothing to choose from" : `uses ${choice}${tuning === known ? " (known)" : ""}`;
  print("log", [`max-autotune ${done}/${total}: ${kernel} ${outcome}`]);
  report({ type: "progress", fraction: done / total, label: `tuned ${done} of ${total} kernels` });
  if (tuning !== known) report({ type: "tuning", tuning: (known = tuning) });
}
