/** LU, QR, the SVD and eigenvectors of complex matrices, and what takes their factors. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { checkMatrices, diagonalOf, triangle } from "../diagonals.ts";
import { firstFailure, unlessFailed } from "../linalg/elimination.ts";
import { permutationOf, unpack as unpackLu, unpackLdl } from "../linalg/factored.ts";
import {
  checkSquare,
  columnAt,
  columnNumbers,
  identityLike,
  magnitudeOf,
  nonzero,
  rowNumbers,
  stepNumber,
  times,
  transposed,
} from "../linalg/matrices.ts";
import { svd, svdGradient, unpack as unpackSvd } from "../linalg/singular-values.ts";
import { eigen, eigenGradient, unpackEigen } from "../linalg/spectra.ts";
import { cat, defineComposite, fullLike, type Value, where } from "../prims/index.ts";
import { withoutGradient } from "./arithmetic.ts";
import { defineRule } from "./define.ts";
import { adjoint, embedded, extracted, luFactors, quotient, triangularQuotient } from "./matrices.ts";
import { Complex, type Numeric } from "./number.ts";
import { partOf } from "./structure.ts";

/** `P`, `L` and `U`. */
function unpackedLu(packed: Complex, pivots: Value): Complex[] {
  const [re, im] = [packed.re, packed.im].map((part) => unpackLu(part, pivots));
  return [Complex.of(re[0]), new Complex(re[1], triangle(im[1], "lower", -1)), new Complex(re[2], im[2])];
}

type Pivoting = { A: Complex; pivot: boolean; get_infos?: boolean; check_errors?: boolean };

defineRule<Pivoting>("linalg.lu linalg.lu_factor linalg.lu_factor_ex lu", (args, { record }) => {
  check(args.pivot, "LU without pivoting is not supported");
  const { packed, pivots } = luFactors(args.A);
  if (record.name === "linalg.lu") return unpackedLu(packed, pivots.add(1));
  const info = firstFailure(diagonalOf(packed.isZero()));
  const isChecked = args.check_errors ?? !args.get_infos;
  const factors = isChecked ? packed.map((part) => unlessFailed(part, info, "singular")) : packed;
  return [factors, pivots.add(1), info].slice(0, args.get_infos || "check_errors" in args ? 3 : 2);
});

type Packed = { LU_data: Complex; LU_pivots: Value; unpack_data: boolean; unpack_pivots: boolean };

defineRule<Packed>("lu_unpack", (args) =>
  unpackedLu(args.LU_data, args.LU_pivots).map((z, at) =>
    (at === 0 ? args.unpack_pivots : args.unpack_data) ? z : z.map((part) => part.reshape([part.numel])).slice(0, 0, 0),
  ),
);

type Solving = Record<"LU" | "LU_data" | "B" | "b", Numeric> &
  Record<"pivots" | "LU_pivots", Value> & { left?: boolean; adjoint?: boolean };

defineRule<Solving>("linalg.lu_solve lu_solve", (args) => {
  const [packed, B] = [args.LU ?? args.LU_data, args.B ?? args.b].map((x) => Complex.of(x));
  checkMatrices(B.re);
  const [permutation, isRight] = [permutationOf(packed.re, args.pivots ?? args.LU_pivots), args.left === false];
  const [b, unit] = [isRight ? adjoint(B) : B, isRight === Boolean(args.adjoint)];
  const a = unit ? packed : adjoint(packed);
  const ordered = unit ? b.map((part) => times(transposed(permutation), part)) : b;
  const solved = triangularQuotient(a, triangularQuotient(a, ordered, { upper: false, unit }), {
    upper: true,
    unit: !unit,
  });
  const x = unit ? solved : solved.map((part) => times(permutation, part));
  return isRight ? adjoint(x) : x;
});

defineRule<{ LD: Numeric; pivots: Value; B: Numeric; hermitian: boolean }>("linalg.ldl_solve", (args) => {
  const { re, im } = Complex.of(args.LD);
  const [real, imaginary, ones] = [re, im, fullLike(re, 0)].map((part) => unpackLdl(part, args.pivots));
  const lower = new Complex(real[0], imaginary[0].sub(ones[0]));
  const below = triangle(imaginary[1], "lower", -1);
  const blocks = new Complex(real[1], args.hermitian ? below.sub(transposed(below)) : imaginary[1]);
  const upper = args.hermitian ? adjoint(lower) : lower.map(transposed);
  return [lower, blocks, upper].reduce((rest, factor) => quotient(factor, rest), Complex.of(args.B));
});

/** `I - tau · v · vᴴ`, where `v` is a column. */
type Reflection = [v: Complex, tau: Complex];

