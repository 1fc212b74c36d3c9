/** Distributions of positive numbers and of shares, most of them made of gamma samples. */
import { finfo } from "../api/dtypes.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import { type Constraint, nonnegative, positive, real, unit_interval } from "./constraints.ts";
import { bindArguments, family, type Given } from "./distribution.ts";
import { asTensors, clamp_probs, EULER, insideUnit, logBeta, oneMinus, openUniform, over } from "./support.ts";
import type { Shape, TensorLike } from "./support.ts";

const aboveZero = (x: Tensor): Tensor => x.clamp({ min: finfo(x.dtype).tiny });
const drawGamma = (concentration: Tensor, shape: number[]): Tensor =>
  torch._standard_gamma(concentration.expand(shape));

export class Exponential extends family({ rate: positive }) {
  override get support(): Constraint {
    return nonnegative;
  }
  override get mean(): Tensor {
    return this.rate.reciprocal();
  }
  override get mode(): Tensor {
    return torch.zeros_like(this.rate);
  }
  override get variance(): Tensor {
    return this.mean.square();
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.rate.new_empty(this._extended_shape(sample_shape)).exponential_().div(this.rate);
  }
  override log_prob(value: TensorLike): Tensor {
    return this.rate.log().sub(this.rate.mul(this._validate_sample(value)));
  }
  override cdf(value: TensorLike): Tensor {
    return this.rate.mul(this._validate_sample(value)).neg().expm1().neg();
  }
  override icdf(value: Tensor): Tensor {
    return value.neg().log1p().div(this.rate).neg();
  }
  override entropy(): Tensor {
    return oneMinus(this.rate.log());
  }
}

export class Gamma extends family({ concentration: positive, rate: positive }) {
  override get support(): Constraint {
    return nonnegative;
  }
  override get mean(): Tensor {
    return this.concentration.div(this.rate);
  }
  override get mode(): Tensor {
    return this.concentration.sub(1).div(this.rate).clamp({ min: 0 });
  }
  override get variance(): Tensor {
    return this.mean.div(this.rate);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return aboveZero(drawGamma(this.concentration, this._extended_shape(sample_shape)).div(this.rate));
  }
  override log_prob(given: TensorLike): Tensor {
    const [value, { concentration, rate }] = [this._validate_sample(given), this];
    return concentration
      .xlogy(rate)
      .add(concentration.sub(1).xlogy(value))
      .sub(rate.mul(value))
      .sub(concentration.lgamma());
  }
  override cdf(value: TensorLike): Tensor {
    return torch.special.gammainc(this.concentration, this.rate.mul(this._validate_sample(value)));
  }
  override entropy(): Tensor {
    const { concentration: a, rate } = this;
    return a.sub(rate.log()).add(a.lgamma()).add(oneMinus(a).mul(a.digamma()));
  }
}

export class Chi2 extends Gamma {
  constructor(...args: Given<[df: TensorLike], { df: TensorLike }>) {
    const { df, validate_args = null } = bindArguments<{ df: TensorLike }>("Chi2", ["df"], args);
    super(asTensors([df as TensorLike])[0].mul(0.5), 0.5, validate_args);
  }
  get df(): Tensor {
    return this.concentration.mul(2);
  }
  override get arg_constraints(): Readonly<Record<string, Constraint>> {
    return { df: positive };
  }
}

export class InverseGamma extends family({ concentration: positive, rate: positive }) {
  override get support(): Constraint {
    return positive;
  }
  override get mean(): Tensor {
    return torch.where(this.concentration.gt(1), this.rate.div(this.concentration.sub(1)), Infinity);
  }
  override get mode(): Tensor {
    return this.rate.div(this.concentration.add(1));
  }
  override get variance(): Tensor {
    const { concentration: a, rate } = this;
    return torch.where(a.gt(2), rate.div(a.sub(1)).square().div(a.sub(2)), Infinity);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.rate.div(drawGamma(this.concentration, this._extended_shape(sample_shape)));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given);
    const ratio = this.rate.div(value);
    return this.concentration.mul(ratio.log()).sub(ratio).sub(value.log()).sub(this.concentration.lgamma());
  }
  override cdf(value: TensorLike): Tensor {
    return torch.special.gammaincc(this.concentration, this.rate.div(this._validate_sample(value)));
  }
  override entropy(): Tensor {
    const { concentration: a, rate } = this;
    return a.add(rate.log()).add(a.lgamma()).sub(a.add(1).mul(a.digamma()));
  }
}

