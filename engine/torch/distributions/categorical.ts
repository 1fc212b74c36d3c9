/** Distributions over categories, and over their shares. */
import { check } from "../../core/errors.ts";
import { finfo } from "../api/dtypes.ts";
import * as torch from "../tensor/generated/torch.ts";
import { describeValue, Tensor } from "../tensor/index.ts";
import * as constraints from "./constraints.ts";
import { type Constraint, positive, real_vector, simplex } from "./constraints.ts";
import { enumerated } from "./counts.ts";
import { bindArguments, Distribution, type Given, type Validation } from "./distribution.ts";
import { asTensors, countUp, identityLike, insideUnit, openUniform, probs_to_logits } from "./support.ts";
import type { Shape, TensorLike } from "./support.ts";

interface Weights {
  probs: Tensor | null;
  logits: Tensor | null;
}
type WeightList = [probs: Tensor | null, logits: Tensor | null];
const WEIGHTS = ["probs", "logits"] as const;

function checkVector(callee: string, name: string, value: unknown): asserts value is Tensor {
  check(
    value instanceof Tensor && value.ndim > 0,
    () => `${callee}: ${name} must be a tensor of at least one dimension, but is ${describeValue(value)}`,
    "ValueError",
  );
}

/** Holds `probs` or `logits`, normalized along their last dimension. */
abstract class Weighted extends Distribution {
  protected readonly weights: Tensor;
  private readonly areLogs: boolean;

  constructor({ probs, logits, validate_args }: Partial<Weights> & Validation, isVector: boolean) {
    const [callee, given] = [new.target.name, probs ?? logits];
    check(!probs !== !logits, `${callee}: give either probs or logits, but not both`, "ValueError");
    checkVector(callee, probs ? "probs" : "logits", given);
    super(given.shape.slice(0, -1), isVector ? given.shape.slice(-1) : [], validate_args);
    this.areLogs = !probs;
    this.weights = probs
      ? this._validate("probs", given.div(given.sum(-1, true)), constraints.independent(constraints.nonnegative, 1))
      : this._validate("logits", given.log_softmax(-1), real_vector);
  }

  get probs(): Tensor {
    return this.areLogs ? this.weights.exp() : this.weights;
  }
  get logits(): Tensor {
    return this.areLogs ? this.weights : probs_to_logits(this.weights);
  }
  get param_shape(): number[] {
    return [...this.weights.shape];
  }
  override get arg_constraints(): Readonly<Record<string, Constraint>> {
    return { probs: simplex, logits: real_vector };
  }
  override expand(batch_shape: Shape): this {
    return this.expanded(batch_shape, ["weights"]);
  }

  protected get count(): number {
    return this.weights.size(-1);
  }

  protected drawIndices(sample_shape: Shape): Tensor {
    const shape = this._extended_shape(sample_shape).slice(0, sample_shape.length + this.batch_shape.length);
    const draws = sample_shape.reduce((count, size) => count * size, 1);
    if (shape.includes(0)) return this.weights.new_zeros(shape, { dtype: "int64" });
    return torch.multinomial(this.probs.detach().reshape(-1, this.count), draws, true).t().reshape(shape);
  }

  protected oneHot(indices: Tensor): Tensor {
    const all = torch.arange(this.count, { device: indices.device });
    return indices.unsqueeze(-1).eq(all).to(this.weights.dtype);
  }

  protected logitsAt(indices: Tensor): Tensor {
    const [index, logits] = torch.broadcast_tensors([indices.long().unsqueeze(-1), this.logits]);
    return logits.gather(-1, index.narrow(-1, 0, 1)).squeeze(-1);
  }

  protected entropyOfOne(): Tensor {
    return this.logits
      .clamp({ min: finfo(this.weights.dtype).min })
      .mul(this.probs)
      .sum(-1)
      .neg();
  }
}

