/** Linear algebra of complex matrices, from that of real ones. */
import { isFloat } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { range, wrapDims } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { mapLeaves } from "../../core/tree.ts";
import { diagonalOf, triangle } from "../diagonals.ts";
import { invert, singularity, solveTriangular } from "../linalg/elimination.ts";
import { checkSquare, columnNumbers, epsilonOf, identityLike, matrixDims, transposed } from "../linalg/matrices.ts";
import { normOfMatrices } from "../linalg/norms.ts";
import { inverse } from "../linalg/solvers.ts";
import { constant, type Value, where } from "../prims/index.ts";
import { onMagnitudes } from "./arithmetic.ts";
import { defineRule, type Given } from "./define.ts";
import {
  adjoint,
  embedded,
  embeddedHermitian,
  extracted,
  luFactors,
  quotient,
  triangularQuotient,
} from "./matrices.ts";
import { Complex, type Numeric, realOperator, realPart } from "./number.ts";
import { partOf } from "./structure.ts";

/** A rank, or the number of a row, from that of an embedding. */
const halved = (count: Value): Value => count.add(1).div(2);

/** An embedding has each eigenvalue, singular value and residual twice. */
const once = (x: Value): Value => x.reshape([...x.sizes.slice(0, -1), x.size(-1) / 2, 2]).mean([x.ndim]);

/** The default of `rtol` follows the size of the matrix, not that of its embedding. */
function toleranceOf({ re }: Complex, { atol, rtol, rcond }: Given): unknown {
  const standard = constant(epsilonOf(re) * Math.max(...[-2, -1].map((dim) => re.size(dim))), re.dtype);
  return rtol ?? rcond ?? (atol ? where((atol as Value).gt(0), 0, standard) : standard);
}

defineRule(
  `linalg.inv linalg.inv_ex linalg.matrix_exp linalg.matrix_power linalg.matrix_sqrth linalg.polar
  linalg.pinv pinverse linalg.matrix_rank`,
  (args, { record, real }) => {
    const [[name, matrix]] = Object.entries(args) as [string, Complex][];
    const embed = args.hermitian || record.name.endsWith("sqrth") ? embeddedHermitian : embedded;
    const result = real({ ...args, [name]: embed(matrix), rtol: toleranceOf(matrix, args) });
    return mapLeaves(result, (leaf) => (isFloat((leaf as Value).dtype) ? extracted : halved)(leaf as Value));
  },
);

type Sides = { A: Numeric; B: Numeric; left?: boolean };

defineRule<Sides>("linalg.solve linalg.solve_ex linalg.lstsq", (args, { real }) => {
  const { A, B, left } = args;
  const isVector = B.sizes.length === 1 || S.allEqual(B.sizes, A.sizes.slice(0, -1));
  check(left !== false || !isVector, "left: false needs B to be a matrix");
  const b = embedded(isVector ? Complex.of(B).map((part) => part.unsqueeze(-1)) : B);
  // With as many dimensions as A, it cannot be taken for a batch of vectors.
  const sides = { A: embedded(A), B: b.ndim < A.sizes.length ? b.unsqueeze(0) : b };
  const [found, ...rest] = [real({ ...args, ...sides, rcond: toleranceOf(Complex.of(A), args) })].flat() as Value[];
  const x = extracted(found).map((part) => (isVector ? part.squeeze([part.ndim - 1]) : part));
  return rest.length > 0 ? [x, ...rest.map((each) => (isFloat(each.dtype) ? once : halved)(each))] : x;
});

defineRule<{ A: Complex; ind: number }>("linalg.tensorinv", (args, context) => {
  const { sizes } = context.real(partOf(args, context, "re")) as Value;
  const side = S.product(args.A.sizes.slice(args.ind));
  return extracted(inverse(embedded(args.A.map((part) => part.reshape([side, side]))))).map((part) =>
    part.reshape(sizes),
  );
});

