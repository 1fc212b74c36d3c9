/** WGSL has no 64-bit integers. One is a vector of its low and its high word, and four are a struct. */
export const INT64_TYPES = ["alias int64 = vec2u;", "struct int64x4 { x: int64, y: int64, z: int64, w: int64 }"];

/** A part of the code generator's library, under the same rules. */
export const INT64_SOURCE = /* wgsl */ `
fn int64_from_words(low: i32, high: i32) -> int64 { return bitcast<vec2u>(vec2i(low, high)); }

fn int64_from_int(x: i32) -> int64 { return int64_from_words(x, x >> 31u); }

fn int64_splat(x: int64) -> int64x4 { return int64x4(x, x, x, x); }

fn int64_to_int(x: int64) -> i32 { return bitcast<i32>(x.x); }

fn int64_is_negative(x: int64) -> bool { return x.y >= 0x80000000u; }

fn int64_select(x: int64, y: int64, condition: bool) -> int64 { return select(x, y, condition); }

fn int64_not(x: int64) -> int64 { return ~x; }

fn int64_and(x: int64, y: int64) -> int64 { return x & y; }

fn int64_or(x: int64, y: int64) -> int64 { return x | y; }

fn int64_xor(x: int64, y: int64) -> int64 { return x ^ y; }

fn int64_add(x: int64, y: int64) -> int64 {
  let low = x.x + y.x;
  return int64(low, x.y + y.y + u32(low < x.x));
}

fn int64_sub(x: int64, y: int64) -> int64 { return int64(x.x - y.x, x.y - y.y - u32(x.x < y.x)); }

fn int64_neg(x: int64) -> int64 { return int64_sub(int64(), x); }

fn int64_abs(x: int64) -> int64 { return select(x, int64_neg(x), int64_is_negative(x)); }

fn int64_mul(x: int64, y: int64) -> int64 {
  return int64(x.x * y.x, multiply_high(x.x, y.x) + x.x * y.y + x.y * y.x);
}

fn int64_dot(x: int64x4, y: int64x4) -> int64 {
  let terms = int64_mul_x4(x, y);
  return int64_add(int64_add(terms.x, terms.y), int64_add(terms.z, terms.w));
}

fn int64_eq(x: int64, y: int64) -> bool { return all(x == y); }

fn int64_ne(x: int64, y: int64) -> bool { return any(x != y); }

fn int64_lt(x: int64, y: int64) -> bool { return select((bitcast<i32>(x.y) < bitcast<i32>(y.y)), (x.x < y.x), x.y == y.y); }

fn int64_le(x: int64, y: int64) -> bool { return !int64_lt(y, x); }

fn int64_min(x: int64, y: int64) -> int64 { return select(y, x, int64_lt(x, y)); }

fn int64_max(x: int64, y: int64) -> int64 { return select(x, y, int64_lt(x, y)); }

// The bits that cross between the words move in two steps, since a shift by 32 would be one by 0.
fn int64_shl(x: int64, count: int64) -> int64 {
  let n = count.x & 31u;
  let within = int64(x.x << n, (x.y << n) | ((x.x >> 1u) >> (31u - n)));
  return select(within, int64(0u, within.x), (count.x & 32u) != 0u);
}

fn int64_shr(x: int64, count: int64) -> int64 {
  let n = count.x & 31u;
  let high = bitcast<i32>(x.y);
  let within = int64((x.x >> n) | ((x.y << 1u) << (31u - n)), bitcast<u32>(high >> n));
  return select(within, int64(within.y, bitcast<u32>(high >> 31u)), (count.x & 32u) != 0u);
}

fn int64_leading_zeros(x: int64) -> u32 {
  return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u);
}

// The quotient and the remainder of unsigned numbers, or zeros if y is. Only wide ones take the long division.
fn int64_divide_unsigned(x: int64, y: int64) -> vec4u {
  if (all(y == int64())) { return vec4u(); }
  if ((x.y | y.y) == 0u) { return vec4u(x.x / y.x, 0u, x.x % y.x, 0u); }
  let gap = i32(int64_leading_zeros(y)) - i32(int64_leading_zeros(x));
  var part = int64_shl(y, int64_from_int(gap));
  var quotient = int64();
  var rest = x;
  for (var bit = gap; bit >= 0; bit--) {
    let fits = select(part.y < rest.y, part.x <= rest.x, part.y == rest.y);
    rest = select(rest, int64_sub(rest, part), fits);
    quotient = int64((quotient.x << 1u) | u32(fits), (quotient.y << 1u) | (quotient.x >> 31u));
    part = int64((part.x >> 1u) | (part.y << 31u), part.y >> 1u);
  }
  return vec4u(quotient, rest);
}

fn int64_div(x: int64, y: int64) -> int64 {
  let quotient = int64_divide_unsigned(int64_abs(x), int64_abs(y)).xy;
  return select(quotient, int64_neg(quotient), int64_is_negative(x ^ y));
}

fn int64_rem(x: int64, y: int64) -> int64 {
  let rest = int64_divide_unsigned(int64_abs(x), int64_abs(y)).zw;
  return select(rest, int64_neg(rest), int64_is_negative(x));
}

// Keeps the leading 31 bits, and sets the last of them if any that follows is set: so the value is rounded once.
fn int64_to_float(x: int64) -> f32 {
  let magnitude = int64_abs(x);
  let zeros = int64_leading_zeros(magnitude);
  let top = int64_shl(magnitude, int64(zeros, 0u));
  let kept = (top.y >> 1u) | u32(((top.y & 1u) | top.x) != 0u);
  return f32(i32(kept)) * bitcast<f32>(((160u - zeros) << 23u) | (x.y & 0x80000000u));
}

fn float_to_int64(x: f32) -> int64 {
  let bits = magnitude_bits(x);
  let exponent = i32(bits >> 23u) - 150;
  let mantissa = int64((bits & 0x007fffffu) | 0x00800000u, 0u);
  let small = int64(mantissa.x >> min(u32(-exponent), 31u), 0u);
  let magnitude = select(int64_shl(mantissa, int64_from_int(exponent)), small, exponent < 0);
  let exact = select(magnitude, int64_neg(magnitude), sign_bit(x));
  let extreme = select(int64(0xffffffffu, 0x7fffffffu), int64(0u, 0x80000000u), sign_bit(x));
  return select(select(exact, extreme, exponent >= 40), int64(), is_nan(x));
}

// No tensor is as long as the greatest limit.
fn int64_to_limit(x: int64) -> i32 {
  return int64_to_int(int64_max(int64_min(x, int64(0x7ffffffeu, 0u)), int64(0x80000000u, 0xffffffffu)));
}

fn int64_checked_index(x: int64, limit: i32, enabled: bool) -> i32 {
  let low = int64_to_int(x);
  let inside = (x.y == 0u) & (x.x < u32(max(limit, 0)));
  note_bad_index(vec3i(low, limit, bitcast<i32>(x.y)), enabled & !inside);
  return select(0, low, inside);
}

// The inverse of an odd number modulo 2^32. It is its own modulo 8, and each of Newton's steps doubles the bits.
fn odd_inverse(x: u32) -> u32 {
  var inverse = x;
  for (var round_count = 0; round_count < 4; round_count++) { inverse *= 2u - x * inverse; }
  return inverse;
}
`;
