/** `view(dtype)`. A storage has one dtype here, so the bits are copied. */
import { type DType, ELEMENT_BYTES, isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { iota, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

/** Of an integer that is narrower than its dtype, only the low bits count. */
function bitsOf(x: Value): Value {
  if (!isFloat(x.dtype)) return x.dtype === "int64" ? x : x.to("int32");
  const bits = (x.dtype === "float64" ? x : x.to("float32")).reinterpret();
  if (x.dtype !== "float16") return x.dtype === "bfloat16" ? bits.shr(16) : bits;
  const magnitude = bits.and(0x7fffffff);
  const subnormal = x
    .to("float32")
    .abs()
    .mul(2 ** 24)
    .to("int32");
  const special = magnitude.shr(13).and(0x3ff).or(0x7c00);
  const finite = where(magnitude.lt(113 << 23), subnormal, magnitude.shr(13).sub(112 << 10));
  return where(magnitude.ge(255 << 23), special, finite).or(bits.shr(16).and(0x8000));
}

function fromBits(bits: Value, dtype: DType): Value {
  if (!isFloat(dtype)) return (dtype === "bool" ? bits.and(255) : bits).to(dtype);
  const word = dtype === "float64" ? bits : bits.to("int32");
  if (dtype !== "float16") return (dtype === "bfloat16" ? word.shl(16) : word).reinterpret().to(dtype);
  const magnitude = word.and(0x7fff);
  const subnormal = magnitude
    .to("float32")
    .mul(2 ** -24)
    .reinterpret();
  const normal = magnitude.shl(13).add(where(magnitude.ge(0x7c00), magnitude.mul(0).add(224 << 23), 112 << 23));
  return where(magnitude.lt(0x400), subnormal, normal).or(word.and(0x8000).shl(16)).reinterpret().to(dtype);
}

defineOp({
  name: "view",
  doc: "The same bytes as another dtype, whose width decides the last size. It is a copy, which cannot be written to.",
  params: { input: p.tensor, dtype: p.dtype },
  only: "method",
  readOnly:
    "view(dtype) gave a copy, so a write to it would not reach the original: clone() it, and view the result back",
  decompose({ input, dtype }) {
    const [from, to] = [input.dtype, dtype].map((each) => 8 * ELEMENT_BYTES[each]);
    const bits = bitsOf(input.detach());
    if (from === to) return fromBits(bits, dtype);
    check(input.ndim > 0, "a tensor with no dimensions can only be viewed as a dtype of its own width");
    const [leading, last] = [input.sizes.slice(0, -1), input.size(-1)];
    const wide = Math.max(from, to) === 64 ? "int64" : "int32";
    const shifts = iota(Math.max(from / to, to / from), wide).mul(Math.min(from, to));
    if (from > to)
      return fromBits(
        bits
          .unsqueeze(-1)
          .shr(shifts)
          .reshape([...leading, (last * from) / to]),
        dtype,
      );
    check(
      (last * from) % to === 0,
      `the last size must be divisible by ${to / from} to view ${input.dtype} as ${dtype}`,
    );
    const parts = bits
      .to(wide)
      .and(2 ** from - 1)
      .reshape([...leading, (last * from) / to, to / from]);
    return fromBits(parts.shl(shifts).sum([input.ndim]), dtype);
  },
});
