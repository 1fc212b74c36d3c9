import { isFloat, isHalf } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { type AxisRole, type Combiner, SCALAR_TYPES } from "../../ir/loop.ts";
import { batchAlongDims } from "./batching.ts";
import { where, wrapSmall } from "./elementwise.ts";
import { definePrimitive, type VjpContext } from "./primitive.ts";
import { bind, type Value } from "./value.ts";

export interface ReduceAttributes {
  readonly dims: readonly number[];
}

type Rule = (context: VjpContext<ReduceAttributes>) => Value[];

const shareAmongTies: Rule = ({ inputs: [x], attrs: { dims }, output, grad }) => {
  const wins = x.eq(output).to(grad.dtype);
  return [grad.div(wins.sum(dims, true)).mul(wins)];
};

/** The product of the others, with no division by zero, and with a right derivative of its own. */
const productOfOthers: Rule = ({ inputs: [x], attrs: { dims }, grad }) => {
  const isZero = x.eq(0);
  const [nonzero, zero] = [where(isZero, 1, x), where(isZero, x, 0)];
  const otherZeros = isZero.to("int32").sum(dims, true).sub(isZero.to("int32"));
  const zeroFactor = where(otherZeros.eq(0), 1, where(otherZeros.eq(1), zero.sum(dims, true).sub(zero), 0));
  return [grad.mul(nonzero.prod(dims, true).div(nonzero).mul(zeroFactor))];
};

function defineReduction(name: string, combiner: Combiner, vjp: Rule): void {
  const identity = combiner === "sum" ? 0 : combiner === "prod" ? 1 : undefined;
  definePrimitive<ReduceAttributes>({
    name,
    infer: ([x], { dims }) => {
      const empty = dims.find((dim) => S.equal(x.sizes[dim], 0));
      check(empty === undefined || identity !== undefined, () => `cannot reduce dimension ${empty}, which has size 0`);
      return [{ dtype: x.dtype, sizes: x.sizes.map((size, axis) => (dims.includes(axis) ? 1 : size)) }];
    },
    batch: batchAlongDims,
    vjp,
    lower: (lowering, { inputs: [input], attrs: { dims }, outputs: [output] }) => {
      const type = SCALAR_TYPES[input.dtype];
      if (dims.some((dim) => S.hint(input.sizes[dim]) === 0)) {
        return lowering.loop(output.sizes, [], (body, at) =>
          body.write(output, at, body.emit({ op: "constant", type, value: identity ?? 0 })),
        );
      }
      const roles = input.sizes.map((_, axis): AxisRole => (dims.includes(axis) ? "reduce" : "parallel"));
      lowering.loop(input.sizes, roles, (body, coordinates) => {
        let x = body.read(input, { coordinates });
        if (type === "bool") x = body.emit({ op: "cast", type: "i32", x });
        x = body.emit({ op: "reduce", type: type === "bool" ? "i32" : type, combiner, x });
        x = type === "bool" ? body.emit({ op: "cast", type, x }) : wrapSmall(body, x, input.dtype);
        if (isHalf(input.dtype)) x = body.emit({ op: "narrow", type, dtype: input.dtype, x });
        body.write(
          output,
          coordinates.map((c, axis) => (dims.includes(axis) ? body.affine(0) : c)),
          x,
        );
      });
    },
  });
}

defineReduction("sum", "sum", ({ grad }) => [grad]);
defineReduction("prod", "prod", productOfOthers);
defineReduction("amax", "max", shareAmongTies);
defineReduction("amin", "min", shareAmongTies);

export interface DotAttributes {
  /** How many leading axes both operands share. */
  readonly batch: number;
  /** How many axes are summed over: the last of the left operand, and those after the batch of the right one. */
  readonly depth: number;
}

/** Swaps the first `count` axes after the batch with the rest. */
function swapGroups(x: Value, batch: number, count: number): Value {
  return x.permute([...range(batch), ...range(x.ndim - batch - count, batch + count), ...range(count, batch)]);
}

