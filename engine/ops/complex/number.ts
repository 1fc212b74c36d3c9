/** A complex tensor in a graph, as two real ones, and its elementary functions. */
import { defaultFloat, type DType, isFloat, partType, resultType } from "../../core/dtype.ts";
import { broadcastSizes } from "../../core/layout.ts";
import type { Size } from "../../core/size.ts";
import { allOperators, withArguments } from "../define.ts";
import { cat, fullLike, iota, type Operand, Value, where } from "../prims/index.ts";
import { copysign, isinf } from "../unary.ts";

/** The real operator of this name, with its accuracy and its derivative. */
export function realOperator(name: string, given: Record<string, unknown>): Value {
  const record = allOperators().find((each) => each.name === name) as ReturnType<typeof allOperators>[number];
  return withArguments(record, given, (args) => record.decompose(args, [])) as Value;
}

const sinh = (input: Value): Value => realOperator("sinh", { input });
const cosh = (input: Value): Value => realOperator("cosh", { input });
const asinh = (input: Value): Value => realOperator("asinh", { input });

export class Complex {
  constructor(
    readonly re: Value,
    readonly im: Value,
    /** The value that both are views of, with a last axis of size 2. */
    readonly source?: Value,
  ) {}

  static ofPairs(pairs: Value): Complex {
    return new Complex(pairs.select(pairs.ndim - 1, 0), pairs.select(pairs.ndim - 1, 1), pairs);
  }

  static of(x: Value | Complex): Complex {
    return x instanceof Complex ? x : new Complex(x, fullLike(x, 0));
  }

  static choose(condition: Value, yes: Complex, no: Complex): Complex {
    return new Complex(where(condition, yes.re, no.re), where(condition, yes.im, no.im));
  }

  static cat(pieces: Complex[], dim: number): Complex {
    return Complex.ofPairs(
      cat(
        pieces.map(({ pairs }) => pairs),
        dim,
      ),
    );
  }

  get sizes(): readonly Size[] {
    return broadcastSizes(this.re.sizes, this.im.sizes);
  }

  get pairs(): Value {
    if (this.source) return this.source;
    const { sizes } = this;
    const dtype = this.re.dtype === "float64" ? "float64" : "float32";
    const [re, im] = [this.re, this.im].map((part) => part.to(dtype).expand(sizes).unsqueeze(-1));
    return where(iota(2).eq(0), re, im);
  }

  map(change: (part: Value) => Value): Complex {
    const [re, im] = [change(this.re), change(this.im)];
    return re === this.re && im === this.im ? this : new Complex(re, im);
  }

  slice(dim: number, start: Size, length: Size): Complex {
    return this.map((part) => part.slice(dim, start, length));
  }

  /** The same shape, with one real value. */
  filled(value: number): Complex {
    return Complex.of(fullLike(this.re, value));
  }

  isZero(): Value {
    return this.re.eq(0).and(this.im.eq(0));
  }
  conj(): Complex {
    return new Complex(this.re, this.im.neg());
  }
  neg(): Complex {
    return this.map((part) => part.neg());
  }
  timesI(): Complex {
    return new Complex(this.im.neg(), this.re);
  }
  overI(): Complex {
    return new Complex(this.im, this.re.neg());
  }

  add(other: Complex | Operand): Complex {
    return other instanceof Complex
      ? new Complex(this.re.add(other.re), this.im.add(other.im))
      : new Complex(this.re.add(other), this.im);
  }

  sub(other: Complex): Complex {
    return new Complex(this.re.sub(other.re), this.im.sub(other.im));
  }

  mul(other: Complex | Operand): Complex {
    if (!(other instanceof Complex)) return this.map((part) => part.mul(other));
    const { re, im } = this;
    return new Complex(re.mul(other.re).sub(im.mul(other.im)), re.mul(other.im).add(im.mul(other.re)));
  }

  /** The divisor is scaled first, so that its square neither overflows nor vanishes. */
  div(other: Complex | Operand): Complex {
    if (!(other instanceof Complex)) return this.map((part) => part.div(other));
    const scale = other.re.detach().abs().maximum(other.im.detach().abs());
    const isVoid = scale.eq(0).or(isinf(scale));
    const unit = Complex.choose(isVoid, other.filled(1), other.div(where(isVoid, 1, scale)));
    return this.mul(unit.conj()).div(unit.re.square().add(unit.im.square())).div(scale);
  }

  /** A divisor that is safe where its quotient will not be used. */
  nonzero(): Complex {
    return Complex.choose(this.isZero(), this.filled(1), this);
  }

  reciprocal(): Complex {
    return this.filled(1).div(this);
  }

  /** At zero this and the angle have a gradient of zero. */
  abs(): Value {
    const isZero = this.isZero();
    return where(isZero, 0, realOperator("hypot", { input: where(isZero, 1, this.re), other: this.im }));
  }

  angle(): Value {
    const isZero = this.isZero();
    return where(isZero, this.im.atan2(this.re).detach(), this.im.atan2(where(isZero, 1, this.re)));
  }

