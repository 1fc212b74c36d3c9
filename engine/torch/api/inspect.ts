/** What a host such as the playground needs beside the public API. */
import type { DeviceInfo, Runtime } from "../../backend/runtime/backend.ts";
import * as host from "../../host/index.ts";
import { handOut } from "../tensor/blocks.ts";
import { yieldIfDue } from "../tensor/finalizers.ts";
import type { DeviceLike } from "../tensor/index.ts";

export { setSiteNamer } from "../../core/events.ts";
export { yieldIfDue };
export { formatTensor } from "../tensor/format.ts";

export const deviceInfo = (device?: DeviceLike): DeviceInfo => host.deviceNamed(device).backend.runtime.info;
export const startProfile = (device?: DeviceLike, isCoarse?: boolean): void =>
  host.startProfile(host.deviceNamed(device), isCoarse);
export const stopProfile = (device?: DeviceLike): ReturnType<Runtime["stopProfile"]> =>
  handOut(host.stopProfile(host.deviceNamed(device)));

/** Await it in a long loop: it gives the event loop a turn when one is due, so that unused tensors can be freed. */
export const yieldToHost = (): Promise<void> => handOut(yieldIfDue());
export { elementsNow } from "../tensor/host-numbers.ts";
