/** Distributions of vectors and matrices that have a covariance. */
import { check } from "../../core/errors.ts";
import { broadcast_shapes } from "../api/shapes.ts";
import * as torch from "../tensor/generated/torch.ts";
import { Tensor } from "../tensor/index.ts";
import * as constraints from "./constraints.ts";
import { type Constraint, lower_cholesky, positive, positive_definite, real_vector } from "./constraints.ts";
import { bindArguments, Distribution, type Given } from "./distribution.ts";
import { Beta } from "./positive.ts";
import { asTensors, countUp, diagonalOf, halfLogDet, identityLike, LOG_TWO_PI, oneMinus } from "./support.ts";
import { type Shape, standardNormal, type TensorLike } from "./support.ts";

const { cholesky, solve_triangular } = torch.linalg;

export const solveLower = (factor: Tensor, right: Tensor): Tensor => solve_triangular(factor, right, { upper: false });
const times = (matrix: Tensor, vector: Tensor): Tensor => matrix.matmul(vector.unsqueeze(-1)).squeeze(-1);

function checkRank(callee: string, name: string, value: unknown, least: number): asserts value is Tensor {
  const fits = value instanceof Tensor && value.ndim >= least;
  check(fits, `${callee}: ${name} must be a tensor of at least ${least} dimensions`, "ValueError");
}

/** `|factor⁻¹ · vector|²`. One factor for many vectors is one solve. */
export function mahalanobis(factor: Tensor, vectors: Tensor): Tensor {
  if (factor.ndim > 2) return solveLower(factor, vectors.unsqueeze(-1)).square().sum([-2, -1]);
  const solved = solveLower(factor, vectors.reshape(-1, vectors.size(-1)).t());
  return solved.square().sum(0).reshape(vectors.shape.slice(0, -1));
}

interface Spread {
  covariance_matrix: Tensor | null;
  precision_matrix: Tensor | null;
  scale_tril: Tensor | null;
}
type SpreadList = [covariance_matrix: Tensor | null, precision_matrix: Tensor | null, scale_tril: Tensor | null];
const SPREADS = {
  covariance_matrix: positive_definite,
  precision_matrix: positive_definite,
  scale_tril: lower_cholesky,
};
const SPREAD_NAMES = Object.keys(SPREADS) as (keyof Spread)[];

function spreadOf(callee: string, given: Partial<Spread>): [name: keyof Spread, matrix: Tensor] {
  const [name, ...others] = SPREAD_NAMES.filter((each) => given[each]);
  check(name && others.length === 0, `${callee}: give exactly one of ${SPREAD_NAMES.join(", ")}`, "ValueError");
  const matrix = given[name];
  checkRank(callee, name, matrix, 2);
  return [name, matrix];
}

abstract class Factored extends Distribution {
  /** @internal The Cholesky factor of the covariance, which is not broadcast to the batch. */
  abstract readonly factor: Tensor;

  protected factorOf(name: keyof Spread, matrix: Tensor): Tensor {
    this._validate(name, matrix, SPREADS[name]);
    if (name !== "precision_matrix") return name === "scale_tril" ? matrix : cholesky(matrix);
    // With its rows and columns reversed, the precision's factor is the inverse of the covariance's.
    return solveLower(cholesky(matrix.flip([-2, -1])).flip([-2, -1]).mT, identityLike(matrix, matrix.size(-1)));
  }
  private inBatch(matrix: Tensor): Tensor {
    return matrix.expand([...this.batch_shape, ...matrix.shape.slice(-2)]);
  }
  get scale_tril(): Tensor {
    return this.inBatch(this.factor);
  }
  get covariance_matrix(): Tensor {
    return this.inBatch(this.factor.matmul(this.factor.mT));
  }
  get precision_matrix(): Tensor {
    return this.inBatch(torch.cholesky_inverse(this.factor));
  }
}

