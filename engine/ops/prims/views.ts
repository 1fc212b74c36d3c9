/** Primitives that only move elements, and so are views of a strided tensor. */
import { check } from "../../core/errors.ts";
import { denseLayout, invertPermutation, range, reshapeLayout } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import type { Size } from "../../core/size.ts";
import { alignBatch, batchAlike, batchAlongDim, batchAlongDims } from "./batching.ts";
import { readBroadcast } from "./elementwise.ts";
import { type Addressing, scatter } from "./indexed.ts";
import { pad, updateSlice } from "./joins.ts";
import { type Coordinate, definePrimitive } from "./primitive.ts";
import { fullLike, positions } from "./sources.ts";
import { bind, sizeValue, type Value } from "./value.ts";

definePrimitive({
  name: "detach",
  batch: batchAlike,
  infer: ([x]) => [x],
  restride: (layout) => layout,
  unview: (_, value) => value,
  decompose: (inputs) => inputs,
});

/** Asks that axis 2 lie innermost in memory. Where it does not, this is a copy. */
export const channelsLastPrimitive = definePrimitive({
  name: "channels_last",
  batch: ({ inputs }) => inputs,
  cost: 0,
  infer: ([x]) => [x],
  vjp: ({ grad }) => [grad],
  restride: (layout) => layout,
  unview: (_, value) => value,
  element: (body, { inputs: [x] }, at) => body.read(x, at),
});

export const reshapePrimitive = definePrimitive<{ sizes: readonly Size[] }>({
  name: "reshape",
  batch: ({ inputs: [x], attrs, size }) => [x.reshape([size, ...attrs.sizes])],
  cost: 0,
  infer: ([x], { sizes }) => {
    check(
      S.equal(S.product(sizes), x.numel),
      () => `shape ${S.show(sizes)} is invalid for a tensor of shape ${S.show(x.sizes)}`,
    );
    return [{ dtype: x.dtype, sizes }];
  },
  vjp: ({ inputs: [x], grad }) => [grad.reshape(x.sizes)],
  restride: (layout, { sizes }) => reshapeLayout(layout, sizes),
  unview: (base, value) => value.reshape(base.sizes),
  element: (body, { inputs: [x], attrs: { sizes } }, at) => {
    // Axes are matched in groups of equal size, so that one that is only kept needs no division.
    const coordinates = x.sizes.map(() => body.affine(0));
    let [from, to] = [x.ndim, sizes.length];
    while (from > 0) {
      const end = from;
      let [have, need]: Size[] = [1, x.sizes[--from]];
      const terms: [Size, Coordinate][] = [];
      while ((have !== need || from === 0) && (from > 0 || to > 0)) {
        if (to > 0 && (from === 0 || S.hint(have) < S.hint(need))) {
          terms.push([have, at.coordinates[--to]]);
          have = S.mul(have, sizes[to]);
        } else need = S.mul(need, x.sizes[--from]);
      }
      let flat = body.affine(0, ...terms);
      for (let axis = end - 1; axis > from; axis--) [flat, coordinates[axis]] = body.divMod(flat, x.sizes[axis]);
      coordinates[from] = flat;
    }
    return body.read(x, { coordinates, mask: at.mask });
  },
});

export const permutePrimitive = definePrimitive<{ order: readonly number[] }>({
  name: "permute",
  batch: ({ inputs: [x], attrs }) => [x.permute([0, ...attrs.order.map((axis) => axis + 1)])],
  cost: 0,
  infer: ([x], { order }) => [{ dtype: x.dtype, sizes: order.map((axis) => x.sizes[axis]) }],
  vjp: ({ attrs, grad }) => [grad.permute(invertPermutation(attrs.order))],
  restride: ({ sizes, strides, offset }, { order }) => ({
    sizes: order.map((axis) => sizes[axis]),
    strides: order.map((axis) => strides[axis]),
    offset,
  }),
  unview: (_, value, { order }) => value.permute(invertPermutation(order)),
  element: (body, { inputs: [x], attrs }, { coordinates, mask }) =>
    body.read(x, { coordinates: invertPermutation(attrs.order).map((axis) => coordinates[axis]), mask }),
});

export const expandPrimitive = definePrimitive<{ sizes: readonly Size[] }>({
  name: "expand",
  batch: ({ inputs: [x], attrs: { sizes }, size }) => [alignBatch(x, sizes.length).expand([size, ...sizes])],
  cost: 0,
  infer: ([x], { sizes }) => {
    const extra = sizes.length - x.ndim;
    check(
      extra >= 0 &&
        x.sizes.every(
          (size, axis) => size === sizes[axis + extra] || S.equal(size, 1) || S.equal(size, sizes[axis + extra]),
        ),
      () => `a tensor of shape ${S.show(x.sizes)} cannot be broadcast to ${S.show(sizes)}`,
    );
    return [{ dtype: x.dtype, sizes }];
  },
  vjp: ({ grad }) => [grad],
  restride: (layout, { sizes }) => {
    const extra = sizes.length - layout.sizes.length;
    const strideOf = (size: Size, axis: number): Size => {
      const old = layout.sizes[axis - extra];
      return axis < extra || (old !== size && S.hint(old) === 1) ? 0 : layout.strides[axis - extra];
    };
    return { sizes, strides: sizes.map(strideOf), offset: layout.offset };
  },
  unview: (base, value) => value.reshape(base.sizes),
  repeats: true,
  element: (body, { inputs: [x], outputs: [output] }, at) => readBroadcast(body, x, output, at),
});

