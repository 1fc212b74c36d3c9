/** Layers over 8-bit weights. Saved programs name these operators, so their parameters may only grow. */
import { type DType, isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { constant, frame, iota, type Value } from "./prims/index.ts";
import { convolutionPadding, convolutions, convolutionSettings } from "./convolution.ts";
import { type Arguments, defineOp } from "./define.ts";
import { embedding } from "./embedding.ts";
import { linear } from "./matmul.ts";
import * as p from "./parameters.ts";
import { expandPerAxis } from "./sliding.ts";

/** Saturates before the cast, which would wrap. Like PyTorch, it multiplies by the reciprocal and rounds to even. */
function quantize(x: Value, scale: Value, zero: Value, [least, most]: readonly number[], dtype: DType): Value {
  const steps = x.to("float32").mul(scale.to("float32").rdiv(1));
  const shifted = isFloat(zero.dtype) ? steps.add(zero.to("float32")).round() : steps.round().add(zero.to("float32"));
  return shifted.maximum(least).minimum(most).to(dtype);
}

const dequantize = (x: Value, scale: Value | null, zero: Value | null): Value => {
  const centred = zero ? x.to("float32").sub(zero.to("float32")) : x.to("float32");
  return scale ? centred.mul(scale.to("float32")) : centred;
};

const maybe = p.optional(p.tensor);
const internal = { only: "internal" } as const;

defineOp({
  name: "quantize_affine",
  doc: "`round(input / scale) + zero_point`, held within the limits.",
  params: {
    input: p.tensor,
    scale: p.tensor,
    zero_point: p.tensor,
    quant_min: p.int,
    quant_max: p.int,
    dtype: p.dtype,
  },
  ...internal,
  keepsOrder: true,
  decompose: ({ input, scale, zero_point, quant_min, quant_max, dtype }) =>
    quantize(input, scale, zero_point, [quant_min, quant_max], dtype),
});

defineOp({
  name: "dequantize_affine",
  doc: "`(input - zero_point) · scale`, in float32.",
  params: { input: p.tensor, scale: maybe, zero_point: maybe },
  ...internal,
  keepsOrder: true,
  decompose: ({ input, scale, zero_point }) => dequantize(input, scale, zero_point),
});

/** All but `weight` have one element for each output channel. A symmetric weight has no zero point. */
const weights = { weight: p.tensor, weight_scale: maybe, weight_zero_point: maybe, weight_sum: maybe, bias: maybe };
/**
 * With a scale and a zero point the input is int8, and without them a float. `reduce_range` promises that it lies in
 * [0, 127]. `dtype` is the result's.
 */
const operands = {
  input: p.tensor,
  input_scale: maybe,
  input_zero_point: maybe,
  ...weights,
  dtype: p.dtype,
  reduce_range: p.flag(false),
};

/** The most terms that are sure to fit an int32. */
const DEEPEST_EXACT_SUM = Math.floor(2 ** 31 / (255 * 128));

/**
 * Runs `multiply` on integers where their sums are exact, and else on floats, widening the weight as it is read. The
 * result has `trailing` axes after its channels.
 */
function layer(args: Arguments<typeof operands>, trailing: number, multiply: (x: Value, w: Value) => Value): Value {
  const { input, input_scale, input_zero_point, weight, weight_scale, weight_zero_point, weight_sum, bias } = args;
  check(input_scale || isFloat(input.dtype), () => `expected a floating point input, but got ${input.dtype}`);
  const perChannel = (x: Value, axes = trailing): Value => x.reshape([x.numel, ...range(axes).fill(1)]);
  const depth = S.hint(S.product(weight.sizes.slice(1)));
  let sums: Value;
  if (input_zero_point && weight_sum && !weight_zero_point && depth <= DEEPEST_EXACT_SUM) {
    // With the zero point taken out afterwards, the product reads both operands as they are stored.
    // The mask changes nothing, but shows a kernel that the dot products for seven bits are exact.
    const products = multiply(args.reduce_range ? input.to("int32").and(127) : input.to("int32"), weight.to("int32"));
    sums = products.sub(perChannel(weight_sum).mul(input_zero_point)).to("float32");
  } else {
    const zero = weight_zero_point && perChannel(weight_zero_point, weight.ndim - 1);
    sums = multiply(dequantize(input, null, input_zero_point), dequantize(weight, null, zero));
  }
  const scales = [weight_scale && perChannel(weight_scale), input_scale].flatMap((x) => x?.to("float32") ?? []);
  const scaled = scales.length > 0 ? sums.mul(scales.reduce((a, b) => a.mul(b))) : sums;
  return (bias ? scaled.add(perChannel(bias).to("float32")) : scaled).to(args.dtype);
}

const quantizedLinear = defineOp({
  name: "quantized_linear",
  doc: "`linear` with a quantized weight.",
  params: operands,
  ...internal,
  decompose: (args) => layer(args, 0, (input, weight) => linear({ input, weight })),
});

defineOp({
  name: "quantized_linear_dynamic",
  doc: "`linear` with a quantized weight, which quantizes its input over that input's own range.",
  params: { input: p.tensor, ...weights, reduce_range: p.bool },
  ...internal,
  decompose: ({ input, reduce_range, ...rest }) => {
    check(isFloat(input.dtype), () => `expected a floating point input, but got ${input.dtype}`);
    const x = input.detach().to("float32");
    const ends = x.isEmpty ? constant(0, "float32") : x;
    const [low, high] = [ends.amin().minimum(0), ends.amax().maximum(0)];
    const [least, most] = [reduce_range ? 0 : -128, 127];
    const scale = high
      .sub(low)
      .div(most - least)
      .maximum(2 ** -100);
    const zero = low.div(scale).rsub(least).round().to("int32");
    const integers = quantize(x, scale, zero, [least, most], "int8");
    return quantizedLinear({
      ...rest,
      reduce_range,
      input: integers,
      input_scale: scale,
      input_zero_point: zero,
      dtype: input.dtype,
    });
  },
});

defineOp({
  name: "quantized_conv",
  doc: "A convolution of any rank with a quantized weight.",
  params: { ...operands, ...convolutionSettings },
  ...internal,
  decompose: ({ stride, padding, dilation, groups, ...args }) => {
    const { input, input_zero_point: zero, weight } = args;
    const rank = weight.ndim - 2;
    const convolve = (margin: typeof padding) => (x: Value, w: Value) =>
      convolutions[rank - 1]({ input: x, weight: w, stride, padding: margin, dilation, groups });
    if (!zero || input.ndim <= rank) return layer(args, rank, convolve(padding));
    // The zero point stands for 0, so that is what the border holds.
    const [strides, dilations] = [
      expandPerAxis("stride", stride, rank, 1),
      expandPerAxis("dilation", dilation, rank, 1),
    ];
    const margins = range(rank).map((axis) => {
      const window = { kernel: weight.size(2 + axis), stride: strides[axis], dilation: dilations[axis] };
      return convolutionPadding(padding, window, axis, rank);
    });
    return layer({ ...args, input: frame(input, zero, margins) }, rank, convolve(0));
  },
});

defineOp({
  name: "quantized_embedding",
  doc: "`embedding` with a table whose rows are quantized.",
  params: { input: p.index, weight: p.tensor, weight_scale: maybe, weight_zero_point: maybe, dtype: p.dtype },
  ...internal,
  decompose: ({ input, weight, weight_scale, weight_zero_point, dtype }) => {
    const rows = (table: Value | null): Value | null => table && embedding({ input, weight: table.unsqueeze(1) });
    return dequantize(embedding({ input, weight }), rows(weight_scale), rows(weight_zero_point)).to(dtype);
  },
});

defineOp({
  name: "histogram_quantization_error",
  doc: "For each range of bins from `first` to `last`: the squared error, in bins, of rounding to `levels` values in it.",
  params: { histogram: p.tensor, first: p.tensor, last: p.tensor, levels: p.int },
  ...internal,
  decompose: ({ histogram, first, last, levels }) => {
    const width = last.sub(first).add(1).to("float32").div(levels).unsqueeze(1);
    const cube = (x: Value): Value => x.square().mul(x);
    // The squared distance to the nearest level, integrated up to an edge. Whole levels are counted apart, to cancel exactly.
    const upTo = (edge: Value): [whole: Value, part: Value] => {
      const level = edge
        .div(width)
        .floor()
        .maximum(0)
        .minimum(levels - 1);
      return [level, cube(edge.sub(level.add(0.5).mul(width))).div(3)];
    };
    const begin = iota(histogram.numel).sub(first.to("int32").unsqueeze(1)).to("float32");
    const [lower, upper] = [upTo(begin), upTo(begin.add(1))];
    const error = upper[0].sub(lower[0]).mul(cube(width).div(12)).add(upper[1].sub(lower[1]));
    return error.mul(histogram).sum([1]);
  },
});