abstract class Gaussian extends Factored {
  abstract readonly loc: Tensor;
  protected abstract get logDet(): Tensor;
  protected abstract distance(gap: Tensor): Tensor;

  override get support(): Constraint {
    return real_vector;
  }
  override get mean(): Tensor {
    return this.loc;
  }
  override get mode(): Tensor {
    return this.loc;
  }
  override expand(batch_shape: Shape): this {
    return this.expanded(batch_shape, ["loc"]);
  }
  override log_prob(value: TensorLike): Tensor {
    const distance = this.distance(this._validate_sample(value).sub(this.loc));
    return distance
      .add(this.logDet)
      .add(this.event_shape[0] * LOG_TWO_PI)
      .mul(-0.5);
  }
  override entropy(): Tensor {
    return this.logDet
      .add(this.event_shape[0] * (1 + LOG_TWO_PI))
      .mul(0.5)
      .expand(this.batch_shape);
  }
}

type Centred = Spread & { loc: Tensor };

export class MultivariateNormal extends Gaussian {
  readonly loc: Tensor;
  /** @internal */
  readonly factor: Tensor;

  constructor(...args: Given<[loc: Tensor, ...SpreadList], Centred>) {
    const callee = "MultivariateNormal";
    const { loc, validate_args, ...given } = bindArguments<Centred>(callee, ["loc", ...SPREAD_NAMES], args);
    checkRank(callee, "loc", loc, 1);
    const [name, matrix] = spreadOf(callee, given);
    super(broadcast_shapes(loc.shape.slice(0, -1), matrix.shape.slice(0, -2)), matrix.shape.slice(-1), validate_args);
    this.loc = this._validate("loc", loc, real_vector).expand(this._extended_shape());
    this.factor = this.factorOf(name, matrix);
  }
  protected get logDet(): Tensor {
    return halfLogDet(this.factor).mul(2);
  }
  protected distance(gap: Tensor): Tensor {
    return mahalanobis(this.factor, gap);
  }
  override get arg_constraints(): Readonly<Record<string, Constraint>> {
    return { loc: real_vector, ...SPREADS };
  }
  override get variance(): Tensor {
    return this.factor.square().sum(-1).expand(this._extended_shape());
  }
  override rsample(sample_shape: Shape = []): Tensor {
    return this.loc.add(times(this.factor, standardNormal(this._extended_shape(sample_shape), this.loc)));
  }
}

type LowRank = Record<"loc" | "cov_factor" | "cov_diag", Tensor>;

/** Its covariance is `cov_factor · cov_factorᵀ + diag(cov_diag)`, which densities never form. */
export class LowRankMultivariateNormal extends Gaussian {
  readonly loc: Tensor;
  readonly cov_factor: Tensor;
  readonly cov_diag: Tensor;

