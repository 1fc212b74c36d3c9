import type { FunctionBuilder } from "./builder.ts";
import { type Expr, laneOp, op, shuffle } from "./expression.ts";
import { hostMath } from "./scalar-math.ts";
import { LANE_INDICES } from "./value.ts";

type Float = Expr | number;

/** Picks `x` where `mask` is all ones and `y` where it is all zeros. */
export function blend(f: FunctionBuilder, mask: Expr, x: Expr, y: Expr): Expr {
  return op(f.module.features.relaxed ? "i32x4.relaxed_laneselect" : "v128.bitselect", x, y, mask);
}

/** `x · y + z`, in one step where the host can. */
export function multiplyAdd(f: FunctionBuilder, shape: "f32x4" | "f64x2", x: Expr, y: Expr, z: Expr): Expr {
  if (f.module.features.relaxed) return op(`${shape}.relaxed_madd`, x, y, z);
  return op(`${shape}.add`, op(`${shape}.mul`, x, y), z);
}

// Minimax coefficients, highest power first.
/** (eʳ - 1 - r) / r² for |r| ≤ ln(2) / 2. */
const EXP = [1.98756915e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 5.0000001201e-1];
/** (log(1 + m) - m + m² / 2) / m³ for 1 + m between √½ and √2. */
const LOG = [
  7.0376836292e-2, -1.151461031e-1, 1.167699874e-1, -1.2420140846e-1, 1.4249322787e-1, -1.6668057665e-1,
  2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1,
];
/** (sin(r) - r) / r³ and cos(r), in r², for |r| ≤ π / 4. */
const SIN = [-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1];
const COS = [2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2, -0.5, 1];
/** erf(x) / x - 1 in x² below `ERF_SPLIT`, and log(1 - erf(x)) / x + 1 in x above it. */
const ERF_NEAR = [-5.96761703e-4, 4.99119423e-3, -2.67681349e-2, 1.12819925e-1, -3.76125336e-1, 1.28379166e-1];
const ERF_FAR = [
  -1.7285347e-5, 3.83197126e-4, -3.88396438e-3, 2.42546219e-2, -1.06777877e-1, -6.34846687e-1, -1.28717512e-1,
];
const ERF_SPLIT = 0.927734375;

/** Taylor series: log₂((1 + s) / (1 - s)) / s in s², and 2ʳ. */
const ATANH = [13, 11, 9, 7, 5, 3, 1].map((power) => (2 * Math.LOG2E) / power);
const EXP2 = [1, 2, 3, 4, 5, 6, 7, 8, 9].reduce((series, power) => [(series[0] * Math.LN2) / power, ...series], [1]);

/** The high part has few bits, so that its product with an exponent is exact. */
const LN2_HIGH = 0.693359375;
const LN2_LOW = Math.LN2 - LN2_HIGH;
const HALF_PI_HIGH = 1.5707963267341256;
const HALF_PI_LOW = 6.077100506506192e-11;
/** Beyond this the two parts of π / 2 are too few, and the host's function takes over. */
const LARGEST_REDUCIBLE_ANGLE = 2 ** 20;
/** Adding it rounds to an integer, and leaves that integer in the low bits. */
const ROUNDER = 1.5 * 2 ** 23;
const WIDE_ROUNDER = 1.5 * 2 ** 52;
const SHAPES = { f32: "f32x4", f64: "f64x2" } as const;

/** Transcendental functions of four float32s, inlined. Arguments must be locals. */
export class VectorMath {
  private readonly f: FunctionBuilder;
  private readonly type: "f32" | "f64";

  /** `f64` is for the private arithmetic only. */
  constructor(f: FunctionBuilder, type: "f32" | "f64" = "f32") {
    this.f = f;
    this.type = type;
  }

  exp(x: Expr): Expr {
    const { excess, rounded } = this.splitExponential(this.binary("pmin", this.binary("pmax", x, -104), 89));
    // 2ⁿ is applied in two halves, as n reaches beyond float32's exponents at both ends.
    const n = this.f.let(op("i32x4.sub", rounded, this.float(ROUNDER)));
    const half = this.f.let(op("i32x4.shr_s", n, 1));
    const first = this.f.let(this.powerOfTwo(half));
    // An underflowing product is slow on many processors, and masked scores would meet it all the time.
    const second = op("v128.andnot", this.powerOfTwo(op("i32x4.sub", n, half)), this.binary("le", x, -104));
    return this.binary("mul", this.fma(excess, first, first), second);
  }

  expm1(x: Expr): Expr {
    const { excess, rounded } = this.splitExponential(this.binary("pmin", this.binary("pmax", x, -20), 89));
    const halfScale = this.f.let(this.powerOfTwo(rounded, -1));
    const result = this.binary("mul", this.fma(excess, halfScale, this.binary("sub", halfScale, 0.5)), 2);
    return this.where(this.binary("lt", op("f32x4.abs", x), 2 ** -25), x, result);
  }

