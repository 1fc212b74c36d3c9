/** Linear algebra of complex matrices, from that of real ones. */
import { check } from "../../core/errors.ts";
import { range, wrapDims } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { checkMatrices, diagonalOf } from "../diagonals.ts";
import { solveTriangular } from "../linalg/elimination.ts";
import {
  batchOf,
  checkSquare,
  columnAt,
  columnNumbers,
  reorderRows,
  rowAt,
  rowNumbers,
  stepNumber,
  transposed,
} from "../linalg/matrices.ts";
import { cat, type Value, where } from "../prims/index.ts";
import { positionOf } from "../reductions.ts";
import { onMagnitudes } from "./arithmetic.ts";
import { defineRule, type Given } from "./define.ts";
import { Complex, type Numeric, realPart } from "./number.ts";

/** The real matrix with [[re, -im], [im, re]] for each element, which adds and multiplies as the complex one does. */
function embedded(x: Numeric): Value {
  const z = Complex.of(x);
  checkMatrices(z.re);
  const rows = [z.conj(), z.conj().timesI()].map(({ pairs }) => pairs.unsqueeze(-3));
  return cat(rows, z.re.ndim - 1).reshape([...batchOf(z.re), 2 * z.re.size(-2), 2 * z.re.size(-1)]);
}

/** Both copies of each part count, so that a gradient is an embedding too. */
function extracted(matrix: Value): Complex {
  const blocks = matrix.reshape([...batchOf(matrix), matrix.size(-2) / 2, 2, matrix.size(-1) / 2, 2]);
  const [top, bottom] = [0, 1].map((row) => Complex.ofPairs(blocks.select(matrix.ndim - 1, row)));
  return top.add(bottom.overI()).conj().mul(0.5);
}

defineRule("linalg.inv linalg.matrix_exp linalg.matrix_power linalg.pinv pinverse", (args, { real }) => {
  const [[name, matrix]] = Object.entries(args);
  return extracted(real({ ...args, [name]: embedded(matrix as Numeric), hermitian: false }) as Value);
});

interface Sides {
  readonly A: Numeric;
  readonly B: Numeric;
  readonly left?: boolean;
}

/** `solve` gets both sides as real matrices. */
function solved({ A, B, left }: Sides, solve: (sides: Given) => unknown): Complex {
  const isVector = B.sizes.length === 1 || S.allEqual(B.sizes, A.sizes.slice(0, -1));
  check(left !== false || !isVector, "left: false needs B to be a matrix");
  const b = embedded(isVector ? Complex.of(B).map((part) => part.unsqueeze(-1)) : B);
  // With as many dimensions as A, it cannot be taken for a batch of vectors.
  const x = extracted(solve({ A: embedded(A), B: b.ndim < A.sizes.length ? b.unsqueeze(0) : b, left }) as Value);
  return isVector ? x.map((part) => part.squeeze([part.ndim - 1])) : x;
}

defineRule<Sides>("linalg.solve", (sides, { real }) => solved(sides, real));

/** Divided by its diagonal, a triangular matrix has an embedding that is triangular too. */
defineRule<Sides & { upper: boolean; unitriangular: boolean }>("linalg.solve_triangular", (args, { real }) => {
  const [A, B] = [args.A, args.B].map((x) => Complex.of(x));
  const diagonal = A.map((part) => diagonalOf(part).unsqueeze(args.left ? -1 : -2));
  const scaled = (x: Complex): Value => embedded(args.unitriangular ? x : x.div(diagonal));
  const isOff = rowNumbers(A.re).ne(columnNumbers(A.re));
  const sides = { A: scaled(A.map((part) => where(isOff, part, 0))), B: scaled(B) };
  return extracted(real({ ...args, ...sides, unitriangular: true }) as Value);
});

/** Of a Hermitian matrix, whose diagonal is real whatever it holds. */
function embeddedHermitian({ re, im }: Complex): Value {
  checkSquare(re);
  return embedded(new Complex(re, where(rowNumbers(re).eq(columnNumbers(re)), 0, im)));
}