const reflect = (x: Complex, [v, tau]: Reflection): Complex =>
  x.sub(
    v.mul(
      tau.mul(
        v
          .conj()
          .mul(x)
          .map((part) => part.sum([part.ndim - 2], true)),
      ),
    ),
  );

const reflectBack = (x: Complex, [v, tau]: Reflection): Complex => reflect(x, [v, tau.conj()]);

/**
 * The reflection whose adjoint leaves a column real at a row, and zero below it. Where the column is so already, it
 * negates that row, which is smooth. LAPACK would do nothing there.
 */
function reflectionOf(x: Complex, column: number, row: number): Reflection {
  const [rows, here, rowDim] = [rowNumbers(x.re), stepNumber(row), x.re.ndim - 2];
  const part = x.map((each) => where(rows.ge(here), columnAt(each, column), 0));
  const scaled = part.div(magnitudeOf(part.abs()));
  const squares = scaled.re.square().add(scaled.im.square()).sum([rowDim], true);
  const [head, length] = [scaled.slice(rowDim, row, 1).add(squares.eq(0).to(squares.dtype)), nonzero(squares).sqrt()];
  const minusBeta = where(head.re.lt(0), length.neg(), length);
  const gap = head.add(minusBeta);
  return [Complex.choose(rows.eq(here), gap.filled(1), scaled.div(gap)), gap.div(minusBeta)];
}

/** Householder's QR. Q's columns are those of the reflections' product, times the signs, which are a column. */
function triangulated(matrix: Complex): { r: Complex; reflections: Reflection[]; signs: Value } {
  checkMatrices(matrix.re);
  const rows = rowNumbers(matrix.re);
  let [r, signs] = [matrix, fullLike(rows, 1).to(matrix.re.dtype)];
  const reflections = range(Math.min(matrix.re.size(-2), matrix.re.size(-1))).map((step) => {
    const [v, tau] = reflectionOf(r, step, step);
    const isHere = rows.eq(stepNumber(step));
    const isDone = v
      .isZero()
      .or(isHere)
      .amin([v.re.ndim - 2], true)
      .and(tau.im.eq(0));
    [r, signs] = [reflectBack(r, [v, tau]), where(isHere.and(isDone), -1, signs)];
    return [v, tau] as Reflection;
  });
  return { r: new Complex(triangle(r.re, "upper"), triangle(r.im, "upper", 1)).mul(signs), reflections, signs };
}

function qr(matrix: Complex, width: number): Complex[] {
  const { r, reflections, signs } = triangulated(matrix);
  const start = Complex.of(identityLike(r.re, r.re.size(-2), width).mul(signs));
  // With no reflections the matrix has no elements, and their sum keeps Q in autograd.
  return [
    reflections.reduceRight(reflect, r.re.isEmpty ? start.add(r.re.sum()) : start),
    r.slice(r.re.ndim - 2, 0, width),
  ];
}

defineRule<{ A: Complex; mode: string }>("linalg.qr", ({ A, mode }) => {
  checkMatrices(A.re);
  const [q, r] = qr(A, mode === "complete" ? A.re.size(-2) : Math.min(A.re.size(-2), A.re.size(-1)));
  return [mode === "r" ? q.map((part) => part.reshape([part.numel])).slice(0, 0, 0) : q, r];
});

defineRule<{ input: Complex }>("geqrf", ({ input }) => {
  const { r, reflections, signs } = triangulated(input.map((part) => part.detach()));
  const [rowDim, columns] = [r.re.ndim - 2, columnNumbers(r.re)];
  const packed = reflections.reduce((z, [v], step) => {
    const here = stepNumber(step);
    return Complex.choose(columns.eq(here).and(rowNumbers(r.re).gt(here)), v, z);
  }, r);
  const scales = reflections.map(([, tau], step) => tau.mul(signs.slice(signs.ndim - 2, step, 1).maximum(0)));
  const none = r.map((part) => part.sum([rowDim + 1], true)).slice(rowDim, 0, 0);
  return [packed, Complex.cat([none, ...scales], rowDim).map((part) => part.squeeze([rowDim + 1]))];
});

type Reflecting = Record<"A" | "input" | "tau", Numeric> & { other?: Numeric; left?: boolean; transpose?: boolean };

defineRule<Reflecting>("linalg.householder_product ormqr", (args, context) => {
  const re = context.real(partOf(args, context, "re")) as Value;
  const [packed, tau, other] = [
    args.A ?? args.input,
    args.tau,
    args.other ?? identityLike(re, re.size(-2), re.size(-1)),
  ].map((x) => Complex.of(x));
  const [rows, isRight] = [rowNumbers(packed.re), args.left === false];
  const reflections = range(re.isEmpty ? 0 : tau.re.size(-1)).map((step): Reflection => {
    const [column, scale] = [packed, tau.map((part) => part.unsqueeze(-2))].map((z) => z.slice(re.ndim - 1, step, 1));
    const here = stepNumber(step);
    return [Complex.choose(rows.gt(here), column, Complex.of(rows.eq(here).to(re.dtype))), scale];
  });
  const x = isRight ? adjoint(other) : tau.re.isEmpty ? other.add(withoutGradient([tau.re.sum()])) : other;
  const product =
    isRight === Boolean(args.transpose) ? reflections.reduceRight(reflect, x) : reflections.reduce(reflectBack, x);
  return isRight ? adjoint(product) : product;
});

