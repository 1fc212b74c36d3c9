import { broadcastSizes } from "../../core/layout.ts";
import { batchPointwise } from "./batching.ts";
import { readBroadcast } from "./elementwise.ts";
import { definePrimitive } from "./primitive.ts";
import { bind, type Value } from "./value.ts";

const boundedPrimitive = definePrimitive({
  name: "bounded",
  batch: batchPointwise,
  infer: ([x, limit]) => [{ dtype: "int32", sizes: broadcastSizes(x.sizes, limit.sizes) }],
  element: (body, { inputs, outputs: [output] }, at) => {
    const [x, limit] = inputs.map((input) => readBroadcast(body, input, output, at));
    return body.emit({ op: "bound", type: "i32", x, limit, mask: at.mask });
  },
});

/** The integers `x` as int32. One outside [0, limit) is an IndexError. */
export const bounded = (x: Value, limit: Value): Value => bind(boundedPrimitive, [x, limit.to("int32")], undefined);