defineRule<Sides & { dims: number[] | null }>("linalg.tensorsolve", (args, context) => {
  const { sizes, numel } = context.real(partOf(args, context, "re")) as Value;
  const [A, B] = [args.A, args.B].map((x) => Complex.of(x));
  const last = wrapDims(args.dims ?? [], A.re.ndim);
  const order = [...range(A.re.ndim).filter((axis) => !last.includes(axis)), ...last];
  const [a, b] = [
    A.map((part) => part.permute(order).reshape([numel, numel])),
    B.map((part) => part.reshape([numel, 1])),
  ];
  const x = realOperator("linalg.solve", { A: embedded(a), B: embedded(b) });
  return extracted(x).map((part) => part.reshape(sizes));
});

type Triangles = Sides & { b: Numeric; upper: boolean; transpose: boolean; unitriangular: boolean };

defineRule<Triangles>("linalg.solve_triangular triangular_solve", (args, context) => {
  const { upper, left, unitriangular: unit } = args;
  const [A, B] = [args.A, args.B ?? args.b].map((x) => Complex.of(x));
  const turn = (z: Complex, is: boolean): Complex => (is ? z.map(transposed) : z);
  const [isRight, isTurned] = [left === false, left === false || args.transpose === true];
  const x = turn(triangularQuotient(turn(A, isTurned), turn(B, isRight), { upper: upper !== isTurned, unit }), isRight);
  return context.record.returns ? [x, A.map((part) => part.expand([...x.sizes.slice(0, -1), part.size(-1)]))] : x;
});

defineRule<{ B?: Numeric; L: Numeric; upper: boolean }>("cholesky_solve cholesky_inverse", ({ B, L, upper }) => {
  const given = Complex.of(L);
  checkSquare(given.re);
  // As in PyTorch, it reads one triangle of the factor, but gives a gradient to both.
  const lower = (upper ? adjoint(given) : given).map((part) => part.sub(triangle(part.detach(), "upper", 1)));
  return quotient(adjoint(lower), quotient(lower, B ?? identityLike(given.re)));
});

defineRule<{ A: Complex; p: number | "fro" | "nuc" }>("linalg.cond", ({ A, p }, { real }) => {
  const matrix = embedded(A);
  if (A.re.isEmpty || (Math.abs(p as number) !== 1 && Math.abs(p as number) !== Infinity))
    return (real({ A: matrix, p }) as Value).div(p === "fro" ? 2 : p === "nuc" ? 4 : 1);
  checkSquare(A.re);
  const product = normOfMatrices(A.abs(), p).mul(normOfMatrices(extracted(invert(matrix)).abs(), p));
  return where(singularity(matrix).eq(0), product.squeeze(matrixDims(matrix)), Infinity);
});

defineRule<{ A: Complex; upper: boolean }>("linalg.cholesky linalg.cholesky_ex", (args, { real }) => {
  const { A: given, upper } = args;
  const A = upper ? given.map(transposed) : given;
  const [factor, info] = [real({ ...args, A: embeddedHermitian(A), upper: false })].flat() as [Value, Value?];
  // PyTorch's gradient lets a change that is not Hermitian turn each column. These angles are zero, and give it that part.
  const reduced = (x: Value): Value => transposed(solveTriangular([factor.detach(), x], { upper: false, unit: false }));
  const { im } = extracted(reduced(reduced(embedded(A))));
  const angles = diagonalOf(im.sub(im.detach()))
    .unsqueeze(-2)
    .mul(upper ? -0.5 : 0.5);
  const lower = extracted(factor).mul(new Complex(angles.cos(), angles.sin()));
  const result = upper ? lower.map(transposed) : lower;
  return info ? [result, halved(info)] : result;
});

defineRule<{ A: Complex }>("linalg.svdvals linalg.eigvalsh", (args, { record, real }) =>
  once(real({ ...args, A: (record.params.UPLO ? embeddedHermitian : embedded)(args.A) }) as Value),
);

/** The determinant is the product of these: the pivots of an elimination, negated where rows were swapped. */
function pivotsOf(matrix: Complex): Complex[] {
  checkSquare(matrix.re);
  const { packed, pivots } = luFactors(matrix);
  const [diagonal, last] = [packed.map(diagonalOf), pivots.ndim - 1];
  const signed = Complex.choose(pivots.eq(columnNumbers(pivots)), diagonal, diagonal.neg());
  const each = range(pivots.size(-1)).map((step) => signed.map((part) => part.select(last, step)));
  return each.length > 0 ? each : [signed.map((part) => part.sum([last])).add(1)];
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
