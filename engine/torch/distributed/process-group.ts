/** Groups of simulated ranks, and the back ends that say which devices a group serves. */
import { check, StateError } from "../../core/errors.ts";
import type { DeviceName } from "../../core/settings.ts";
import { parseDeviceName } from "../../host/index.ts";
import { describeValue } from "../tensor/index.ts";

/** As `"gloo"`, `"nccl"` or `"cpu:gloo,cuda:nccl"`. All are simulated alike; as in PyTorch, nccl takes only GPU tensors. */
export type Backend = string;

export const DEFAULT_BACKEND = "cpu:gloo,cuda:nccl";

export function parseBackend(backend: Backend): { cpu?: string; gpu?: string } {
  if (backend === "gloo") return { cpu: backend, gpu: backend };
  if (backend === "nccl") return { gpu: backend };
  const served: { cpu?: string; gpu?: string } = {};
  for (const pair of String(backend).split(",")) {
    const [device, name] = pair.split(":");
    const kind = parseDeviceName(device) === "cpu" ? "cpu" : "gpu";
    check(
      parseDeviceName(device) && (name === "gloo" || (name === "nccl" && kind === "gpu")),
      () => `unknown backend ${describeValue(backend)}: use "gloo", "nccl" or "${DEFAULT_BACKEND}"`,
    );
    served[kind] = name;
  }
  return served;
}

export class ProcessGroup {
  /** @internal */
  constructor(
    readonly ranks: readonly number[],
    /** @internal */
    public backend: Backend,
  ) {
    parseBackend(backend);
  }

  size(): number {
    return this.ranks.length;
  }

  /** @internal */
  serves(device: DeviceName): boolean {
    return parseBackend(this.backend)[device === "cpu" ? "cpu" : "gpu"] !== undefined;
  }
}

/** What `init_process_group` set up outside any `spawn`. */
export const defaults: { group?: ProcessGroup } = {};

export function defaultWorldSize(caller: string): number {
  if (defaults.group) return defaults.group.size();
  throw new StateError(`${caller} needs to know the ranks: call init_process_group({ world_size }) first`);
}

export const nameRanks = (ranks: readonly number[]): string =>
  `rank${ranks.length === 1 ? "" : "s"} ${ranks.join(", ")}`;
