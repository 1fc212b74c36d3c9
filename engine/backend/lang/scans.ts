/** Reductions with a function of the user's, scans and sorts. Each takes a number of steps that is logarithmic in the axis. */
import { Block, type BlockLike, axisOf, commonType, refOf } from "./block.ts";
import { arange, blockOf, max, min, type ReduceOptions, sum, where } from "./math.ts";
import { coordinates, moved, reshape } from "./shapes.ts";
import { demand, optionsOf } from "./trace.ts";

/** One block, or several that are combined together. The function gets the earlier elements first. */
type Blocks = Block | readonly Block[];
type Combine<T extends Blocks> = (earlier: T, later: T) => T;

const each = <T extends Blocks>(blocks: T, map: (block: Block, at: number) => Block): T =>
  (blocks instanceof Block ? map(blocks, 0) : blocks.map(map)) as Blocks as T;
const nth = (blocks: Blocks, at: number): Block => [blocks].flat()[at];

export interface ScanOptions {
  /** Runs from the end. */
  readonly reverse?: boolean;
}

/** Each element combined with all before it. `combine` must be associative. */
export function associative_scan<T extends Blocks>(
  blocks: T,
  axis: number,
  combine: Combine<T>,
  options?: ScanOptions,
): T {
  const { reverse } = optionsOf("associative_scan", options, ["reverse"]);
  const { shape } = blockOf("associative_scan", nth(blocks, 0));
  const along = axisOf("associative_scan", axis, shape.length);
  const [place, last] = [coordinates(shape)[along], shape[along] - 1];
  let totals: T = blocks;
  for (let reach = 1; reach <= last; reach *= 2) {
    const partner = place.add(reverse ? reach : -reach);
    const own: T = totals;
    const combined = combine(
      each(own, (x) => moved(x, shape, (point) => point.with(along, partner.and(last)))),
      own,
    );
    totals = each(own, (x, at) => where(reverse ? partner.le(last) : partner.ge(0), nth(combined, at), x));
  }
  return totals;
}

const running =
  (fn: string, combine: Combine<Block>) =>
  (x: Block, axis = 0, options?: ScanOptions): Block =>
    associative_scan(new Block(refOf(x, commonType(fn, [x], "i32"))), axis, combine, options);

export const cumsum = running("cumsum", (a, b) => a.add(b));
export const cumprod = running("cumprod", (a, b) => a.mul(b));

/** Combines all elements along an axis, which is removed. `combine` must be associative. */
export function reduce<T extends Blocks>(blocks: T, axis: number, combine: Combine<T>): T {
  const { shape } = blockOf("reduce", nth(blocks, 0));
  const along = axisOf("reduce", axis, shape.length);
  let parts = blocks;
  for (let size = shape[along] / 2; size >= 1; size /= 2) {
    const every = (first: number): T =>
      each(parts, (x) =>
        moved(x, shape.with(along, size), (point) => point.with(along, point[along].mul(2).add(first))),
      );
    parts = combine(every(0), every(1));
  }
  return each(parts, (x) => reshape(x, shape.toSpliced(along, 1)));
}

const locator =
  (fn: string, extreme: typeof max) =>
  (given: Block, axis: number, options?: ReduceOptions): Block => {
    const x = blockOf(fn, given);
    const along = axisOf(fn, axis, x.shape.length);
    const isBest = x.eq(extreme(x, along, { keep_dims: true })).or(x.ne(x));
    return min(where(isBest, coordinates(x.shape)[along], x.shape[along]), along, options);
  };

/** The first position of the largest element along an axis. A NaN counts as that. */
export const argmax = locator("argmax", max);
export const argmin = locator("argmin", min);

/** By a bitonic network. NaN is the largest value. */
export function sort(given: Block, axis = -1, options?: { readonly descending?: boolean }): Block {
  const { descending = false } = optionsOf("sort", options, ["descending"]);
  let x = blockOf("sort", given);
  const along = axisOf("sort", axis, x.shape.length);
  const place = coordinates(x.shape)[along];
  const precedes = (a: Block, b: Block): Block => a.lt(b).or(b.ne(b).and(a.eq(a)));
  for (let run = 2; run <= x.shape[along]; run *= 2) {
    for (let gap = run / 2; gap >= 1; gap /= 2) {
      const other = moved(x, x.shape, (point) => point.with(along, place.xor(gap)));
      const wantsLarger = place.and(gap).ne(0).xor(place.and(run).ne(0)).xor(descending);
      x = where(where(wantsLarger, precedes(x, other), precedes(other, x)), other, x);
    }
  }
  return x;
}

/** How often each whole number from 0 up to `bins` occurs in a block of one axis. */
export function histogram(x: Block, bins: number, options?: { readonly mask?: BlockLike }): Block {
  const { mask = true } = optionsOf("histogram", options, ["mask"]);
  demand(blockOf("histogram", x).shape.length === 1, () => "histogram takes a block of one axis");
  return sum(arange(0, bins).unsqueeze(1).eq(x).and(mask), 1);
}
