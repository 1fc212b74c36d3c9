/** Splits one step's time into its kernels and the rest. */
import type { Profile } from "../../engine/protocol/index.ts";
import { type Catalog, usageOf } from "./catalog.ts";
import { groupBy, sum } from "./collections.ts";

export interface Part {
  readonly name: string;
  readonly milliseconds: number;
}

export interface StepTimes {
  readonly catalog: Catalog;
  readonly profile: Profile;
  /** In the profile. */
  readonly steps: number;
  /** Of a step with no profile, by the host's clock. */
  readonly milliseconds: number;
  /** For how long a GPU works in such a step, by its own clock. */
  readonly busy: number | undefined;
}

export const IDLE = "idle device";
const KINDS = { matmul: "matrix products", attention: "attention", reduction: "reductions", pointwise: "elementwise" };

/** A browser may round a GPU's timestamps by this much. */
const ROUNDING_MILLISECONDS = 0.1;

/**
 * Each kernel's milliseconds in one step. The profile ran at another moment, perhaps a busier one, so its times shrink
 * to fit the step and the device's work in it.
 */
export function timesInStep({ profile, steps, milliseconds, busy = Infinity }: StepTimes): [number, number][] {
  const usage = [...usageOf(profile)];
  const total = sum(usage.map(([, used]) => used.milliseconds)) / steps;
  const room = Math.min(milliseconds, busy + ROUNDING_MILLISECONDS);
  const fit = total > room ? room / total : 1;
  return usage.map(([id, used]) => [id, (fit * used.milliseconds) / steps]);
}

/** While the device is not at work, either the host is, or the host too is waiting, for `waited` milliseconds in all. */
export function splitStep(step: StepTimes, waited: number): Part[] {
  const { catalog, milliseconds, busy = 0 } = step;
  const kindOf = (id: number): string =>
    Object.entries(KINDS).find(([kind]) => catalog.kernels.get(id)?.kernel.kind.startsWith(kind))?.[1] ??
    "other kernels";
  const kinds = [...groupBy(timesInStep(step), ([id]) => kindOf(id))].map(([name, group]) => ({
    name,
    milliseconds: sum(group.map(([, time]) => time)),
  }));
  const kernels = sum(kinds.map((kind) => kind.milliseconds));
  const between = Math.max(0, Math.min(busy, milliseconds) - kernels);
  const rest = Math.max(0, milliseconds - kernels - between);
  const idle = Math.min(rest, waited);
  const parts = [
    { name: "host", milliseconds: rest - idle },
    { name: IDLE, milliseconds: idle },
    ...kinds.sort((a, b) => b.milliseconds - a.milliseconds),
    { name: "between kernels", milliseconds: between },
  ];
  return parts.filter((part) => part.milliseconds > 0);
}
