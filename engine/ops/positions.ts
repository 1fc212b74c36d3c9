/** Arithmetic on positions, shared by the operators that index. */
import { denseLayout } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { full, iota, scan, scatter, sizeValue, type Value, where } from "./prims/index.ts";

export const flat = (x: Value): Value => x.reshape([x.numel]);

/** Along a dimension, a 0-dim tensor acts as a list of one. */
export const atLeast1d = (x: Value): Value => (x.ndim === 0 ? x.reshape([1]) : x);

export const ones = (count: number): number[] => new Array<number>(count).fill(1);

/** Adds `count` axes of size 1 at the end. */
export const trailing = (x: Value, count: number): Value => x.reshape([...x.sizes, ...ones(count)]);

/** Counts negative positions from the end. One that is out of range stays as it is, so that the error names it. */
export function wrapIndex(index: Value, size: Size): Value {
  const wide = index.dtype === "int64" ? index : index.to("int32");
  const shifted = wide.add(sizeValue(size, wide.dtype));
  return where(wide.lt(0).and(shifted.ge(0)), shifted, wide);
}

/** As int32. A value past that becomes its nearest, which is out of every range too, and does not wrap into one. */
export const saturated = (x: Value): Value =>
  (x.dtype === "int64" ? x.maximum(-(2 ** 31)).minimum(2 ** 31 - 1) : x).to("int32");

export const countTrue = (mask: Value): Value => mask.to("bool").to("int32").sum();

/** For each element of a 1-D mask, how many up to and including it are true. */
export const runningCount = (mask: Value): Value => scan(mask.to("int32"), 0, "sum");

/** The row-major positions of the first `count` elements that are not zero, followed by `fill` if there are fewer. */
export function truePositions(x: Value, count: Size, fill = 0): Value {
  const mask = flat(x).to("bool");
  const [rank, spare] = [runningCount(mask).sub(1), sizeValue(count, "int32")];
  const slot = where(mask, rank.minimum(spare), spare);
  return scatter(full([S.add(count, 1)], fill, "int32"), [slot], iota(mask.numel)).slice(0, 0, count);
}

/** Splits row-major positions into one tensor for each dimension. The first is not wrapped, so it shows an overflow. */
export function unravel(position: Value, sizes: readonly Size[]): Value[] {
  return denseLayout(sizes).strides.map((stride, axis) => {
    const quotient = stride === 1 ? position : position.div(sizeValue(stride, position.dtype));
    return axis === 0 ? quotient : quotient.rem(sizeValue(sizes[axis], position.dtype));
  });
}

/** The segment that each of `length` positions lies in, given where the segments start. */
export function segmentNumbers(starts: Value, length: Size): Value {
  const marks = scatter(full([S.add(length, 1)], 0, "int32"), [starts], full(starts.sizes, 1, "int32"), "sum");
  return scan(marks.slice(0, 0, length), 0, "sum").sub(1);
}

/** The floored quotient and the remainder of `a · b` by a positive `divisor`, where the product may pass 32 bits. */
export function divideProduct(a: Value, b: Value, divisor: number): [quotient: Value, remainder: Value] {
  // The estimate is off by a little, so what is left is small, and wrapping arithmetic finds it exactly.
  const estimate = a.to("float32").mul(b.to("float32")).div(divisor).to(a.dtype);
  const rest = a.mul(b).sub(estimate.mul(divisor));
  const remainder = rest.rem(divisor).add(divisor).rem(divisor);
  return [estimate.add(rest.sub(remainder).div(divisor)), remainder];
}
