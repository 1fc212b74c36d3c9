/** Operators that move the elements of an image between its channels and its spatial dimensions. */
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import type { Value } from "./prims/index.ts";
import { type Arguments, defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { checkSpatial, expandPerAxis, fitWindows, overlapAdd, perAxis, slide, type Sweep } from "./sliding.ts";

const blockParams = {
  kernel_size: perAxis,
  dilation: p.withDefault(perAxis, 1),
  padding: p.withDefault(perAxis, 0),
  stride: p.withDefault(perAxis, 1),
};

function blockSweeps(space: readonly Size[], args: Arguments<typeof blockParams>): Sweep[] {
  const [kernel, dilation, stride] = (["kernel_size", "dilation", "stride"] as const).map((name) =>
    expandPerAxis(name, args[name], 2, 1),
  );
  const before = expandPerAxis("padding", args.padding, 2, 0);
  return space.map((input, i) =>
    fitWindows({ input, kernel: kernel[i], dilation: dilation[i], stride: stride[i], before: before[i] }),
  );
}

/** Reorders the last dimensions, and leaves those before them. */
function permuteLast(x: Value, order: readonly number[]): Value {
  const lead = x.ndim - order.length;
  return x.permute([...range(lead), ...order.map((axis) => lead + axis)]);
}

defineOp({
  name: "nn.functional.unfold",
  doc: "Lays out each sliding block of an image as a column.",
  params: { input: p.tensor, ...blockParams },
  decompose: ({ input, ...args }) => {
    checkSpatial(input, 2);
    const sweeps = blockSweeps(input.sizes.slice(-2), args);
    const blocks = permuteLast(slide([input], { sweeps }), [0, 3, 4, 1, 2]);
    const merged = [blocks.sizes.slice(-5, -2), blocks.sizes.slice(-2)].map(S.product);
    return blocks.reshape([...input.sizes.slice(0, -3), ...merged]);
  },
});

defineOp({
  name: "nn.functional.fold",
  doc: "Adds up columns of sliding blocks into an image: the transpose of unfold.",
  params: { input: p.tensor, output_size: perAxis, ...blockParams },
  promotion: "common",
  decompose: ({ input, output_size, ...args }) => {
    checkSpatial(input, 1);
    const sweeps = blockSweeps(expandPerAxis("output_size", output_size, 2, 1), args);
    const [kernel, outputs] = [sweeps.map((sweep) => sweep.kernel), sweeps.map((sweep) => sweep.output)];
    const channels = input.size(-2) / (kernel[0] * kernel[1]);
    check(
      Number.isInteger(channels) && S.equal(input.size(-1), S.product(outputs)),
      () =>
        `an input of shape ${S.show(input.sizes)} does not hold ${S.show(outputs)} blocks of size ${S.show(kernel)}`,
    );
    const blocks = input.reshape([...input.sizes.slice(0, -2), channels, ...kernel, ...outputs]);
    return overlapAdd([permuteLast(blocks, [2, 3, 0, 1])], { sweeps });
  },
});

function divide(input: Value, dim: number, factor: number): Size {
  const size = input.sizes.at(dim) ?? 0;
  check(
    S.equal(S.mod(size, factor), 0),
    () => `dimension ${dim} of shape ${S.show(input.sizes)} is not divisible by ${factor}`,
  );
  return S.floorDiv(size, factor);
}

function checkImage(input: Value, factor: number): void {
  check(input.ndim >= 3, () => `expected at least 3 dimensions, but got shape ${S.show(input.sizes)}`);
  check(factor > 0, () => `expected a positive factor, but got ${factor}`);
}

const shuffling = { only: "function", keepsOrder: true } as const;

defineOp({
  name: "nn.functional.pixel_shuffle",
  aliases: ["pixel_shuffle"],
  doc: "Rearranges [C·r², H, W] into [C, H·r, W·r].",
  params: { input: p.tensor, upscale_factor: p.int },
  ...shuffling,
  decompose: ({ input, upscale_factor: factor }) => {
    checkImage(input, factor);
    const [lead, space] = [[...input.sizes.slice(0, -3), divide(input, -3, factor ** 2)], input.sizes.slice(-2)];
    const split = input.reshape([...lead, factor, factor, ...space]);
    return permuteLast(split, [2, 0, 3, 1]).reshape([...lead, ...space.map((size) => S.mul(size, factor))]);
  },
});

defineOp({
  name: "nn.functional.pixel_unshuffle",
  aliases: ["pixel_unshuffle"],
  doc: "Rearranges [C, H·r, W·r] into [C·r², H, W].",
  params: { input: p.tensor, downscale_factor: p.int },
  ...shuffling,
  decompose: ({ input, downscale_factor: factor }) => {
    checkImage(input, factor);
    const [height, width] = [divide(input, -2, factor), divide(input, -1, factor)];
    const split = input.reshape([...input.sizes.slice(0, -2), height, factor, width, factor]);
    const channels = S.mul(input.sizes[input.ndim - 3], factor ** 2);
    return permuteLast(split, [1, 3, 0, 2]).reshape([...input.sizes.slice(0, -3), channels, height, width]);
  },
});

defineOp({
  name: "nn.functional.channel_shuffle",
  aliases: ["channel_shuffle"],
  doc: "Splits the channels into groups, and interleaves the groups.",
  params: { input: p.tensor, groups: p.int },
  ...shuffling,
  decompose: ({ input, groups }) => {
    checkImage(input, groups);
    const split = input.reshape(input.sizes.toSpliced(1, 1, groups, divide(input, 1, groups)));
    return split.transpose(1, 2).reshape(input.sizes);
  },
});
