import { EXACT_PACKING } from "../../runtime/webgpu/shader.ts";
import { INT64_SOURCE } from "./wgsl-int64.ts";

/**
 * WGSL functions that give C's and PyTorch's results where WGSL promises little. NaN is always recognised by its
 * bits, since a driver may assume that no float comparison sees one. A shader gets only those that it calls.
 *
 * Each is written for scalars. Those with `$F`, `$U` and `$B` for their types have no branch and serve vectors as
 * they are, with `$4` ending the names; the others get a vector form that calls them once for each lane.
 */
const SOURCE = /* wgsl */ `
// A non-finite constant is an error in WGSL, but the result of a call is not a constant.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn infinity() -> f32 { return from_bits(0x7f800000u); }

fn not_a_number() -> f32 { return from_bits(0x7fc00000u); }

fn magnitude_bits$4(x: $F) -> $U { return bitcast<$U>(x) & $U(0x7fffffffu); }

fn is_nan$4(x: $F) -> $B { return magnitude_bits$4(x) > $U(0x7f800000u); }

fn is_finite$4(x: $F) -> $B { return magnitude_bits$4(x) < $U(0x7f800000u); }

fn sign_bit$4(x: $F) -> $B { return bitcast<$U>(x) >= $U(0x80000000u); }

fn copy_sign$4(x: $F, source: $F) -> $F {
  return bitcast<$F>(magnitude_bits$4(x) | (bitcast<$U>(source) & $U(0x80000000u)));
}

fn ordered$4(x: $F, y: $F) -> $B { return max(magnitude_bits$4(x), magnitude_bits$4(y)) <= $U(0x7f800000u); }

fn equal$4(x: $F, y: $F) -> $B { return (x == y) & ordered$4(x, y); }

fn less$4(x: $F, y: $F) -> $B { return (x < y) & ordered$4(x, y); }

fn less_equal$4(x: $F, y: $F) -> $B { return (x <= y) & ordered$4(x, y); }

fn minimum$4(x: $F, y: $F) -> $F { return select($F(not_a_number()), min(x, y), ordered$4(x, y)); }

fn maximum$4(x: $F, y: $F) -> $F { return select($F(not_a_number()), max(x, y), ordered$4(x, y)); }

// A GPU multiplies by a reciprocal. One correction makes 6 / 3 exactly 2, which floor and round rely on.
fn divide$4(x: $F, y: $F) -> $F {
  let quotient = x / y;
  let corrected = quotient + fma(-quotient, y, x) / y;
  return select(quotient, corrected, is_finite$4(corrected) & (quotient != $F(0.0)));
}

fn square_root$4(x: $F) -> $F {
  let root = sqrt(x);
  let corrected = root + fma(-root, root, x) * 0.5 / root;
  return select(select(x, corrected, is_finite$4(corrected)), $F(not_a_number()), x < $F(0.0));
}

fn inverse_root$4(x: $F) -> $F {
  let positive = select($F(0.0), inverseSqrt(x), is_finite$4(x));
  let root = select(positive, copy_sign$4($F(infinity()), x), x == $F(0.0));
  return select(root, $F(not_a_number()), (x < $F(0.0)) | is_nan$4(x));
}

fn exponential$4(x: $F) -> $F { return select(exp(x), x, is_nan$4(x)); }

fn exp_minus_one$4(x: $F) -> $F {
  let tail = 0.041666668 + x * (0.008333334 + x * (0.0013888889 + x * 0.0001984127));
  let series = x * (1.0 + x * (0.5 + x * (0.16666667 + x * tail)));
  return select(exponential$4(x) - 1.0, series, magnitude_bits$4(x) < bitcast<$U>($F(0.35)));
}

// log(1 + f) for f in [-0.3, 0.42], as 2 atanh(f / (2 + f)). The built-in has no relative accuracy near 1.
fn log_near_one$4(f: $F) -> $F {
  let s = f / (2.0 + f);
  let z = s * s;
  return f - s * (f - z * (0.6666667 + z * (0.4 + z * (0.2857143 + z * 0.22222222))));
}

// The magnitude of x is 2^e (1 + f), with 1 + f between the roots of 1/2 and 2. Gives (e, log(1 + f)).
fn split_log(x: f32) -> vec2f {
  let subnormal = magnitude_bits(x) < 0x00800000u;
  let bits = select(magnitude_bits(x), bitcast<u32>(f32(magnitude_bits(x))), subnormal);
  let e = (i32(bits) - 0x3f3504f3) >> 23u;
  let f = bitcast<f32>(i32(bits) - (e << 23u)) - 1.0;
  return vec2f(f32(e - select(0, 149, subnormal)), log_near_one(f));
}

fn logarithm(x: f32) -> f32 {
  let parts = split_log(x);
  let finite = select(x, parts.x * 0.6931472 + parts.y, is_finite(x));
  return select(select(finite, not_a_number(), sign_bit(x)), -infinity(), magnitude_bits(x) == 0u);
}

fn log_one_plus(x: f32) -> f32 {
  return select(logarithm(1.0 + x), log_near_one(x), magnitude_bits(x) < bitcast<u32>(0.29f));
}

fn hyperbolic_tangent$4(x: $F) -> $F {
  let z = x * x;
  let series = x * (1.0 + z * (-0.33333334 + z * (0.13333334 + z * (-0.053968254 + z * 0.021869488))));
  let far = 1.0 - 2.0 / (exp(2.0 * min(abs(x), $F(10.0))) + 1.0);
  return select(select(copy_sign$4(far, x), series, z < $F(0.09)), x, is_nan$4(x));
}

// A Taylor series near 0, and Abramowitz and Stegun's 7.1.26 elsewhere.
fn error_function$4(x: $F) -> $F {
  let z = min(x * x, $F(25.0));
  let tail = 0.005223978 + z * (-0.0008548327 + z * 0.00012055333);
  let series = x * (1.1283792 + z * (-0.37612638 + z * (0.11283792 + z * (-0.026866172 + z * tail))));
  let t = 1.0 / (1.0 + 0.3275911 * min(abs(x), $F(5.0)));
  let rest = t * (0.2548296 + t * (-0.28449672 + t * (1.4214138 + t * (-1.4531521 + t * 1.0614054))));
  return select(select(copy_sign$4(1.0 - rest * exp(-z), x), series, z < $F(0.36)), x, is_nan$4(x));
}

fn multiply_high(x: u32, y: u32) -> u32 {
  let middle = (x >> 16u) * (y & 0xffffu) + (((x & 0xffffu) * (y & 0xffffu)) >> 16u);
  let other = (x & 0xffffu) * (y >> 16u) + (middle & 0xffffu);
  return (x >> 16u) * (y >> 16u) + (middle >> 16u) + (other >> 16u);
}

// sin(|x| + quarters * pi / 2). The argument is reduced in integers, by as many bits of 2 / pi as it needs.
fn sine_of_magnitude(x: f32, quarters: u32) -> f32 {
  let bits = magnitude_bits(x);
  var r = abs(x);
  var quadrant = quarters;
  if (bits > 0x3f490fdbu) {
    let start = (bits >> 23u) - 120u;
    var words = vec4u(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
    words = select(words, vec4u(words.yzw, 0xf534ddc0u), start >= 32u);
    words = select(words, vec4u(words.yzw, 0xdb629599u), start >= 64u);
    words = select(words, vec4u(words.yzw, 0x3c439041u), start >= 96u);
    words = select(words, vec4u(words.yzw, 0xfe5163abu), start >= 128u);
    let window = (words.xyz << vec3u(start & 31u)) | ((words.yzw >> vec3u(1u)) >> vec3u(31u - (start & 31u)));
    let mantissa = (bits & 0x007fffffu) | 0x00800000u;
    let low = mantissa * window.y + multiply_high(mantissa, window.z);
    let high = mantissa * window.x + multiply_high(mantissa, window.y) + u32(low < mantissa * window.y);
    let nearest = (high + 0x20000000u) >> 30u;
    r = (f32(bitcast<i32>(high - (nearest << 30u))) + f32(low) * 0x1p-32f) * 1.4629181e-9;
    quadrant += nearest;
  }
  let z = r * r;
  let odd = r + r * z * (-0.16666667 + z * (0.008333334 + z * (-0.0001984127 + z * 2.7557319e-6)));
  let even = 1.0 + z * (-0.5 + z * (0.041666668 + z * (-0.0013888889 + z * (2.4801588e-5 - z * 2.755732e-7))));
  let value = select(odd, even, (quadrant & 1u) == 1u);
  return select(not_a_number(), select(value, -value, (quadrant & 2u) == 2u), is_finite(x));
}

fn sine(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(sine_of_magnitude(x, 0u)) ^ (bitcast<u32>(x) & 0x80000000u));
}

fn cosine(x: f32) -> f32 { return sine_of_magnitude(x, 1u); }

fn arc_tangent(y: f32, x: f32) -> f32 {
  var ratio = min(abs(x), abs(y)) / max(abs(x), abs(y));
  ratio = select(ratio, select(1.0, 0.0, y == 0.0), magnitude_bits(x) == magnitude_bits(y));
  let far = ratio > 0.41421357;
  let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), far);
  let z = t * t;
  let tail = 0.11111111 + z * (-0.09090909 + z * (0.07692308 + z * (-0.06666667 + z * 0.05882353)));
  var angle = t + t * z * (-0.33333334 + z * (0.2 + z * (-0.14285715 + z * tail))) + select(0.0, 0.7853982, far);
  angle = select(angle, 1.5707964 - angle, abs(y) > abs(x));
  angle = select(angle, 3.1415927 - angle, sign_bit(x));
  return select(not_a_number(), copy_sign(angle, y), ordered(x, y));
}

// Exact, by long division of the mantissas. WGSL's % rounds the quotient first.
fn float_remainder(x: f32, y: f32) -> f32 {
  let a = magnitude_bits(x);
  let b = magnitude_bits(y);
  if (a >= 0x7f800000u || b > 0x7f800000u || b == 0u) { return not_a_number(); }
  if (a < b) { return x; }
  let exponent = max(b >> 23u, 1u);
  let divisor = b - ((exponent - 1u) << 23u);
  var gap = max(a >> 23u, 1u) - exponent;
  var rest = (a - ((gap + exponent - 1u) << 23u)) % divisor;
  while (gap > 0u) {
    let count = min(gap, 8u);
    rest = (rest << count) % divisor;
    gap -= count;
  }
  return copy_sign(f32(rest) * 0x1p-23f * from_bits(exponent << 23u), x);
}

fn power(x: f32, y: f32) -> f32 {
  let whole = is_finite(y) && y == trunc(y);
  if (whole && abs(y) <= 16.0) {
    // Products keep small powers of integers exact.
    let n = u32(abs(y));
    let x2 = x * x;
    let x4 = x2 * x2;
    let x8 = x4 * x4;
    let low = select(1.0, x, (n & 1u) != 0u) * select(1.0, x2, (n & 2u) != 0u) * select(1.0, x4, (n & 4u) != 0u);
    let product = low * select(1.0, x8, (n & 8u) != 0u) * select(1.0, x8 * x8, n == 16u);
    return select(product, divide(1.0, product), y < 0.0);
  }
  let bits = magnitude_bits(x);
  if (bitcast<u32>(x) == 0x3f800000u) { return 1.0; }
  if (!ordered(x, y) || (x < 0.0 && is_finite(x) && is_finite(y) && !whole)) { return not_a_number(); }
  // The leading bits of y times the exponent of x are exact, so a large result loses no accuracy.
  let parts = split_log(x);
  let leading = bitcast<f32>(bitcast<u32>(y) & 0xfffff000u);
  let small = (y - leading) * parts.x + y * parts.y * 1.442695;
  let total = y * (parts.x + parts.y * 1.442695);
  let n = round(total);
  let first = i32(n) / 2;
  var result = exp2((leading * parts.x - n) + small);
  result = result * bitcast<f32>((first + 127) << 23u) * bitcast<f32>((i32(n) - first + 127) << 23u);
  if (bits == 0u || !is_finite(x) || !is_finite(y) || abs(total) > 200.0) {
    result = select(select(0.0, infinity(), (bits > 0x3f800000u) == (y > 0.0)), 1.0, bits == 0x3f800000u);
  }
  return select(result, copy_sign(result, x), whole && trunc(y * 0.5) != y * 0.5);
}

fn float_to_int(x: f32) -> i32 {
  return select(select(i32(clamp(x, -2147483648.0, 2147483520.0)), 2147483647, x > 2147483520.0), 0, is_nan(x));
}

fn int_divide(x: i32, y: i32) -> i32 { return select(x / y, 0, y == 0); }

// NVIDIA's compiler joins two built-in integer maxima, and can then lose the negation in max(max(x, -x), y).
fn int_max(x: i32, y: i32) -> i32 { return select(x, y, x < y); }

fn int_min(x: i32, y: i32) -> i32 { return select(y, x, x < y); }

// The built-in becomes max(x, -x).
fn int_abs(x: i32) -> i32 { return select(x, -x, x < 0); }

// Some drivers get the sign of % wrong for negative operands.
fn int_remainder(x: i32, y: i32) -> i32 { return select(x - x / y * y, 0, y == 0); }

// WGSL would take the count modulo 32.
fn shift_left(x: i32, count: i32) -> i32 { return select(x << u32(count), 0, count > 31); }

// WGSL leaves the rounding and the overflow of pack2x16float open.
// The runtime makes this true on a device whose own conversion it has checked.
${EXACT_PACKING}

fn packed_float16(x: f32) -> u32 { return pack2x16float(vec2f(x, 0.0)); }

fn float16_bits$4(x: $F) -> $U {
  if (packing_is_exact()) { return packed_float16$4(x); }
  let a = magnitude_bits$4(x);
  let normal = min((a - $U(0x37fff001u) + ((a >> $U(13u)) & $U(1u))) >> $U(13u), $U(0x7c00u));
  let finite = select(normal, $U(round(abs(x) * 0x1p24f)), a < $U(0x38800000u));
  return select(finite | ((bitcast<$U>(x) >> $U(16u)) & $U(0x8000u)), $U(0x7e00u), is_nan$4(x));
}

fn bfloat16_bits$4(x: $F) -> $U {
  let bits = bitcast<$U>(x);
  return select((bits + $U(0x7fffu) + ((bits >> $U(16u)) & $U(1u))) >> $U(16u), $U(0x7fc0u), is_nan$4(x));
}

fn round_to_float16(x: f32) -> f32 { return unpack2x16float(float16_bits(x)).x; }

fn round_to_bfloat16$4(x: $F) -> $F { return bitcast<$F>(bfloat16_bits$4(x) << $U(16u)); }

// These do nothing. With calls four deep, NVIDIA's driver builds a long loop several times as fast.
fn build_quickly() { nested_2(); }

fn nested_2() { nested_3(); }

fn nested_3() { nested_4(); }

fn nested_4() {}

fn half_in_word(word: u32, which: i32) -> f32 { return unpack2x16float(word >> u32(which << 4u)).x; }

// Of sixteen float16 values, up to eight from any one on.
fn shifted_halves(low: vec4u, high: vec4u, skipped: i32, kept: i32) -> vec4u {
  let near = select(low, vec4u(low.zw, high.xy), (skipped & 4) != 0);
  let far = select(high.xy, high.zw, (skipped & 4) != 0);
  let words = select(near, vec4u(near.yzw, far.x), (skipped & 2) != 0);
  let after = select(far.x, far.y, (skipped & 2) != 0);
  let halves = select(words, (words >> vec4u(16u)) | (vec4u(words.yzw, after) << vec4u(16u)), (skipped & 1) != 0);
  let left = vec4i(kept) - vec4i(0, 2, 4, 6);
  return select(select(vec4u(0u), halves & vec4u(0xffffu), left > vec4i(0)), halves, left > vec4i(1));
}

// Philox4x32-10.
fn philox(counter: i32, offset: i32, seed_low: i32, seed_high: i32) -> vec4i {
  var state = bitcast<vec4u>(vec4i(counter, 0, offset, 0));
  var key = bitcast<vec2u>(vec2i(seed_low, seed_high));
  for (var pass_count = 0; pass_count < 10; pass_count++) {
    let first = multiply_high(0xd2511f53u, state.x) ^ state.w ^ key.y;
    let second = multiply_high(0xcd9e8d57u, state.z) ^ state.y ^ key.x;
    state = vec4u(second, 0xcd9e8d57u * state.z, first, 0xd2511f53u * state.x);
    key += vec2u(0x9e3779b9u, 0xbb67ae85u);
  }
  return bitcast<vec4i>(state);
}

// A thread keeps an index that is out of range, with its limit, until it ends: that way a check needs no branch.
// A negative limit is a broken requirement, which no index passes.
var<private> bad_index: vec3i = vec3i(0, 0x7fffffff, 0);
fn note_bad_index(record: vec3i, failed: bool) { bad_index = select(bad_index, record, failed); }

fn checked_index(x: i32, limit: i32, enabled: bool) -> i32 {
  let inside = u32(x) < u32(max(limit, 0));
  note_bad_index(vec3i(x, limit, x >> 31u), enabled & !inside);
  return select(0, x, inside);
}

fn report_bad_index() {
  if (bad_index.y != 0x7fffffff && atomicExchange(&errors[0], 1) == 0) {
    atomicStore(&errors[1], bad_index.x);
    atomicStore(&errors[2], bad_index.y);
    atomicStore(&errors[3], bad_index.z - (bad_index.x >> 31u));
  }
}
`;

