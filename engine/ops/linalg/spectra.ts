/** The operators that rest on singular values and eigenvalues. */
import { check } from "../../core/errors.ts";
import { broadcastSizes } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { cat, constant, defineComposite, full, type Value, where } from "../prims/index.ts";
import type { VjpContext } from "../prims/primitive.ts";
import { defineOp } from "../define.ts";
import { checkMatrices, diagonalNumbers } from "../diagonals.ts";
import * as p from "../parameters.ts";
import { trailing } from "../positions.ts";
import { qrFactors, solveTriangular } from "./elimination.ts";
import {
  batchOf,
  checkSquare,
  columnAt,
  epsilonOf,
  frobenius,
  identityLike,
  nonzero,
  numerical,
  rowAt,
  symmetrised,
  times,
  transposed,
} from "./matrices.ts";
import { jacobi, overSums, quotientOrZero, singularValues, skew, svd } from "./singular-values.ts";

/** Adds orthonormal columns until the matrix is square. */
function completed(x: Value): Value {
  const [height, width] = [x.size(-2), x.size(-1)];
  if (height === width) return x;
  return cat([x, qrFactors(x.detach(), height)[0].slice(x.ndim - 1, width, height - width)], x.ndim - 1);
}

defineOp({
  name: "linalg.svd",
  doc: "The singular value decomposition of each matrix.",
  params: { A: p.tensor, full_matrices: p.flag(true) },
  ...numerical,
  returns: ["U", "S", "Vh"],
  decompose: ({ A, full_matrices }) => {
    checkMatrices(A);
    const { u, s, v } = svd(A);
    const [left, right] = full_matrices ? [u, v].map(completed) : [u, v];
    return [left, s.squeeze([A.ndim - 2]), transposed(right)];
  },
});

defineOp({
  name: "linalg.svdvals",
  doc: "The singular values of each matrix, from the largest down.",
  params: { A: p.tensor },
  ...numerical,
  decompose: ({ A }) => {
    checkMatrices(A);
    return singularValues(A);
  },
});

const fromLower = (a: Value): Value => where(diagonalNumbers(a.size(-1), a.size(-1)).le(0), a, transposed(a));

/** The eigenvectors as columns, with the eigenvalues as one more row. It reads the lower triangle. */
const packedEigen = defineComposite({
  name: "eigh",
  forward: ([lower]) => {
    const [a, side] = [fromLower(lower), lower.size(-1)];
    // Turned over and shifted to be positive, its singular vectors are the eigenvectors, from the lowest value up.
    const shifted = identityLike(a).mul(frobenius(a).mul(1.125)).sub(a);
    const vectors = transposed(jacobi(shifted).slice(a.ndim - 1, side, side));
    return cat([vectors, vectors.mul(times(a, vectors)).sum([a.ndim - 2], true)], a.ndim - 2);
  },
  vjp: eigenGradient,
});

export function eigenGradient({ output, grad }: VjpContext<void>): Value[] {
  const [[vectors, values], [gradVectors, gradValues]] = [output, grad].map(unpackEigen);
  const turns = skew(times(transposed(vectors), gradVectors)).mul(0.5);
  const core = quotientOrZero(turns, skew(values.expand(turns.sizes))).add(identityLike(turns).mul(gradValues));
  return [times(vectors, core, transposed(vectors))];
}

export const unpackEigen = (packed: Value): [vectors: Value, values: Value] => [
  packed.slice(packed.ndim - 2, 0, packed.size(-1)),
  rowAt(packed, packed.size(-1)),
];

export function eigen(a: Value, triangle: "L" | "U"): [values: Value, vectors: Value] {
  checkSquare(a);
  if (a.isEmpty) return [a.sum([a.ndim - 1]), a];
  const [vectors, values] = unpackEigen(packedEigen([triangle === "L" ? a : transposed(a)]));
  return [values.squeeze([a.ndim - 2]), vectors];
}

const symmetric = { A: p.tensor, UPLO: p.withDefault(p.choice("L", "U"), "L") };

