/** A user's function of single elements, such as a `score_mod`, in a form that a block program can hold and differentiate. */
import * as tl from "../../backend/lang/index.ts";
import { currentBuilder } from "../../backend/lang/trace.ts";
import type { DType } from "../../core/dtype.ts";
import type { Size } from "../../core/size.ts";
import {
  type BinaryOp,
  type Instruction,
  operandsOf,
  type Ref,
  type ScalarType,
  type UnaryOp,
  DTYPE_OF_TYPE,
} from "../../ir/loop.ts";
import type { Value } from "../prims/index.ts";

/**
 * The body of a loop with no axes. Its first buffers are the arguments, and the others the tensors that it has captured,
 * in row-major order. A cast to the same type stands for `detach`.
 */
export interface Formula {
  readonly body: readonly Instruction<Size>[];
  readonly arity: number;
  readonly captured: readonly DType[];
  readonly scalars: readonly ScalarType[];
  readonly results: readonly Ref[];
}

/** Attributes and operator arguments are keys of caches, so they name a formula by its position here. */
export const formulas: Formula[] = [];

/** A formula's numbers as a kernel's parameters. One of int32 would be a size, which is fixed in the graph. */
export const numbersFor = (formula: number, given: readonly Value[]): Value[] =>
  formulas[formula]?.scalars.map((type, at) => given[at].to(type === "i32" ? "int64" : DTYPE_OF_TYPE[type])) ?? [];

/** What a kernel was passed for a formula. */
export interface Surroundings {
  readonly captured: readonly tl.Pointer[];
  readonly scalars: readonly tl.Block[];
}

type Partials = (x: tl.Block, y: tl.Block, result: tl.Block) => readonly tl.BlockLike[];

const inverse = (x: tl.Block): tl.Block => tl.full([], 1, x.dtype).div(x);
const share = (wins: tl.Block, ties: tl.Block): tl.Block => tl.where(ties, 0.5, wins.to("float32"));

/** The derivative by each operand. A function that is absent has none. */
const PARTIALS: Partial<Record<UnaryOp | BinaryOp, Partials>> = {
  neg: () => [-1],
  abs: (x) => [x.gt(0).sub(x.lt(0))],
  exp: (_x, _y, result) => [result],
  expm1: (_x, _y, result) => [result.add(1)],
  log: (x) => [inverse(x)],
  log1p: (x) => [inverse(x.add(1))],
  sqrt: (x) => [tl.rsqrt(x).mul(0.5)],
  rsqrt: (x, _y, result) => [result.div(x).mul(-0.5)],
  sin: (x) => [tl.cos(x)],
  cos: (x) => [tl.sin(x).neg()],
  tanh: (_x, _y, result) => [result.mul(result).neg().add(1)],
  erf: (x) => [tl.exp(x.mul(x).neg()).mul(2 / Math.sqrt(Math.PI))],
  add: () => [1, 1],
  sub: () => [1, -1],
  mul: (x, y) => [y, x],
  div: (_x, y, result) => [inverse(y), result.div(y).neg()],
  rem: (x, y) => [1, tl.trunc(x.div(y)).neg()],
  pow: (x, y, result) => [tl.where(y.eq(0), 0, y.mul(x.pow(y.sub(1)))), tl.where(x.eq(0), 0, result.mul(tl.log(x)))],
  atan2: (x, y) => [y, x.neg()].map((top) => top.div(x.mul(x).add(y.mul(y)))),
  min: (x, y) => [share(x.lt(y), x.eq(y)), share(y.lt(x), x.eq(y))],
  max: (x, y) => [share(x.gt(y), x.eq(y)), share(y.gt(x), x.eq(y))],
};

/** Sums over the axes along which `shape` was broadcast. */
function summedTo(x: tl.Block, shape: readonly number[]): tl.Block {
  let total = x;
  while (total.shape.length > shape.length) total = tl.sum(total, 0);
  for (const [axis, size] of total.shape.entries())
    if (size > 1 && shape.at(axis - total.shape.length) === 1) total = tl.sum(total, axis, { keep_dims: true });
  return total;
}

/** A formula applied to whole blocks, inside a kernel's body. */
export class Applied {
  private readonly values: tl.Block[] = [];
  private readonly offsets = new Map<Ref, tl.Block>();

  /** Where `matters` is false, an index may be out of range. */
  constructor(
    private readonly formula: Formula,
    private readonly args: readonly tl.Block[],
    private readonly around: Surroundings,
    private readonly matters?: tl.Block,
  ) {
    formula.body.forEach((instruction, ref) => this.values.push(this.compute(instruction, ref)));
  }

