/** What a host such as the playground needs beside the public API. */
import type { Runtime, DeviceInfo } from "../../backend/runtime/backend.ts";
import { preserveModes } from "../../core/modes.ts";
import { type DeviceLike, deviceNamed } from "../../host/tensor/devices.ts";
import { yieldIfDue } from "../../host/tensor/memory.ts";

export { setSiteNamer } from "../../core/events.ts";
export { preserveModes } from "../../core/modes.ts";
export { formatTensor } from "../tensor/format.ts";

export const deviceInfo = (device?: DeviceLike): DeviceInfo => deviceNamed(device).backend.runtime.info;
export const startProfile = (device?: DeviceLike): void => deviceNamed(device).backend.runtime.startProfile();
export const stopProfile = (device?: DeviceLike): ReturnType<Runtime["stopProfile"]> =>
  preserveModes(deviceNamed(device).backend.runtime.stopProfile());

/** Await it in a long loop: it gives the event loop a turn when one is due, so that unused tensors can be freed. */
export const yieldToHost = (): Promise<void> => preserveModes(yieldIfDue());