  tanh(x: Expr): Expr {
    const magnitude = this.f.let(op("f32x4.abs", x));
    const { excess, rounded } = this.splitExponential(
      this.binary("pmin", this.binary("add", magnitude, magnitude), 20),
    );
    const scale = this.f.let(this.powerOfTwo(rounded));
    const grown = this.f.let(this.fma(excess, scale, this.binary("sub", scale, 1)));
    return this.withSignOf(this.binary("div", grown, this.binary("add", grown, 2)), x);
  }

  erf(x: Expr): Expr {
    const t = this.f.let(this.binary("pmin", op("f32x4.abs", x), 4));
    const near = this.fma(this.polynomial(ERF_NEAR, this.f.let(this.binary("mul", t, t))), t, t);
    const { excess, rounded } = this.splitExponential(
      this.binary("sub", this.binary("mul", this.polynomial(ERF_FAR, t), t), t),
    );
    const scale = this.f.let(this.powerOfTwo(rounded));
    const far = this.binary("sub", 1, this.fma(excess, scale, scale));
    return this.withSignOf(this.where(this.binary("gt", t, ERF_SPLIT), far, near), x);
  }

  log(x: Expr): Expr {
    const { f } = this;
    const { m, n } = this.splitLogarithm(x);
    const rest = this.fma(this.polynomial([...LOG, -0.5], m), this.binary("mul", m, m), this.binary("mul", n, LN2_LOW));
    const result = f.let(this.fma(n, LN2_HIGH, this.binary("add", m, rest)));
    // The square root is already right for negatives, infinity and NaN.
    const special = this.where(this.binary("eq", x, 0), -Infinity, op("f32x4.sqrt", x));
    return this.where(this.isPositiveFinite(x), result, special);
  }

  log1p(x: Expr): Expr {
    const sum = this.f.let(this.binary("add", x, 1));
    const roundedOff = this.binary("div", this.binary("sub", x, this.binary("sub", sum, 1)), sum);
    const result = this.binary("add", this.log(sum), op("v128.and", roundedOff, this.isPositiveFinite(sum)));
    return this.where(this.binary("eq", sum, 1), x, result);
  }

  /** 2 to the power of `y · log₂|x|`, in float64: float32 would lose a bit for each bit of that product. */
  pow(x: Expr, y: Expr): Expr {
    const { f } = this;
    const base = f.let(op("f32x4.abs", x));
    const { m, n } = this.splitLogarithm(base);
    const whole = f.let(
      this.where(this.isPositiveFinite(base), n, this.where(this.binary("eq", base, 0), -Infinity, base)),
    );
    const magnitude = this.inDoubles([m, whole, y], (fraction, exponent, power) => {
      const wide = new VectorMath(f, "f64");
      const s = f.let(wide.binary("div", fraction, wide.binary("add", fraction, 2)));
      const logarithm = wide.fma(wide.polynomial(ATANH, f.let(wide.binary("mul", s, s))), s, exponent);
      const t = f.let(wide.binary("pmin", wide.binary("pmax", wide.binary("mul", logarithm, power), -200), 200));
      const rounded = f.let(wide.binary("add", t, WIDE_ROUNDER));
      const rest = f.let(wide.binary("sub", t, wide.binary("sub", rounded, WIDE_ROUNDER)));
      const scale = op("i32x4.add", op("i64x2.shl", rounded, 52), wide.float(1));
      return wide.binary("mul", wide.polynomial(EXP2, rest), scale);
    });
    const isWhole = (value: Expr): Expr => this.binary("eq", op("f32x4.trunc", value), value);
    const integral = f.let(isWhole(y));
    const odd = op("v128.andnot", integral, isWhole(f.let(this.binary("mul", y, 0.5))));
    const complex = op("v128.andnot", this.isPositiveFinite(f.let(op("f32x4.neg", x))), integral);
    const unit = op("v128.or", this.binary("eq", y, 0), this.binary("eq", this.where(integral, base, x), 1));
    return this.where(complex, NaN, this.withSignOf(this.where(unit, 1, magnitude), op("v128.and", x, odd)));
  }

  sin(x: Expr): Expr {
    return this.sinusoid(x, "sin");
  }

  cos(x: Expr): Expr {
    return this.sinusoid(x, "cos");
  }

