/** Distributions of counts. */
import { check } from "../../core/errors.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import type { Tensor } from "../tensor/index.ts";
import * as constraints from "./constraints.ts";
import { type Constraint, nonnegative, nonnegative_integer, positive, real, unit_interval } from "./constraints.ts";
import { family, hasLogits } from "./distribution.ts";
import { countUp, insideUnit, oneMinus, openUniform, type Shape, type TensorLike } from "./support.ts";

/** `values` along a first dimension, before those of a batch. */
export function enumerated(values: Tensor, batch: Shape, expand: boolean): Tensor {
  const [count, ...event] = values.shape;
  const column = values.reshape([count, ...batch.map(() => 1), ...event]);
  return expand ? column.expand([count, ...batch, ...event]) : column;
}

/** `hits · log p + misses · log (1 - p)`. */
const logChance = (logits: Tensor, hits: Tensor, misses: Tensor): Tensor =>
  hits.mul(F.logsigmoid(logits)).add(misses.mul(F.logsigmoid(logits.neg())));

const CHANCE = { probs: unit_interval, logits: real };

export class Bernoulli extends family(CHANCE) {
  override get support(): Constraint {
    return constraints.boolean;
  }
  override get mean(): Tensor {
    return this.probs;
  }
  override get mode(): Tensor {
    const { probs } = this;
    return torch.where(probs.eq(0.5), NaN, probs.gt(0.5).to(probs.dtype));
  }
  override get variance(): Tensor {
    return this.probs.mul(oneMinus(this.probs));
  }
  override sample(sample_shape: Shape = []): Tensor {
    return torch.bernoulli(this.probs.detach().expand(this._extended_shape(sample_shape)));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given).to(this.like.dtype);
    return logChance(this.logits, value, oneMinus(value));
  }
  override entropy(): Tensor {
    return logChance(this.logits, this.probs, oneMinus(this.probs)).neg();
  }
  override enumerate_support(expand = true): Tensor {
    return enumerated(countUp(this.like, 2), this.batch_shape, expand);
  }
}

export class Binomial extends family({ total_count: nonnegative_integer, ...CHANCE }, { total_count: 1 }) {
  private get trials(): Tensor {
    return this.total_count.to(this.like.dtype);
  }
  override get support(): Constraint {
    return constraints.integer_interval(0, this.total_count);
  }
  override get mean(): Tensor {
    return this.trials.mul(this.probs);
  }
  override get mode(): Tensor {
    return this.trials.add(1).mul(this.probs).floor().minimum(this.trials);
  }
  override get variance(): Tensor {
    return this.mean.mul(oneMinus(this.probs));
  }
  override sample(sample_shape: Shape = []): Tensor {
    return torch.binomial(this.trials.detach().expand(this._extended_shape(sample_shape)), this.probs.detach());
  }
  override log_prob(given: TensorLike): Tensor {
    const hits = this._validate_sample(given).to(this.like.dtype);
    const misses = this.trials.sub(hits);
    const ways = this.trials.add(1).lgamma().sub(hits.add(1).lgamma()).sub(misses.add(1).lgamma());
    return ways.add(logChance(this.logits, hits, misses));
  }
  override entropy(): Tensor {
    const logs = this.log_prob(this.enumerate_support(false));
    return logs.exp().mul(logs).sum(0).neg();
  }
  override enumerate_support(expand = true): Tensor {
    const counts = hostNumbers(this.total_count, "Binomial's total_count");
    const isShared = counts.every((count) => count === counts[0]);
    check(isShared, "Binomial: this needs one total_count for the whole batch", "NotImplementedError");
    return enumerated(countUp(this.like, counts[0] + 1), this.batch_shape, expand);
  }
}

