/** The discrete Fourier transform in n log n. A complex tensor has a last axis of 2: real part, imaginary part. */
import type { DType } from "../core/dtype.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { dot, iota, pad, type Value, where } from "./prims/index.ts";
import { divideProduct } from "./positions.ts";

/** Lengths up to this are one matrix product. */
const MAX_DIRECT = 64;
const MAX_RADIX = 32;

const isRealPart = (): Value => iota(2).eq(0);

export const asComplex = (x: Value): Value => pad(x.unsqueeze(-1), x.ndim, 0, 1);
const realPart = (z: Value): Value => z.select(z.ndim - 1, 0);
export const conjugate = (z: Value): Value => where(isRealPart(), z, z.neg());

/** `z` times i. */
const quarterTurn = (z: Value): Value => conjugate(z).flip([z.ndim - 1]);

function multiplyComplex(a: Value, b: Value): Value {
  const [real, imaginary] = [0, 1].map((part) => b.slice(b.ndim - 1, part, 1));
  return a.mul(real).add(quarterTurn(a).mul(imaginary));
}

/** `exp(-2πi · steps / period)` for `steps` in [0, period). The angle is kept within a half turn of 0. */
function unitRoots(steps: Value, period: number, dtype: DType): Value {
  const nearest = where(steps.gt(period >> 1), steps.sub(period), steps);
  const angle = nearest
    .to(dtype)
    .mul((-2 * Math.PI) / period)
    .unsqueeze(-1);
  return where(isRealPart(), angle.cos(), angle.sin());
}

/** `z` is [..., length, 2]. */
function direct(z: Value): Value {
  const length = z.size(-2);
  const roots = unitRoots(iota(length).reshape([length, 1, 1]).mul(iota(length)).rem(length), length, z.dtype);
  return dot(z, where(isRealPart().reshape([2, 1, 1]), roots, quarterTurn(roots)), { batch: 0, depth: 2 });
}

/** Bluestein's way: the transform of any length is a convolution, which is done at a power of two. */
function chirped(z: Value): Value {
  const length = z.size(1);
  const padded = 2 ** Math.ceil(Math.log2(2 * length - 1));
  const chirp = (k: Value): Value => unitRoots(divideProduct(k, k, 2 * length)[1], 2 * length, z.dtype);
  const distance = iota(padded).minimum(iota(padded).rsub(padded));
  const filter = where(distance.lt(length).unsqueeze(1), conjugate(chirp(distance)), 0);
  const signal = pad(multiplyComplex(z, chirp(iota(length))), 1, 0, padded - length);
  const spectrum = multiplyComplex(transformRows(signal), transformRows(filter.unsqueeze(0)));
  const convolved = conjugate(transformRows(conjugate(spectrum))).div(padded);
  return multiplyComplex(convolved.slice(1, 0, length), chirp(iota(length)));
}

/** Cooley and Tukey's way, for [rows, length, 2]. */
function transformRows(z: Value): Value {
  const [rows, length] = [z.sizes[0], z.size(1)];
  if (length <= MAX_DIRECT) return direct(z);
  const radices = range(MAX_DIRECT - 1, 2).filter((candidate) => length % candidate === 0);
  const radix = radices.findLast((candidate) => candidate <= Math.min(MAX_RADIX, Math.sqrt(length))) ?? radices.at(0);
  if (radix === undefined) return chirped(z);
  const rest = length / radix;
  const coarse = direct(z.reshape([rows, radix, rest, 2]).transpose(1, 2)).transpose(1, 2);
  const turned = multiplyComplex(coarse, unitRoots(iota(radix).unsqueeze(1).mul(iota(rest)), length, z.dtype));
  const fine = transformRows(turned.reshape([S.mul(rows, radix), rest, 2]));
  return fine.reshape([rows, radix, rest, 2]).transpose(1, 2).reshape(z.sizes);
}

/** The unscaled transform of the complex `z` along `axis`. */
export function transform(z: Value, axis: number, inverse: boolean): Value {
  if (inverse) return conjugate(transform(conjugate(z), axis, false));
  const moved = z.movedim(axis, -2);
  const rows = moved.reshape([S.product(moved.sizes.slice(0, -2)), ...moved.sizes.slice(-2)]);
  return transformRows(rows).reshape(moved.sizes).movedim(-2, axis);
}

/** Cuts or pads with zeros at the end. */
export const resized = (x: Value, axis: number, length: number): Value => pad(x, axis, 0, length - x.size(axis));

/** The real signal of `length` samples whose spectrum starts with `z` along `axis`, unscaled. */
export function fromHalfSpectrum(z: Value, axis: number, length: number, inverse: boolean): Value {
  // The mirrored half adds the conjugate of each term, which doubles its real part.
  const half = resized(z, axis, (length >> 1) + 1);
  const frequency = iota(half.sizes[axis]).reshape(half.sizes.map((size, dim) => (dim === axis ? size : 1)));
  const doubled = where(frequency.eq(0).or(frequency.mul(2).eq(length)), half, half.mul(2));
  return realPart(transform(resized(doubled, axis, length), axis, inverse));
}
