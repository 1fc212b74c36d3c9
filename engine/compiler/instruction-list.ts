import type { Size } from "../core/size.ts";
import { type Index, type Instruction, mapInstruction, operandsOf, type Ref } from "../ir/loop.ts";

export const indexKey = ({ offset, strides, dynamic }: Index<Size>): string => `${offset}:${strides.join()}:${dynamic}`;

function instructionKey(instruction: Instruction<Size>): string {
  let key = "";
  for (const [field, value] of Object.entries(instruction)) {
    if (value !== undefined)
      key += `${field}=${field === "index" ? indexKey(value as Index<Size>) : Object.is(value, -0) ? "-0" : String(value)} `;
  }
  return key;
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
  private readonly refs = new Map<string, Ref>();

  add(instruction: Instruction<Size>, node: number): Ref {
    const key = instructionKey(instruction);
    let ref = this.refs.get(key);
    if (ref === undefined) {
      this.refs.set(key, (ref = this.body.length));
      this.body.push(instruction);
      this.instructionNodes.push(node);
    }
    return ref;
  }
}

/** Keeps the stores to the buffers that `isLive` accepts, and what they need. */
export function pruneBody({ body, instructionNodes }: TracedBody, isLive: (buffer: number) => boolean): TracedBody {
  const needed = body.map((instruction) => instruction.op === "store" && isLive(instruction.buffer));
  for (let ref = body.length - 1; ref >= 0; ref--) {
    if (needed[ref]) for (const operand of operandsOf(body[ref])) needed[operand] = true;
  }
  if (needed.every(Boolean)) return { body, instructionNodes };
  let count = 0;
  const renumbered = needed.map((keep) => (keep ? count++ : -1));
  return {
    body: body
      .filter((_, ref) => needed[ref])
      .map((kept) =>
        mapInstruction(
          kept,
          (ref) => renumbered[ref],
          (index) => index,
        ),
      ),
    instructionNodes: instructionNodes.filter((_, ref) => needed[ref]),
  };
}
