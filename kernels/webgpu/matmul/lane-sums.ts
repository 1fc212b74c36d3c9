import type { Expr } from "../../../engine/ir/thread.ts";
import type { ThreadBuilder } from "../../../engine/ir/thread-builder.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { divide, range } from "../template.ts";

/** One thread adds up this many. */
export const MOST_SUMS = 16;

interface Team {
  /** The number of the block among the workgroup's, and of this thread among the block's `lanes`. */
  readonly own: Expr;
  readonly lane: Expr;
  readonly lanes: number;
  /** How many threads apart the lanes are. */
  readonly spacing: number;
}

/** Adds up each of `sums` over the lanes, in two stages, through the workgroup array `name`. The result gives the total of the sum with some number. */
export function addAcrossLanes(
  builder: ThreadBuilder,
  name: string,
  sums: readonly Expr[],
  team: Team,
): (number: Expr) => Expr {
  const { thread, threads } = builder;
  const { own, lane, lanes, spacing } = team;
  const shared = builder.shared(name, sums[0].type, sums.length * threads);
  sums.forEach((sum, i) => builder.assign(shared.at(e.add(thread, i * threads)), sum));
  builder.barrier();
  const first = builder.let("first_lane", e.mul(own, spacing === 1 ? lanes : 1));
  const cell = (number: Expr, of: e.Term): Expr => shared.at(e.add(first, e.mul(number, threads), e.mul(of, spacing)));
  const total = (cells: Expr[]): Expr => cells.reduce((x, y) => e.add(x, y));
  if (lanes <= MOST_SUMS) return (number) => total(range(lanes).map((of) => cell(number, of)));
  const parts = lanes / MOST_SUMS;
  builder.if(e.lt(lane, sums.length * parts), () => {
    const [number, part] = divide(builder, lane, parts);
    builder.assign(cell(number, part), total(range(MOST_SUMS).map((step) => cell(number, e.add(part, step * parts)))));
  });
  builder.barrier();
  return (number) => total(range(parts).map((of) => cell(number, of)));
}
