import { DeviceError, check } from "../../../core/errors.ts";
import type { DeviceInfo } from "../backend.ts";
import type { GpuCapabilities, GpuFamily, MatrixShape } from "./shader.ts";

const FAMILIES: readonly GpuFamily[] = ["nvidia", "amd", "intel", "apple", "mobile", "software", "generic"];

export interface WebGpuOptions {
  /** Keeps WebGPU's default limits, whatever the adapter offers. */
  readonly limits?: "default";
  /** Forces a family's tuning on any adapter. `apple` also brings Apple's limits. */
  readonly profile?: GpuFamily;
  /** Optional features to leave off, such as `subgroups` or `timestamp-query`. */
  readonly withoutFeatures?: readonly string[];
  /** The most bytes that live tensors may take. WebGPU does not tell how much memory a GPU has. */
  readonly memoryLimit?: number;
  /** In Node: Dawn's flags, such as `enable-dawn-features=allow_unsafe_apis`. The default is `$BRAZIER_DAWN_FLAGS`. */
  readonly dawnFlags?: readonly string[];
}

export interface AcquiredDevice {
  readonly device: GPUDevice;
  readonly info: DeviceInfo;
  readonly capabilities: GpuCapabilities;
}

const MATRIX_FEATURE = "chromium-experimental-subgroup-matrix";
const PACKED_DOT = "packed_4x8_integer_dot_product";
const WANTED_FEATURES = ["shader-f16", "subgroups", "timestamp-query", MATRIX_FEATURE];

/** The limits that we raise, each with the most that we have a use for. */
const WANTED_LIMITS = {
  maxBufferSize: 2 ** 32,
  maxStorageBufferBindingSize: 2 ** 32 - 16,
  maxStorageBuffersPerShaderStage: 32,
  maxComputeWorkgroupStorageSize: 65536,
  maxComputeInvocationsPerWorkgroup: 1024,
  maxComputeWorkgroupSizeX: 1024,
  maxComputeWorkgroupSizeY: 1024,
};
const APPLE_LIMITS = { ...WANTED_LIMITS, maxStorageBuffersPerShaderStage: 10, maxComputeWorkgroupStorageSize: 32768 };

/** Dawn aborts the process if an instance is collected while its devices live. */
const dawnInstances = new Map<string, GPU>();

const dawnDevices: GPUDevice[] = [];

/** Dawn may crash if the process exits while it builds a pipeline. Destroying the device waits for that. */
function destroyAtExit(device: GPUDevice): void {
  if (dawnDevices.push(device) === 1) process.once("exit", () => dawnDevices.forEach((each) => each.destroy()));
}

/** The name is a parameter because bundlers inline a constant, and then insist on finding the package. */
const importOptional = <T>(name: string): Promise<T | undefined> =>
  import(/* @vite-ignore */ /* webpackIgnore: true */ name).catch(() => undefined);

async function findGpu(options: WebGpuOptions): Promise<GPU | undefined> {
  if (typeof navigator !== "undefined" && navigator.gpu) return navigator.gpu;
  if (typeof process === "undefined" || !process.versions?.node) return undefined;
  const dawn = await importOptional<{ create(flags: string[]): GPU }>("webgpu");
  const flags = options.dawnFlags ?? process.env.BRAZIER_DAWN_FLAGS?.split(/\s+/).filter(Boolean) ?? [];
  const key = flags.join(" ");
  if (dawn && !dawnInstances.has(key)) dawnInstances.set(key, dawn.create([...flags]));
  return dawnInstances.get(key);
}

type AdapterNames = Pick<GPUAdapterInfo, "vendor" | "architecture" | "description"> & { isFallbackAdapter?: boolean };

export function familyOf({ vendor, architecture, description, isFallbackAdapter }: AdapterNames): GpuFamily {
  const names = `${vendor} ${architecture} ${description}`.toLowerCase();
  if (isFallbackAdapter || /swiftshader|llvmpipe|lavapipe|software|\bwarp\b|basic render/.test(names))
    return "software";
  if (/nvidia/.test(names)) return "nvidia";
  if (/\bamd\b|\bati\b|radeon/.test(names)) return "amd";
  if (/intel/.test(names)) return "intel";
  if (/apple/.test(names)) return "apple";
  return /\barm\b|mali|qualcomm|adreno|img-?tec|powervr|samsung|broadcom/.test(names) ? "mobile" : "generic";
}

