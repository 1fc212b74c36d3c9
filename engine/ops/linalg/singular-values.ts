/** Singular values, by iterations of a fixed length. */
import { check } from "../../core/errors.ts";
import { argsort, cat, defineComposite, pad, type Value, where } from "../prims/index.ts";
import type { VjpContext } from "../prims/primitive.ts";
import { diagonalOf } from "../diagonals.ts";
import { trailing } from "../positions.ts";
import { qrFactors } from "./elimination.ts";
import {
  columnAt,
  frobenius,
  identityLike,
  magnitudeOf,
  matrixDims,
  nonzero,
  reorderRows,
  rowNumbers,
  times,
  transposed,
} from "./matrices.ts";

/** Jacobi's graph has a round for each column in each sweep, and past this it takes too long to compile. */
const MAX_SIDE = 128;

/** Turns each row and its mirror image until their first `length` elements are orthogonal. */
function rotatePairs(x: Value, length: number): Value {
  const [rowDim, last] = matrixDims(x);
  const part = x.slice(last, 0, length);
  const [own, overlap] = [part.square(), part.mul(part.flip([rowDim]))].map((terms) => terms.sum([last], true));
  const gap = own.flip([rowDim]).sub(own).mul(0.5);
  const isForward = where(gap.eq(0), rowNumbers(x).lt(x.size(-2) / 2), gap.gt(0));
  const steepness = overlap.div(nonzero(gap.abs().add(gap.square().add(overlap.square()).sqrt())));
  const tangent = where(isForward, steepness, steepness.neg());
  return x.sub(x.flip([rowDim]).mul(tangent)).div(tangent.square().add(1).sqrt());
}

/**
 * One-sided Jacobi sweeps over a matrix that is no wider than it is tall. Row `i` of the result holds the `i`th left
 * vector times its value, the right vector, and the value, with the largest value first.
 */
export function jacobi(a: Value): Value {
  const [height, width] = [a.size(-2), a.size(-1)];
  check(width <= MAX_SIDE, `singular values and eigenvalues are limited to matrices with a side of ${MAX_SIDE}`);
  const [rowDim, last] = matrixDims(a);
  const [scale, count] = [magnitudeOf(a), width + (width % 2)];
  let x = pad(cat([transposed(a.div(scale)), identityLike(a, width)], last), rowDim, 0, count - width);
  // As in a round-robin tournament: one row stays, the others move on, and a sweep brings them all home.
  const rows = rowNumbers(x);
  const next = where(rows.eq(0), 0, rows.rem(Math.max(count - 1, 1)).add(1));
  const sweeps = width <= 2 ? width : 4 + Math.ceil(Math.log2(width)) + (a.dtype === "float64" ? 2 : 0);
  for (let round = 0; round < sweeps * (count - 1); round++) x = reorderRows(rotatePairs(x, height), next);
  x = x.slice(rowDim, 0, width);
  const values = x.slice(last, 0, height).square().sum([last], true).sqrt();
  return reorderRows(cat([x, values.mul(scale)], last), argsort(values, rowDim, true));
}

export interface Svd {
  readonly u: Value;
  /** A row. */
  readonly s: Value;
  readonly v: Value;
}

export const unpack = (packed: Value, height: number): Svd => ({
  u: transposed(packed.slice(packed.ndim - 1, 0, height)),
  v: transposed(packed.slice(packed.ndim - 1, height, packed.size(-2))),
  s: transposed(columnAt(packed, packed.size(-1) - 1)),
});

export const skew = (x: Value): Value => x.sub(transposed(x));
export const quotientOrZero = (x: Value, divisor: Value): Value => where(divisor.eq(0), 0, x.div(nonzero(divisor)));

/** Each element over the sum of the values of its row and its column. Unlike differences, the sums stay apart from zero. */
export const overSums = (x: Value, values: Value): Value => quotientOrZero(x, values.add(transposed(values)));

/** Of `[u, v, s]`, transposed and side by side. The part over sums also turns the phases of a complex matrix's embedding. */
export function svdGradient({ inputs: [a], output, grad }: VjpContext<void>): Value[] {
  const [{ u, s, v }, g] = [output, grad].map((packed) => unpack(packed, a.size(-2)));
  const alongU = times(transposed(u), g.u);
  const [left, right] = [alongU, times(transposed(v), g.v)].map(skew);
  const turns = quotientOrZero(left.add(right), s.sub(transposed(s))).add(overSums(left.sub(right), s));
  const core = turns.mul(0.5).add(identityLike(turns).mul(g.s));
  return [times(times(u, core).add(quotientOrZero(g.u.sub(times(u, alongU)), s)), transposed(v))];
}

