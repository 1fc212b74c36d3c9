/** Orthogonal polynomials, and matrices of powers. */
import { cumprod } from "./cumulative.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { fullLike, iota, requiring, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { atLeast1d } from "./positions.ts";

/** The degree is a tensor, so the recurrence is written out this far, and each element keeps its own step. */
const MAX_DEGREE = 128;

interface Family {
  readonly title: string;
  /** The polynomial of degree 1. That of degree 0 is 1. */
  first(x: Value): Value;
  /** That of degree `k + 1`, from those of `k` and `k - 1`. */
  next(x: Value, current: Value, previous: Value, k: number): Value;
}

const chebyshev = (kind: string, first: Family["first"]): Family => ({
  title: `Chebyshev's polynomial of the ${kind} kind`,
  first,
  next: (x, current, previous) => x.add(x).mul(current).sub(previous),
});

const FAMILIES: Record<string, Family> = {
  chebyshev_polynomial_t: chebyshev("first", (x) => x),
  chebyshev_polynomial_u: chebyshev("second", (x) => x.mul(2)),
  chebyshev_polynomial_v: chebyshev("third", (x) => x.mul(2).sub(1)),
  chebyshev_polynomial_w: chebyshev("fourth", (x) => x.mul(2).add(1)),
  hermite_polynomial_h: {
    title: "The physicist's Hermite polynomial",
    first: (x) => x.mul(2),
    next: (x, current, previous, k) =>
      x
        .add(x)
        .mul(current)
        .sub(previous.mul(2 * k)),
  },
  hermite_polynomial_he: {
    title: "The probabilist's Hermite polynomial",
    first: (x) => x,
    next: (x, current, previous, k) => x.mul(current).sub(previous.mul(k)),
  },
  laguerre_polynomial_l: {
    title: "Laguerre's polynomial",
    first: (x) => x.rsub(1),
    next: (x, current, previous, k) =>
      x
        .rsub(2 * k + 1)
        .mul(current)
        .sub(previous.mul(k))
        .div(k + 1),
  },
  legendre_polynomial_p: {
    title: "Legendre's polynomial",
    first: (x) => x,
    next: (x, current, previous, k) =>
      x
        .mul(2 * k + 1)
        .mul(current)
        .sub(previous.mul(k))
        .div(k + 1),
  },
};

function evaluate({ first, next }: Family, x: Value, n: Value): Value {
  const degree = requiring(n, n.lt(MAX_DEGREE + 1).or(n.isnan()), "degree").trunc();
  let [previous, current] = [fullLike(x, 1), first(x)];
  let result = where(degree.eq(1), current, degree.eq(0).to(x.dtype));
  for (let k = 1; k < MAX_DEGREE; k++) {
    [previous, current] = [current, next(x, current, previous, k)];
    result = where(degree.eq(k + 1), current, result);
  }
  return result;
}

for (const [name, family] of Object.entries(FAMILIES)) {
  for (const isShifted of name.startsWith("chebyshev") ? [false, true] : [false]) {
    defineOp({
      name: `special.${isShifted ? "shifted_" : ""}${name}`,
      doc: `${family.title}${isShifted ? ", moved to [0, 1]" : ""}, of a degree \`n\` up to ${MAX_DEGREE}.`,
      params: { x: p.operand, n: p.operand },
      promotion: "float",
      keepsOrder: true,
      decompose: ({ x, n }) => evaluate(family, (isShifted ? x.mul(2).sub(1) : x).detach(), n.detach()),
    });
  }
}

/** Powers 0 to `count - 1` of each element, along a new last axis. */
function powers(x: Value, count: number): Value {
  const factors = where(iota(count).eq(0), 1, x.unsqueeze(-1));
  return factors.isEmpty ? factors : cumprod([factors], { dim: x.ndim });
}

defineOp({
  name: "linalg.vander",
  doc: "The Vandermonde matrix: each element's powers from 0 to `N - 1`.",
  params: { x: p.tensor, N: p.optional(p.int) },
  promotion: "accumulate",
  decompose: ({ x, N }) => {
    const count = N ?? x.size(-1);
    check(count > 1, () => `N must be greater than 1, but is ${count}`);
    return powers(atLeast1d(x), count);
  },
});

defineOp({
  name: "vander",
  doc: "The Vandermonde matrix of a vector, from the highest power down unless `increasing`.",
  params: { x: p.tensor, N: p.optional(p.int), increasing: p.flag(false) },
  only: "function",
  promotion: "accumulate",
  decompose: ({ x, N, increasing }) => {
    check(x.ndim === 1, () => `expected a vector, but got shape ${S.show(x.sizes)}`);
    check((N ?? 0) >= 0, () => `N cannot be negative, but is ${N}`);
    return powers(x, N ?? x.size(0)).flip(increasing ? [] : [1]);
  },
});
