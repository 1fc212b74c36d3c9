/** What a host such as the playground needs beside the public API. */
import type { DeviceInfo, Runtime } from "../../backend/runtime/backend.ts";
import { deviceNamed } from "../../host/index.ts";
import { handOut } from "../tensor/blocks.ts";
import { yieldIfDue } from "../tensor/finalizers.ts";
import type { DeviceLike } from "../tensor/index.ts";

export { setSiteNamer } from "../../core/events.ts";
export { formatTensor } from "../tensor/format.ts";

export const deviceInfo = (device?: DeviceLike): DeviceInfo => deviceNamed(device).backend.runtime.info;
export const startProfile = (device?: DeviceLike): void => deviceNamed(device).backend.runtime.startProfile();
export const stopProfile = (device?: DeviceLike): ReturnType<Runtime["stopProfile"]> =>
  handOut(deviceNamed(device).backend.runtime.stopProfile());

/** Await it in a long loop: it gives the event loop a turn when one is due, so that unused tensors can be freed. */
export const yieldToHost = (): Promise<void> => handOut(yieldIfDue());
