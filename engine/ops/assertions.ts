/** Checks of values that need no read: the CPU throws at once, and a GPU at the next read. */
import { check } from "../core/errors.ts";
import { numberOfMessage } from "../core/faults.ts";
import * as S from "../core/size.ts";
import { constant, requiring, type Value } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

function asserting(holds: Value, message: number): Value {
  const all = holds.isEmpty ? constant(1, "bool") : holds.to("bool").amin();
  return requiring(all, all, "described", constant(message, "int32"));
}

defineOp({
  name: "_assert_all",
  doc: "Raises the message with this number unless every element is true.",
  params: { input: p.tensor, message: p.int },
  only: "internal",
  decompose: ({ input, message }) => asserting(input, message),
});

defineOp({
  name: "_assert_async",
  doc: "Raises an error if the one element is zero, with no wait for the device.",
  params: { input: p.tensor, assert_msg: p.withDefault(p.literal<string>("string"), "an assertion failed") },
  only: "function",
  decompose({ input, assert_msg }) {
    check(S.equal(input.numel, 1), () => `expected one element, but the shape is ${S.show(input.sizes)}`);
    return asserting(input, numberOfMessage(assert_msg));
  },
});
