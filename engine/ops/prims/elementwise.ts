import { type DType, ELEMENT_BYTES, isFloat, isHalf, isInteger } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { broadcastSizes } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import {
  type BinaryOp,
  FLOAT_UNARY_OPS,
  type Ref,
  SCALAR_TYPES,
  type UnaryOp,
  DTYPE_OF_TYPE,
  unaryResult,
} from "../../ir/loop.ts";
import { batchAlike, batchPointwise } from "./batching.ts";
import { type Body, definePrimitive, type Node, type Point, type VjpContext } from "./primitive.ts";
import { fullLike } from "./sources.ts";
import { bind, type Operand, unify, type Value } from "./value.ts";

/** Reads `input` as broadcast to `output`. */
export function readBroadcast(body: Body, input: Value, output: Value, at: Point): Ref {
  const extra = output.ndim - input.ndim;
  const coordinates = input.sizes.map((size, axis) =>
    size !== output.sizes[axis + extra] && S.hint(size) === 1 ? body.affine(0) : at.coordinates[axis + extra],
  );
  return body.read(input, { coordinates, mask: at.mask });
}

const readInputs = (body: Body, node: Node, at: Point): Ref[] =>
  node.inputs.map((input) => readBroadcast(body, input, node.outputs[0], at));

const isSmallInteger = (dtype: DType): boolean => isInteger(dtype) && ELEMENT_BYTES[dtype] < 4;

/** Small integers are computed in 32 bits, and must wrap even where no store follows. */
export const wrapSmall = (body: Body, x: Ref, dtype: DType): Ref =>
  isSmallInteger(dtype) ? body.emit({ op: "narrow", type: "i32", dtype, x }) : x;

const wherePrimitive = definePrimitive({
  name: "where",
  batch: batchPointwise,
  infer: (inputs) => [{ dtype: inputs[1].dtype, sizes: broadcastSizes(...inputs.map((input) => input.sizes)) }],
  vjp: ({ inputs: [condition], grad }) => [null, where(condition, grad, 0), where(condition, 0, grad)],
  element: (body, node, at) => {
    const [condition, x, y] = readInputs(body, node, at);
    return body.emit({ op: "select", type: SCALAR_TYPES[node.outputs[0].dtype], condition, x, y });
  },
});

/** Two numbers give float32. */
export const where = (condition: Value, x: Operand, y: Operand): Value =>
  bind(wherePrimitive, [condition.to("bool"), ...unify(x, y)], undefined);

/** -1, 0 or 1; 0 for NaN. */
export const sign = (x: Value): Value => x.gt(0).to(x.dtype).sub(x.lt(0).to(x.dtype));

export const castPrimitive = definePrimitive<{ dtype: DType }>({
  name: "cast",
  batch: batchPointwise,
  infer: ([x], { dtype }) => [{ dtype, sizes: x.sizes }],
  vjp: ({ grad }) => [grad],
  element: (body, { inputs: [input], attrs: { dtype } }, at) => {
    const type = SCALAR_TYPES[dtype];
    let x = body.read(input, at);
    if (SCALAR_TYPES[input.dtype] !== type) x = body.emit({ op: "cast", type, x });
    return isHalf(dtype) ? body.emit({ op: "narrow", type, dtype, x }) : wrapSmall(body, x, dtype);
  },
});

type Derivative = (grad: Value, x: Value, y: Value) => Value;
const flat: Derivative = (grad) => fullLike(grad, 0);

const UNARY: Record<UnaryOp, Derivative | null> = {
  neg: (grad) => grad.neg(),
  abs: (grad, x) => grad.mul(sign(x)),
  not: null,
  signbit: null,
  reinterpret: null,
  exp: (grad, _, y) => grad.mul(y),
  expm1: (grad, _, y) => grad.mul(y.add(1)),
  log: (grad, x) => grad.div(x),
  log1p: (grad, x) => grad.div(x.add(1)),
  sqrt: (grad, _, y) => grad.div(y.mul(2)),
  rsqrt: (grad, _, y) => grad.mul(y.mul(y).mul(y).mul(-0.5)),
  sin: (grad, x) => grad.mul(x.cos()),
  cos: (grad, x) => grad.mul(x.sin().neg()),
  tanh: (grad, _, y) => grad.mul(y.square().rsub(1)),
  erf: (grad, x) =>
    grad.mul(
      x
        .square()
        .neg()
        .exp()
        .mul(2 / Math.sqrt(Math.PI)),
    ),
  floor: flat,
  ceil: flat,
  trunc: flat,
  round: flat,
};

