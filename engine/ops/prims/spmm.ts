import { check } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import type { SpmmProblem } from "../../ir/kernel.ts";
import { definePrimitive } from "./primitive.ts";
import { bind, type Value } from "./value.ts";

export type SpmmOperands = Record<"starts" | "ends" | "columns" | "values" | "dense", Value> & { partials?: Value };

const spmmPrimitive = definePrimitive<Pick<SpmmProblem, "combiner">>({
  name: "spmm",
  reads: "memory",
  infer: ([starts, , , , dense]) => [{ dtype: dense.dtype, sizes: [starts.sizes[0], dense.sizes[1]] }],
  batch: ({ inputs, mapped, size, attrs, rebind }) => {
    check(!mapped.slice(0, 4).includes(true), "vmap can map the dense operand of sparse.mm, but not the sparse one");
    // The examples lie side by side, as one wider matrix.
    const width = inputs[4].sizes[2];
    const widened = (x: Value): Value => x.transpose(0, 1).reshape([x.sizes[1], S.mul(size, width)]);
    const [result] = rebind([...inputs.slice(0, 4), ...inputs.slice(4).map(widened)], attrs);
    return [result.reshape([result.sizes[0], size, width]).transpose(0, 1)];
  },
  lower: (lowering, { inputs, attrs: { combiner }, outputs }) => {
    const [starts, ends, columns, values, dense, partials] = inputs.map((input) => lowering.operand(input));
    const output = lowering.operand(outputs[0]);
    lowering.template({ kind: "spmm", combiner, starts, ends, columns, values, dense, partials, output });
  },
});

/** The kernel of `SpmmProblem`. It has no derivative: wrap it in a composite. No operand may be empty. */
export function spmm(operands: SpmmOperands, combiner: SpmmProblem["combiner"]): Value {
  const { starts, ends, columns, values, dense, partials } = operands;
  return bind(spmmPrimitive, [starts, ends, columns, values, dense, ...(partials ? [partials] : [])], { combiner });
}