  constructor(...args: Given<[loc: Tensor, cov_factor: Tensor, cov_diag: Tensor], LowRank>) {
    const callee = "LowRankMultivariateNormal";
    const { loc, cov_factor, cov_diag, validate_args } = bindArguments<LowRank>(
      callee,
      ["loc", "cov_factor", "cov_diag"],
      args,
    );
    checkRank(callee, "loc", loc, 1);
    checkRank(callee, "cov_factor", cov_factor, 2);
    checkRank(callee, "cov_diag", cov_diag, 1);
    const shape = broadcast_shapes(loc.shape, cov_factor.shape.slice(0, -1), cov_diag.shape);
    super(shape.slice(0, -1), shape.slice(-1), validate_args);
    this.loc = this._validate("loc", loc, real_vector).expand(shape);
    this.cov_factor = cov_factor.expand([...shape, -1]);
    this.cov_diag = this._validate("cov_diag", cov_diag, positive).expand(shape);
  }
  /** The Cholesky factor of `I + Wᵀ D⁻¹ W`, for Woodbury's identity. */
  private get capacitance(): Tensor {
    const { cov_factor: wide, cov_diag } = this;
    return cholesky(
      wide
        .div(cov_diag.unsqueeze(-1))
        .mT.matmul(wide)
        .add(identityLike(wide, wide.size(-1))),
    );
  }
  protected get logDet(): Tensor {
    return halfLogDet(this.capacitance).mul(2).add(this.cov_diag.log().sum(-1));
  }
  protected distance(gap: Tensor): Tensor {
    const scaled = gap.div(this.cov_diag);
    return scaled
      .mul(gap)
      .sum(-1)
      .sub(mahalanobis(this.capacitance, times(this.cov_factor.mT, scaled)));
  }
  /** @internal */
  get factor(): Tensor {
    return cholesky(this.cov_factor.matmul(this.cov_factor.mT).add(this.cov_diag.diag_embed()));
  }
  override get arg_constraints(): Readonly<Record<string, Constraint>> {
    const { independent, real } = constraints;
    return { loc: real_vector, cov_factor: independent(real, 2), cov_diag: independent(positive, 1) };
  }
  override get variance(): Tensor {
    return this.cov_factor.square().sum(-1).add(this.cov_diag);
  }
  override expand(batch_shape: Shape): this {
    return this.expanded(batch_shape, ["loc", "cov_factor", "cov_diag"]);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    const shape = this._extended_shape(sample_shape);
    const shared = times(this.cov_factor, standardNormal(shape.with(-1, this.cov_factor.size(-1)), this.loc));
    return this.loc.add(shared).add(this.cov_diag.sqrt().mul(standardNormal(shape, this.loc)));
  }
}

type Freedom = Spread & { df: TensorLike };

/** A distribution of covariance matrices. */
export class Wishart extends Factored {
  readonly df: Tensor;
  /** @internal */
  readonly factor: Tensor;

  constructor(...args: Given<[df: TensorLike, ...SpreadList], Freedom>) {
    const { df: given, validate_args, ...spread } = bindArguments<Freedom>("Wishart", ["df", ...SPREAD_NAMES], args);
    const [name, matrix] = spreadOf("Wishart", spread);
    const [, df] = asTensors([matrix, given as TensorLike]);
    super(broadcast_shapes(df.shape, matrix.shape.slice(0, -2)), matrix.shape.slice(-2), validate_args);
    this.df = this._validate("df", df, this.arg_constraints.df).expand(this.batch_shape);
    this.factor = this.factorOf(name, matrix);
  }
  private get size(): number {
    return this.event_shape[0];
  }
  private get dfMatrix(): Tensor {
    return this.df.unsqueeze(-1).unsqueeze(-1);
  }
  /** Half the degrees of freedom of each diagonal element in Bartlett's decomposition. */
  private get halves(): Tensor {
    return this.df.unsqueeze(-1).sub(countUp(this.df, this.size)).div(2);
  }
  private get logGamma(): Tensor {
    return this.halves
      .lgamma()
      .sum(-1)
      .add((this.size * (this.size - 1) * Math.log(Math.PI)) / 4);
  }
  private get logScale(): Tensor {
    return halfLogDet(this.factor).add((this.size * Math.LN2) / 2);
  }
  override get arg_constraints(): Readonly<Record<string, Constraint>> {
    return { ...SPREADS, df: constraints.greater_than(this.size - 1) };
  }
  override get support(): Constraint {
    return positive_definite;
  }
  override get mean(): Tensor {
    return this.dfMatrix.mul(this.covariance_matrix);
  }
  override get mode(): Tensor {
    const excess = this.dfMatrix.sub(this.size + 1);
    return torch.where(excess.gt(0), excess, NaN).mul(this.covariance_matrix);
  }
  override get variance(): Tensor {
    const matrix = this.covariance_matrix;
    return this.dfMatrix.mul(
      matrix.square().add(diagonalOf(matrix).unsqueeze(-1).mul(diagonalOf(matrix).unsqueeze(-2))),
    );
  }
  override expand(batch_shape: Shape): this {
    return this.expanded(batch_shape, ["df"]);
  }
  override rsample(sample_shape: Shape = []): Tensor {
    const shape = this._extended_shape(sample_shape);
    const diagonal = torch
      ._standard_gamma(this.halves.expand(shape.slice(0, -1)))
      .mul(2)
      .sqrt();
    const root = this.factor.matmul(standardNormal(shape, this.df).tril(-1).add(diagonal.diag_embed()));
    return root.matmul(root.mT);
  }
  override log_prob(given: TensorLike): Tensor {
    const value = this._validate_sample(given);
    const power = this.df.sub(this.size + 1).mul(torch.linalg.slogdet(value).logabsdet);
    const trace = diagonalOf(torch.cholesky_solve(value, this.factor)).sum(-1);
    return power.sub(trace).div(2).sub(this.df.mul(this.logScale)).sub(this.logGamma);
  }
  override entropy(): Tensor {
    const { df, size } = this;
    const slope = df.sub(size + 1).mul(this.halves.digamma().sum(-1));
    return this.logScale
      .mul(size + 1)
      .add(this.logGamma)
      .add(df.mul(size).sub(slope).div(2));
  }
}

