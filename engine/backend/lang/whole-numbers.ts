/**
 * JavaScript cannot tell 2.0 from 2, and a whole number that meets an integer block is taken for an int. That guess
 * decides a quotient, unless the kernel also uses the quotient, or its operands, where only an integer can stand.
 */
import { type BlockInstruction, blockOperands } from "../../ir/block.ts";
import type { Ref } from "../../ir/loop.ts";
import type { Trace } from "./trace.ts";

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

/** Throws at the first `div` that would keep its fraction, had a plain number been meant as a float. */
export function checkQuotients({ builder: { body }, quotients, guessed, shared, converted }: Trace): void {
  if (quotients.size === 0) return;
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
  const isOpen = (ref: Ref): boolean => shared.has(body[ref]) || !(certain.has(ref) || converted.has(body[ref]));
  for (const [ref, instruction] of body.entries()) {
    const error = quotients.get(instruction);
    if (!error || certain.has(ref)) continue;
    if ([ref, ...reach(sources[ref], isOpen)].some((each) => guessed.has(body[each]))) throw error;
  }
}