export class Categorical extends Weighted {
  constructor(...args: Given<WeightList, Weights>) {
    super(bindArguments<Weights>(new.target.name, WEIGHTS, args), false);
  }
  override get support(): Constraint {
    return constraints.integer_interval(0, this.count - 1);
  }
  override get mean(): Tensor {
    return this.weights.new_full(this.batch_shape, NaN);
  }
  override get mode(): Tensor {
    return this.weights.argmax(-1);
  }
  override get variance(): Tensor {
    return this.mean;
  }
  override sample(sample_shape: Shape = []): Tensor {
    return this.drawIndices(sample_shape);
  }
  override log_prob(value: TensorLike): Tensor {
    return this.logitsAt(this._validate_sample(value).to(this.weights.device));
  }
  override entropy(): Tensor {
    return this.entropyOfOne();
  }
  override enumerate_support(expand = true): Tensor {
    return enumerated(torch.arange(this.count, { device: this.weights.device }), this.batch_shape, expand);
  }
}

export class OneHotCategorical extends Weighted {
  constructor(...args: Given<WeightList, Weights>) {
    super(bindArguments<Weights>(new.target.name, WEIGHTS, args), true);
  }
  override get support(): Constraint {
    return constraints.one_hot;
  }
  override get mean(): Tensor {
    return this.probs;
  }
  override get mode(): Tensor {
    return this.oneHot(this.weights.argmax(-1));
  }
  override get variance(): Tensor {
    return this.probs.sub(this.probs.square());
  }
  override sample(sample_shape: Shape = []): Tensor {
    return this.oneHot(this.drawIndices(sample_shape));
  }
  override log_prob(value: TensorLike): Tensor {
    return this.logitsAt(this._validate_sample(value).argmax(-1));
  }
  override entropy(): Tensor {
    return this.entropyOfOne();
  }
  override enumerate_support(expand = true): Tensor {
    return enumerated(identityLike(this.weights, this.count), this.batch_shape, expand);
  }
}

/** Its samples are one-hot, and have the gradient of `probs`. */
export class OneHotCategoricalStraightThrough extends OneHotCategorical {
  override rsample(sample_shape: Shape = []): Tensor {
    const { probs } = this;
    return this.sample(sample_shape).add(probs.sub(probs.detach()));
  }
}

type Trials = Weights & { total_count: number };

export class Multinomial extends Weighted {
  readonly total_count: number;

  constructor(...args: Given<[total_count: number, ...WeightList], Trials>) {
    const { total_count = 1, ...given } = bindArguments<Trials>("Multinomial", ["total_count", ...WEIGHTS], args);
    check(Number.isInteger(total_count), "Multinomial: total_count must be a whole number", "NotImplementedError");
    super(given, true);
    this.total_count = total_count;
  }
  override get support(): Constraint {
    return constraints.multinomial(this.total_count);
  }
  override get mean(): Tensor {
    return this.probs.mul(this.total_count);
  }
  override get variance(): Tensor {
    return this.probs.sub(this.probs.square()).mul(this.total_count);
  }
  override sample(sample_shape: Shape = []): Tensor {
    const counts = this.weights.new_zeros(this._extended_shape(sample_shape));
    const indices = this.drawIndices([this.total_count, ...sample_shape]).movedim(0, -1);
    return counts.scatter_add(-1, indices, counts.new_ones(indices.shape));
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given).to(this.weights.dtype);
    const logits = torch.where(value.eq(0).logical_and(this.logits.isneginf()), 0, this.logits);
    return value
      .sum(-1)
      .add(1)
      .lgamma()
      .add(logits.mul(value).sub(value.add(1).lgamma()).sum(-1));
  }
  override entropy(): Tensor {
    const { total_count: trials, probs } = this;
    // Each category's count is binomial.
    const hits = countUp(probs, trials + 1).reshape([-1, ...probs.shape.map(() => 1)]);
    const [misses, logFactorial] = [torch.rsub(hits, trials), probs.new_full([], trials + 1).lgamma()];
    const ways = logFactorial.sub(hits.add(1).lgamma()).sub(misses.add(1).lgamma());
    const chances = ways.add(hits.xlogy(probs)).add(torch.special.xlog1py(misses, probs.neg())).exp();
    return this.entropyOfOne()
      .mul(trials)
      .sub(logFactorial)
      .add(chances.mul(hits.add(1).lgamma()).sum([0, -1]));
  }
}