export class FisherSnedecor extends family({ df1: positive, df2: positive }) {
  /** NaN where `df2` is too small for a moment to exist. */
  private above(least: number): Tensor {
    return torch.where(this.df2.gt(least), this.df2, NaN);
  }
  override get support(): Constraint {
    return positive;
  }
  override get mean(): Tensor {
    return this.df2.div(this.above(2).sub(2));
  }
  override get mode(): Tensor {
    const { df1, df2 } = this;
    return torch.where(df1.gt(2), df1.sub(2).div(df1).mul(df2).div(df2.add(2)), NaN);
  }
  override get variance(): Tensor {
    const spread = this.df1
      .add(this.df2)
      .sub(2)
      .mul(2)
      .div(this.df1.mul(this.above(4).sub(4)));
    return this.mean.square().mul(spread);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    const shape = this._extended_shape(sample_shape);
    const [top, bottom] = [this.df1, this.df2].map((df) => drawGamma(df.div(2), shape).div(df));
    return aboveZero(top.div(aboveZero(bottom)));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given);
    const [a, b, scaled] = [this.df1.div(2), this.df2.div(2), value.mul(this.df1).div(this.df2)];
    return a.mul(scaled.log()).sub(value.log()).sub(a.add(b).mul(scaled.log1p())).sub(logBeta(a, b));
  }
}

export class Weibull extends family({ scale: positive, concentration: positive }) {
  /** Of a sample with the scale 1. */
  private moment(order: number): Tensor {
    return over(order, this.concentration).add(1).lgamma().exp();
  }
  override get support(): Constraint {
    return positive;
  }
  override get mean(): Tensor {
    return this.scale.mul(this.moment(1));
  }
  override get mode(): Tensor {
    const inverse = this.concentration.reciprocal();
    return this.scale.mul(oneMinus(inverse).pow(inverse));
  }
  override get variance(): Tensor {
    return this.scale.square().mul(this.moment(2).sub(this.moment(1).square()));
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.icdf(openUniform(this._extended_shape(sample_shape), this.like));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given);
    const power = value.div(this.scale).log().mul(this.concentration);
    return this.concentration.div(value).log().add(power).sub(power.exp());
  }
  override cdf(value: TensorLike): Tensor {
    return this._validate_sample(value).div(this.scale).pow(this.concentration).neg().expm1().neg();
  }
  override icdf(value: Tensor): Tensor {
    return value.neg().log1p().neg().pow(this.concentration.reciprocal()).mul(this.scale);
  }
  override entropy(): Tensor {
    return oneMinus(this.concentration.reciprocal()).mul(EULER).add(this.scale.div(this.concentration).log()).add(1);
  }
}

export class Beta extends family({ concentration1: positive, concentration0: positive }) {
  private get total(): Tensor {
    return this.concentration1.add(this.concentration0);
  }
  override get support(): Constraint {
    return unit_interval;
  }
  override get mean(): Tensor {
    return this.concentration1.div(this.total);
  }
  override get mode(): Tensor {
    const [a, b] = [this.concentration1, this.concentration0].map((x) => x.sub(1).clamp({ min: 0 }));
    return torch.where(this.concentration1.lt(1).logical_and(this.concentration0.lt(1)), 1, a.div(a.add(b)));
  }
  override get variance(): Tensor {
    return this.concentration1.mul(this.concentration0).div(this.total.square().mul(this.total.add(1)));
  }
  override rsample(sample_shape: Shape = []): Tensor {
    const shape = this._extended_shape(sample_shape);
    const [a, b] = [this.concentration1, this.concentration0].map((x) => drawGamma(x, shape));
    return insideUnit(a.log().sub(b.log()).sigmoid());
  }
  override log_prob(given: TensorLike): Tensor {
    const [value, { concentration1: a, concentration0: b }] = [this._validate_sample(given), this];
    return a
      .sub(1)
      .xlogy(value)
      .add(b.sub(1).xlogy(oneMinus(value)))
      .sub(logBeta(a, b));
  }
  override entropy(): Tensor {
    const { concentration1: a, concentration0: b, total } = this;
    const term = (x: Tensor, less: number): Tensor => x.sub(less).mul(x.digamma());
    return logBeta(a, b).sub(term(a, 1)).sub(term(b, 1)).add(term(total, 2));
  }
}

