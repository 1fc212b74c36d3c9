import { type DType, isHalf } from "../../../core/dtype.ts";
import { invariant } from "../../../core/errors.ts";
import { encodeElements, fromBfloat16Bits, fromFloat16Bits, type HostArray } from "../../../core/host-array.ts";
import { type Operand, resolveExtent } from "../../../ir/kernel.ts";
import type { Value } from "./scalar.ts";

/** One buffer of a launch. Every access is checked against its range. */
export class Memory {
  readonly dtype: DType;
  readonly name: string;
  readonly #elements: HostArray;

  constructor(elements: HostArray, dtype: DType, name: string) {
    this.#elements = elements;
    this.dtype = dtype;
    this.name = name;
  }

  get length(): number {
    return this.#elements.length;
  }

  load(position: number): Value {
    const stored = this.#elements[this.#checked(position)];
    if (this.dtype === "float16") return fromFloat16Bits(Number(stored));
    if (this.dtype === "bfloat16") return fromBfloat16Bits(Number(stored));
    return this.dtype === "bool" ? Number(stored !== 0) : stored;
  }

  store(position: number, value: Value): void {
    this.#elements[this.#checked(position)] = isHalf(this.dtype) ? encodeElements([value], this.dtype)[0] : value;
  }

  #checked(position: number): number {
    if (position >= 0 && position < this.#elements.length) return position;
    invariant(false, `element ${position} is outside ${this.name}, which holds ${this.length}`);
  }
}

/** What a kernel runs on. */
export interface Arguments {
  readonly memories: readonly Memory[];
  readonly sizes: readonly number[];
  readonly scalars: readonly (number | bigint)[];
}

export interface View {
  readonly dtype: DType;
  readonly shape: readonly number[];
  load(...point: number[]): Value;
  store(point: readonly number[], value: Value): void;
}

export function viewOf(operand: Operand, { memories, sizes }: Arguments): View {
  const memory = memories[operand.buffer];
  const offset = resolveExtent(operand.offset, sizes);
  const strides = operand.strides.map((stride) => resolveExtent(stride, sizes));
  const position = (point: readonly number[]): number => point.reduce((sum, i, a) => sum + i * strides[a], offset);
  return {
    dtype: memory.dtype,
    shape: operand.sizes.map((size) => resolveExtent(size, sizes)),
    load: (...point) => memory.load(position(point)),
    store: (point, value) => memory.store(position(point), value),
  };
}

/** Visits all values of the coordinates `from` up to `to` of `point`, in row-major order. */
export function forEachPoint(
  extents: readonly number[],
  visit: (point: number[]) => void,
  point: number[] = extents.map(() => 0),
  from = 0,
  to = extents.length,
): void {
  if (from === to) return visit(point);
  for (point[from] = 0; point[from] < extents[from]; point[from]++) forEachPoint(extents, visit, point, from + 1, to);
  point[from] = 0;
}
