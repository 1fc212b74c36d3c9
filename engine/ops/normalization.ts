import { mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { constant, defineComposite, sizeValue, type Value } from "./prims/index.ts";
import { mutate } from "./context.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

interface Standardizing {
  readonly dims: readonly number[];
  /** Whether the mean is subtracted. */
  readonly centered: boolean;
}

/** The variance takes a second pass, since the mean of squares cancels badly far from zero. */
function moments(x: Value, { dims, centered }: Standardizing): { deviation: Value; variance: Value } {
  const deviation = centered ? x.sub(x.mean(dims, true)) : x;
  return { deviation, variance: deviation.square().mean(dims, true) };
}

const standardize = defineComposite<Standardizing>({
  name: "standardize",
  forward: ([x, eps], attrs) => {
    const { deviation, variance } = moments(x, attrs);
    return deviation.mul(variance.add(eps).rsqrt());
  },
  vjp: ({ inputs: [x, eps], attrs, output, grad }) => {
    const { dims, centered } = attrs;
    const inverse = moments(x, attrs).variance.add(eps).rsqrt();
    const across = grad.sub(output.mul(grad.mul(output).mean(dims, true)));
    return [(centered ? across.sub(grad.mean(dims, true)) : across).mul(inverse), null];
  },
});

/** Weights and statistics may be float32 beside a half-precision input, whose dtype the result keeps. */
const statistic = p.optional(p.rawTensor);
const epsilon = p.withDefault(p.scalar, 1e-5);
const normalizing = { promotion: "floatOnly", keepsOrder: true } as const;

/** Checks a weight or a statistic, and gives it the input's dtype and the shape `sizes`. */
function fitted(name: string, value: Value, input: Value, expected: readonly Size[], sizes = expected): Value {
  check(S.allEqual(value.sizes, expected), () => `${name} has shape ${S.show(value.sizes)}, not ${S.show(expected)}`);
  check(
    mathType(value.dtype) === input.dtype,
    () => `${name} is ${value.dtype}, which does not suit the input's dtype`,
  );
  return value.to(input.dtype).reshape(sizes);
}

interface Affine {
  readonly weight: Value | null;
  readonly bias?: Value | null;
}

function affine(x: Value, { weight, bias }: Affine, expected: readonly Size[], sizes = expected): Value {
  const scaled = weight ? x.mul(fitted("weight", weight, x, expected, sizes)) : x;
  return bias ? scaled.add(fitted("bias", bias, x, expected, sizes)) : scaled;
}

function trailingDims(input: Value, shape: readonly Size[]): number[] {
  check(shape.length > 0, "normalized_shape must have at least one dimension");
  check(
    S.allEqual(input.sizes.slice(-shape.length), shape),
    () => `an input of shape ${S.show(input.sizes)} does not end in the normalized_shape ${S.show(shape)}`,
  );
  return range(shape.length, input.ndim - shape.length);
}

export const layerNorm = defineOp({
  name: "nn.functional.layer_norm",
  aliases: ["layer_norm"],
  doc: "Gives the last dimensions zero mean and unit variance, then scales and shifts them.",
  params: { input: p.tensor, normalized_shape: p.sizes, weight: statistic, bias: statistic, eps: epsilon },
  only: "function",
  promotion: "floatOnly",
  autocast: { gpu: "float32" },
  decompose: ({ input, normalized_shape: shape, eps, ...rest }) =>
    affine(standardize([input, eps], { dims: trailingDims(input, shape), centered: true }), rest, shape),
});

defineOp({
  name: "nn.functional.rms_norm",
  aliases: ["rms_norm"],
  doc: "Divides the last dimensions by their root mean square, then scales them.",
  params: { input: p.tensor, normalized_shape: p.sizes, weight: statistic, eps: p.optional(p.scalar) },
  only: "function",
  promotion: "floatOnly",
  autocast: { gpu: "float32" },
  decompose: ({ input, normalized_shape: shape, weight, eps }) => {
    const floor = eps ?? constant(input.dtype === "float64" ? 2 ** -52 : 2 ** -23, input.dtype);
    return affine(
      standardize([input, floor], { dims: trailingDims(input, shape), centered: false }),
      { weight },
      shape,
    );
  },
});

/** The shape of one value for each channel, and that shape as it broadcasts against the input. */
function channelShapes(input: Value): [Size[], Size[]] {
  check(input.ndim >= 2, () => `expected an input of shape [N, C, …], but got ${S.show(input.sizes)}`);
  return [[input.sizes[1]], input.sizes.map((size, axis) => (axis === 1 ? size : 1))];
}

defineOp({
  name: "nn.functional.group_norm",
  aliases: ["group_norm"],
  doc: "Normalizes each group of channels of each sample, then scales and shifts each channel.",
  params: { input: p.tensor, num_groups: p.int, weight: statistic, bias: statistic, eps: epsilon },
  only: "function",
  ...normalizing,
  autocast: { gpu: "float32" },
  decompose: ({ input, num_groups: groups, eps, ...rest }) => {
    const shapes = channelShapes(input);
    const [batch, channels, ...space] = input.sizes;
    check(
      groups > 0 && S.equal(S.mod(channels, groups), 0),
      () => `the channels of an input of shape ${S.show(input.sizes)} do not split into ${groups} groups`,
    );
    const grouped = input.reshape([batch, groups, S.floorDiv(channels, groups), ...space]);
    const normal = standardize([grouped, eps], { dims: range(space.length + 1, 2), centered: true });
    return affine(normal.reshape(input.sizes), rest, ...shapes);
  },
});

const runningParams = {
  input: p.tensor,
  running_mean: statistic,
  running_var: statistic,
  weight: statistic,
  bias: statistic,
};
/** A tensor serves too, so that a cumulative average needs no read of its counter. */
const momentumParams = { momentum: p.withDefault(p.operand, 0.1), eps: epsilon };

interface Running extends Affine {
  readonly input: Value;
  readonly running_mean: Value | null;
  readonly running_var: Value | null;
  readonly momentum: Value;
  readonly eps: Value;
}

/** Normalizes over `dims` and updates the running statistics; without `dims`, normalizes by those statistics. */
function normalizeChannels(args: Running, dims: readonly number[] | null): Value {
  const { input, running_mean: runningMean, running_var: runningVar, momentum, eps } = args;
  const shapes = channelShapes(input);
  const mean = runningMean && fitted("running_mean", runningMean, input, ...shapes);
  const variance = runningVar && fitted("running_var", runningVar, input, ...shapes);
  if (!dims) {
    check(mean && variance, "running_mean and running_var are needed where the input's statistics are not used");
    return affine(input.sub(mean.detach()).mul(variance.detach().add(eps).rsqrt()), args, ...shapes);
  }
  const attrs = { dims, centered: true };
  const count = S.product(dims.map((dim) => input.sizes[dim]));
  check(
    !S.equal(count, 1),
    () => `expected more than 1 value per channel when training, but got an input of shape ${S.show(input.sizes)}`,
  );
  const update = (target: Value | null, old: Value | null, seen: Value): void => {
    if (!target || !old || input.isEmpty) return;
    const blended = old.mul(momentum.rsub(1)).add((dims.includes(0) ? seen : seen.mean([0], true)).mul(momentum));
    mutate(target, blended.reshape(target.sizes).detach(), { tracked: false });
  };
  const unbiased = sizeValue(count, input.dtype).div(sizeValue(S.sub(count, 1), input.dtype));
  update(runningMean, mean, input.mean(dims, true));
  update(runningVar, variance, moments(input, attrs).variance.mul(unbiased));
  return affine(standardize([input, eps], attrs), args, ...shapes);
}

const spaceOf = (input: Value): number[] => range(input.ndim).slice(2);

defineOp({
  name: "nn.functional.batch_norm",
  doc: "Normalizes each channel: by the batch's statistics in training, and by the running ones otherwise.",
  params: { ...runningParams, training: p.flag(false), ...momentumParams },
  ...normalizing,
  decompose: (args) => {
    if (args.input.ndim === 1 && args.input.isEmpty) return args.input;
    return normalizeChannels(args, args.training ? [0, ...spaceOf(args.input)] : null);
  },
});

defineOp({
  name: "nn.functional.instance_norm",
  doc: "Normalizes each channel of each sample over its spatial dimensions.",
  params: { ...runningParams, use_input_stats: p.flag(true), ...momentumParams },
  ...normalizing,
  decompose: (args) => normalizeChannels(args, args.use_input_stats ? spaceOf(args.input) : null),
});
