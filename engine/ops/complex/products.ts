/** Products of complex tensors, from those of real ones. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { fullLike, type Value } from "../prims/index.ts";
import { defineRule, type Given, isNumeric, type Rule } from "./define.ts";
import { Complex, converted, type Numeric } from "./number.ts";
import { partwise } from "./structure.ts";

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
// With one operand it is linear, and may be a view.
defineRule("einsum", (args, context) =>
  ((args.operands as unknown[]).length === 1 ? partwise : multilinear())(promoted(args, "operands"), context),
);
defineRule("addr", (args, context) => scaledSum(promoted(args, "vec1", "vec2"), context));

defineRule("vdot linalg.vecdot", (args, context) => {
  const [[name, first]] = Object.entries(args);
  return multilinear()({ ...args, [name]: first instanceof Complex ? first.conj() : first }, context);
});
