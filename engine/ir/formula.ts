import { type Instruction, mapInstruction, operandsOf, type Ref, type ScalarType } from "./loop.ts";

export type FormulaInstruction =
  Instruction<number> | { readonly op: "argument"; readonly type: ScalarType; readonly position: number };

/**
 * A function of single elements that a kernel holds: the body of a loop with no axes. Its buffers are the tensors that
 * it has captured, in row-major order, and each index is all `dynamic`. A store adds to an element.
 */
export interface Formula {
  readonly body: readonly FormulaInstruction[];
  readonly results: readonly Ref[];
}

/** The positions of the arguments that attention gives its formulas. `visible` is false where the result is not used. */
export const SCORE_ARGUMENTS = { score: 0, batch: 1, head: 2, query: 3, key: 4, visible: 5, gradient: 6 } as const;

/** For each instruction, whether its value follows from one of these arguments. */
export function dependsOn({ body }: Formula, positions: readonly number[]): boolean[] {
  const depends: boolean[] = [];
  for (const each of body)
    depends.push(each.op === "argument" ? positions.includes(each.position) : operandsOf(each).some((x) => depends[x]));
  return depends;
}

/** Copies a formula into another body, and gives the new place of each instruction. `emit` gets the new operands. */
export function copyFormula({ body }: Formula, emit: (instruction: FormulaInstruction, ref: Ref) => Ref): Ref[] {
  const copies: Ref[] = [];
  const copyOf = (ref: Ref): Ref => copies[ref];
  for (const [ref, each] of body.entries())
    copies.push(emit(each.op === "argument" ? each : mapInstruction(each, copyOf, (index) => index), ref));
  return copies;
}
