/** A convolution and its two gradients are implicit matrix products, and each is the derivative of the others. */
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { bind, channelsLastPrimitive, defineComposite, dot, type Value } from "./prims/index.ts";
import { beforePromotion, callContext } from "./context.ts";
import { defineOp } from "./define.ts";
import { product } from "./matmul.ts";
import * as p from "./parameters.ts";
import {
  expandPerAxis,
  fitWindows,
  joinPhases,
  type PerAxis,
  perAxis,
  reversed,
  slide,
  spanOf,
  splitTaps,
  type Sweep,
} from "./sliding.ts";

/** Images are [batch, groups, channels, space…], and filters [groups, outputs, inputs, taps…]. */
interface Geometry {
  readonly sweeps: readonly Sweep[];
  /** Each group reads one channel, which is too little to fill the tiles of a matrix product. */
  readonly depthwise: boolean;
  /** The operands are widened float16. They are read along their channels, which come after the taps. */
  readonly channelsLast?: boolean;
}
type Bilinear = (inputs: readonly Value[], geometry: Geometry) => Value;

/** [groups, rows…, depth…] times [groups, depth…, columns…]. */
function contract(a: Value, b: Value, depth: number, { depthwise }: Geometry): Value {
  if (!depthwise) return dot(a, b, { batch: 1, depth });
  const ones = (count: number): number[] => range(count).fill(1);
  const rows = a.ndim - 1 - depth;
  const left = a.reshape([...a.sizes, ...ones(b.ndim - 1 - depth)]);
  return left.mul(b.reshape(b.sizes.toSpliced(1, 0, ...ones(rows)))).sum(range(depth, 1 + rows));
}

const arranged = (x: Value, { channelsLast }: Geometry): Value =>
  channelsLast ? bind(channelsLastPrimitive, [x.to("float16")], undefined).to(x.dtype) : x;

/** The axes of one window, given that of its channels and the first of its taps. */
function windowAxes(channels: number, firstTap: number, { sweeps, channelsLast }: Geometry): number[] {
  return range(sweeps.length, firstTap).toSpliced(channelsLast ? sweeps.length : 0, 0, channels);
}

/** The windows of an image, as [groups, window…, batch, positions…]. */
function patches(image: Value, sweeps: readonly Sweep[], geometry: Geometry): Value {
  const rank = sweeps.length;
  const windows = slide([arranged(image, geometry)], { sweeps });
  return windows.permute([1, ...windowAxes(2, 3 + rank, geometry), 0, ...range(rank, 3)]);
}

const convolve: Bilinear = defineComposite<Geometry>({
  name: "convolution",
  forward: ([image, filters], geometry) => {
    const { sweeps } = geometry;
    const rows = arranged(filters, geometry).permute([0, 1, ...windowAxes(2, 3, geometry)]);
    return contract(rows, patches(image, sweeps, geometry), sweeps.length + 1, geometry).movedim(2, 0);
  },
  vjp: ({ inputs: [image, filters], attrs, grad }) => [
    convolveBack([grad, filters], attrs),
    correlate([image, grad], attrs),
  ],
});

const convolveBack: Bilinear = defineComposite<Geometry>({
  name: "transposed_convolution",
  forward: ([image, filters], geometry) => {
    const { sweeps } = geometry;
    const rank = sweeps.length;
    const order = [0, 2, ...range(rank, 3 + rank), ...windowAxes(1, 3, geometry)];
    const phased = splitTaps(arranged(filters, geometry), sweeps).permute(order);
    const result = contract(phased, patches(image, sweeps.map(reversed), geometry), rank + 1, geometry);
    return joinPhases(result.permute([2 + rank, 0, 1, ...range(rank, 3 + rank), ...range(rank, 2)]), sweeps);
  },
  vjp: ({ inputs: [image, filters], attrs, grad }) => [
    convolve([grad, filters], attrs),
    correlate([grad, image], attrs),
  ],
});

/** The gradient of the filters, from a convolution's input and the gradient of its output. */
const correlate: Bilinear = defineComposite<Geometry>({
  name: "convolution_filter_gradient",
  forward: ([image, output], geometry) => {
    const { sweeps } = geometry;
    const rank = sweeps.length;
    const order = [1, 0, ...range(rank, 3), ...windowAxes(2, 3 + rank, geometry)];
    const windows = slide([arranged(image, geometry)], { sweeps }).permute(order);
    const rows = arranged(output, geometry).movedim(0, 2);
    if (!geometry.channelsLast) return contract(rows, windows, rank + 1, geometry);
    // With a further axis the compiler does not take it for an image, and leaves the inputs innermost.
    return contract(rows.unsqueeze(0), windows, rank + 1, geometry)
      .squeeze([0])
      .movedim(-1, 2);
  },
  vjp: ({ inputs: [image, output], attrs, grad }) => [
    convolveBack([output, grad], attrs),
    convolve([image, grad], attrs),
  ],
});

interface Arguments {
  readonly input: Value;
  readonly weight: Value;
  readonly bias: Value | null;
  readonly stride: PerAxis;
  readonly dilation: PerAxis;
  readonly groups: number;
}

type Axis = Omit<Sweep, "output" | "before">;

