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

/** While the device is not at work, either the host is, or the host too is waiting, for `waited` milliseconds in all. */
export function splitStep({ catalog, profile, steps, milliseconds, busy = 0 }: StepTimes, waited: number): Part[] {
  const kindOf = (id: number): string =>
    Object.entries(KINDS).find(([kind]) => catalog.kernels.get(id)?.kernel.kind.startsWith(kind))?.[1] ??
    "other kernels";
  const kinds = [...groupBy(usageOf(profile), ([id]) => kindOf(id))].map(([name, group]) => ({
    name,
    milliseconds: sum(group.map(([, usage]) => usage.milliseconds)) / steps,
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