/** The failures before the first success. */
export class Geometric extends family(CHANCE) {
  constructor(...args: ConstructorParameters<ReturnType<typeof family<keyof typeof CHANCE>>>) {
    super(...args);
    if (!hasLogits(this)) this._validate("probs", this.probs, positive);
  }
  override get support(): Constraint {
    return nonnegative_integer;
  }
  override get mean(): Tensor {
    return this.probs.reciprocal().sub(1);
  }
  override get mode(): Tensor {
    return torch.zeros_like(this.like);
  }
  override get variance(): Tensor {
    return this.mean.div(this.probs);
  }
  override sample(sample_shape: Shape = []): Tensor {
    const uniform = openUniform(this._extended_shape(sample_shape), this.like);
    return uniform.log().div(this.probs.detach().neg().log1p()).floor();
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given).to(this.like.dtype);
    // Where there was no failure, a sure success must not give 0 · ∞.
    const probs = torch.where(value.eq(0).logical_and(this.probs.eq(1)), 0, this.probs);
    return value.mul(probs.neg().log1p()).add(this.probs.log());
  }
  override entropy(): Tensor {
    return logChance(this.logits, this.probs, oneMinus(this.probs)).neg().div(this.probs);
  }
}

/** The successes before `total_count` failures. */
export class NegativeBinomial extends family({
  total_count: nonnegative,
  probs: constraints.half_open_interval(0, 1),
  logits: real,
}) {
  private get failures(): Tensor {
    return this.total_count.to(this.like.dtype);
  }
  override get support(): Constraint {
    return nonnegative_integer;
  }
  override get mean(): Tensor {
    return this.failures.mul(this.logits.exp());
  }
  override get mode(): Tensor {
    return this.failures.sub(1).mul(this.logits.exp()).floor().clamp({ min: 0 });
  }
  override get variance(): Tensor {
    return this.mean.div(this.logits.neg().sigmoid());
  }
  override sample(sample_shape: Shape = []): Tensor {
    const rate = torch._standard_gamma(this.failures.detach().expand(this._extended_shape(sample_shape)));
    return torch.poisson(rate.mul(this.logits.detach().exp()));
  }
  override log_prob(given: TensorLike): Tensor {
    const [hits, misses] = [this._validate_sample(given).to(this.like.dtype), this.failures];
    const ways = misses.add(hits).lgamma().sub(hits.add(1).lgamma()).sub(misses.lgamma());
    return ways.masked_fill(misses.add(hits).eq(0), 0).add(logChance(this.logits, hits, misses));
  }
}

export class Poisson extends family({ rate: nonnegative }) {
  override get support(): Constraint {
    return nonnegative_integer;
  }
  override get mean(): Tensor {
    return this.rate;
  }
  override get mode(): Tensor {
    return this.rate.floor();
  }
  override get variance(): Tensor {
    return this.rate;
  }
  override sample(sample_shape: Shape = []): Tensor {
    return torch.poisson(this.rate.detach().expand(this._extended_shape(sample_shape)));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given).to(this.like.dtype);
    return value.xlogy(this.rate).sub(this.rate).sub(value.add(1).lgamma());
  }
}

/** The logit of a `RelaxedBernoulli` sample. */
export class LogitRelaxedBernoulli extends family({ temperature: positive, ...CHANCE }) {
  override get support(): Constraint {
    return real;
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return openUniform(this._extended_shape(sample_shape), this.like).logit().add(this.logits).div(this.temperature);
  }
  override log_prob(value: TensorLike): Tensor {
    return this.logDensity(this._validate_sample(value));
  }
  protected logDensity(logit: Tensor): Tensor {
    const gap = this.logits.sub(logit.mul(this.temperature));
    return this.temperature.log().add(F.logsigmoid(gap)).add(F.logsigmoid(gap.neg()));
  }
}

/** A differentiable stand-in for Bernoulli samples, which it nears as the temperature falls. */
export class RelaxedBernoulli extends LogitRelaxedBernoulli {
  override get support(): Constraint {
    return unit_interval;
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return insideUnit(super.rsample(sample_shape).sigmoid());
  }
  override log_prob(given: TensorLike): Tensor {
    const value = insideUnit(this._validate_sample(given));
    return this.logDensity(value.logit()).sub(value.log()).sub(value.neg().log1p());
  }
}
