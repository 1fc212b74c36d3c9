import { createWasmBackend } from "../../../kernels/wasm/index.ts";
import { createWebGpuBackend, type WebGpuOptions } from "../../../kernels/webgpu/index.ts";
import type { Backend, DeviceStats } from "../../backend/runtime/backend.ts";
import { ArgumentError, DeviceError } from "../../core/errors.ts";
import type { DeviceName } from "../../core/settings.ts";
import { createMetaBackend } from "./meta.ts";
import { modes } from "./modes.ts";

/** `cuda` is another name for `webgpu`, and so is `mps` on an Apple GPU. */
export type DeviceLike = DeviceName | "cuda" | `${DeviceName | "cuda"}:0`;

export interface Device {
  /** The training step that is waiting for the rest of its calls. */
  step?: { flush(): void };
  /** Tells apart two back ends that had one name in turn. */
  readonly id: number;
  readonly name: DeviceName;
  readonly backend: Backend;
  /** An error of the queue that background work collected, for the next read to report. */
  fault?: { readonly error: unknown };
}

export const inBackground = (device: Device, work: Promise<unknown>): void =>
  void work.catch((error: unknown) => (device.fault ??= { error }));

export function reportFault(device: Device): void {
  const { fault } = device;
  device.fault = undefined;
  if (fault) throw fault.error;
}

const devices = new Map<DeviceName, Device>();
let installed = 0;
let whyNoGpu = "";
let defaultName: DeviceName = "cpu";

/** Tensors that are already on a device of that name stay with the old back end. */
export function installBackend(
  name: DeviceName,
  backend: Backend,
  device: Device = { id: installed++, name, backend },
): Device {
  devices.set(name, device);
  return device;
}

const NAMES = new Map<string, DeviceName>([
  ["cpu", "cpu"],
  ["webgpu", "webgpu"],
  ["cuda", "webgpu"],
  ["mps", "mps"],
  ["meta", "meta"],
]);

/** The back ends that need no `init`. */
const ALWAYS_THERE: Partial<Record<DeviceName, () => Backend>> = { cpu: createWasmBackend, meta: createMetaBackend };

export const parseDeviceName = (name: unknown): DeviceName | undefined =>
  typeof name === "string" ? NAMES.get(name.endsWith(":0") ? name.slice(0, -2) : name) : undefined;

export const defaultDeviceName = (): DeviceName => modes().device ?? defaultName;
export const isAvailable = (name: DeviceName): boolean =>
  name in ALWAYS_THERE || devices.has(NAMES.get(name) as DeviceName);

export function deviceNamed(given: string = defaultDeviceName()): Device {
  const name = parseDeviceName(given);
  if (!name) throw new ArgumentError(`unknown device ${JSON.stringify(given)}: use "cpu", "webgpu" or "mps"`);
  const create = ALWAYS_THERE[name];
  const device = devices.get(name) ?? (create && installBackend(name, create()));
  if (device) return device;
  const remedy = !started
    ? "call `await torch.init()` first"
    : name === "mps" && devices.has("webgpu")
      ? 'this is no Apple GPU; use "webgpu", or force the profile with torch.init({ profile: "apple" })'
      : `${whyNoGpu}; use "cpu"`;
  throw new DeviceError(`the device "${given}" is not available: ${remedy}`);
}

export function set_default_device(device: DeviceLike | null): void {
  defaultName = deviceNamed(device ?? "cpu").name;
}

export type InitOptions = WebGpuOptions;

let started: { readonly key: string; readonly done: Promise<void> } | undefined;

async function startGpu(options: InitOptions): Promise<void> {
  whyNoGpu = "no WebGPU adapter was found";
  // A GPU that will not open must not keep a program from the CPU.
  const backend = await createWebGpuBackend(options).catch((error: unknown) => {
    if (!(error instanceof DeviceError)) throw error;
    whyNoGpu = error.message;
  });
  if (!backend) return;
  installBackend("webgpu", backend);
  NAMES.set("mps", backend.runtime.capabilities.family === "apple" ? "webgpu" : "mps");
}

/** Looks for a GPU, and gives the devices that there are. */
export function startDevices(options?: InitOptions): Promise<DeviceName[]> {
  const key = JSON.stringify(options ?? {});
  if (!started || (options && started.key !== key)) started = { key, done: startGpu(options ?? {}) };
  const attempt = started;
  const failed = (error: unknown): never => {
    if (started === attempt) started = undefined;
    throw error;
  };
  return attempt.done.then(() => (["cpu", "webgpu", "mps"] as const).filter(isAvailable), failed);
}

/** Counters since the device was started. */
export function stats(name?: DeviceLike): DeviceStats {
  const device = deviceNamed(name);
  device.step?.flush();
  return { ...device.backend.runtime.stats };
}
