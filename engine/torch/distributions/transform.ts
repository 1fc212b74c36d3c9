/** The base class of transforms, and those that are made of other transforms. */
import { check } from "../../core/errors.ts";
import { keywords } from "../../core/signature.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import * as constraints from "./constraints.ts";
import type { Constraint } from "./constraints.ts";
import { leading, type Shape, sumRightmost, trailing, notImplemented } from "./support.ts";

export type CacheSize = number | { cache_size?: number };

export interface Transform {
  (x: Tensor): Tensor;
}

/** An invertible function with the log of its Jacobian's determinant. A subclass defines `_call` and `_inverse`. */
export abstract class Transform {
  domain: Constraint = constraints.real;
  codomain: Constraint = constraints.real;
  bijective = false;
  /** @internal With a cache, the last pair, so that `inv` of a result needs no arithmetic. */
  cached: [x?: Tensor, y?: Tensor] | undefined;
  private inverse: Transform | undefined;

  constructor(cache_size: CacheSize = 0) {
    const { cache_size: size = 0 } = keywords<{ cache_size: number }>(new.target.name, ["cache_size"], [cache_size]);
    check(size === 0 || size === 1, "cache_size must be 0 or 1", "ValueError");
    const self = Object.setPrototypeOf((x: Tensor) => self.through(0, x), new.target.prototype) as this;
    return Object.assign(self, this, { cached: size === 1 ? [] : undefined });
  }

  /** @internal From `x` to `y`, or back. */
  through(from: 0 | 1, value: Tensor): Tensor {
    const known = this.cached?.[from] === value ? this.cached[1 - from] : undefined;
    if (known && !known.disposed) return known;
    const result = from === 0 ? this._call(value) : this._inverse(value);
    if (this.cached) this.cached = from === 0 ? [value, result] : [result, value];
    return result;
  }

  abstract _call(x: Tensor): Tensor;
  abstract _inverse(y: Tensor): Tensor;

  log_abs_det_jacobian(_x: Tensor, _y: Tensor): Tensor {
    throw notImplemented(`${this.constructor.name} has no log_abs_det_jacobian`);
  }

  /** For a function of one number: 1 where it rises, and -1 where it falls. */
  get sign(): Tensor | number {
    throw notImplemented(`${this.constructor.name} has no sign`);
  }

  get inv(): Transform {
    return (this.inverse ??= new InverseTransform(this));
  }

  get event_dim(): number {
    return this.domain.event_dim;
  }

  forward_shape(shape: Shape): number[] {
    return [...shape];
  }

  inverse_shape(shape: Shape): number[] {
    return [...shape];
  }

  with_cache(cache_size = 1): this {
    const copy = Reflect.construct(Transform, [cache_size], this.constructor) as this;
    return Object.assign(copy, this, { cached: copy.cached, inverse: undefined });
  }

  toString(): string {
    return `${this.constructor.name}()`;
  }
}

class InverseTransform extends Transform {
  constructor(private readonly original: Transform) {
    super();
    Object.assign(this, { domain: original.codomain, codomain: original.domain, bijective: original.bijective });
  }
  _call(x: Tensor): Tensor {
    return this.original.through(1, x);
  }
  _inverse(y: Tensor): Tensor {
    return this.original(y);
  }
  override log_abs_det_jacobian(x: Tensor, y: Tensor): Tensor {
    return this.original.log_abs_det_jacobian(y, x).neg();
  }
  override get sign(): Tensor | number {
    return this.original.sign;
  }
  override get inv(): Transform {
    return this.original;
  }
  override forward_shape(shape: Shape): number[] {
    return this.original.inverse_shape(shape);
  }
  override inverse_shape(shape: Shape): number[] {
    return this.original.forward_shape(shape);
  }
}

export const widened = (constraint: Constraint, eventDim: number): Constraint =>
  eventDim > constraint.event_dim ? constraints.independent(constraint, eventDim - constraint.event_dim) : constraint;

/** How many dimensions a transform adds to an event. */
export const growthOf = ({ domain, codomain }: Transform): number => codomain.event_dim - domain.event_dim;

export class ComposeTransform extends Transform {
  constructor(
    readonly parts: readonly Transform[],
    cache_size?: CacheSize,
  ) {
    super(cache_size);
    this.bijective = parts.every((part) => part.bijective);
    if (parts.length === 0) return;
    const rank = parts.reduceRight((needed, part) => Math.max(needed - growthOf(part), part.domain.event_dim), 0);
    this.domain = widened(parts[0].domain, rank);
    this.codomain = widened(
      parts[parts.length - 1].codomain,
      parts.reduce((sum, part) => sum + growthOf(part), rank),
    );
  }
  _call(x: Tensor): Tensor {
    return this.parts.reduce((value, part) => part(value), x);
  }
  _inverse(y: Tensor): Tensor {
    return this.parts.reduceRight((value, part) => part.inv(value), y);
  }
  override log_abs_det_jacobian(x: Tensor, y: Tensor): Tensor {
    let [rank, input] = [this.domain.event_dim, x];
    const terms = this.parts.map((part, at) => {
      const output = at === this.parts.length - 1 ? y : part(input);
      const term = sumRightmost(part.log_abs_det_jacobian(input, output), rank - part.domain.event_dim);
      rank += growthOf(part);
      input = output;
      return term;
    });
    return terms.length === 0 ? torch.zeros_like(x) : terms.reduce((sum, term) => sum.add(term));
  }
  override get sign(): Tensor | number {
    return this.parts.reduce<Tensor | number>((product, { sign }) => {
      if (typeof sign !== "number") return sign.mul(product);
      return typeof product === "number" ? product * sign : product.mul(sign);
    }, 1);
  }
  override forward_shape(shape: Shape): number[] {
    return this.parts.reduce((sizes, part) => part.forward_shape(sizes), [...shape]);
  }
  override inverse_shape(shape: Shape): number[] {
    return this.parts.reduceRight((sizes, part) => part.inverse_shape(sizes), [...shape]);
  }
}

