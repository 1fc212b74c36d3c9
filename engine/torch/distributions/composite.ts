/** Distributions that are made of others. */
import { check } from "../../core/errors.ts";
import { broadcast_shapes } from "../api/shapes.ts";
import * as torch from "../tensor/generated/torch.ts";
import { no_grad, type Tensor } from "../tensor/index.ts";
import { Categorical } from "./categorical.ts";
import { Constraint, independent } from "./constraints.ts";
import { bindArguments, Distribution, type Given } from "./distribution.ts";
import { Normal } from "./location-scale.ts";
import { leading, type Shape, sumRightmost, type TensorLike, trailing } from "./support.ts";
import { ComposeTransform, growthOf, Transform, widened } from "./transform.ts";
import { StickBreakingTransform } from "./transforms.ts";

function checkDistribution(callee: string, value: unknown): asserts value is Distribution {
  check(value instanceof Distribution, `${callee} takes a distribution`, "TypeError");
}

type Reinterpreted = { base_distribution: Distribution; reinterpreted_batch_ndims: number };

/** Takes the last dimensions of a batch for a part of the event, so that `log_prob` sums over them. */
export class Independent extends Distribution {
  readonly base_dist: Distribution;
  readonly reinterpreted_batch_ndims: number;

  constructor(...args: Given<[base_distribution: Distribution, reinterpreted_batch_ndims: number], Reinterpreted>) {
    const given = bindArguments<Reinterpreted>("Independent", ["base_distribution", "reinterpreted_batch_ndims"], args);
    const { base_distribution: base, reinterpreted_batch_ndims: count = NaN } = given;
    checkDistribution("Independent", base);
    const { batch_shape: batch } = base;
    check(count <= batch.length, `Independent: a batch of shape [${batch}] has no ${count} dimensions`, "ValueError");
    super(leading(batch, count), [...trailing(batch, count), ...base.event_shape], given.validate_args);
    this.base_dist = base;
    this.reinterpreted_batch_ndims = count;
  }
  override get has_rsample(): boolean {
    return this.base_dist.has_rsample;
  }
  override get support(): Constraint {
    return widened(this.base_dist.support, this.event_shape.length);
  }
  override get mean(): Tensor {
    return this.base_dist.mean;
  }
  override get mode(): Tensor {
    return this.base_dist.mode;
  }
  override get variance(): Tensor {
    return this.base_dist.variance;
  }
  override expand(batch_shape: Shape): this {
    const base_dist = this.base_dist.expand([
      ...batch_shape,
      ...this.event_shape.slice(0, this.reinterpreted_batch_ndims),
    ]);
    return Object.assign(this.expanded(batch_shape, []), { base_dist });
  }
  override sample(sample_shape: Shape = []): Tensor {
    return this.base_dist.sample(sample_shape);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.base_dist.rsample(sample_shape);
  }
  override log_prob(value: TensorLike): Tensor {
    return sumRightmost(this.base_dist.log_prob(value), this.reinterpreted_batch_ndims);
  }
  override entropy(): Tensor {
    return sumRightmost(this.base_dist.entropy(), this.reinterpreted_batch_ndims);
  }
}

type Transforms = Transform | readonly Transform[];
type Transformed = { base_distribution: Distribution; transforms: Transforms };

export class TransformedDistribution extends Distribution {
  readonly base_dist: Distribution;
  readonly transforms: readonly Transform[];

  constructor(...args: Given<[base_distribution: Distribution, transforms: Transforms], Transformed>) {
    const callee = new.target.name;
    const given = bindArguments<Transformed>(callee, ["base_distribution", "transforms"], args);
    let base = given.base_distribution;
    checkDistribution(callee, base);
    const parts = [given.transforms].flat() as Transform[];
    check(
      parts.every((part) => part instanceof Transform),
      `${callee} takes a transform, or a list of them`,
      "ValueError",
    );
    const [whole, rank] = [new ComposeTransform(parts), base.event_shape.length];
    const shape = whole.forward_shape([...base.batch_shape, ...base.event_shape]);
    check(
      base.batch_shape.length + rank >= whole.domain.event_dim,
      `${callee}: the transforms need samples of at least ${whole.domain.event_dim} dimensions`,
      "ValueError",
    );
    const batch = leading(whole.inverse_shape(shape), rank);
    if (batch.join() !== base.batch_shape.join()) base = base.expand(batch);
    if (whole.domain.event_dim > rank) base = new Independent(base, whole.domain.event_dim - rank);
    const eventRank = base.event_shape.length + growthOf(whole);
    super(leading(shape, eventRank), trailing(shape, eventRank), given.validate_args);
    this.base_dist = base;
    this.transforms = parts;
  }
  private get whole(): Transform {
    return new ComposeTransform(this.transforms);
  }
  /** A chance of the base distribution's as one of this one's, and back: a falling transform mirrors it. */
  private oriented(chance: Tensor): Tensor {
    const { sign } = this.whole;
    return sign === 1 ? chance : chance.sub(0.5).mul(sign).add(0.5);
  }
  override get has_rsample(): boolean {
    return this.base_dist.has_rsample;
  }
  override get support(): Constraint {
    return widened(this.transforms.at(-1)?.codomain ?? this.base_dist.support, this.event_shape.length);
  }
  override expand(batch_shape: Shape): this {
    const shape = this.whole.inverse_shape([...batch_shape, ...this.event_shape]);
    const base_dist = this.base_dist.expand(leading(shape, this.base_dist.event_shape.length));
    return Object.assign(this.expanded(batch_shape, []), { base_dist });
  }
  override sample(sample_shape: Shape = []): Tensor {
    return no_grad(() => this.whole(this.base_dist.sample(sample_shape)));
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.whole(this.base_dist.rsample(sample_shape));
  }
  override log_prob(value: TensorLike): Tensor {
    let [y, rank] = [this._validate_sample(value), this.event_shape.length];
    const terms = this.transforms.toReversed().map((transform) => {
      const x = transform.inv(y);
      rank -= growthOf(transform);
      const term = sumRightmost(transform.log_abs_det_jacobian(x, y), rank - transform.domain.event_dim);
      y = x;
      return term;
    });
    return terms.reduce((sum, term) => sum.sub(term), this.base_dist.log_prob(y));
  }
  override cdf(value: TensorLike): Tensor {
    return this.oriented(this.base_dist.cdf(this.whole.inv(this._validate_sample(value))));
  }
  override icdf(value: Tensor): Tensor {
    return this.whole(this.base_dist.icdf(this.oriented(value)));
  }
}

