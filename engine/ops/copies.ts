/** Conversions, copies and fills. Moving between devices is the tensor layer's work. */
import type { DType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { bind, constant, replacePrimitive } from "./prims/index.ts";
import { mutate } from "./context.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

const conversion = { only: "method", aliasing: "self", keepsOrder: true } as const;

defineOp({
  name: "type",
  doc: "Converts to a dtype; returns the tensor itself if it has that dtype.",
  params: { input: p.tensor, dtype: p.dtype },
  ...conversion,
  decompose: ({ input, dtype }) => input.to(dtype),
});

const SHORTHANDS: Record<string, DType> = {
  bool: "bool",
  byte: "uint8",
  char: "int8",
  short: "int16",
  int: "int32",
  long: "int64",
  half: "float16",
  bfloat16: "bfloat16",
  float: "float32",
  double: "float64",
};
for (const [name, dtype] of Object.entries(SHORTHANDS)) {
  defineOp({
    name,
    doc: `Converts to ${dtype}.`,
    params: { input: p.tensor, memory_format: p.memoryFormat },
    ...conversion,
    decompose: ({ input }) => input.to(dtype),
  });
}

defineOp({
  name: "clone",
  doc: "Copies into new storage. Gradients flow back to the original.",
  params: { input: p.tensor, memory_format: p.memoryFormat },
  keepsOrder: true,
  decompose: ({ input }) => input,
});

defineOp({
  name: "contiguous",
  doc: "Returns the tensor itself if it is in row-major order, and otherwise a copy that is.",
  params: { input: p.tensor, memory_format: p.memoryFormat },
  only: "method",
  aliasing: "self",
  decompose: ({ input }) => input,
});

defineOp({
  name: "detach",
  doc: "Shares the storage, but not the history: no gradient flows back.",
  params: { input: p.tensor },
  aliasing: "view",
  decompose: ({ input }) => input.detach(),
});

defineOp({
  name: "copy_",
  doc: "Overwrites the elements with those of `src`, broadcast and converted.",
  params: { input: p.tensor, src: p.operand, non_blocking: p.flag(false) },
  only: "internal",
  decompose: ({ input, src }) => mutate(input, src.to(input.dtype).expand(input.sizes)),
});

defineOp({
  name: "fill",
  doc: "Gives every element one value.",
  params: { input: p.tensor, value: p.operand },
  inplace: true,
  keepsOrder: true,
  decompose: ({ input, value }) => {
    check(value.ndim === 0, () => `the value must be a number or a 0-dim tensor, but has shape ${S.show(value.sizes)}`);
    return bind(replacePrimitive, [input, value.to(input.dtype).expand(input.sizes)], undefined);
  },
});

defineOp({
  name: "zero_",
  doc: "Fills the tensor with zeros.",
  params: { input: p.tensor },
  decompose: ({ input }) => mutate(input, constant(0, input.dtype).expand(input.sizes)),
});
