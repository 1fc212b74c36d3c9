import { type DType, isHalf } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import type { Settings } from "../../core/settings.ts";
import { defaultDeviceName, type Modes, modes, parseDeviceName } from "../../host/index.ts";
import { withBlock } from "../tensor/blocks.ts";
import { type DeviceLike, keywords } from "../tensor/index.ts";

export interface AutocastOptions {
  /** Only tensors on this device are affected; without it, those on every device. */
  device_type?: DeviceLike;
  /** By default that of the block around it, or else float16 on a GPU and bfloat16 on the CPU. */
  dtype?: DType | null;
  enabled?: boolean;
  /** Accepted for PyTorch's sake. Casts are fused into kernels, and not cached. */
  cache_enabled?: boolean | null;
}

/** Runs `body` with products, convolutions and attention in half precision, and sums, norms and losses in float32. */
export function autocast<T>(body: () => T): T;
export function autocast<T>(options: AutocastOptions | DeviceLike, body: () => T): T;
export function autocast<T>(device_type: DeviceLike, options: AutocastOptions | DType, body: () => T): T;
export function autocast<T>(...args: unknown[]): T {
  const body = args.at(-1);
  check(typeof body === "function", "autocast takes the block as a function: torch.autocast({ dtype }, () => { … })");
  const {
    device_type,
    dtype,
    enabled = true,
  } = keywords<AutocastOptions>("autocast", ["device_type", "dtype", "enabled", "cache_enabled"], args.slice(0, -1));
  const device = parseDeviceName(device_type);
  check(device || !device_type, () => `autocast: unknown device_type "${device_type}"`);
  check(
    !dtype || isHalf(dtype) || dtype === "float32",
    () => `autocast: dtype must be float16 or bfloat16, not ${dtype}`,
  );
  const names = device ? [device] : (["cpu", "webgpu", "mps"] as const);
  const own = names.map((name) => [
    name,
    enabled && dtype !== "float32" ? (dtype ?? get_autocast_dtype(name)) : undefined,
  ]);
  const change = ({ settings }: Modes): Partial<Modes> => {
    const casts: Settings["autocast"] = { ...settings.autocast, ...Object.fromEntries(own) };
    return { settings: { ...settings, autocast: Object.values(casts ?? {}).some(Boolean) ? casts : undefined } };
  };
  return withBlock("autocast", change, body as () => T);
}

export const is_autocast_enabled = (device_type?: DeviceLike): boolean =>
  modes().settings.autocast?.[parseDeviceName(device_type) ?? defaultDeviceName()] !== undefined;

/** The dtype of the autocast block that is open, or the one that a block would have by default. */
export function get_autocast_dtype(device_type: DeviceLike): DType {
  const name = parseDeviceName(device_type);
  check(name, () => `get_autocast_dtype: unknown device_type "${device_type}"`);
  return modes().settings.autocast?.[name] ?? (name === "cpu" ? "bfloat16" : "float16");
}

export interface DeviceAutocast {
  <T>(body: () => T): T;
  <T>(options: Omit<AutocastOptions, "device_type"> | boolean, body: () => T): T;
  <T>(enabled: boolean, dtype: DType, body: () => T): T;
}

/** PyTorch 2.0's spelling, such as `torch.cpu.amp.autocast`, whose first parameter is `enabled`. */
export const autocastOn =
  (device_type: DeviceLike): DeviceAutocast =>
  <T>(...args: unknown[]): T => {
    const options = keywords<AutocastOptions>("autocast", ["enabled", "dtype", "cache_enabled"], args.slice(0, -1));
    return autocast(device_type, options, args.at(-1) as () => T);
  };
