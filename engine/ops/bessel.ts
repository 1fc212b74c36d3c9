/** Bessel's and Airy's functions, and Chebyshev's polynomials. As in PyTorch, none has a gradient. */
import { range } from "../core/layout.ts";
import { fullLike, type Value, where } from "./prims/index.ts";
import { approximate, polynomial } from "./approximation.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { defineUnary, isinf, type Unary } from "./unary.ts";

/** Power series serve up to here, and Hankel's expansion beyond. */
const SPLIT = 2;
const EULER_GAMMA = 0.5772156649015329;
const termsFor = (x: Value): number => (x.dtype === "float64" ? 14 : 8);

/** The mean of `f(u)` under the gamma distribution, by the trapezoid rule after a double exponential substitution. */
function gammaMean(shape: number, f: (u: number) => number): number {
  let [total, mass] = [0, 0];
  for (let t = -5; t < 4.5; t += 1 / 16) {
    const u = Math.exp(t - Math.exp(-t));
    const weight = u ** shape * Math.exp(-u) * (1 + Math.exp(-t));
    total += weight * f(u);
    mass += weight;
  }
  return total / mass;
}

/** The slowly varying factors of large arguments, from Hankel's integrals: K's, and the two amplitudes of J and Y. */
function hankelFactors(order: number): { decaying: Unary; inPhase: Unary; inQuadrature: Unary } {
  const exponent = order - 0.5;
  const fit = (f: (z: number) => number): Unary => {
    const series = approximate((share) => 1 + gammaMean(order + 0.5, (u) => f((u * share) / (2 * SPLIT))), 0, 1);
    return (x) => series(x.rdiv(SPLIT)).sub(1);
  };
  const size = (z: number): number => Math.hypot(1, z) ** exponent;
  return {
    decaying: fit((z) => (1 + z) ** exponent),
    inPhase: fit((z) => size(z) * Math.cos(exponent * Math.atan(z))),
    inQuadrature: fit((z) => size(z) * Math.sin(exponent * Math.atan(z))),
  };
}

/** `Re((P + iQ) · exp(i(x - lag)))`. The lag is rotated in, since subtracting it from a large `x` would round. */
function oscillation({ inPhase, inQuadrature }: ReturnType<typeof hankelFactors>, x: Value, lag: number): Value {
  const cosine = x
    .cos()
    .mul(Math.cos(lag))
    .add(x.sin().mul(Math.sin(lag)));
  const sine = x
    .sin()
    .mul(Math.cos(lag))
    .sub(x.cos().mul(Math.sin(lag)));
  return inPhase(x).mul(cosine).sub(inQuadrature(x).mul(sine));
}

/** The power series of J (`sign` -1) or I (1), and the same with each term weighted by its two digamma values. */
function powerSeries(order: number, sign: number, x: Value): [regular: Value, weighted: Value] {
  let [term, digammas] = [1, order - 2 * EULER_GAMMA];
  const terms = range(termsFor(x)).map((k) => {
    if (k > 0) [term, digammas] = [(term * sign) / (k * (k + order)), digammas + 1 / k + 1 / (k + order)];
    return [term, term * digammas];
  });
  const half = x.mul(0.5);
  const sum = (column: number): Value =>
    polynomial(
      half.square(),
      terms.map((pair) => pair[column]),
    ).mul(order === 0 ? 1 : half);
  return [sum(0), sum(1)];
}

function defineSpecial(name: string, doc: string, apply: Unary): void {
  defineUnary(`special.${name}`, doc, (x) => apply(x.detach()));
}

