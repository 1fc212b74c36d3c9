import { type DType, isFloat, mathType, defaultFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { bind, constant, emptyPrimitive, iota, sizeValue, type Value } from "./prims/index.ts";
import { defineOp, weakConstant } from "./define.ts";
import * as p from "./parameters.ts";

export function checkSizes(sizes: readonly Size[]): readonly Size[] {
  check(
    sizes.every((size) => S.atMost(0, size)),
    () => `a size cannot be negative, but got ${S.show(sizes)}`,
  );
  return sizes;
}

const filled = (sizes: readonly Size[], value: Value, dtype: DType): Value => value.to(dtype).expand(checkSizes(sizes));

export const likeParams = { ...p.factory, memory_format: p.memoryFormat };

for (const [name, value, content] of [
  ["zeros", 0, "zeros"],
  ["ones", 1, "ones"],
  ["empty", null, "values that the caller will overwrite"],
] as const) {
  const make = (sizes: readonly Size[], dtype: DType): Value =>
    value === null
      ? bind(emptyPrimitive, [], { sizes: checkSizes(sizes), dtype })
      : filled(sizes, weakConstant(value), dtype);
  defineOp({
    name,
    doc: `Makes a tensor of ${content}.`,
    params: { size: p.sizes, ...p.factory },
    decompose: ({ size, dtype }) => make(size, dtype ?? defaultFloat()),
  });
  defineOp({
    name: `${name}_like`,
    doc: `Makes a tensor of ${content} with the shape, dtype and device of \`input\`.`,
    params: { input: p.tensor, ...likeParams },
    only: "function",
    keepsOrder: true,
    decompose: ({ input, dtype }) => make(input.sizes, dtype ?? input.dtype),
  });
  defineOp({
    name: `new_${name}`,
    doc: `Makes a tensor of ${content} with this tensor's dtype and device.`,
    params: { input: p.tensor, size: p.sizes, ...p.factory },
    only: "method",
    decompose: ({ input, size, dtype }) => make(size, dtype ?? input.dtype),
  });
}

defineOp({
  name: "full",
  doc: "Makes a tensor that holds one value everywhere.",
  params: { size: p.sizes, fill_value: p.scalar, ...p.factory },
  decompose: ({ size, fill_value, dtype }) =>
    filled(size, fill_value, dtype ?? (fill_value.dtype === "bool" ? "bool" : defaultFloat())),
});

defineOp({
  name: "full_like",
  doc: "Makes a tensor of one value with the shape, dtype and device of `input`.",
  params: { input: p.tensor, fill_value: p.scalar, ...likeParams },
  only: "function",
  keepsOrder: true,
  decompose: ({ input, fill_value, dtype }) => filled(input.sizes, fill_value, dtype ?? input.dtype),
});

defineOp({
  name: "new_full",
  doc: "Makes a tensor of one value with this tensor's dtype and device.",
  params: { input: p.tensor, size: p.sizes, fill_value: p.scalar, ...p.factory },
  only: "method",
  decompose: ({ input, size, fill_value, dtype }) => filled(size, fill_value, dtype ?? input.dtype),
});

function checkRange(span: Size, step: number): void {
  check(step !== 0, "step must not be zero");
  check(Number.isFinite(S.hint(span) + step), "the bounds and the step must be finite");
  check(step > 0 ? S.atMost(0, span) : S.atMost(span, 0), "the bounds are inconsistent with the sign of the step");
}

function wholeRange(start: Size, end: Size, step: number, dtype: DType | null): Value {
  check(
    (dtype && isFloat(dtype)) || [start, end, step].every((bound) => Number.isSafeInteger(S.hint(bound))),
    "the bounds and the step must be below 2^53: count from 0, and then multiply and add bigints",
  );
  checkRange(S.sub(end, start), step);
  const length = S.ceilDiv(S.mul(S.sub(end, start), Math.sign(step)), Math.abs(step));
  const math = dtype && isFloat(dtype) ? mathType(dtype) : "int64";
  return iota(length, math)
    .mul(step)
    .add(sizeValue(start, math))
    .to(dtype ?? "int64");
}

function fractionalRange(start: number, end: number, step: number, dtype: DType | null): Value {
  checkRange(end - start, step);
  // As in PyTorch, the fractions decide only the length of a range of integers.
  const isWhole = dtype !== null && !isFloat(dtype);
  const math = isWhole ? "int64" : mathType(dtype ?? defaultFloat());
  return iota(Math.ceil((end - start) / step), math)
    .mul(constant(step, math))
    .add(constant(start, math))
    .to(dtype ?? defaultFloat());
}

const arange = { name: "arange", doc: "Counts from `start` up to, but not including, `end`." };
defineOp({
  ...arange,
  params: { start: p.size, end: p.size, step: p.withDefault(p.int, 1), ...p.factory },
  decompose: ({ start, end, step, dtype }) => wholeRange(start, end, step, dtype),
});
defineOp({
  ...arange,
  params: { start: p.float, end: p.float, step: p.withDefault(p.float, 1), ...p.factory },
  decompose: ({ start, end, step, dtype }) => fractionalRange(start, end, step, dtype),
});
defineOp({
  ...arange,
  // As in Python, a bool is an integer.
  params: { start: p.bool, end: p.bool, step: p.flag(true), ...p.factory },
  decompose: ({ start, end, step, dtype }) => wholeRange(Number(start), Number(end), Number(step), dtype),
});
defineOp({
  ...arange,
  params: { end: p.size, ...p.factory },
  decompose: ({ end, dtype }) => wholeRange(0, end, 1, dtype),
});
defineOp({
  ...arange,
  params: { end: p.float, ...p.factory },
  decompose: ({ end, dtype }) => fractionalRange(0, end, 1, dtype),
});
