/** A user's traced function of single elements, such as a `score_mod`, and its use inside a block program. */
import * as tl from "../../backend/lang/index.ts";
import { currentBuilder } from "../../backend/lang/trace.ts";
import type { DType } from "../../core/dtype.ts";
import { copyFormula, type Formula } from "../../ir/formula.ts";
import { type Ref, type ScalarType, DTYPE_OF_TYPE } from "../../ir/loop.ts";
import type { Value } from "../prims/index.ts";

export interface TracedFormula extends Formula {
  readonly captured: readonly DType[];
  readonly scalars: readonly ScalarType[];
}

/** Attributes and operator arguments are keys of caches, so they name a formula by its position here. */
export const formulas: TracedFormula[] = [];

/** A formula's numbers as a block program's parameters. One of int32 would be a size, which is fixed in the graph. */
export const numbersFor = (formula: number, given: readonly Value[]): Value[] =>
  formulas[formula].scalars.map((type, at) => given[at].to(type === "i32" ? "int64" : DTYPE_OF_TYPE[type]));

/** Where the gradients of the wanted tensors lie in one buffer, since a GPU has few bindings. */
export function sinksOf(
  captured: readonly Value[],
  wanted: readonly boolean[],
  buffer: number,
): { sinks: ({ buffer: number; offset: number } | undefined)[]; count: number; split(all: Value): Value[] } {
  let count = 0;
  const lengths = captured.map(({ shape }) => shape.reduce((a, b) => a * b, 1));
  const sinks = lengths.map((length, at) => (wanted[at] ? { buffer, offset: (count += length) - length } : undefined));
  const split = (all: Value): Value[] =>
    sinks.flatMap((sink, at) => (sink ? [all.slice(0, sink.offset, lengths[at]).reshape(captured[at].sizes)] : []));
  return { sinks, count, split };
}

/** What a kernel was passed for a formula. */
export interface Surroundings {
  readonly captured: readonly tl.Pointer[];
  readonly scalars: readonly tl.Block[];
}

/** Sums over the axes along which `shape` was broadcast. */
function summedTo(x: tl.Block, shape: readonly number[]): tl.Block {
  let total = x;
  while (total.shape.length > shape.length) total = tl.sum(total, 0);
  for (const [axis, size] of total.shape.entries())
    if (size > 1 && shape.at(axis - total.shape.length) === 1) total = tl.sum(total, axis, { keep_dims: true });
  return total;
}

/** Applies a formula to whole blocks. Where `matters` is false, an index may be out of range, and nothing is added. */
export function apply(
  formula: Formula,
  args: readonly tl.Block[],
  { captured, scalars }: Surroundings,
  matters?: tl.Block,
): tl.Block[] {
  const builder = currentBuilder();
  const block = (ref: Ref | undefined): tl.Block => new tl.Block(ref ?? builder.constant("bool", 1));
  const refs = copyFormula(formula, (instruction) => {
    switch (instruction.op) {
      case "argument":
        return builder.cast(args[instruction.position].ref, instruction.type);
      case "scalar":
        return builder.cast(scalars[instruction.slot].ref, instruction.type);
      case "cast":
        return builder.cast(instruction.x, instruction.type);
      case "load":
        return tl.load(captured[instruction.buffer].add(block(instruction.index.dynamic)), {
          mask: block(instruction.mask),
        }).ref;
      case "store": {
        const index = block(instruction.index.dynamic);
        const counted = tl.where(block(builder.all([instruction.mask, matters?.ref])), block(instruction.x), 0);
        return tl.atomic_add(captured[instruction.buffer].add(index), summedTo(counted, index.shape)).ref;
      }
      case "bound": {
        const { x, limit, mask } = instruction;
        const enabled = builder.shapeOf(x).length > 0 ? builder.all([mask, matters?.ref]) : mask;
        return tl.check_index(block(x), block(limit), { mask: block(enabled) }).ref;
      }
      default: {
        const { type, ...value } = instruction as Extract<typeof instruction, { op: "constant" | "unary" }>;
        return builder.value(value, type);
      }
    }
  });
  return formula.results.map((ref) => block(refs[ref]));
}
