/** Running totals, and the differences and integrals along a dimension. */
import { check } from "../core/errors.ts";
import { range, wrapDim, wrapDims } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import {
  along,
  cat,
  constant,
  defineComposite,
  full,
  gather,
  positions,
  scan,
  type Value,
  where,
} from "./prims/index.ts";
import { logaddexp } from "./binary.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { existingDim } from "./views.ts";

const sumOfLater = (x: Value, dim: number): Value => scan(x.flip([dim]), dim, "sum").flip([dim]);

export const cumprod: (inputs: readonly Value[], attrs: { dim: number }) => Value = defineComposite<{ dim: number }>({
  name: "cumprod",
  forward: ([x], { dim }) => scan(x, dim, "prod"),
  vjp: ({ inputs: [x], attrs: { dim }, output, grad }) => {
    // Dividing an element out fails at zeros. Only the first one has a gradient: that of a 1 in its place.
    const isZero = x.eq(0);
    const isFirstZero = isZero.and(scan(isZero.to("int32"), dim, "sum").eq(1));
    const skipping = sumOfLater(grad.mul(cumprod([where(isFirstZero, 1, x)], { dim })), dim);
    return [where(isFirstZero, skipping, sumOfLater(grad.mul(output), dim).div(where(isZero, 1, x)))];
  },
});

const running = {
  params: { input: p.tensor, dim: p.int, dtype: p.optional(p.dtype) },
  inplace: true,
  promotion: "accumulate",
  autocast: { gpu: "float32" },
} as const;

defineOp({
  name: "cumsum",
  doc: "The running sum along `dim`.",
  ...running,
  decompose: ({ input, dim }) => scan(input, wrapDim(dim, input.ndim), "sum"),
});

defineOp({
  name: "cumprod",
  doc: "The running product along `dim`.",
  ...running,
  decompose: ({ input, dim }) => {
    const axis = wrapDim(dim, input.ndim);
    return input.ndim === 0 || input.isEmpty ? input : cumprod([input], { dim: axis });
  },
});

for (const extreme of ["max", "min"] as const) {
  defineOp({
    name: `cum${extreme}`,
    doc: `The running ${extreme}imum along \`dim\`, and where it was last met.`,
    params: { input: p.tensor, dim: p.int },
    returns: ["values", "indices"],
    decompose: ({ input, dim }) => {
      const axis = wrapDim(dim, input.ndim);
      if (input.ndim === 0 || input.isEmpty) return [input, full(input.sizes, 0, "int64")];
      const leads = input.eq(scan(input.detach(), axis, extreme)).or(input.isnan());
      const indices = scan(where(leads, positions(input.sizes, axis), 0), axis, "max");
      return [gather(input, along(indices, axis), input.sizes), indices.to("int64")];
    },
  });
}

/** All but the first `front` and the last `back` positions. */
/** Real or complex. */
interface Samples<T> extends Record<"add" | "sub" | "mul" | "div", (other: T) => T> {
  readonly sizes: readonly Size[];
  slice(dim: number, start: Size, length: Size): T;
}

const trim = <T extends Samples<T>>(x: T, dim: number, front: Size, back: Size): T =>
  x.slice(dim, S.min(front, x.sizes[dim]), S.max(S.sub(x.sizes[dim], S.add(front, back)), 0));

defineOp({
  name: "logcumsumexp",
  doc: "`log(cumsum(exp(input)))` along `dim`, without overflow.",
  params: { input: p.tensor, dim: p.int },
  promotion: "floatOnly",
  decompose: ({ input, dim }) => {
    const axis = wrapDim(dim, input.ndim);
    // No one shift suits every prefix, so the reach of each position is doubled until it covers them all.
    let totals = input;
    for (let reach = 1; input.ndim > 0 && S.less(reach, input.sizes[axis]); reach *= 2) {
      const [earlier, later] = [trim(totals, axis, 0, reach), trim(totals, axis, reach, 0)];
      const nothing = earlier.eq(-Infinity);
      const joined = where(nothing, later, logaddexp(where(nothing, 0, earlier), later));
      totals = cat([totals.slice(axis, 0, reach), joined], axis);
    }
    return totals;
  },
});

function differences(x: Value, dim: number): Value {
  const [later, earlier] = [trim(x, dim, 1, 0), trim(x, dim, 0, 1)];
  return x.dtype === "bool" ? later.xor(earlier) : later.sub(earlier);
}

defineOp({
  name: "diff",
  doc: "The differences between neighbours along `dim`, taken `n` times.",
  params: {
    input: p.tensor,
    n: p.withDefault(p.int, 1),
    dim: p.withDefault(p.int, -1),
    prepend: p.optional(p.tensor),
    append: p.optional(p.tensor),
  },
  promotion: "exact",
  decompose: ({ input, n, dim, prepend, append }) => {
    const axis = existingDim(input, dim);
    check(n >= 0, () => `the order cannot be negative, but is ${n}`);
    const parts = [prepend, input, append].filter((part) => part !== null);
    for (const { sizes } of parts) {
      check(
        sizes.length === input.ndim && S.allEqual(sizes.with(axis, 1), input.sizes.with(axis, 1)),
        () => `shape ${S.show(sizes)} cannot be joined to ${S.show(input.sizes)} along dimension ${axis}`,
      );
    }
    let result = n === 0 ? input : cat(parts, axis);
    for (let order = 0; order < n && !result.isEmpty; order++) result = differences(result, axis);
    return result;
  },
});

