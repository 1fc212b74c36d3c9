import type { Profile } from "../../engine/protocol/index.ts";
import { type Catalog, HEAVY_OPERATORS, usageOf } from "./catalog.ts";
import { sum } from "./collections.ts";

export interface LineMark {
  /** Of the line's last operator, the first time that it ran. */
  type?: string;
  /** Of the profile's device time, backward pass included. */
  share?: number;
}

/** By site. A fused kernel's time goes to its matrix product if it has one, and else evenly to its calls. */
export function lineMarks(catalog: Catalog, profile: Profile | undefined): Map<number, LineMark> {
  const marks = new Map<number, LineMark>();
  const programs = [...catalog.programs.values()];
  const typedBy = new Map<number, { program: number; index: number }>();
  for (const [order, { calls, mode }] of programs.entries()) {
    for (const [index, { origin, types }] of calls.entries()) {
      // Eager calls come one to a program, so their order is that of the programs.
      const here = mode === "eager" ? { program: -1, index: order } : { program: order, index };
      const last = typedBy.get(origin.site);
      const follows = !last || (last.program === here.program && last.index === here.index - 1);
      if (!follows || !catalog.sites[origin.site]?.hasValue) continue;
      typedBy.set(origin.site, here);
      if (types.length === 0) continue;
      marks.set(origin.site, { type: types.length > 3 ? `${types.length} tensors` : types.join(", ") });
    }
  }

  const usage = usageOf(profile);
  const total = sum([...usage.values()].map(({ milliseconds }) => milliseconds));
  for (const [id, { milliseconds }] of total > 0 ? usage : []) {
    const entry = catalog.kernels.get(id);
    const calls = entry?.kernel.calls.flatMap((call) => entry.program.calls[call] ?? []) ?? [];
    const heavy = entry?.kernel.kind === "matmul" ? calls.filter(({ op }) => HEAVY_OPERATORS.test(op)) : [];
    const payers = heavy.length > 0 ? heavy : calls;
    for (const { origin } of payers) {
      const mark = marks.get(origin.site);
      marks.set(origin.site, { ...mark, share: (mark?.share ?? 0) + milliseconds / total / payers.length });
    }
  }
  return marks;
}