const SCALAR_FORM: Readonly<Record<string, string>> = { $4: "", $F: "f32", $U: "u32", $B: "bool" };
const VECTOR_FORM: Readonly<Record<string, string>> = { $4: "_x4", $F: "vec4f", $U: "vec4u", $B: "vec4<bool>" };
const VECTOR_OF: Readonly<Record<string, string>> = {
  f32: "vec4f",
  i32: "vec4i",
  u32: "vec4u",
  bool: "vec4<bool>",
  int64: "int64x4",
};

function laneByLane(name: string, parameters: string, result: string): string {
  const names = parameters.split(", ").map((parameter) => parameter.split(":")[0]);
  const calls = [..."xyzw"].map((lane) => `${name}(${names.map((argument) => `${argument}.${lane}`).join(", ")})`);
  const signature = parameters.replace(/\b(f32|i32|u32|bool|int64)\b/g, (type) => VECTOR_OF[type]);
  return `fn ${name}_x4(${signature}) -> ${VECTOR_OF[result]} {\n  return ${VECTOR_OF[result]}(${calls.join(", ")});\n}`;
}

function parseLibrary(): Map<string, string> {
  const functions = new Map<string, string>();
  for (const text of [SOURCE, INT64_SOURCE].flatMap((source) => source.trim().split("\n\n"))) {
    const [, name, generic, parameters, result] = /^fn (\w+)(\$4)?\((.*?)\)(?: -> (\S+))?/m.exec(text) ?? [];
    const instantiate = (form: Readonly<Record<string, string>>): string => text.replace(/\$\w/g, (mark) => form[mark]);
    functions.set(name, instantiate(SCALAR_FORM).replace(/\b(?:f32|u32)\((0x\w+u|\d+u)\)/g, "$1"));
    if (generic) functions.set(`${name}_x4`, instantiate(VECTOR_FORM));
    else if (parameters && !parameters.includes("x4") && result in VECTOR_OF)
      functions.set(`${name}_x4`, laneByLane(name, parameters, result));
  }
  return functions;
}

/** Source text by name. The vector form of `name` is `name_x4`. */
export const LIBRARY: ReadonlyMap<string, string> = parseLibrary();

/** The given functions and all that they call, callees first. */
export function withCallees(roots: Iterable<string>, functions: (name: string) => string | undefined): string[] {
  const seen = new Set<string>();
  const texts: string[] = [];
  const visit = (name: string): void => {
    const text = seen.has(name) ? undefined : functions(name);
    seen.add(name);
    if (text === undefined) return;
    for (const [, callee] of text.matchAll(/(\w+)\(/g)) visit(callee);
    texts.push(text);
  };
  for (const root of roots) visit(root);
  return texts;
}
