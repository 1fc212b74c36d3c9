/** Scans and sorts, which run as templates. */
import { check } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import type { Combiner } from "../../ir/loop.ts";
import { batchIntoFirstAxis } from "./batching.ts";
import { wordType } from "./indexed.ts";
import { definePrimitive } from "./primitive.ts";
import { bind, type Value } from "./value.ts";

const scanPrimitive = definePrimitive<{ combiner: Combiner }>({
  name: "scan",
  batch: batchIntoFirstAxis,
  reads: "memory",
  infer: ([x]) => [x],
  vjp: ({ attrs: { combiner }, grad }) => {
    check(combiner === "sum", () => `a running ${combiner} has no derivative of its own`);
    return [scan(grad.flip([1]), 1, "sum").flip([1])];
  },
  lower: (lowering, { inputs: [input], attrs: { combiner }, outputs: [output] }) =>
    lowering.template({ kind: "scan", combiner, input: lowering.operand(input), output: lowering.operand(output) }),
});

/** An inclusive scan along `dim`. Only the sum has a derivative: wrap the others in a composite. */
export function scan(x: Value, dim: number, combiner: Combiner): Value {
  if (x.ndim === 0 || x.isEmpty) return x;
  const folded = [S.product(x.sizes.slice(0, dim)), x.sizes[dim], S.product(x.sizes.slice(dim + 1))];
  return bind(scanPrimitive, [x.to(wordType(x.dtype)).reshape(folded)], { combiner })
    .reshape(x.sizes)
    .to(x.dtype);
}

const argsortPrimitive = definePrimitive<{ descending: boolean }>({
  name: "argsort",
  batch: batchIntoFirstAxis,
  reads: "memory",
  infer: ([x]) => [{ dtype: "int64", sizes: x.sizes }],
  lower: (lowering, { inputs: [input], attrs: { descending }, outputs: [output] }) =>
    lowering.template({ kind: "sort", descending, input: lowering.operand(input), output: lowering.operand(output) }),
});

/** The int64 positions that sort `x` along `dim`, stably, with NaN as the largest value. */
export function argsort(x: Value, dim: number, descending = false): Value {
  if (x.ndim === 0 || x.isEmpty) return x.ne(x).and(0).to("int64");
  const moved = x.to(wordType(x.dtype)).movedim(dim, -1);
  const rows = moved.reshape([S.product(moved.sizes.slice(0, -1)), x.sizes[dim]]);
  return bind(argsortPrimitive, [rows], { descending }).reshape(moved.sizes).movedim(-1, dim);
}