export class Kumaraswamy extends family({ concentration1: positive, concentration0: positive }) {
  private moment(order: number): Tensor {
    return this.concentration0.mul(logBeta(over(order, this.concentration1).add(1), this.concentration0).exp());
  }
  override get support(): Constraint {
    return unit_interval;
  }
  override get mean(): Tensor {
    return this.moment(1);
  }
  override get mode(): Tensor {
    const { concentration1: a, concentration0: b } = this;
    return torch.where(a.ge(1).logical_and(b.ge(1)), a.sub(1).div(a.mul(b).sub(1)).pow(a.reciprocal()), NaN);
  }
  override get variance(): Tensor {
    return this.moment(2).sub(this.mean.square());
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return insideUnit(this.icdf(openUniform(this._extended_shape(sample_shape), this.like)));
  }
  override log_prob(given: TensorLike): Tensor {
    const [value, { concentration1: a, concentration0: b }] = [this._validate_sample(given), this];
    return a
      .mul(b)
      .log()
      .add(a.sub(1).xlogy(value))
      .add(torch.special.xlog1py(b.sub(1), value.pow(a).neg()));
  }
  override cdf(value: TensorLike): Tensor {
    return this._validate_sample(value).pow(this.concentration1).neg().log1p().mul(this.concentration0).expm1().neg();
  }
  override icdf(value: Tensor): Tensor {
    return value.neg().log1p().div(this.concentration0).expm1().neg().pow(this.concentration1.reciprocal());
  }
  override entropy(): Tensor {
    const { concentration1: a, concentration0: b } = this;
    const harmonic = b.add(1).digamma().add(EULER);
    return oneMinus(b.reciprocal()).add(oneMinus(a.reciprocal()).mul(harmonic)).sub(a.mul(b).log());
  }
}

/** A density on [0, 1] that is proportional to `exp(logits · x)`. */
export class ContinuousBernoulli extends family({ probs: unit_interval, logits: real }) {
  /** `exact` of the logits, or near 0, where that cancels, a series in them. */
  private ofLogits(exact: (logits: Tensor) => Tensor, series: readonly number[]): Tensor {
    const { logits } = this;
    const isSmall = logits.abs().lt(0.5);
    const near = series.reduceRight((sum, term) => sum.mul(logits).add(term), torch.zeros_like(logits));
    return torch.where(isSmall, near, exact(torch.where(isSmall, 1, logits)));
  }
  /** @internal The log of the integral of `exp(logits · x)`. */
  get logNormalizer(): Tensor {
    const exact = (x: Tensor): Tensor =>
      x
        .abs()
        .neg()
        .expm1()
        .neg()
        .div(x.abs())
        .log()
        .add(x.clamp({ min: 0 }));
    return this.ofLogits(exact, [0, 1 / 2, 1 / 24, 0, -1 / 2880, 0, 1 / 181440, 0, -1 / 9676800]);
  }
  override get support(): Constraint {
    return unit_interval;
  }
  override get mean(): Tensor {
    const exact = (x: Tensor): Tensor => over(0.5, x.div(2).tanh()).add(0.5).sub(x.reciprocal());
    return this.ofLogits(exact, [1 / 2, 1 / 12, 0, -1 / 720, 0, 1 / 30240, 0, -1 / 1209600]);
  }
  override get variance(): Tensor {
    const exact = (x: Tensor): Tensor => x.pow(-2).sub(x.div(2).sinh().mul(2).pow(-2));
    return this.ofLogits(exact, [1 / 12, 0, -1 / 240, 0, 1 / 6048, 0, -1 / 172800]);
  }
  /** Kept off 0, where the formulas below are 0 / 0, by a step that changes no gradient. */
  private get slope(): Tensor {
    const { logits } = this;
    return logits.add(logits.detach().abs().lt(1e-6).mul(2e-6).to(logits.dtype));
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return clamp_probs(this.icdf(openUniform(this._extended_shape(sample_shape), this.like)));
  }
  override log_prob(value: TensorLike): Tensor {
    return this.logits.mul(this._validate_sample(value)).sub(this.logNormalizer);
  }
  override cdf(value: TensorLike): Tensor {
    const { slope } = this;
    return slope.mul(this._validate_sample(value).clamp(0, 1)).expm1().div(slope.expm1());
  }
  override icdf(value: Tensor): Tensor {
    const { slope } = this;
    return value.mul(slope.expm1()).log1p().div(slope);
  }
  override entropy(): Tensor {
    return this.logNormalizer.sub(this.logits.mul(this.mean));
  }
}