/** Checks the arguments, puts them in groups, and adds the bias to what `run` makes of them. */
function grouped(args: Arguments, rank: number, run: Bilinear, sweepOf: (axis: Axis, index: number) => Sweep): Value {
  const { input, weight, bias, groups } = args;
  const shapes = (): string => `input ${S.show(input.sizes)} and weight ${S.show(weight.sizes)}`;
  check(
    (input.ndim === rank + 1 || input.ndim === rank + 2) && weight.ndim === rank + 2,
    () => `expected a ${rank + 1}-D or ${rank + 2}-D input and a ${rank + 2}-D weight, but got ${shapes()}`,
  );
  const [first, second, ...kernel] = weight.shape;
  check(
    groups > 0 && first % groups === 0,
    () => `weight ${S.show(weight.sizes)} does not split into ${groups} groups`,
  );
  const [inputs, outputs] = run === convolve ? [second * groups, first] : [first, second * groups];
  const [batch, channels, ...space] = input.ndim === rank + 1 ? [1, ...input.sizes] : input.sizes;
  check(S.equal(channels, inputs), () => `with groups=${groups}, ${shapes()} do not fit: expected ${inputs} channels`);
  check(
    [...kernel, ...space].every((size) => !S.equal(size, 0)),
    () => `${shapes()} must have no empty spatial dimension`,
  );
  check(
    !bias || S.allEqual(bias.sizes, [outputs]),
    () => `bias has shape ${S.show(bias?.sizes ?? [])}, but there are ${outputs} output channels`,
  );
  const stride = expandPerAxis("stride", args.stride, rank, 1);
  const dilation = expandPerAxis("dilation", args.dilation, rank, 1);
  const sweeps = space.map((size, index) =>
    sweepOf({ input: size, kernel: kernel[index], stride: stride[index], dilation: dilation[index] }, index),
  );
  const image = input.reshape([batch, groups, inputs / groups, ...space]);
  const filters = weight.reshape([groups, first / groups, second, ...kernel]);
  const fillsVectors = groups === 1 && first % 8 === 0 && second % 8 === 0 && kernel.some((size) => size > 1);
  const channelsLast = fillsVectors && beforePromotion(weight).dtype === "float16" && callContext().prefersChannelsLast;
  const result = run([image, filters], { sweeps, depthwise: groups > 1 && second === 1, channelsLast });
  const output = result.reshape([...input.sizes.slice(0, -rank - 1), outputs, ...result.sizes.slice(3)]);
  return bias ? output.add(bias.reshape([outputs, ...kernel.map(() => 1)])) : output;
}

/** The padding before and after an axis, for a convolution's `padding` argument. */
export function convolutionPadding(padding: unknown, axis: Omit<Axis, "input">, index: number, rank: number): number[] {
  if (typeof padding !== "string") return range(2).fill(expandPerAxis("padding", padding, rank, 0)[index]);
  check(
    padding === "same" || padding === "valid",
    () => `padding must be "same", "valid" or numbers, not "${padding}"`,
  );
  check(padding === "valid" || axis.stride === 1, 'padding "same" needs a stride of 1');
  const total = padding === "same" ? spanOf(axis) - 1 : 0;
  return [Math.floor(total / 2), Math.ceil(total / 2)];
}

const stride = p.withDefault(perAxis, 1);
const operands = { input: p.tensor, weight: p.tensor, bias: p.optional(p.tensor), stride };
const dilation = p.withDefault(perAxis, 1);
const groups = p.withDefault(p.int, 1);
const convolving = { ...product, only: "function", keepsOrder: true } as const;

export const convolutionSettings = {
  stride,
  padding: p.withDefault(p.literal<PerAxis | string>('number | readonly number[] | "same" | "valid"'), 0),
  dilation,
  groups,
};

/** `conv1d`, `conv2d` and `conv3d`. */
export const convolutions = [1, 2, 3].map((rank) =>
  defineOp({
    name: `nn.functional.conv${rank}d`,
    aliases: [`conv${rank}d`],
    doc: `Slides ${rank}-D filters over the input, and adds \`bias\`.`,
    params: { ...operands, ...convolutionSettings },
    ...convolving,
    decompose: (args) =>
      grouped(args, rank, convolve, (axis, index) => {
        const [before, after] = convolutionPadding(args.padding, axis, index, rank);
        return fitWindows({ ...axis, before }, after);
      }),
  }),
);

for (const rank of [1, 2, 3]) {
  defineOp({
    name: `nn.functional.conv_transpose${rank}d`,
    aliases: [`conv_transpose${rank}d`],
    doc: `The transpose of a ${rank}-D convolution, which enlarges the input by the stride.`,
    params: {
      ...operands,
      padding: p.withDefault(perAxis, 0),
      output_padding: p.withDefault(perAxis, 0),
      groups,
      dilation,
    },
    ...convolving,
    decompose: (args) =>
      grouped(args, rank, convolveBack, (axis, index) => {
        const before = expandPerAxis("padding", args.padding, rank, 0)[index];
        const extra = expandPerAxis("output_padding", args.output_padding, rank, 0)[index];
        check(
          extra < Math.max(axis.stride, axis.dilation),
          "output_padding must be less than the stride or the dilation",
        );
        const size = S.add(S.mul(S.sub(axis.input, 1), axis.stride), spanOf(axis) - 2 * before + extra);
        check(S.atMost(1, size), () => `a padding of ${before} leaves an output of size ${S.hint(size)}`);
        return { ...axis, input: size, output: axis.input, before };
      }),
  });
}
