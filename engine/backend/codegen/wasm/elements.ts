import { type DType, ELEMENT_BYTES, isHalf } from "../../../core/dtype.ts";
import { SCALAR_TYPES } from "../../../ir/loop.ts";
import { cast } from "./arithmetic.ts";
import type { FunctionBuilder } from "./builder.ts";
import { access, type Expr, type Int, op, shuffle, shuffleBytes } from "./expression.ts";
import { apply, fromLanes, isWide, LANE_INDICES, laneOf, type Value, valueOf, vectorOf } from "./value.ts";
import { blend } from "./vector-math.ts";

/** A byte address. The part that is known goes into the instruction, and is never negative. */
export interface Address {
  readonly base: Int;
  readonly offset: number;
}

function decodeHalves(f: FunctionBuilder, dtype: DType, bits: Expr): Expr {
  if (dtype === "bfloat16") return op("i32x4.shl", bits, 16);
  const shifted = f.let(op("i32x4.shr_u", op("i32x4.shl", bits, 17), 4));
  // Denormal halves are built by subtraction, since arithmetic on denormal floats is slow.
  const normal = f.let(op("i32x4.add", shifted, f.vector("i32", 112 << 23)));
  const smallest = f.vector("f32", 2 ** -14);
  const denormal = op("f32x4.sub", op("i32x4.add", shifted, smallest), smallest);
  const magnitude = blend(f, op("i32x4.lt_s", normal, smallest), denormal, normal);
  const nonFinite = op("v128.and", op("i32x4.gt_s", normal, f.vector("f32", 65504)), f.vector("f32", Infinity));
  const sign = op("v128.and", op("i32x4.shl", bits, 16), f.vector("f32", -0));
  return op("v128.or", op("v128.or", magnitude, nonFinite), sign);
}

/** Rounds to even, and leaves the bits in the low half of each lane. */
function encodeHalves(f: FunctionBuilder, dtype: DType, x: Expr): Expr {
  const word = (value: number): Expr => f.vector("i32", value);
  const roundOff = (bits: Expr, count: number, bias: number): Expr => {
    const odd = op("v128.and", op("i32x4.shr_u", bits, count), word(1));
    return op("i32x4.shr_u", op("i32x4.add", op("i32x4.add", bits, word(bias + 2 ** (count - 1) - 1)), odd), count);
  };
  const isNan = op("f32x4.ne", x, x);
  if (dtype === "bfloat16") return blend(f, isNan, word(0x7fc0), roundOff(x, 16, 0));
  const magnitude = f.let(op("f32x4.pmin", op("f32x4.abs", x), f.vector("f32", 65536)));
  // Next to 0.5, float32's spacing is that of the denormal halves, so the addition does the rounding.
  const half = f.vector("f32", 0.5);
  const denormal = op("i32x4.sub", op("f32x4.add", magnitude, half), half);
  const small = op("f32x4.lt", magnitude, f.vector("f32", 2 ** -14));
  const unsigned = f.let(blend(f, small, denormal, roundOff(magnitude, 13, -112 << 23)));
  const sign = op("v128.and", op("i32x4.shr_u", x, 16), word(0x8000));
  return blend(f, isNan, word(0x7e00), op("v128.or", unsigned, sign));
}

/** Turns stored bits, widened to an `i32`, into the dtype's scalar type. Wider dtypes load as they are. */
function fromBits(f: FunctionBuilder, dtype: DType, bits: Value): Value {
  if (isHalf(dtype)) return apply(f, "f32", [bits], { vector: (x) => decodeHalves(f, dtype, x) });
  return cast(f, SCALAR_TYPES[dtype], bits);
}

function toBits(f: FunctionBuilder, dtype: DType, value: Value): Value {
  const typed = cast(f, SCALAR_TYPES[dtype], value);
  if (isHalf(dtype)) return apply(f, "i32", [typed], { vector: (x) => encodeHalves(f, dtype, x) });
  return dtype === "bool" ? cast(f, "i32", typed) : typed;
}

export function narrow(f: FunctionBuilder, dtype: DType, value: Value): Value {
  if (isHalf(dtype)) return fromBits(f, dtype, toBits(f, dtype, value));
  const typed = cast(f, SCALAR_TYPES[dtype], value);
  const spare = 32 - 8 * ELEMENT_BYTES[dtype];
  if (spare <= 0 || dtype === "bool") return typed;
  const shift = dtype === "uint8" ? "shr_u" : "shr_s";
  const wrap = (owner: string) => (x: Expr) => op(`${owner}.${shift}`, op(`${owner}.shl`, x, spare), spare);
  return apply(f, "i32", [typed], { scalar: wrap("i32"), vector: wrap("i32x4") });
}

const signOf = (dtype: DType): string => (dtype === "int8" || dtype === "int16" ? "s" : "u");

function loadBits(f: FunctionBuilder, dtype: DType, { base, offset }: Address): Value {
  const bytes = ELEMENT_BYTES[dtype];
  if (bytes < 4) return valueOf(f, "i32", access(`i32.load${8 * bytes}_${signOf(dtype)}`, base, offset));
  return valueOf(f, SCALAR_TYPES[dtype], access(`${SCALAR_TYPES[dtype]}.load`, base, offset));
}

