/** Primitives that make a tensor from nothing. */
import type { DType } from "../../core/dtype.ts";
import { denseLayout } from "../../core/layout.ts";
import type { Size } from "../../core/size.ts";
import { SCALAR_TYPES } from "../../ir/loop.ts";
import { invariant } from "../../core/errors.ts";
import { definePrimitive } from "./primitive.ts";
import { bind, constant, type Value } from "./value.ts";

definePrimitive<{ index: number }>({
  name: "input",
  infer: () => invariant(false, "inputs are made by graphInput") as never,
});

export const constantPrimitive = definePrimitive<{ value: number; dtype: DType; weak?: boolean }>({
  name: "constant",
  cost: 0,
  infer: (_, { dtype }) => [{ dtype, sizes: [] }],
  element: (body, { attrs: { value, dtype } }) => {
    const type = SCALAR_TYPES[dtype];
    const ref = body.emit({ op: "constant", type, value });
    const wraps = (dtype === "uint8" && value < 0) || (dtype !== "int32" && type === "i32" && Math.abs(value) > 127);
    return wraps ? body.emit({ op: "narrow", type, dtype, x: ref }) : ref;
  },
});

/** A number that arrives with each call, so that a new value needs no new kernel. */
export const scalarPrimitive = definePrimitive<{ slot: number; dtype: DType; weak?: boolean }>({
  name: "scalar",
  cost: 0,
  infer: (_, { dtype }) => [{ dtype, sizes: [] }],
  element: (body, { attrs: { slot, dtype } }) => {
    const type = SCALAR_TYPES[dtype];
    const ref = body.emit({ op: "scalar", type, slot });
    return type === "i32" && dtype !== "int32" ? body.emit({ op: "narrow", type, dtype, x: ref }) : ref;
  },
});

export const sizePrimitive = definePrimitive<{ size: Size }>({
  name: "size",
  cost: 0,
  infer: () => [{ dtype: "int32", sizes: [] }],
  element: (body, { attrs }) => body.toRef(body.affine(attrs.size)),
});

/** Elements that nobody may rely on. A loop that reads them sees zeros, but memory is not filled for them. */
export const emptyPrimitive = definePrimitive<{ sizes: readonly Size[]; dtype: DType }>({
  name: "empty",
  cost: 0,
  infer: (_, type) => [type],
  element: (body, { attrs: { dtype } }) => body.emit({ op: "constant", type: SCALAR_TYPES[dtype], value: 0 }),
});

const iotaPrimitive = definePrimitive<{ length: Size }>({
  name: "iota",
  cost: 0,
  infer: (_, { length }) => [{ dtype: "int32", sizes: [length] }],
  element: (body, _, at) => body.toRef(at.coordinates[0]),
});

/** 32 random bits for each element, from the two halves of a seed and an offset. */
export const randomPrimitive = definePrimitive<{ sizes: readonly Size[] }>({
  name: "random",
  cost: 12,
  infer: (_, { sizes }) => [{ dtype: "int32", sizes }],
  element: (body, { inputs, attrs }, at) => {
    const [seedLow, seedHigh, offset] = inputs.map((input) => body.read(input, { coordinates: [] }));
    const { strides } = denseLayout(attrs.sizes);
    const index = body.affine(0, ...at.coordinates.map((coordinate, axis) => [strides[axis], coordinate] as const));
    return body.emit({ op: "random", type: "i32", seedLow, seedHigh, offset, index });
  },
});

export const full = (sizes: readonly Size[], value: number, dtype: DType): Value =>
  constant(value, dtype).expand(sizes);
export const fullLike = (like: Value, value: number): Value => full(like.sizes, value, like.dtype);

/** 0, 1, … `length - 1`. Index arithmetic is cheapest in int32. */
export const iota = (length: Size, dtype: DType = "int32"): Value => bind(iotaPrimitive, [], { length }).to(dtype);

/** The positions along one axis of `sizes`, in a shape that broadcasts to it. */
export const positions = (sizes: readonly Size[], dim: number, dtype: DType = "int32"): Value =>
  iota(sizes[dim], dtype).reshape(sizes.map((size, axis) => (axis === dim ? size : 1)));

/** Uniform float32 values in [0, 1). `state` is what `drawRandomState` gave. */
export function uniform(sizes: readonly Size[], state: readonly Value[]): Value {
  const bits = bind(randomPrimitive, state, { sizes });
  return bits
    .shr(8)
    .and(0xffffff)
    .to("float32")
    .mul(2 ** -24);
}
