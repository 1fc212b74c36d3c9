/** Distributions on the whole line, or on an interval, that are shifted and scaled. */
import { check } from "../../core/errors.ts";
import { finfo } from "../api/dtypes.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import { type Constraint, greater_than_eq, interval, nonnegative, positive, real } from "./constraints.ts";
import { family } from "./distribution.ts";
import { EULER, factoryOf, LOG_TWO_PI, logBeta, oneMinus, openUniform, over, standardNormal } from "./support.ts";
import type { Shape, TensorLike } from "./support.ts";

abstract class Shifted extends family({ loc: real, scale: positive }) {
  override get support(): Constraint {
    return real;
  }
  override get mean(): Tensor {
    return this.loc;
  }
  override get mode(): Tensor {
    return this.loc;
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.icdf(openUniform(this._extended_shape(sample_shape), this.like));
  }
  protected standardized(value: TensorLike): Tensor {
    return this._validate_sample(value).sub(this.loc).div(this.scale);
  }
  protected placed(standard: Tensor): Tensor {
    return this.loc.add(standard.mul(this.scale));
  }
}

const logNormal = (z: Tensor, scale: Tensor): Tensor => z.square().add(LOG_TWO_PI).mul(-0.5).sub(scale.log());
const normalCdf = (z: Tensor): Tensor => z.mul(Math.SQRT1_2).erf().add(1).mul(0.5);
const normalIcdf = (p: Tensor): Tensor => p.mul(2).sub(1).erfinv().mul(Math.SQRT2);
const normalEntropy = (scale: Tensor): Tensor => scale.log().add(0.5 + LOG_TWO_PI / 2);

export class Normal extends Shifted {
  override get stddev(): Tensor {
    return this.scale;
  }
  override get variance(): Tensor {
    return this.scale.square();
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.placed(standardNormal(this._extended_shape(sample_shape), this.like));
  }
  override log_prob(value: TensorLike): Tensor {
    return logNormal(this.standardized(value), this.scale);
  }
  override cdf(value: TensorLike): Tensor {
    return normalCdf(this.standardized(value));
  }
  override icdf(value: Tensor): Tensor {
    return this.placed(normalIcdf(value));
  }
  override entropy(): Tensor {
    return normalEntropy(this.scale);
  }
}

/** The exponential of a normal number. */
export class LogNormal extends Shifted {
  override get support(): Constraint {
    return positive;
  }
  override get mean(): Tensor {
    return this.loc.add(this.scale.square().div(2)).exp();
  }
  override get mode(): Tensor {
    return this.loc.sub(this.scale.square()).exp();
  }
  override get variance(): Tensor {
    return this.scale.square().expm1().mul(this.mean.square());
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.placed(standardNormal(this._extended_shape(sample_shape), this.like)).exp();
  }
  override log_prob(value: TensorLike): Tensor {
    const log = this._validate_sample(value).log();
    return logNormal(log.sub(this.loc).div(this.scale), this.scale).sub(log);
  }
  override cdf(value: TensorLike): Tensor {
    return normalCdf(this._validate_sample(value).log().sub(this.loc).div(this.scale));
  }
  override icdf(value: Tensor): Tensor {
    return this.placed(normalIcdf(value)).exp();
  }
  override entropy(): Tensor {
    return normalEntropy(this.scale).add(this.loc);
  }
}

export class Laplace extends Shifted {
  override get variance(): Tensor {
    return this.scale.square().mul(2);
  }
  override log_prob(value: TensorLike): Tensor {
    return this.standardized(value).abs().add(this.scale.mul(2).log()).neg();
  }
  override cdf(value: TensorLike): Tensor {
    const z = this.standardized(value);
    return oneMinus(z.sign().mul(z.abs().neg().expm1())).mul(0.5);
  }
  override icdf(value: Tensor): Tensor {
    const side = value.sub(0.5);
    return this.placed(side.sign().mul(side.abs().mul(-2).log1p()).neg());
  }
  override entropy(): Tensor {
    return this.scale.mul(2).log().add(1);
  }
}

const logCauchy = (z: Tensor, scale: Tensor): Tensor => z.square().log1p().add(scale.mul(Math.PI).log()).neg();

export class Cauchy extends Shifted {
  override get mean(): Tensor {
    return torch.full_like(this.loc, NaN);
  }
  override get variance(): Tensor {
    return torch.full_like(this.loc, Infinity);
  }
  override log_prob(value: TensorLike): Tensor {
    return logCauchy(this.standardized(value), this.scale);
  }
  override cdf(value: TensorLike): Tensor {
    return this.standardized(value).atan().div(Math.PI).add(0.5);
  }
  override icdf(value: Tensor): Tensor {
    return this.placed(value.sub(0.5).mul(Math.PI).tan());
  }
  override entropy(): Tensor {
    return this.scale.mul(4 * Math.PI).log();
  }
}

