import { memoize } from "../core/cache.ts";
import { check } from "../core/errors.ts";
import { withModes } from "../core/modes.ts";
import { bindCall, type Call, type Signature } from "../core/signature.ts";
import * as torch from "../tensor/generated/torch.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { keep, type Tensor } from "../tensor/index.ts";
import { type GroupSettings, Optimizer, type Parameters, type ParameterState } from "./optimizer.ts";
import type { Rule } from "./rule.ts";

/** The settings that every optimizer takes by name. Each step is fused, whatever `foreach` and `fused` say. */
export interface Common {
  maximize: boolean;
  foreach: boolean | null;
  fused: boolean | null;
  capturable: boolean;
}

/** What a step does to the parameters of a group that have taken equally many. */
export interface Step<N extends string, F extends string> {
  /** The tensors that each parameter needs, and the value that each starts from. */
  readonly slots: Readonly<Record<string, number>>;
  /** Numbers that each parameter keeps, as they are after the step. */
  readonly counters?: Readonly<Record<string, number>>;
  readonly numbers: Readonly<Record<N, number>>;
  readonly flags: Readonly<Record<F, boolean>>;
}

export interface Algorithm<S extends Signature, N extends string, F extends string> {
  readonly signature: S;
  readonly rule: Rule<N, F>;
  /** `state` is that of one of the parameters, and is empty before its first step. */
  plan(settings: ReturnType<S>, state: Readonly<ParameterState>): Step<N, F>;
  /** The numbers that depend on the count of steps, where only the device knows that count. */
  onDevice?(settings: ReturnType<S>, step: Tensor): Partial<Record<N, Tensor>>;
}

const COMMON: Common = { maximize: false, foreach: null, fused: null, capturable: false };

function checkSettings(name: string, defaults: object, group: object): void {
  for (const setting of Object.keys(defaults)) {
    const value: unknown = Reflect.get(group, setting);
    if (setting === "betas") {
      check(
        Array.isArray(value) && value.length === 2 && value.every((beta) => beta >= 0 && beta < 1),
        () => `${name}: betas must be two numbers from 0 to below 1, but are ${value}`,
      );
    } else if (setting === "lr" || typeof Reflect.get(defaults, setting) === "number") {
      check(
        typeof value === "number" && value >= 0,
        () => `${name}: ${setting} must be a number of at least 0, but is ${value}`,
      );
    }
  }
}

export abstract class FusedOptimizer<Settings extends object> extends Optimizer<Settings & Common> {
  /** Set on the prototype, since the base class adds the groups before any field exists. */
  declare protected readonly algorithm: Algorithm<() => Settings, string, string>;

  /** Whether the step in progress is skipped, and for each batch of parameters how many steps were. */
  private skip: Tensor | undefined;
  private readonly skipped = new WeakMap<ParameterState, Tensor>();

  /** @internal Steps unless `skip`, a 0-dim tensor, is 1. */
  stepUnless(skip: Tensor): void {
    this.skip = skip;
    try {
      this.step();
    } finally {
      this.skip = undefined;
    }
  }

  /** The host counts skipped steps too, so the device keeps the difference. */
  private deviceNumbers(settings: Settings, state: ParameterState, step: number): object | undefined {
    const { skip, algorithm } = this;
    if (!algorithm.onDevice || !(skip || this.skipped.has(state))) return undefined;
    const skipped = memoize(this.skipped, state, () => keep(torch.zeros_like(skip as Tensor)));
    const numbers = algorithm.onDevice(settings, skipped.neg().add(step));
    if (skip) skipped.add_(skip);
    return numbers;
  }

  override add_param_group(param_group: GroupSettings): void {
    const settings = { ...this.defaults, ...param_group };
    checkSettings(this.constructor.name, this.algorithm.signature(), settings);
    // Raises now what the first step would raise.
    this.algorithm.plan(settings, {});
    super.add_param_group(param_group);
  }

  override step<T = undefined>(closure?: () => T): T {
    const loss = closure && withModes({ grad: true }, closure);
    for (const group of this.param_groups) {
      const batches = new Map<string, Tensor[]>();
      for (const param of group.params) {
        if (!param.grad) continue;
        const state = this.state.get(param);
        const key = `${param.device} ${state ? (state.step ?? "") : "new"}`;
        const batch = batches.get(key);
        if (batch) batch.push(param);
        else batches.set(key, [param]);
      }
      for (const params of batches.values()) withModes({ grad: false }, () => this.update(params, group));
    }
    return loss as T;
  }

  private update(params: Tensor[], settings: Settings & Common): void {
    const { algorithm } = this;
    const step = algorithm.plan(settings, this.state.get(params[0]) ?? {});
    const slots = Object.keys(step.slots);
    const states = params.map((param) => this.state.get(param) ?? { ...step.counters });
    const state = params.flatMap((param, index) =>
      slots.map((slot) => (states[index][slot] ??= keep(torch.full_like(param, step.slots[slot]))) as Tensor),
    );
    const grads = params.map((param) => param.grad as Tensor);
    algorithm.rule(params, grads, state, slots, {
      ...step.numbers,
      ...this.deviceNumbers(settings, states[0], step.counters?.step ?? 1),
      skip: this.skip,
      ...step.flags,
      maximize: settings.maximize,
    } as never);
    if (slots.length === 0 && !step.counters) return;
    params.forEach((param, index) => this.state.set(param, Object.assign(states[index], step.counters)));
  }

  protected override restore(name: string, value: Tensor | number, param: Tensor): Tensor | number {
    if (typeof value === "number" || value === null) return value;
    if (name in (this.algorithm.plan(this.defaults, {}).counters ?? {}))
      return hostNumbers(value, `the state's ${name}`)[0];
    check(
      value.shape.join() === param.shape.join(),
      () => `the state's ${name} has shape [${value.shape}], but its parameter has [${param.shape}]`,
    );
    return super.restore(name, value, param);
  }
}

export type OptimizerClass<S extends Signature> = new (
  params: Parameters,
  ...args: Call<S, Common>
) => FusedOptimizer<ReturnType<S>>;

/** The base class of an optimizer that follows `algorithm`. */
export function fusedOptimizer<S extends Signature, N extends string, F extends string>(
  algorithm: Algorithm<S, N, F>,
): OptimizerClass<S> {
  class Bound extends FusedOptimizer<ReturnType<S>> {
    constructor(params: Parameters, ...args: unknown[]) {
      super(params, bindCall(new.target.name, algorithm.signature, args, COMMON));
    }
  }
  Reflect.set(Bound.prototype, "algorithm", algorithm);
  return Bound;
}
