/** Products with sparse matrices, which arrive as their index and value tensors. `engine/torch/sparse` wraps them. */
import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import type { Requirement } from "../core/faults.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { SPMM_CHUNK } from "../ir/kernel.ts";
import {
  argsort,
  defineComposite,
  full,
  fullLike,
  gather,
  iota,
  pad,
  requiring,
  scatter,
  selecting,
  sizeValue,
  spmm,
  type Value,
  where,
} from "./prims/index.ts";
import { defineOp } from "./define.ts";
import { selectAt } from "./gathers.ts";
import * as p from "./parameters.ts";
import { segmentNumbers } from "./positions.ts";
import { scatterReduce } from "./scatters.ts";
import { countPreceding, precedesSide } from "./searching.ts";

type Combiner = "sum" | "min" | "max";

/** The positions as int32. One that is outside [0, size) raises the requirement's error. */
function within(positions: Value, size: Size, requirement: Requirement): Value {
  const isInside = positions.ge(0).and(positions.lt(sizeValue(size, "int64")));
  return requiring(positions.to("int32"), isInside, requirement, positions);
}

const pointersOf = (sortedRows: Value, count: Size): Value =>
  countPreceding(sortedRows, iota(S.add(count, 1)), precedesSide(false));

const startsAndEnds = (pointers: Value): Value[] => [0, 1].map((at) => pointers.slice(0, at, S.sub(pointers.numel, 1)));

/** The inputs are the row pointers, each entry's row, column and value, and the dense matrix. None is empty. */
const compressedProduct: (inputs: readonly Value[], attrs: { combiner: Combiner }) => Value = defineComposite<{
  combiner: Combiner;
}>({
  name: "sparse_mm",
  forward: ([pointers, rows, columns, values, dense], { combiner }) => {
    const [[starts, ends], entries] = [startsAndEnds(pointers), { columns, values, dense }];
    if (S.atMost(rows.numel, 4 * SPMM_CHUNK)) return spmm({ starts, ends, ...entries }, combiner);
    // Chunks that lie inside one row are done first, each as a row of its own, so that a long row is shared out.
    const chunks = S.floorDiv(rows.numel, SPMM_CHUNK);
    const [firstRows, lastRows] = [0, SPMM_CHUNK - 1].map((at) => rows.slice(0, at, chunks, SPMM_CHUNK));
    const from = iota(chunks).mul(SPMM_CHUNK);
    const to = where(firstRows.eq(lastRows), from.add(SPMM_CHUNK), from);
    const partials = spmm({ starts: from, ends: to, ...entries }, combiner);
    return spmm({ starts, ends, ...entries, partials }, combiner);
  },
  vjp: ({ inputs: [, rows, columns, values, dense], attrs: { combiner }, output, grad }) => {
    if (combiner !== "sum") return [null, null, null, ...extremeGradients(rows, columns, values, dense, output, grad)];
    const order = argsort(columns, 0);
    const turned = [columns, rows, values].map((entries) => selectAt(entries, 0, order));
    const gradDense = compressedProduct([pointersOf(turned[0], dense.sizes[0]), ...turned, grad], { combiner });
    const gradValues = selectAt(grad, 0, rows)
      .mul(selectAt(dense, 0, columns))
      .sum([1]);
    return [null, null, null, gradValues, gradDense];
  },
});

/** As in PyTorch, the first entry that gives an element of the output gets all of its gradient. */
function extremeGradients(
  rows: Value,
  columns: Value,
  values: Value,
  dense: Value,
  output: Value,
  grad: Value,
): Value[] {
  const none = sizeValue(rows.numel, "int32");
  const terms = values.unsqueeze(1).mul(selectAt(dense, 0, columns));
  const candidates = where(terms.eq(selectAt(output, 0, rows)).or(terms.isnan()), iota(rows.numel).unsqueeze(1), none);
  const first = scatter(none.expand(output.sizes), selecting(rows, 0, 2), candidates, "min");
  const [won, winners] = [first.lt(none), first.minimum(none.sub(1))];
  const [column, value] = [columns, values].map((entries) => gather(entries, [winners], output.sizes));
  const picked = gather(dense, [column, 1], output.sizes);
  return [
    scatter(fullLike(values, 0), [winners], where(won, grad.mul(picked), 0), "sum"),
    scatter(fullLike(dense, 0), [column, 1], where(won, grad.mul(value), 0), "sum"),
  ];
}

