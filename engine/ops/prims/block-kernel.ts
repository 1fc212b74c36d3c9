/** Kernels that were written in the kernel language. */
import type { Size } from "../../core/size.ts";
import type { BlockProgram } from "../../ir/block.ts";
import { DTYPE_OF_TYPE } from "../../ir/loop.ts";
import { definePrimitive } from "./primitive.ts";
import { bindAll, type Value } from "./value.ts";

/** Attributes and operator arguments are keys of caches, so they name a program by its position here. */
const programs: BlockProgram[] = [];
const positions = new Map<BlockProgram, number>();

export function numberOfProgram(program: BlockProgram): number {
  if (!positions.has(program)) positions.set(program, programs.push(program) - 1);
  return positions.get(program) as number;
}

export const nameOfProgram = (position: number): string => programs[position].name;

interface BlockKernelAttributes {
  readonly name: string;
  readonly program: number;
  readonly grid: readonly Size[];
  readonly sizes: readonly Size[];
}

/** The program's buffers in the order of the primitive's inputs, and how many of the first it writes. */
function orderOf({ buffers }: BlockProgram): { order: number[]; written: number } {
  const those = (writes: boolean): number[] =>
    [...buffers.keys()].filter((i) => (buffers[i].access !== "read") === writes);
  return { order: [...those(true), ...those(false)], written: those(true).length };
}

/** Its inputs are the tensors that it writes, those that it only reads, and its scalars. It gives the first anew. */
const blockKernelPrimitive = definePrimitive<BlockKernelAttributes>({
  name: "block_kernel",
  reads: "inline",
  updatesFirstInput: true,
  infer: (inputs, { program }) => inputs.slice(0, orderOf(programs[program]).written),
  lower(lowering, { inputs, attrs, outputs }) {
    const program = programs[attrs.program];
    const { order } = orderOf(program);
    const operands = order.map((_, i) =>
      i < outputs.length ? lowering.flatOperand(outputs[i], inputs[i]) : lowering.flatOperand(inputs[i]),
    );
    for (const scalar of inputs.slice(order.length)) lowering.scalar(scalar);
    const pointers = program.buffers.map((_, buffer) => operands[order.indexOf(buffer)]);
    lowering.template({ kind: "block", program, pointers, grid: attrs.grid, sizes: attrs.sizes });
  },
});

/** For each tensor that the program writes, the tensor and what it holds afterwards. */
export function runBlockProgram(
  launch: Omit<BlockKernelAttributes, "name">,
  tensors: readonly Value[],
  scalars: readonly Value[],
): [target: Value, value: Value][] {
  const program = programs[launch.program];
  const inputs = orderOf(program).order.map((buffer) => tensors[buffer]);
  const numbers = scalars.map((scalar, slot) => scalar.to(DTYPE_OF_TYPE[program.scalars[slot].type]));
  const results = bindAll(blockKernelPrimitive, [...inputs, ...numbers], { name: program.name, ...launch });
  return results.map((result, position) => [inputs[position], result]);
}
