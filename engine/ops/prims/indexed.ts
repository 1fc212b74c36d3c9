/** Reading and writing at positions that tensors hold. */
import { type DType, ELEMENT_BYTES, isFloat, isInteger } from "../../core/dtype.ts";
import { check, IndexError } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import type { Size } from "../../core/size.ts";
import type { Combiner } from "../../ir/loop.ts";
import { alignBatch, allBatched } from "./batching.ts";
import { readBroadcast, where } from "./elementwise.ts";
import { type Body, type Coordinate, definePrimitive, type Point } from "./primitive.ts";
import { full, fullLike } from "./sources.ts";
import { bind, type Value } from "./value.ts";

/**
 * How each dimension of the indexed tensor is addressed from a position in the other one: by an integer tensor
 * that broadcasts to that other one's shape, or by the number of the axis that it follows.
 */
export type Addressing = readonly (Value | number)[];

/** Null stands for the next index input. */
type Axes = readonly (number | null)[];

function splitAddressing(indexed: Value, addressing: Addressing): { axes: Axes; indices: Value[] } {
  const indices = addressing.filter((entry) => typeof entry !== "number");
  for (const { dtype } of indices) {
    check(isInteger(dtype), () => `indices must be integers, not ${dtype}: make them with { dtype: torch.int64 }`);
  }
  addressing.forEach((entry, dim) => {
    if (typeof entry !== "number" && S.equal(indexed.sizes[dim], 0)) {
      throw new IndexError(`cannot index dimension ${dim}, which has size 0`);
    }
  });
  return { axes: addressing.map((entry) => (typeof entry === "number" ? entry : null)), indices };
}

function joinAddressing(axes: Axes, indices: readonly Value[]): Addressing {
  let next = 0;
  return axes.map((axis) => axis ?? indices[next++]);
}

function locate(body: Body, indexed: Value, addressing: Addressing, other: Value, at: Point): Coordinate[] {
  return addressing.map((entry, dim) => {
    if (typeof entry === "number") return at.coordinates[entry];
    const x = readBroadcast(body, entry, other, at);
    const limit = body.toRef(body.affine(indexed.sizes[dim]));
    return body.fromRef(body.emit({ op: "bound", type: "i32", x, limit, mask: at.mask }));
  });
}

const shiftAxes = (axes: Axes): Axes => axes.map((axis) => (axis === null ? null : axis + 1));

export const gatherPrimitive = definePrimitive<{ axes: Axes; sizes: readonly Size[] }>({
  name: "gather",
  batch: ({ inputs: [x, ...indices], mapped, attrs: { axes, sizes }, size, rebind }) => {
    const aligned = indices.map((index, position) => (mapped[position + 1] ? alignBatch(index, sizes.length) : index));
    return rebind([x, ...aligned], { axes: [...(mapped[0] ? [0] : []), ...shiftAxes(axes)], sizes: [size, ...sizes] });
  },
  cost: 2,
  infer: ([x], { sizes }) => [{ dtype: x.dtype, sizes }],
  vjp: ({ inputs: [x, ...indices], attrs, grad }) => [
    scatter(fullLike(x, 0), joinAddressing(attrs.axes, indices), grad, "sum"),
  ],
  element: (body, { inputs: [x, ...indices], attrs, outputs }, at) => {
    const coordinates = locate(body, x, joinAddressing(attrs.axes, indices), outputs[0], at);
    return body.read(x, { coordinates, mask: at.mask });
  },
});

/** A tensor of shape `sizes`, picked from `x`. An index outside [0, size) is an IndexError. */
export function gather(x: Value, addressing: Addressing, sizes: readonly Size[]): Value {
  // With nothing to pick, no index is wrong; the sum keeps the result attached to x for autograd.
  if (sizes.some((size) => S.equal(size, 0))) return full(sizes, 0, x.dtype).add(x.sum());
  const { axes, indices } = splitAddressing(x, addressing);
  return bind(gatherPrimitive, [x, ...indices], { axes, sizes });
}

export const scatterPrimitive = definePrimitive<{ axes: Axes; combiner?: Combiner }>({
  name: "scatter",
  batch: (context) => {
    const [base, updates, ...indices] = allBatched(context);
    const aligned = indices.map((index) => alignBatch(index, updates.ndim - 1));
    return context.rebind([base, updates, ...aligned], {
      ...context.attrs,
      axes: [0, ...shiftAxes(context.attrs.axes)],
    });
  },
  updatesFirstInput: true,
  infer: ([base]) => [base],
  vjp: ({ inputs: [base, updates, ...indices], attrs: { axes, combiner }, output, grad }) => {
    const addressing = joinAddressing(axes, indices);
    const pick = (x: Value): Value => gather(x, addressing, updates.sizes);
    if (combiner === "sum") return [grad, pick(grad)];
    if (combiner === undefined) return [scatter(grad, addressing, fullLike(updates, 0)), pick(grad)];
    if (combiner === "prod") {
      // Zeros are counted apart, so that nothing is divided by one.
      const nonzero = (x: Value): Value => where(x.eq(0), 1, x);
      const product = scatter(nonzero(base), addressing, nonzero(updates), "prod");
      const zeros = scatter(base.eq(0).to("int32"), addressing, updates.eq(0).to("int32"), "sum");
      const others = (x: Value, all: Value, count: Value): Value =>
        where(count.gt(x.eq(0).to("int32")), 0, all.div(nonzero(x)));
      return [grad.mul(others(base, product, zeros)), pick(grad).mul(others(updates, pick(product), pick(zeros)))];
    }
    const [baseWins, updateWins] = [base.eq(output).to(grad.dtype), updates.eq(pick(output)).to(grad.dtype)];
    const share = grad.div(scatter(baseWins, addressing, updateWins, "sum"));
    return [share.mul(baseWins), pick(share).mul(updateWins)];
  },
  lower: (lowering, { inputs: [base, updates, ...indices], attrs: { axes, combiner }, outputs: [output] }) => {
    lowering.copy(base, output);
    lowering.loop(updates.sizes, [], (body, coordinates) => {
      const target = locate(body, base, joinAddressing(axes, indices), updates, { coordinates });
      body.write(output, target, body.read(updates, { coordinates }), combiner);
    });
  },
});

/** The dtype that atomics, scans and sorts work in. */
export const wordType = (dtype: DType): DType =>
  ELEMENT_BYTES[dtype] >= 4 ? dtype : isFloat(dtype) ? "float32" : "int32";

/** `base` with each element of `updates` written, or combined, where `addressing` says. The mirror of `gather`. */
export function scatter(base: Value, addressing: Addressing, updates: Value, combiner?: Combiner): Value {
  if (updates.isEmpty) return base.add(updates.sum().to(base.dtype));
  const { axes, indices } = splitAddressing(base, addressing);
  const dtype = combiner ? wordType(base.dtype) : base.dtype;
  return bind(scatterPrimitive, [base.to(dtype), updates.to(dtype), ...indices], { axes, combiner }).to(base.dtype);
}

/** `torch.gather`'s addressing: `index` along `dim`, and the same position along the other axes. */
export const along = (index: Value, dim: number): Addressing =>
  index.sizes.map((_, axis) => (axis === dim ? index : axis));

/** `index_select`'s addressing: the 1-D `index` along `dim` of a tensor of rank `ndim`. */
export function selecting(index: Value, dim: number, ndim: number): Addressing {
  const shaped = index.reshape([index.numel, ...new Array<number>(ndim - dim - 1).fill(1)]);
  return Array.from({ length: ndim }, (_, axis) => (axis === dim ? shaped : axis));
}
