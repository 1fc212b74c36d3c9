import type { Ceilings, KernelArtifact, Profile, ProgramArtifact } from "../../engine/protocol/index.ts";
import { type Usage, usageOf, workOf } from "./catalog.ts";

export interface Attainment {
  /** Of the ceiling that the kernel comes closest to. */
  readonly share: number;
  readonly bound: "memory" | "compute" | "float16 compute";
}

/** The rate of the float16 product, if it is the higher one and this kernel multiplies such matrices. */
export function halfCeiling(kernel: KernelArtifact, ceilings: Ceilings): number | undefined {
  const { flopsPerSecond, halfFlopsPerSecond = 0 } = ceilings;
  const isHalf =
    /^(matmul|attention)/.test(kernel.kind) && kernel.interface?.tensors.some(({ dtype }) => dtype === "float16");
  return isHalf && halfFlopsPerSecond > flopsPerSecond ? halfFlopsPerSecond : undefined;
}

export function attainment(kernel: KernelArtifact, usage?: Usage, ceilings?: Ceilings): Attainment | undefined {
  if (!usage?.milliseconds || !ceilings) return undefined;
  const seconds = usage.milliseconds / usage.calls / 1000;
  const { bytes, flops } = workOf(kernel, usage);
  if (flops === 0 && /^(block|attention)/.test(kernel.kind)) return undefined;
  const memory = bytes / seconds / ceilings.bytesPerSecond;
  const half = halfCeiling(kernel, ceilings);
  const compute = flops / seconds / (half ?? ceilings.flopsPerSecond);
  if (memory >= compute) return { share: memory, bound: "memory" };
  return { share: compute, bound: half ? "float16 compute" : "compute" };
}

/** A shorter time is too near the clock's step. */
const LEAST_MILLISECONDS = 0.4;

/**
 * A run's own products can pass the ceilings, by a better shape or a calmer moment. They rise to the best rates of
 * those. Half precision has a ceiling of its own, so only float32 counts.
 */
export function raiseCeilings(
  ceilings: Ceilings | undefined,
  programs: readonly ProgramArtifact[],
  profiles: readonly Profile[],
): Ceilings | undefined {
  if (!ceilings) return undefined;
  const usages = profiles.map(usageOf);
  let { flopsPerSecond, bytesPerSecond } = ceilings;
  for (const kernel of programs.flatMap(({ kernels }) => kernels)) {
    if (kernel.kind !== "matmul" || !kernel.interface?.tensors.every(({ dtype }) => dtype === "float32")) continue;
    for (const usage of usages.map((each) => each.get(kernel.id))) {
      if (!usage || usage.milliseconds < LEAST_MILLISECONDS) continue;
      const { flops, bytes } = workOf(kernel, usage);
      const callsPerSecond = (1000 * usage.calls) / usage.milliseconds;
      flopsPerSecond = Math.max(flopsPerSecond, flops * callsPerSecond);
      bytesPerSecond = Math.max(bytesPerSecond, bytes * callsPerSecond);
    }
  }
  const isLow = flopsPerSecond > ceilings.flopsPerSecond;
  return isLow ? { ...ceilings, flopsPerSecond, bytesPerSecond } : ceilings;
}
