import { type Requirement, REQUIREMENTS } from "../core/faults.ts";
import { broadcastSizes } from "../core/layout.ts";
import { SCALAR_TYPES } from "../ir/loop.ts";
import { batchPointwise } from "./batching.ts";
import { readBroadcast } from "./elementwise.ts";
import { definePrimitive } from "./primitive.ts";
import { bind, type Value } from "./value.ts";

const requirePrimitive = definePrimitive<{ requirement: Requirement }>({
  name: "require",
  batch: batchPointwise,
  infer: ([x, holds]) => [{ dtype: x.dtype, sizes: broadcastSizes(x.sizes, holds.sizes) }],
  vjp: ({ grad }) => [grad, null],
  element: (body, { inputs, attrs, outputs: [output] }, at) => {
    const [x, holds] = inputs.map((input) => readBroadcast(body, input, output, at));
    const code = body.emit({
      op: "constant",
      type: "i32",
      value: Object.keys(REQUIREMENTS).indexOf(attrs.requirement),
    });
    const limit = body.emit({ op: "constant", type: "i32", value: 0 });
    let mask = body.emit({ op: "unary", type: "bool", fn: "not", x: holds });
    if (at.mask !== undefined) mask = body.emit({ op: "binary", type: "bool", fn: "and", x: mask, y: at.mask });
    const zero = body.emit({ op: "bound", type: "i32", x: code, limit, mask });
    // The result depends on the check, so that the check is not removed as unused.
    const condition = body.emit({ op: "binary", type: "bool", fn: "eq", x: zero, y: limit });
    const type = SCALAR_TYPES[output.dtype];
    return body.emit({ op: "select", type, condition, x, y: body.emit({ op: "constant", type, value: 0 }) });
  },
});

/** `x` itself. Computing an element where `holds` is false raises the requirement's error. */
export const requiring = (x: Value, holds: Value, requirement: Requirement): Value =>
  bind(requirePrimitive, [x, holds], { requirement });