export const identity_transform = new ComposeTransform([]);

/** Takes more of the last dimensions for the event, so that the Jacobian is summed over them. */
export class IndependentTransform extends ComposeTransform {
  constructor(
    readonly base_transform: Transform,
    readonly reinterpreted_batch_ndims: number,
    cache_size?: CacheSize,
  ) {
    super([base_transform], cache_size);
    this.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims);
    this.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims);
  }
}

export class ReshapeTransform extends Transform {
  override bijective = true;

  constructor(
    readonly in_shape: Shape,
    readonly out_shape: Shape,
    cache_size?: CacheSize,
  ) {
    super(cache_size);
    const [from, to] = [in_shape, out_shape].map((shape) => shape.reduce((count, size) => count * size, 1));
    check(from === to, "ReshapeTransform: the shapes have different numbers of elements", "ValueError");
    this.domain = widened(constraints.real, in_shape.length);
    this.codomain = widened(constraints.real, out_shape.length);
  }
  private swapped(shape: Shape, from: Shape, to: Shape): number[] {
    const fits = trailing(shape, from.length).join() === from.join();
    check(fits, `ReshapeTransform: the shape [${shape}] does not end in [${from}]`, "ValueError");
    return [...leading(shape, from.length), ...to];
  }
  _call(x: Tensor): Tensor {
    return x.reshape(this.forward_shape(x.shape));
  }
  _inverse(y: Tensor): Tensor {
    return y.reshape(this.inverse_shape(y.shape));
  }
  override log_abs_det_jacobian(x: Tensor): Tensor {
    return x.new_zeros(leading(x.shape, this.in_shape.length));
  }
  override forward_shape(shape: Shape): number[] {
    return this.swapped(shape, this.in_shape, this.out_shape);
  }
  override inverse_shape(shape: Shape): number[] {
    return this.swapped(shape, this.out_shape, this.in_shape);
  }
}

/** Applies each transform to its own stretch along `dim`. */
export class CatTransform extends Transform {
  readonly lengths: number[];

  constructor(
    readonly transforms: readonly Transform[],
    readonly dim = 0,
    lengths: readonly number[] | null = null,
    cache_size?: CacheSize,
  ) {
    super(cache_size);
    this.lengths = [...(lengths ?? transforms.map(() => 1))];
    this.bijective = transforms.every((each) => each.bijective);
    for (const side of ["domain", "codomain"] as const)
      this[side] = constraints.cat(
        transforms.map((each) => each[side]),
        dim,
        this.lengths,
      );
  }
  private each(x: Tensor, apply: (transform: Transform, part: Tensor, at: number) => Tensor): Tensor[] {
    return x.split(this.lengths, this.dim).map((part, at) => apply(this.transforms[at], part, at));
  }
  _call(x: Tensor): Tensor {
    return torch.cat(
      this.each(x, (transform, part) => transform(part)),
      this.dim,
    );
  }
  _inverse(y: Tensor): Tensor {
    return torch.cat(
      this.each(y, (transform, part) => transform.inv(part)),
      this.dim,
    );
  }
  override log_abs_det_jacobian(x: Tensor, y: Tensor): Tensor {
    const [outputs, rank] = [y.split(this.lengths, this.dim), this.event_dim];
    const terms = this.each(x, (transform, part, at) =>
      sumRightmost(transform.log_abs_det_jacobian(part, outputs[at]), rank - transform.event_dim),
    );
    const dim = (this.dim < 0 ? this.dim : this.dim - x.ndim) + rank;
    return dim < 0 ? torch.cat(terms, dim) : terms.reduce((sum, term) => sum.add(term));
  }
}

/** Applies each transform to its own slice along `dim`. */
export class StackTransform extends Transform {
  constructor(
    readonly transforms: readonly Transform[],
    readonly dim = 0,
    cache_size?: CacheSize,
  ) {
    super(cache_size);
    this.bijective = transforms.every((each) => each.bijective);
    for (const side of ["domain", "codomain"] as const)
      this[side] = constraints.stack(
        transforms.map((each) => each[side]),
        dim,
      );
  }
  private each(x: Tensor, apply: (transform: Transform, part: Tensor, at: number) => Tensor): Tensor {
    check(x.size(this.dim) === this.transforms.length, "StackTransform: expected one slice for each transform");
    return torch.stack(
      x.unbind(this.dim).map((part, at) => apply(this.transforms[at], part, at)),
      this.dim,
    );
  }
  _call(x: Tensor): Tensor {
    return this.each(x, (transform, part) => transform(part));
  }
  _inverse(y: Tensor): Tensor {
    return this.each(y, (transform, part) => transform.inv(part));
  }
  override log_abs_det_jacobian(x: Tensor, y: Tensor): Tensor {
    return this.each(x, (transform, part, at) => transform.log_abs_det_jacobian(part, y.select(this.dim, at)));
  }
}
