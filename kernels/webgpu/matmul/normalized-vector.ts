/** A norm in front of a matrix-vector product. Each workgroup computes it, and keeps the vector in its memory. */
import { invariant } from "../../../engine/core/errors.ts";
import { operandsOf, type Ref } from "../../../engine/ir/loop.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { addAcrossLanes } from "./lane-sums.ts";
import type { Product } from "./product.ts";

export interface StagedVector {
  /** At one depth, or at four from a multiple of 4. Past the end it is 0. */
  at(depth: Expr): Expr;
  packetSource(packet: readonly number[]): (number: Expr, within: readonly Expr[]) => Expr;
}

/** A spare cell after every eight lets threads that read neighbouring packets meet different banks. */
const cellOf = (quad: Expr): Expr => e.add(quad, e.shr(quad, 3));

/** Gives nothing for a product with no norm. */
export function stageNormalized(product: Product): StagedVector | undefined {
  const { builder, loop, form, depth } = product;
  const reduction = form.left.reduction ?? form.right.reduction;
  if (!reduction) return undefined;
  invariant(depth.op === "literal", "a norm's length must be known");
  const { thread, threads } = builder;
  const quads = depth.value / 4;
  const values = new Map<Ref, Expr>();
  // Unrolled, so that the loads of all rounds are in flight together, and later sweeps reuse them.
  const rounds = Array.from({ length: Math.ceil(quads / threads) }, (_, round) => {
    const own = e.add(thread, round * threads);
    const quad = builder.let("quad", e.min(own, quads - 1));
    const coordinates = product.place([], form.depthAxes, e.ramp(e.mul(quad, 4)));
    const inside = (round + 1) * threads <= quads ? e.TRUE : e.lt(own, quads);
    return { quad, inside, valueOf: (ref: Ref) => e.splat(builder.point(loop, coordinates, { values }).value(ref)) };
  });
  reduction.sums.forEach((ref, sweep) =>
    builder.withOrigin(ref, () => {
      const [summed] = operandsOf(loop.body[ref]);
      const terms = rounds.map(({ inside, valueOf }) => e.select(inside, valueOf(summed), 0));
      const lanes = builder.let(
        "terms",
        terms.reduce((x, y) => e.add(x, y)),
      );
      const own = e.LANES.map((lane) => e.lane(lanes, lane)).reduce((x, y) => e.add(x, y));
      const team = { own: e.int(0), lane: thread, lanes: threads, spacing: 1 };
      values.set(ref, builder.let("norm_sum", addAcrossLanes(builder, `norm_sums${sweep}`, [own], team)(e.int(0))));
    }),
  );
  const vector = builder.shared("normalized", "vec4f", quads + (quads >> 3));
  for (const { quad, inside, valueOf } of rounds) {
    const value = builder.let("normal", valueOf(reduction.operand));
    builder.if(inside, () => builder.assign(vector.at(cellOf(quad)), value));
  }
  builder.barrier();

  return {
    at(position) {
      const first = position.op === "ramp" ? position.x : position;
      const cell = vector.at(cellOf(builder.let("quad", e.min(e.shr(first, 2), quads - 1))));
      return e.select(e.lt(first, depth), position === first ? e.lane(cell, e.and(first, 3)) : cell, 0);
    },
    packetSource: (packet) => (number, within) => {
      const quad = packet.slice(0, -1).reduce((flat, extent, axis) => e.add(e.mul(flat, extent), within[axis]), number);
      return builder.let("x", vector.at(cellOf(quad)));
    },
  };
}