type Correlation = { dim: number; concentration: TensorLike };

/** A distribution of the Cholesky factors of correlation matrices. */
export class LKJCholesky extends Distribution {
  readonly dim: number;
  readonly concentration: Tensor;

  constructor(...args: Given<[dim: number, concentration: TensorLike], Correlation>) {
    const given = bindArguments<Correlation>("LKJCholesky", ["dim", "concentration"], args);
    const { dim = 0, validate_args } = given;
    check(Number.isInteger(dim) && dim >= 2, `LKJCholesky: dim must be at least 2, but is ${dim}`, "ValueError");
    const [concentration] = asTensors([given.concentration ?? 1]);
    super(concentration.shape, [dim, dim], validate_args);
    this.dim = dim;
    this.concentration = this._validate("concentration", concentration, positive);
  }
  /** For each row but the first: how many elements it has left of the diagonal, and the shape of its Beta's tail. */
  private get rows(): [counts: Tensor, tails: Tensor] {
    const counts = countUp(this.concentration, this.dim - 1).add(1);
    return [counts, this.concentration.unsqueeze(-1).add(torch.rsub(counts, this.dim - 1).div(2))];
  }
  override get arg_constraints(): Readonly<Record<string, Constraint>> {
    return { concentration: positive };
  }
  override get support(): Constraint {
    return constraints.corr_cholesky;
  }
  override expand(batch_shape: Shape): this {
    return this.expanded(batch_shape, ["concentration"]);
  }
  /** The onion method: left of the diagonal a row has a uniform direction, and its squared length is a Beta sample. */
  override sample(sample_shape: Shape = []): Tensor {
    const [counts, tails] = this.rows;
    const squares = new Beta(counts.div(2), tails, false).sample(sample_shape);
    const all = torch.constant_pad_nd(squares, [1, 0]);
    const directions = standardNormal(this._extended_shape(sample_shape), all).tril(-1);
    const lengths = directions.norm(2, -1).clamp({ min: 1e-30 });
    return directions.mul(all.sqrt().div(lengths).unsqueeze(-1)).add(oneMinus(all).sqrt().diag_embed());
  }
  override log_prob(value: TensorLike): Tensor {
    const [counts, tails] = this.rows;
    const logs = diagonalOf(this._validate_sample(value))
      .narrow(-1, 1, this.dim - 1)
      .log();
    const half = counts.div(2);
    const normalizer = half.mul(Math.log(Math.PI)).add(tails.lgamma()).sub(tails.add(half).lgamma());
    return tails.sub(1).mul(2).mul(logs).sub(normalizer).sum(-1);
  }
}
