/** The operators that rest on singular values and eigenvalues. */
import { cat, constant, defineComposite, type Value, where } from "../prims/index.ts";
import { defineOp } from "../define.ts";
import { checkMatrices, diagonalNumbers } from "../diagonals.ts";
import * as p from "../parameters.ts";
import { trailing } from "../positions.ts";
import { qrFactors } from "./elimination.ts";
import {
  checkSquare,
  columnAt,
  epsilonOf,
  frobenius,
  identityLike,
  nonzero,
  numerical,
  rowAt,
  times,
  transposed,
} from "./matrices.ts";
import { jacobi, quotientOrZero, singularValues, skew, svd } from "./singular-values.ts";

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
  vjp: ({ output, grad }) => {
    const [[vectors, values], [gradVectors, gradValues]] = [output, grad].map(unpackEigen);
    const turns = skew(times(transposed(vectors), gradVectors)).mul(0.5);
    const core = quotientOrZero(turns, skew(values.expand(turns.sizes))).add(identityLike(turns).mul(gradValues));
    return [times(vectors, core, transposed(vectors))];
  },
});

const unpackEigen = (packed: Value): [vectors: Value, values: Value] => [
  packed.slice(packed.ndim - 2, 0, packed.size(-1)),
  rowAt(packed, packed.size(-1)),
];

function eigen(a: Value, triangle: "L" | "U"): [values: Value, vectors: Value] {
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

defineOp({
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
