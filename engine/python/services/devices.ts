/** Devices, and their generators. */
import { isObserved } from "../../core/events.ts";
import { default_generator, deviceNamed, Generator, isAvailable, stats, waitFor } from "../../host/index.ts";
import { reset_peak_memory_stats } from "../../torch/api/devices.ts";
import { get_num_threads, set_num_threads } from "../../torch/api/threads.ts";
import { seedTwister, twisterOf } from "../bridge/cpu-random.ts";
import { type Services, waitOn } from "../bridge/work.ts";

export const deviceServices = {
  hasGpu() {
    return waitOn(this.embedder.hasGpu());
  },
  isObserved,
  synchronize: (device: string) => waitOn(waitFor(deviceNamed(device))),
  synchronizeAll: () =>
    waitOn(Promise.all((["cpu", "webgpu"] as const).filter(isAvailable).map((name) => waitFor(deviceNamed(name))))),
  describeDevice: (device: string) => deviceNamed(device).backend.runtime.info.description,
  deviceStats: (device: "cpu" | "webgpu") => stats(device),
  resetPeakMemory: reset_peak_memory_stats,
  emptyCache: (device: string) => deviceNamed(device).backend.runtime.emptyCache(),
  threads: get_num_threads,
  setThreads: set_num_threads,

  generator: (isDefault: boolean) => (isDefault ? default_generator : new Generator()),
  /** A generator has two streams: PyTorch's for the CPU, and the engine's own. */
  seed(generator: Generator, seed: number | bigint, withCpu: boolean) {
    generator.manual_seed(seed);
    if (withCpu) seedTwister(generator, BigInt(seed));
  },
  generatorState(generator: Generator) {
    const { seed, offset } = generator.get_state();
    return [seed, offset, twisterOf(generator).save()];
  },
  setGeneratorState(generator: Generator, seed: number | bigint, offset: number, twister: Uint8Array | null) {
    if (twister) twisterOf(generator).load(new Float64Array(twister.buffer));
    generator.set_state({ seed: BigInt(seed), offset });
  },
} satisfies Services;
