/** Inverses, determinants, linear systems and the factorisations behind them. */
import { isFloat } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { range, wrapDims } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { constant, defineComposite, fullLike, sign, type Value, where } from "../prims/index.ts";
import { defineOp } from "../define.ts";
import { checkMatrices, diagonalOf } from "../diagonals.ts";
import * as p from "../parameters.ts";
import { flat, trailing } from "../positions.ts";
import {
  cholesky,
  firstFailure,
  invert,
  type LuFactors,
  luFactors,
  qrFactors,
  singularity,
  solve,
  solveTriangular,
  unlessFailed,
} from "./elimination.ts";
import {
  checkSquare,
  columnNumbers,
  identityLike,
  magnitudeOf,
  matrixDims,
  numerical,
  symmetrised,
  system,
  times,
  transposed,
} from "./matrices.ts";

export function inverse(a: Value): Value {
  checkSquare(a);
  return unlessFailed(invert(a), singularity(a), "singular");
}

defineOp({
  name: "linalg.inv",
  aliases: ["inverse"],
  doc: "The inverse of each matrix.",
  params: { A: p.tensor },
  ...numerical,
  decompose: ({ A }) => inverse(A),
});

const checkErrors = { check_errors: p.flag(false) };

defineOp({
  name: "linalg.inv_ex",
  doc: "The inverse of each matrix, and a number that is not 0 where it is singular.",
  params: { A: p.tensor, ...checkErrors },
  ...numerical,
  returns: ["inverse", "info"],
  decompose: ({ A, check_errors }) => {
    checkSquare(A);
    return [check_errors ? inverse(A) : invert(A), singularity(A)];
  },
});

function solveGeneral(A: Value, B: Value, left: boolean, checked: boolean): Value {
  checkSquare(A);
  const isVector = B.ndim === 1 || S.allEqual(B.sizes, A.sizes.slice(0, -1));
  check(left || !isVector, "left: false needs B to be a matrix");
  const [a, b] = left ? system(A, isVector ? B.unsqueeze(-1) : B) : system(transposed(A), transposed(B));
  const x = checked ? unlessFailed(solve([a, b]), singularity(a), "singular") : solve([a, b]);
  return isVector ? x.squeeze([x.ndim - 1]) : left ? x : transposed(x);
}

const sides = { A: p.tensor, B: p.tensor, left: p.flag(true) };

defineOp({
  name: "linalg.solve",
  doc: "Solves `A · X = B`, or `X · A = B`.",
  params: sides,
  ...numerical,
  decompose: ({ A, B, left }) => solveGeneral(A, B, left, true),
});

defineOp({
  name: "linalg.solve_ex",
  doc: "Like `solve`, with a number that is not 0 where `A` is singular in place of an error.",
  params: { ...sides, ...checkErrors },
  ...numerical,
  returns: ["result", "info"],
  decompose: ({ A, B, left, check_errors }) => [solveGeneral(A, B, left, check_errors), singularity(A)],
});

defineOp({
  name: "linalg.solve_triangular",
  doc: "Solves `A · X = B`, or `X · A = B`, for a triangular `A`.",
  params: { A: p.tensor, B: p.tensor, upper: p.bool, left: p.flag(true), unitriangular: p.flag(false) },
  ...numerical,
  decompose: ({ A, B, upper, left, unitriangular: unit }) =>
    left
      ? solveTriangular(system(A, B), { upper, unit })
      : transposed(solveTriangular(system(transposed(A), transposed(B)), { upper: !upper, unit })),
});

defineOp({
  name: "linalg.tensorinv",
  doc: "The inverse for `tensordot` over the first `ind` dimensions.",
  params: { A: p.tensor, ind: p.withDefault(p.int, 2) },
  ...numerical,
  decompose: ({ A, ind }) => {
    check(ind > 0, () => `ind must be positive, but is ${ind}`);
    const [before, after] = [A.sizes.slice(0, ind), A.sizes.slice(ind)];
    return inverse(A.reshape([S.product(before), S.product(after)])).reshape([...after, ...before]);
  },
});