const COSTLY = new Set(["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "pow", "atan2", "rem"]);
const costOf = (fn: string): number => (COSTLY.has(fn) ? 8 : 1);

for (const [fn, derivative] of Object.entries(UNARY) as [UnaryOp, Derivative | null][]) {
  const needsFloat = fn === "signbit" || (FLOAT_UNARY_OPS as readonly string[]).includes(fn);
  const resultOf = (x: Value): DType => {
    const type = unaryResult(fn, SCALAR_TYPES[x.dtype]);
    return type === SCALAR_TYPES[x.dtype] ? x.dtype : DTYPE_OF_TYPE[type];
  };
  definePrimitive({
    name: fn,
    batch: batchPointwise,
    cost: costOf(fn),
    infer: ([x]) => {
      const fits = needsFloat ? isFloat(x.dtype) : fn === "not" ? !isFloat(x.dtype) : x.dtype !== "bool";
      check(fits, () => `${fn} is not defined for ${x.dtype} tensors`);
      return [{ dtype: resultOf(x), sizes: x.sizes }];
    },
    vjp: derivative ? ({ grad, inputs, output }) => [derivative(grad, inputs[0], output)] : undefined,
    element: (body, { inputs: [input] }, at) => {
      const dtype = resultOf(input);
      return wrapSmall(body, body.emit({ op: "unary", type: SCALAR_TYPES[dtype], fn, x: body.read(input, at) }), dtype);
    },
  });
}

type BinaryRule = (context: VjpContext<undefined>) => (Value | null)[];

/** A tie splits the gradient, and a NaN gives it to both sides. */
const extremum =
  (loses: (a: Value, b: Value) => Value): BinaryRule =>
  ({ inputs: [x, y], grad }) => {
    const share = where(x.eq(y), grad.mul(0.5), grad);
    return [where(loses(x, y), 0, share), where(loses(y, x), 0, share)];
  };

const BINARY: Record<BinaryOp, BinaryRule | undefined> = {
  add: ({ grad }) => [grad, grad],
  sub: ({ grad }) => [grad, grad.neg()],
  mul: ({ inputs: [x, y], grad }) => [grad.mul(y), grad.mul(x)],
  div: ({ inputs: [x, y], grad }) => [grad.div(y), grad.neg().mul(x.div(y).div(y))],
  rem: ({ inputs: [x, y], grad }) => [grad, grad.neg().mul(x.div(y).trunc())],
  pow: ({ inputs: [x, y], output, grad }) => [
    where(y.eq(0), 0, grad.mul(y.mul(x.pow(y.sub(1))))),
    grad.mul(where(x.eq(0).and(y.ge(0)), 0, output.mul(x.log()))),
  ],
  atan2: ({ inputs: [y, x], grad }) => {
    const radius = x.square().add(y.square());
    const scaled = grad.mul(where(radius.eq(0), 0, radius.rdiv(1)));
    return [scaled.mul(x), scaled.mul(y.neg())];
  },
  min: extremum((a, b) => a.gt(b)),
  max: extremum((a, b) => a.lt(b)),
  and: undefined,
  or: undefined,
  xor: undefined,
  shl: undefined,
  shr: undefined,
  eq: undefined,
  ne: undefined,
  lt: undefined,
  le: undefined,
};

const COMPARISONS = new Set(["eq", "ne", "lt", "le"]);
const BITWISE = new Set(["and", "or", "xor", "shl", "shr"]);
const NATIVE_ON_BOOL = new Set(["and", "or", "xor", "eq", "ne"]);
const NAMES: Partial<Record<BinaryOp, string>> = { min: "minimum", max: "maximum" };

for (const [fn, vjp] of Object.entries(BINARY) as [BinaryOp, BinaryRule | undefined][]) {
  definePrimitive({
    name: NAMES[fn] ?? fn,
    batch: batchPointwise,
    cost: costOf(fn),
    infer: ([x, y]) => {
      const fits = fn === "pow" || fn === "atan2" ? isFloat(x.dtype) : !BITWISE.has(fn) || !isFloat(x.dtype);
      check(fits, () => `${BITWISE.has(fn) ? "bitwise " : ""}${fn} is not defined for ${x.dtype} tensors`);
      return [{ dtype: COMPARISONS.has(fn) ? "bool" : x.dtype, sizes: broadcastSizes(x.sizes, y.sizes) }];
    },
    vjp,
    element: (body, node, at) => {
      const { dtype } = node.outputs[0];
      const operands = readInputs(body, node, at);
      if (node.inputs[0].dtype !== "bool" || NATIVE_ON_BOOL.has(fn)) {
        const [x, y] = operands;
        return wrapSmall(body, body.emit({ op: "binary", type: SCALAR_TYPES[dtype], fn, x, y }), dtype);
      }
      const [x, y] = operands.map((ref) => body.emit({ op: "cast", type: "i32", x: ref }));
      if (COMPARISONS.has(fn)) return body.emit({ op: "binary", type: "bool", fn, x, y });
      return body.emit({ op: "cast", type: "bool", x: body.emit({ op: "binary", type: "i32", fn, x, y }) });
    },
  });
}

/** The second value, with the first one's gradient: what a write leaves when autograd does not see it. */
export const overwritePrimitive = definePrimitive({
  name: "overwrite",
  batch: batchAlike,
  infer: ([old]) => [old],
  vjp: ({ grad }) => [grad, null],
  decompose: ([, value]) => [value],
});

/** The second value, which cuts the first one's gradient to zeros: what a write leaves when autograd sees it. */
export const replacePrimitive = definePrimitive({
  name: "replace",
  batch: batchAlike,
  infer: ([old]) => [old],
  vjp: ({ grad }) => [fullLike(grad, 0), grad],
  decompose: ([, value]) => [value],
});
