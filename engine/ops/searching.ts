/** Finding elements: in sorted sequences, and by masks. */
import { check } from "../core/errors.ts";
import { broadcastSizes } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { requiring, full, gather, iota, pad, sizeValue, type Value, where } from "./prims/index.ts";
import { checkSizes } from "./creation.ts";
import { defineOp } from "./define.ts";
import { gatherAlong, selectAt } from "./gathers.ts";
import { stack } from "./joins.ts";
import * as p from "./parameters.ts";
import { atLeast1d, countTrue, flat, runningCount, truePositions, unravel } from "./positions.ts";
import { checkSameType } from "./scatters.ts";
import { sorted } from "./sorting.ts";

type Precedes = (element: Value, value: Value) => Value;

/**
 * Binary search: for each value, how many elements of its row of `sequence` precede it. The rows are the leading
 * dimensions, which `values` shares.
 */
export function countPreceding(sequence: Value, values: Value, precedes: Precedes): Value {
  const length = sequence.sizes[sequence.ndim - 1];
  const rows = sequence.sizes.slice(0, -1).map((_, axis) => axis);
  let [start, end] = [full(values.sizes, 0, "int32"), sizeValue(length, "int32")];
  for (let reach = 1; S.atMost(reach, length); reach *= 2) {
    const middle = start.add(end.sub(start).shr(1));
    const isOpen = start.lt(end);
    const goesRight = precedes(gather(sequence, [...rows, where(isOpen, middle, 0)], values.sizes), values);
    [start, end] = [where(isOpen.and(goesRight), middle.add(1), start), where(goesRight, end, middle)];
  }
  return start;
}

/** Written so that NaN lands at the end. */
export const precedesSide =
  (right: boolean): Precedes =>
  (element, value) =>
    (right ? element.gt(value) : element.ge(value)).not();

defineOp({
  name: "searchsorted",
  doc: "Where each value would go in the last dimension of a sorted sequence.",
  params: {
    sorted_sequence: p.tensor,
    input: p.operand,
    out_int32: p.flag(false),
    right: p.flag(false),
    side: p.optional(p.choice("left", "right")),
    sorter: p.optional(p.index),
  },
  only: "function",
  promotion: "exact",
  decompose: ({ sorted_sequence: sequence, input, out_int32, right, side, sorter }) => {
    check(!right || side !== "left", 'side is "left", but right is true');
    check(
      sequence.ndim === 1 || (sequence.ndim > 1 && S.allEqual(sequence.sizes.slice(0, -1), input.sizes.slice(0, -1))),
      () => `the sequence ${S.show(sequence.sizes)} must be a vector, or share all but the last size with the values`,
    );
    check(!sorter || S.allEqual(sorter.sizes, sequence.sizes), "sorter must have the shape of the sequence");
    const ordered = sorter ? gatherAlong(sequence, sequence.ndim - 1, sorter) : sequence;
    return countPreceding(ordered, input, precedesSide(right || side === "right")).to(out_int32 ? "int32" : "int64");
  },
});

defineOp({
  name: "bucketize",
  doc: "The bucket of each value, among sorted boundaries.",
  params: { input: p.operand, boundaries: p.tensor, out_int32: p.flag(false), right: p.flag(false) },
  only: "function",
  promotion: "exact",
  decompose: ({ input, boundaries, out_int32, right }) => {
    check(boundaries.ndim === 1, () => `boundaries must be a vector, but has shape ${S.show(boundaries.sizes)}`);
    return countPreceding(boundaries, input, precedesSide(right)).to(out_int32 ? "int32" : "int64");
  },
});

/** Up to this many candidates, comparing with each is cheaper than sorting them. */
const FEW_CANDIDATES = 32;