defineOp({
  name: "linalg.tensorsolve",
  doc: "Solves `tensordot(A, X) = B`.",
  params: { A: p.tensor, B: p.tensor, dims: p.optional(p.ints) },
  ...numerical,
  decompose: ({ A, B, dims }) => {
    const last = wrapDims(dims ?? [], A.ndim);
    const a = A.permute([...range(A.ndim).filter((axis) => !last.includes(axis)), ...last]);
    const sizes = a.sizes.slice(B.ndim);
    return solveGeneral(a.reshape([B.numel, S.product(sizes)]), flat(B), true, true).reshape(sizes);
  },
});

/** The diagonal of the upper factor, with a sign changed for each swap of rows. */
function signedPivots({ packed, pivots }: LuFactors): Value {
  return where(pivots.eq(columnNumbers(pivots)), diagonalOf(packed), diagonalOf(packed).neg());
}

const alongLast = (x: Value): number[] => [x.ndim - 1];

const determinant = defineComposite({
  name: "det",
  forward: ([a]) => signedPivots(luFactors(a)).prod([a.ndim - 2]),
  vjp: ({ inputs: [a], output, grad }) => {
    // As in PyTorch, a singular matrix gets a gradient of zero.
    const regular = where(trailing(output, 2).eq(0), identityLike(a), a);
    return [trailing(grad.mul(output), 2).mul(transposed(invert(regular)))];
  },
});

const logAbsDeterminant = defineComposite({
  name: "logabsdet",
  forward: ([a]) =>
    diagonalOf(luFactors(a).packed)
      .abs()
      .log()
      .sum([a.ndim - 2]),
  vjp: ({ inputs: [a], grad }) => [trailing(grad, 2).mul(transposed(invert(a)))],
});

function signOfDeterminant(a: Value): Value {
  checkSquare(a);
  const signs = sign(signedPivots(luFactors(a.detach())));
  // As in PyTorch, the sign takes part in autograd, with a gradient of zero.
  return where(constant(1, "bool"), signs.prod(alongLast(signs)), a.sum(matrixDims(a)));
}

defineOp({
  name: "linalg.det",
  aliases: ["det"],
  doc: "The determinant of each matrix.",
  params: { A: p.tensor },
  ...numerical,
  decompose: ({ A }) => {
    checkSquare(A);
    return determinant([A]);
  },
});

defineOp({
  name: "linalg.slogdet",
  aliases: ["slogdet"],
  doc: "The sign of each determinant, and the log of its magnitude.",
  params: { A: p.tensor },
  ...numerical,
  returns: ["sign", "logabsdet"],
  decompose: ({ A }) => [signOfDeterminant(A), logAbsDeterminant([A])],
});

defineOp({
  name: "logdet",
  doc: "The log of each determinant: NaN where that is negative.",
  params: { input: p.tensor },
  ...numerical,
  decompose: ({ input }) => where(signOfDeterminant(input).lt(0), NaN, logAbsDeterminant([input])),
});

function factorDefinite(a: Value, upper: boolean, checked: boolean): Value[] {
  checkSquare(a);
  const raw = cholesky([upper ? transposed(a) : a]);
  const info = firstFailure(diagonalOf(raw).gt(0).not());
  const lower = checked ? unlessFailed(raw, info, "notPositiveDefinite") : raw;
  return [upper ? transposed(lower) : lower, info];
}

const side = { upper: p.flag(false) };

defineOp({
  name: "linalg.cholesky",
  doc: "The triangular `L` with `L · Lᵀ = A`, for a positive-definite `A`.",
  params: { A: p.tensor, ...side },
  ...numerical,
  decompose: ({ A, upper }) => factorDefinite(A, upper, true)[0],
});

defineOp({
  name: "linalg.cholesky_ex",
  doc: "Like `cholesky`, with the order of the first bad leading minor in place of an error.",
  params: { A: p.tensor, ...side, ...checkErrors },
  ...numerical,
  returns: ["L", "info"],
  decompose: ({ A, upper, check_errors }) => factorDefinite(A, upper, check_errors),
});

