export type ValueType = "i32" | "i64" | "f32" | "f64" | "v128";

export const TYPE_CODES: Readonly<Record<ValueType, number>> = { i32: 127, i64: 126, f32: 125, f64: 124, v128: 123 };

export interface Opcode {
  readonly prefix?: number;
  readonly code: number;
  readonly result: ValueType | "none";
  /** Takes an alignment and an offset. */
  readonly memory: boolean;
}

const SIMD = 0xfd;
const INTEGER_COMPARISONS = "eq ne lt_s lt_u gt_s gt_u le_s le_u ge_s ge_u";
const FLOAT_COMPARISONS = "eq ne lt gt le ge";
const INTEGER_ARITHMETIC = "clz ctz popcnt add sub mul div_s div_u rem_s rem_u and or xor shl shr_s shr_u rotl rotr";
const FLOAT_ARITHMETIC = "abs neg ceil floor trunc nearest sqrt add sub mul div min max copysign";
const FLOAT_LANE_ARITHMETIC = "abs neg _ sqrt add sub mul div min max pmin pmax";

const opcodes = new Map<string, Opcode>();

/** Defines instructions with consecutive codes; `_` skips one. */
function define(
  prefix: number | undefined,
  first: number,
  owner: string,
  result: Opcode["result"],
  names: string,
): void {
  names.split(" ").forEach((name, position) => {
    if (name === "_") return;
    const memory = name.startsWith("load") || name.startsWith("store");
    opcodes.set(owner ? `${owner}.${name}` : name, { prefix, code: first + position, result, memory });
  });
}

define(undefined, 0x0f, "", "none", "return call");
define(undefined, 0x1a, "", "none", "drop select");
define(undefined, 0x20, "local", "none", "get set");
(["i32", "i64", "f32", "f64"] as const).forEach((type, position) => {
  define(undefined, 0x28 + position, type, type, "load");
  define(undefined, 0x36 + position, type, "none", "store");
  define(undefined, 0x41 + position, type, type, "const");
});
define(undefined, 0x2c, "i32", "i32", "load8_s load8_u load16_s load16_u");
define(undefined, 0x3a, "i32", "none", "store8 store16");
define(undefined, 0x45, "i32", "i32", `eqz ${INTEGER_COMPARISONS}`);
define(undefined, 0x50, "i64", "i32", `eqz ${INTEGER_COMPARISONS}`);
define(undefined, 0x5b, "f32", "i32", FLOAT_COMPARISONS);
define(undefined, 0x61, "f64", "i32", FLOAT_COMPARISONS);
define(undefined, 0x67, "i32", "i32", INTEGER_ARITHMETIC);
define(undefined, 0x79, "i64", "i64", INTEGER_ARITHMETIC);
define(undefined, 0x8b, "f32", "f32", FLOAT_ARITHMETIC);
define(undefined, 0x99, "f64", "f64", FLOAT_ARITHMETIC);
define(undefined, 0xa7, "i32", "i32", "wrap_i64");
define(undefined, 0xac, "i64", "i64", "extend_i32_s extend_i32_u");
define(undefined, 0xb2, "f32", "f32", "convert_i32_s convert_i32_u convert_i64_s convert_i64_u demote_f64");
define(undefined, 0xb7, "f64", "f64", "convert_i32_s convert_i32_u convert_i64_s convert_i64_u promote_f32");
define(undefined, 0xbc, "i32", "i32", "reinterpret_f32 _ _ _ extend8_s extend16_s");
define(undefined, 0xbd, "i64", "i64", "reinterpret_f64");
define(undefined, 0xbe, "f32", "f32", "reinterpret_i32");
define(undefined, 0xbf, "f64", "f64", "reinterpret_i64");
define(0xfc, 0, "i32", "i32", "trunc_sat_f32_s trunc_sat_f32_u trunc_sat_f64_s trunc_sat_f64_u");
define(0xfc, 4, "i64", "i64", "trunc_sat_f32_s trunc_sat_f32_u trunc_sat_f64_s trunc_sat_f64_u");

