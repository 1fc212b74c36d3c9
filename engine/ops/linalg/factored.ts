/** Operators on factors that are given in LAPACK's packed forms. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { constant, full, requiring, type Value, where, cat, iota } from "../prims/index.ts";
import { defineOp } from "../define.ts";
import { checkMatrices, diagonalNumbers, diagonalOf, triangle } from "../diagonals.ts";
import * as p from "../parameters.ts";
import { firstFailure, luFactors, reflect, solve, solveTriangular, unlessFailed } from "./elimination.ts";
import {
  batchOf,
  checkSquare,
  columnAt,
  columnNumbers,
  identityLike,
  numerical,
  reorderRows,
  rowAt,
  rowNumbers,
  stepNumber,
  system,
  times,
  transposed,
} from "./matrices.ts";

function factorWithInfo(a: Value, pivot: boolean, checked: boolean): Value[] {
  checkMatrices(a);
  check(pivot, "LU without pivoting is not supported");
  const { packed, pivots } = luFactors(a);
  const info = firstFailure(diagonalOf(packed).eq(0));
  return [checked ? unlessFailed(packed, info, "singular") : packed, pivots.add(1), info];
}

const pivoting = { A: p.tensor, pivot: p.flag(true) };

defineOp({
  name: "linalg.lu_factor",
  doc: "Both triangles of the LU factorisation in one matrix, and the rows swapped, counted from 1.",
  params: pivoting,
  ...numerical,
  returns: ["LU", "pivots"],
  decompose: ({ A, pivot }) => factorWithInfo(A, pivot, true).slice(0, 2),
});

defineOp({
  name: "linalg.lu_factor_ex",
  doc: "Like `lu_factor`, with a number that is not 0 where `A` is singular in place of an error.",
  params: { ...pivoting, check_errors: p.flag(false) },
  ...numerical,
  returns: ["LU", "pivots", "info"],
  decompose: ({ A, pivot, check_errors }) => factorWithInfo(A, pivot, check_errors),
});

defineOp({
  name: "lu",
  doc: "The older form of `linalg.lu_factor`.",
  params: { ...pivoting, get_infos: p.flag(false) },
  ...numerical,
  returns: "Tensor[]",
  decompose: ({ A, pivot, get_infos }) => factorWithInfo(A, pivot, !get_infos).slice(0, get_infos ? 3 : 2),
});

/** The pivots as a row, counted from 0. */
function checkedPivots(packed: Value, pivots: Value): Value {
  checkMatrices(packed);
  const expected = [...batchOf(packed), Math.min(packed.size(-2), packed.size(-1))];
  check(
    S.allEqual(pivots.sizes, expected),
    () => `the pivots must have shape ${S.show(expected)}, not ${S.show(pivots.sizes)}`,
  );
  return requiring(pivots, pivots.ge(1).and(pivots.le(packed.size(-2))), "pivots")
    .to("int32")
    .sub(1)
    .unsqueeze(-2);
}

export function swapRows(x: Value, one: Value, other: Value): Value {
  const rows = rowNumbers(x);
  return reorderRows(x, where(rows.eq(one), other, where(rows.eq(other), one, rows)));
}

/** The matrix `P` of `A = P · L · U`. */
export function permutationOf(packed: Value, pivots: Value): Value {
  const targets = checkedPivots(packed, pivots);
  const start = rowNumbers(packed).expand(packed.sizes.with(-1, 1));
  const order = range(targets.size(-1)).reduce(
    (x, step) => swapRows(x, stepNumber(step), columnAt(targets, step)),
    start,
  );
  return transposed(order.eq(columnNumbers(transposed(packed))).to(packed.dtype));
}

export function unpack(packed: Value, pivots: Value): Value[] {
  const [permutation, steps] = [permutationOf(packed, pivots), pivots.size(-1)];
  const lower = triangle(packed.slice(packed.ndim - 1, 0, steps), "lower", -1).add(
    identityLike(packed, packed.size(-2), steps),
  );
  return [permutation, lower, triangle(packed.slice(packed.ndim - 2, 0, steps), "upper")];
}

defineOp({
  name: "linalg.lu",
  doc: "Factors each matrix into a permutation, a lower and an upper triangle.",
  params: pivoting,
  ...numerical,
  returns: ["P", "L", "U"],
  decompose: ({ A, pivot }) => {
    const [packed, pivots] = factorWithInfo(A, pivot, false);
    return unpack(packed, pivots);
  },
});

