import { WasmRuntime } from "../../backend/runtime/wasm/runtime.ts";
import { deviceNamed } from "../../host/index.ts";

function cpuRuntime(): WasmRuntime | undefined {
  const { runtime } = deviceNamed("cpu").backend;
  return runtime instanceof WasmRuntime ? runtime : undefined;
}

/** How many threads share the work of a CPU kernel. */
export const get_num_threads = (): number => cpuRuntime()?.threads ?? 1;

/** Sets how many threads share the work of a CPU kernel. Where memory cannot be shared, the number stays 1. */
export function set_num_threads(count: number): void {
  cpuRuntime()?.setThreads(count);
}
