import type { Backend } from "../../../engine/backend/runtime/backend.ts";
import { type WebGpuBackend, type WebGpuOptions, createWebGpuBackend, recipeOf } from "../index.ts";
import { PROFILES, type Profile } from "../profiles.ts";

export async function openBackend(options?: WebGpuOptions): Promise<WebGpuBackend> {
  const backend = await createWebGpuBackend(options);
  if (!backend) throw new Error("These tests need a WebGPU adapter: install Chromium and libvulkan1");
  return backend;
}

/** The same device under other tuning. */
export function retuned({ runtime }: WebGpuBackend, changes: Partial<Profile>): Backend {
  const profile = { ...PROFILES[runtime.capabilities.family], ...changes };
  return {
    runtime,
    prepare: (kernel, sizes) => runtime.createLaunch(recipeOf(kernel, sizes, runtime.capabilities, profile)),
  };
}