defineOp({
  name: "lu_unpack",
  doc: "The permutation and the two triangles, from what `linalg.lu_factor` gives.",
  params: { LU_data: p.tensor, LU_pivots: p.index, unpack_data: p.flag(true), unpack_pivots: p.flag(true) },
  only: "function",
  ...numerical,
  returns: ["P", "L", "U"],
  decompose: ({ LU_data, LU_pivots, unpack_data, unpack_pivots }) =>
    unpack(LU_data, LU_pivots).map((part, at) =>
      (at === 0 ? unpack_pivots : unpack_data) ? part : full([0], 0, part.dtype),
    ),
});

function solveWithLu(packed: Value, pivots: Value, b: Value, isTransposed: boolean): Value {
  checkSquare(packed);
  const permutation = permutationOf(packed, pivots);
  const [a, right] = system(isTransposed ? transposed(packed) : packed, b);
  const halfway = solveTriangular([a, isTransposed ? right : times(transposed(permutation), right)], {
    upper: false,
    unit: !isTransposed,
  });
  const x = solveTriangular([a, halfway], { upper: true, unit: isTransposed });
  return isTransposed ? times(permutation, x) : x;
}

defineOp({
  name: "linalg.lu_solve",
  doc: "Solves `A · X = B`, or `X · A = B`, given what `lu_factor` gives for `A`.",
  params: { LU: p.tensor, pivots: p.index, B: p.tensor, left: p.flag(true), adjoint: p.flag(false) },
  ...numerical,
  decompose: ({ LU, pivots, B, left, adjoint }) => {
    checkMatrices(B);
    return left ? solveWithLu(LU, pivots, B, adjoint) : transposed(solveWithLu(LU, pivots, transposed(B), !adjoint));
  },
});

defineOp({
  name: "lu_solve",
  doc: "The older form of `linalg.lu_solve`.",
  params: { b: p.tensor, LU_data: p.tensor, LU_pivots: p.index },
  ...numerical,
  decompose: ({ b, LU_data, LU_pivots }) => solveWithLu(LU_data, LU_pivots, b, false),
});

defineOp({
  name: "triangular_solve",
  doc: "The older form of `linalg.solve_triangular`, which also gives a copy of `A`.",
  params: { b: p.tensor, A: p.tensor, upper: p.flag(true), transpose: p.flag(false), unitriangular: p.flag(false) },
  ...numerical,
  returns: ["solution", "cloned_coefficient"],
  decompose: ({ b, A, upper, transpose, unitriangular: unit }) => {
    const [a, right] = system(A, b);
    return [solveTriangular([transpose ? transposed(a) : a, right], { upper: upper !== transpose, unit }), a];
  },
});

/** The permuted triangle, and the blocks of the diagonal. */
export function unpackLdl(LD: Value, pivots: Value): Value[] {
  checkSquare(LD);
  const [targets, rows, side] = [checkedPivots(LD, pivots.abs()), rowNumbers(LD), LD.size(-1)];
  // Two negative pivots in a row mark a block of two on the diagonal.
  const opens: Value[] = [];
  for (const step of range(side))
    opens.push(
      columnAt(pivots.unsqueeze(-2), step)
        .lt(0)
        .and(opens.at(-1)?.not() ?? constant(1, "bool")),
    );
  let [lower, blocks] = [identityLike(LD), where(diagonalNumbers(side, side).eq(0), LD, 0)];
  for (const step of range(side).reverse()) {
    const last = opens[step].to("int32").add(stepNumber(step));
    lower = lower.add(where(rows.gt(last), columnAt(LD, step), 0).mul(rowAt(lower, step)));
    lower = swapRows(lower, last, where(opens[step - 1] ?? constant(0, "bool"), last, columnAt(targets, step)));
    const coupling = where(opens[step].and(rows.eq(last)).and(columnNumbers(LD).eq(stepNumber(step))), LD, 0);
    blocks = blocks.add(coupling).add(transposed(coupling));
  }
  return [lower, blocks];
}

