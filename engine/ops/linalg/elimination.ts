/** Factorisations that take one step for each column. Their graphs grow with the side of the matrix. */
import type { Requirement } from "../../core/faults.ts";
import { cat, constant, defineComposite, requiring, full, type Value, where } from "../prims/index.ts";
import { diagonalNumbers, diagonalOf, triangle } from "../diagonals.ts";
import { trailing } from "../positions.ts";
import { positionOf } from "../reductions.ts";
import {
  batchOf,
  columnAt,
  columnNumbers,
  identityLike,
  nonzero,
  reorderRows,
  rowAt,
  rowNumbers,
  stepNumber,
  symmetrised,
  times,
  transposed,
} from "./matrices.ts";

export interface LuFactors {
  /** The upper factor, with the lower one, whose diagonal is ones, beneath it. */
  readonly packed: Value;
  /** A column: the row of the matrix that each row of the factors stands for. */
  readonly order: Value;
  /** The row that each step swapped in. */
  readonly pivots: Value;
}

export function luFactors(matrix: Value): LuFactors {
  const [rows, columns, rowDim] = [rowNumbers(matrix), columnNumbers(matrix), matrix.ndim - 2];
  const steps = Math.min(matrix.size(-2), matrix.size(-1));
  let [packed, order] = [matrix, rows.expand(matrix.sizes.with(-1, 1))];
  const pivots = [full([...batchOf(matrix), 0], 0, "int32")];
  for (let step = 0; step < steps; step++) {
    const here = stepNumber(step);
    const weights = where(rows.ge(here), columnAt(packed, step).detach().abs(), -1);
    const pivot = positionOf(weights, weights.amax([rowDim], true), rowDim).to("int32");
    const swap = where(rows.eq(here), pivot, where(rows.eq(pivot), here, rows));
    const swapped = reorderRows(packed, swap);
    const top = rowAt(swapped, step);
    const factors = columnAt(swapped, step).div(nonzero(columnAt(top, step)));
    const below = where(columns.eq(here), factors, swapped.sub(factors.mul(top)));
    packed = where(rows.gt(here).and(columns.ge(here)), below, swapped);
    order = reorderRows(order, swap);
    pivots.push(pivot.squeeze([rowDim]));
  }
  return { packed, order, pivots: cat(pivots, rowDim) };
}

/** 0, or one more than the first position at which `isBad` holds along its last dimension: LAPACK's `info`. */
export function firstFailure(isBad: Value): Value {
  if (isBad.size(-1) === 0) return full(isBad.sizes.slice(0, -1), 0, "int32");
  const length = isBad.size(-1);
  const first = where(isBad, columnNumbers(isBad), length).amin([isBad.ndim - 1]);
  return where(first.eq(length), 0, first.add(1));
}

/** The matrices, or an error on the device for one whose `info` is not 0. */
export const unlessFailed = (matrices: Value, info: Value, fault: Requirement): Value =>
  requiring(matrices, trailing(info, 2).eq(0), fault, trailing(info, 2));

export interface Triangular {
  readonly upper: boolean;
  /** Whether the diagonal is taken to be ones. */
  readonly unit: boolean;
}

/** Solves `a · x = b`, reading one triangle of `a`. Both have one batch. */
export const solveTriangular: (inputs: readonly Value[], attrs: Triangular) => Value = defineComposite<Triangular>({
  name: "solve_triangular",
  forward: ([a, b], { upper, unit }) => {
    const [rows, side] = [rowNumbers(a), a.size(-1)];
    let x = b;
    for (let count = 0; count < side; count++) {
      const step = upper ? side - 1 - count : count;
      const [column, here] = [columnAt(a, step), stepNumber(step)];
      const solved = unit ? rowAt(x, step) : rowAt(x, step).div(rowAt(column, step));
      x = where(rows.eq(here), solved, where(upper ? rows.lt(here) : rows.gt(here), x.sub(column.mul(solved)), x));
    }
    return x;
  },
  vjp: ({ inputs: [a], attrs: { upper, unit }, output, grad }) => {
    const gradB = solveTriangular([transposed(a), grad], { upper: !upper, unit });
    const gradA = times(gradB, transposed(output)).neg();
    return [triangle(gradA, upper ? "upper" : "lower", unit ? (upper ? 1 : -1) : 0), gradB];
  },
});

