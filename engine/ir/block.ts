import type { DType } from "../core/dtype.ts";
import type { KernelBuffer } from "./kernel.ts";
import type { BinaryOp, Combiner, Ref, ScalarType, UnaryOp } from "./loop.ts";

/**
 * The block IR, after Triton: one program of a grid works on whole blocks, and says nothing of threads. Generated GPU
 * kernels and users' kernels both pass through it. Scalar operations mean what they mean in the loop IR, and
 * broadcast as in NumPy. A program sees its own stores in later loads; programs of a grid run in any order.
 */

/** A scalar, or a block of any rank. Each size is a power of two. */
export type BlockShape = readonly number[];

export interface BlockType {
  readonly type: ScalarType;
  readonly shape: BlockShape;
}

export type AtomicOp = "add" | "min" | "max" | "and" | "or" | "xor" | "xchg" | "cas";

export type BlockValue =
  | { readonly op: "constant"; readonly value: number }
  | { readonly op: "scalar"; readonly slot: number }
  /** An `i32` that code is specialised for, by its class. */
  | { readonly op: "size"; readonly slot: number }
  | { readonly op: "program_id" | "num_programs"; readonly axis: number }
  /** 0, 1, 2 and so on. */
  | { readonly op: "arange" }
  /** Inserts an axis of size 1. */
  | { readonly op: "expand"; readonly x: Ref; readonly axis: number }
  /** Only a block of two axes is transposed. */
  | { readonly op: "broadcast" | "transpose" | "cast"; readonly x: Ref }
  /** The elements of `x` at the row-major positions that `index` holds, all of which are inside it. */
  | { readonly op: "take"; readonly x: Ref; readonly index: Ref }
  /**
   * Updates each element in one step, and gives what it held, or 0 where `mask` is false. `index` has the result's
   * shape. "cas" writes `x` if the element has the bits of `y`.
   */
  | {
      readonly op: "atomic";
      readonly fn: AtomicOp;
      readonly buffer: number;
      readonly index: Ref;
      readonly x: Ref;
      readonly y?: Ref;
      readonly mask?: Ref;
    }
  /** Gives 0 where `mask` is false. */
  | { readonly op: "load"; readonly buffer: number; readonly index: Ref; readonly mask?: Ref }
  | { readonly op: "unary"; readonly fn: UnaryOp; readonly x: Ref }
  | { readonly op: "binary"; readonly fn: BinaryOp; readonly x: Ref; readonly y: Ref }
  | { readonly op: "select"; readonly condition: Ref; readonly x: Ref; readonly y: Ref }
  | { readonly op: "narrow"; readonly dtype: DType; readonly x: Ref }
  | { readonly op: "random"; readonly seedLow: Ref; readonly seedHigh: Ref; readonly offset: Ref; readonly index: Ref }
  | { readonly op: "bound"; readonly x: Ref; readonly limit: Ref; readonly mask?: Ref }
  /** Removes the axis. */
  | { readonly op: "reduce"; readonly combiner: Combiner; readonly x: Ref; readonly axis: number }
  /** `x · y + accumulator`, of floats. */
  | { readonly op: "dot"; readonly x: Ref; readonly y: Ref; readonly accumulator: Ref }
  /** A cell that starts as `x`. Only `read` and `assign` name it; it carries values out of loops and branches. */
  | { readonly op: "variable"; readonly x: Ref }
  | { readonly op: "read"; readonly variable: Ref }
  /** Opens a body that runs while the counter, which is its value, is less than `end`. `step` is positive. */
  | { readonly op: "for"; readonly start: Ref; readonly end: Ref; readonly step: Ref };

export type BlockEffect =
  /** `index` has the shape of the whole access. `contended`: several lanes may write one element, and any wins. */
  | {
      readonly op: "store";
      readonly buffer: number;
      readonly index: Ref;
      readonly x: Ref;
      readonly mask?: Ref;
      readonly combiner?: Combiner;
      readonly contended?: boolean;
    }
  | { readonly op: "assign"; readonly variable: Ref; readonly x: Ref }
  /** Opens a body. The condition is a scalar. */
  | { readonly op: "if"; readonly condition: Ref }
  /** Leaves the loop whose own body it stands in, if the scalar holds. */
  | { readonly op: "break"; readonly condition: Ref }
  /** Only a checked run acts on it. It prints `text` and `x`, or with a `condition` fails where that is false. */
  | { readonly op: "report"; readonly text: string; readonly x?: Ref; readonly condition?: Ref }
  /** `end` closes the innermost body. A value is in scope until its own body is closed. */
  | { readonly op: "else" | "end" };

