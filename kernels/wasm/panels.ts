import { storeContiguous } from "../../engine/backend/codegen/wasm/elements.ts";
import { type FunctionBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import {
  access,
  add,
  divide,
  divideUp,
  type Expr,
  type Int,
  multiply,
  op,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { LANES, type Value, vectorOf } from "../../engine/backend/codegen/wasm/value.ts";
import { type DType, rangeOf } from "../../engine/core/dtype.ts";
import type { KernelBuffer } from "../../engine/ir/kernel.ts";
import type { Instruction, Loop, Ref } from "../../engine/ir/loop.ts";

/** How the operands of a product are packed: in panels of [line][width] cells. */
export interface Format {
  readonly name: "f32" | "f64" | "i32" | "i16" | "i7 by i8" | "i8 by i7";
  /** Of the sums, and of a cell. */
  readonly dtype: DType;
  readonly bytes: number;
  /** Steps of the depth in a line. Cells of two 16-bit or four 8-bit integers suit WebAssembly's dot products. */
  readonly steps: number;
}

export const FORMATS: Readonly<Record<Format["name"], Format>> = {
  f32: { name: "f32", dtype: "float32", bytes: 4, steps: 1 },
  f64: { name: "f64", dtype: "float64", bytes: 8, steps: 1 },
  i32: { name: "i32", dtype: "int32", bytes: 4, steps: 1 },
  i16: { name: "i16", dtype: "int32", bytes: 4, steps: 2 },
  "i7 by i8": { name: "i7 by i8", dtype: "int32", bytes: 4, steps: 4 },
  "i8 by i7": { name: "i8 by i7", dtype: "int32", bytes: 4, steps: 4 },
};

/** Rows in a panel of the left operand: a multiple of the vector's width and of both tile heights. */
export const PANEL_ROWS = 12;
/** A panel of the right operand is two vectors wide. */
export const PANEL_LINE_BYTES = 32;
export const LARGEST_INT16 = 2 ** 15 - 1;

export type Dot = Extract<Instruction, { op: "dot" }>;

/** For `x & mask` with a constant mask that is not negative: that mask. */
export function maskOf({ body }: Loop, ref: Ref): number | undefined {
  const instruction = body[ref];
  const mask = instruction.op === "binary" && instruction.fn === "and" ? body[instruction.y] : undefined;
  return mask?.op === "constant" && mask.value >= 0 ? mask.value : undefined;
}

/** A bound on an instruction's magnitude that holds for all data, or infinity. */
export function magnitudeOf({ body }: Loop, buffers: readonly KernelBuffer[], ref: Ref): number {
  const instruction = body[ref];
  const of = (operand: Ref): number => magnitudeOf({ axes: [], body }, buffers, operand);
  const ofDtype = (dtype: DType): number => Math.max(...rangeOf(dtype).map(Math.abs));
  const bound = ((): number => {
    if (instruction.op === "store" || instruction.type === "bool") return 1;
    if (instruction.op === "constant") return Math.abs(instruction.value);
    if (instruction.op === "load") return ofDtype(buffers[instruction.buffer].dtype);
    if (instruction.op === "narrow") return ofDtype(instruction.dtype);
    if (instruction.op === "cast") return of(instruction.x);
    if (instruction.op === "select") return Math.max(of(instruction.x), of(instruction.y));
    const mask = maskOf({ axes: [], body }, ref);
    if (mask !== undefined) return mask;
    const isSum = instruction.op === "binary" && (instruction.fn === "add" || instruction.fn === "sub");
    return isSum ? of(instruction.x) + of(instruction.y) : Infinity;
  })();
  return bound <= LARGEST_INT16 ? bound : Infinity;
}

export function formatOf(loop: Loop, buffers: readonly KernelBuffer[], { type, x, y }: Dot): Format | undefined {
  if (type === "f32" || type === "f64") return FORMATS[type];
  if (type !== "i32") return undefined;
  return [x, y].every((ref) => magnitudeOf(loop, buffers, ref) <= LARGEST_INT16) ? FORMATS.i16 : FORMATS.i32;
}

/** The panels of one operand, for a block of the depth. */
export class Panels {
  readonly format: Format;
  readonly width: number;
  readonly lineBytes: number;

  constructor(format: Format, side: "left" | "right") {
    this.format = format;
    this.width = side === "left" ? PANEL_ROWS : PANEL_LINE_BYTES / format.bytes;
    this.lineBytes = this.width * format.bytes;
  }

  /** The spare lines take what a tail writes too many, and keep panels out of each other's cache sets. */
  panelBytes<T extends Int>(depth: T): T {
    return multiply(add(divideUp(depth, this.format.steps), LANES), this.lineBytes) as T;
  }

  /** For `count` rows or columns. */
  blockBytes<T extends Int>(count: T, depth: T): T {
    return multiply(divideUp(count, this.width), this.panelBytes(depth)) as T;
  }

  /** Where the cell of a row or column is, from the start of a line in the first panel. */
  cellOffset(position: Int, panelBytes: Int): Int {
    const skipped = multiply(divide(position, this.width), add(panelBytes, -this.lineBytes));
    return add(multiply(position, this.format.bytes), skipped);
  }

  lineOffset(step: Int): Int {
    return multiply(divide(step, this.format.steps), this.lineBytes);
  }

  /** Writes groups of four cells for one step of the depth. Steps must come in order. */
  write(f: FunctionBuilder, step: Int, cells: readonly (readonly [address: Int, value: Value])[]): void {
    const { dtype, steps } = this.format;
    if (steps === 1) return cells.forEach(([base, value]) => storeContiguous(f, dtype, { base, offset: 0 }, value));
    const vectors = cells.map(([, value]) => vectorOf(f, value));
    const storeAll = (half: (vector: Expr, address: Int) => Expr) => (): void =>
      cells.forEach(([address], i) => f.do(access("v128.store", address, 0, half(vectors[i], address))));
    const bits = 32 / steps;
    const field = (vector: Expr): Expr => op("v128.and", vector, f.vector("i32", 2 ** bits - 1));
    const shift = f.let(multiply(op("i32.and", step, steps - 1), bits));
    const moved = (vector: Expr): Expr =>
      steps === 2 ? op("i32x4.shl", vector, 16) : op("i32x4.shl", field(vector), shift);
    f.if(
      op("i32.ne", shift, 0),
      storeAll((vector, address) => op("v128.or", access("v128.load", address), moved(vector))),
      storeAll(field),
    );
  }
}