export class Gumbel extends Shifted {
  override get mean(): Tensor {
    return this.loc.add(this.scale.mul(EULER));
  }
  override get variance(): Tensor {
    return this.scale.square().mul(Math.PI ** 2 / 6);
  }
  override log_prob(value: TensorLike): Tensor {
    const z = this.standardized(value).neg();
    return z.sub(z.exp()).sub(this.scale.log());
  }
  override cdf(value: TensorLike): Tensor {
    return this.standardized(value).neg().exp().neg().exp();
  }
  override icdf(value: Tensor): Tensor {
    return this.placed(value.log().neg().log().neg());
  }
  override entropy(): Tensor {
    return this.scale.log().add(1 + EULER);
  }
}

/** The magnitude of a number that is symmetric about 0. */
abstract class Folded extends family({ scale: positive }) {
  protected abstract readonly whole: typeof Normal | typeof Cauchy;

  get base_dist(): Normal | Cauchy {
    return new this.whole(0, this.scale, false);
  }
  override get support(): Constraint {
    return nonnegative;
  }
  override get mode(): Tensor {
    return torch.zeros_like(this.scale);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.base_dist.rsample(sample_shape).abs();
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given);
    return torch.where(value.ge(0), this.base_dist.log_prob(value).add(Math.LN2), -Infinity);
  }
  override cdf(value: TensorLike): Tensor {
    return this.base_dist.cdf(this._validate_sample(value)).mul(2).sub(1);
  }
  override icdf(value: Tensor): Tensor {
    return this.base_dist.icdf(value.add(1).div(2));
  }
  override entropy(): Tensor {
    return this.base_dist.entropy().sub(Math.LN2);
  }
}

export class HalfNormal extends Folded {
  protected readonly whole = Normal;
  override get mean(): Tensor {
    return this.scale.mul(Math.sqrt(2 / Math.PI));
  }
  override get variance(): Tensor {
    return this.scale.square().mul(1 - 2 / Math.PI);
  }
}

export class HalfCauchy extends Folded {
  protected readonly whole = Cauchy;
  override get mean(): Tensor {
    return torch.full_like(this.scale, Infinity);
  }
  override get variance(): Tensor {
    return this.mean;
  }
}

export class StudentT extends family({ df: positive, loc: real, scale: positive }, { loc: 0, scale: 1 }) {
  override get support(): Constraint {
    return real;
  }
  override get mean(): Tensor {
    return torch.where(this.df.gt(1), this.loc, NaN);
  }
  override get mode(): Tensor {
    return this.loc;
  }
  override get variance(): Tensor {
    const { df, scale } = this;
    const finite = scale
      .square()
      .mul(df)
      .div(torch.where(df.gt(2), df.sub(2), 1));
    return torch.where(df.gt(1), torch.where(df.gt(2), finite, Infinity), NaN);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    const shape = this._extended_shape(sample_shape);
    const half = this.df.div(2);
    const spread = torch._standard_gamma(half.expand(shape)).div(half).rsqrt();
    return this.loc.add(standardNormal(shape, this.like).mul(spread).mul(this.scale));
  }
  private get logNormalizer(): Tensor {
    const half = this.df.div(2);
    return this.scale
      .mul(this.df.sqrt())
      .log()
      .add(logBeta(half, torch.full_like(half, 0.5)));
  }
  override log_prob(value: TensorLike): Tensor {
    const z = this._validate_sample(value).sub(this.loc).div(this.scale);
    return z.square().div(this.df).log1p().mul(this.df.add(1)).mul(-0.5).sub(this.logNormalizer);
  }
  override entropy(): Tensor {
    const upper = this.df.add(1).div(2);
    return upper.mul(upper.digamma().sub(this.df.div(2).digamma())).add(this.logNormalizer);
  }
}

/** From `low` up to, but without, `high`. */
export class Uniform extends family({ low: real, high: real }) {
  constructor(...args: ConstructorParameters<ReturnType<typeof family<"low" | "high">>>) {
    super(...args);
    if (this._validate_args) this._validate("high - low", this.width, positive);
  }
  private get width(): Tensor {
    return this.high.sub(this.low);
  }
  override get support(): Constraint {
    return interval(this.low, this.high);
  }
  override get mean(): Tensor {
    return this.low.add(this.high).div(2);
  }
  override get mode(): Tensor {
    return this.high.mul(NaN);
  }
  override get variance(): Tensor {
    return this.width.square().div(12);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.icdf(torch.rand(this._extended_shape(sample_shape), factoryOf(this.like)));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given);
    const isInside = this.low.le(value).logical_and(this.high.gt(value));
    return isInside.to(this.low.dtype).log().sub(this.width.log());
  }
  override cdf(value: TensorLike): Tensor {
    return this._validate_sample(value).sub(this.low).div(this.width).clamp(0, 1);
  }
  override icdf(value: Tensor): Tensor {
    return value.mul(this.width).add(this.low);
  }
  override entropy(): Tensor {
    return this.width.log();
  }
}

