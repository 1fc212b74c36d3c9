import type { Combiner } from "../../../ir/loop.ts";
import type { Expr } from "../../../ir/thread.ts";
import type { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";

/** Whether four lanes are one vector access. */
export const isVectorAccess = (index: Expr, mask: Expr): index is Expr & { op: "ramp" } =>
  e.isAlignedRamp(index) && !e.isVector(mask);

/**
 * Reads a buffer at a scalar index or at four, giving 0 where the mask is false. Masked lanes read element 0, not
 * nothing: without a branch, a thread's loads are all in flight together.
 */
export function loadLanes(builder: ThreadBuilder, buffer: number, index: Expr, mask: Expr = e.TRUE): Expr {
  if (isVectorAccess(index, mask)) {
    return e.select(mask, builder.load(buffer, e.select(mask, index.x, 0), 4), 0);
  }
  const at = builder.let("at", e.select(mask, index, 0));
  if (!e.isVector(at)) return e.select(mask, builder.load(buffer, at), 0);
  return e.select(mask, e.vector(e.LANES.map((lane) => builder.load(buffer, e.lane(at, lane)))), 0);
}

export interface StoreOptions {
  readonly mask?: Expr;
  readonly combiner?: Combiner;
  /** Other threads may write the same element. */
  readonly contended?: boolean;
}

/** Writes a buffer at a scalar index or at four. */
export function storeLanes(
  builder: ThreadBuilder,
  buffer: number,
  index: Expr,
  value: Expr,
  { mask = e.TRUE, combiner, contended }: StoreOptions = {},
): void {
  const mayTear = contended && builder.buffers[buffer].dtype === "int64";
  if (isVectorAccess(index, mask) && !combiner && !mayTear) {
    builder.if(mask, () => builder.store(buffer, index.x, e.splat(value)));
    return;
  }
  const wide = [index, value, mask].some(e.isVector);
  const [at, stored, enabled] = wide
    ? [builder.let("at", index), builder.let("stored", value), builder.let("enabled", mask)]
    : [index, value, mask];
  for (const lane of wide ? e.LANES : [0]) {
    builder.if(e.lane(enabled, lane), () =>
      builder.add({ op: "store", buffer, index: e.lane(at, lane), value: e.lane(stored, lane), combiner, contended }),
    );
  }
}
