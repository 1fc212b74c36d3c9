/** The launches that Python's `torch.profiler` lists. */
import { subscribe } from "../../core/events.ts";
import type { DeviceName, ProgramArtifact } from "../../protocol/index.ts";
import { startProfile, stopProfile } from "../../torch/api/inspect.ts";
import { catchUp, kernelNames, noteKernels, undisturbed } from "../observer.ts";

type Launch = [name: string, device: DeviceName, start: number, duration: number];

let announced: (() => ProgramArtifact)[] = [];
let open: { readonly devices: readonly DeviceName[]; end(): void } | undefined;

async function stop(devices: readonly DeviceName[]): Promise<Launch[]> {
  const profiles = await Promise.all(devices.map((device) => stopProfile(device)));
  for (const describe of announced) noteKernels(describe());
  announced = [];
  catchUp();
  return profiles.flatMap(({ timings }, at) =>
    timings.map(({ kernel, start, duration }): Launch => [
      kernelNames.get(kernel) ?? "kernel",
      devices[at],
      start,
      duration,
    ]),
  );
}

/** Gives the launches since the last call, in milliseconds, and goes on timing those of `devices`, which may be none. */
export async function kernelTimes(devices: readonly DeviceName[]): Promise<Launch[]> {
  const last = open;
  open = undefined;
  const launches = last ? await stop(last.devices).finally(() => last.end()) : [];
  if (devices.length === 0) return launches;
  await new Promise<void>((started) => {
    void undisturbed(() => {
      const unsubscribe = subscribe((event) => event.type === "program" && announced.push(() => event.describe()));
      for (const device of devices) startProfile(device);
      return new Promise<void>((end) => ((open = { devices, end }), started())).finally(unsubscribe);
    });
  });
  return launches;
}