export class GeneralizedPareto extends family({ loc: real, scale: positive, concentration: real }) {
  override get support(): Constraint {
    const { loc, scale, concentration } = this;
    return interval(loc, torch.where(concentration.lt(0), loc.sub(scale.div(concentration)), Infinity));
  }
  override get mean(): Tensor {
    const isFinite = this.concentration.lt(1);
    return torch.where(
      isFinite,
      this.loc.add(this.scale.div(torch.where(isFinite, oneMinus(this.concentration), 1))),
      NaN,
    );
  }
  override get mode(): Tensor {
    return this.loc;
  }
  override get variance(): Tensor {
    const isFinite = this.concentration.lt(0.5);
    const shape = torch.where(isFinite, this.concentration, 0);
    return torch.where(
      isFinite,
      this.scale
        .div(oneMinus(shape))
        .square()
        .div(oneMinus(shape.mul(2))),
      NaN,
    );
  }
  /** `bend(c · x) / c`, which tends to `x` with the concentration `c`. */
  private bent(x: Tensor, bend: (y: Tensor) => Tensor): Tensor {
    const isFlat = this.concentration.abs().le(1e-8);
    const shape = torch.where(isFlat, 1, this.concentration);
    return torch.where(isFlat, x, bend(x.mul(shape)).div(shape));
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.icdf(openUniform(this._extended_shape(sample_shape), this.like));
  }
  log_survival_function(value: TensorLike): Tensor {
    return this.bent(this._validate_sample(value).sub(this.loc).div(this.scale), torch.log1p).neg();
  }
  override log_prob(value: TensorLike): Tensor {
    return this.log_survival_function(value).mul(this.concentration.add(1)).sub(this.scale.log());
  }
  log_cdf(value: TensorLike): Tensor {
    return this.cdf(value).log();
  }
  override cdf(value: TensorLike): Tensor {
    return this.log_survival_function(value).expm1().neg();
  }
  override icdf(value: Tensor): Tensor {
    return this.loc.add(this.bent(value.neg().log1p().neg(), torch.expm1).mul(this.scale));
  }
  override entropy(): Tensor {
    return this.scale.log().add(this.concentration).add(1);
  }
}

export class Pareto extends family({ scale: positive, alpha: positive }) {
  override get support(): Constraint {
    return greater_than_eq(this.scale);
  }
  override get mean(): Tensor {
    const alpha = this.alpha.clamp({ min: 1 });
    return alpha.mul(this.scale).div(alpha.sub(1));
  }
  override get mode(): Tensor {
    return this.scale;
  }
  override get variance(): Tensor {
    const alpha = this.alpha.clamp({ min: 2 });
    return this.scale.div(alpha.sub(1)).square().mul(alpha).div(alpha.sub(2));
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.icdf(openUniform(this._extended_shape(sample_shape), this.like));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given);
    return this.alpha.div(value).log().sub(value.div(this.scale).log().mul(this.alpha));
  }
  override cdf(value: TensorLike): Tensor {
    return oneMinus(this.scale.div(this._validate_sample(value)).pow(this.alpha));
  }
  override icdf(value: Tensor): Tensor {
    return value.neg().log1p().div(this.alpha).neg().exp().mul(this.scale);
  }
  override entropy(): Tensor {
    return this.scale.div(this.alpha).log().add(1).add(this.alpha.reciprocal());
  }
}

/** The chance that all of these tries are rejected is below 1e-9. */
const VON_MISES_TRIES = 20;

/** Angles in radians, from -π to π. */
export class VonMises extends family({ loc: real, concentration: positive }) {
  override get support(): Constraint {
    return real;
  }
  override get mean(): Tensor {
    return this.loc;
  }
  override get mode(): Tensor {
    return this.loc;
  }
  /** The circular variance. */
  override get variance(): Tensor {
    return oneMinus(torch.special.i1e(this.concentration).div(torch.special.i0e(this.concentration)));
  }
  /** Best and Fisher's rejection from a wrapped Cauchy distribution, in a form that does not cancel in float32. */
  override sample(sample_shape: Shape = []): Tensor {
    const shape = [VON_MISES_TRIES, ...this._extended_shape(sample_shape)];
    const kappa = this.concentration.detach();
    check(finfo(kappa.dtype).bits >= 32, "VonMises: samples need float32 or float64");
    const tau = kappa.square().mul(4).add(1).sqrt().add(1);
    const rho = kappa.mul(2).div(tau.add(tau.mul(2).sqrt()));
    const slope = openUniform(shape, kappa).sub(0.5).mul(Math.PI).tan();
    const half = slope.mul(oneMinus(rho).div(rho.add(1))).atan();
    const c = half
      .sin()
      .square()
      .mul(2)
      .add(oneMinus(rho).square().mul(over(0.5, rho)))
      .mul(kappa);
    const first = c.div(openUniform(shape, kappa)).log().add(1).ge(c).int().argmax(0, true);
    const angle = half.gather(0, first).squeeze(0).mul(2).add(this.loc.detach());
    return angle
      .add(Math.PI)
      .remainder(2 * Math.PI)
      .sub(Math.PI);
  }
  override log_prob(value: TensorLike): Tensor {
    const bend = this._validate_sample(value).sub(this.loc).cos().sub(1);
    return bend.mul(this.concentration).sub(torch.special.i0e(this.concentration).log()).sub(LOG_TWO_PI);
  }
}