export function loadElement(f: FunctionBuilder, dtype: DType, address: Address): Value {
  return fromBits(f, dtype, loadBits(f, dtype, address));
}

export function loadScattered(f: FunctionBuilder, dtype: DType, addresses: readonly Address[]): Value {
  if (ELEMENT_BYTES[dtype] !== 4) {
    const lanes = addresses.map((address) => loadBits(f, dtype, address));
    return fromBits(f, dtype, fromLanes(f, lanes));
  }
  let vector = access("v128.load32_zero", addresses[0].base, addresses[0].offset);
  for (const lane of [1, 2, 3])
    vector = access("v128.load32_lane", addresses[lane].base, addresses[lane].offset, vector, lane);
  return valueOf(f, SCALAR_TYPES[dtype], vector);
}

/** Whether four elements at this stride can be fetched as whole vectors. */
export const isCompactStride = (dtype: DType, stride: Int): stride is 1 | 2 =>
  stride === 1 || (stride === 2 && ELEMENT_BYTES[dtype] <= 4);

export function loadCompact(f: FunctionBuilder, dtype: DType, { base, offset }: Address, stride: 1 | 2): Value {
  const bytes = ELEMENT_BYTES[dtype];
  const sign = signOf(dtype);
  if (bytes === 8)
    return loadScattered(
      f,
      dtype,
      LANE_INDICES.map((lane) => ({ base, offset: offset + 8 * lane })),
    );
  if (bytes === 4) {
    const first = access("v128.load", base, offset);
    const vector = stride === 1 ? first : shuffle(first, access("v128.load", base, offset + 16), [0, 2, 4, 6]);
    return valueOf(f, SCALAR_TYPES[dtype], vector);
  }
  if (stride === 2) {
    const spare = 32 - 8 * bytes;
    const pairs = access(bytes === 2 ? "v128.load" : "v128.load16x4_u", base, offset);
    return fromBits(f, dtype, valueOf(f, "i32", op(`i32x4.shr_${sign}`, op("i32x4.shl", pairs, spare), spare)));
  }
  const bits =
    bytes === 2
      ? access(`v128.load16x4_${sign}`, base, offset)
      : op(`i32x4.extend_low_i16x8_${sign}`, access(`v128.load8x8_${sign}`, base, offset));
  return fromBits(f, dtype, valueOf(f, "i32", bits));
}

function storeBits(f: FunctionBuilder, dtype: DType, { base, offset }: Address, bits: Value): void {
  const bytes = ELEMENT_BYTES[dtype];
  f.do(access(bytes < 4 ? `i32.store${8 * bytes}` : `${bits.type}.store`, base, offset, bits.parts[0]));
}

export function storeElement(f: FunctionBuilder, dtype: DType, address: Address, value: Value): void {
  storeBits(f, dtype, address, toBits(f, dtype, value));
}

/** Converts a value for `dtype` once, and returns what stores one lane of it. */
export function laneStorer(f: FunctionBuilder, dtype: DType, value: Value): (lane: number, address: Address) => void {
  const bits = toBits(f, dtype, value);
  return (lane, address) => {
    const [part] = bits.parts;
    if (part.type !== "v128") storeBits(f, dtype, address, laneOf(f, bits, lane));
    else {
      const bytes = ELEMENT_BYTES[dtype];
      f.do(access(`v128.store${8 * bytes}_lane`, address.base, address.offset, part, (4 / bytes) * lane));
    }
  };
}

export function storeContiguous(f: FunctionBuilder, dtype: DType, { base, offset }: Address, value: Value): void {
  if (isWide(SCALAR_TYPES[dtype])) {
    const storeLane = laneStorer(f, dtype, value);
    return LANE_INDICES.forEach((lane) => storeLane(lane, { base, offset: offset + 8 * lane }));
  }
  const bytes = ELEMENT_BYTES[dtype];
  const bits = vectorOf(f, toBits(f, dtype, value));
  if (bytes === 4) return f.do(access("v128.store", base, offset, bits));
  const lowBytes = Array.from({ length: 16 }, (_, i) => (4 * Math.floor(i / bytes) + (i % bytes)) % 16);
  f.do(access(`v128.store${32 * bytes}_lane`, base, offset, shuffleBytes(bits, bits, lowBytes), 0));
}

/** Turns four rows of four 32-bit values into their columns. */
export function transpose(f: FunctionBuilder, [a, b, c, d]: readonly Expr[]): Expr[] {
  return [0, 2].flatMap((lane) => {
    const interleave = [lane, lane + 4, lane + 1, lane + 5];
    const [upper, lower] = [f.let(shuffle(a, b, interleave)), f.let(shuffle(c, d, interleave))];
    return [shuffle(upper, lower, [0, 1, 4, 5]), shuffle(upper, lower, [2, 3, 6, 7])];
  });
}