defineOp({
  name: "linalg.eigh",
  doc: "The eigenvalues of each symmetric matrix, from the lowest up, and its eigenvectors.",
  params: symmetric,
  ...numerical,
  returns: ["eigenvalues", "eigenvectors"],
  decompose: ({ A, UPLO }) => eigen(A, UPLO),
});

defineOp({
  name: "linalg.eigvalsh",
  doc: "The eigenvalues of each symmetric matrix, from the lowest up.",
  params: symmetric,
  ...numerical,
  decompose: ({ A, UPLO }) => eigen(A, UPLO)[0],
});

const tolerance = p.optional({ ...p.operand, raw: true });
const tolerances = { A: p.tensor, atol: tolerance, rtol: tolerance, hermitian: p.flag(false) };

/** The absolute and the relative tolerance, with PyTorch's default, in shapes that broadcast over singular values. */
function resolveTolerances(a: Value, atol: Value | null, rtol: Value | null): Value[] {
  checkMatrices(a);
  const absolute = atol?.to(a.dtype) ?? constant(0, a.dtype);
  const standard = constant(epsilonOf(a) * Math.max(a.size(-2), a.size(-1)), a.dtype);
  return [absolute, rtol?.to(a.dtype) ?? where(absolute.gt(0), 0, standard)].map((x) => trailing(x.detach(), 2));
}

const isSignificant = (s: Value, absolute: Value, relative: Value): Value =>
  s.gt(absolute.maximum(relative.mul(columnAt(s, 0))));

const matrixRank = defineOp({
  name: "linalg.matrix_rank",
  doc: "How many singular values of each matrix pass the tolerance.",
  params: tolerances,
  ...numerical,
  decompose: ({ A, atol, rtol, hermitian }) => {
    const [absolute, relative] = resolveTolerances(A, atol, rtol);
    const s = singularValues((hermitian ? fromLower(A) : A).detach()).unsqueeze(-2);
    const counted = (A.isEmpty ? s : isSignificant(s, absolute, relative)).to("int64");
    return counted.sum([counted.ndim - 2, counted.ndim - 1]);
  },
});

const pseudoInverse = defineComposite<{ hermitian: boolean }>({
  name: "pinv",
  forward: ([a, absolute, relative], { hermitian }) => {
    const { u, s, v } = svd(hermitian ? fromLower(a) : a);
    return times(where(isSignificant(s, absolute, relative), v.div(nonzero(s)), 0), transposed(u));
  },
  vjp: ({ inputs: [a], output: x, grad }) => {
    const [xt, gt] = [x, grad].map(transposed);
    const [before, after] = [times(gt, times(x, xt)), times(xt, times(x, gt))];
    const outside = before.sub(times(a, times(x, before))).add(after.sub(times(after, times(x, a))));
    return [outside.sub(times(xt, grad, xt))];
  },
});

function pinv(a: Value, atol: Value | null, rtol: Value | null, hermitian: boolean): Value {
  const limits = resolveTolerances(a, atol, rtol);
  return a.isEmpty ? transposed(a) : pseudoInverse([a, ...limits], { hermitian });
}

const pseudo = { doc: "The Moore-Penrose pseudoinverse of each matrix.", ...numerical };

defineOp({
  name: "linalg.pinv",
  ...pseudo,
  params: { ...tolerances, rcond: tolerance },
  decompose: ({ A, atol, rtol, rcond, hermitian }) => pinv(A, atol, rtol ?? rcond, hermitian),
});

defineOp({
  name: "pinverse",
  ...pseudo,
  params: { input: p.tensor, rcond: p.withDefault(p.scalar, 1e-15) },
  decompose: ({ input, rcond }) => pinv(input, null, rcond, false),
});

/** For a matrix of full rank, by QR, which has no limit on the size. */
function leastSquares(a: Value, b: Value): Value {
  const isTall = a.size(-2) >= a.size(-1);
  const [q, r] = qrFactors(isTall ? a : transposed(a), Math.min(a.size(-2), a.size(-1)));
  if (isTall) return solveTriangular([r, times(transposed(q), b)], { upper: true, unit: false });
  return times(q, solveTriangular([transposed(r), b], { upper: false, unit: false }));
}