function solveFactored({ packed, order }: LuFactors, b: Value): Value {
  const halfway = solveTriangular([packed, reorderRows(b, order)], { upper: false, unit: true });
  return solveTriangular([packed, halfway], { upper: true, unit: false });
}

/** Solves `a · x = b`. Both have one batch. */
export const solve: (inputs: readonly Value[]) => Value = defineComposite({
  name: "solve",
  forward: ([a, b]) => solveFactored(luFactors(a), b),
  vjp: ({ inputs: [a], output, grad }) => {
    const gradB = solve([transposed(a), grad]);
    return [times(gradB, transposed(output)).neg(), gradB];
  },
});

export const singularity = (a: Value): Value => firstFailure(diagonalOf(luFactors(a.detach()).packed).eq(0));

export const invert = (a: Value): Value => solve([a, identityLike(a)]);

/** The lower factor, from the lower triangle. Past a leading minor that is not positive-definite it holds NaN. */
export const cholesky = defineComposite({
  name: "cholesky",
  forward: ([a]) => {
    const columns = columnNumbers(a);
    let x = a;
    for (let step = 0; step < a.size(-1); step++) {
      const [column, here] = [columnAt(x, step), stepNumber(step)];
      const scaled = column.div(rowAt(column, step).sqrt());
      x = where(columns.eq(here), scaled, where(columns.gt(here), x.sub(scaled.mul(transposed(scaled))), x));
    }
    return triangle(x, "lower");
  },
  vjp: ({ output, grad }) => {
    const inner = triangle(times(transposed(output), grad), "lower");
    const halved = where(diagonalNumbers(output.size(-1), output.size(-1)).eq(0), inner.mul(0.5), inner);
    const unwind = (x: Value): Value => solveTriangular([transposed(output), x], { upper: true, unit: false });
    return [symmetrised(unwind(transposed(unwind(halved))))];
  },
});

/** `x` after the reflection `I - tau · v · vᵀ`, where `v` is a column. */
export const reflect = (x: Value, v: Value, tau: Value): Value =>
  x.sub(v.mul(tau.mul(v.mul(x).sum([x.ndim - 2], true))));

/** Householder's QR, with LAPACK's signs. `width` is the number of columns of Q. */
export function qrFactors(matrix: Value, width: number): [q: Value, r: Value] {
  const [rows, steps] = [rowNumbers(matrix), Math.min(matrix.size(-2), matrix.size(-1))];
  const reflections: [Value, Value, Value][] = [];
  let r = matrix;
  for (let step = 0; step < steps; step++) {
    const here = stepNumber(step);
    const [tail, head] = [where(rows.gt(here), columnAt(r, step), 0), rowAt(columnAt(r, step), step)];
    const rest = tail.square().sum([r.ndim - 2], true);
    const total = head.square().add(rest);
    const length = nonzero(total).sqrt();
    const beta = where(head.lt(0), length, length.neg());
    const v = where(rows.eq(here), constant(1, r.dtype), tail.div(head.sub(beta)));
    const tau = where(total.eq(0), 2, beta.sub(head).div(beta));
    // LAPACK leaves a finished column alone. Reflecting it and negating its row does too, and keeps the gradient.
    const signs = where(rest.eq(0).and(rows.eq(here)), -1, constant(1, r.dtype));
    reflections.push([v, tau, signs]);
    r = reflect(r, v, tau).mul(signs);
  }
  const q = reflections.reduceRight(
    (x, [v, tau, signs]) => reflect(x.mul(signs), v, tau),
    identityLike(r, r.size(-2), width),
  );
  return [q, triangle(r.slice(r.ndim - 2, 0, width), "upper")];
}