interface MatrixConfig {
  readonly componentType: string;
  readonly resultComponentType: string;
  readonly M: number;
  readonly N: number;
  readonly K: number;
}

function matrixShapeOf(info: GPUAdapterInfo, family: GpuFamily): MatrixShape | undefined {
  const configs = Array.from((info as { subgroupMatrixConfigs?: MatrixConfig[] }).subgroupMatrixConfigs ?? []);
  for (const size of family === "apple" ? [8] : [16, 8]) {
    const fits = ({ componentType, resultComponentType, M, N, K }: MatrixConfig): boolean =>
      componentType === "f16" && resultComponentType === "f32" && M === size && N === size && K === size;
    if (configs.some(fits)) return { rows: size, columns: size, depth: size };
  }
  return undefined;
}

function capabilitiesOf({ limits, features }: GPUDevice, info: GPUAdapterInfo, family: GpuFamily): GpuCapabilities {
  const shaderFloat16 = features.has("shader-f16");
  const subgroups = features.has("subgroups");
  return {
    family,
    maxStorageBuffers: limits.maxStorageBuffersPerShaderStage,
    maxWorkgroupBytes: limits.maxComputeWorkgroupStorageSize,
    maxThreads: Math.min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX),
    maxWorkgroupsPerAxis: limits.maxComputeWorkgroupsPerDimension,
    shaderFloat16,
    subgroupSizes: subgroups ? [info.subgroupMinSize ?? 4, info.subgroupMaxSize ?? 128] : undefined,
    matrixShape: shaderFloat16 && subgroups && features.has(MATRIX_FEATURE) ? matrixShapeOf(info, family) : undefined,
  };
}

function limitsToRequest(adapter: GPUAdapter, options: WebGpuOptions): Record<string, number> {
  if (options.limits === "default") return {};
  const wanted = Object.entries(options.profile === "apple" ? APPLE_LIMITS : WANTED_LIMITS);
  return Object.fromEntries(
    wanted.map(([name, most]) => [name, Math.min(most, adapter.limits[name as keyof typeof WANTED_LIMITS])]),
  );
}

/** Gives null where there is no WebGPU or no adapter. */
export async function acquireDevice(options: WebGpuOptions): Promise<AcquiredDevice | null> {
  const { limits, profile } = options;
  check(limits === undefined || limits === "default", `limits must be "default", but got ${String(limits)}`);
  check(profile === undefined || FAMILIES.includes(profile), `profile must be one of ${FAMILIES}, but got ${profile}`);
  const gpu = await findGpu(options);
  const adapter = await gpu?.requestAdapter({ powerPreference: "high-performance" }).catch((cause: Error) => {
    throw new DeviceError(`WebGPU could not be started: ${cause.message}`, { cause });
  });
  if (!adapter) return null;

  const { info } = adapter;
  const features = WANTED_FEATURES.filter(
    (name) => adapter.features.has(name) && !options.withoutFeatures?.includes(name),
  );
  const description = info.description || `${info.vendor} ${info.architecture}`.trim() || "WebGPU adapter";
  const device = await adapter
    .requestDevice({
      requiredFeatures: features as GPUFeatureName[],
      requiredLimits: limitsToRequest(adapter, options),
    })
    .catch((cause: Error) => {
      throw new DeviceError(`${description} could not be opened: ${cause.message}`, { cause });
    });
  if (dawnInstances.size > 0) destroyAtExit(device);
  const family = familyOf(info);
  const packedDot = gpu?.wgslLanguageFeatures?.has(PACKED_DOT) && !options.withoutFeatures?.includes(PACKED_DOT);
  return {
    device,
    info: { description, software: family === "software" },
    capabilities: { ...capabilitiesOf(device, info, profile ?? family), packedDot },
  };
}