// Reflections make the matrix real, and the real decomposition does the rest. The real derivatives hold for embeddings,
// so each of these takes an embedding and its finished factors, and ties them together.
const [withSvdGradient, withEigenGradient] = [svdGradient, eigenGradient].map((vjp) =>
  defineComposite({
    name: vjp === svdGradient ? "complex_svd" : "complex_eigh",
    forward: ([, factors]) => factors,
    vjp,
  }),
);

/** A row of values, as that of an embedding. */
const twice = (row: Value): Value => embedded(row).sum([row.ndim - 2], true);
const valuesOf = (row: Value): Value =>
  row.reshape([...row.sizes.slice(0, -2), row.size(-1) / 2, 2]).mean([row.ndim - 1]);

/**
 * The phase of each column is free, and the reflections choose it so that the first row is real. These factors are 1, and
 * give the gradient that part. Near a zero in that row the choice jumps, and has no derivative.
 */
function phasesOf(vectors: Complex): Complex {
  const { re, im } = vectors.slice(vectors.re.ndim - 2, 0, Math.min(vectors.re.size(-2), 1));
  const isClear = re.abs().gt(1e-4);
  const slope = where(isClear, im.detach().sub(im), 0).div(where(isClear, re, 1));
  return new Complex(fullLike(slope, 1), slope).mul(slope.square().add(1).rsqrt());
}

/** `U`, `S` and `V` of matrices that are no wider than they are tall. */
function tallSvd(A: Complex, isFull: boolean): [Complex, Value, Complex] {
  const [height, width] = [A.re.size(-2), A.re.size(-1)];
  const [left, right]: Reflection[][] = [[], []];
  let x = A.map((part) => part.detach());
  for (const step of range(width)) {
    left.push(reflectionOf(x, step, step));
    x = reflectBack(x, left[step]);
    if (step + 1 === width) break;
    right.push(reflectionOf(adjoint(x), step, step + 1));
    x = adjoint(reflectBack(adjoint(x), right[step]));
  }
  const real = svd(x.re);
  const [u, v] = [left.reduceRight(reflect, Complex.of(real.u)), right.reduceRight(reflect, Complex.of(real.v))];
  const packed = cat([embedded(u), embedded(v), twice(real.s)].map(transposed), A.re.ndim - 1);
  const tied = unpackSvd(withSvdGradient([embedded(A), packed]), 2 * height);
  const rest = isFull && height > width ? [qr(u, height)[0].slice(A.re.ndim - 1, width, height - width)] : [];
  const phases = width > 0 ? phasesOf(extracted(tied.v)) : 1;
  const [ownU, ownV] = [tied.u, tied.v].map((x) => extracted(x).mul(phases));
  return [Complex.cat([ownU, ...rest], A.re.ndim - 1), valuesOf(tied.s), ownV];
}

defineRule<{ A: Complex; full_matrices: boolean }>("linalg.svd", ({ A, full_matrices }) => {
  checkMatrices(A.re);
  const isWide = A.re.size(-2) < A.re.size(-1);
  const [u, s, v] = tallSvd(isWide ? adjoint(A) : A, full_matrices);
  return isWide ? [v, s, adjoint(u)] : [u, s, adjoint(v)];
});

defineRule<{ A: Complex; UPLO: string }>("linalg.eigh", ({ A, UPLO }) => {
  checkSquare(A.re);
  const given = (UPLO === "L" ? A : adjoint(A)).map((part) => part.detach());
  const below = given.map((part) => triangle(part, "lower", -1));
  let x = new Complex(triangle(given.re, "lower"), below.im).add(adjoint(below));
  const reflections = range(Math.max(A.re.size(-1) - 1, 0)).map((step) => {
    const reflection = reflectionOf(x, step, step + 1);
    x = reflectBack(adjoint(reflectBack(x, reflection)), reflection);
    return reflection;
  });
  const [values, vectors] = eigen(x.re, "L");
  const turned = embedded(reflections.reduceRight(reflect, Complex.of(vectors)));
  const packed = cat([turned, twice(values.unsqueeze(-2))], turned.ndim - 2);
  const tied = unpackEigen(withEigenGradient([embedded(A), packed]));
  return [valuesOf(tied[1]), extracted(tied[0]).mul(phasesOf(extracted(tied[0])))];
});
