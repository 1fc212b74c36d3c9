/** For each constraint, a transform from unconstrained numbers into it. */
import { check } from "../../core/errors.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Constraint } from "./constraints.ts";
import * as t from "./transforms.ts";

type Factory = (constraint: Constraint) => t.Transform;

export interface ConstraintRegistry extends Factory {
  /** For all constraints of this one's kind. */
  register(constraint: Constraint, factory: Factory): void;
}

function registry(own: Readonly<Record<string, Factory>>): ConstraintRegistry {
  const beyond =
    (sign: number): Factory =>
    (bounded) =>
      new t.ComposeTransform([
        new t.ExpTransform(),
        new t.AffineTransform(bounded.lower_bound ?? bounded.upper_bound, sign),
      ]);
  const between: Factory = ({ lower_bound: low, upper_bound: high }) => {
    if (low === 0 && high === 1) return new t.SigmoidTransform();
    const width = typeof low === "number" && typeof high === "number" ? high - low : torch.sub(high, low);
    return new t.ComposeTransform([new t.SigmoidTransform(), new t.AffineTransform(low, width)]);
  };
  const partsOf = ({ args }: Constraint): t.Transform[] => (args.cseq as Constraint[]).map(find);
  const factories: Record<string, Factory> = {
    real: () => t.identity_transform,
    greater_than: beyond(1),
    greater_than_eq: beyond(1),
    less_than: beyond(-1),
    interval: between,
    half_open_interval: between,
    corr_cholesky: () => new t.CorrCholeskyTransform(),
    independent: ({ args }) =>
      new t.IndependentTransform(find(args.base_constraint as Constraint), args.reinterpreted_batch_ndims as number),
    cat: (whole) => new t.CatTransform(partsOf(whole), whole.args.dim as number, whole.args.lengths as number[]),
    stack: (whole) => new t.StackTransform(partsOf(whole), whole.args.dim as number),
    ...own,
  };
  function find(constraint: Constraint): t.Transform {
    check(Object.hasOwn(factories, constraint.kind), `no transform leads into ${constraint}`, "NotImplementedError");
    return factories[constraint.kind](constraint);
  }
  return Object.assign(find, {
    register: ({ kind }: Constraint, factory: Factory) => void (factories[kind] = factory),
  });
}

/** Its transforms are one to one, and have a Jacobian. */
export const biject_to = registry({ simplex: () => new t.StickBreakingTransform() });

/** Its transforms are cheaper, and serve for optimizing. */
export const transform_to = registry({
  simplex: () => new t.SoftmaxTransform(),
  lower_cholesky: () => new t.LowerCholeskyTransform(),
  positive_definite: () => new t.PositiveDefiniteTransform(),
  positive_semidefinite: () => new t.PositiveDefiniteTransform(),
});
