/** `torch.distributions.transforms`. */
import { check } from "../../core/errors.ts";
import { keywords } from "../../core/signature.ts";
import { broadcast_shapes } from "../api/shapes.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import { Tensor } from "../tensor/index.ts";
import * as constraints from "./constraints.ts";
import type { Distribution } from "./distribution.ts";
import { asTensors, countUp, diagonalOf, insideUnit, oneMinus, sumRightmost } from "./support.ts";
import type { Shape, TensorLike } from "./support.ts";
import { type CacheSize, Transform, widened } from "./transform.ts";

export { CatTransform, ComposeTransform, identity_transform, IndependentTransform } from "./transform.ts";
export { ReshapeTransform, StackTransform, Transform } from "./transform.ts";

abstract class Rising extends Transform {
  override bijective = true;
  override get sign(): number {
    return 1;
  }
}

export class ExpTransform extends Rising {
  override codomain = constraints.positive;
  _call(x: Tensor): Tensor {
    return x.exp();
  }
  _inverse(y: Tensor): Tensor {
    return y.log();
  }
  override log_abs_det_jacobian(x: Tensor): Tensor {
    return x;
  }
}

export class SigmoidTransform extends Rising {
  override codomain = constraints.unit_interval;
  _call(x: Tensor): Tensor {
    return insideUnit(x.sigmoid());
  }
  _inverse(y: Tensor): Tensor {
    return insideUnit(y).logit();
  }
  override log_abs_det_jacobian(x: Tensor): Tensor {
    return F.logsigmoid(x).add(F.logsigmoid(x.neg()));
  }
}

export class SoftplusTransform extends Rising {
  override codomain = constraints.positive;
  _call(x: Tensor): Tensor {
    return F.softplus(x);
  }
  _inverse(y: Tensor): Tensor {
    return y.neg().expm1().neg().log().add(y);
  }
  override log_abs_det_jacobian(x: Tensor): Tensor {
    return F.logsigmoid(x);
  }
}

/** The log of the slope of tanh, which stays finite where tanh rounds to 1. */
const logTanhSlope = (x: Tensor): Tensor => F.logsigmoid(x.mul(2)).sub(x).add(Math.LN2).mul(2);

export class TanhTransform extends Rising {
  override codomain = constraints.interval(-1, 1);
  _call(x: Tensor): Tensor {
    return x.tanh();
  }
  _inverse(y: Tensor): Tensor {
    return y.atanh();
  }
  override log_abs_det_jacobian(x: Tensor): Tensor {
    return logTanhSlope(x);
  }
}

export class CumulativeDistributionTransform extends Rising {
  override codomain = constraints.unit_interval;

  constructor(
    readonly distribution: Distribution,
    cache_size?: CacheSize,
  ) {
    super(cache_size);
    this.domain = distribution.support;
  }
  _call(x: Tensor): Tensor {
    return this.distribution.cdf(x);
  }
  _inverse(y: Tensor): Tensor {
    return this.distribution.icdf(y);
  }
  override log_abs_det_jacobian(x: Tensor): Tensor {
    return this.distribution.log_prob(x);
  }
}

export class AbsTransform extends Transform {
  override codomain = constraints.positive;
  _call(x: Tensor): Tensor {
    return x.abs();
  }
  _inverse(y: Tensor): Tensor {
    return y;
  }
}

const withShapesOf = (shape: Shape, ...values: TensorLike[]): number[] =>
  broadcast_shapes([...shape], ...values.map((value) => (value instanceof Tensor ? value.shape : [])));
const signOf = (value: TensorLike): TensorLike => (value instanceof Tensor ? value.sign() : Math.sign(value));

export class PowerTransform extends Transform {
  override domain = constraints.positive;
  override codomain = constraints.positive;
  override bijective = true;
  readonly exponent: Tensor;

  constructor(exponent: TensorLike, cache_size?: CacheSize) {
    super(cache_size);
    [this.exponent] = asTensors([exponent]);
  }
  _call(x: Tensor): Tensor {
    return x.pow(this.exponent);
  }
  _inverse(y: Tensor): Tensor {
    return y.pow(this.exponent.reciprocal());
  }
  override log_abs_det_jacobian(x: Tensor, y: Tensor): Tensor {
    return y.mul(this.exponent).div(x).abs().log();
  }
  override get sign(): TensorLike {
    return signOf(this.exponent);
  }
  override forward_shape(shape: Shape): number[] {
    return withShapesOf(shape, this.exponent);
  }
  override inverse_shape(shape: Shape): number[] {
    return this.forward_shape(shape);
  }
}

interface Affine {
  loc: TensorLike;
  scale: TensorLike;
  event_dim: number;
  cache_size: number;
}

/** `loc + scale · x`. */
export class AffineTransform extends Transform {
  override bijective = true;
  readonly loc: TensorLike;
  readonly scale: TensorLike;

  constructor(...args: (TensorLike | Partial<Affine>)[]) {
    const given = keywords<Affine>("AffineTransform", ["loc", "scale", "event_dim", "cache_size"], args);
    check(given.loc !== undefined && given.scale !== undefined, "AffineTransform needs loc and scale", "TypeError");
    super(given.cache_size);
    this.loc = given.loc;
    this.scale = given.scale;
    this.domain = this.codomain = widened(constraints.real, given.event_dim ?? 0);
  }
  _call(x: Tensor): Tensor {
    return x.mul(this.scale).add(this.loc);
  }
  _inverse(y: Tensor): Tensor {
    return y.sub(this.loc).div(this.scale);
  }
  override log_abs_det_jacobian(x: Tensor): Tensor {
    const log = asTensors([x, this.scale])[1].abs().log();
    return sumRightmost(log.expand(withShapesOf(x.shape, log)), this.event_dim);
  }
  override get sign(): TensorLike {
    return signOf(this.scale);
  }
  override forward_shape(shape: Shape): number[] {
    return withShapesOf(shape, this.loc, this.scale);
  }
  override inverse_shape(shape: Shape): number[] {
    return this.forward_shape(shape);
  }
}

