/** Products of vectors, matrices and tensors, beyond those of `matmul.ts`. */
import { check } from "../core/errors.ts";
import { broadcastSizes, range, wrapDim, wrapDims } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { dot, fullLike, type Value, where } from "./prims/index.ts";
import { scaled } from "./arithmetic.ts";
import { defineOp } from "./define.ts";
import { bmm, mm, multiply, product } from "./matmul.ts";
import * as p from "./parameters.ts";
import { ones } from "./positions.ts";
import { rotate } from "./repeats.ts";

const shapes = (...values: Value[]): string => values.map((x) => S.show(x.sizes)).join(" and ");

// Raw, because PyTorch truncates these factors for integer tensors, where promotion would refuse them.
const factor = p.knowing(p.withDefault({ ...p.operand, raw: true }, 1), [0, 1]);
const factors = { beta: factor, alpha: factor };

/** `beta · input + alpha · result`. A `beta` of 0 ignores `input`, even where that is NaN. */
function addScaled({ input, beta, alpha }: Record<"input" | "beta" | "alpha", Value>, result: Value): Value {
  check(beta.ndim === 0 && alpha.ndim === 0, "alpha and beta must be numbers");
  const addend = input.expand(result.sizes);
  const kept = beta.known === 0 ? where(fullLike(addend, 0), addend, 0) : scaled(addend, beta.to(input.dtype));
  return scaled(result, alpha.to(result.dtype)).add(kept);
}

const accumulating = { ...product, inplace: true } as const;

defineOp({
  name: "addmm",
  doc: "`beta` times `input`, plus `alpha` times the product of two matrices.",
  params: { input: p.tensor, mat1: p.tensor, mat2: p.tensor, ...factors },
  ...accumulating,
  decompose: (args) => addScaled(args, mm({ input: args.mat1, mat2: args.mat2 })),
});

const batches = { input: p.tensor, batch1: p.tensor, batch2: p.tensor, ...factors };

defineOp({
  name: "baddbmm",
  doc: "`beta` times `input`, plus `alpha` times the products of two batches of matrices.",
  params: batches,
  ...accumulating,
  decompose: (args) => addScaled(args, bmm({ input: args.batch1, mat2: args.batch2 })),
});

defineOp({
  name: "addbmm",
  doc: "`beta` times `input`, plus `alpha` times the sum of the products of two batches of matrices.",
  params: batches,
  ...accumulating,
  decompose: ({ batch1, batch2, ...rest }) => {
    check(batch1.ndim === 3 && batch2.ndim === 3, () => `expected batches of matrices, not ${shapes(batch1, batch2)}`);
    return addScaled(rest, dot(batch1.transpose(0, 1), batch2, { batch: 0, depth: 2 }));
  },
});

function matrixTimesVector(matrix: Value, vector: Value): Value {
  check(matrix.ndim === 2 && vector.ndim === 1, () => `expected a matrix and a vector, not ${shapes(matrix, vector)}`);
  return multiply(matrix, vector);
}

defineOp({
  name: "mv",
  doc: "The product of a matrix and a vector.",
  params: { input: p.tensor, vec: p.tensor },
  ...product,
  autocast: { gpu: "low" },
  decompose: ({ input, vec }) => matrixTimesVector(input, vec),
});

defineOp({
  name: "addmv",
  doc: "`beta` times `input`, plus `alpha` times the product of a matrix and a vector.",
  params: { input: p.tensor, mat: p.tensor, vec: p.tensor, ...factors },
  ...accumulating,
  decompose: (args) => addScaled(args, matrixTimesVector(args.mat, args.vec)),
});

function vectors(a: Value, b: Value): [Value, Value] {
  check(a.ndim === 1 && b.ndim === 1, () => `expected two vectors, but got shapes ${shapes(a, b)}`);
  return [a, b];
}

const outer = (a: Value, b: Value): Value => a.unsqueeze(1).mul(b);

defineOp({
  name: "outer",
  aliases: ["ger"],
  doc: "The matrix of the products of each element of one vector with each of another.",
  params: { input: p.tensor, vec2: p.tensor },
  promotion: "common",
  decompose: ({ input, vec2 }) => outer(...vectors(input, vec2)),
});