type Tempered = Weights & { temperature: TensorLike };

/** The log of a `RelaxedOneHotCategorical` sample. */
export class ExpRelaxedCategorical extends Weighted {
  readonly temperature: Tensor;

  constructor(...args: Given<[temperature: TensorLike, ...WeightList], Tempered>) {
    const { temperature, ...given } = bindArguments<Tempered>(new.target.name, ["temperature", ...WEIGHTS], args);
    super(given, true);
    this.temperature = asTensors([this.weights, temperature as TensorLike])[1];
  }
  override get support(): Constraint {
    return real_vector;
  }
  override rsample(sample_shape: Shape = []): Tensor {
    const gumbels = openUniform(this._extended_shape(sample_shape), this.weights).log().neg().log().neg();
    return this.logits.add(gumbels).div(this.temperature).log_softmax(-1);
  }
  override log_prob(value: TensorLike): Tensor {
    return this.logDensity(this._validate_sample(value));
  }
  protected logDensity(logs: Tensor): Tensor {
    const { temperature, count } = this;
    const scale = torch
      .full_like(temperature, count)
      .lgamma()
      .add(temperature.log().mul(count - 1));
    return this.logits.sub(logs.mul(temperature)).log_softmax(-1).sum(-1).add(scale);
  }
}

/** The Gumbel-softmax distribution: a differentiable stand-in for one-hot samples. */
export class RelaxedOneHotCategorical extends ExpRelaxedCategorical {
  override get support(): Constraint {
    return simplex;
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return super.rsample(sample_shape).exp();
  }
  override log_prob(value: TensorLike): Tensor {
    const logs = this._validate_sample(value).log();
    return this.logDensity(logs).sub(logs.sum(-1));
  }
}

export class Dirichlet extends Distribution {
  readonly concentration: Tensor;

  constructor(...args: Given<[concentration: Tensor], { concentration: Tensor }>) {
    const { concentration, validate_args } = bindArguments<{ concentration: Tensor }>(
      "Dirichlet",
      ["concentration"],
      args,
    );
    checkVector("Dirichlet", "concentration", concentration);
    super(concentration.shape.slice(0, -1), concentration.shape.slice(-1), validate_args);
    this.concentration = this._validate("concentration", concentration, this.arg_constraints.concentration);
  }
  /** @internal */
  get logNormalizer(): Tensor {
    return this.concentration.lgamma().sum(-1).sub(this.concentration.sum(-1).lgamma());
  }
  /** @internal The expected log of each share. */
  get meanLog(): Tensor {
    return this.concentration.digamma().sub(this.concentration.sum(-1, true).digamma());
  }
  override get arg_constraints(): Readonly<Record<string, Constraint>> {
    return { concentration: constraints.independent(positive, 1) };
  }
  override get support(): Constraint {
    return simplex;
  }
  override get mean(): Tensor {
    return this.concentration.div(this.concentration.sum(-1, true));
  }
  override get mode(): Tensor {
    const excess = this.concentration.sub(1).clamp({ min: 0 });
    const corner = countUp(excess, excess.size(-1)).eq(0).to(excess.dtype);
    return torch.where(this.concentration.lt(1).all(-1, true), corner, excess.div(excess.sum(-1, true)));
  }
  override get variance(): Tensor {
    const { mean } = this;
    return mean.sub(mean.square()).div(this.concentration.sum(-1, true).add(1));
  }
  override expand(batch_shape: Shape): this {
    return this.expanded(batch_shape, ["concentration"]);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    const parts = torch._standard_gamma(this.concentration.expand(this._extended_shape(sample_shape)));
    return insideUnit(parts.log().softmax(-1));
  }
  override log_prob(value: TensorLike): Tensor {
    return this.concentration.sub(1).xlogy(this._validate_sample(value)).sum(-1).sub(this.logNormalizer);
  }
  override entropy(): Tensor {
    return this.logNormalizer.sub(this.concentration.sub(1).mul(this.meanLog).sum(-1));
  }
}