defineRule<{ A: Complex; upper: boolean }>("linalg.cholesky", ({ A: given, upper }, { real }) => {
  const A = upper ? given.map(transposed) : given;
  const factor = real({ A: embeddedHermitian(A), upper: false }) as Value;
  // PyTorch's gradient lets a change that is not Hermitian turn each column. These angles are zero, and give it that part.
  const reduced = (x: Value): Value => transposed(solveTriangular([factor.detach(), x], { upper: false, unit: false }));
  const { im } = extracted(reduced(reduced(embedded(A))));
  const angles = diagonalOf(im.sub(im.detach()))
    .unsqueeze(-2)
    .mul(upper ? -0.5 : 0.5);
  const lower = extracted(factor).mul(new Complex(angles.cos(), angles.sin()));
  return upper ? lower.map(transposed) : lower;
});

/** The embedding has each eigenvalue and each singular value twice. */
defineRule<{ A: Complex }>("linalg.svdvals linalg.eigvalsh", (args, { record, real }) => {
  const values = real({ ...args, A: (record.params.UPLO ? embeddedHermitian : embedded)(args.A) }) as Value;
  return values.reshape([...values.sizes.slice(0, -1), values.size(-1) / 2, 2]).mean([values.ndim]);
});

/** The determinant is the product of these: the pivots of an elimination, negated where rows were swapped. */
function pivotsOf(matrix: Complex): Complex[] {
  checkSquare(matrix.re);
  const [rows, rowDim] = [rowNumbers(matrix.re), matrix.re.ndim - 2];
  let rest = matrix;
  const pivots = range(matrix.re.size(-1)).map((step) => {
    const here = stepNumber(step);
    const weights = where(rows.ge(here), rest.map((part) => columnAt(part, step).detach()).abs(), -1);
    const chosen = positionOf(weights, weights.amax([rowDim], true), rowDim).to("int32");
    rest = rest.map((part) => reorderRows(part, where(rows.eq(here), chosen, where(rows.eq(chosen), here, rows))));
    const [top, column] = [rowAt, columnAt].map((line) => rest.map((part) => line(part, step)));
    const pivot = top.map((part) => columnAt(part, step));
    rest = rest.sub(column.div(Complex.choose(pivot.isZero(), pivot.filled(1), pivot)).mul(top));
    return Complex.choose(chosen.eq(here), pivot, pivot.neg()).map((part) => part.squeeze([rowDim, rowDim + 1]));
  });
  return pivots.length > 0 ? pivots : [matrix.map((part) => part.sum([rowDim, rowDim + 1])).add(1)];
}

const productOf = (factors: Complex[]): Complex => factors.reduce((product, factor) => product.mul(factor));

defineRule<{ A: Complex }>("linalg.det", ({ A }) => productOf(pivotsOf(A)));
defineRule<{ A?: Complex; input: Complex }>("linalg.slogdet logdet", ({ A, input }) => {
  const pivots = pivotsOf(A ?? input);
  const sign = productOf(pivots.map((pivot) => pivot.sgn()));
  const log = pivots.map((pivot) => pivot.abs().log()).reduce((sum, term) => sum.add(term));
  return A ? [sign, log] : new Complex(log, sign.angle());
});

defineRule("norm linalg.norm linalg.matrix_norm", (args, context) => {
  const { ndim } = realPart((args.A ?? args.input) as Numeric);
  const isOfMatrices = context.record.name !== "norm" && ((args.dim as number[] | null)?.length ?? ndim) === 2;
  const order = args.ord ?? args.p;
  if (order !== "nuc" && !(isOfMatrices && Math.abs(order as number) === 2)) return onMagnitudes(args, context);
  const dims = wrapDims((args.dim as number[] | null) ?? [0, 1], ndim);
  const others = range(ndim).filter((dim) => !dims.includes(dim));
  const name = args.A ? "A" : "input";
  const matrices = (args[name] as Complex).map((part) => part.permute([...others, ...dims]));
  const norm = context.real({ ...args, [name]: embedded(matrices), dim: [-2, -1], keepdim: false }) as Value;
  const sizes = (args[name] as Complex).sizes.map((size, dim) => (dims.includes(dim) ? 1 : size));
  return (args.keepdim ? norm.reshape(sizes) : norm).mul(order === "nuc" ? 0.5 : 1);
});
