import * as torch from "../../engine/index.ts";

type DeviceName = ReturnType<typeof torch.get_default_device>;

export interface DeviceChoice {
  /** `mps` forces the Apple profile, so that it can be tried on any adapter. */
  readonly device: string;
  readonly defaultLimits?: boolean;
  readonly threads?: number;
}

/** Starts the engine with the chosen device as the default one, in Node or in a browser. */
export async function useDevice({ device, defaultLimits, threads }: DeviceChoice): Promise<DeviceName> {
  const available: readonly string[] = await torch.init({
    ...(device === "mps" && { profile: "apple" }),
    ...(defaultLimits && { limits: "default" }),
  });
  if (threads !== undefined) torch.set_num_threads(threads);
  if (!available.includes(device === "cuda" ? "webgpu" : device)) {
    throw new torch.ArgumentError(`There is no device "${device}" here, only ${available.join(" and ")}.`);
  }
  torch.set_default_device(device as DeviceName);
  return torch.get_default_device();
}
