/** What `max-autotune` chose on each adapter. The text is the engine's, and carries its own version. */
import { type DeviceReport, LIMITS } from "../../engine/protocol/index.ts";
import { describeDevice } from "./devices.ts";
import { notify } from "./notices.ts";
import { readStored, storedKeys, writeStored } from "./storage.ts";

const PREFIX = "brazier.tuning.";
const keyOf = (device: DeviceReport): string => PREFIX + describeDevice(device);

export function recallTuning(device: DeviceReport): string | undefined {
  const stored = readStored(keyOf(device));
  return typeof stored === "string" ? stored : undefined;
}

/** Past the limit it starts afresh, so that it never crowds out projects. */
export function recordTuning(device: DeviceReport, tuning: string): void {
  writeStored(keyOf(device), tuning.length <= LIMITS.tuningCharacters ? tuning : null);
}

export function forgetTuning(): void {
  for (const key of storedKeys()) if (key.startsWith(PREFIX)) writeStored(key, null);
  notify("info", "max-autotune will time its candidate kernels again.");
}
