import { check } from "../core/errors.ts";
import { broadcastSizes } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { dot, type Value } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

/** What matrix products have in common. */
export const product = { promotion: "same", autocast: "low" } as const;

const mismatch = (a: Value, b: Value): string =>
  `shapes ${S.show(a.sizes)} and ${S.show(b.sizes)} cannot be multiplied`;

/** `torch.matmul` over values of one dtype. */
export function multiply(a: Value, b: Value): Value {
  check(a.ndim > 0 && b.ndim > 0, () => `${mismatch(a, b)}: both need at least one dimension`);
  const [left, right] = [a.sizes[a.ndim - 1], b.sizes[Math.max(b.ndim - 2, 0)]];
  check(S.equal(left, right), () => `${mismatch(a, b)}: ${S.hint(left)} does not match ${S.hint(right)}`);
  // An operand with no batch is shared by all rows of the other, which keeps its gradient one product.
  if (b.ndim <= 2) return dot(a, b, { batch: 0, depth: 1 });
  if (a.ndim <= 2) {
    const result = dot(a, b.movedim(-2, 0), { batch: 0, depth: 1 });
    return a.ndim === 1 ? result : result.movedim(0, -2);
  }
  const batch = broadcastSizes(a.sizes.slice(0, -2), b.sizes.slice(0, -2));
  const [x, y] = [a, b].map((operand) => operand.expand([...batch, ...operand.sizes.slice(-2)]));
  return dot(x, y, { batch: batch.length, depth: 1 });
}

export const matmul = defineOp({
  name: "matmul",
  aliases: ["linalg.matmul"],
  doc: "The matrix product, with vectors and broadcast batches as in NumPy.",
  params: { input: p.tensor, other: p.tensor },
  ...product,
  decompose: ({ input, other }) => multiply(input, other),
});

export const mm = defineOp({
  name: "mm",
  doc: "The product of two matrices.",
  params: { input: p.tensor, mat2: p.tensor },
  ...product,
  decompose: ({ input, mat2 }) => {
    check(input.ndim === 2 && mat2.ndim === 2, () => `${mismatch(input, mat2)}: both must be matrices`);
    return multiply(input, mat2);
  },
});

export const bmm = defineOp({
  name: "bmm",
  doc: "The products of two batches of matrices.",
  params: { input: p.tensor, mat2: p.tensor },
  ...product,
  decompose: ({ input, mat2 }) => {
    check(
      input.ndim === 3 && mat2.ndim === 3 && S.equal(input.sizes[0], mat2.sizes[0]),
      () => `${mismatch(input, mat2)}: both must be batches of as many matrices`,
    );
    return multiply(input, mat2);
  },
});

export const linear = defineOp({
  name: "nn.functional.linear",
  doc: "Multiplies by the transpose of `weight`, and adds `bias`.",
  params: { input: p.tensor, weight: p.tensor, bias: p.optional(p.tensor) },
  ...product,
  decompose: ({ input, weight, bias }) => {
    check(
      input.ndim > 0 &&
        (weight.ndim === 1 || weight.ndim === 2) &&
        S.equal(input.sizes[input.ndim - 1], weight.sizes[weight.ndim - 1]),
      () => `an input of shape ${S.show(input.sizes)} does not fit a weight of shape ${S.show(weight.sizes)}`,
    );
    const output = multiply(input, weight.transpose(0, -1));
    return bias ? output.add(bias.expand(output.sizes)) : output;
  },
});
