/** Counting values into bins. */
import { isFloat, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { cat, constant, requiring, full, scatter, sizeValue, type Value, where } from "./prims/index.ts";
import { callContext } from "./context.ts";
import { defineOp } from "./define.ts";
import { evenlySpaced } from "./grids.ts";
import * as p from "./parameters.ts";
import { flat, trailing } from "./positions.ts";
import { countPreceding, precedesSide } from "./searching.ts";

/** Counts are kept as integers, since float32 stops counting at 2^24. */
const tally = (count: Size, bins: Value, weights: Value | null): Value =>
  scatter(full([count], 0, weights?.dtype ?? "int32"), [bins], weights ?? full(bins.sizes, 1, "int32"), "sum");

defineOp({
  name: "bincount",
  doc: "How often each non-negative integer occurs, or the sum of its weights.",
  params: { input: p.index, weights: p.optional(p.tensor), minlength: p.withDefault(p.int, 0) },
  measure: ({ input, weights, minlength }) => {
    check(input.ndim === 1, () => `expected a vector, but got shape ${S.show(input.sizes)}`);
    check(!weights || S.allEqual(weights.sizes, input.sizes), "weights must be as long as input");
    check(minlength >= 0, () => `minlength cannot be negative, but is ${minlength}`);
    return input.isEmpty ? input : cat([flat(input.amin()), flat(input.amax())], 0);
  },
  decompose: ({ input, weights, minlength }, [least = 0, most = -1]) => {
    check(least >= 0, () => `the values cannot be negative, but one is ${least}`);
    const count = Math.max(most + 1, minlength);
    if (!weights || input.isEmpty) return tally(count, input, null).to("int64");
    const isSingle = weights.dtype === "float32" || callContext().device !== "cpu";
    return tally(count, input, weights.detach().to(isSingle ? "float32" : "float64"));
  },
});

/** The outer edges: those given, or else the extremes of the data. An empty range is widened by `margin`. */
function outerEdges(x: Value, given: readonly number[] | null, margin: number): [Value, Value] {
  check(!given || given[0] <= given[1], () => `the range [${given?.join(", ")}] must not fall`);
  const known = given ?? (x.isEmpty ? [0, 1] : null);
  const [low, high] = known ? known.map((edge) => constant(edge, x.dtype)) : [x.amin(), x.amax()];
  const isFinite = low.abs().lt(Infinity).and(high.abs().lt(Infinity));
  const widening = requiring(where(low.eq(high), constant(margin, x.dtype), 0), isFinite, "infiniteRange");
  return [low.sub(widening), high.add(widening)];
}

function checkInput(input: Value, bins: readonly number[]): Value {
  check(isFloat(input.dtype), () => `expected a floating point tensor, but got ${input.dtype}`);
  check(
    bins.every((count) => count > 0),
    () => `the number of bins must be positive, but is ${bins.join(", ")}`,
  );
  return input.detach().to(mathType(input.dtype));
}

defineOp({
  name: "histc",
  doc: "Counts the elements in bins of equal width between `min` and `max`, or between the extremes.",
  params: {
    input: p.tensor,
    bins: p.withDefault(p.int, 100),
    min: p.withDefault(p.float, 0),
    max: p.withDefault(p.float, 0),
  },
  decompose: ({ input, bins, min, max }) => {
    const x = flat(checkInput(input, [bins]));
    const [low, high] = outerEdges(x, min === max ? null : [min, max], 1);
    const [scaled, width] = [x.sub(low).mul(bins), high.sub(low)];
    // A GPU's division may fall just short of a whole number, which would move a value on an edge to the bin below.
    const estimate = scaled.div(width).floor();
    const bin = estimate.add(estimate.add(1).mul(width).le(scaled).to(x.dtype)).minimum(bins - 1);
    return tally(bins + 1, where(x.ge(low).and(x.le(high)), bin, bins).to("int32"), null)
      .slice(0, 0, bins)
      .to(input.dtype);
  },
});

interface Weighting {
  readonly input: Value;
  readonly weight: Value | null;
  readonly density: boolean;
}

/** `columns` holds each coordinate of the points, and `edges` the rising edges along it. */
function histogram(columns: readonly Value[], edges: readonly Value[], { input, weight, density }: Weighting): Value {
  const sizes = edges.map((edge) => {
    check(edge.ndim === 1 && S.less(1, edge.numel), () => `bins needs 2 or more edges, but is ${S.show(edge.sizes)}`);
    return S.sub(edge.numel, 1);
  });
  check(!weight || S.equal(weight.numel, columns[0].numel), "weight must have one element for each point");
  let [cell, isInside] = [constant(0, "int32"), constant(1, "bool")];
  columns.forEach((x, axis) => {
    const [edge, count] = [edges[axis].detach(), sizeValue(sizes[axis], "int32")];
    cell = cell.mul(count).add(countPreceding(edge, x, precedesSide(true)).minimum(count).sub(1));
    isInside = isInside.and(x.ge(edge.select(0, 0))).and(x.le(edge.select(0, sizes[axis])));
  });
  const [cells, { dtype }] = [S.product(sizes), columns[0]];
  const weights = weight && flat(weight.detach()).to(dtype);
  const counts = tally(S.add(cells, 1), where(isInside, cell, sizeValue(cells, "int32")), weights);
  let result = counts.slice(0, 0, cells).reshape(sizes).to(dtype);
  if (!density) return result.to(input.dtype);
  // A GPU's compiler may take x / x for 1, and one bin is its own sum.
  const total = result.sum();
  result = where(result.eq(0).and(total.eq(0)), NaN, result.div(total));
  edges.forEach((edge, axis) => {
    const widths = edge.slice(0, 1, sizes[axis]).sub(edge.slice(0, 0, sizes[axis]));
    result = result.div(trailing(widths.detach(), sizes.length - axis - 1));
  });
  return result.to(input.dtype);
}

function equalEdges(columns: readonly Value[], bins: readonly number[], range: readonly number[] | null): Value[] {
  check(!range || range.length === 2 * columns.length, "range must have a low and a high edge for each dimension");
  return columns.map((x, axis) =>
    evenlySpaced(...outerEdges(x, range && range.slice(2 * axis, 2 * axis + 2), 0.5), bins[axis] + 1),
  );
}

const weighting = { weight: p.optional(p.tensor), density: p.flag(false) };
const oneDimension = {
  name: "histogram",
  doc: "Counts the elements in bins, and gives the edges too.",
  returns: ["hist", "bin_edges"],
};

defineOp({
  ...oneDimension,
  params: { input: p.tensor, bins: p.withDefault(p.int, 100), range: p.optional(p.floats), ...weighting },
  decompose: (args) => {
    const columns = [flat(checkInput(args.input, [args.bins]))];
    const edges = equalEdges(columns, [args.bins], args.range);
    return [histogram(columns, edges, args), edges[0].to(args.input.dtype)];
  },
});

defineOp({
  ...oneDimension,
  params: { input: p.tensor, bins: p.tensor, ...weighting },
  decompose: (args) => [histogram([flat(checkInput(args.input, []))], [args.bins], args), args.bins.detach()],
});

function columnsOf(points: Value, count: number): Value[] {
  check(
    points.ndim >= 2 && count > 0 && points.size(-1) === count,
    () => `points of shape ${S.show(points.sizes)} do not fit bins for ${count} dimensions`,
  );
  return Array.from({ length: count }, (_, axis) => flat(points.select(points.ndim - 1, axis)));
}

const manyDimensions = {
  name: "histogramdd",
  doc: "Counts points in a grid of bins, and gives the edges too.",
  only: "function",
  returns: "[hist: Tensor, bin_edges: Tensor[]]",
} as const;

defineOp({
  ...manyDimensions,
  params: { input: p.tensor, bins: p.ints, range: p.optional(p.floats), ...weighting },
  decompose: (args) => {
    const bins = args.bins.length === 1 ? new Array<number>(args.input.size(-1)).fill(args.bins[0]) : args.bins;
    const columns = columnsOf(checkInput(args.input, bins), bins.length);
    const edges = equalEdges(columns, bins, args.range);
    return [histogram(columns, edges, args), edges.map((edge) => edge.to(args.input.dtype))];
  },
});

defineOp({
  ...manyDimensions,
  params: { input: p.tensor, bins: p.tensors, ...weighting },
  decompose: (args) => [
    histogram(columnsOf(checkInput(args.input, []), args.bins.length), args.bins, args),
    args.bins.map((edge) => edge.detach()),
  ],
});
