/** Elementwise functions, comparisons and reductions of complex tensors. */
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { range, wrapDim, wrapDims } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { mapLeaves } from "../../core/tree.ts";
import { vectorNorm } from "../distances.ts";
import { constant, defineComposite, fullLike, pad, type Value, where } from "../prims/index.ts";
import { reducedDims } from "../reductions.ts";
import { isinf } from "../unary.ts";
import { defineRule, type Given, isNumeric, type Rule } from "./define.ts";
import { commonPartType, Complex, converted, type Numeric, realPart } from "./number.ts";
import { partOf, partwise } from "./structure.ts";

const asinh = (z: Complex): Complex => z.timesI().asin().overI();
const sin = (z: Complex): Complex => z.timesI().sinh().overI();
const isNan = (z: Complex): Value => z.re.isnan().or(z.im.isnan());
const isInfinite = (z: Complex): Value => isinf(z.re).or(isinf(z.im));

const UNARY: Record<string, (z: Complex) => Numeric> = {
  abs: (z) => z.abs(),
  angle: (z) => z.angle(),
  sgn: (z) => z.sgn(),
  square: (z) => z.mul(z),
  reciprocal: (z) => z.reciprocal(),
  sqrt: (z) => z.sqrt(),
  rsqrt: (z) => z.sqrt().reciprocal(),
  exp: (z) => z.exp(),
  exp2: (z) => z.mul(Math.LN2).exp(),
  expm1: (z) => z.expm1(),
  log: (z) => z.log(),
  log2: (z) => z.log().mul(Math.LOG2E),
  log10: (z) => z.log().mul(Math.LOG10E),
  log1p: (z) => z.log1p(),
  sigmoid: (z) => z.sigmoid(),
  sin,
  cos: (z) => z.timesI().cosh(),
  tan: (z) => z.timesI().tanh().overI(),
  sinh: (z) => z.sinh(),
  cosh: (z) => z.cosh(),
  tanh: (z) => z.tanh(),
  asin: (z) => z.asin(),
  acos: (z) => z.acos(),
  atan: (z) => z.timesI().atanh().overI(),
  asinh,
  acosh: (z) => z.acosh(),
  atanh: (z) => z.atanh(),
  sinc: (z) => {
    const angle = z.nonzero().mul(Math.PI);
    return Complex.choose(z.isZero(), z.filled(1), sin(angle).div(angle));
  },
  "nn.functional.tanhshrink": (z) => z.sub(z.tanh()),
  "nn.functional.softsign": (z) => z.div(z.abs().add(1)),
  "nn.functional.silu": (z) => z.mul(z.sigmoid()),
  isnan: isNan,
  isinf: isInfinite,
  isfinite: (z) => isNan(z).or(isInfinite(z)).not(),
  isreal: (z) => z.im.eq(0),
};
for (const [name, apply] of Object.entries(UNARY)) defineRule<{ input: Complex }>(name, ({ input }) => apply(input));

/** For a rule whose tensors and numbers, in the order of the parameters, are first brought to one precision. */
export const promoting =
  (apply: (...operands: Numeric[]) => unknown): Rule =>
  (args, { record }) => {
    const names = Object.keys(args).filter((name) => isNumeric(args[name]));
    const deciding = names.filter((name) => record.params[name].kind !== "scalar").map((name) => args[name] as Numeric);
    const dtype = commonPartType(deciding);
    return apply(...names.map((name) => converted(args[name] as Numeric, dtype)));
  };

const times = (a: Numeric, b: Numeric): Numeric =>
  a instanceof Complex ? a.mul(b) : b instanceof Complex ? b.mul(a) : a.mul(b);
const plus = (a: Numeric, b: Numeric): Complex => Complex.of(a).add(Complex.of(b));
export const minus = (a: Numeric, b: Numeric): Complex => Complex.of(a).sub(Complex.of(b));
const over = (a: Numeric, b: Numeric): Complex => Complex.of(a).div(b);
const equal = (a: Numeric, b: Numeric): Value =>
  Complex.of(a)
    .re.eq(Complex.of(b).re)
    .and(Complex.of(a).im.eq(Complex.of(b).im));

const BINARY: Record<string, (...operands: Numeric[]) => Numeric> = {
  add: (a, b, alpha) => plus(a, times(b, alpha)),
  sub: (a, b, alpha) => minus(a, times(b, alpha)),
  rsub: (a, b, alpha) => minus(b, times(a, alpha)),
  mul: times,
  true_divide: over,
  pow: (base, exponent) => Complex.of(base).pow(exponent),
  lerp: (start, end, weight) => plus(start, times(minus(end, start), weight)),
  addcmul: (input, a, b, value) => plus(input, times(times(a, b), value)),
  addcdiv: (input, a, b, value) => plus(input, times(over(a, b), value)),
  eq: equal,
  ne: (a, b) => equal(a, b).not(),
};
for (const [name, apply] of Object.entries(BINARY)) defineRule(name, promoting(apply));

defineRule("div", (args, context) => {
  check(!args.rounding_mode, "complex numbers cannot be rounded");
  return promoting(over)(args, context);
});

defineRule<{ source: Numeric; alpha: Numeric }>("index_add", (args, context) => {
  const source = times(args.source, converted(args.alpha, realPart(args.source).dtype));
  return partwise({ ...args, source, alpha: 1 }, context);
});