/** Shares that are broken off a stick by normal numbers. */
export class LogisticNormal extends TransformedDistribution {
  constructor(...args: ConstructorParameters<typeof Normal>) {
    const normal = new Normal(...args);
    const { validate_args = null } = bindArguments<{ loc: never; scale: never }>(
      "LogisticNormal",
      ["loc", "scale"],
      args,
    );
    super(normal.batch_shape.length > 0 ? normal : normal.expand([1]), new StickBreakingTransform(), validate_args);
  }
  get loc(): Tensor {
    return ((this.base_dist as Independent).base_dist as Normal).loc;
  }
  get scale(): Tensor {
    return ((this.base_dist as Independent).base_dist as Normal).scale;
  }
}

type Mixture = { mixture_distribution: Categorical; component_distribution: Distribution };

/** The last dimension of the components' batch is the one that is chosen from. */
export class MixtureSameFamily extends Distribution {
  readonly mixture_distribution: Categorical;
  readonly component_distribution: Distribution;

  constructor(...args: Given<[mixture_distribution: Categorical, component_distribution: Distribution], Mixture>) {
    const callee = "MixtureSameFamily";
    const given = bindArguments<Mixture>(callee, ["mixture_distribution", "component_distribution"], args);
    const { mixture_distribution: mixture, component_distribution: components } = given;
    check(mixture instanceof Categorical, `${callee}: mixture_distribution must be a Categorical`, "ValueError");
    checkDistribution(callee, components);
    const [weights, count] = [mixture.param_shape.at(-1), components.batch_shape.at(-1)];
    check(weights === count, `${callee}: there are ${weights} weights for ${count} components`, "ValueError");
    const batch = broadcast_shapes(mixture.batch_shape, components.batch_shape.slice(0, -1));
    super(batch, components.event_shape, given.validate_args);
    this.mixture_distribution = mixture;
    this.component_distribution = components;
  }
  /** The components' dimension in a sample of theirs. */
  private get dim(): number {
    return -1 - this.event_shape.length;
  }
  private averaged(values: Tensor): Tensor {
    const { probs } = this.mixture_distribution;
    return values.mul(probs.reshape([...probs.shape, ...this.event_shape.map(() => 1)])).sum(this.dim);
  }
  override get support(): Constraint {
    const { support } = this.component_distribution;
    const isInAll = (value: Tensor): Tensor => independent(support, 1).check(value.unsqueeze(this.dim));
    return new Constraint("mixture", isInAll, support.event_dim, support.is_discrete, { base_constraint: support });
  }
  override get mean(): Tensor {
    return this.averaged(this.component_distribution.mean);
  }
  override get variance(): Tensor {
    const { mean, variance } = this.component_distribution;
    return this.averaged(variance.add(mean.sub(this.mean.unsqueeze(this.dim)).square()));
  }
  override expand(batch_shape: Shape): this {
    const { mixture_distribution: mixture, component_distribution: components } = this;
    return Object.assign(this.expanded(batch_shape, []), {
      mixture_distribution: mixture.expand(batch_shape),
      component_distribution: components.expand([...batch_shape, ...components.batch_shape.slice(-1)]),
    });
  }
  override sample(sample_shape: Shape = []): Tensor {
    const { mixture_distribution: mixture, component_distribution: components, batch_shape: batch } = this;
    const isWhole = components.batch_shape.slice(0, -1).join() === batch.join();
    const all = (isWhole ? components : this.expand(batch).component_distribution).sample(sample_shape);
    const chosen = mixture.expand(batch).sample(sample_shape);
    const index = chosen.reshape([...chosen.shape, 1, ...this.event_shape.map(() => 1)]);
    return torch.take_along_dim(all, index, this.dim).squeeze(this.dim);
  }
  override log_prob(value: TensorLike): Tensor {
    const logs = this.component_distribution.log_prob(this._validate_sample(value).unsqueeze(this.dim));
    return logs.add(this.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1);
  }
  override cdf(value: TensorLike): Tensor {
    return this.averaged(this.component_distribution.cdf(this._validate_sample(value).unsqueeze(this.dim)));
  }
}