defineOp({
  name: "addr",
  doc: "`beta` times `input`, plus `alpha` times the outer product of two vectors.",
  params: { input: p.tensor, vec1: p.tensor, vec2: p.tensor, ...factors },
  promotion: "common",
  inplace: true,
  decompose: (args) => addScaled(args, outer(...vectors(args.vec1, args.vec2))),
});

defineOp({
  name: "dot",
  doc: "The dot product of two vectors.",
  params: { input: p.tensor, tensor: p.tensor },
  promotion: "same",
  autocast: "widest",
  decompose: ({ input, tensor }) => sumOfProducts(input, tensor),
});

defineOp({
  name: "vdot",
  doc: "The dot product of two vectors.",
  params: { input: p.tensor, other: p.tensor },
  promotion: "same",
  autocast: "widest",
  decompose: ({ input, other }) => sumOfProducts(input, other),
});

function sumOfProducts(a: Value, b: Value): Value {
  check(S.allEqual(vectors(a, b)[0].sizes, b.sizes), () => `vectors of shapes ${shapes(a, b)} differ in length`);
  check(a.dtype !== "bool", "is not defined for bool tensors");
  return a.mul(b).sum();
}

const lastDim = p.withDefault(p.int, -1);

defineOp({
  name: "linalg.vecdot",
  doc: "The dot products of two batches of vectors that lie along `dim`.",
  params: { x: p.tensor, y: p.tensor, dim: lastDim },
  ...product,
  decompose: ({ x, y, dim }) => {
    const products = x.mul(y);
    return products.sum([wrapDim(dim, products.ndim)]);
  },
});

function contract(a: Value, b: Value, dimsA: readonly number[], dimsB: readonly number[]): Value {
  check(dimsA.length === dimsB.length, () => `dimensions ${S.show(dimsA)} and ${S.show(dimsB)} do not pair up`);
  const [left, right] = [wrapDims(dimsA, a.ndim), wrapDims(dimsB, b.ndim)];
  check(left.length <= Math.min(a.ndim, b.ndim), "a 0-dim tensor has no dimension to contract");
  const depth = broadcastSizes(
    left.map((dim) => a.sizes[dim]),
    right.map((dim) => b.sizes[dim]),
  );
  const [rows, columns] = [range(a.ndim), range(b.ndim)].map((dims, side) =>
    dims.filter((dim) => !(side === 0 ? left : right).includes(dim)),
  );
  return dot(
    a.permute([...rows, ...left]).expand([...rows.map((dim) => a.sizes[dim]), ...depth]),
    b.permute([...right, ...columns]).expand([...depth, ...columns.map((dim) => b.sizes[dim])]),
    { batch: 0, depth: depth.length },
  );
}

defineOp({
  name: "tensordot",
  doc: "Contracts the last `dims` dimensions of `a` with the first of `b`, or two lists of dimensions.",
  params: {
    a: p.tensor,
    b: p.tensor,
    dims: p.withDefault(p.literal<number | (number | number[])[]>("number | readonly (readonly number[])[]"), 2),
  },
  only: "function",
  ...product,
  autocast: { cpu: "low", gpu: "widest" },
  decompose: ({ a, b, dims }) => {
    if (Array.isArray(dims)) {
      check(dims.length === 2 && dims.flat().every(Number.isInteger), "dims must be two lists of whole numbers");
      return contract(a, b, [dims[0]].flat(), [dims[1]].flat());
    }
    check(
      Number.isInteger(dims) && dims >= 0 && dims <= Math.min(a.ndim, b.ndim),
      () => `cannot contract ${dims} dimensions of shapes ${shapes(a, b)}`,
    );
    return contract(a, b, range(dims, a.ndim - dims), range(dims));
  },
});

defineOp({
  name: "inner",
  doc: "Contracts the last dimension of each tensor.",
  params: { input: p.tensor, other: p.tensor },
  ...product,
  decompose: ({ input, other }) =>
    input.ndim === 0 || other.ndim === 0 ? input.mul(other) : dot(input, other.movedim(-1, 0), { batch: 0, depth: 1 }),
});

defineOp({
  name: "kron",
  doc: "The Kronecker product: `other`, scaled by each element of `input` in turn.",
  params: { input: p.tensor, other: p.tensor },
  promotion: "common",
  decompose: ({ input, other }) => {
    const rank = Math.max(input.ndim, other.ndim);
    const [coarse, fine] = [input, other].map((x) => [...ones(rank - x.ndim), ...x.sizes]);
    return input
      .reshape(coarse.flatMap((size) => [size, 1]))
      .mul(other.reshape(fine.flatMap((size) => [1, size])))
      .reshape(coarse.map((size, axis) => S.mul(size, fine[axis])));
  },
});