  sgn(): Complex {
    const isZero = this.isZero();
    return Complex.choose(isZero, this.filled(0), this.div(where(isZero, 1, this.abs())));
  }

  exp(): Complex {
    const length = this.re.exp();
    // An infinite length times a sine of zero would be NaN.
    const height = where(isinf(length).and(this.im.eq(0)), 0, length);
    return new Complex(length.mul(this.im.cos()), height.mul(this.im.sin()));
  }

  expm1(): Complex {
    const { re, im } = this;
    return new Complex(re.expm1().mul(im.cos()).sub(im.mul(0.5).sin().square().mul(2)), this.exp().im);
  }

  log(): Complex {
    return new Complex(this.abs().log(), this.angle());
  }

  log1p(): Complex {
    const isSmall = this.abs().lt(0.5);
    const { re, im } = Complex.choose(isSmall, this, this.filled(0));
    const far = this.add(1).log();
    return new Complex(where(isSmall, re.mul(re.add(2)).add(im.square()).log1p().mul(0.5), far.re), far.im);
  }

  /** The larger part of the root comes from a sum, in which nothing cancels. */
  sqrt(): Complex {
    const { re, im } = this;
    const isLeft = re.lt(0);
    const larger = this.abs()
      .mul(0.5)
      .add(where(isLeft, re.neg(), re).mul(0.5))
      .sqrt();
    const smaller = im.div(where(larger.eq(0), 1, larger)).mul(0.5);
    const side = copysign(1, im.detach());
    return new Complex(where(isLeft, smaller.mul(side), larger), where(isLeft, larger.mul(side), smaller));
  }

  pow(exponent: Complex | Value): Complex {
    const known = exponent instanceof Value ? exponent.known : undefined;
    if (known === 0.5 || known === -0.5) return known > 0 ? this.sqrt() : this.sqrt().reciprocal();
    if (known && Number.isInteger(known) && Math.abs(known) <= 3) {
      const power = Array.from({ length: Math.abs(known) }, (): Complex => this).reduce((a, b) => a.mul(b));
      return known > 0 ? power : power.reciprocal();
    }
    const [isZero, w] = [this.isZero(), Complex.of(exponent)];
    const usual = this.nonzero().log().mul(exponent).exp();
    const ofZero = where(w.isZero(), 1, where(w.re.gt(0), 0, fullLike(w.re, NaN)));
    return Complex.choose(isZero, new Complex(ofZero, ofZero.mul(0)), usual);
  }

  sinh(): Complex {
    return new Complex(sinh(this.re).mul(this.im.cos()), cosh(this.re).mul(this.im.sin()));
  }

  cosh(): Complex {
    return new Complex(cosh(this.re).mul(this.im.cos()), sinh(this.re).mul(this.im.sin()));
  }

  tanh(): Complex {
    // Past this the result is ±1, and the squares would overflow.
    const x = this.re.maximum(-40).minimum(40);
    const [sine, cosine] = [this.im.sin(), this.im.cos()];
    return new Complex(sinh(x).mul(cosh(x)), sine.mul(cosine)).div(sinh(x).square().add(cosine.square()));
  }

  sigmoid(): Complex {
    const isLeft = this.re.lt(0);
    const small = Complex.choose(isLeft, this, this.neg()).exp();
    return Complex.choose(isLeft, small, this.filled(1)).div(small.add(1));
  }

  // Kahan's forms of the inverse functions, which follow the sign of a zero on their branch cuts.
  asin(): Complex {
    const [below, above] = [this.neg().add(1).sqrt(), this.add(1).sqrt()];
    return new Complex(this.re.atan2(below.mul(above).re), asinh(below.conj().mul(above).im));
  }

  acos(): Complex {
    const [below, above] = [this.neg().add(1).sqrt(), this.add(1).sqrt()];
    return new Complex(below.re.atan2(above.re).mul(2), asinh(above.conj().mul(below).im));
  }

  acosh(): Complex {
    const [below, above] = [this.add(-1).sqrt(), this.add(1).sqrt()];
    return new Complex(asinh(below.conj().mul(above).re), below.im.atan2(above.re).mul(2));
  }

  atanh(): Complex {
    return this.log1p().sub(this.neg().log1p()).mul(0.5);
  }
}

export type Numeric = Value | Complex;

export const realPart = (x: Numeric): Value => (x instanceof Complex ? x.re : x);

/** The dtype of the parts of a complex result of these operands. */
export function commonPartType(operands: readonly Numeric[], requested?: DType | null): DType {
  const dtype = partType(requested ?? resultType(operands.map(realPart)));
  return (isFloat(dtype) ? dtype : defaultFloat()) === "float64" ? "float64" : "float32";
}

export const converted = <T extends Numeric>(x: T, dtype: DType): T =>
  (x instanceof Complex ? x.map((part) => part.to(dtype)) : x.to(dtype)) as T;
