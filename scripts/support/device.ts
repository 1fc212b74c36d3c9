import { offerSoftwareAdapter } from "./chromium.ts";
import { wholeNumber } from "./cli.ts";
import { type DeviceChoice, useDevice } from "./use-device.ts";

/** For `parseArgs`. */
export const DEVICE_OPTIONS = {
  device: { type: "string", default: "cpu" },
  "default-limits": { type: "boolean" },
  threads: { type: "string" },
} as const;

export const deviceChoice = (values: {
  device: string;
  "default-limits"?: boolean;
  threads?: string;
}): DeviceChoice => ({
  device: values.device,
  defaultLimits: values["default-limits"],
  threads: values.threads === undefined ? undefined : wholeNumber("--threads", values.threads, 1),
});

/** In Node. Without a GPU, WebGPU runs on a software adapter. */
export async function openDevice(choice: DeviceChoice): Promise<void> {
  await offerSoftwareAdapter();
  await useDevice(choice);
}