defineOp({
  name: "nn.functional.bilinear",
  aliases: ["bilinear"],
  doc: "`input1ᵀ · weight · input2 + bias`, for each output feature.",
  params: { input1: p.tensor, input2: p.tensor, weight: p.tensor, bias: p.optional(p.tensor) },
  only: "function",
  ...product,
  autocast: { cpu: "low", gpu: "widest" },
  decompose: ({ input1, input2, weight, bias }) => {
    const batch = input1.sizes.slice(0, -1);
    check(
      weight.ndim === 3 &&
        S.allEqual(input1.sizes, [...batch, weight.sizes[1]]) &&
        S.allEqual(input2.sizes, [...batch, weight.sizes[2]]),
      () => `inputs of shapes ${shapes(input1, input2)} do not fit a weight of shape ${shapes(weight)}`,
    );
    const half = dot(input1, weight.transpose(0, 1), { batch: 0, depth: 1 });
    const output = half.mul(input2.unsqueeze(-2)).sum([half.ndim - 1]);
    return bias ? output.add(bias.expand(output.sizes)) : output;
  },
});

function cross(a: Value, b: Value, dim: number): Value {
  const axis = wrapDim(dim, a.ndim);
  check(
    a.ndim > 0 && a.ndim === b.ndim && S.equal(a.sizes[axis], 3) && S.equal(b.sizes[axis], 3),
    () => `shapes ${shapes(a, b)} must have one rank, and size 3 in dimension ${axis}`,
  );
  const following = (x: Value, distance: number): Value => rotate(x, axis, 3 - distance);
  return following(a, 1)
    .mul(following(b, 2))
    .sub(following(a, 2).mul(following(b, 1)));
}

const crossProduct = { doc: "The cross products of 3-vectors that lie along `dim`.", promotion: "same" } as const;

defineOp({
  name: "cross",
  ...crossProduct,
  params: { input: p.tensor, other: p.tensor, dim: p.optional(p.int) },
  autocast: "widest",
  decompose: ({ input, other, dim }) => cross(input, other, dim ?? input.sizes.findIndex((size) => S.equal(size, 3))),
});

defineOp({
  name: "linalg.cross",
  ...crossProduct,
  params: { input: p.tensor, other: p.tensor, dim: lastDim },
  autocast: "widest",
  decompose: ({ input, other, dim }) => cross(input, other, dim),
});

/** Multiplies a chain in the order that takes the fewest multiplications. */
function multiplyChain(chain: readonly Value[]): Value {
  const edges = [chain[0].ndim === 1 ? 1 : chain[0].sizes[0], ...chain.map((x) => x.sizes[1] ?? 1)].map(S.hint);
  const best = chain.map(() => chain.map(() => ({ cost: 0, cut: 0 })));
  for (let span = 1; span < chain.length; span++) {
    for (let first = 0, last = span; last < chain.length; first++, last++) {
      const options = range(span, first).map((cut) => ({
        cut,
        cost: best[first][cut].cost + best[cut + 1][last].cost + edges[first] * edges[cut + 1] * edges[last + 1],
      }));
      best[first][last] = options.reduce((a, b) => (b.cost < a.cost ? b : a));
    }
  }
  const build = (first: number, last: number): Value =>
    first === last
      ? chain[first]
      : multiply(build(first, best[first][last].cut), build(best[first][last].cut + 1, last));
  return build(0, chain.length - 1);
}

defineOp({
  name: "linalg.multi_dot",
  doc: "The product of a chain of matrices, in the cheapest order. The ends may be vectors.",
  params: { tensors: p.tensors },
  ...product,
  decompose: ({ tensors }) => {
    check(tensors.length >= 2, () => `expected at least 2 tensors, but got ${tensors.length}`);
    tensors.forEach((x, position) => {
      const isEnd = position === 0 || position === tensors.length - 1;
      check(x.ndim === 2 || (isEnd && x.ndim === 1), () => `tensor ${position} is no matrix: ${shapes(x)}`);
    });
    return multiplyChain(tensors);
  },
});