export const dotPrimitive = definePrimitive<DotAttributes>({
  name: "dot",
  reads: "loader",
  infer: ([a, b], { batch, depth }) => {
    const shared = [...a.sizes.slice(0, batch), ...a.sizes.slice(a.ndim - depth)];
    check(
      S.allEqual(shared, b.sizes.slice(0, batch + depth)),
      () => `shapes ${S.show(a.sizes)} and ${S.show(b.sizes)} cannot be multiplied`,
    );
    // Decides emptiness now, while a guard can still be recorded.
    shared.slice(batch).forEach((size) => S.equal(size, 0));
    return [{ dtype: a.dtype, sizes: [...a.sizes.slice(0, a.ndim - depth), ...b.sizes.slice(batch + depth)] }];
  },
  vjp: ({ inputs: [a, b], attrs: { batch, depth }, grad }) => {
    const [rows, columns] = [a.ndim - batch - depth, b.ndim - batch - depth];
    return [
      dot(grad, swapGroups(b, batch, depth), { batch, depth: columns }),
      dot(swapGroups(a, batch, rows), grad, { batch, depth: rows }),
    ];
  },
  batch: ({ inputs: [a, b], mapped, attrs, rebind }) => {
    const { batch, depth } = attrs;
    if (mapped[0] && mapped[1]) return rebind([a, b], { batch: batch + 1, depth });
    // A batch on one side only is more rows, or more columns, of one product.
    if (mapped[0]) return [rebind([a.movedim(0, batch), b], attrs)[0].movedim(batch, 0)];
    return [rebind([a, b.movedim(0, batch + depth)], attrs)[0].movedim(a.ndim - depth, 0)];
  },
  lower: (lowering, { inputs: [a, b], attrs: { batch, depth }, outputs: [output] }) => {
    const type = SCALAR_TYPES[output.dtype];
    const summed = b.sizes.slice(batch, batch + depth);
    if (summed.some((size) => S.hint(size) === 0)) {
      return lowering.loop(output.sizes, [], (body, at) =>
        body.write(output, at, body.emit({ op: "constant", type, value: 0 })),
      );
    }
    const rowsEnd = a.ndim - depth;
    const isOuterProduct = S.product(summed) === 1;
    const roleOf = (axis: number): AxisRole =>
      axis < batch ? "parallel" : axis < rowsEnd ? "row" : axis < output.ndim ? "column" : "reduce";
    const roles = isOuterProduct ? [] : range(output.ndim + depth).map(roleOf);
    lowering.loop([...output.sizes, ...summed], roles, (body, at) => {
      const [outer, inner] = [at.slice(0, output.ndim), at.slice(output.ndim)];
      const x = body.read(a, { coordinates: [...outer.slice(0, rowsEnd), ...inner] });
      const y = body.read(b, { coordinates: [...outer.slice(0, batch), ...inner, ...outer.slice(rowsEnd)] });
      const result = body.emit(isOuterProduct ? { op: "binary", type, fn: "mul", x, y } : { op: "dot", type, x, y });
      body.write(output, outer, result);
    });
  },
});

/**
 * [batch…, rows…, depth…] times [batch…, depth…, columns…] gives [batch…, rows…, columns…]. Views, padding and
 * widening casts of an operand cost no memory, so this is also the implicit matrix product of a convolution.
 */
export function dot(a: Value, b: Value, attrs: DotAttributes): Value {
  check(a.dtype === b.dtype, () => `expected both operands to have one dtype, but got ${a.dtype} and ${b.dtype}`);
  check(a.dtype !== "bool", "matrix products are not defined for bool tensors");
  const wide = a.dtype === "float64" || a.dtype === "int64" ? a.dtype : isFloat(a.dtype) ? "float32" : "int32";
  return bind(dotPrimitive, [a.to(wide), b.to(wide)], attrs).to(a.dtype);
}

const leadingRowsPrimitive = definePrimitive({
  name: "dot_leading_rows",
  reads: "loader",
  infer: (inputs) => dotPrimitive.infer(inputs, { batch: 0, depth: 1 }),
  fallback: ([a, b]) => [dot(a, b, { batch: 0, depth: 1 })],
  lower: (lowering, { inputs: [a, b, count], outputs: [output] }) =>
    lowering.loop([...output.sizes, b.sizes[0]], ["row", "column", "reduce"], (body, [row, column, depth]) => {
      const limit = body.read(count, { coordinates: [] });
      const mask = body.emit({ op: "binary", type: "bool", fn: "lt", x: body.toRef(row), y: limit });
      const [x, y] = [body.read(a, { coordinates: [row, depth] }), body.read(b, { coordinates: [depth, column] })];
      body.write(output, [row, column], body.emit({ op: "dot", type: "f32", x, y, mask }));
    }),
});

/**
 * The float32 product of two matrices, of which only the first `count` rows are wanted: the others are undefined, and
 * cost next to nothing. `count` is a 0-dim int32 that stays on the device. The depth must be at least 2.
 */
export const dotLeadingRows = (a: Value, b: Value, count: Value): Value =>
  bind(leadingRowsPrimitive, [a.to("float32"), b.to("float32"), count], undefined);
