import { invariant } from "../core/errors.ts";
import {
  type BlockInstruction,
  type BlockProgram,
  type BlockShape,
  blockOperands,
  broadcastBlocks,
  isEffect,
  isPowerOfTwo,
  sameShape,
} from "./block.ts";
import { type Ref, SCALAR_TYPES, type ScalarType } from "./loop.ts";

type Demand = (condition: unknown, rule: string) => void;

function expectedShape(program: BlockProgram, instruction: BlockInstruction, demand: Demand): BlockShape | undefined {
  const shapeOf = (ref: Ref): BlockShape => program.body[ref].shape;
  const together = broadcastBlocks(blockOperands(instruction).map(shapeOf));
  const fits = (shape: BlockShape): boolean =>
    together !== undefined && sameShape(broadcastBlocks([together, shape]) ?? [0], shape);
  switch (instruction.op) {
    case "arange":
      return instruction.shape.slice(0, 1);
    case "expand":
      return shapeOf(instruction.x).toSpliced(instruction.axis, 0, 1);
    case "broadcast":
      return fits(instruction.shape) ? instruction.shape : undefined;
    case "transpose":
      return shapeOf(instruction.x).toReversed();
    case "take":
      return shapeOf(instruction.index);
    case "report":
      return [];
    case "reduce":
      return shapeOf(instruction.x).toSpliced(instruction.axis, 1);
    case "dot": {
      const [[rows, depth], [otherDepth, columns]] = [shapeOf(instruction.x), shapeOf(instruction.y)];
      demand(depth === otherDepth && sameShape(shapeOf(instruction.accumulator), [rows, columns]), "shapes differ");
      return [rows, columns];
    }
    case "store":
    case "assign":
      return fits(shapeOf(instruction.op === "store" ? instruction.index : instruction.variable)) ? [] : undefined;
    case "if":
    case "break":
    case "for":
      return together?.length === 0 ? [] : undefined;
    default:
      return together;
  }
}

function verifyTypes(program: BlockProgram, instruction: BlockInstruction, demand: Demand): void {
  const expect = (ref: Ref | undefined, type: ScalarType): void =>
    demand(ref === undefined || program.body[ref].type === type, `value ${ref} is not ${type}`);
  if ("mask" in instruction) expect(instruction.mask, "bool");
  if ("condition" in instruction) expect(instruction.condition, "bool");
  if ("index" in instruction) expect(instruction.index, "i32");
  if ("y" in instruction && instruction.y !== undefined) expect(instruction.y, program.body[instruction.x].type);
  if (instruction.op === "assign") expect(instruction.x, program.body[instruction.variable].type);
  if (instruction.op === "for") for (const ref of blockOperands(instruction)) expect(ref, "i32");
  if ("buffer" in instruction) {
    const { dtype, access } = program.buffers[instruction.buffer];
    demand(access !== (instruction.op === "load" ? "write" : "read"), `the buffer's access is ${access}`);
    const { type } = instruction.op === "load" ? instruction : program.body[instruction.x];
    demand(type === SCALAR_TYPES[dtype], `the buffer holds ${dtype}`);
  }
}

/** Throws if the program breaks a rule of the IR. */
export function verifyBlockProgram(program: BlockProgram): void {
  invariant(isPowerOfTwo(program.threads), `${program.name} has ${program.threads} threads`);
  const scopes: Set<Ref>[] = [new Set()];
  program.body.forEach((instruction, ref) => {
    const { op, shape } = instruction;
    const demand: Demand = (condition, rule) =>
      invariant(condition, `in ${program.name}, instruction ${ref} (${op}): ${rule}`);
    for (const operand of blockOperands(instruction)) {
      demand(
        scopes.some((scope) => scope.has(operand)),
        `value ${operand} is not in scope`,
      );
      const namesVariable = "variable" in instruction && instruction.variable === operand;
      demand(namesVariable === (program.body[operand].op === "variable"), "a variable is confused with a value");
    }
    demand(shape.every(isPowerOfTwo), `[${shape}] is not the shape of a block`);
    demand(sameShape(expectedShape(program, instruction, demand) ?? [0], shape), "its operands' shapes do not fit");
    verifyTypes(program, instruction, demand);

    if (op === "else" || op === "end") demand(scopes.pop() && scopes.length > 0, "no body is open");
    if (op === "for" || op === "if" || op === "else") scopes.push(new Set());
    if (!isEffect(instruction)) scopes[scopes.length - 1].add(ref);
  });
  invariant(scopes.length === 1, `in ${program.name}, a body is not closed`);
}
