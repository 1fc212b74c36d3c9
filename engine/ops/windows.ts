/** Windows for signal processing. */
import { type DType, isFloat, mathType, defaultFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { full, fullLike, iota, type Value } from "./prims/index.ts";
import { type Arguments, defineOp, type Parameters } from "./define.ts";
import * as p from "./parameters.ts";

/** `offset` counts samples from the middle of a window that spans `span` intervals. */
type Shape = (offset: Value, span: number) => Value;

function sample(shape: Shape, length: number, symmetric: boolean, requested: DType | null): Value {
  const dtype = requested ?? defaultFloat();
  check(length >= 0, () => `the length cannot be negative, but is ${length}`);
  check(isFloat(dtype), () => `expected a floating point dtype, but got ${dtype}`);
  if (length <= 1) return full([length], 1, dtype);
  const span = symmetric ? length - 1 : length;
  return shape(iota(length, mathType(dtype)).sub(span / 2), span).to(dtype);
}

const cosineSum =
  (...weights: number[]): Shape =>
  (offset, span) =>
    weights
      .map((weight, order) =>
        offset
          .mul((2 * Math.PI * order) / span)
          .cos()
          .mul(weight),
      )
      .reduce((sum, term) => sum.add(term));

const hann = cosineSum(0.5, 0.5);
const blackman = cosineSum(0.42, 0.5, 0.08);
const bartlett: Shape = (offset, span) =>
  offset
    .mul(2 / span)
    .abs()
    .rsub(1);

/** The terms of the power series of I₀(x) that matter, as fractions of their sum. */
function besselShares(x: number): number[] {
  const logs = [0];
  for (let k = 1; k < x + 12; k++) logs.push(logs[k - 1] + 2 * Math.log(x / 2 / k));
  const terms = logs.map((log) => Math.exp(log - Math.max(...logs)));
  const total = terms.reduce((sum, term) => sum + term);
  return terms.map((term) => term / total);
}

function kaiser(beta: number): Shape {
  check(beta >= 0 && beta <= 700, () => `beta must lie in [0, 700], but is ${beta}`);
  // I₀(β√u) / I₀(β) is a polynomial in u with positive terms.
  return (offset, span) => {
    const u = offset
      .div(span / 2)
      .square()
      .rsub(1);
    return besselShares(beta).reduceRight((rest, share) => rest.mul(u).add(share), fullLike(u, 0));
  };
}

function defineWindow<P extends Parameters>(name: string, params: P, shapeOf: (args: Arguments<P>) => Shape): void {
  defineOp({
    name: `signal.windows.${name}`,
    doc: `Makes a ${name.replace("_", " ")} window of \`M\` samples.`,
    params: { M: p.int, ...params, ...symmetry } as typeof symmetry & { M: typeof p.int },
    decompose: (args) => sample(shapeOf(args as Arguments<P>), args.M, args.sym, args.dtype),
  });
}

const symmetry = { sym: p.flag(true), ...p.factory };
const real = (value: number): p.Parameter<number, true> => p.withDefault(p.float, value);

function positive(name: string, value: number): number {
  check(value > 0, `${name} must be positive, but is ${value}`);
  return value;
}

defineWindow("hann", {}, () => hann);
defineWindow("hamming", {}, () => cosineSum(0.54, 0.46));
defineWindow("blackman", {}, () => blackman);
defineWindow("bartlett", {}, () => bartlett);
defineWindow("nuttall", {}, () => cosineSum(0.3635819, 0.4891775, 0.1365995, 0.0106411));
defineWindow("general_hamming", { alpha: real(0.54) }, ({ alpha }) => cosineSum(alpha, 1 - alpha));
defineWindow("general_cosine", { a: p.floats }, ({ a }) => {
  check(a.length > 0, "needs at least one coefficient");
  return cosineSum(...a);
});
defineWindow("cosine", {}, () => (offset, span) => offset.mul(Math.PI / (span + 1)).cos());
defineWindow("kaiser", { beta: real(12) }, ({ beta }) => kaiser(beta));
defineWindow("gaussian", { std: real(1) }, ({ std }) => {
  const rate = -0.5 / positive("std", std) ** 2;
  return (offset) => offset.square().mul(rate).exp();
});

defineOp({
  name: "signal.windows.exponential",
  doc: "Makes an exponential window of `M` samples.",
  params: { M: p.int, center: p.optional(p.float), tau: real(1), ...symmetry },
  decompose: ({ M, center, tau, sym, dtype }) => {
    check(!sym || center === null, "a symmetric window takes no center");
    const rate = -1 / positive("tau", tau);
    const decay = (distance: Value): Value => distance.abs().mul(rate).exp();
    if (center === null) return sample(decay, M, sym, dtype);
    const { dtype: type } = sample(decay, M, sym, dtype);
    return decay(iota(M, mathType(type)).sub(center)).to(type);
  },
});

const periodic = { window_length: p.int, periodic: p.flag(true) };

for (const [name, shape] of Object.entries({ hann, blackman, bartlett })) {
  defineOp({
    name: `${name}_window`,
    doc: `Makes a ${name} window, by default in the periodic form that \`stft\` wants.`,
    params: { ...periodic, ...p.factory },
    decompose: ({ window_length, periodic, dtype }) => sample(shape, window_length, !periodic, dtype),
  });
}

defineOp({
  name: "hamming_window",
  doc: "Makes a Hamming window, by default in the periodic form that `stft` wants.",
  params: { ...periodic, alpha: real(0.54), beta: real(0.46), ...p.factory },
  decompose: ({ window_length, periodic, alpha, beta, dtype }) =>
    sample(cosineSum(alpha, beta), window_length, !periodic, dtype),
});

defineOp({
  name: "kaiser_window",
  doc: "Makes a Kaiser window, by default in the periodic form that `stft` wants.",
  params: { ...periodic, beta: real(12), ...p.factory },
  decompose: ({ window_length, periodic, beta, dtype }) => sample(kaiser(beta), window_length, !periodic, dtype),
});
