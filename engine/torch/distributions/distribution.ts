import { check } from "../../core/errors.ts";
import { keywords } from "../../core/signature.ts";
import { assertAll } from "../../host/index.ts";
import { broadcast_shapes } from "../api/shapes.ts";
import { describeValue, no_grad, temporaries, Tensor, tensor } from "../tensor/index.ts";
import * as constraints from "./constraints.ts";
import type { Constraint } from "./constraints.ts";
import {
  broadcast_all,
  logits_to_probs,
  probs_to_logits,
  type Shape,
  type TensorLike,
  trailing,
  notImplemented,
} from "./support.ts";

let validatesByDefault = true;

function assertIn(constraint: Constraint, value: Tensor, subject: string): void {
  const message = `${subject} must satisfy the constraint ${constraint}, but has invalid values`;
  temporaries(() => no_grad(() => assertAll(constraint.check(value), message, "ValueError")));
}

/** The base class of distributions. Each describes a batch of events, and a sample has the shape of all three. */
export abstract class Distribution {
  batch_shape: number[];
  event_shape: number[];
  protected _validate_args: boolean;

  constructor(batch_shape: Shape = [], event_shape: Shape = [], validate_args: boolean | null = null) {
    this.batch_shape = [...batch_shape];
    this.event_shape = [...event_shape];
    this._validate_args = validate_args ?? validatesByDefault;
  }

  static set_default_validate_args(value: boolean): void {
    check(typeof value === "boolean", "set_default_validate_args takes true or false", "ValueError");
    validatesByDefault = value;
  }

  get has_rsample(): boolean {
    return this.rsample !== Distribution.prototype.rsample;
  }
  get has_enumerate_support(): boolean {
    return this.enumerate_support !== Distribution.prototype.enumerate_support;
  }
  get arg_constraints(): Readonly<Record<string, Constraint>> {
    return {};
  }
  get support(): Constraint {
    return constraints.independent(constraints.real, this.event_shape.length);
  }
  get mean(): Tensor {
    return this.lacks("mean");
  }
  get mode(): Tensor {
    return this.lacks("mode");
  }
  get variance(): Tensor {
    return this.lacks("variance");
  }
  get stddev(): Tensor {
    return this.variance.sqrt();
  }

  /** The same distribution for a larger batch. */
  expand(_batch_shape: Shape): Distribution {
    return this.lacks("expand");
  }

  sample(sample_shape: Shape = []): Tensor {
    return no_grad(() => this.rsample(sample_shape));
  }

  /** A sample that is differentiable in the parameters. */
  rsample(_sample_shape: Shape = []): Tensor {
    return this.lacks("rsample");
  }

  log_prob(_value: TensorLike): Tensor {
    return this.lacks("log_prob");
  }
  cdf(_value: TensorLike): Tensor {
    return this.lacks("cdf");
  }
  icdf(_value: Tensor): Tensor {
    return this.lacks("icdf");
  }
  entropy(): Tensor {
    return this.lacks("entropy");
  }
  perplexity(): Tensor {
    return this.entropy().exp();
  }

  /** Every value that it can take, along a first dimension. */
  enumerate_support(_expand = true): Tensor {
    return this.lacks("enumerate_support");
  }

  toString(): string {
    return `${this.constructor.name}(batch_shape=[${this.batch_shape.join(", ")}], event_shape=[${this.event_shape.join(", ")}])`;
  }

  protected lacks(member: string): never {
    throw notImplemented(`${this.constructor.name} has no ${member}`);
  }

  protected _extended_shape(sample_shape: Shape = []): number[] {
    check(
      Array.isArray(sample_shape),
      () => `sample_shape must be a list of sizes, such as [10], but is ${describeValue(sample_shape)}`,
      "TypeError",
    );
    return [...sample_shape, ...this.batch_shape, ...this.event_shape];
  }

  /** Checks a parameter, unless `validate_args` is false. A GPU reports a fault at the next read. */
  protected _validate(name: string, value: Tensor, constraint: Constraint): Tensor {
    if (this._validate_args) assertIn(constraint, value, `${this.constructor.name}: ${name}`);
    return value;
  }