export class SoftmaxTransform extends Transform {
  override domain = constraints.real_vector;
  override codomain = constraints.simplex;
  _call(x: Tensor): Tensor {
    return x.softmax(-1);
  }
  _inverse(y: Tensor): Tensor {
    return y.log();
  }
}

/** Each element's running total over those before it, along the last dimension, and then the total of all. */
const totalsBefore = (x: Tensor): Tensor => torch.constant_pad_nd(x.cumsum(-1), [1, 0]);
const butLast = (x: Tensor): Tensor => x.narrow(-1, 0, x.size(-1) - 1);

/** From `n` numbers to `n + 1` shares: each breaks off a part of what is left. Zeros give equal shares. */
export class StickBreakingTransform extends Transform {
  override domain = constraints.real_vector;
  override codomain = constraints.simplex;
  override bijective = true;

  private offsets(like: Tensor, count: number): Tensor {
    return torch.rsub(countUp(like, count), count).log();
  }
  _call(x: Tensor): Tensor {
    const logits = x.sub(this.offsets(x, x.size(-1)));
    return torch
      .constant_pad_nd(F.logsigmoid(logits), [0, 1])
      .add(totalsBefore(F.logsigmoid(logits.neg())))
      .exp();
  }
  _inverse(y: Tensor): Tensor {
    const count = y.size(-1) - 1;
    const rest = y.flip(-1).cumsum(-1).flip(-1).narrow(-1, 1, count);
    return butLast(y).log().sub(rest.log()).add(this.offsets(y, count));
  }
  override log_abs_det_jacobian(x: Tensor, y: Tensor): Tensor {
    return F.logsigmoid(this.offsets(x, x.size(-1)).sub(x))
      .add(butLast(y).log())
      .sum(-1);
  }
  override forward_shape(shape: Shape): number[] {
    return shape.with(-1, shape[shape.length - 1] + 1);
  }
  override inverse_shape(shape: Shape): number[] {
    return shape.with(-1, shape[shape.length - 1] - 1);
  }
}

export class LowerCholeskyTransform extends Transform {
  override domain = widened(constraints.real, 2);
  override codomain = constraints.lower_cholesky;
  _call(x: Tensor): Tensor {
    return x.tril(-1).add(diagonalOf(x).exp().diag_embed());
  }
  _inverse(y: Tensor): Tensor {
    return y.tril(-1).add(diagonalOf(y).log().diag_embed());
  }
}

export class PositiveDefiniteTransform extends LowerCholeskyTransform {
  override codomain = constraints.positive_definite;
  override _call(x: Tensor): Tensor {
    const factor = super._call(x);
    return factor.matmul(factor.mT);
  }
  override _inverse(y: Tensor): Tensor {
    return super._inverse(torch.linalg.cholesky(y));
  }
}

/** Where the elements below the diagonal are in a flattened matrix. */
function placesBelow({ device }: Tensor, size: number): Tensor {
  const [rows, columns] = torch.tril_indices(size, size, -1, { device }).unbind(0);
  return rows.mul(size).add(columns);
}

/** From `n (n - 1) / 2` numbers to the Cholesky factor of a correlation matrix: each row is broken as a stick of squares. */
export class CorrCholeskyTransform extends Transform {
  override domain = constraints.real_vector;
  override codomain = constraints.corr_cholesky;
  override bijective = true;

  private below(matrix: Tensor): Tensor {
    return matrix.flatten(-2).index_select(-1, placesBelow(matrix, matrix.size(-1)));
  }
  /** What is left of each row's unit length before each element. */
  private remainders(y: Tensor): Tensor {
    return this.below(oneMinus(butLast(totalsBefore(y.square()))));
  }
  _call(x: Tensor): Tensor {
    const shape = this.forward_shape(x.shape);
    const size = shape[shape.length - 1];
    const flat = x.new_zeros([...shape.slice(0, -2), size * size]);
    const matrix = flat.index_copy(-1, placesBelow(x, size), x).reshape(shape);
    const left = butLast(totalsBefore(logTanhSlope(matrix)))
      .div(2)
      .exp();
    return matrix
      .tanh()
      .add(matrix.new_ones([size]).diag())
      .mul(left);
  }
  _inverse(y: Tensor): Tensor {
    return this.below(y).div(this.remainders(y).sqrt()).atanh();
  }
  override log_abs_det_jacobian(x: Tensor, y: Tensor): Tensor {
    return this.remainders(y).log().div(2).add(logTanhSlope(x)).sum(-1);
  }
  override forward_shape(shape: Shape): number[] {
    const size = Math.sqrt(0.25 + 2 * shape[shape.length - 1]) + 0.5;
    check(Number.isInteger(size), `CorrCholeskyTransform: the shape [${shape}] does not fill a triangle`, "ValueError");
    return [...shape.slice(0, -1), size, size];
  }
  override inverse_shape(shape: Shape): number[] {
    const size = shape[shape.length - 1];
    return [...shape.slice(0, -2), (size * (size - 1)) / 2];
  }
}
