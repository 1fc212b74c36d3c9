/** What the kernels of flex_attention share: tiles of the score matrix, and the walk over those that are not hidden. */
import * as tl from "../../backend/lang/index.ts";
import { nextPowerOfTwo } from "../../ir/block.ts";
import { Applied, formulas, type Surroundings } from "./formula.ts";

export interface FlexShape {
  readonly heads: number;
  /** How many query heads share a key head. */
  readonly group: number;
  /** How many queries and keys there are, and how many of each a block of the mask holds. */
  readonly lengths: readonly [queries: number, keys: number];
  readonly blockSizes: readonly [queries: number, keys: number];
  /** The batch size and the heads of the block mask, each of which may be 1. Null without one. */
  readonly maskBatch: readonly [batch: number, heads: number] | null;
  readonly scoreMod: number;
  readonly maskMod: number;
}

/** Queries and keys. A kernel owns tiles along one, and walks along the other. */
export type Side = 0 | 1;

export const THREADS = 128;
const OWN_TILE = 64;
const WALKED_TILE = 32;

/** A tile lies inside one block of the mask, and is narrower where its rows are wide. */
export function tileSize(
  { lengths, blockSizes, maskBatch }: FlexShape,
  side: Side,
  isOwn: boolean,
  width: number,
): number {
  const most = Math.min(
    (isOwn ? OWN_TILE : WALKED_TILE) / Math.max(1, nextPowerOfTwo(width) / 64),
    nextPowerOfTwo(lengths[side]),
  );
  const isDivided = maskBatch && blockSizes[side] < lengths[side];
  return Math.max(1, isDivided ? Math.min(most, blockSizes[side] & -blockSizes[side]) : most);
}

/** Some rows of a matrix that has `length` of them. Those past the end read as 0. */
export class Rows {
  readonly positions: tl.Block;
  /** Undefined where all of them are inside. */
  readonly mask: tl.Block | undefined;

  constructor(first: tl.Block, count: number, length: number, mayOverrun = length % count !== 0) {
    this.positions = first.add(tl.arange(0, count));
    this.mask = mayOverrun ? this.positions.lt(length) : undefined;
  }

  private locate(base: tl.Pointer, width: number, pitch: number): [tl.Pointer, tl.MaskOptions] {
    const columns = tl.arange(0, nextPowerOfTwo(width));
    const masks = [this.mask?.unsqueeze(1), columns.shape[0] > width ? columns.lt(width) : undefined].filter(
      (mask) => mask !== undefined,
    );
    return [
      base.add(this.positions.unsqueeze(1).mul(pitch).add(columns)),
      { mask: masks.length > 0 ? masks.reduce((a, b) => a.and(b)) : undefined },
    ];
  }

  load(base: tl.Pointer, width: number, pitch = width): tl.Block {
    return tl.load(...this.locate(base, width, pitch));
  }

  store(base: tl.Pointer, width: number, value: tl.Block, pitch = width): void {
    const [pointers, options] = this.locate(base, width, pitch);
    tl.store(pointers, value, options);
  }
}

export interface Tile {
  /** The rows along the side that is walked. */
  readonly other: Rows;
  /** Applies both of the user's functions to the scaled products. Hidden scores become -inf. */
  modify(products: tl.Block): { scores: tl.Block; isVisible: tl.Block | undefined; applied: Applied };
}

export interface Walk {
  readonly shape: FlexShape;
  readonly side: Side;
  readonly own: Rows;
  readonly width: number;
  /** For each block along `side`: how many it sees, and then for each twice its number, plus 1 if all of it is visible. */
  readonly table: tl.Pointer | undefined;
  readonly forScores: Surroundings;
  readonly forMask: Surroundings;
}

/** The batch and the head are the grid's second axis, and the tiles along `side` its first. Those are a tile's rows. */
export function forEachTile(
  { shape, side, own, width, table, forScores, forMask }: Walk,
  visit: (tile: Tile) => void,
): void {
  const { heads, lengths, blockSizes, maskBatch } = shape;
  const [batch, head] = [tl.program_id(1).div(heads), tl.program_id(1).rem(heads)];
  const across = (1 - side) as Side;
  const size = tileSize(shape, across, false, width);
  const [blocks, blocksAcross] = [side, across].map((each) => Math.ceil(lengths[each] / blockSizes[each]));
  const perBlock = Math.ceil(Math.min(blockSizes[across], lengths[across]) / size);
  const ownBlock = tl.program_id(0).mul(own.positions.shape[0]).div(blockSizes[side]);
  const row =
    maskBatch &&
    table?.add(
      batch
        .rem(maskBatch[0])
        .mul(maskBatch[1])
        .add(head.rem(maskBatch[1]))
        .mul(blocks)
        .add(ownBlock)
        .mul(blocksAcross + 2),
    );

  for (const step of tl.range(row ? tl.load(row).mul(perBlock) : Math.ceil(lengths[across] / size))) {
    const entry = row ? tl.load(row.add(step.div(perBlock).add(1))) : undefined;
    const first = entry
      ? entry.shr(1).and(0x7fffffff).mul(blockSizes[across]).add(step.rem(perBlock).mul(size))
      : step.mul(size);
    // A last block may end before its tiles do.
    const other = new Rows(first, size, lengths[across], lengths[across] % (entry ? perBlock * size : size) !== 0);
    const modify = (products: tl.Block): ReturnType<Tile["modify"]> => {
      const places = [own, other].map(({ positions, mask }, at) =>
        (mask ? tl.minimum(positions, lengths[at === 0 ? side : across] - 1) : positions).unsqueeze(1 - at),
      );
      const indices = [batch, head, places[side], places[across]];
      const shown =
        entry &&
        entry
          .and(1)
          .eq(1)
          .or(new Applied(formulas[shape.maskMod], indices, forMask).results[0].to("bool"));
      const masks = [shown, own.mask?.unsqueeze(1), other.mask?.unsqueeze(0)].filter((mask) => mask !== undefined);
      const isVisible = masks.length > 0 ? masks.reduce((a, b) => a.and(b)) : undefined;
      const applied = new Applied(formulas[shape.scoreMod], [products, ...indices], forScores, isVisible);
      const modified = tl.broadcast_to(applied.results[0].to(products.dtype), products.shape);
      return { scores: isVisible ? tl.where(isVisible, modified, -Infinity) : modified, isVisible, applied };
    };
    visit({ other, modify });
  }
}