const tallSvd = defineComposite({
  name: "svd",
  forward: ([a]) => {
    const { u, s, v } = unpack(jacobi(a), a.size(-2));
    // QR normalises the left vectors, and also finds those whose values are zero.
    const [q, r] = qrFactors(u, a.size(-1));
    const left = where(diagonalOf(r).unsqueeze(-2).lt(0), q.neg(), q);
    return cat([left, v, s].map(transposed), a.ndim - 1);
  },
  vjp: svdGradient,
});

const isWide = (a: Value): boolean => a.size(-2) < a.size(-1);
const tall = (a: Value): Value => (isWide(a) ? transposed(a) : a);

/** The reduced decomposition `a = u · s · vᵀ`. */
export function svd(a: Value): Svd {
  if (isWide(a)) {
    const { u, s, v } = svd(transposed(a));
    return { u: v, s, v: u };
  }
  if (!a.isEmpty) return unpack(tallSvd([a]), a.size(-2));
  return { u: a, s: a.sum([a.ndim - 2], true), v: identityLike(a, a.size(-1)) };
}

/** Needs no left vectors unless it is differentiated. */
const tallValues = defineComposite({
  name: "svdvals",
  forward: ([a]) => unpack(jacobi(a), a.size(-2)).s,
  vjp: ({ inputs: [a], grad }) => {
    const { u, v } = svd(a);
    return [times(u.mul(grad), transposed(v))];
  },
});

export const singularValues = (a: Value): Value => (a.isEmpty ? svd(a).s : tallValues([tall(a)])).squeeze([a.ndim - 2]);

/** Each step lifts a small singular value by half, so this many take one from rounding error to 1. */
const polarSteps = (a: Value): number => (a.dtype === "float64" ? 96 : 44);

/** `u · vᵀ` of a tall matrix, by the Newton-Schulz iteration, whose graph is the same for every size. */
function polarFactor(a: Value): Value {
  const scaled = a.div(magnitudeOf(a));
  const length = frobenius(scaled);
  let x = where(length.eq(0), identityLike(a, a.sizes[a.ndim - 2], a.sizes[a.ndim - 1]), scaled.div(nonzero(length)));
  for (let step = 0; step < polarSteps(a); step++) x = x.mul(1.5).sub(times(x, times(transposed(x), x)).mul(0.5));
  return x;
}

const tallNuclearNorm = defineComposite({
  name: "nuclear_norm",
  forward: ([a]) => polarFactor(a).mul(a).sum(matrixDims(a), true),
  vjp: ({ inputs: [a], grad }) => [grad.mul(polarFactor(a))],
});

/** The projection on the first right vector of a tall matrix: a high power of `aᵀ · a`, with a trace of 1. */
function leadingProjection(a: Value): Value {
  const normalised = (x: Value): Value => x.div(nonzero(trailing(diagonalOf(x).sum([x.ndim - 2]), 2)));
  const scaled = a.div(magnitudeOf(a));
  let x = normalised(times(transposed(scaled), scaled));
  for (let step = 0; step < (a.dtype === "float64" ? 52 : 24); step++) x = normalised(times(transposed(x), x));
  return x;
}

const tallSpectralNorm = defineComposite({
  name: "spectral_norm",
  forward: ([a]) => {
    const scaled = a.div(magnitudeOf(a));
    return times(scaled, leadingProjection(a)).mul(scaled).sum(matrixDims(a), true).sqrt().mul(magnitudeOf(a));
  },
  vjp: ({ inputs: [a], output, grad }) => {
    // At zero all singular values tie, and share the gradient.
    const shared = identityLike(a, a.size(-2), a.size(-1)).div(a.size(-1));
    return [grad.mul(where(output.eq(0), shared, times(a, leadingProjection(a)).div(nonzero(output))))];
  },
});

/** The sum of the singular values, with both dimensions kept. */
export const nuclearNorm = (a: Value): Value => (a.isEmpty ? a.sum(matrixDims(a), true) : tallNuclearNorm([tall(a)]));

/** The largest singular value, with both dimensions kept. */
export const spectralNorm = (a: Value): Value => (a.isEmpty ? a.sum(matrixDims(a), true) : tallSpectralNorm([tall(a)]));