function isAmong(elements: Value, candidates: Value): Value {
  if (candidates.isEmpty) return full(elements.sizes, 0, "bool");
  if (S.atMost(candidates.numel, FEW_CANDIDATES)) return elements.unsqueeze(-1).eq(candidates).amax([elements.ndim]);
  const ordered = sorted(candidates, 0);
  const place = countPreceding(ordered, elements, (element, value) => element.lt(value));
  return gather(ordered, [place.minimum(sizeValue(S.sub(ordered.numel, 1), "int32"))], elements.sizes).eq(elements);
}

defineOp({
  name: "isin",
  doc: "Whether each element is among `test_elements`.",
  params: { elements: p.operand, test_elements: p.operand, assume_unique: p.flag(false), invert: p.flag(false) },
  only: "function",
  promotion: "exact",
  decompose: ({ elements, test_elements, invert }) => {
    const found = isAmong(elements, flat(test_elements));
    return invert ? found.not() : found;
  },
});

const coordinatesOf = (x: Value, count: Size): Value[] =>
  unravel(truePositions(x, count), x.sizes).map((coordinate) => coordinate.to("int64"));

const coordinateRows = (x: Value, count: Size): Value =>
  x.ndim === 0 ? full([count, 0], 0, "int64") : stack(coordinatesOf(x, count), 1);

defineOp({
  name: "nonzero",
  doc: "The coordinates of the elements that are not zero: as rows, or as one tensor for each dimension.",
  params: { input: p.tensor, as_tuple: p.flag(false) },
  returns: "Tensor & Tensor[]",
  measure: ({ input }) => countTrue(input),
  decompose: ({ input, as_tuple }, [count]) =>
    as_tuple ? coordinatesOf(atLeast1d(input), count) : coordinateRows(input, count),
});

defineOp({
  name: "argwhere",
  doc: "The coordinates of the elements that are not zero, as rows.",
  params: { input: p.tensor },
  measure: ({ input }) => countTrue(input),
  decompose: ({ input }, [count]) => coordinateRows(input, count),
});

defineOp({
  name: "where",
  doc: "The coordinates of the true elements, as one tensor for each dimension.",
  params: { condition: p.tensor },
  only: "function",
  returns: "Tensor[]",
  measure: ({ condition }) => countTrue(condition),
  decompose: ({ condition }, [count]) => coordinatesOf(atLeast1d(condition), count),
});

defineOp({
  name: "nonzero_static",
  doc: "Like `nonzero`, but cut or filled to `size` rows, so that it needs no read.",
  params: { input: p.tensor, size: p.size, fill_value: p.withDefault(p.int, -1) },
  decompose: ({ input, size, fill_value }) =>
    where(
      iota(checkSizes([size])[0])
        .lt(countTrue(input))
        .unsqueeze(1),
      coordinateRows(input, size),
      fill_value,
    ),
});

function maskShape(input: Value, mask: Value): readonly Size[] {
  check(mask.dtype === "bool", () => `mask must be a bool tensor, but is ${mask.dtype}`);
  return broadcastSizes(input.sizes, mask.sizes);
}

defineOp({
  name: "masked_select",
  doc: "The elements where `mask` is true, as a vector.",
  params: { input: p.tensor, mask: p.rawTensor },
  measure: ({ input, mask }) => countTrue(mask.expand(maskShape(input, mask))),
  decompose: ({ input, mask }, [count]) => {
    const sizes = maskShape(input, mask);
    return selectAt(flat(input.expand(sizes)), 0, truePositions(mask.expand(sizes), count));
  },
});

defineOp({
  name: "masked_scatter",
  doc: "Writes the elements of `source`, in order, where `mask` is true.",
  params: { input: p.tensor, mask: p.rawTensor, source: p.tensor },
  inplace: true,
  decompose: ({ input, mask, source }) => {
    checkSameType(input, source, "source");
    const sizes = maskShape(input, mask);
    const [count, available] = [runningCount(flat(mask.expand(sizes))), sizeValue(source.numel, "int32")];
    const position = requiring(count, count.le(available), "shortSource", available);
    return where(mask, selectAt(pad(flat(source), 0, 1, 0), 0, position).reshape(sizes), input);
  },
});
