import type { DType } from "../../../engine/core/dtype.ts";
import type { Ref } from "../../../engine/ir/loop.ts";
import { integers, type KernelCase, loopCase, type LoopBuilder } from "../../testing/index.ts";

export interface ConvolutionOptions {
  /** Images, channels, filters, and the height and width of the result. */
  readonly shape: readonly [number, number, number, number, number];
  readonly padding?: number;
  readonly groups?: number;
  readonly flipped?: boolean;
  /** The dtype of the pixels, with signed weights and int32 sums. */
  readonly quantized?: "uint8" | "int8";
  readonly slots?: boolean;
}

const FULL_RANGE = { uint8: integers(0, 255), int8: integers(-128, 127) };

/** A 3 × 3 convolution of stride 1 with a bias, in the axis order that the compiler gives it. */
export function windowCase(options: ConvolutionOptions): KernelCase {
  const { shape, padding = 1, groups = 1, flipped, quantized, slots } = options;
  const [images, channels, filters, height, width] = shape;
  const [rows, columns] = [height, width].map((extent) => extent + 2 - 2 * padding);
  const [group, filter, image, y, x, channel, tapY, tapX] = [0, 1, 2, 3, 4, 5, 6, 7];
  const [sign, start] = flipped ? [-1, 2 - padding] : [1, -padding];
  const write = (loop: LoopBuilder): void => {
    const strides = (given: Record<number, number>): number[] => loop.shape.map((_, axis) => given[axis] ?? 0);
    const inside = (axis: number, tap: number, limit: number): Ref =>
      loop.within(loop.index(strides({ [axis]: 1, [tap]: sign }), { offset: start }), limit);
    const mask = padding > 0 ? loop.binary("and", inside(y, tapY, rows), inside(x, tapX, columns)) : undefined;
    const plane = rows * columns;
    const steps = { [image]: groups * channels * plane, [group]: channels * plane, [channel]: plane };
    const count = images * steps[image];
    const buffer = loop.kernel.buffer(quantized ?? "float32", "read", count, quantized && FULL_RANGE[quantized]);
    const index = strides({ ...steps, [y]: columns, [x]: 1, [tapY]: sign * columns, [tapX]: sign });
    const pixel = loop.load(buffer, index, { offset: start * (columns + 1), mask });
    const weights = loop.over(group, filter, channel, tapY, tapX);
    const weight = quantized ? loop.input("int8", weights, { fill: FULL_RANGE.int8 }) : loop.input("float32", weights);
    const dtype = quantized ? "int32" : "float32";
    const biased = loop.binary("add", loop.dot(weight, pixel), loop.input(dtype, loop.over(group, filter)));
    loop.output(dtype, biased, loop.over(image, group, filter, y, x));
  };
  const domain = { parallel: [groups], row: [filters], column: [images, height, width], reduce: [channels, 3, 3] };
  return loopCase(`convolution ${JSON.stringify(options)}`, domain, write, {
    slots,
    atol: 1e-5 * Math.sqrt(9 * channels),
  });
}

/** A product of 8-bit integers over their whole ranges. `along` says which operands are contiguous in the depth. */
export function quantizedCase(
  m: number,
  n: number,
  k: number,
  along: readonly [boolean, boolean],
  left: DType & keyof typeof FULL_RANGE = "uint8",
): KernelCase {
  const write = (loop: LoopBuilder): void => {
    const [x, y] = ([left, "int8"] as const).map((dtype, side) =>
      loop.input(dtype, along[side] ? loop.over(side, 2) : loop.over(2, side), { fill: FULL_RANGE[dtype] }),
    );
    loop.output("int32", loop.dot(loop.binaryWith("sub", x, 3), y), loop.over(0, 1));
  };
  return loopCase(`${left} product ${m}x${n}x${k} ${along}`, { row: [m], column: [n], reduce: [k] }, write, {
    slots: k % 2 === 1,
  });
}

/** The gradient of a convolution's filters: short column axes, and a depth of several axes. */
export function filterGradientCase(side: number, slots: boolean): KernelCase {
  const write = (loop: LoopBuilder): void => {
    const pitch = side + 2;
    const pixel = loop.input("float32", [0, pitch * pitch, pitch, 1, 5 * pitch * pitch, pitch, 1]);
    loop.output("float32", loop.dot(loop.input("float32", loop.over(4, 0, 5, 6)), pixel), loop.over(0, 1, 2, 3));
  };
  return loopCase(`filter gradient ${side}`, { row: [7], column: [5, 3, 3], reduce: [3, side, side] }, write, {
    slots,
    atol: 3e-4,
  });
}
