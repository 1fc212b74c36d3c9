import type { Size } from "../core/size.ts";
import { type Index, type Instruction, mapInstruction, operandsOf, type Ref } from "../ir/loop.ts";

export const indexKey = ({ offset, strides, dynamic }: Index<Size>): string => `${offset}:${strides.join()}:${dynamic}`;

function isSame(a: object, b: object): boolean {
  const textOf = (field: string, value: unknown): string =>
    field === "index" ? indexKey(value as Index<Size>) : String(value);
  const agrees = (field: string): boolean => {
    const [x, y]: unknown[] = [Reflect.get(a, field), Reflect.get(b, field)];
    return Object.is(x, y) || (x instanceof Object && y instanceof Object && textOf(field, x) === textOf(field, y));
  };
  return Object.keys(a).every(agrees) && Object.keys(b).every(agrees);
}

/** A loop body with the graph node behind each instruction. */
export interface TracedBody {
  readonly body: readonly Instruction<Size>[];
  readonly instructionNodes: readonly number[];
}

/** Collects a loop body, in which equal instructions are one. */
export class InstructionList implements TracedBody {
  readonly body: Instruction<Size>[] = [];
  readonly instructionNodes: number[] = [];

  /** A fused loop is collected again at each merge, so this builds no table. A twin lies after the last operand, which is mostly near. */
  add(instruction: Instruction<Size>, node: number): Ref {
    const { body } = this;
    for (let ref = Math.max(-1, ...operandsOf(instruction)) + 1; ref < body.length; ref++)
      if (body[ref].op === instruction.op && isSame(body[ref], instruction)) return ref;
    return this.append(instruction, node);
  }

  /** For an instruction that is known to be new. */
  append(instruction: Instruction<Size>, node: number): Ref {
    this.instructionNodes.push(node);
    return this.body.push(instruction) - 1;
  }
}

/** Keeps the stores to the buffers that `isLive` accepts, and what they need. */
export function pruneBody({ body, instructionNodes }: TracedBody, isLive: (buffer: number) => boolean): TracedBody {
  const needed = body.map((instruction) => instruction.op === "store" && isLive(instruction.buffer));
  for (let ref = body.length - 1; ref >= 0; ref--) {
    if (needed[ref]) for (const operand of operandsOf(body[ref])) needed[operand] = true;
  }
  const firstDropped = needed.indexOf(false);
  if (firstDropped < 0) return { body, instructionNodes };
  let count = 0;
  const renumbered = needed.map((keep) => (keep ? count++ : -1));
  const renumber = (kept: Instruction<Size>): Instruction<Size> =>
    mapInstruction(
      kept,
      (ref) => renumbered[ref],
      (index) => index,
    );
  return {
    body: body.filter((_, ref) => needed[ref]).map((kept, ref) => (ref < firstDropped ? kept : renumber(kept))),
    instructionNodes: instructionNodes.filter((_, ref) => needed[ref]),
  };
}
