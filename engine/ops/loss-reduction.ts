/** What every loss has in common. */
import type { Value } from "./prims/index.ts";
import * as p from "./parameters.ts";

export type Reduction = "none" | "mean" | "sum";

export const loss = { promotion: "float", autocast: "float32", only: "function" } as const;

export const reduction = p.withDefault(p.choice<Reduction>("none", "mean", "sum"), "mean");
/** `size_average` and `reduce`, the old spelling of `reduction`, still hold their places among the parameters. */
export const legacyFlag = p.optional(p.bool);
export const reducing = { size_average: legacyFlag, reduce: legacyFlag, reduction };

export interface Reducing<R = Reduction> {
  readonly size_average?: boolean | null;
  readonly reduce?: boolean | null;
  readonly reduction: R;
}

export function reductionOf<R>({ size_average, reduce, reduction }: Reducing<R>): R | Reduction {
  if ((size_average ?? reduce ?? null) === null) return reduction;
  return reduce === false ? "none" : size_average === false ? "sum" : "mean";
}

/** A weighted mean divides by `total` in place of the number of elements. */
export function reduceLoss(losses: Value, how: Reducing, total?: Value): Value {
  const mode = reductionOf(how);
  if (mode === "none") return losses;
  return mode === "sum" ? losses.sum() : total ? losses.sum().div(total) : losses.mean();
}
