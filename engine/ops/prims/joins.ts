/** Primitives that put a tensor inside a larger one. */
import * as S from "../../core/size.ts";
import type { Size } from "../../core/size.ts";
import { type Ref, SCALAR_TYPES } from "../../ir/loop.ts";
import { batchAlongDim } from "./batching.ts";
import { where } from "./elementwise.ts";
import { definePrimitive } from "./primitive.ts";
import { full, fullLike } from "./sources.ts";
import { bind, type Value } from "./value.ts";

export interface PadAttributes {
  readonly dim: number;
  readonly before: Size;
  readonly after: Size;
  readonly step: number;
  readonly value: number;
}

const spanOf = (length: Size, step: number): Size => S.add(S.mul(S.sub(length, 1), step), 1);

export const padPrimitive = definePrimitive<PadAttributes>({
  name: "pad",
  batch: batchAlongDim,
  infer: ([x], { dim, before, after, step }) => [
    { dtype: x.dtype, sizes: x.sizes.with(dim, S.total([before, spanOf(x.sizes[dim], step), after])) },
  ],
  vjp: ({ inputs: [x], attrs: { dim, before, step }, grad }) => [grad.slice(dim, before, x.sizes[dim], step)],
  element: (body, { inputs: [x], attrs: { dim, before, after, step, value } }, at) => {
    const size = (extent: Size): Ref => body.toRef(body.affine(extent));
    const test = (fn: "le" | "lt" | "eq" | "and", a: Ref, b: Ref): Ref =>
      body.emit({ op: "binary", type: "bool", fn, x: a, y: b });
    const shifted = body.affine(S.mul(before, -1), [1, at.coordinates[dim]]);
    const [position, gap] = body.divMod(shifted, step);
    const tests: Ref[] = [];
    if (before !== 0) tests.push(test("le", size(0), body.toRef(shifted)));
    if (after !== 0) tests.push(test("lt", body.toRef(shifted), size(spanOf(x.sizes[dim], step))));
    if (step !== 1) tests.push(test("eq", body.toRef(gap), size(0)));
    const inside = tests.reduce((all, next) => test("and", all, next));
    const mask = at.mask === undefined ? inside : test("and", at.mask, inside);
    const type = SCALAR_TYPES[x.dtype];
    const element = body.read(x, { coordinates: at.coordinates.with(dim, position), mask });
    return body.emit({
      op: "select",
      type,
      condition: inside,
      x: element,
      y: body.emit({ op: "constant", type, value }),
    });
  },
});

/** Pads one dimension with `value`; a negative amount crops. With a `step`, elements are spread that far apart. */
export function pad(x: Value, dim: number, before: Size, after: Size, { step = 1, value = 0 } = {}): Value {
  if (before === 0 && after === 0 && step === 1) return x;
  if (S.equal(x.sizes[dim], 0)) return cat([x, full(x.sizes.with(dim, S.add(before, after)), value, x.dtype)], dim);
  if (S.atMost(0, before) && S.atMost(0, after)) return bind(padPrimitive, [x], { dim, before, after, step, value });
  const grown = pad(x, dim, S.max(before, 0), S.max(after, 0), { step, value });
  return grown.slice(dim, S.max(S.mul(before, -1), 0), S.total([before, spanOf(x.sizes[dim], step), after]));
}

export const catPrimitive = definePrimitive<{ dim: number }>({
  name: "cat",
  batch: batchAlongDim,
  infer: (inputs, { dim }) => [
    { dtype: inputs[0].dtype, sizes: inputs[0].sizes.with(dim, S.total(inputs.map((input) => input.sizes[dim]))) },
  ],
  vjp: ({ inputs, attrs: { dim }, grad }) => {
    let end: Size = 0;
    return inputs.map(({ sizes }) => grad.slice(dim, S.sub((end = S.add(end, sizes[dim])), sizes[dim]), sizes[dim]));
  },
  lower: (lowering, { inputs, attrs: { dim }, outputs: [output] }) => {
    let start: Size = 0;
    for (const input of inputs) {
      lowering.loop(input.sizes, [], (body, coordinates) => {
        const target = coordinates.with(dim, body.affine(start, [1, coordinates[dim]]));
        body.write(output, target, body.read(input, { coordinates }));
      });
      start = S.add(start, input.sizes[dim]);
    }
  },
});

/** The tensors have one dtype, and equal sizes but along `dim`. */
export const cat = (inputs: readonly Value[], dim: number): Value =>
  inputs.length === 1 ? inputs[0] : bind(catPrimitive, inputs, { dim });

export const updateSlicePrimitive = definePrimitive<{ dim: number; start: Size; step: number }>({
  name: "update_slice",
  batch: batchAlongDim,
  updatesFirstInput: true,
  infer: ([base]) => [base],
  vjp: ({ inputs: [, value], attrs: { dim, start, step }, grad }) => [
    updateSlice(grad, fullLike(value, 0), dim, start, step),
    grad.slice(dim, start, value.sizes[dim], step),
  ],
  lower: (lowering, { inputs: [base, value], attrs: { dim, start, step }, outputs: [output] }) => {
    lowering.copy(base, output);
    lowering.loop(value.sizes, [], (body, coordinates) => {
      const target = coordinates.with(dim, body.affine(start, [step, coordinates[dim]]));
      body.write(output, target, body.read(value, { coordinates }));
    });
  },
});

/** `base` with `value` in the place of a slice. */
export const updateSlice = (base: Value, value: Value, dim: number, start: Size, step = 1): Value =>
  bind(updateSlicePrimitive, [base, value], { dim, start, step });

/** What comes before and after each of the last axes. */
type Margins = readonly (readonly number[])[];

const framePrimitive = definePrimitive<{ margins: Margins }>({
  name: "frame",
  infer: ([x], { margins }) => [
    {
      dtype: x.dtype,
      sizes: x.sizes.map((size, axis) => S.total([size, ...(margins[axis - x.ndim + margins.length] ?? [])])),
    },
  ],
  fallback: ([x, fill], { margins }) => {
    const padded = (inner: Value): Value =>
      margins.reduce((grown, [before, after], i) => pad(grown, x.ndim - margins.length + i, before, after), inner);
    return [where(padded(fullLike(x, 1)), padded(x), fill)];
  },
  lower: (lowering, { inputs: [x, fill], attrs: { margins }, outputs: [output] }) => {
    lowering.loop(output.sizes, [], (body, at) => body.write(output, at, body.read(fill, { coordinates: [] })));
    lowering.loop(x.sizes, [], (body, coordinates) => {
      const target = coordinates.map((c, axis) =>
        body.affine(margins[axis - x.ndim + margins.length]?.[0] ?? 0, [1, c]),
      );
      body.write(output, target, body.read(x, { coordinates }));
    });
  },
});

/** Pads the last axes with a 0-dim `fill`. Unlike `pad` it takes memory, which whatever computes `x` can write straight into. */
export const frame = (x: Value, fill: Value, margins: Margins): Value =>
  margins.flat().every((margin) => margin === 0) ? x : bind(framePrimitive, [x, fill.to(x.dtype)], { margins });
