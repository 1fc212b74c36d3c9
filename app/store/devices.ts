import { engineVersion } from "virtual:brazier/engine";
import { create } from "zustand";
import type { Ceilings, DeviceReport, Size } from "../../engine/protocol/index.ts";
import { memoizeLast } from "../analysis/memoize.ts";
import { raiseCeilings } from "../analysis/roofline.ts";
import { PYTHON_CAN_WAIT } from "../python/load.ts";
import { ceilings as ceilingsSchema } from "../sandbox/messages.ts";
import { languageOf, type ProjectDocument } from "../share/document.ts";
import { useRun } from "./run.ts";
import { readStored, writeStored } from "./storage.ts";

interface DeviceState {
  /** Null until a worker has looked. */
  readonly devices: readonly DeviceReport[] | null;
  readonly ceilings: Readonly<Record<string, Ceilings>>;
}

export const useDevices = create<DeviceState>(() => ({ devices: null, ceilings: {} }));

export interface DeviceChoice {
  readonly device: DeviceReport;
  readonly size: Size;
  /** Why it is not the GPU that one might expect. */
  readonly note: string | null;
}

/** The large sizes are too slow to watch below this rate of the float32 product. */
const FAST_GPU_FLOPS = 3e12;

/** Whether the size of a run on it follows from its measured speed. */
export const isSizedByMeasure = ({ name, software }: DeviceReport): boolean => name !== "cpu" && !software;

export const NO_JSPI = "Python runs on the CPU here: this browser lacks JSPI, with which Python waits for a GPU.";

export function chooseDevice(
  devices: readonly DeviceReport[],
  document: Pick<ProjectDocument, "version" | "settings">,
  ceilings = useDevices.getState().ceilings,
): DeviceChoice {
  const { settings } = document;
  const cpu = devices.find(({ name }) => name === "cpu") ?? devices[0];
  const gpu = devices.find(({ name }) => name === settings.device) ?? devices.find(({ name }) => name === "webgpu");
  let device = gpu ?? cpu;
  let note: string | null = null;
  if (settings.device === "cpu") device = cpu;
  else if (languageOf(document) === "python" && !PYTHON_CAN_WAIT) {
    device = cpu;
    note = NO_JSPI;
  } else if (!gpu)
    note = "WebGPU is not available in this browser, or its GPU would not open, so scripts run on the CPU.";
  else if (gpu.software && settings.device === "auto") {
    device = cpu;
    note = "WebGPU here is a software adapter, so scripts run on the CPU.";
  }
  const isFast = isSizedByMeasure(device) && ceilings[keyOf(device)]?.flopsPerSecond >= FAST_GPU_FLOPS;
  const fitting = device.software ? "tiny" : isFast ? "large" : "small";
  return { device, size: settings.size === "auto" ? fitting : settings.size, note };
}

export const explainDevice = ({ name, description, software }: DeviceReport): string =>
  `${name}: ${description}${software ? " (software adapter)" : ""}`;

/** Beside a figure, why the CPU has one thread is only clutter. */
export const describeDevice = (device: DeviceReport): string =>
  device.name === "cpu" ? explainDevice(device).replace(/ \(.*\)$/, "") : explainDevice(device);

const keyOf = (device: DeviceReport): string => `brazier.ceilings.${engineVersion} ${describeDevice(device)}`;

/** A busy machine only ever measures too low, so the best stands. */
export function recordCeilings(device: DeviceReport, measured: Ceilings): void {
  const known = ceilingsOf(device);
  const best = (rate: keyof Ceilings): number => Math.max(measured[rate] ?? 0, known?.[rate] ?? 0);
  const ceilings = {
    flopsPerSecond: best("flopsPerSecond"),
    halfFlopsPerSecond: best("halfFlopsPerSecond") || undefined,
    bytesPerSecond: best("bytesPerSecond"),
  };
  writeStored(keyOf(device), ceilings);
  useDevices.setState((state) => ({ ceilings: { ...state.ceilings, [keyOf(device)]: ceilings } }));
}

/** Whether an earlier measurement of this device is at hand. */
export function recallCeilings(device: DeviceReport): boolean {
  if (keyOf(device) in useDevices.getState().ceilings) return true;
  const stored = ceilingsSchema.safeParse(readStored(keyOf(device)));
  if (stored.success) recordCeilings(device, stored.data);
  return stored.success;
}

export const ceilingsOf = (device: DeviceReport): Ceilings | undefined => useDevices.getState().ceilings[keyOf(device)];

const cachedRaise = memoizeLast(raiseCeilings);

/** Those of the run's device. */
export function useCeilings(): Ceilings | undefined {
  const device = useRun((run) => run.device);
  const measured = useDevices((state) => (device ? state.ceilings[keyOf(device)] : undefined));
  return useRun(({ programs, profiles }) => cachedRaise(measured, programs, profiles));
}