export interface SliceAttributes {
  readonly dim: number;
  readonly start: Size;
  readonly length: Size;
  readonly step: number;
}

definePrimitive<SliceAttributes>({
  name: "slice",
  batch: batchAlongDim,
  cost: 0,
  infer: ([x], { dim, length }) => [{ dtype: x.dtype, sizes: x.sizes.with(dim, length) }],
  vjp: ({ inputs: [x], attrs: { dim, start, length, step }, grad }) => {
    if (S.equal(length, 0)) return [fullLike(x, 0)];
    const end = S.add(start, S.add(S.mul(S.sub(length, 1), step), 1));
    return [pad(grad, dim, start, S.sub(x.sizes[dim], end), { step })];
  },
  restride: ({ sizes, strides, offset }, { dim, start, length, step }) => ({
    sizes: sizes.with(dim, length),
    strides: strides.with(dim, S.mul(strides[dim], step)),
    offset: S.add(offset, S.mul(start, strides[dim])),
  }),
  unview: (base, value, { dim, start, step }) => updateSlice(base, value, dim, start, step),
  element: (body, { inputs: [x], attrs: { dim, start, step } }, { coordinates, mask }) =>
    body.read(x, { coordinates: coordinates.with(dim, body.affine(start, [step, coordinates[dim]])), mask }),
});

/** Not a view: tensors have no negative strides. */
definePrimitive<{ dims: readonly number[] }>({
  name: "flip",
  batch: batchAlongDims,
  cost: 0,
  infer: ([x]) => [x],
  vjp: ({ attrs, grad }) => [grad.flip(attrs.dims)],
  element: (body, { inputs: [x], attrs: { dims } }, at) => {
    const coordinates = at.coordinates.map((coordinate, axis) =>
      dims.includes(axis) ? body.affine(S.sub(x.sizes[axis], 1), [-1, coordinate]) : coordinate,
    );
    return body.read(x, { coordinates, mask: at.mask });
  },
});

/** Position `p` of the result is position `starts[d] + Σ steps[d][a] · p[a]` along each dimension `d` of the input. */
export interface WindowAttributes {
  readonly sizes: readonly Size[];
  readonly starts: readonly Size[];
  readonly steps: readonly (readonly Size[])[];
}

function windowAddressing({ sizes, starts, steps }: WindowAttributes): Addressing {
  return steps.map((row, dim) => {
    const used = range(row.length).filter((axis) => row[axis] !== 0);
    if (used.length === 1 && row[used[0]] === 1 && starts[dim] === 0) return used[0];
    const terms = used.map((axis) => positions(sizes, axis).mul(sizeValue(row[axis], "int32")));
    return terms.reduce((sum, term) => sum.add(term), sizeValue(starts[dim], "int32"));
  });
}

export const windowPrimitive = definePrimitive<WindowAttributes>({
  name: "window",
  batch: ({ inputs, attrs: { sizes, starts, steps }, size, rebind }) =>
    rebind(inputs, {
      sizes: [size, ...sizes],
      starts: [0, ...starts],
      steps: [[1, ...sizes.map(() => 0)], ...steps.map((row) => [0, ...row])],
    }),
  cost: 0,
  infer: ([x], { sizes }) => [{ dtype: x.dtype, sizes }],
  vjp: ({ inputs: [x], attrs, grad }) => [scatter(fullLike(x, 0), windowAddressing(attrs), grad, "sum")],
  restride: ({ strides, offset }, { sizes, starts, steps }) => ({
    sizes,
    strides: sizes.map((_, axis) => S.total(steps.map((row, dim) => S.mul(row[axis], strides[dim])))),
    offset: S.add(offset, S.total(starts.map((start, dim) => S.mul(start, strides[dim])))),
  }),
  unview: (base, value, attrs) => scatter(base, windowAddressing(attrs), value),
  repeats: true,
  element: (body, { inputs: [x], attrs: { starts, steps } }, at) => {
    const coordinates = steps.map((row, dim) =>
      body.affine(starts[dim], ...row.map((step, axis) => [step, at.coordinates[axis]] as const)),
    );
    return body.read(x, { coordinates, mask: at.mask });
  },
});

/** Any affine view: diagonals, sliding windows. The caller sees to it that every position is in range. */
export const window = (x: Value, attrs: WindowAttributes): Value => bind(windowPrimitive, [x], attrs);

/** `as_strided` over the row-major order of `x`. */
export const strided = (
  x: Value,
  sizes: readonly Size[],
  strides = denseLayout(sizes).strides,
  offset: Size = 0,
): Value => window(x.reshape([x.numel]), { sizes, starts: [offset], steps: [strides] });
