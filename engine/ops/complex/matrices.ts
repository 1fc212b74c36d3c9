/** Complex matrices as real ones of twice the size, and the eliminations that have no such form. */
import { range } from "../../core/layout.ts";
import { checkMatrices, diagonalOf } from "../diagonals.ts";
import { solve, solveTriangular, type Triangular } from "../linalg/elimination.ts";
import { swapRows } from "../linalg/factored.ts";
import {
  batchOf,
  checkSquare,
  columnAt,
  columnNumbers,
  rowAt,
  rowNumbers,
  stepNumber,
  system,
  transposed,
} from "../linalg/matrices.ts";
import { cat, full, type Value, where } from "../prims/index.ts";
import { positionOf } from "../reductions.ts";
import { Complex, type Numeric } from "./number.ts";

/** The real matrix with [[re, -im], [im, re]] for each element, which adds and multiplies as the complex one does. */
export function embedded(x: Numeric): Value {
  const z = Complex.of(x);
  checkMatrices(z.re);
  const rows = [z.conj(), z.conj().timesI()].map(({ pairs }) => pairs.unsqueeze(-3));
  return cat(rows, z.re.ndim - 1).reshape([...batchOf(z.re), 2 * z.re.size(-2), 2 * z.re.size(-1)]);
}

/** Both copies of each part count, so that a gradient is an embedding too. */
export function extracted(matrix: Value): Complex {
  const blocks = matrix.reshape([...batchOf(matrix), matrix.size(-2) / 2, 2, matrix.size(-1) / 2, 2]);
  const [top, bottom] = [0, 1].map((row) => Complex.ofPairs(blocks.select(matrix.ndim - 1, row)));
  return top.add(bottom.overI()).conj().mul(0.5);
}

const isDiagonal = (x: Value): Value => rowNumbers(x).eq(columnNumbers(x));

/** Of a Hermitian matrix, whose diagonal is real whatever it holds. */
export function embeddedHermitian({ re, im }: Complex): Value {
  checkSquare(re);
  return embedded(new Complex(re, where(isDiagonal(re), im.sub(im.detach()), im)));
}

export const adjoint = (z: Complex): Complex => z.map(transposed).conj();

export const quotient = (a: Numeric, b: Numeric): Complex => extracted(solve(system(embedded(a), embedded(b))));

/** Solves `a · x = b`. Divided by its diagonal, a triangular matrix has an embedding that is triangular too. */
export function triangularQuotient(a: Complex, b: Complex, { upper, unit }: Triangular): Complex {
  system(a.re, b.re);
  const diagonal = a.map((part) => diagonalOf(part).unsqueeze(-1));
  const scaled = (x: Complex): Value => embedded(unit ? x : x.div(diagonal));
  const rest = a.map((part) => where(isDiagonal(part), 0, part));
  return extracted(solveTriangular(system(scaled(rest), scaled(b)), { upper, unit: true }));
}

/** Like the real `luFactors`. As in LAPACK, the pivot is the largest in `|re| + |im|`. */
export function luFactors(matrix: Complex): { packed: Complex; pivots: Value } {
  const { re } = matrix;
  checkMatrices(re);
  const [rows, columns, rowDim] = [rowNumbers(re), columnNumbers(re), re.ndim - 2];
  let packed = matrix;
  const pivots = range(Math.min(re.size(-2), re.size(-1))).map((step) => {
    const here = stepNumber(step);
    const sizes = packed.map((part) => columnAt(part, step).detach().abs());
    const weights = where(rows.ge(here), sizes.re.add(sizes.im), -1);
    const pivot = positionOf(weights, weights.amax([rowDim], true), rowDim).to("int32");
    const swapped = packed.map((part) => swapRows(part, here, pivot));
    const [top, column] = [rowAt, columnAt].map((line) => swapped.map((part) => line(part, step)));
    const factors = column.div(column.slice(rowDim, step, 1).nonzero());
    const below = Complex.choose(columns.eq(here), factors, swapped.sub(factors.mul(top)));
    packed = Complex.choose(rows.gt(here).and(columns.ge(here)), below, swapped);
    return pivot.squeeze([rowDim]);
  });
  return { packed, pivots: cat([full([...batchOf(re), 0], 0, "int32"), ...pivots], rowDim) };
}
