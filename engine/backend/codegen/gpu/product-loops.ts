/** Finds the loops of a block program that do nothing but sum products, which a back end's own tiles can run. */
import { type BlockInstruction, type BlockProgram, blockOperands, bodyEnds, isEffect } from "../../../ir/block.ts";
import type { Ref } from "../../../ir/loop.ts";

/** `variable += dot(x, y)` in each iteration, where any element of `x` and `y` can be computed by itself. */
export interface ProductLoop {
  readonly loop: Ref;
  readonly variable: Ref;
  readonly dot: Ref;
  readonly operands: readonly [Ref, Ref];
}

/** Their values depend on when they run, or on other elements. */
const STATEFUL = ["reduce", "read", "variable", "bound", "take", "atomic", "dot", "for"];

export function findProductLoops({ body, buffers }: BlockProgram): ProductLoop[] {
  const isPure = (each: BlockInstruction): boolean =>
    !isEffect(each) && !STATEFUL.includes(each.op) && (each.op !== "load" || buffers[each.buffer].access === "read");
  const isZero = (ref: Ref): boolean => {
    const each = body[ref];
    return each.op === "broadcast" ? isZero(each.x) : each.op === "constant" && each.value === 0;
  };
  return [...bodyEnds(body)].flatMap(([loop, end]): ProductLoop[] => {
    const impure = [...body.keys()].slice(loop + 1, end).filter((ref) => !isPure(body[ref]));
    const [read, dot, assign] = ["read", "dot", "assign"].map(
      (op) => impure.find((ref) => body[ref].op === op) ?? loop,
    );
    const [current, product, update] = [body[read], body[dot], body[assign]];
    if (body[loop].op !== "for" || impure.length !== 3) return [];
    if (current.op !== "read" || product.op !== "dot" || update.op !== "assign") return [];
    const sum = body[update.x];
    const accumulates =
      update.x === dot
        ? product.accumulator === read
        : sum.op === "binary" &&
          sum.fn === "add" &&
          isZero(product.accumulator) &&
          [read, dot].every((ref) => blockOperands(sum).includes(ref));
    const needed = new Set([product.x, product.y]);
    const isGiven = (ref: Ref): boolean => ref <= loop && body[ref].shape.length === 0;
    for (const ref of needed) if (!isGiven(ref)) for (const operand of blockOperands(body[ref])) needed.add(operand);
    const fits =
      accumulates &&
      current.variable === update.variable &&
      current.shape.join() === product.shape.join() &&
      [...needed].every((ref) => isGiven(ref) || isPure(body[ref]));
    return fits ? [{ loop, variable: update.variable, dot, operands: [product.x, product.y] }] : [];
  });
}

/** Whether all of a block's values are float16's. */
export function isHalf(program: BlockProgram, ref: Ref): boolean {
  const each = program.body[ref];
  if (each.op === "load") return program.buffers[each.buffer].dtype === "float16";
  if (each.op === "narrow") return each.dtype === "float16";
  if (each.op === "constant") return each.value === 0;
  if (each.op === "select") return isHalf(program, each.x) && isHalf(program, each.y);
  return (each.op === "transpose" || each.op === "broadcast" || each.op === "expand") && isHalf(program, each.x);
}

/**
 * What a value is at eight neighbours from a multiple of 8: a `ramp` counts up from a multiple of 8, and the others do
 * not change. Of those, `aligned` is a multiple of 8, and `one` is 1.
 */
export type Run = "ramp" | "aligned" | "one" | "same" | "other";

const runOfNumber = (value: number): Run => (value === 1 ? "one" : value % 8 === 0 ? "aligned" : "same");

function runOfBinary(fn: string, x: Run, y: Run, isDivisor: boolean): Run {
  const pair = `${x} ${y}`;
  if (fn === "mul" && (x === "one" || y === "one")) return x === "one" ? y : x;
  if (x === "ramp" || y === "ramp") {
    if (fn === "add" && pair === "aligned ramp") return "ramp";
    if (pair === "ramp aligned" && (fn === "add" || fn === "sub" || (fn === "rem" && isDivisor))) return "ramp";
    return (fn === "lt" && pair === "ramp aligned") || (fn === "le" && pair === "aligned ramp") ? "same" : "other";
  }
  if (fn === "mul" && pair.includes("aligned")) return "aligned";
  return pair === "aligned aligned" && ["add", "sub", "min", "max", "rem"].includes(fn) ? "aligned" : "same";
}

/** Gives the run of a value along one of its axes, which count from the last as -1, at these values of the sizes. */
export function runsOf(body: readonly BlockInstruction[], sizes: readonly number[]): (ref: Ref, axis: number) => Run {
  const known = new Map<string, Run>();
  const runOf = (ref: Ref, axis: number): Run => {
    const own = (body[ref].shape.at(axis) ?? 1) === 1 ? Infinity : axis;
    const key = `${ref} ${own}`;
    if (!known.has(key)) known.set(key, find(body[ref], own));
    return known.get(key) as Run;
  };
  const numberOf = (each: BlockInstruction): number | undefined =>
    each.op === "size" ? sizes[each.slot] : each.op === "constant" ? each.value : undefined;
  function find(each: BlockInstruction, axis: number): Run {
    const number = numberOf(each);
    if (number !== undefined) return each.type === "f32" ? "same" : runOfNumber(number);
    if (each.op === "arange") return axis === -1 ? "ramp" : "same";
    if (each.op === "expand") return runOf(each.x, axis < each.axis - each.shape.length ? axis + 1 : axis);
    if (each.op === "transpose") return runOf(each.x, axis === Infinity ? axis : -3 - axis);
    if (each.op === "for") return runOfBinary("add", runOf(each.start, axis), runOf(each.step, axis), false);
    if (each.op === "read") return "same";
    const runs = blockOperands(each).map((operand) => runOf(operand, axis));
    if (runs.includes("other")) return each.shape.length === 0 ? "same" : "other";
    const isWhole = each.type === "i32" || each.type === "i64";
    if (each.op === "broadcast" || (each.op === "cast" && isWhole)) return runs[0];
    if (each.op === "binary") return runOfBinary(each.fn, runs[0], runs[1], (numberOf(body[each.y]) ?? 0) > 0);
    return runs.includes("ramp") ? "other" : "same";
  }
  return runOf;
}