const reduction = p.choice("sum", "mean", "amax", "amin");
const internal = { only: "internal" } as const;

function checkDense(dense: Value): void {
  check(dense.ndim === 2, () => `the dense operand must be a matrix, but has shape ${S.show(dense.sizes)}`);
}

defineOp({
  name: "sparse_csr_mm",
  doc: "The product of a CSR matrix, whose int32 indices have been checked, and a dense one.",
  params: { pointers: p.index, rows: p.index, columns: p.index, values: p.tensor, dense: p.tensor, reduce: reduction },
  ...internal,
  promotion: "same",
  autocast: "low",
  decompose: ({ pointers, rows, columns, values, dense, reduce }) => {
    checkDense(dense);
    check(isFloat(dense.dtype), () => `expected floating point tensors, but got ${dense.dtype}`);
    const [starts, ends] = startsAndEnds(pointers);
    if (values.isEmpty || dense.isEmpty) {
      return where(full([starts.numel, dense.sizes[1]], 0, "bool"), values.sum().add(dense.sum()), 0);
    }
    const weights = reduce === "mean" ? values.div(selectAt(ends.sub(starts), 0, rows)) : values;
    const combiner = reduce === "amax" ? "max" : reduce === "amin" ? "min" : "sum";
    return compressedProduct([pointers, rows, columns, weights, dense], { combiner });
  },
});

defineOp({
  name: "sparse_coo_mm",
  doc: "Reduces `values[k] · dense[columns[k]]` into row `rows[k]` of `count`, with no buffer for the terms.",
  params: {
    rows: p.index,
    columns: p.index,
    values: p.optional(p.tensor),
    dense: p.tensor,
    count: p.size,
    reduce: reduction,
  },
  ...internal,
  promotion: "same",
  decompose: ({ rows, columns, values, dense, count, reduce }) => {
    checkDense(dense);
    const picked = selectAt(dense, 0, columns);
    const [zeros, addressing] = [full([count, dense.sizes[1]], 0, dense.dtype), selecting(rows, 0, 2)];
    const terms = values ? values.unsqueeze(1).mul(picked) : picked;
    return scatterReduce(zeros, addressing, terms, reduce, reduce === "sum");
  },
});

defineOp({
  name: "sparse_positions",
  doc: "Checks that positions lie in [0, size), and gives them as int32.",
  params: { positions: p.index, size: p.size, requirement: p.choice("sparseRow", "sparseColumn", "edge") },
  ...internal,
  decompose: ({ positions, size, requirement }) => within(positions, size, requirement),
});

defineOp({
  name: "sparse_expand_rows",
  doc: "Checks the row pointers of `count` entries, and gives them as int32 with each entry's row.",
  params: { pointers: p.index, count: p.size },
  ...internal,
  returns: ["pointers", "rows"],
  decompose: ({ pointers, count }) => {
    const [here, total] = [iota(pointers.numel), sizeValue(count, "int64")];
    const [isFirst, isLast] = [here.eq(0), here.eq(sizeValue(S.sub(pointers.numel, 1), "int32"))];
    const rises = where(isFirst, pointers.eq(0), pointers.ge(pad(pointers, 0, 1, -1).maximum(0)));
    const holds = rises.and(where(isLast, pointers.eq(total), pointers.le(total)));
    const checked = requiring(pointers.to("int32"), holds, "rowPointers", here);
    return [checked, segmentNumbers(checked.slice(0, 0, S.sub(pointers.numel, 1)), count)];
  },
});

defineOp({
  name: "sparse_compress_rows",
  doc: "The row pointers of entries that are sorted by row.",
  params: { rows: p.index, count: p.size },
  ...internal,
  decompose: ({ rows, count }) => pointersOf(rows.to("int32"), count),
});