defineOp({
  name: "linalg.lstsq",
  doc: "The shortest `X` that brings `A · X` nearest to `B`. The driver `gels` assumes a full rank.",
  params: {
    A: p.tensor,
    B: p.tensor,
    rcond: tolerance,
    driver: p.withDefault(p.choice("gels", "gelsy", "gelsd", "gelss"), "gelsy"),
  },
  ...numerical,
  returns: ["solution", "residuals", "rank", "singular_values"],
  decompose: ({ A, B, rcond, driver }) => {
    checkMatrices(A);
    const isVector = B.ndim === 1 || S.allEqual(B.sizes, A.sizes.slice(0, -1));
    const right = isVector ? B.unsqueeze(-1) : B;
    check(
      right.ndim === A.ndim && S.equal(right.sizes[A.ndim - 2], A.sizes[A.ndim - 2]),
      () => `shapes ${S.show(A.sizes)} and ${S.show(B.sizes)} do not make a system of equations`,
    );
    const batch = broadcastSizes(batchOf(A), batchOf(right));
    const [a, b] = [A, right].map((x) => x.expand([...batch, ...x.sizes.slice(-2)]));
    const x = driver === "gels" ? leastSquares(a, b) : times(pinv(a, null, rcond, false), b);
    const [none, hasResiduals] = [full([0], 0, A.dtype), driver !== "gelsy" && a.size(-2) > a.size(-1)];
    return [
      isVector ? x.squeeze([x.ndim - 1]) : x,
      hasResiduals
        ? times(a, x)
            .sub(b)
            .square()
            .sum([a.ndim - 2])
        : x.reshape([x.numel]).slice(0, 0, 0),
      driver === "gels" ? none.to("int64") : matrixRank({ A: a, rtol: rcond ?? undefined }),
      driver === "gelsd" || driver === "gelss" ? singularValues(a.detach()) : none,
    ];
  },
});

function rootsAndVectors(a: Value): [roots: Value, vectors: Value] {
  const [values, vectors] = eigen(a, "L");
  return [values.maximum(0).sqrt().unsqueeze(-2), vectors];
}

const squareRoot = defineComposite({
  name: "matrix_sqrth",
  forward: ([a]) => {
    const [roots, vectors] = rootsAndVectors(a);
    return times(vectors.mul(roots), transposed(vectors));
  },
  vjp: ({ inputs: [a], grad }) => {
    const [roots, vectors] = rootsAndVectors(a);
    return [
      times(vectors, overSums(times(transposed(vectors), symmetrised(grad), vectors), roots), transposed(vectors)),
    ];
  },
});

defineOp({
  name: "linalg.matrix_sqrth",
  doc: "The square root of each symmetric positive-definite matrix.",
  params: { A: p.tensor },
  ...numerical,
  decompose: ({ A }) => (checkSquare(A), A.isEmpty ? A : squareRoot([A])),
});

const nearestOrthonormal = defineComposite({
  name: "polar",
  forward: ([a]) => {
    const { u, v } = svd(a);
    return times(u, transposed(v));
  },
  vjp: ({ inputs: [a], grad }) => {
    const { u, s, v } = svd(a);
    const turned = times(grad, v);
    const inside = times(transposed(u), turned);
    return [
      times(times(u, overSums(skew(inside), s)).add(quotientOrZero(turned.sub(times(u, inside)), s)), transposed(v)),
    ];
  },
});

defineOp({
  name: "linalg.polar",
  doc: "Factors each matrix into one with orthonormal columns and a symmetric positive-semidefinite one.",
  params: { A: p.tensor },
  ...numerical,
  returns: ["U", "H"],
  decompose: ({ A }) => {
    checkMatrices(A);
    check(A.size(-2) >= A.size(-1), () => `expected no more columns than rows, but got shape ${S.show(A.sizes)}`);
    const u = A.isEmpty ? A : nearestOrthonormal([A]);
    return [u, symmetrised(times(transposed(u), A))];
  },
});
