import { type Kernel, productFlops } from "../../engine/ir/kernel.ts";
import type { Backend } from "../../engine/backend/runtime/backend.ts";
import type { WebGpuOptions } from "../../engine/backend/runtime/webgpu/adapter.ts";
import { WebGpuRuntime } from "../../engine/backend/runtime/webgpu/runtime.ts";
import type { GpuCapabilities, Recipe } from "../../engine/backend/runtime/webgpu/shader.ts";
import { generatedRecipe } from "./generated-loops.ts";
import { attentionRecipe } from "./attention/index.ts";
import { blockRecipe } from "./block-kernels.ts";
import { matmulRecipe, sharesOfDepth } from "./matmul/index.ts";
import { MatmulTuner } from "./matmul/tune.ts";
import { PROFILES, type Profile } from "./profiles.ts";
import { scanRecipe } from "./scan.ts";
import { scatterRunsRecipe } from "./scatter-runs.ts";
import { sortRecipe } from "./sort.ts";
import { spmmRecipe } from "./spmm.ts";
import { matrixUnitOf } from "./subgroup-matrix.ts";

export type { WebGpuOptions };

export interface WebGpuBackend extends Backend {
  readonly runtime: WebGpuRuntime;
}

export function recipeOf(
  kernel: Kernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  profile: Profile = PROFILES[capabilities.family],
): Recipe {
  switch (kernel.kind) {
    case "matmul":
    case "matmul_bundle":
      return matmulRecipe(kernel, sizes, capabilities, profile);
    case "attention":
    case "attention_backward":
      return attentionRecipe(kernel, sizes, capabilities, profile);
    case "block":
      return blockRecipe(kernel, sizes, capabilities);
    case "scan":
      return scanRecipe(kernel, sizes, capabilities, profile);
    case "spmm":
      return spmmRecipe(kernel, sizes, capabilities, profile);
    case "sort":
      return sortRecipe(kernel, sizes, capabilities, profile);
    case "pointwise":
      return scatterRunsRecipe(kernel, sizes, capabilities, profile) ?? generatedRecipe(kernel, sizes, capabilities);
    default:
      return generatedRecipe(kernel, sizes, capabilities);
  }
}

/** Gives null where there is no GPU. */
export async function createWebGpuBackend(options: WebGpuOptions = {}): Promise<WebGpuBackend | null> {
  const runtime = await WebGpuRuntime.create(options);
  if (!runtime) return null;
  const { capabilities } = runtime;
  const profile = PROFILES[capabilities.family];
  const tuner = new MatmulTuner(runtime, profile);
  runtime.target.prefersChannelsLast = matrixUnitOf(capabilities) && profile.matrixMatmul.length > 0;
  runtime.target.sharesOfDepth = (kernel, sizes, counts) =>
    kernel.kind === "matmul" ? sharesOfDepth(kernel, sizes, counts, capabilities, profile) : 1;
  return {
    runtime,
    prepare: (kernel, sizes) =>
      kernel.kind === "matmul" || kernel.kind === "matmul_bundle"
        ? tuner.prepare(kernel, sizes)
        : runtime.createLaunch(recipeOf(kernel, sizes, capabilities), productFlops(kernel, sizes)),
  };
}
