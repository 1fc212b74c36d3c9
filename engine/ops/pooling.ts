import { isFloat, rangeOf } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { defineComposite, full, iota, positions, scatter, sizeValue, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import {
  checkSpatial,
  expandPerAxis,
  fitWindows,
  overlapAdd,
  type PerAxis,
  perAxis,
  slide,
  spanOf,
  type Sweep,
} from "./sliding.ts";

interface Windows {
  readonly kernel_size: PerAxis;
  readonly stride: PerAxis | null;
  readonly padding?: PerAxis;
  readonly dilation?: PerAxis;
  readonly ceil_mode?: boolean;
}

function axesOf(args: Windows, rank: number): Omit<Sweep, "input" | "output">[] {
  const kernel = expandPerAxis("kernel_size", args.kernel_size, rank, 1);
  const hasStride = args.stride !== null && (typeof args.stride === "number" || args.stride.length > 0);
  const stride = hasStride ? expandPerAxis("stride", args.stride, rank, 1) : kernel;
  const before = expandPerAxis("padding", args.padding ?? 0, rank, 0);
  const dilation = expandPerAxis("dilation", args.dilation ?? 1, rank, 1);
  return kernel.map((size, i) => ({ kernel: size, stride: stride[i], dilation: dilation[i], before: before[i] }));
}

function sweepsOf(input: Value, args: Windows, rank: number): Sweep[] {
  checkSpatial(input, rank);
  return axesOf(args, rank).map((axis, index) => {
    check(
      2 * axis.before <= axis.kernel,
      () => `padding ${axis.before} is more than half the kernel size ${axis.kernel}`,
    );
    return fitWindows({ ...axis, input: input.sizes[input.ndim - rank + index] }, axis.before, args.ceil_mode);
  });
}

/** Past every position of an image. */
const NOWHERE = 2 ** 31 - 1;

/** The row-major position in the image of each tap. */
function tapPositions(sweeps: readonly Sweep[]): Value {
  const sizes = sweeps.map((sweep) => sweep.input);
  return slide([iota(S.product(sizes)).reshape(sizes)], { sweeps, fill: NOWHERE });
}

/** Up to this many taps are compared in one expression, which vectorises across windows and fuses with its neighbours. */
const MAX_UNROLLED = 9;

/** The largest of each window, whose taps are the last `rank` dimensions, and the first position that holds it. */
export function largestTaps(windows: Value, places: Value, rank: number): [values: Value, positions: Value] {
  const placeOf = (peak: Value, x: Value, place: Value): Value =>
    where(isFloat(x.dtype) ? x.eq(peak).or(x.isnan()) : x.eq(peak), place, NOWHERE);
  const dims = range(rank, windows.ndim - rank);
  if (S.hint(S.product(windows.sizes.slice(-rank))) > MAX_UNROLLED) {
    const peak = windows.detach().amax(dims, true);
    return [peak.squeeze(dims), placeOf(peak, windows, places).amin(dims)];
  }
  const tapsOf = (x: Value): Value[] =>
    dims.reduce(
      (parts) => parts.flatMap((part) => range(part.size(-1)).map((tap) => part.select(part.ndim - 1, tap))),
      [x],
    );
  const [taps, tapPlaces] = [tapsOf(windows.detach()), tapsOf(places)];
  const peak = taps.reduce((best, tap) => best.maximum(tap));
  return [
    peak,
    taps.map((tap, index) => placeOf(peak, tap, tapPlaces[index])).reduce((first, next) => first.minimum(next)),
  ];
}

/** Images of size `space` that hold `values` at the row-major `places`, and zeros elsewhere. */
function putAt(values: Value, places: Value, space: readonly Size[], combiner?: "sum"): Value {
  const lead = values.sizes.slice(0, -space.length);
  const blank = full([...lead, S.product(space)], 0, values.dtype);
  return scatter(blank, [...range(lead.length), places], values, combiner).reshape([...lead, ...space]);
}

/** `values` are the elements of `x` at `places`, and only those get the gradient, even at a tie. */
const pooledFrom = defineComposite<readonly Sweep[]>({
  name: "max_pool",
  forward: ([, values]) => values,
  vjp: ({ inputs: [, , places], attrs: sweeps, grad }) => {
    if (sweeps.some((sweep) => spanOf(sweep) > sweep.stride)) {
      // Where windows overlap, it is far less work to send each gradient to its place than to search for it.
      const isReal = places.ne(NOWHERE);
      const space = sweeps.map((sweep) => sweep.input);
      return [putAt(where(isReal, grad, 0), where(isReal, places, 0), space, "sum")];
    }
    const spread = (x: Value): Value => x.reshape([...x.sizes, ...sweeps.map(() => 1)]);
    return [overlapAdd([where(tapPositions(sweeps).eq(spread(places)), spread(grad), 0)], { sweeps })];
  },
});

export function maxPool(input: Value, sweeps: readonly Sweep[]): [values: Value, indices: Value] {
  const fill = isFloat(input.dtype) ? -Infinity : rangeOf(input.dtype)[0];
  const [values, places] = largestTaps(slide([input], { sweeps, fill }), tapPositions(sweeps), sweeps.length);
  return [pooledFrom([input, values, places], sweeps), places.to("int64")];
}

export const sumPool = (input: Value, sweeps: readonly Sweep[]): Value =>
  slide([input], { sweeps }).sum(range(sweeps.length, input.ndim));

/** How many taps of each window count toward its average. */
function tapCounts(sweeps: readonly Sweep[], withPadding: boolean): Value {
  const outputs = sweeps.map((sweep) => sweep.output);
  const counts = sweeps.map(({ input, output, kernel, stride, before }, axis) => {
    const [low, high] = withPadding ? [-before, S.add(input, before)] : [0, input];
    const lastEnd = S.add(S.mul(S.sub(output, 1), stride), kernel - before);
    if (low === -before && S.atMost(lastEnd, high)) return sizeValue(kernel, "int32");
    const start = positions(outputs, axis).mul(stride).sub(before);
    return start.add(kernel).minimum(sizeValue(high, "int32")).sub(start.maximum(low));
  });
  return counts.reduce((all, count) => all.mul(count));
}

function unpool(input: Value, indices: Value, args: Windows, wanted: readonly Size[] | null, rank: number): Value {
  checkSpatial(input, rank);
  check(
    S.allEqual(input.sizes, indices.sizes),
    () => `indices have shape ${S.show(indices.sizes)}, but the input has ${S.show(input.sizes)}`,
  );
  check(
    !wanted || wanted.length === rank || wanted.length === rank + 2,
    () => `output_size must have ${rank} or ${rank + 2} sizes, but is ${S.show(wanted ?? [])}`,
  );
  const lead = input.sizes.slice(0, -rank);
  const space = axesOf(args, rank).map(({ kernel, stride, before }, axis) => {
    const usual = S.add(S.mul(S.sub(input.sizes[lead.length + axis], 1), stride), kernel - 2 * before);
    const size = wanted?.at(axis - rank) ?? usual;
    check(
      S.less(S.sub(usual, stride), size) && S.less(size, S.add(usual, stride)) && S.atMost(0, size),
      () => `an output size of ${S.hint(size)} is not within a stride of ${S.hint(usual)}`,
    );
    return size;
  });
  return putAt(input, indices, space);
}

const windowParams = { kernel_size: perAxis, stride: p.optional(perAxis) };
const paddedParams = { ...windowParams, padding: p.withDefault(perAxis, 0) };

for (const rank of [1, 2, 3]) {
  const params = { input: p.tensor, ...paddedParams, dilation: p.withDefault(perAxis, 1), ceil_mode: p.flag(false) };

  defineOp({
    name: `nn.functional.max_pool${rank}d`,
    aliases: [`max_pool${rank}d`],
    doc: `The largest value of each ${rank}-D window. With \`return_indices\`, the result is the pair [values, indices].`,
    params: { ...params, return_indices: p.flag(false) },
    only: "function",
    keepsOrder: true,
    decompose: (args) => {
      const results = maxPool(args.input, sweepsOf(args.input, args, rank));
      return args.return_indices ? results : results[0];
    },
  });

  defineOp({
    name: `nn.functional.max_pool${rank}d_with_indices`,
    doc: `The largest value of each ${rank}-D window, and its row-major position in the image.`,
    params,
    keepsOrder: true,
    returns: ["values", "indices"],
    decompose: (args) => maxPool(args.input, sweepsOf(args.input, args, rank)),
  });

  defineOp({
    name: `nn.functional.max_unpool${rank}d`,
    doc: `Puts the results of max_pool${rank}d back at their positions, with zeros elsewhere.`,
    params: { input: p.tensor, indices: p.index, ...paddedParams, output_size: p.optional(p.sizes) },
    decompose: (args) => unpool(args.input, args.indices, args, args.output_size, rank),
  });

  defineOp({
    name: `nn.functional.avg_pool${rank}d`,
    doc: `The mean of each ${rank}-D window.`,
    params: {
      input: p.tensor,
      ...paddedParams,
      ceil_mode: p.flag(false),
      count_include_pad: p.flag(true),
      divisor_override: p.optional(p.int),
    },
    promotion: "common",
    keepsOrder: true,
    decompose: (args) => {
      check(args.divisor_override !== 0, "divisor_override must not be 0");
      const sweeps = sweepsOf(args.input, args, rank);
      return sumPool(args.input, sweeps).div(args.divisor_override ?? tapCounts(sweeps, args.count_include_pad));
    },
  });

  defineOp({
    name: `nn.functional.lp_pool${rank}d`,
    doc: `The p-norm of each ${rank}-D window.`,
    params: { input: p.tensor, norm_type: p.float, ...windowParams, ceil_mode: p.flag(false) },
    promotion: "float",
    keepsOrder: true,
    decompose: (args) => {
      const { input, norm_type: power } = args;
      check(power !== 0, "norm_type must not be 0");
      const sweeps = sweepsOf(input, args, rank);
      if (power === Infinity) return maxPool(input.abs(), sweeps)[0];
      const taps = sizeValue(S.product(sweeps.map((sweep) => sweep.kernel)), input.dtype);
      const total = sumPool(input.pow(power), sweeps).div(tapCounts(sweeps, true)).mul(taps);
      return where(total.eq(0), 0, where(total.eq(0), 1, total).pow(1 / power));
    },
  });
}

defineOp({
  name: "nn.functional.local_response_norm",
  doc: "Divides each element by a power of the mean square of its neighbours across channels.",
  params: {
    input: p.tensor,
    size: p.int,
    alpha: p.withDefault(p.scalar, 1e-4),
    beta: p.withDefault(p.scalar, 0.75),
    k: p.withDefault(p.scalar, 1),
  },
  keepsOrder: true,
  decompose: ({ input, size, alpha, beta, k }) => {
    check(
      input.ndim >= 3,
      () => `expected an input of shape [N, C, …] with 3 or more dimensions: ${S.show(input.sizes)}`,
    );
    check(size > 0, () => `size must be positive, but is ${size}`);
    if (input.isEmpty) return input;
    const dtype = input.dtype === "float64" ? "float64" : "float32";
    // Integers are averaged as integers, as in PyTorch.
    const x = isFloat(input.dtype) ? input.to(dtype) : input;
    const channels = input.sizes[1];
    const sweep = { input: channels, output: channels, kernel: size, stride: 1, dilation: 1, before: size >> 1 };
    const mean = sumPool(x.square().movedim(1, -1), [sweep]).movedim(-1, 1).div(size).to(dtype);
    const result = x.div(mean.mul(alpha.to(dtype)).add(k.to(dtype)).pow(beta.to(dtype)));
    return isFloat(input.dtype) ? result.to(input.dtype) : result;
  },
});
