import type { DeviceName } from "../../core/settings.ts";
import {
  defaultDeviceName,
  deviceNamed,
  type InitOptions,
  isAvailable,
  startDevices,
  stats,
  waitFor,
} from "../../host/index.ts";
import { autocastOn } from "../amp/autocast.ts";
import { handOut, withBlock } from "../tensor/blocks.ts";
import { yieldIfDue } from "../tensor/finalizers.ts";
import type { DeviceLike } from "../tensor/index.ts";
import { manual_seed } from "./random.ts";
import { DeviceGradScaler as GradScaler } from "../amp/grad-scaler.ts";

export { type InitOptions, set_default_device, stats } from "../../host/index.ts";

/** Looks for a GPU, and gives the devices that there are. Calling it again with no options, or the same, changes nothing. */
export const init = (options?: InitOptions): Promise<DeviceName[]> => handOut(startDevices(options));

export type device = DeviceLike;

/** A device's own name. With a block, runs it with that device as the default. */
export function device(name: DeviceLike): DeviceName;
export function device<T>(name: DeviceLike, body: () => T): T;
export function device<T>(name: DeviceLike, body?: () => T): T | DeviceName {
  const own = deviceNamed(name).name;
  return body ? withBlock("device", { device: own }, body) : own;
}

export const get_default_device = (): DeviceName => defaultDeviceName();

/** Waits until the device has done all the work that it was given. */
export function synchronize(name?: DeviceLike): Promise<void> {
  return handOut(Promise.all([waitFor(deviceNamed(name)), yieldIfDue()]).then(() => undefined));
}

export interface Accelerator {
  is_available(): boolean;
  device_count(): number;
  synchronize(): Promise<void>;
  /** Gives pooled memory that no tensor uses back to the system. */
  empty_cache(): void;
}

const accelerator = (name: DeviceName): Accelerator => ({
  is_available: () => isAvailable(name),
  device_count: () => Number(isAvailable(name)),
  synchronize: () => synchronize(name),
  empty_cache: () => deviceNamed(name).backend.runtime.emptyCache(),
});

export const cuda = {
  ...accelerator("webgpu"),
  amp: { autocast: autocastOn("webgpu"), GradScaler },
  /** bfloat16 is a storage format, which every adapter can hold. */
  is_bf16_supported: (): boolean => true,
  /** One generator serves every device. */
  manual_seed,
  manual_seed_all: manual_seed,
  get_device_name: (): string => deviceNamed("webgpu").backend.runtime.info.description,
  memory_allocated: (): number => stats("webgpu").bytes_allocated,
  max_memory_allocated: (): number => stats("webgpu").peak_bytes_allocated,
  reset_peak_memory_stats: (): void => reset_peak_memory_stats("webgpu"),
};

export const cpu = { ...accelerator("cpu"), amp: { autocast: autocastOn("cpu"), GradScaler } };

export const mps = {
  ...accelerator("mps"),
  current_allocated_memory: (): number => stats("mps").bytes_allocated,
};

/** Starts `peak_bytes_allocated` again from what is allocated now. */
export function reset_peak_memory_stats(name?: DeviceLike): void {
  const counters = deviceNamed(name).backend.runtime.stats;
  counters.peak_bytes_allocated = counters.bytes_allocated;
}
