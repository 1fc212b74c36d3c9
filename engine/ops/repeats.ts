/** Copies that repeat or reorder elements. */
import { check } from "../core/errors.ts";
import { wrapDims } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { cat, requiring, scan, sizeValue, type Value } from "./prims/index.ts";
import { checkSizes } from "./creation.ts";
import { defineOp } from "./define.ts";
import { selectAt } from "./gathers.ts";
import * as p from "./parameters.ts";
import { flat, ones, segmentNumbers } from "./positions.ts";
import { existingDim } from "./views.ts";

function repeat(input: Value, counts: readonly Size[]): Value {
  const sizes = [...ones(checkSizes(counts).length - input.ndim), ...input.sizes];
  return input
    .reshape(sizes.flatMap((size) => [1, size]))
    .expand(sizes.flatMap((size, axis) => [counts[axis], size]))
    .reshape(sizes.map((size, axis) => S.mul(counts[axis], size)));
}

defineOp({
  name: "repeat",
  doc: "Tiles the tensor a number of times along each dimension.",
  params: { input: p.tensor, repeats: p.sizes },
  only: "method",
  decompose: ({ input, repeats }) => {
    check(repeats.length >= input.ndim, () => `got ${repeats.length} counts for shape ${S.show(input.sizes)}`);
    return repeat(input, repeats);
  },
});

defineOp({
  name: "tile",
  doc: "Like `repeat`, but leading counts that are left out are 1.",
  params: { input: p.tensor, dims: p.sizes },
  decompose: ({ input, dims }) => repeat(input, [...ones(Math.max(input.ndim - dims.length, 0)), ...dims]),
});

const interleave = { name: "repeat_interleave", doc: "Repeats each element, or each slice along `dim`, in place." };
const interleaveOptions = { dim: p.optional(p.int), output_size: p.optional(p.size) };
const alongOrFlat = (input: Value, dim: number | null): [Value, number] =>
  dim === null ? [flat(input), 0] : [input, existingDim(input, dim)];

defineOp({
  ...interleave,
  params: { input: p.tensor, repeats: p.size, ...interleaveOptions },
  decompose: ({ input, repeats, dim, output_size }) => {
    const [x, axis] = alongOrFlat(input, dim);
    const length = S.mul(x.sizes[axis], checkSizes([repeats])[0]);
    check(S.equal(output_size ?? length, length), () => `output_size must be ${S.hint(length)}`);
    return x
      .unsqueeze(axis + 1)
      .expand(x.sizes.toSpliced(axis + 1, 0, repeats))
      .reshape(x.sizes.with(axis, length));
  },
});

/** One count for each of `length` positions. */
function countsFor(repeats: Value, length: Size): Value {
  check(
    repeats.ndim <= 1 && (S.equal(repeats.numel, 1) || S.equal(repeats.numel, length)),
    () => `repeats must hold 1 or ${S.hint(length)} counts, but has shape ${S.show(repeats.sizes)}`,
  );
  const counts = repeats.to("int64");
  return requiring(counts, counts.ge(0), "negativeRepeat", counts).expand([length]);
}

/** Each position, as often as its count says. */
function repeatedPositions(counts: Value, total: Size): Value {
  const [sum, limit] = [counts.sum(), sizeValue(checkSizes([total])[0], "int64")];
  const starts = scan(counts, 0, "sum").sub(counts).minimum(limit).maximum(0);
  return requiring(segmentNumbers(starts, total), sum.eq(limit), "outputSize", sum);
}

defineOp({
  ...interleave,
  params: { input: p.tensor, repeats: p.index, ...interleaveOptions },
  sizedBy: "output_size",
  measure: ({ input, repeats, dim, output_size }) => {
    const [x, axis] = alongOrFlat(input, dim);
    return output_size === null ? countsFor(repeats, x.sizes[axis]).sum() : null;
  },
  decompose: ({ input, repeats, dim, output_size }, [total]) => {
    const [x, axis] = alongOrFlat(input, dim);
    return selectAt(x, axis, repeatedPositions(countsFor(repeats, x.sizes[axis]), output_size ?? total));
  },
});

defineOp({
  ...interleave,
  params: { repeats: p.index, output_size: p.optional(p.size) },
  only: "function",
  sizedBy: "output_size",
  measure: ({ repeats, output_size }) => (output_size === null ? countsFor(repeats, repeats.numel).sum() : null),
  decompose: ({ repeats, output_size }, [total]) =>
    repeatedPositions(countsFor(repeats, repeats.numel), output_size ?? total).to(repeats.dtype),
});

/** Moves the elements `shift` places along `axis`; those that fall off the end come back at the start. */
export function rotate(x: Value, axis: number, shift: Size): Value {
  if (x.isEmpty) return x;
  const length = x.sizes[axis];
  const moved = S.atMost(0, shift) && S.less(shift, length) ? shift : S.mod(shift, length);
  if (S.equal(moved, 0)) return x;
  const kept = S.sub(length, moved);
  return cat([x.slice(axis, kept, moved), x.slice(axis, 0, kept)], axis);
}

defineOp({
  name: "roll",
  doc: "Shifts the elements along `dims`, or the flattened tensor, wrapping around.",
  params: { input: p.tensor, shifts: p.sizes, dims: p.optional(p.ints) },
  decompose: ({ input, shifts, dims }) => {
    check(
      shifts.length === (dims?.length || 1),
      () => `expected one shift for each dimension, but got shifts ${S.show(shifts)} and dims ${S.show(dims ?? [])}`,
    );
    if (!dims?.length) return rotate(flat(input), 0, shifts[0]).reshape(input.sizes);
    return dims.reduce((x, dim, position) => rotate(x, existingDim(x, dim), shifts[position]), input);
  },
});

defineOp({
  name: "flip",
  doc: "Reverses the order along `dims`.",
  params: { input: p.tensor, dims: p.ints },
  keepsOrder: true,
  decompose: ({ input, dims }) => input.flip(wrapDims(dims, input.ndim).filter((axis) => axis < input.ndim)),
});

for (const [name, axis, what] of [
  ["flipud", 0, "rows"],
  ["fliplr", 1, "columns"],
] as const) {
  defineOp({
    name,
    doc: `Reverses the order of the ${what}.`,
    params: { input: p.tensor },
    keepsOrder: true,
    decompose: ({ input }) => {
      check(input.ndim > axis, () => `needs rank ${axis + 1} or more, but got shape ${S.show(input.sizes)}`);
      return input.flip([axis]);
    },
  });
}

defineOp({
  name: "rot90",
  doc: "Turns by `k` quarter turns, from the first of `dims` toward the second.",
  params: { input: p.tensor, k: p.withDefault(p.int, 1), dims: p.withDefault(p.ints, [0, 1]) },
  decompose: ({ input, k, dims }) => {
    check(dims.length === 2 && input.ndim >= 2, () => `cannot turn shape ${S.show(input.sizes)} in ${S.show(dims)}`);
    const [first, second] = wrapDims(dims, input.ndim);
    const turned = input.flip([[], [second], [first, second], [first]][k & 3]);
    return k % 2 === 0 ? turned : turned.transpose(first, second);
  },
});
