import type { Ceilings, KernelArtifact } from "../../engine/protocol/index.ts";
import { type Usage, workOf } from "./catalog.ts";

export interface Attainment {
  /** Of the ceiling that the kernel comes closest to. */
  readonly share: number;
  readonly bound: "memory" | "compute";
}

export function attainment(kernel: KernelArtifact, usage?: Usage, ceilings?: Ceilings): Attainment | undefined {
  if (!usage?.milliseconds || !ceilings) return undefined;
  const seconds = usage.milliseconds / usage.calls / 1000;
  const { bytes, flops } = workOf(kernel, usage);
  if (flops === 0 && /^(block|attention)/.test(kernel.kind)) return undefined;
  const memory = bytes / seconds / ceilings.bytesPerSecond;
  const compute = flops / seconds / ceilings.flopsPerSecond;
  return memory >= compute ? { share: memory, bound: "memory" } : { share: compute, bound: "compute" };
}

/** Half precision passes the float32 ceiling by right, so only float32 products count. */
export function beatsCeiling(
  kernel: KernelArtifact,
  usage: Usage | undefined,
  ceilings: Ceilings | undefined,
): boolean {
  const isPlain = kernel.kind === "matmul" && kernel.interface?.tensors.every(({ dtype }) => dtype === "float32");
  const reached = attainment(kernel, usage, ceilings);
  return Boolean(isPlain && reached?.bound === "compute" && reached.share > 1.25 && usage && usage.milliseconds >= 1);
}