  get results(): tl.Block[] {
    return this.formula.results.map((ref) => this.values[ref]);
  }

  private compute(instruction: Instruction<Size>, ref: Ref): tl.Block {
    const { values, formula, around } = this;
    const get = (operand: Ref): Ref => values[operand].ref;
    const mask = "mask" in instruction && instruction.mask !== undefined ? values[instruction.mask] : undefined;
    const builder = currentBuilder();
    switch (instruction.op) {
      case "constant":
        return new tl.Block(builder.constant(instruction.type, instruction.value));
      case "scalar":
        return around.scalars[instruction.slot].to(DTYPE_OF_TYPE[instruction.type]);
      case "index":
      case "load": {
        if (instruction.op === "load" && instruction.buffer < formula.arity) return this.args[instruction.buffer];
        const { offset, dynamic } = instruction.index;
        const index = tl.full([], offset as number, "int32").add(dynamic === undefined ? 0 : values[dynamic]);
        this.offsets.set(ref, index);
        return instruction.op === "index"
          ? index
          : tl.load(around.captured[instruction.buffer - formula.arity].add(index), { mask });
      }
      case "unary":
        return new tl.Block(builder.unary(instruction.fn, get(instruction.x)));
      case "binary":
        return new tl.Block(builder.binary(instruction.fn, get(instruction.x), get(instruction.y)));
      case "select":
        return tl.where(values[instruction.condition], values[instruction.x], values[instruction.y]);
      case "cast":
        return new tl.Block(builder.cast(get(instruction.x), instruction.type));
      case "narrow":
        return values[instruction.x].to(instruction.dtype);
      default: {
        const { x, limit } = instruction as Instruction<Size> & { op: "bound" };
        const enabled = this.matters && mask ? mask.and(this.matters) : (mask ?? this.matters);
        // An index that does not vary over the block is checked once, whether or not any of the block matters.
        const isSpread = values[x].shape.length >= 2 && !values[x].shape.includes(1);
        return tl.check_index(values[x], values[limit], { mask: isSpread ? enabled : mask });
      }
    }
  }

  /** Gives the gradients of the arguments, and adds those of the captured tensors to their pointers among `sinks`. */
  backward(
    grads: readonly (tl.Block | undefined)[],
    sinks: readonly (tl.Pointer | undefined)[] = [],
  ): (tl.Block | undefined)[] {
    const { body, results, arity } = this.formula;
    const { values } = this;
    const adjoints = new Map<Ref, tl.Block>();
    const send = (ref: Ref, grad: tl.Block): unknown =>
      values[ref].dtype.startsWith("float") && adjoints.set(ref, adjoints.get(ref)?.add(grad) ?? grad);
    results.forEach((ref, at) => grads[at] && send(ref, grads[at]));
    const found = new Array<tl.Block | undefined>(arity).fill(undefined);
    for (let ref = body.length - 1; ref >= 0; ref--) {
      const [instruction, grad] = [body[ref], adjoints.get(ref)];
      if (!grad) continue;
      if (instruction.op === "load" && instruction.buffer < arity) {
        found[instruction.buffer] = found[instruction.buffer]?.add(grad) ?? grad;
      } else if (instruction.op === "load") {
        const [sink, index] = [sinks[instruction.buffer - arity], this.offsets.get(ref) as tl.Block];
        const counted = [this.matters, values[instruction.mask ?? -1]].reduce<tl.Block>(
          (x, mask) => (mask ? tl.where(mask, x, 0) : x),
          grad,
        );
        if (sink) tl.atomic_add(sink.add(index), summedTo(counted, index.shape));
      } else if (instruction.op === "select") {
        send(instruction.x, tl.where(values[instruction.condition], grad, 0));
        send(instruction.y, tl.where(values[instruction.condition], 0, grad));
      } else if (
        instruction.op === "narrow" ||
        (instruction.op === "cast" && values[instruction.x].type !== instruction.type)
      ) {
        send(instruction.x, grad);
      } else if (instruction.op === "unary" || instruction.op === "binary") {
        const operands = operandsOf(instruction);
        const partials = PARTIALS[instruction.fn]?.(values[operands[0]], values[operands[1]], values[ref]) ?? [];
        partials.forEach((partial, at) => send(operands[at], partial === 1 ? grad : grad.mul(partial)));
      }
    }
    return found;
  }
}
