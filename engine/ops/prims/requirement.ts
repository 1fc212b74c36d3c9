import { type Requirement, limitOf } from "../../core/faults.ts";
import { broadcastSizes } from "../../core/layout.ts";
import { type Ref, SCALAR_TYPES } from "../../ir/loop.ts";
import { batchPointwise } from "./batching.ts";
import { readBroadcast } from "./elementwise.ts";
import { definePrimitive } from "./primitive.ts";
import { bind, constant, type Value } from "./value.ts";

const requirePrimitive = definePrimitive<{ requirement: Requirement }>({
  name: "require",
  batch: batchPointwise,
  infer: ([x, holds]) => [{ dtype: x.dtype, sizes: broadcastSizes(x.sizes, holds.sizes) }],
  vjp: ({ grad }) => [grad, null],
  element: (body, { inputs, attrs, outputs: [output] }, at) => {
    const [x, holds, culprit] = inputs.map((input) => readBroadcast(body, input, output, at));
    const integer = (value: number): Ref => body.emit({ op: "constant", type: "i32", value });
    const limit = integer(limitOf(attrs.requirement));
    let mask = body.emit({ op: "unary", type: "bool", fn: "not", x: holds });
    if (at.mask !== undefined) mask = body.emit({ op: "binary", type: "bool", fn: "and", x: mask, y: at.mask });
    const zero = body.emit({ op: "bound", type: "i32", x: culprit, limit, mask });
    // The result depends on the check, so that the check is not removed as unused.
    const condition = body.emit({ op: "binary", type: "bool", fn: "eq", x: zero, y: integer(0) });
    const type = SCALAR_TYPES[output.dtype];
    return body.emit({ op: "select", type, condition, x, y: body.emit({ op: "constant", type, value: 0 }) });
  },
});

/** `x` itself. Computing an element where `holds` is false raises the requirement's error, which names `culprit`. */
export const requiring = (x: Value, holds: Value, requirement: Requirement, culprit = constant(0, "int32")): Value =>
  bind(requirePrimitive, [x, holds, culprit.dtype === "int64" ? culprit : culprit.to("int32")], { requirement });
