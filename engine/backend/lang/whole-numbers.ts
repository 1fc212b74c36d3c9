/**
 * JavaScript cannot tell 2.0 from 2, and a whole number that meets an integer block is taken for an int. That guess
 * decides a quotient, unless the kernel also uses the quotient, or its operands, where only an integer can stand.
 */
import { type BlockInstruction, blockOperands } from "../../ir/block.ts";
import type { Ref } from "../../ir/loop.ts";

export interface WholeNumbers {
  /** The results of plain numbers. */
  readonly guessed: Set<BlockInstruction>;
  /** Those of them that the builder gave for another call too, so that one use says nothing about the other. */
  readonly shared: Set<BlockInstruction>;
  /** The results of `to`. */
  readonly converted: Set<BlockInstruction>;
}

const ARITHMETIC = ["add", "sub", "mul", "div", "rem", "min", "max", "neg", "abs"];
const MOVES = ["expand", "broadcast", "transpose", "take", "select", "reduce", "variable", "read", "cast"];
const BITWISE = ["and", "or", "xor", "shl", "shr", "not"];

const nameOf = (instruction: BlockInstruction): string => ("fn" in instruction ? instruction.fn : instruction.op);
const isInteger = ({ type }: BlockInstruction): boolean => type === "i32" || type === "i64";

/** The operands that cannot be floats. */
function integerOperands(instruction: BlockInstruction): Ref[] {
  if ("index" in instruction) return [instruction.index];
  const takesIntegers = ["for", "bound", ...BITWISE].includes(nameOf(instruction));
  return takesIntegers ? blockOperands(instruction) : [];
}

/** The first of `quotients` that would keep its fraction, had a plain number been meant as a float. */
export function findCutQuotient(
  body: readonly BlockInstruction[],
  quotients: readonly BlockInstruction[],
  { guessed, shared, converted }: WholeNumbers,
): BlockInstruction | undefined {
  /** For each integer, the values that would make it a float if they were floats. */
  const sources = body.map((instruction): Ref[] => {
    const follows = instruction.op !== "atomic" && [...ARITHMETIC, ...MOVES].includes(nameOf(instruction));
    const operands = follows && isInteger(instruction) ? blockOperands(instruction) : [];
    return instruction.op === "take" ? [instruction.x] : operands.filter((ref) => isInteger(body[ref]));
  });
  for (const each of body) if (each.op === "assign") sources[each.variable].push(each.x);
  const reach = (starts: Ref[], passes: (ref: Ref) => boolean): Set<Ref> => {
    const found = new Set(starts.filter(passes));
    for (const ref of found) for (const source of sources[ref]) if (passes(source)) found.add(source);
    return found;
  };
  const certain = reach(body.flatMap(integerOperands), (ref) => !converted.has(body[ref]));
  for (const ref of certain) if (shared.has(body[ref]) || body[ref].op === "constant") certain.delete(ref);
  const valueOperands = (instruction: BlockInstruction, ref: Ref): Ref[] => {
    if (converted.has(instruction)) return [ref];
    const operands = instruction.op === "assign" ? [] : blockOperands(instruction);
    for (const each of [...integerOperands(instruction), ...sources[ref]])
      if (operands.includes(each)) operands.splice(operands.indexOf(each), 1);
    return operands;
  };
  const shown = reach(body.flatMap(valueOperands), () => true);
  const isOpen = (ref: Ref): boolean => shared.has(body[ref]) || !(certain.has(ref) || converted.has(body[ref]));
  return quotients.find((quotient) => {
    // One from a loop's trial run is no longer there.
    const ref = body.indexOf(quotient);
    return (
      shown.has(ref) &&
      !certain.has(ref) &&
      [ref, ...reach(sources[ref], isOpen)].some((each) => guessed.has(body[each]))
    );
  });
}