  /** The same for what `log_prob` is given, which it returns as a tensor. */
  protected _validate_sample(given: TensorLike): Tensor {
    const [value, { name }] = [typeof given === "number" ? tensor(given) : given, this.constructor];
    check(value instanceof Tensor, () => `${name}: expected a tensor, but got ${describeValue(value)}`, "ValueError");
    if (!this._validate_args) return value;
    check(
      trailing(value.shape, this.event_shape.length).join() === this.event_shape.join(),
      () => `${name}: a value of shape [${value.shape}] does not end in the event's shape, [${this.event_shape}]`,
      "ValueError",
    );
    broadcast_shapes(value.shape, this._extended_shape());
    assertIn(this.support, value, `${name}: the value`);
    return value;
  }

  /** A copy for a larger batch, in which each of `fields` is expanded. Their dimensions after the batch's stay. */
  protected expanded(batch_shape: Shape, fields: readonly string[]): this {
    const copy: this = Object.assign(Object.create(Object.getPrototypeOf(this)), this, {
      batch_shape: [...batch_shape],
    });
    for (const name of fields) {
      const field = Reflect.get(this, name) as Tensor;
      Reflect.set(copy, name, field.expand([...batch_shape, ...field.shape.slice(this.batch_shape.length)]));
    }
    return copy;
  }
}

export interface Validation {
  validate_args?: boolean | null;
}

type Prefixes<T extends unknown[]> = T extends [...infer Head, unknown] ? T | Prefixes<Head> : T;

/** A constructor's arguments: by position, and then the rest by name. */
export type Given<Positional extends unknown[], Named> =
  | Prefixes<[...Positional, validate_args: boolean | null]>
  | [...Prefixes<Positional>, named: Partial<Named> & Validation];

export const bindArguments = <T extends object>(
  callee: string,
  names: readonly (keyof T & string)[],
  args: readonly unknown[],
): Partial<T> & Validation => keywords<T & Validation>(callee, [...names, "validate_args"], args);

export declare class Family extends Distribution {
  /** The first parameter, whose dtype and device the samples have. */
  protected get like(): Tensor;
  override expand(batch_shape: Shape): this;
}

type FamilyClass<N extends string> = abstract new (
  ...args: (TensorLike | boolean | null | (Partial<Record<N, TensorLike | null>> & Validation))[]
) => Family & Readonly<Record<N, Tensor>>;

/** The base class of a distribution of numbers whose parameters broadcast. Of `probs` and `logits`, one is given. */
export function family<N extends string>(
  parameters: Readonly<Record<N, Constraint>>,
  defaults: Partial<Record<NoInfer<N>, number>> = {},
): FamilyClass<N> {
  const names = Object.keys(parameters) as N[];
  const isChance = (name: string): boolean => name === "probs" || name === "logits";
  abstract class Bound extends Distribution {
    /** The parameters that were given. */
    private readonly held: N[];

    constructor(...args: unknown[]) {
      const callee = new.target.name;
      const given = bindArguments<Record<N, TensorLike>>(callee, names, args);
      const valueOf = (name: N): TensorLike | undefined => (given[name] as TensorLike | undefined) ?? defaults[name];
      const held = names.filter((name) => valueOf(name) !== undefined);
      const missing = names.find((name) => !isChance(name) && !held.includes(name));
      check(!missing, `${callee}: the argument ${missing} is missing`, "TypeError");
      if (names.some(isChance))
        check(held.filter(isChance).length === 1, `${callee}: give either probs or logits, but not both`, "ValueError");
      const tensors = broadcast_all(...held.map((name) => valueOf(name) as TensorLike));
      super(tensors[0].shape, [], given.validate_args);
      this.held = held;
      held.forEach((name, at) => Reflect.set(this, `_${name}`, this._validate(name, tensors[at], parameters[name])));
    }

    protected get like(): Tensor {
      return Reflect.get(this, `_${this.held.find(isChance) ?? this.held[0]}`) as Tensor;
    }

    override get arg_constraints(): Readonly<Record<string, Constraint>> {
      return parameters;
    }

    override expand(batch_shape: Shape): this {
      return this.expanded(
        batch_shape,
        this.held.map((name) => `_${name}`),
      );
    }
  }
  // The other of probs and logits is computed at each use: kept, it could be freed by the scope that first asked.
  for (const name of names) {
    Object.defineProperty(Bound.prototype, name, {
      get(this: Record<string, Tensor>): Tensor {
        const own: Tensor | undefined = this[`_${name}`];
        return own ?? (name === "probs" ? logits_to_probs(this._logits, true) : probs_to_logits(this._probs, true));
      },
    });
  }
  return Bound as unknown as FamilyClass<N>;
}

/** Whether a family's member was given `logits`, and not `probs`. */
export const hasLogits = (distribution: Distribution): boolean => "_logits" in distribution;