/** As in PyTorch, it reads one triangle of the factor, but gives a gradient to both. */
const solveFromLower: (inputs: readonly Value[]) => Value = defineComposite({
  name: "cholesky_solve",
  forward: ([lower, b]) => {
    const halfway = solveTriangular([lower, b], { upper: false, unit: false });
    return solveTriangular([transposed(lower), halfway], { upper: true, unit: false });
  },
  vjp: ({ inputs: [lower], output, grad }) => {
    const gradB = solveFromLower([lower, grad]);
    return [times(symmetrised(times(gradB, transposed(output))), lower).mul(-2), gradB];
  },
});

const solveWithCholesky = (factor: Value, right: Value, upper: boolean): Value =>
  solveFromLower(system(upper ? transposed(factor) : factor, right));

defineOp({
  name: "cholesky_solve",
  doc: "Solves `A · X = B`, given the Cholesky factor of `A`.",
  params: { B: p.tensor, L: p.tensor, ...side },
  ...numerical,
  decompose: ({ B, L, upper }) => solveWithCholesky(L, B, upper),
});

defineOp({
  name: "cholesky_inverse",
  doc: "The inverse of a matrix, given its Cholesky factor.",
  params: { L: p.tensor, ...side },
  ...numerical,
  decompose: ({ L, upper }) => {
    checkSquare(L);
    return solveWithCholesky(L, identityLike(L), upper);
  },
});

defineOp({
  name: "linalg.qr",
  doc: "Factors each matrix into one with orthonormal columns and an upper triangle.",
  params: { A: p.tensor, mode: p.withDefault(p.choice("reduced", "complete", "r"), "reduced") },
  ...numerical,
  returns: ["Q", "R"],
  decompose: ({ A, mode }) => {
    checkMatrices(A);
    const scale = A.isEmpty ? 1 : magnitudeOf(A);
    const [q, r] = qrFactors(A.div(scale), mode === "complete" ? A.size(-2) : Math.min(A.size(-2), A.size(-1)));
    return [mode === "r" ? flat(q).slice(0, 0, 0) : q, r.mul(scale)];
  },
});

defineOp({
  name: "linalg.matrix_power",
  aliases: ["matrix_power"],
  doc: "Multiplies each matrix by itself `n` times; a negative `n` inverts it first.",
  params: { input: p.tensor, n: p.int },
  promotion: "same",
  decompose: ({ input, n }) => {
    checkSquare(input);
    if (n === 0) return where(fullLike(input, 1), identityLike(input), input);
    check(n > 0 || isFloat(input.dtype), "a negative power needs a floating point tensor");
    const power = (base: Value, exponent: number): Value => {
      if (exponent === 1) return base;
      const even = power(times(base, base), Math.floor(exponent / 2));
      return exponent % 2 === 0 ? even : times(even, base);
    };
    return power(n < 0 ? inverse(input) : input, Math.abs(n));
  },
});

/** Enough for a norm of 2^24, past which float32 has no digits left. */
const MAX_SQUARINGS = 24;

defineOp({
  name: "linalg.matrix_exp",
  aliases: ["matrix_exp"],
  doc: "The exponential of each matrix.",
  params: { A: p.tensor },
  ...numerical,
  decompose: ({ A }) => {
    checkSquare(A);
    if (A.isEmpty) return A;
    const [identity, norm] = [
      identityLike(A),
      A.detach()
        .abs()
        .sum([A.ndim - 2], true)
        .amax(alongLast(A), true),
    ];
    const needs = range(MAX_SQUARINGS).map((count) => norm.gt(2 ** count));
    const small = A.mul(needs.reduce((scale, isNeeded) => where(isNeeded, scale.mul(0.5), scale), fullLike(norm, 1)));
    const terms = range(A.dtype === "float64" ? 18 : 11, 1);
    const series = terms.reduceRight((rest, term) => identity.add(times(small, rest).div(term)), identity);
    const result = needs.reduce((x, isNeeded) => times(x, where(isNeeded, x, identity)), series);
    return where(norm.gt(2 ** MAX_SQUARINGS), NaN, result);
  },
});
