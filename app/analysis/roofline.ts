import type { Ceilings, KernelArtifact } from "../../engine/protocol/index.ts";
import type { Usage } from "./catalog.ts";

export interface Attainment {
  /** Of the ceiling that the kernel comes closest to. */
  readonly share: number;
  readonly bound: "memory" | "compute";
}

export function attainment(kernel: KernelArtifact, usage?: Usage, ceilings?: Ceilings): Attainment | undefined {
  if (!usage?.milliseconds || !ceilings) return undefined;
  const seconds = usage.milliseconds / usage.calls / 1000;
  const memory = kernel.bytes / seconds / ceilings.bytesPerSecond;
  const compute = kernel.flops / seconds / ceilings.flopsPerSecond;
  return memory >= compute ? { share: memory, bound: "memory" } : { share: compute, bound: "compute" };
}
