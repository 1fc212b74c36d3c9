/** What a kernel's body may use. Launching on tensors is in `engine/torch/lang/index.ts`. */
export { Block, type BlockLike, Pointer, Variable } from "./block.ts";
export * from "./control.ts";
export { type BodyArguments, type Signature, constexpr, pointer } from "./definition.ts";
export { abs, arange, atan2, broadcast_to, cdiv, ceil, cos, dot, erf, exp, expand_dims, expm1, floor } from "./math.ts";
export { full, log, log1p, max, maximum, min, minimum, next_power_of_2, philox, prod, rand, round } from "./math.ts";
export {
  type ReduceOptions,
  rsqrt,
  sigmoid,
  signbit,
  sin,
  sqrt,
  sum,
  tanh,
  trans,
  trunc,
  where,
  zeros,
} from "./math.ts";
export * from "./memory.ts";

export const bool = "bool";
export const uint8 = "uint8";
export const int8 = "int8";
export const int16 = "int16";
export const int32 = "int32";
export const int64 = "int64";
export const float16 = "float16";
export const bfloat16 = "bfloat16";
export const float32 = "float32";
export const float64 = "float64";
