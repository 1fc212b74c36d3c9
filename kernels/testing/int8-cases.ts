import { integers, type KernelCase, loopCase, type LoopBuilder } from "./builder.ts";

export interface Int8Options {
  /** Which operands are contiguous in the depth. */
  readonly along: readonly [boolean, boolean];
  /** The operand that is masked to seven bits. */
  readonly masked?: 0 | 1;
  readonly slots?: boolean;
}

/** A product of int8 operands over their whole range, as quantized layers make. */
export function int8Case(m: number, n: number, k: number, options: Int8Options): KernelCase {
  const write = (loop: LoopBuilder): void => {
    const [x, y] = options.along.map((along, side) => {
      const bytes = loop.input("int8", along ? loop.over(side, 2) : loop.over(2, side), { fill: integers(-128, 127) });
      return side === options.masked ? loop.binaryWith("and", bytes, 127) : bytes;
    });
    loop.output("int32", loop.dot(x, y), loop.over(0, 1));
  };
  const domain = { row: [m], column: [n], reduce: [k] };
  return loopCase(`int8 product ${m}x${n}x${k} ${JSON.stringify(options)}`, domain, write, { slots: options.slots });
}

export const int8Cases = (): KernelCase[] => [
  int8Case(13, 18, 128, { along: [true, true], masked: 0 }),
  int8Case(14, 9, 2231, { along: [true, true], masked: 1, slots: true }),
  int8Case(16, 20, 37, { along: [false, false], masked: 0, slots: true }),
  int8Case(9, 13, 100, { along: [true, false] }),
];
