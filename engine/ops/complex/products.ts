/** Products and linear algebra of complex tensors, from those of real ones. */
import { check } from "../../core/errors.ts";
import { range, wrapDims } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { checkMatrices } from "../diagonals.ts";
import { cat, fullLike, type Value } from "../prims/index.ts";
import { onMagnitudes } from "./arithmetic.ts";
import { defineRule, type Given, isNumeric, type Rule } from "./define.ts";
import { Complex, converted, type Numeric, realPart } from "./number.ts";

/** For an operator that is linear in each of its tensors, and adds the one named `addend`. */
const multilinear =
  (addend = "bias"): Rule =>
  (args, { record, real }) => {
    const names = Object.keys(args).filter((name) => name !== addend && !record.params[name].raw);
    const factors = Object.fromEntries(names.map((name) => [name, args[name]]));
    const tensors = leavesOf(factors).filter(isNumeric);
    check(
      tensors.every((tensor) => tensor instanceof Complex),
      "expected all tensors to be complex, or none: convert with to()",
    );
    const added = args[addend] ? Complex.of(args[addend] as Numeric) : undefined;
    // Each term takes one part of each factor, and is turned a quarter for each imaginary one.
    const terms = range(2 ** tensors.length).map((choice) => {
      let [next, turns] = [0, 0];
      const pick = (leaf: unknown): unknown =>
        !(leaf instanceof Complex) ? leaf : (choice >> next++) & 1 ? (turns++, leaf.im) : leaf.re;
      const own = added && { [addend]: [added.re, added.im][choice] ?? fullLike(added.re, 0) };
      const term = real({ ...args, ...(mapLeaves(factors, pick) as Given), ...own }) as Value;
      return { isImaginary: turns % 2 === 1, value: turns % 4 < 2 ? term : term.neg() };
    });
    const [re, im] = [false, true].map((wanted) =>
      terms
        .filter(({ isImaginary }) => isImaginary === wanted)
        .map(({ value }) => value)
        .reduce((sum, value) => sum.add(value)),
    );
    return new Complex(re, im);
  };

const convolutions = ["conv", "conv_transpose"].flatMap((kind) =>
  [1, 2, 3].map((rank) => `nn.functional.${kind}${rank}d`),
);
defineRule(
  `matmul mm bmm mv dot inner tensordot cross linalg.cross linalg.multi_dot nn.functional.linear ${convolutions.join(" ")}`,
  multilinear(),
);
/** `beta · input + alpha · product`, where the two factors may be complex themselves. */
const scaledSum: Rule = (args, context) => {
  const { input, alpha, beta } = args as Record<string, Numeric>;
  if (!(alpha instanceof Complex || beta instanceof Complex)) return multilinear("input")(args, context);
  const product = multilinear("input")({ ...args, alpha: 1, beta: 0 }, context) as Complex;
  const [a, b] = [alpha, beta].map((factor) => converted(factor, product.re.dtype));
  return product.mul(a).add(Complex.of(input).mul(b));
};

defineRule("addmm baddbmm addbmm addmv", scaledSum);

/** These promote, so a real factor counts as a complex one. */
const promoted = (args: Given, ...names: string[]): Given => ({
  ...args,
  ...Object.fromEntries(names.map((name) => [name, mapLeaves(args[name], (leaf) => Complex.of(leaf as Numeric))])),
});

defineRule("outer", (args, context) => multilinear()(promoted(args, "input", "vec2"), context));
defineRule("kron", (args, context) => multilinear()(promoted(args, "input", "other"), context));
defineRule("einsum", (args, context) => multilinear()(promoted(args, "operands"), context));
defineRule("addr", (args, context) => scaledSum(promoted(args, "vec1", "vec2"), context));

defineRule("vdot linalg.vecdot", (args, context) => {
  const [[name, first]] = Object.entries(args);
  return multilinear()({ ...args, [name]: first instanceof Complex ? first.conj() : first }, context);
});

/** The real matrix [[re, -im], [im, re]], which adds and multiplies as the complex one does. */
function embedded(x: Numeric): Value {
  const { re, im } = Complex.of(x);
  checkMatrices(re);
  const [rowDim, columnDim] = [re.ndim - 2, re.ndim - 1];
  return cat([cat([re, im.neg()], columnDim), cat([im, re], columnDim)], rowDim);
}

function extracted(matrix: Value): Complex {
  const [rows, columns] = [matrix.size(-2) / 2, matrix.size(-1) / 2];
  const left = matrix.slice(matrix.ndim - 1, 0, columns);
  return new Complex(left.slice(matrix.ndim - 2, 0, rows), left.slice(matrix.ndim - 2, rows, rows));
}

defineRule("linalg.inv linalg.matrix_exp linalg.matrix_power linalg.pinv pinverse", (args, { real }) => {
  const [[name, matrix]] = Object.entries(args);
  return extracted(real({ ...args, [name]: embedded(matrix as Numeric), hermitian: false }) as Value);
});

defineRule<{ A: Numeric; B: Numeric; left: boolean }>("linalg.solve", ({ A, B, left }, { real }) => {
  const isVector = B.sizes.length === 1 || S.allEqual(B.sizes, A.sizes.slice(0, -1));
  check(left || !isVector, "left: false needs B to be a matrix");
  const b = embedded(isVector ? Complex.of(B).map((part) => part.unsqueeze(-1)) : B);
  // With as many dimensions as A, it cannot be taken for a batch of vectors.
  const x = extracted(real({ A: embedded(A), B: b.ndim < A.sizes.length ? b.unsqueeze(0) : b, left }) as Value);
  return isVector ? x.map((part) => part.squeeze([part.ndim - 1])) : x;
});

/** The embedding has each singular value twice. */
defineRule<{ A: Complex }>("linalg.svdvals", ({ A }, { real }) => {
  const values = real({ A: embedded(A) }) as Value;
  return values.reshape([...values.sizes.slice(0, -1), values.size(-1) / 2, 2]).mean([values.ndim]);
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
