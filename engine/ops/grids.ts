/** Evenly spaced values, and grids of coordinates. */
import { type DType, isFloat, mathType, defaultFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { gather, iota, scan, sizeValue, type Value, where } from "./prims/index.ts";
import { integerPower, remainder } from "./arithmetic.ts";
import { callContext } from "./context.ts";
import { checkSizes } from "./creation.ts";
import { defineOp } from "./define.ts";
import { selectAt } from "./gathers.ts";
import { stack } from "./joins.ts";
import * as p from "./parameters.ts";
import { divideProduct, flat, segmentNumbers, unravel } from "./positions.ts";
import { view } from "./views.ts";

/** Each half counts from its own end, so that both ends are exact. `start` and `end` are floats. */
export function evenlySpaced(start: Value, end: Value, steps: number): Value {
  if (steps <= 1) return start.expand([steps]);
  const [position, step] = [iota(steps), end.sub(start).div(steps - 1)];
  const fromEnd = end.sub(step.mul(position.rsub(steps - 1)));
  return where(position.lt(steps >> 1), start.add(step.mul(position)), fromEnd);
}

/** In integers, since a float that is a little under a whole number would be truncated to the one below. */
function wholeSpaced(start: Value, end: Value, steps: number): Value {
  if (steps <= 1) return start.expand([steps]);
  const [position, span, gaps] = [iota(steps, "int64"), end.sub(start), steps - 1];
  const [carry, rest] = divideProduct(span.rem(gaps), position, gaps);
  const floored = start.add(span.div(gaps).mul(position)).add(carry);
  return floored.add(floored.lt(0).and(rest.ne(0)).to("int64"));
}

const spacing = { start: p.operand, end: p.operand, steps: p.int };

function endsOf(start: Value, end: Value, steps: number, dtype: DType): [Value, Value] {
  check(steps >= 0, () => `steps cannot be negative, but is ${steps}`);
  check(start.ndim === 0 && end.ndim === 0, "start and end must be numbers or 0-dim tensors");
  const type = isFloat(dtype) ? mathType(dtype) : "int64";
  return [start.to(type).detach(), end.to(type).detach()];
}

defineOp({
  name: "linspace",
  doc: "Makes `steps` evenly spaced values from `start` to `end`, both included.",
  params: { ...spacing, ...p.factory },
  only: "function",
  decompose: ({ start, end, steps, dtype }) => {
    const type = dtype ?? defaultFloat();
    return (isFloat(type) ? evenlySpaced : wholeSpaced)(...endsOf(start, end, steps, type), steps).to(type);
  },
});

defineOp({
  name: "logspace",
  doc: "Makes `steps` powers of `base`, with exponents evenly spaced from `start` to `end`.",
  params: { ...spacing, base: p.withDefault(p.scalar, 10), ...p.factory },
  only: "function",
  decompose: ({ start, end, steps, base, dtype }) => {
    const type = dtype ?? defaultFloat();
    const math = type === "float64" || (!isFloat(type) && callContext().device === "cpu") ? "float64" : "float32";
    const [first, last] = endsOf(start, end, steps, type);
    const [radix, exponents] = [base.to(math), evenlySpaced(first.to(math), last.to(math), steps)];
    const powers = radix.pow(exponents);
    if (isFloat(type)) return powers.to(type);
    const slack = math === "float64" ? 1e-15 : 2e-6;
    const isWhole = (x: Value): Value => x.sub(x.round()).abs().le(x.abs().mul(slack));
    // A float32 holds few of the integers, so whole powers are multiplied out.
    const isExact = radix.eq(radix.round()).and(isWhole(exponents)).and(exponents.ge(0));
    const exact = integerPower(radix.to("int64"), exponents.round().to("int64"));
    return where(isExact, exact, where(isWhole(powers), powers.round(), powers).to("int64")).to(type);
  },
});

defineOp({
  name: "scalar_tensor",
  doc: "Makes a 0-dim tensor.",
  params: { s: p.scalar, ...p.factory },
  decompose: ({ s, dtype }) => s.to(dtype ?? defaultFloat()),
});

function grid(tensors: readonly Value[]): Value[] {
  check(tensors.length > 0, "expected at least one tensor");
  for (const { ndim, dtype, sizes } of tensors) {
    check(ndim <= 1, () => `expected vectors, but got shape ${S.show(sizes)}`);
    check(dtype === tensors[0].dtype, () => `expected one dtype, but got ${tensors[0].dtype} and ${dtype}`);
  }
  const sizes = tensors.map((x) => x.numel);
  return tensors.map((x, own) => x.reshape(sizes.map((size, axis) => (axis === own ? size : 1))).expand(sizes));
}

defineOp({
  name: "meshgrid",
  doc: "Spreads each vector along its own dimension of a grid.",
  params: { tensors: p.tensors, indexing: p.withDefault(p.choice("ij", "xy"), "ij") },
  ...view,
  returns: "Tensor[]",
  decompose: ({ tensors, indexing }) =>
    grid(tensors).map((x) => (indexing === "xy" && x.ndim > 1 ? x.transpose(0, 1) : x)),
});

function checkVector(x: Value): void {
  check(x.ndim === 1, () => `expected a vector, but got shape ${S.show(x.sizes)}`);
}

defineOp({
  name: "cartesian_prod",
  doc: "Every way to take one element of each vector, as the rows of a matrix.",
  params: { tensors: p.tensors },
  aliasing: "self",
  decompose: ({ tensors }) => {
    tensors.forEach(checkVector);
    return tensors.length === 1 ? tensors[0] : stack(grid(tensors).map(flat), 1);
  },
});

function binomial(n: number, k: number): number {
  let result = 1;
  for (let taken = 0; taken < k; taken++) result = (result * Math.max(n - taken, 0)) / (taken + 1);
  return result;
}

/** The rising sequences of `length` positions below `count`, in order, as one tensor for each place. */
function risingSequences(count: number, length: number): Value[] {
  const slack = count - length;
  let places = [iota(slack + 1)];
  for (let place = 1; place < length; place++) {
    // Each sequence so far has a child for every next position that leaves room for the rest.
    const children = places[place - 1].rsub(slack + place);
    const starts = scan(children, 0, "sum").sub(children);
    const parents = segmentNumbers(starts, binomial(slack + place + 1, place + 1));
    places = places.map((x) => selectAt(x, 0, parents));
    places.push(places[place - 1].add(iota(parents.numel).sub(selectAt(starts, 0, parents))).add(1));
  }
  return places;
}

defineOp({
  name: "combinations",
  doc: "Every way to choose `r` elements of a vector, as the rows of a matrix.",
  params: { input: p.tensor, r: p.withDefault(p.int, 2), with_replacement: p.flag(false) },
  decompose: ({ input, r, with_replacement }) => {
    checkVector(input);
    check(r >= 0, () => `r cannot be negative, but is ${r}`);
    const count = input.size(0) + (with_replacement ? r - 1 : 0);
    if (r === 0 || count < r) return input.slice(0, 0, 0).reshape(r === 0 ? [0] : [0, r]);
    const rising = stack(risingSequences(count, r), 1);
    return gather(input, [with_replacement ? rising.sub(iota(r)) : rising], rising.sizes);
  },
});

defineOp({
  name: "unravel_index",
  doc: "Splits row-major positions in `shape` into one tensor of coordinates for each dimension.",
  params: { indices: p.index, shape: p.sizes },
  only: "function",
  returns: "Tensor[]",
  decompose: ({ indices, shape }) => {
    // As in PyTorch, a position past either end wraps around.
    const count = sizeValue(S.product(checkSizes(shape)), "int64");
    return unravel(remainder({ input: indices.to("int64"), other: count }), shape);
  },
});
