import { startProfile, stopProfile } from "../torch/api/inspect.ts";
import type { KernelArtifact, ProgramArtifact } from "../core/artifacts.ts";
import { subscribe } from "../core/events.ts";
import type { Contender } from "./workload.ts";

export interface KernelTime extends Pick<KernelArtifact, "name" | "kind"> {
  readonly phase: string;
  /** These four are totals over one call of the workload. */
  launches: number;
  milliseconds: number;
  flops: number;
  bytes: number;
}

export interface KernelProfile {
  readonly method: string;
  /** The slowest first. Kernels of one name and one size are added together. */
  readonly kernels: readonly KernelTime[];
}

const PROFILED_CALLS = 3;
/** A plan is announced only the first time that it runs observed, and workloads share plans. */
const known = new Map<number, KernelArtifact>();

/** The device's time in each kernel of one call. */
export async function profileKernels(contender: Contender): Promise<KernelProfile> {
  const announced: (() => ProgramArtifact)[] = [];
  const unsubscribe = subscribe((event) => event.type === "program" && announced.push(() => event.describe()));
  startProfile();
  try {
    for (let call = 0; call < PROFILED_CALLS; call++) await contender.run();
  } finally {
    unsubscribe();
  }
  const { method, timings } = await stopProfile();
  for (const describe of announced) for (const kernel of describe().kernels) known.set(kernel.id, kernel);

  const totals = new Map<string, KernelTime>();
  for (const { kernel, duration, ...own } of timings) {
    const { name = `kernel ${kernel}`, kind = "", phase = "", flops = 0, bytes = 0 } = { ...known.get(kernel), ...own };
    const key = [name, phase, flops, bytes].join();
    const total = totals.get(key) ?? { name, kind, phase, launches: 0, milliseconds: 0, flops: 0, bytes: 0 };
    total.launches += 1 / PROFILED_CALLS;
    total.milliseconds += duration / PROFILED_CALLS;
    total.flops += flops / PROFILED_CALLS;
    total.bytes += bytes / PROFILED_CALLS;
    totals.set(key, total);
  }
  return { method, kernels: [...totals.values()].sort((a, b) => b.milliseconds - a.milliseconds) };
}
