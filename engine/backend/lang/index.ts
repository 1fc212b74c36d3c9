/** What a kernel's body may use. Launching on tensors is in `engine/torch/lang/index.ts`. */
export { Block, type BlockLike, Pointer, Variable } from "./block.ts";
export {
  break_if,
  device_assert,
  device_print,
  num_programs,
  program_id,
  range,
  variable,
  when,
  while_loop,
} from "./control.ts";
export { type BodyArguments, type Signature, constexpr, pointer } from "./definition.ts";
export { abs, arange, atan2, broadcast_to, cdiv, ceil, cos, erf, exp, expand_dims, expm1, floor } from "./math.ts";
export { full, log, log1p, max, maximum, min, minimum, next_power_of_2, philox, prod, rand, round } from "./math.ts";
export { type ReduceOptions, rsqrt, sigmoid, signbit, sin, sqrt, sum, tanh, trunc, where, zeros } from "./math.ts";
export { clamp, exp2, fma, log2, randint, randn, reinterpret } from "./math.ts";
export * from "./memory.ts";
export { dot } from "./products.ts";
export * from "./scans.ts";
export { cat, flip, gather, interleave, join, permute, reshape, split, take, trans } from "./shapes.ts";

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