for (const order of [0, 1]) {
  const factors = hankelFactors(order);
  const wave = (x: Value, quarters: number): Value =>
    oscillation(factors, x, ((2 * order + quarters) * Math.PI) / 4).mul(x.mul(Math.PI / 2).rsqrt());
  const nearK = (x: Value): Value => {
    const [regular, weighted] = powerSeries(order, 1, x);
    const common = weighted.mul(0.5).sub(x.mul(0.5).log().mul(regular));
    return where(x.eq(0), Infinity, order === 0 ? common : x.rdiv(1).sub(common));
  };
  const farScaledK = (x: Value): Value => factors.decaying(x).mul(x.mul(2 / Math.PI).rsqrt());

  defineSpecial(`bessel_j${order}`, `Bessel's function of the first kind, of order ${order}.`, (x) => {
    const far = wave(x.abs(), 1);
    return where(x.abs().le(SPLIT), powerSeries(order, -1, x)[0], order === 0 ? far : where(x.lt(0), far.neg(), far));
  });
  defineSpecial(`bessel_y${order}`, `Bessel's function of the second kind, of order ${order}.`, (x) => {
    const [regular, weighted] = powerSeries(order, -1, x);
    const near = x
      .mul(0.5)
      .log()
      .mul(regular)
      .mul(2)
      .sub(weighted)
      .sub(order === 0 ? 0 : x.rdiv(2));
    return where(x.eq(0), -Infinity, where(x.le(SPLIT), near.div(Math.PI), wave(x, 3)));
  });
  defineSpecial(
    `modified_bessel_k${order}`,
    `The modified Bessel function of the second kind, of order ${order}.`,
    (x) => where(x.le(SPLIT), nearK(x), farScaledK(x).mul(x.neg().exp())),
  );
  defineSpecial(
    `scaled_modified_bessel_k${order}`,
    `\`exp(x) * modified_bessel_k${order}(x)\`, without underflow.`,
    (x) => where(x.le(SPLIT), nearK(x).mul(x.exp()), farScaledK(x)),
  );
}

const airyFactors = hankelFactors(1 / 3);
/** Ai and its slope at zero. */
const AIRY_START = [0.3550280538878172, -0.2588194037928068];

defineSpecial("airy_ai", "Airy's function Ai, the solution of `y'' = xy` that decays.", (x) => {
  const [even, odd] = AIRY_START.map((start, degree) => {
    let term = start;
    const terms = range(termsFor(x)).map((k) => (k === 0 ? term : (term /= (3 * k + degree) * (3 * k + degree - 1))));
    return polynomial(x.square().mul(x), terms);
  });
  const root = x.abs().sqrt();
  const phase = x
    .abs()
    .mul(root)
    .mul(2 / 3);
  const decay = airyFactors.decaying(phase).mul(phase.neg().exp()).mul(0.5);
  const far = where(x.gt(0), decay, oscillation(airyFactors, phase, Math.PI / 4)).mul(root.mul(Math.PI).rsqrt());
  return where(isinf(x), NaN, where(phase.le(SPLIT), even.add(odd.mul(x)), far));
});

/** The degrees that float32 counts exactly. Higher ones give NaN. */
const DEGREE_BITS = 24;

/** The polynomials of the second kind of degrees `n` and `n - 1`, by doubling the degree once for each of its bits. */
function secondKind(x: Value, n: Value): [Value, Value] {
  let [current, previous] = [fullLike(x, 1), fullLike(x, 0)];
  for (let bit = DEGREE_BITS - 1; bit >= 0; bit--) {
    const even = current.sub(previous).mul(current.add(previous));
    const odd = previous.mul(2).mul(current.sub(x.mul(previous)));
    const isSet = n.and(1 << bit).ne(0);
    [current, previous] = [where(isSet, x.mul(2).mul(even).sub(odd), even), where(isSet, even, odd)];
  }
  return [current, previous];
}

for (const [letter, kind, weight] of [
  ["t", "first", (x: Value): Value => x.neg()],
  ["u", "second", (): number => 0],
  ["v", "third", (): number => -1],
  ["w", "fourth", (): number => 1],
] as const) {
  for (const shifted of [false, true]) {
    defineOp({
      name: `special.${shifted ? "shifted_" : ""}chebyshev_polynomial_${letter}`,
      doc: `Chebyshev's polynomial of the ${kind} kind and of degree \`n\`${shifted ? ", at `2x - 1`" : ""}.`,
      params: { x: p.operand, n: p.operand },
      keepsOrder: true,
      promotion: "float",
      decompose: (args) => {
        const [x, n] = [(shifted ? args.x.mul(2).sub(1) : args.x).detach(), args.n.to("int32")];
        const [current, previous] = secondKind(x, n);
        const value = where(n.eq(0), 1, current.add(previous.mul(weight(x))));
        return where(n.lt(0), 0, where(n.lt(2 ** DEGREE_BITS), value, NaN));
      },
    });
  }
}