defineOp({
  name: "linalg.ldl_solve",
  doc: "Solves `A · X = B`, given Bunch and Kaufman's factors of a symmetric `A`.",
  params: { LD: p.tensor, pivots: p.index, B: p.tensor, hermitian: p.flag(false) },
  ...numerical,
  decompose: ({ LD, pivots, B }) => {
    const [lower, blocks] = unpackLdl(LD, pivots);
    // One factor at a time, since their product would lose what an ill-conditioned matrix has left.
    return [lower, blocks, transposed(lower)].reduce((rest, factor) => solve(system(factor, rest)), B);
  },
});

/** `x` after the reflections whose vectors lie beneath the diagonal of `packed`: `Q · x`, or `Qᵀ · x`. */
function applyReflections(packed: Value, tau: Value, x: Value, isTransposed: boolean): Value {
  check(
    S.allEqual(tau.sizes.slice(0, -1), batchOf(packed)) &&
      tau.ndim > 0 &&
      tau.size(-1) <= Math.min(packed.size(-2), packed.size(-1)),
    () => `tau of shape ${S.show(tau.sizes)} does not fit reflections of shape ${S.show(packed.sizes)}`,
  );
  const [rows, steps] = [rowNumbers(packed), range(tau.size(-1))];
  return (isTransposed ? steps : steps.reverse()).reduce((y, step) => {
    const v = where(rows.gt(stepNumber(step)), columnAt(packed, step), rows.eq(stepNumber(step)).to(packed.dtype));
    return reflect(y, v, columnAt(tau.unsqueeze(-2), step));
  }, x);
}

defineOp({
  name: "linalg.householder_product",
  aliases: ["orgqr"],
  doc: "The first columns of a product of Householder reflections.",
  params: { A: p.tensor, tau: p.tensor },
  ...numerical,
  decompose: ({ A, tau }) => {
    checkMatrices(A);
    check(A.size(-2) >= A.size(-1), () => `expected no more columns than rows, but got shape ${S.show(A.sizes)}`);
    return applyReflections(A, tau, identityLike(A, A.size(-2), A.size(-1)), false);
  },
});

defineOp({
  name: "ormqr",
  doc: "Multiplies `other` by a product of Householder reflections.",
  params: { input: p.tensor, tau: p.tensor, other: p.tensor, left: p.flag(true), transpose: p.flag(false) },
  ...numerical,
  decompose: ({ input, tau, other, left, transpose }) => {
    [input, other].forEach(checkMatrices);
    const x = left ? other : transposed(other);
    check(
      S.allEqual(x.sizes.slice(0, -1), input.sizes.slice(0, -1)),
      () => `reflections of shape ${S.show(input.sizes)} do not fit other, of shape ${S.show(other.sizes)}`,
    );
    const product = applyReflections(input, tau, x, transpose === left);
    return left ? product : transposed(product);
  },
});

defineOp({
  name: "geqrf",
  doc: "The QR decomposition as LAPACK packs it: R, with the Householder vectors below it, and their scales.",
  params: { input: p.tensor },
  ...numerical,
  returns: ["a", "tau"],
  decompose: ({ input }) => {
    checkMatrices(input);
    const [down, across] = [input.ndim - 2, input.ndim - 1];
    const [rows, columns] = [iota(input.size(down)).unsqueeze(1), iota(input.size(across))];
    let packed = input.detach();
    const scales = range(Math.min(input.size(down), input.size(across))).map((k) => {
      const column = packed.slice(across, k, 1);
      const [head, tail] = [column.slice(down, k, 1), where(rows.gt(k), column, 0)];
      const rest = tail.square().sum([down], true);
      const length = rest.add(head.square()).sqrt();
      const beta = where(rest.eq(0), head, where(head.signbit(), length, length.neg()));
      const tau = where(rest.eq(0), 0, beta.sub(head).div(beta));
      const vector = where(rows.eq(k), 1, where(rest.eq(0), 0, tail.div(head.sub(beta))));
      const reflected = packed.sub(vector.mul(tau).mul(vector.mul(packed).sum([down], true)));
      const own = where(rows.gt(k), vector, where(rows.eq(k), beta, column));
      packed = where(columns.gt(k), reflected, where(columns.eq(k), own, packed));
      return tau.squeeze([across]);
    });
    return [packed, scales.length > 0 ? cat(scales, down) : full([...input.sizes.slice(0, -2), 0], 0, input.dtype)];
  },
});