define(SIMD, 0, "v128", "v128", "load load8x8_s load8x8_u load16x4_s load16x4_u load32x2_s load32x2_u");
define(SIMD, 7, "v128", "v128", "load8_splat load16_splat load32_splat load64_splat _ const");
define(SIMD, 11, "v128", "none", "store");
define(SIMD, 13, "i8x16", "v128", "shuffle swizzle splat");
(["i32x4", "i64x2", "f32x4", "f64x2"] as const).forEach((shape, position) => {
  define(SIMD, 17 + position, shape, "v128", "splat");
  define(SIMD, 27 + 2 * position, shape, shape.slice(0, 3) as ValueType, "extract_lane");
  define(SIMD, 28 + 2 * position, shape, "v128", "replace_lane");
});
define(SIMD, 55, "i32x4", "v128", INTEGER_COMPARISONS);
define(SIMD, 65, "f32x4", "v128", FLOAT_COMPARISONS);
define(SIMD, 71, "f64x2", "v128", FLOAT_COMPARISONS);
define(SIMD, 77, "v128", "v128", "not and andnot or xor bitselect _ load8_lane load16_lane load32_lane load64_lane");
define(SIMD, 83, "v128", "i32", "any_true");
define(SIMD, 88, "v128", "none", "store8_lane store16_lane store32_lane store64_lane");
define(SIMD, 92, "v128", "v128", "load32_zero load64_zero");
define(SIMD, 94, "f32x4", "v128", "demote_f64x2_zero");
define(SIMD, 95, "f64x2", "v128", "promote_low_f32x4");
define(SIMD, 101, "i8x16", "v128", "narrow_i16x8_s narrow_i16x8_u");
define(SIMD, 103, "f32x4", "v128", "ceil floor trunc nearest");
define(SIMD, 126, "i32x4", "v128", "extadd_pairwise_i16x8_s extadd_pairwise_i16x8_u");
define(SIMD, 133, "i16x8", "v128", "narrow_i32x4_s narrow_i32x4_u");
define(SIMD, 135, "i16x8", "v128", "extend_low_i8x16_s extend_high_i8x16_s extend_low_i8x16_u extend_high_i8x16_u");
define(SIMD, 142, "i16x8", "v128", "add _ _ sub");
define(SIMD, 160, "i32x4", "v128", "abs neg");
define(SIMD, 163, "i32x4", "i32", "all_true bitmask");
define(SIMD, 167, "i32x4", "v128", "extend_low_i16x8_s extend_high_i16x8_s extend_low_i16x8_u extend_high_i16x8_u");
define(SIMD, 171, "i32x4", "v128", "shl shr_s shr_u add _ _ sub _ _ _ mul min_s min_u max_s max_u dot_i16x8_s");
define(SIMD, 203, "i64x2", "v128", "shl");
define(SIMD, 220, "i64x2", "v128", "extmul_low_i32x4_s extmul_high_i32x4_s extmul_low_i32x4_u extmul_high_i32x4_u");
define(SIMD, 224, "f32x4", "v128", FLOAT_LANE_ARITHMETIC);
define(SIMD, 236, "f64x2", "v128", FLOAT_LANE_ARITHMETIC);
define(SIMD, 248, "i32x4", "v128", "trunc_sat_f32x4_s trunc_sat_f32x4_u");
define(SIMD, 250, "f32x4", "v128", "convert_i32x4_s convert_i32x4_u");
define(SIMD, 254, "f64x2", "v128", "convert_low_i32x4_s convert_low_i32x4_u");
define(SIMD, 0x105, "f32x4", "v128", "relaxed_madd relaxed_nmadd");
define(SIMD, 0x107, "f64x2", "v128", "relaxed_madd relaxed_nmadd");
define(SIMD, 0x10b, "i32x4", "v128", "relaxed_laneselect");
define(SIMD, 0x112, "i16x8", "v128", "relaxed_dot_i8x16_i7x16_s");
define(SIMD, 0x113, "i32x4", "v128", "relaxed_dot_i8x16_i7x16_add_s");

export function opcodeOf(name: string): Opcode {
  const opcode = opcodes.get(name);
  if (!opcode) throw new Error(`Internal error in Brazier: WebAssembly has no instruction ${name}`);
  return opcode;
}
