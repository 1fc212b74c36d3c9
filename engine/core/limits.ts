/** The stated limits, which docs/pytorch.md lists. Each is checked before any work is done. */
import { check } from "./errors.ts";

/** Kernels index with 32-bit integers. */
export const MAX_ELEMENTS = 2 ** 31 - 1;
export const MAX_RANK = 64;
/** Of one call of `split`, `unbind` and the like. */
export const MAX_PIECES = 2 ** 20;
/** Of `tolist()`: a JavaScript array cannot hold many more. */
export const MAX_LISTED = 2 ** 26;
/** Of one compiled graph. */
export const MAX_CALLS = 50_000;

export function checkShapeLimits(sizes: readonly number[]): void {
  check(sizes.length <= MAX_RANK, () => `a tensor can have at most ${MAX_RANK} dimensions, not ${sizes.length}`);
  check(
    sizes.reduce((count, size) => count * size, 1) <= MAX_ELEMENTS,
    () => `a tensor of shape [${sizes.join(", ")}] is past the limit of ${MAX_ELEMENTS} elements`,
  );
}

export function checkPieces(count: number): number {
  check(count <= MAX_PIECES, () => `${count} pieces are past the limit of ${MAX_PIECES} for one call`);
  return count;
}