  private sinusoid(x: Expr, name: "sin" | "cos"): Expr {
    const { f } = this;
    const angle = f.let(op("f32x4.abs", x));
    const rounded = f.let(this.fma(angle, 2 / Math.PI, ROUNDER));
    const n = f.let(this.binary("sub", rounded, ROUNDER));
    const r = this.inDoubles([n, angle], (turns, whole) => {
      const wide = new VectorMath(f, "f64");
      return wide.fma(turns, -HALF_PI_LOW, wide.fma(turns, -HALF_PI_HIGH, whole));
    });
    const square = f.let(this.binary("mul", r, r));
    const sine = this.fma(this.polynomial(SIN, square), this.binary("mul", square, r), r);
    const quadrant = name === "sin" ? rounded : f.let(op("i32x4.add", rounded, f.vector("i32", 1)));
    const odd = op("i32x4.shr_s", op("i32x4.shl", quadrant, 31), 31);
    const flips = name === "sin" ? op("v128.xor", op("i32x4.shl", quadrant, 30), x) : op("i32x4.shl", quadrant, 30);
    const unsigned = this.where(odd, this.polynomial(COS, square), sine);
    const result = f.variable(op("v128.xor", unsigned, op("v128.and", flips, this.float(-0))));
    const large = f.let(this.binary("gt", angle, LARGEST_REDUCIBLE_ANGLE));
    f.if(op("v128.any_true", large), () => {
      let exact = x;
      for (const lane of LANE_INDICES) {
        const wide = hostMath(f, name, op("f64.promote_f32", laneOp("f32x4.extract_lane", lane, x)));
        exact = laneOp("f32x4.replace_lane", lane, exact, op("f32.demote_f64", wide));
      }
      f.set(result, this.where(large, exact, result));
    });
    return result;
  }

  /** Computes two lanes at a time in float64. */
  private inDoubles(operands: readonly Expr[], compute: (...pairs: Expr[]) => Expr): Expr {
    const { f } = this;
    const [low, high] = [operands, operands.map((x) => shuffle(x, x, [2, 3, 2, 3]))].map((halves) =>
      f.let(op("f32x4.demote_f64x2_zero", compute(...halves.map((x) => f.let(op("f64x2.promote_low_f32x4", x)))))),
    );
    return f.let(shuffle(low, high, [0, 1, 4, 5]));
  }

  /** x = 2ⁿ · (1 + m), with 1 + m between √½ and √2. */
  private splitLogarithm(x: Expr): { m: Expr; n: Expr } {
    const { f } = this;
    const denormal = f.let(this.binary("lt", x, 2 ** -126));
    const bits = f.let(this.where(denormal, this.binary("mul", x, 2 ** 23), x));
    const exponent = f.let(op("i32x4.shr_s", op("i32x4.sub", bits, this.float(Math.SQRT1_2)), 23));
    const m = f.let(this.binary("sub", op("i32x4.sub", bits, op("i32x4.shl", exponent, 23)), 1));
    const n = f.let(
      this.binary("sub", op("f32x4.convert_i32x4_s", exponent), op("v128.and", denormal, this.float(23))),
    );
    return { m, n };
  }

  /** eˣ = 2ⁿ · (1 + excess), with n in the low bits of `rounded`. */
  private splitExponential(argument: Expr): { excess: Expr; rounded: Expr } {
    const { f } = this;
    const x = f.let(argument);
    const rounded = f.let(this.fma(x, Math.LOG2E, ROUNDER));
    const n = f.let(this.binary("sub", rounded, ROUNDER));
    const r = f.let(this.fma(n, -LN2_LOW, this.fma(n, -LN2_HIGH, x)));
    return { excess: f.let(this.fma(this.polynomial(EXP, r), this.binary("mul", r, r), r)), rounded };
  }

  /** 2 to the power of `n + shift`. Only the low nine bits of `n` count. */
  private powerOfTwo(n: Expr, shift = 0): Expr {
    return op("i32x4.add", op("i32x4.shl", n, 23), this.float(2 ** shift));
  }

  /** Estrin's scheme. Horner's has fewer steps, but each waits for the last, and that wait is what limits speed. */
  private polynomial(coefficients: readonly Float[], x: Expr): Expr {
    const paired: Float[] = [];
    for (let low = coefficients.length - 1; low >= 0; low -= 2) {
      paired.unshift(low === 0 ? coefficients[0] : this.f.let(this.fma(x, coefficients[low - 1], coefficients[low])));
    }
    return paired.length === 1 ? this.float(paired[0]) : this.polynomial(paired, this.f.let(this.binary("mul", x, x)));
  }

  private isPositiveFinite(x: Expr): Expr {
    return op("v128.and", this.binary("gt", x, 0), this.binary("lt", x, Infinity));
  }

  private withSignOf(magnitude: Expr, x: Expr): Expr {
    return op("v128.or", magnitude, op("v128.and", x, this.float(-0)));
  }

  private where(mask: Expr, x: Float, y: Float): Expr {
    return blend(this.f, mask, this.float(x), this.float(y));
  }

  private fma(x: Float, y: Float, z: Float): Expr {
    return multiplyAdd(this.f, SHAPES[this.type], this.float(x), this.float(y), this.float(z));
  }

  private binary(name: string, x: Float, y: Float): Expr {
    return op(`${SHAPES[this.type]}.${name}`, this.float(x), this.float(y));
  }

  private float(value: Float): Expr {
    return typeof value === "number" ? this.f.vector(this.type, value) : value;
  }
}