export const alongAxis = (vector: Value, axis: number, ndim: number): Value =>
  vector.reshape(range(ndim).map((own) => (own === axis ? vector.sizes[0] : 1)));

function checkCoordinates(x: Value, length: Size): void {
  check(
    S.allEqual(x.sizes, [length]),
    () => `expected ${S.hint(length)} coordinates, one for each sample, but got shape ${S.show(x.sizes)}`,
  );
}

/** The areas between neighbouring samples, and the axis that they lie along. */
function trapezoids(y: Value, x: Value | null, dx: Value | null, dim: number): [Value, number] {
  const axis = existingDim(y, dim);
  const heights = trim(y, axis, 0, 1).add(trim(y, axis, 1, 0));
  if (!x) return [heights.mul(dx ?? 1).div(2), axis];
  check(!dx, "takes x or dx, but not both");
  if (x.ndim === 1) checkCoordinates(x, y.sizes[axis]);
  const leading = new Array<number>(Math.max(y.ndim - x.ndim, 0)).fill(1);
  const points = x.ndim === 1 ? alongAxis(x, axis, y.ndim) : x.reshape([...leading, ...x.sizes]);
  return [heights.mul(differences(points, axis)).div(2), axis];
}

const integrating = {
  params: { y: p.tensor, x: p.optional(p.tensor), dx: p.optional(p.scalar), dim: p.withDefault(p.int, -1) },
  only: "function",
  promotion: "float",
} as const;

defineOp({
  name: "trapezoid",
  aliases: ["trapz"],
  doc: "Integrates along `dim` by the trapezoid rule.",
  ...integrating,
  decompose: ({ y, x, dx, dim }) => {
    const [areas, axis] = trapezoids(y, x, dx, dim);
    return areas.sum([axis]);
  },
});

defineOp({
  name: "cumulative_trapezoid",
  doc: "The running integral along `dim`, by the trapezoid rule.",
  ...integrating,
  decompose: ({ y, x, dx, dim }) => scan(...trapezoids(y, x, dx, dim), "sum"),
});

/** `spacing` is one step, or a vector of coordinates. */
function estimateSlope(input: Value, axis: number, spacing: Value, edgeOrder: number): Value {
  const length = input.sizes[axis];
  check(S.less(edgeOrder, length), () => `dimension ${axis} needs more than ${edgeOrder} samples`);
  if (spacing.ndim > 0) checkCoordinates(spacing, length);
  const steps = spacing.ndim > 0 ? differences(spacing, 0) : spacing.expand([S.sub(length, 1)]);
  return cat(slopesOf(input, alongAxis(steps, axis, input.ndim), axis, edgeOrder), axis);
}

/** At the first sample, at the inner ones and at the last. */
export function slopesOf<T extends Samples<T>>(input: T, steps: T, axis: number, edgeOrder: number): T[] {
  const [earlier, later] = [0, 1].map((front) => (x: T) => trim(x, axis, front, 1 - front));
  const first = (x: T): T => x.slice(axis, 0, 1);
  const last = (x: T): T => trim(x, axis, S.sub(x.sizes[axis], 1), 0);
  const slopes = later(input).sub(earlier(input)).div(steps);
  // The parabola through three neighbours has this leading coefficient; its slope at each of them follows.
  const bends = later(slopes)
    .sub(earlier(slopes))
    .div(earlier(steps).add(later(steps)));
  const inner = earlier(slopes).add(bends.mul(earlier(steps)));
  if (edgeOrder === 1) return [first(slopes), inner, last(slopes)];
  return [first(slopes).sub(first(bends).mul(first(steps))), inner, last(slopes).add(last(bends).mul(last(steps)))];
}

function gradient(input: Value, spacing: Value | Value[] | null, dim: number[] | null, edgeOrder: number): Value[] {
  check(edgeOrder === 1 || edgeOrder === 2, () => `edge_order must be 1 or 2, but is ${edgeOrder}`);
  const axes = dim ? wrapDims(dim, input.ndim).map((axis) => existingDim(input, axis)) : range(input.ndim);
  const spacings = Array.isArray(spacing) ? spacing : axes.map(() => spacing ?? constant(1, input.dtype));
  check(spacings.length === axes.length, () => `got ${spacings.length} spacings for ${axes.length} dimensions`);
  return axes.map((axis, position) => estimateSlope(input, axis, spacings[position], edgeOrder));
}

const estimating = {
  name: "gradient",
  doc: "Estimates the slope along each dimension from neighbouring samples.",
  only: "function",
  promotion: "float",
  returns: "Tensor[]",
} as const;
const edges = { dim: p.optional(p.ints), edge_order: p.withDefault(p.int, 1) };

defineOp({
  ...estimating,
  params: { input: p.tensor, spacing: p.optional(p.scalar), ...edges },
  decompose: ({ input, spacing, dim, edge_order }) => gradient(input, spacing, dim, edge_order),
});
defineOp({
  ...estimating,
  params: { input: p.tensor, spacing: p.operands, ...edges },
  decompose: ({ input, spacing, dim, edge_order }) => gradient(input, spacing, dim, edge_order),
});
