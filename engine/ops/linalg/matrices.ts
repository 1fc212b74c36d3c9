/** Small tools for batches of matrices, which lie in the last two dimensions. */
import { check } from "../../core/errors.ts";
import { broadcastSizes } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import type { Size } from "../../core/size.ts";
import { iota, sizeValue, type Value, where } from "../prims/index.ts";
import { checkMatrices, diagonalNumbers } from "../diagonals.ts";
import { gatherAlong } from "../gathers.ts";
import { multiply } from "../matmul.ts";

/** What the decompositions have in common. */
export const numerical = { promotion: "floatOnly", autocast: "float32" } as const;

export const batchOf = (x: Value): readonly Size[] => x.sizes.slice(0, -2);
export const matrixDims = (x: Value): number[] => [x.ndim - 2, x.ndim - 1];
export const transposed = (x: Value): Value => x.transpose(-2, -1);
export const times = (...factors: Value[]): Value => factors.reduce(multiply);
export const symmetrised = (x: Value): Value => x.add(transposed(x)).mul(0.5);

export const rowAt = (x: Value, row: number): Value => x.slice(x.ndim - 2, row, 1);
export const columnAt = (x: Value, column: number): Value => x.slice(x.ndim - 1, column, 1);
export const rowNumbers = (x: Value): Value => iota(x.sizes[x.ndim - 2]).unsqueeze(1);
export const columnNumbers = (x: Value): Value => iota(x.sizes[x.ndim - 1]);

/** As a size and not a constant, so that all the steps of an elimination can share their kernels. */
export const stepNumber = (step: number): Value => sizeValue(step, "int32");

/** Row `i` of the result is row `order[i]` of `x`, where `order` is a column. */
export const reorderRows = (x: Value, order: Value): Value =>
  gatherAlong(x, x.ndim - 2, order.expand(x.sizes.with(-2, order.sizes[order.ndim - 2])));

export const identityLike = (x: Value, rows = x.sizes[x.ndim - 2], columns = rows): Value =>
  diagonalNumbers(rows, columns)
    .eq(0)
    .to(x.dtype)
    .expand([...batchOf(x), rows, columns]);

/** A divisor that is safe where its quotient will not be used. */
export const nonzero = (x: Value): Value => where(x.eq(0), 1, x);

export const epsilonOf = (x: Value): number => (x.dtype === "float64" ? 2 ** -52 : 2 ** -23);

export const frobenius = (x: Value): Value => x.square().sum(matrixDims(x), true).sqrt();

/** Dividing by it keeps squares from overflowing or vanishing. */
export const magnitudeOf = (x: Value): Value => nonzero(x.detach().abs().amax(matrixDims(x), true));

export function checkSquare(x: Value): void {
  checkMatrices(x);
  check(S.equal(x.sizes[x.ndim - 2], x.sizes[x.ndim - 1]), () => `expected square matrices, not ${S.show(x.sizes)}`);
}

/** The two sides of `a · x = b`, with one batch. */
export function system(a: Value, b: Value): [Value, Value] {
  checkSquare(a);
  check(
    b.ndim >= 2 && S.equal(a.sizes[a.ndim - 1], b.sizes[b.ndim - 2]),
    () => `shapes ${S.show(a.sizes)} and ${S.show(b.sizes)} do not make a system of equations`,
  );
  const batch = broadcastSizes(batchOf(a), batchOf(b));
  return [a.expand([...batch, ...a.sizes.slice(-2)]), b.expand([...batch, ...b.sizes.slice(-2)])];
}
