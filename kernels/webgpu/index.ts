import { DeviceError } from "../../engine/core/errors.ts";
import type { Kernel } from "../../engine/ir/kernel.ts";
import type { Backend } from "../../engine/runtime/backend.ts";
import type { WebGpuOptions } from "../../engine/runtime/webgpu/adapter.ts";
import { WebGpuRuntime } from "../../engine/runtime/webgpu/runtime.ts";
import type { GpuCapabilities, Recipe } from "../../engine/runtime/webgpu/shader.ts";
import { generatedRecipe } from "./generated-loops.ts";

export type { WebGpuOptions };

export interface WebGpuBackend extends Backend {
  readonly runtime: WebGpuRuntime;
}

export function recipeOf(kernel: Kernel, sizes: readonly number[], capabilities: GpuCapabilities): Recipe {
  if (kernel.kind === "pointwise" || kernel.kind === "reduction" || kernel.kind === "bundle") {
    return generatedRecipe(kernel, sizes, capabilities);
  }
  throw new DeviceError(`WebGPU has no code for a ${kernel.kind} kernel`);
}

/** Gives null where there is no GPU. */
export async function createWebGpuBackend(options: WebGpuOptions = {}): Promise<WebGpuBackend | null> {
  const runtime = await WebGpuRuntime.create(options);
  if (!runtime) return null;
  return { runtime, prepare: (kernel, sizes) => runtime.createLaunch(recipeOf(kernel, sizes, runtime.capabilities)) };
}
