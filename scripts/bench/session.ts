import { deviceInfo } from "../../engine/torch/api/inspect.ts";
import {
  measure,
  type Measurement,
  type MeasureOptions,
  type Peer,
  type Scale,
  selectWorkloads,
  wakeDevice,
} from "../../engine/bench/index.ts";
import type { Workload } from "../../engine/bench/workload.ts";
import { type DeviceChoice, useDevice } from "../support/use-device.ts";

/** What to measure. It is plain data, since it may be posted to a browser. */
export interface Request extends DeviceChoice, Omit<MeasureOptions, "peers" | "wake"> {
  readonly names: readonly string[];
  readonly scale?: Scale;
  readonly peers: boolean;
  readonly python: boolean;
}

export type Progress =
  | { readonly type: "device"; readonly description: string; readonly scale: Scale }
  | { readonly type: "workload"; readonly measurements: readonly Measurement[] };

/** Runs in Node, or in a browser's worker. */
export async function runSession(
  request: Request,
  report: (progress: Progress) => void,
  loadPeers: () => Promise<Peer[]> = async () => [],
  extend = (workload: Workload): Workload => workload,
): Promise<void> {
  const device = await useDevice(request);
  const { description, software } = deviceInfo(device);
  const isGpu = device !== "cpu" && !software;
  const scale = request.scale ?? (isGpu ? "full" : "small");
  const wake = isGpu ? wakeDevice : undefined;
  const workloads = selectWorkloads(scale, request.names);
  report({ type: "device", description, scale });
  const peers = await loadPeers();
  for (const workload of workloads)
    report({ type: "workload", measurements: await measure(extend(workload), { ...request, peers, wake }) });
}
