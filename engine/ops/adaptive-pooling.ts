/** Pooling to a given output size. Window `o` of `O` covers [⌊o·I/O⌋, ⌈(o + 1)·I/O⌉) of an input of size `I`. */
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { gather, positions, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { largestTaps, maxPool, sumPool } from "./pooling.ts";
import { checkSpatial, type Sweep } from "./sliding.ts";

type OutputSize = number | readonly (number | null)[];

function outputSizes(input: Value, wanted: OutputSize, rank: number): number[] {
  checkSpatial(input, rank);
  const list = typeof wanted === "number" ? range(rank).fill(wanted) : wanted;
  check(
    Array.isArray(list) &&
      list.length === rank &&
      list.every((size) => size === null || (Number.isInteger(size) && size >= 0)),
    () => `output_size must be a size, or a list of ${rank}, but is ${JSON.stringify(wanted)}`,
  );
  return list.map((size: number | null, axis) => size ?? input.size(axis - rank));
}

/** Ordinary windows, where each output size divides its input size. */
function evenSweeps(input: Value, outputs: readonly number[]): Sweep[] | undefined {
  const sizes = outputs.map((_, axis) => input.size(axis - outputs.length));
  if (sizes.some((size, axis) => size % outputs[axis] !== 0)) return undefined;
  return outputs.map((output, axis) => {
    const kernel = sizes[axis] / output;
    return { input: sizes[axis], output, kernel, stride: kernel, dilation: 1, before: 0 };
  });
}

/** ⌊(x·input + offset) / output⌋ for `x <= output`, exact even where the product overflows 32 bits. */
function scaleIndex(x: Value, input: number, offset: number, output: number): Value {
  const product = x.mul(input).add(offset);
  if ((input + 1) * output < 2 ** 31) return product.div(output);
  const margin = 2 + Math.ceil(input * 2 ** -21);
  const estimate = x
    .to("float32")
    .mul(input / output)
    .to("int32")
    .sub(margin);
  return estimate.add(product.sub(estimate.mul(output)).div(output));
}

interface UnevenWindows {
  /** [lead…, outputs…, taps…]. A window that is shorter than the longest repeats its last element. */
  readonly windows: Value;
  /** For each axis: the position of each tap, whether it is inside its window, and the window's length. */
  readonly axes: readonly { place: Value; inside: Value; length: Value }[];
}

function unevenWindows(input: Value, outputs: readonly number[]): UnevenWindows {
  const rank = outputs.length;
  const sizes = outputs.map((_, axis) => input.size(axis - rank));
  const grid = [...outputs, ...sizes.map((size, axis) => Math.min(size, Math.ceil(size / outputs[axis]) + 1))];
  const axes = sizes.map((size, axis) => {
    const [at, count] = [positions(grid, axis), Math.max(outputs[axis], 1)];
    const [start, end] = [scaleIndex(at, size, 0, count), scaleIndex(at.add(1), size, count - 1, count)];
    const tap = start.add(positions(grid, rank + axis));
    return { place: tap.minimum(end.sub(1)), inside: tap.lt(end), length: end.sub(start) };
  });
  const addressing = [...range(input.ndim - rank), ...axes.map((axis) => axis.place)];
  return { windows: gather(input, addressing, [...input.sizes.slice(0, -rank), ...grid]), axes };
}

export function adaptiveAverage(input: Value, outputs: readonly number[]): Value {
  const rank = outputs.length;
  if (outputs.every((size) => size === 1)) return input.mean(range(rank, input.ndim - rank), true);
  const sweeps = evenSweeps(input, outputs);
  if (sweeps) return sumPool(input, sweeps).div(sweeps.reduce((count, sweep) => count * sweep.kernel, 1));
  const { windows, axes } = unevenWindows(input, outputs);
  const inside = axes.map((axis) => axis.inside).reduce((all, next) => all.and(next));
  const count = axes.map((axis) => axis.length).reduce((all, next) => all.mul(next));
  return where(inside, windows, 0).sum(range(rank, input.ndim)).div(count.reshape(outputs));
}

function adaptiveMaximum(input: Value, outputs: readonly number[]): Value[] {
  const sweeps = evenSweeps(input, outputs);
  if (sweeps) return maxPool(input, sweeps);
  const rank = outputs.length;
  const { windows, axes } = unevenWindows(input, outputs);
  const places = axes
    .map((axis) => axis.place)
    .reduce((flat, next, axis) => flat.mul(input.size(axis - rank)).add(next));
  const [, best] = largestTaps(windows, places, rank);
  const lead = input.sizes.slice(0, -rank);
  const flat = input.reshape([...lead, S.product(input.sizes.slice(-rank))]);
  return [gather(flat, [...range(lead.length), best], best.sizes), best.to("int64")];
}

const params = { input: p.tensor, output_size: p.literal<OutputSize>("number | readonly (number | null)[]") };

for (const rank of [1, 2, 3]) {
  defineOp({
    name: `nn.functional.adaptive_avg_pool${rank}d`,
    doc: `The means of ${rank}-D windows that are sized to give \`output_size\`.`,
    params,
    promotion: "floatOnly",
    keepsOrder: true,
    decompose: ({ input, output_size }) => adaptiveAverage(input, outputSizes(input, output_size, rank)),
  });

  defineOp({
    name: `nn.functional.adaptive_max_pool${rank}d`,
    doc: `The maxima of ${rank}-D windows that are sized to give \`output_size\`; with \`return_indices\`, a pair.`,
    params: { ...params, return_indices: p.flag(false) },
    keepsOrder: true,
    decompose: ({ input, output_size, return_indices }) => {
      const results = adaptiveMaximum(input, outputSizes(input, output_size, rank));
      return return_indices ? results : results[0];
    },
  });
}