/** An effect is a scalar `bool` that nothing uses. */
export type BlockInstruction = (BlockValue | BlockEffect) &
  BlockType & {
    /** The loop instruction that it came from, or in a user's program its site. Otherwise -1. */
    readonly origin: number;
    /** What to call it in listings. */
    readonly name?: string;
  };

export type BlockInstructionOf<Op extends BlockInstruction["op"]> = BlockInstruction & { readonly op: Op };

export interface BlockProgram {
  readonly name: string;
  readonly buffers: readonly (KernelBuffer & { readonly name: string })[];
  readonly scalars: readonly { readonly name: string; readonly type: ScalarType }[];
  /** The name of each size slot. */
  readonly sizes: readonly string[];
  /** How many axes its grid has. Along the others, there is one program. */
  readonly gridRank: number;
  /** How many GPU threads share a program: a power of two. */
  readonly threads: number;
  /** How many neighbours along the last axis one thread takes. By default 4, unless accesses are not aligned. */
  readonly lanes?: 1 | 4;
  /**
   * A user's program: each buffer is a stretch of memory with an offset and a length, and an access outside it is an
   * `IndexError`. On a GPU the offsets are further size slots, after the program's own.
   */
  readonly checked?: boolean;
  readonly body: readonly BlockInstruction[];
}

const REF_FIELDS = [
  "condition",
  "variable",
  "index",
  "x",
  "y",
  "accumulator",
  "limit",
  "seedLow",
  "seedHigh",
  "offset",
  "start",
  "end",
  "step",
  "mask",
] as const;

export function blockOperands(instruction: BlockValue | BlockEffect): Ref[] {
  const fields = instruction as Partial<Record<(typeof REF_FIELDS)[number], Ref>>;
  return REF_FIELDS.map((field) => fields[field]).filter((ref) => ref !== undefined);
}

export function mapBlockOperands<I extends BlockValue | BlockEffect>(instruction: I, map: (ref: Ref) => Ref): I {
  const copy = { ...instruction } as Partial<Record<(typeof REF_FIELDS)[number], Ref>>;
  for (const field of REF_FIELDS) if (copy[field] !== undefined) copy[field] = map(copy[field]);
  return copy as I;
}

export const isEffect = ({ op }: BlockInstruction): boolean =>
  ["store", "assign", "break", "report", "if", "else", "end"].includes(op);

/** Whether programs may wait for each other, and pass each other data. */
export const usesLocks = (body: readonly BlockInstruction[]): boolean =>
  body.some((instruction) => instruction.op === "atomic" && (instruction.fn === "cas" || instruction.fn === "xchg"));

export const isPowerOfTwo = (value: number): boolean =>
  Number.isInteger(value) && value > 0 && value <= 2 ** 30 && (value & (value - 1)) === 0;
export const nextPowerOfTwo = (value: number): number => (value <= 1 ? 1 : 2 ** Math.ceil(Math.log2(value)));
export const elementCount = (shape: BlockShape): number => shape.reduce((count, size) => count * size, 1);
export const sameShape = (a: BlockShape, b: BlockShape): boolean =>
  a.length === b.length && a.every((size, axis) => size === b[axis]);

/** Undefined if the shapes do not broadcast. */
export function broadcastBlocks(shapes: readonly BlockShape[]): BlockShape | undefined {
  const result: number[] = Array(Math.max(0, ...shapes.map(({ length }) => length))).fill(1);
  for (const shape of shapes) {
    for (const [position, size] of shape.entries()) {
      const axis = position + result.length - shape.length;
      if (size !== 1 && result[axis] !== 1 && result[axis] !== size) return undefined;
      result[axis] = Math.max(result[axis], size);
    }
  }
  return result;
}

/** For each `for`, `if` and `else`, the position of the `else` or `end` that closes its body. */
export function bodyEnds(body: readonly BlockInstruction[]): Map<Ref, Ref> {
  const ends = new Map<Ref, Ref>();
  const open: Ref[] = [];
  body.forEach(({ op }, ref) => {
    if (op === "else" || op === "end") ends.set(open.pop() as Ref, ref);
    if (op === "for" || op === "if" || op === "else") open.push(ref);
  });
  return ends;
}
