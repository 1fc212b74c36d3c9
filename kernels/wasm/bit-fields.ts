/** Recognises an operand that is `integer · factor + offset`, where the integer is cut out of 32-bit words. */
import type { KernelBuffer } from "../../engine/ir/kernel.ts";
import type { Instruction, Loop, Ref } from "../../engine/ir/loop.ts";

/** Some bits of a word. They count 2 ** `lift` times in the integer. */
export interface BitField {
  readonly load: Ref;
  readonly width: number;
  readonly isSigned: boolean;
  readonly lift: number;
  /** A left shift for a signed field, which brings it to the top, and else a right shift. */
  readonly shift: Ref;
}

export interface ScaledFields {
  readonly fields: readonly BitField[];
  readonly factor: Ref;
  readonly offset?: Ref;
}

type Binary = Extract<Instruction, { op: "binary" }>;

export function scaledFieldsOf({ body }: Loop, buffers: readonly KernelBuffer[], root: Ref): ScaledFields | undefined {
  const binaryAt = (ref: Ref | undefined, fn: Binary["fn"]): Binary | undefined => {
    const instruction = body[ref ?? -1] as Instruction | undefined;
    return instruction?.op === "binary" && instruction.fn === fn ? instruction : undefined;
  };
  const constantAt = (ref: Ref | undefined): number => {
    const instruction = body[ref ?? -1] as Instruction | undefined;
    return instruction?.op === "constant" ? instruction.value : NaN;
  };

  function fieldsAt(ref: Ref, lift: number): BitField[] | undefined {
    const joined = binaryAt(ref, "or");
    const upper = binaryAt(joined?.x, "shl");
    if (joined && upper) {
      const room = constantAt(upper.y);
      const [high, low] = [fieldsAt(upper.x, lift + room), fieldsAt(joined.y, lift)];
      return high && low?.length === 1 && !low[0].isSigned && low[0].width <= room ? [...high, ...low] : undefined;
    }
    const [signed, masked] = [binaryAt(ref, "shr"), binaryAt(ref, "and")];
    const shifted = signed ? binaryAt(signed.x, "shl") : binaryAt(masked?.x, "shr");
    const width = signed ? 32 - constantAt(signed.y) : Math.log2(constantAt(masked?.y) + 1);
    const word = shifted && body[shifted.x];
    if (!shifted || word?.op !== "load" || buffers[word.buffer].dtype !== "int32") return undefined;
    if (word.mask !== undefined || word.index.dynamic !== undefined) return undefined;
    if (!Number.isInteger(width) || width < 1 || !(width + lift <= 16)) return undefined;
    return [{ load: shifted.x, width, isSigned: signed !== undefined, lift, shift: shifted.y }];
  }

  const sum = binaryAt(root, "add");
  const scaled = binaryAt(sum?.x ?? root, "mul");
  const converted = scaled && body[scaled.x];
  const fields = converted?.op === "cast" && converted.type === "f32" ? fieldsAt(converted.x, 0) : undefined;
  return scaled && fields && { fields, factor: scaled.y, offset: sum?.y };
}

/** The place of a field's lowest bit at a point, or NaN if that takes more than sums and products of the axes. */
export function positionOf({ body }: Loop<number>, field: BitField, point: readonly number[]): number {
  function at(ref: Ref): number {
    const instruction = body[ref];
    if (instruction.op === "constant") return instruction.value;
    if (instruction.op === "index" && instruction.index.dynamic === undefined)
      return instruction.index.strides.reduce(
        (sum, stride, axis) => sum + stride * point[axis],
        instruction.index.offset,
      );
    if (instruction.op !== "binary") return NaN;
    const { fn, x, y } = instruction;
    return fn === "add" ? at(x) + at(y) : fn === "sub" ? at(x) - at(y) : fn === "mul" ? at(x) * at(y) : NaN;
  }
  return field.isSigned ? 32 - field.width - at(field.shift) : at(field.shift);
}