const allOf = (x: Value): Value => (x.isEmpty ? constant(1, "bool") : x.amin());

type Closeness = { input: Numeric; other: Numeric; rtol: number; atol: number; equal_nan: boolean };

function isClose({ input, other, rtol, atol, equal_nan }: Closeness): Value {
  check(
    input instanceof Complex && other instanceof Complex && input.re.dtype === other.re.dtype,
    "expected one dtype",
  );
  check(rtol >= 0 && atol >= 0, () => `rtol and atol cannot be negative, but are ${rtol} and ${atol}`);
  const error = input.sub(other).abs();
  const close = equal(input, other).or(error.lt(Infinity).and(error.le(other.abs().mul(rtol).add(atol))));
  return equal_nan ? close.or(isNan(input).and(isNan(other))) : close;
}

defineRule("isclose", isClose);
defineRule<Closeness>("allclose", (args) => allOf(isClose(args)));
defineRule(
  "equal",
  promoting((a, b) => (S.allEqual(a.sizes, b.sizes) ? allOf(equal(a, b)) : constant(0, "bool"))),
);

/** Pads with ones. */
export const padded = (z: Complex, dim: number, before: number, after: number): Complex =>
  new Complex(pad(z.re, dim, before, after, { value: 1 }), pad(z.im, dim, before, after));

/** By halves, with the dimension kept. */
function productAlong(z: Complex, dim: number): Complex {
  const length = z.re.size(dim);
  if (length <= 1) return padded(z, dim, 0, 1 - length);
  const [even, half] = [padded(z, dim, 0, length % 2), Math.ceil(length / 2)];
  const [first, second] = [0, half].map((start) => even.slice(dim, start, half));
  return productAlong(first.mul(second), dim);
}

type Reduction = { input: Numeric; dim: number | number[] | null; keepdim: boolean; dtype: DType | null };

const accumulator = ({ input, dtype }: Reduction): Complex =>
  Complex.of(converted(input, commonPartType([input], dtype)));
const inRequestedKind = (z: Complex, { dtype }: Reduction, wantsComplex: boolean): Numeric =>
  dtype && !wantsComplex ? z.re.to(dtype) : z;

defineRule<Reduction>("prod", (args, { wantsComplex }) => {
  const z = accumulator(args);
  const { ndim } = z.re;
  const dims = (args.dim === null ? range(ndim) : wrapDims([args.dim].flat(), ndim)).filter((dim) => dim < ndim);
  const kept = dims.reduce(productAlong, z);
  return inRequestedKind(args.keepdim ? kept : kept.map((part) => part.squeeze(dims)), args, wantsComplex);
});

export function runningProduct(z: Complex, dim: number): Complex {
  for (let reach = 1; reach < z.re.size(dim); reach *= 2) z = z.mul(padded(z, dim, reach, -reach));
  return z;
}

defineRule<Reduction>("cumprod", (args, { wantsComplex }) => {
  const z = accumulator(args);
  return inRequestedKind(runningProduct(z, wrapDim(args.dim as number, z.re.ndim)), args, wantsComplex);
});

// The variance is the sum of the parts'.
for (const [name, root] of [
  ["var", false],
  ["std", true],
] as const) {
  defineRule(`${name} ${name}_mean`, (args, context) => {
    const [re, im] = (["re", "im"] as const).map(
      (part) => [context.real(partOf(args, context, part))].flat() as Value[],
    );
    const spread = root ? new Complex(re[0], im[0]).abs() : re[0].add(im[0]);
    return re.length > 1 ? [spread, new Complex(re[1], im[1])] : spread;
  });
}

/** Takes part in autograd, and passes no gradient on. So does PyTorch's count of complex elements. */
export const withoutGradient = defineComposite({ name: "without_gradient", forward: ([x]) => x, vjp: () => [null] });

export const onMagnitudes: Rule = (args, { real }) => {
  const norm = real(mapLeaves(args, (leaf) => (leaf instanceof Complex ? leaf.abs() : leaf)) as Given) as Value;
  return (args.ord ?? args.p) === 0 ? withoutGradient([norm]) : norm;
};

defineRule("linalg.vector_norm", onMagnitudes);
defineRule<Record<string, Numeric>>("dist nn.functional.l1_loss", (args, { real }) => {
  const second = args.other ? "other" : "target";
  const gap = minus(args.input, args[second]).abs();
  return real({ ...args, input: gap, [second]: fullLike(gap, 0) });
});
defineRule<Reduction>("logsumexp", (args, { real }) => {
  const { input, dim } = args;
  const dims = reducedDims(realPart(input), dim === null ? null : [dim].flat());
  const largest = real({ ...args, input: realPart(input).detach(), keepdim: true }) as Value;
  const shift = where(isinf(largest), 0, largest);
  const log = Complex.of(input)
    .add(shift.neg())
    .exp()
    .map((part) => part.sum(dims, true))
    .log()
    .add(shift);
  return args.keepdim ? log : log.map((part) => part.squeeze(dims));
});
defineRule<{ input: Complex; p: number; dim: number[] | number; eps: Value }>(
  "nn.functional.normalize",
  ({ input, p, dim, eps }) => {
    const norm = vectorNorm(input.abs(), p, wrapDims([dim].flat(), input.re.ndim), true);
    return input.div(norm.maximum(eps.to(norm.dtype)));
  },
);
