/** `torch.distributions.constraints`: the sets that parameters and samples lie in. */
import { range } from "../../core/layout.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import { diagonalOf, type TensorLike } from "./support.ts";

/** `kind` is the name that it has here, and `args` are what that function was given. */
export class Constraint {
  constructor(
    readonly kind: string,
    /** For each event, whether it is in the set. */
    readonly check: (value: Tensor) => Tensor,
    readonly event_dim = 0,
    readonly is_discrete = false,
    readonly args: Readonly<Record<string, unknown>> = {},
  ) {}

  get lower_bound(): TensorLike {
    return this.args.lower_bound as TensorLike;
  }

  get upper_bound(): TensorLike {
    return this.args.upper_bound as TensorLike;
  }

  toString(): string {
    const shown = Object.values(this.args).map((arg) => (arg && "shape" in Object(arg) ? "a tensor" : String(arg)));
    return shown.length > 0 ? `${this.kind}(${shown.join(", ")})` : this.kind;
  }
}

const both = (x: Tensor, y: Tensor): Tensor => x.logical_and(y);
const allOf = (x: Tensor, count: number): Tensor => (count === 0 ? x : x.all(range(count).map((dim) => -1 - dim)));
const isWhole = (x: Tensor): Tensor => (x.is_floating_point() ? x.remainder(1).eq(0) : x.eq(x));
const isNear = (x: Tensor, y: TensorLike, slack = 1e-6): Tensor => x.sub(y).abs().le(slack);

export const real = new Constraint("real", (x) => x.eq(x));
export const boolean = new Constraint("boolean", (x) => x.eq(0).logical_or(x.eq(1)), 0, true);

export const greater_than = (lower_bound: TensorLike): Constraint =>
  new Constraint("greater_than", (x) => x.gt(lower_bound), 0, false, { lower_bound });
export const greater_than_eq = (lower_bound: TensorLike): Constraint =>
  new Constraint("greater_than_eq", (x) => x.ge(lower_bound), 0, false, { lower_bound });
export const less_than = (upper_bound: TensorLike): Constraint =>
  new Constraint("less_than", (x) => x.lt(upper_bound), 0, false, { upper_bound });

export function interval(lower_bound: TensorLike, upper_bound: TensorLike): Constraint {
  const check = (x: Tensor): Tensor => both(x.ge(lower_bound), x.le(upper_bound));
  return new Constraint("interval", check, 0, false, { lower_bound, upper_bound });
}

export function half_open_interval(lower_bound: TensorLike, upper_bound: TensorLike): Constraint {
  const check = (x: Tensor): Tensor => both(x.ge(lower_bound), x.lt(upper_bound));
  return new Constraint("half_open_interval", check, 0, false, { lower_bound, upper_bound });
}

export function integer_interval(lower_bound: TensorLike, upper_bound: TensorLike): Constraint {
  const check = (x: Tensor): Tensor => both(isWhole(x), both(x.ge(lower_bound), x.le(upper_bound)));
  return new Constraint("integer_interval", check, 0, true, { lower_bound, upper_bound });
}

export const positive = greater_than(0);
export const nonnegative = greater_than_eq(0);
export const unit_interval = interval(0, 1);
export const nonnegative_integer = new Constraint("nonnegative_integer", (x) => both(isWhole(x), x.ge(0)), 0, true);
export const positive_integer = new Constraint("positive_integer", (x) => both(isWhole(x), x.ge(1)), 0, true);

/** Takes the last dimensions of a batch for a part of the event. */
export function independent(base_constraint: Constraint, reinterpreted_batch_ndims: number): Constraint {
  const { event_dim, is_discrete } = base_constraint;
  const check = (x: Tensor): Tensor => allOf(base_constraint.check(x), reinterpreted_batch_ndims);
  const args = { base_constraint, reinterpreted_batch_ndims };
  return new Constraint("independent", check, event_dim + reinterpreted_batch_ndims, is_discrete, args);
}

export const real_vector = independent(real, 1);
export const simplex = new Constraint("simplex", (x) => both(x.ge(0).all(-1), isNear(x.sum(-1), 1)), 1);
export const one_hot = new Constraint("one_hot", (x) => both(boolean.check(x).all(-1), x.sum(-1).eq(1)), 1, true);

export function multinomial(upper_bound: TensorLike): Constraint {
  const check = (x: Tensor): Tensor => both(x.ge(0).all(-1), x.sum(-1).le(upper_bound));
  return new Constraint("multinomial", check, 1, true, { upper_bound });
}

const ofMatrices = (kind: string, check: (x: Tensor) => Tensor): Constraint => new Constraint(kind, check, 2);
const isSquare = (x: Tensor): boolean => x.size(-1) === x.size(-2);

export const square = ofMatrices("square", (x) => x.new_full(x.shape.slice(0, -2), isSquare(x), { dtype: "bool" }));
export const symmetric = ofMatrices("symmetric", (x) =>
  isSquare(x) ? allOf(x.isclose(x.mT, { atol: 1e-6 }), 2) : square.check(x),
);
export const lower_triangular = ofMatrices("lower_triangular", (x) => allOf(x.tril().eq(x), 2));
export const lower_cholesky = ofMatrices("lower_cholesky", (x) =>
  both(lower_triangular.check(x), diagonalOf(x).gt(0).all(-1)),
);
export const corr_cholesky = ofMatrices("corr_cholesky", (x) =>
  both(lower_cholesky.check(x), isNear(x.detach().norm(2, -1), 1, 1.2e-6 * x.size(-1)).all(-1)),
);
export const positive_semidefinite = ofMatrices("positive_semidefinite", (x) =>
  both(symmetric.check(x), torch.linalg.eigvalsh(x).ge(0).all(-1)),
);
export const positive_definite = ofMatrices("positive_definite", (x) =>
  both(symmetric.check(x), torch.linalg.cholesky_ex(x).info.eq(0)),
);

/** Each stretch along `dim` has its own constraint. */
export function cat(cseq: readonly Constraint[], dim = 0, lengths = cseq.map(() => 1)): Constraint {
  const check = (x: Tensor): Tensor =>
    torch.cat(
      x.split([...lengths], dim).map((part, at) => cseq[at].check(part)),
      dim,
    );
  const [rank, isDiscrete] = [Math.max(...cseq.map((c) => c.event_dim)), cseq.some((c) => c.is_discrete)];
  return new Constraint("cat", check, rank, isDiscrete, { cseq, dim, lengths });
}

/** Each slice along `dim` has its own constraint. */
export function stack(cseq: readonly Constraint[], dim = 0): Constraint {
  const check = (x: Tensor): Tensor =>
    torch.stack(
      x.unbind(dim).map((part, at) => cseq[at].check(part)),
      dim,
    );
  const [rank, isDiscrete] = [Math.max(...cseq.map((c) => c.event_dim)), cseq.some((c) => c.is_discrete)];
  return new Constraint("stack", check, rank + Number(dim + rank < 0), isDiscrete, { cseq, dim });
}
