import { StateError } from "../core/errors.ts";
import { bind, definePrimitive } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

/** Its first input. The others are the arguments that the function's backward pass was not recorded for. */
const unrecordedBackward = definePrimitive<{ name: string }>({
  name: "unrecorded_backward",
  infer: ([result]) => [result],
  decompose: ([result]) => [result],
  vjp: ({ attrs: { name }, grad, needs }) => {
    if (!needs.includes(true, 1)) return needs.map((_, input) => (input === 0 ? grad : null));
    throw new StateError(
      `the graph lacks the backward pass of ${name} for an argument that did not require grad at the export: ` +
        "export with examples that do, or call the graph under no_grad",
    );
  },
});

defineOp({
  name: "_unrecorded_backward",
  doc: "Gives its first tensor, which a function made from the others. It refuses them a gradient.",
  only: "internal",
  params: { tensors: p.tensors, name: p.literal<string>("string") },
  decompose: ({ tensors, name }) => bind(unrecordedBackward, tensors, { name }),
});
